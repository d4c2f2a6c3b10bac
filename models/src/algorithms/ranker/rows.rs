//! The ranker's training rows: each past request's candidates, with their features and what became of them.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::features::{Fact, Feature, FeatureSet, Plan, Survey};
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Candidate, Duration, Index, ItemIx, ItemSet, Query, Result, Snapshot, Time};
use rand::RngExt;
use rand::seq::SliceRandom;

use super::Ranker;
use super::requests::{Request, Sampling};
use super::sources::{self, Sources};
use crate::replay::{Occasions, sweep};
use crate::seed::Random;
use crate::trees::Examples;
use crate::{Progress, Report, RowOrigin, Task, Training, TrainingRows};

/// The most candidates that were not chosen to keep from one request.
const NEGATIVES: usize = 45;
/// The share of requests in which some candidates have their history hidden, and the share of candidates that do.
const COLD_SHARE: f64 = 0.15;
/// The best gains get this level.
const TOP_LEVEL: i32 = 4;
const LONGEST_HORIZON: Duration = Duration(90 * Duration::DAY.0);

/// One request's rows.
pub(super) struct List {
    origin: RowOrigin,
    pub is_later: bool,
    items: Vec<ItemIx>,
    gains: Vec<f32>,
    values: Vec<f32>,
}

pub(super) struct Replayed {
    pub plan: Arc<Plan>,
    /// The plan's features, and then the sources' columns.
    pub features: Vec<Feature>,
    pub lists: Vec<List>,
    events: usize,
    /// How many chosen items retrieval was asked for, and how many it offered.
    recall: (usize, usize),
}

/// When each item became a candidate: at its creation, or else its first event.
struct Births {
    /// In order of time.
    items: Vec<(Time, ItemIx)>,
    /// The first `n * stride` items, for each `n`.
    prefixes: Vec<ItemSet>,
    stride: usize,
}

impl Births {
    fn new(snapshot: &Snapshot, facts: &[Fact], timed: bool) -> Self {
        let all = (0..snapshot.items.ids.len()).map(ItemIx::new);
        let mut born =
            all.clone().map(|item| snapshot.items.created(item).filter(|_| timed).unwrap_or(Time::MAX)).collect_vec();
        for (item, time) in facts.iter().filter_map(|fact| Some((fact.event.item?, fact.time()))) {
            born[item.get()] = born[item.get()].min(time);
        }
        let items = born.into_iter().zip(all).filter(|(time, _)| *time != Time::MAX).sorted_unstable().collect_vec();
        let stride = items.len().div_ceil(256).max(1);
        let mut prefixes = vec![ItemSet::default()];
        for chunk in items.chunks(stride) {
            let mut prefix = prefixes[prefixes.len() - 1].clone();
            chunk.iter().for_each(|(_, item)| prefix.insert(*item));
            prefixes.push(prefix);
        }
        Self { items, prefixes, stride }
    }

    fn before(&self, time: Time) -> ItemSet {
        let count = self.items.partition_point(|(born, _)| *born < time);
        let mut items = self.prefixes[count / self.stride].clone();
        self.items[count - count % self.stride..count].iter().for_each(|(_, item)| items.insert(*item));
        items
    }
}

