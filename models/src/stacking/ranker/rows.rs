//! The ranker's training rows: each past request's candidates, with their features and what became of them.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::features::{Feature, FeatureSet, Plan, Reader, Survey};
use kindred_feature_store::{Candidate, Index, ItemIx, ItemSet, Result, Token};
use rand::RngExt;
use rand::seq::SliceRandom;

use super::sources::{self, COLUMNS, Lean, Opinions, Source};
use super::{Ranker, Replay, in_time, per_user};
use crate::holdout::Answer;
use crate::holdout::Shape;
use crate::holdout::metrics::{Hits, Metric, mean};
use crate::seed::Random;
use crate::trees::{Examples, Trees};
use crate::{Report, RowOrigin, Task, Training, TrainingRows};

/// The most candidates that were not chosen to keep from one request.
pub(super) const NEGATIVES: usize = 45;
/// The share of requests in which some candidates have their history hidden, and the share of candidates that do.
const COLD_SHARE: f64 = 0.15;
/// The best gains get this level.
const TOP_LEVEL: i32 = 4;
const DEPTH: usize = 10;
/// With so many logged replies, they show what requests are like.
const REPLIES_TO_FOLLOW: usize = 1_000;

/// One request's rows.
pub(super) struct List {
    origin: RowOrigin,
    pub is_held_out: bool,
    /// Whether it ranks only items without events.
    is_of_newcomers: bool,
    has_history: bool,
    weight: Option<f32>,
    items: Vec<ItemIx>,
    gains: Vec<f32>,
    values: Vec<f32>,
    /// The leading rows, which trees learn from. A held-out list has the rest of its candidates after them.
    taught: usize,
    /// All that was chosen and could have been listed, and how many of those are candidates.
    answers: Vec<Answer>,
    found: usize,
}

/// A past request, with everything that its rows are read from.
pub(super) struct Lesson<'a> {
    pub reader: &'a Reader<'a>,
    pub opinions: &'a Opinions<'a>,
    pub origin: RowOrigin,
    /// In order of item.
    pub gains: &'a [(ItemIx, f32)],
    pub is_held_out: bool,
    /// Whether some candidates may have their events hidden, so that attributes learn to stand in for them.
    pub may_hide: bool,
    /// For a logged reply: how much it counts beside the others.
    pub weight: Option<f32>,
}

impl List {
    /// Ties are broken by lot, since the order of items tells which is newest.
    fn ndcg(&self, scores: impl Iterator<Item = f32>) -> f64 {
        let lot = |item: ItemIx| Token(self.origin.cut.0 as u64).with(Token(item.get() as u64));
        let best = self
            .items
            .iter()
            .copied()
            .zip(scores)
            .k_largest_by(DEPTH, |a, b| a.1.total_cmp(&b.1).then_with(|| lot(a.0).cmp(&lot(b.0))));
        Hits::new(&best.map(|(item, _)| item).collect_vec(), self.answers.iter())
            .map_or(0.0, |hits| hits.at(Metric::NdcgGraded, DEPTH))
    }
}

