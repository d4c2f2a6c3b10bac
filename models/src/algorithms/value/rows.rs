//! Training rows for values: each event, seen from some way before it, once with its subject's past and once without.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::features::{Entity, Fact, FeatureSet, Lens, Plan, Statistic, Survey, Tallies};
use kindred_feature_store::{Candidate, Duration, Index, Result, Time, Token};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Value;
use crate::replay::{Cursor, favour_recent, query_of, sweep};
use crate::scale::Scale;
use crate::seed::random;
use crate::{Progress, RowOrigin, Task, Training, TrainingRows};

/// Subjects are dealt into this many folds. A newcomer's row sees no event of its fold, not even among its peers'.
pub(super) const FOLDS: usize = 5;
/// Rows of one subject share its attributes, so more than these add little about newcomers.
const ROWS_PER_NEWCOMER: usize = 10;
const LONGEST_HORIZON: Duration = Duration(90 * Duration::DAY.0);

/// Whose value it is.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Subject {
    User,
    Item,
    /// Each event stands alone.
    Nobody,
}

impl Subject {
    pub fn entity(self) -> Option<Entity> {
        match self {
            Self::User => Some(Entity::User),
            Self::Item => Some(Entity::Item),
            Self::Nobody => None,
        }
    }

    fn of(self, fact: &Fact) -> u64 {
        let subject = match self {
            Self::User => fact.event.user.map(Index::get),
            Self::Item => fact.event.item.map(Index::get),
            Self::Nobody => None,
        };
        subject.map_or(u64::MAX - fact.index.get() as u64, |subject| subject as u64)
    }

    pub fn has_past(self, plan: &Plan, row: &[f32]) -> bool {
        let aggregates = plan.features.iter().map(|feature| feature.aggregate.map(|n| &plan.set.aggregates[n]));
        let mut counts = aggregates.zip(row).filter(|(aggregate, _)| {
            aggregate.is_some_and(|a| Some(a.entity) == self.entity() && a.statistic == Statistic::Count)
        });
        counts.any(|(_, count)| *count > 0.0)
    }
}

pub(super) struct Row {
    pub origin: RowOrigin,
    pub values: Vec<f32>,
    /// On the model's scale.
    pub target: f64,
    pub moment: Time,

    pub fold: usize,
}

pub(super) struct Replayed {
    pub plan: Arc<Plan>,
    pub subject: Subject,
    pub scale: Scale,
    pub known: Vec<Row>,
    pub new: Vec<Row>,
    pub events: usize,
}

