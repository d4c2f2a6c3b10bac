//! Judging a recipe on events that it has not seen, beside a baseline.

mod baseline;
pub mod metrics;

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::features::{Fact, Lens};
use kindred_feature_store::{Candidate, Error, ItemSet, Result, Time, widen};
use metrics::{Hits, Metrics};
use rayon::prelude::*;

use crate::registry::{self, Entry};
use crate::replay::{Occasion, Occasions, query_of};
use crate::{Bounds, Model, Progress, Report, Serving, Settings, Task, Training};

/// The most queries that one evaluation asks. More are thinned evenly.
const QUERIES: usize = 20_000;

/// The simple model that answers when none is trained and that every result stands beside, with its name.
pub fn baseline(task: Task, training: &Training) -> Result<(&'static str, Model)> {
    let (name, model) = match task {
        Task::Ranking => (
            registry::BASELINE.name,
            registry::BASELINE.fit(&Settings::new(), training, &mut Report::default())?.load()?,
        ),
        Task::Value => {
            let serving = Serving::Predictor(Box::new(baseline::LastValue::fit(training)?));
            ("last value, else the median", Model { schema: training.schema.clone(), serving })
        }
    };
    model.prepare(&training.snapshot)?;
    Ok((name, model))
}

#[derive(Debug, Clone, PartialEq)]
pub struct Evaluation {
    /// How the figures were obtained, in a sentence.
    pub protocol: String,
    pub queries: usize,
    pub metrics: Metrics,
    pub baseline: &'static str,
    pub baseline_metrics: Metrics,
}

/// Trains again on the earlier events, and asks about the later ones.
pub struct TimeSplit {
    /// The share of events, the latest, to hold out.
    pub test_share: f64,
    pub k: usize,
    pub allow_seen: Option<bool>,
    /// The items that a filter lets through.
    pub passing: Option<Arc<ItemSet>>,
}

impl TimeSplit {
    pub fn evaluate(&self, algorithm: &Entry, settings: &Settings, task: Task, whole: &Training) -> Result<Evaluation> {
        let selection = whole.selection(task);
        let (lens, facts) = whole.facts(&selection)?;
        let split = facts[((facts.len() as f64 * (1.0 - self.test_share)) as usize).min(facts.len() - 1)].time();
        let (earlier, later) = facts.split_at(facts.partition_point(|fact| fact.time() < split));
        if earlier.is_empty() {
            return Err(Error::Precondition(
                "the events cannot be split by time, because most share the earliest time".into(),
            ));
        }
        let before = Arc::new(whole.snapshot.before(split));
        let training =
            Training::new(before, whole.target.clone(), whole.filter.clone(), whole.progress.part(0.0, 0.9))?;
        let model = algorithm.fit(settings, &training, &mut Report::default())?.load()?;
        model.prepare(&training.snapshot)?;
        let (name, baseline) = baseline(task, &training)?;

        let progress = whole.progress.part(0.9, 1.0);
        let occasions = if task == Task::Ranking { later_occasions(&lens, &facts, whole, split) } else { Vec::new() };
        let judge = |model: &Model| match &model.serving {
            Serving::Scorer(_) => self.judge_lists(model, &training, &occasions, &progress),
            Serving::Predictor(predictor) => {
                let results = later.par_iter().step_by(later.len().div_ceil(QUERIES)).map(|fact| {
                    progress.report("judging", 0.5)?;
                    let item = Candidate { item: fact.event.item, ..Candidate::default() };
                    let estimate =
                        predictor.predict(&training.snapshot, &query_of(&lens, fact), &item, Bounds::default())?;
                    Ok((
                        estimate,
                        selection.target.as_ref().map_or(f64::NAN, |target| widen(lens.measure(fact, target) as f32)),
                    ))
                });
                results.collect::<Result<Vec<_>>>().map(|results| (results.len(), metrics::of_values(&results)))
            }
        };
        let ((queries, metrics), (_, baseline_metrics)) = (judge(&model)?, judge(&baseline)?);
        if queries == 0 {
            return Err(Error::Precondition(
                "the held-out events hold no query with an item that may be recommended".into(),
            ));
        }
        let when = if lens.schema.timed { format!("before {split}") } else { "that arrived first".into() };
        let how = if task == Task::Ranking {
            format!(", ranking the whole catalogue at k = {}", self.k)
        } else {
            String::new()
        };
        let protocol = format!(
            "Trained again on the {} events {when}, and judged on the {} after them{how}.",
            earlier.len(),
            later.len()
        );
        Ok(Evaluation { protocol, queries, metrics, baseline: name, baseline_metrics })
    }

    /// An item that the request rules out is not counted as relevant. One that is too new to be known is.
    fn judge_lists(
        &self,
        model: &Model,
        training: &Training,
        occasions: &[Occasion],
        progress: &Progress,
    ) -> Result<(usize, Metrics)> {
        let (Serving::Scorer(scorer), snapshot) = (&model.serving, &training.snapshot) else {
            return Ok(Default::default());
        };
        let lists = occasions.par_iter().map(|occasion| {
            progress.report("judging", 0.5)?;
            let mut eligible = model.eligible(snapshot, &occasion.query, self.allow_seen);
            let passes = |item| self.passing.as_ref().is_none_or(|passing| passing.contains(item));
            let is_allowed = |&item: &_| passes(item) && (eligible.contains(item) || !snapshot.items.exists(item));
            let relevant = occasion.chosen().filter(is_allowed).collect_vec();
            self.passing.iter().for_each(|passing| eligible.intersect(passing));
            let listed = scorer.retrieve(snapshot, &occasion.query, &eligible, self.k)?;
            Ok(Hits {
                ranks: listed.iter().map(|scored| relevant.contains(&scored.item)).collect(),
                relevant: relevant.len(),
            })
        });
        let lists: Vec<Hits> = lists.collect::<Result<_>>()?;
        Ok((lists.iter().filter(|hits| hits.relevant > 0).count(), metrics::of_lists(&lists, self.k)))
    }
}

/// Each group that begins after the split, and each user's loose events in each context.
fn later_occasions(lens: &Lens<'_>, facts: &[Fact], whole: &Training, split: Time) -> Vec<Occasion> {
    let occasions = Occasions::new(lens, facts, whole.target.as_ref());
    let asker = |fact: &&Fact| match (fact.event.group, fact.event.user) {
        (None, Some(user)) => (Some((user, query_of(lens, fact).context.values().join("\u{1f}"))), None),
        _ => (None, Some(fact.index)),
    };
    let openings = occasions.openings().into_iter().filter(|fact| fact.time() >= split).unique_by(asker).collect_vec();
    let thinned = openings.par_iter().step_by(openings.len().div_ceil(QUERIES).max(1));
    thinned.map(|opening| occasions.occasion(opening, lens.end(), usize::MAX, |clicks| clicks - 1)).collect()
}