impl Lesson<'_> {
    /// The rows of the best `count` eligible candidates. A chosen item that is not among them is not added.
    pub fn list(
        &self,
        eligible: &ItemSet,
        count: usize,
        is_of_newcomers: bool,
        random: &mut Random,
    ) -> Result<Option<List>> {
        let chosen = self.gains.iter().filter(|(item, gain)| *gain > 0.0 && eligible.contains(*item));
        let answers = chosen
            .map(|&(item, gain)| Answer { item: Some(item), grade: gain.into(), value: None, propensity: None })
            .collect_vec();
        if answers.is_empty() {
            return Ok(None);
        }
        let offers = self.opinions.offers(eligible)?;
        let gain =
            |item: &ItemIx| self.gains.binary_search_by_key(item, |(item, _)| *item).map_or(0.0, |n| self.gains[n].1);
        // Shuffled, because trees start with equal scores and LambdaRank would read the given order as a ranking.
        let mut items = self.reader.candidates(eligible, count, &offers);
        items.shuffle(random);
        let mut negatives = 0;
        let (mut items, rest): (Vec<_>, Vec<_>) = items.into_iter().partition(|item| {
            negatives += usize::from(gain(item) == 0.0);
            gain(item) > 0.0 || negatives <= NEGATIVES
        });
        let found = items.iter().filter(|item| gain(item) > 0.0).count();
        let taught = if items.iter().map(gain).all_equal() { 0 } else { items.len() };
        match self.is_held_out && found > 0 {
            true => items.extend(rest),
            false => items.truncate(taught),
        }
        let hides = self.may_hide && !is_of_newcomers && !self.is_held_out && random.random_bool(COLD_SHARE);
        let candidate =
            |&item: &ItemIx| Candidate { hide_history: hides && random.random_bool(COLD_SHARE), ..item.into() };
        let candidates = items.iter().map(candidate).collect_vec();
        Ok(Some(List {
            origin: RowOrigin { altered: self.origin.altered || hides, ..self.origin.clone() },
            is_held_out: self.is_held_out,
            is_of_newcomers,
            has_history: self.opinions.has_history,
            weight: self.weight,
            gains: items.iter().map(gain).collect(),
            values: self.opinions.extend(self.reader.rows(&candidates), &candidates)?,
            items,
            taught,
            answers,
            found,
        }))
    }
}

pub(super) struct Replayed {
    pub plan: Arc<Plan>,
    pub sources: Vec<Source>,
    lists: Vec<List>,
    shape: Shape,
}

impl Replayed {
    pub fn build(config: &Ranker, sources: Vec<Source>, training: &Training) -> Result<Self> {
        training.progress.report("choosing features", 0.0)?;
        let (selection, shape) = (training.selection(Task::Ranking), Shape::of(training)?);
        let (lens, facts) = training.facts(&selection)?;
        let survey = Survey::of(&lens, &facts);
        let plan = Arc::new(Plan::new(crate::exclusion::derive_features(&lens, &selection, &survey, &config.exclude)?));
        let suits_time = shape.follows_time
            || sources.is_empty()
            || (training.schema.timed && training.replies.len() >= REPLIES_TO_FOLLOW);
        let mut lists = match config.replay.unwrap_or(if suits_time { Replay::Time } else { Replay::PerUser }) {
            Replay::Time => in_time::lists(config, &sources, training, &plan, (&lens, &facts), &survey, &shape)?,
            Replay::PerUser => per_user::lists(config, &sources, training, &plan, &shape)?,
        };
        let mut room = config.rows;
        let fits = |list: &&List| room.checked_sub(list.taught).map(|left| room = left).is_some();
        lists.drain(..lists.len() - lists.iter().rev().take_while(fits).count());
        Ok(Self { plan, sources, lists, shape })
    }

    /// The plan's features, and then the sources' columns.
    pub fn features(&self) -> Vec<Feature> {
        self.plan
            .features
            .iter()
            .cloned()
            .chain(sources::features(self.sources.iter().map(|source| source.algorithm.name)))
            .collect()
    }

    fn width(&self) -> usize {
        self.plan.width() + COLUMNS.len() * self.sources.len()
    }

    /// Those that have something to learn from.
    pub fn lists(&self) -> impl Iterator<Item = &List> + Clone {
        self.lists.iter().filter(|list| list.taught > 0)
    }

    /// Keeps the columns of these features and sources only. The candidates that others offered stay.
    pub fn narrow(&mut self, set: FeatureSet, sources: Vec<Source>) {
        let old = self.features();
        (self.plan, self.sources) = (Arc::new(Plan::new(set)), sources);
        let kept = self
            .features()
            .iter()
            .filter_map(|feature| old.iter().position(|other| other.name == feature.name))
            .collect_vec();
        for list in &mut self.lists {
            list.values =
                list.values.chunks(old.len()).flat_map(|row| kept.iter().map(|&column| row[column])).collect();
        }
    }