impl Replayed {
    pub fn build(config: &Ranker, training: &Training, progress: &Progress) -> Result<Self> {
        progress.report("choosing features", 0.0)?;
        let (snapshot, schema, selection) = (&training.snapshot, &training.schema, training.selection(Task::Ranking));
        let (lens, facts) = training.facts(&selection)?;
        let survey = Survey::of(&lens, &facts);
        let plan = Arc::new(Plan::new(FeatureSet::derive(&lens, &selection, &survey)));
        let horizon = config.horizon.unwrap_or(survey.part(1.0 / 20.0).min(LONGEST_HORIZON));
        // The very first requests have no history to be ranked by, and sources need most of it to be fitted to.
        let skipped = if config.sources.is_empty() { 0.02 } else { 0.8 };
        let sampling = Sampling { wanted: config.rows / (NEGATIVES + 5), horizon, skipped, seed: config.seed };
        let requests = sampling.requests(&lens, &Occasions::new(&lens, &facts, training.target.as_ref()));
        let sources = match requests.first().filter(|_| !config.sources.is_empty()) {
            Some((cut, _)) => {
                let older = Training {
                    snapshot: snapshot.before(*cut).into(),
                    progress: progress.part(0.0, 0.5),
                    ..training.clone()
                };
                Sources::load(&sources::fit(&config.sources, config.seed, &older)?)?
            }
            None => Sources::default(),
        };
        let births = Births::new(snapshot, &facts, schema.timed);
        let has_attributes = schema.usable(Scope::Item).next().is_some();

        let visited = sweep(&plan, training, &facts, &requests, progress, |tallies, cut, request| {
            let (occasion, mut random) = (&request.occasion, request.random.clone());
            let reader = tallies.reader(&occasion.query)?;
            let cut_off = Query { until: Some(cut), ..occasion.query.clone() };
            let opinions = sources.opinions(snapshot, &cut_off)?;
            let read = |candidates: &[Candidate<'_>]| opinions.extend(reader.rows(candidates), candidates);
            let mut rows = |items, hides| list(&read, cut, request, items, hides, &mut random);
            if occasion.has_impressions {
                return Ok((
                    vec![rows(occasion.gains.iter().map(|(item, _)| *item).collect(), has_attributes)?],
                    (0, 0),
                ));
            }
            let existing = births.before(cut);
            let mut eligible = existing.clone();
            schema.remove_seen(snapshot, &occasion.query, schema.allow_seen, cut, &mut eligible);
            let items = reader.candidates(&eligible, config.candidates, &opinions.offers(&eligible)?);
            let wanted = || occasion.chosen().filter(|&item| eligible.contains(item));
            let recall = (wanted().count(), wanted().filter(|item| items.contains(item)).count());
            let mut lists = vec![rows(items, has_attributes)?];
            if has_attributes && occasion.chosen().any(|item| !existing.contains(item)) {
                let mut new = births.before(request.end.min(occasion.began + horizon));
                new.subtract(&existing);
                lists.push(rows(reader.candidates(&new, config.candidates, &opinions.offers(&new)?), false)?);
            }
            Ok((lists, recall))
        })?;
        let recall = visited.iter().fold((0, 0), |sum, (_, recall)| (sum.0 + recall.0, sum.1 + recall.1));
        let mut lists = visited.into_iter().flat_map(|(lists, _)| lists).flatten().collect_vec();
        let mut room = config.rows;
        let fits = |list: &&List| room.checked_sub(list.items.len()).map(|left| room = left).is_some();
        lists.drain(..lists.len() - lists.iter().rev().take_while(fits).count());
        Ok(Self {
            features: plan.features.iter().cloned().chain(sources.features()).collect(),
            plan,
            lists,
            events: facts.len(),
            recall,
        })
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
        let lists = self.lists.iter().filter(|list| keep(list)).collect_vec();
        Examples {
            values: lists.iter().map(|list| &list.values[..]).collect_vec().concat(),
            labels: lists.iter().flat_map(|list| &list.gains).map(level).collect(),
            groups: lists.iter().map(|list| list.items.len()).collect(),
        }
    }

    pub fn describe(&self, report: &mut Report) {
        report.figure("events", self.events as f64);
        report.figure("requests", self.lists.len() as f64);
        report.figure("rows", self.lists.iter().map(|list| list.items.len() as f64).sum());
        report.figure("features", self.features.len() as f64);
        report.figure("candidate_recall", self.recall.1 as f64 / self.recall.0 as f64);
    }

    pub fn export(self) -> TrainingRows {
        let mut rows =
            TrainingRows { features: self.features.iter().map(|f| f.name.clone()).collect(), ..Default::default() };
        for (request, list) in self.lists.into_iter().enumerate() {
            let origin = |(&item, &label)| RowOrigin { request, item: Some(item), label, ..list.origin.clone() };
            rows.origins.extend(list.items.iter().zip(&list.gains).map(origin));
            rows.values.extend(list.values);
        }
        rows
    }
}

/// The rows of `items`, unless they hold nothing to learn. A chosen item that is not among them is not added.
fn list(
    read: &dyn Fn(&[Candidate<'_>]) -> Result<Vec<f32>>,
    cut: Time,
    request: &Request,
    mut items: Vec<ItemIx>,
    hides: bool,
    random: &mut Random,
) -> Result<Option<List>> {
    let occasion = &request.occasion;
    let gain = |item: &ItemIx| {
        occasion.gains.binary_search_by_key(item, |(item, _)| *item).map_or(0.0, |n| occasion.gains[n].1)
    };
    // Shuffled, because trees start with equal scores and LambdaRank would read the given order as a ranking.
    items.shuffle(random);
    let mut negatives = 0;
    items.retain(|item| {
        negatives += usize::from(gain(item) == 0.0);
        gain(item) > 0.0 || negatives <= NEGATIVES
    });
    let gains = items.iter().map(gain).collect_vec();
    if gains.iter().all_equal() {
        return Ok(None);
    }
    let hides = hides && random.random_bool(COLD_SHARE);
    let candidate = |&item: &ItemIx| Candidate { hide_history: hides && random.random_bool(COLD_SHARE), ..item.into() };
    let values = read(&items.iter().map(candidate).collect_vec())?;
    let (query, altered) = (&occasion.query, request.altered || hides || !occasion.query.history.is_empty());
    let origin = RowOrigin {
        request: 0,
        user: query.user,
        item: None,
        group: occasion.group,
        time: query.time,
        cut,
        altered,
        label: 0.0,
    };
    Ok(Some(List { origin, is_later: request.is_later, items, gains, values }))
}