impl Replayed {
    pub fn build(config: &Value, training: &Training, progress: &Progress) -> Result<Self> {
        progress.report("choosing features", 0.0)?;
        let selection = training.selection(Task::Value);
        let (lens, facts) = training.facts(&selection)?;
        let survey = Survey::of(&lens, &facts);
        let plan = Arc::new(Plan::new(FeatureSet::derive(&lens, &selection, &survey)));
        let measured =
            |fact: &Fact| selection.target.as_ref().map_or(f64::NAN, |target| lens.measure(fact, target) as f32 as f64);
        let subject = match (survey.has_users, survey.has_items) {
            (true, _) => Subject::User,
            (_, true) => Subject::Item,
            _ => Subject::Nobody,
        };
        let scale = Scale::fitting(facts.iter().map(measured));
        let fold = |fact: &Fact| (Token(config.seed).with(Token(subject.of(fact))).0 % FOLDS as u64) as usize;
        let horizon = config.horizon.unwrap_or(survey.part(0.25).min(LONGEST_HORIZON));
        let row = |tallies: &Tallies, cut, fact: &Fact, altered: bool| {
            let query = kindred_feature_store::Query { hide_history: altered, ..query_of(&lens, fact) };
            let item = Candidate {
                item: fact.event.item,
                attributes: None,
                hide_history: altered && subject == Subject::Item,
            };
            let values = tallies.reader(&query)?.rows(&[item]);
            let (user, item, group, label) = (query.user, item.item, fact.event.group, measured(fact));
            let origin =
                RowOrigin { request: 0, user, item, group, time: query.time, cut, altered, label: label as f32 };
            Ok(Row { origin, values, target: scale.apply(label), moment: fact.time(), fold: fold(fact) })
        };

        let mut random = random(config.seed, 0);
        let mut sample = |wanted| favour_recent(facts.len(), wanted, facts.len() as f64 / 3.0, &mut random);
        let mut known = Vec::new();
        if subject != Subject::Nobody {
            let asked = sample(config.rows / 2).into_iter().map(|n| &facts[n]).collect();
            let (requests, progress) = (with_cuts(&lens, asked, horizon, config.seed), progress.part(0.0, 0.6));
            known = sweep(&plan, training, &facts, &requests, &progress, |tallies, cut, fact| {
                row(tallies, cut, fact, false)
            })?;
            known.retain(|row| subject.has_past(&plan, &row.values));
        }
        let newcomers = evenly(&facts, subject, config.rows - known.len(), config.seed);
        let new = (0..FOLDS).into_par_iter().map(|hidden| {
            let asked = newcomers.iter().copied().filter(|fact| fold(fact) == hidden).collect();
            let others =
                facts.iter().filter(|fact| fold(fact) != hidden || subject == Subject::Nobody).copied().collect_vec();
            let (requests, progress) =
                (with_cuts(&lens, asked, horizon, config.seed), progress.part(0.6, 0.6 + 0.08 * (hidden + 1) as f32));
            Cursor::new(&plan, training, &others).visit(&lens, &requests, &progress, |tallies, cut, fact| {
                row(tallies, cut, fact, subject != Subject::Nobody)
            })
        });
        let new = new.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        Ok(Self { plan, subject, scale, known, new, events: facts.len() })
    }

    pub fn export(self) -> TrainingRows {
        let rows = || self.known.iter().chain(&self.new);
        TrainingRows {
            features: self.plan.features.iter().map(|feature| feature.name.clone()).collect(),
            origins: rows().enumerate().map(|(request, row)| RowOrigin { request, ..row.origin.clone() }).collect(),
            values: rows().flat_map(|row| &row.values).copied().collect(),
        }
    }
}

/// Gives each event a cut up to `horizon` before it, and orders them by cut. A cut does not precede the subject's
/// creation, whose attributes would be missing there.
fn with_cuts<'a>(lens: &Lens<'_>, facts: Vec<&'a Fact>, horizon: Duration, seed: u64) -> Vec<(Time, &'a Fact)> {
    let cut = |fact: &Fact| {
        let user = fact.event.user.and_then(|user| lens.snapshot.users.created(user));
        let created =
            user.max(fact.event.item.and_then(|item| lens.snapshot.items.created(item))).filter(|_| lens.schema.timed);
        let ahead = fact.time() - horizon.times(random(seed, fact.index.get()).random());
        ahead.max(created.map_or(Time::MIN, Time::next)).min(fact.time())
    };
    facts.into_iter().map(|fact| (cut(fact), fact)).sorted_by_key(|(cut, _)| *cut).collect()
}

/// At most `wanted` events, about as many from each subject and from every season.
fn evenly(facts: &[Fact], subject: Subject, wanted: usize, seed: u64) -> Vec<&Fact> {
    let by_subject = facts.iter().sorted_by_key(|fact| subject.of(fact)).collect_vec();
    let subjects = by_subject.chunk_by(|a, b| subject.of(a) == subject.of(b)).collect_vec();
    // Few subjects may each give more rows, which the calendar and the context need.
    let each = (wanted / subjects.len()).clamp(1, ROWS_PER_NEWCOMER.max(20_000 / subjects.len()));
    let mut random = random(seed, 1);
    let mut chosen: Vec<&Fact> = Vec::new();
    for own in subjects {
        chosen.extend(own.sample(&mut random, each).copied());
    }
    chosen.sort_by_key(|fact| fact.time());
    favour_recent(chosen.len(), wanted, wanted as f64, &mut random).into_iter().map(|n| chosen[n]).collect()
}