    pub fn examples(&self, keep: impl Fn(&List) -> bool) -> Examples {
        let gains = self.lists.iter().flat_map(|list| &list.gains).copied().filter(|gain| *gain > 0.0);
        let gains = gains.sorted_by(f32::total_cmp).collect_vec();
        let top = gains.get(gains.len() * 98 / 100).copied().unwrap_or(1.0);
        let level = |&gain: &f32| match gain {
            0.0 => 0.0,
            _ if gains.first() == gains.last() => 1.0,
            _ => (1.0 + (2f32.powi(TOP_LEVEL) - 1.0) * gain / top).log2().round().clamp(1.0, TOP_LEVEL as f32),
        };
        let lists = self.lists().filter(|list| keep(list)).collect_vec();
        let usual = mean(lists.iter().filter_map(|list| list.weight.map(f64::from)));
        Examples {
            weights: usual
                .map(|usual| lists.iter().map(|list| list.weight.map_or(1.0, |weight| weight / usual as f32)).collect())
                .unwrap_or_default(),
            values: lists.iter().map(|list| &list.values[..list.taught * self.width()]).collect_vec().concat(),
            labels: lists.iter().flat_map(|list| &list.gains[..list.taught]).map(level).collect(),
            groups: lists.iter().map(|list| list.taught).collect(),
        }
    }

    /// The held-out requests of the kind that matters most: for newcomers, where most of what is chosen is new; and
    /// with a history, where there are sources to read one.
    fn judged(&self) -> Vec<&List> {
        let held_out = || self.lists.iter().filter(|list| list.is_held_out);
        let of_newcomers = self.shape.is_fleeting && held_out().any(|list| list.is_of_newcomers);
        held_out()
            .filter(|list| list.is_of_newcomers == of_newcomers && (list.has_history || self.sources.is_empty()))
            .collect()
    }

    /// The column of a source's score. Its relative score is the next.
    pub fn column(&self, source: usize) -> usize {
        self.plan.width() + COLUMNS.len() * source
    }

    /// A source's NDCG by itself.
    pub fn alone(&self, source: usize) -> f64 {
        mean(
            self.judged()
                .iter()
                .map(|list| list.ndcg(list.values.chunks(self.width()).map(|row| row[self.column(source)]))),
        )
        .unwrap_or(0.0)
    }

    /// Gives the NDCG, with any lean, of trees that have not seen the held-out requests.
    pub fn stacked(&self, trees: &Trees) -> Result<impl Fn(Option<Lean>) -> f64> {
        let lists = self.judged();
        let scores = trees.predict(&lists.iter().map(|list| &list.values[..]).collect_vec().concat())?;
        Ok(move |lean: Option<Lean>| {
            let mut scores = scores.iter();
            let each = lists.iter().map(|list| {
                list.ndcg(
                    list.values
                        .chunks(self.width())
                        .zip(&mut scores)
                        .map(|(row, score)| score + lean.map_or(0.0, |lean| lean.of(row))),
                )
            });
            mean(each).unwrap_or(0.0)
        })
    }

    pub fn describe(&self, report: &mut Report) {
        let total = |count: fn(&List) -> usize| {
            self.lists.iter().filter(|list| !list.is_of_newcomers).map(count).sum::<usize>() as f64
        };
        report.figure("events", self.shape.events as f64);
        report.figure("requests", self.lists().count() as f64);
        report.figure("rows", self.lists().map(|list| list.taught as f64).sum());
        report.figure("features", self.width() as f64);
        report.figure("candidate_recall", total(|list| list.found) / total(|list| list.answers.len()));
    }

    pub fn export(self) -> TrainingRows {
        let mut rows = TrainingRows {
            features: self.features().into_iter().map(|feature| feature.name).collect(),
            ..Default::default()
        };
        for (request, list) in self.lists().enumerate() {
            let origin = |(&item, &label)| RowOrigin { request, item: Some(item), label, ..list.origin.clone() };
            rows.origins.extend(list.items.iter().zip(&list.gains).take(list.taught).map(origin));
            rows.values.extend(&list.values[..list.taught * self.width()]);
        }
        rows
    }
}
