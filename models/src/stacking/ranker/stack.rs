//! Growing the trees: which sources to keep, how many rounds, and whether the result beats its sources.

use std::num::NonZeroUsize;

use itertools::Itertools;
use kindred_feature_store::Result;
use kindred_feature_store::features::{Aggregate, Entity};

use super::rows::Replayed;
use super::sources::{self, Lean, Source};
use super::{Fitted, Ranker};
use crate::trees::{Boosting, Goal, Matrix, Trees};
use crate::{Report, Training};

/// With fewer usable requests than these, there is too little to learn from, or to hold some out.
const REQUESTS_TO_LEARN: usize = 10;
const REQUESTS_TO_VALIDATE: usize = 100;
const ROUNDS_WITHOUT_VALIDATION: usize = 40;
/// A source is kept if its columns earn this share of the trees' gain: more if it scans the catalogue for each request.
const KEEP: f64 = 0.02;
const KEEP_SCANNING: f64 = 0.06;
const KEEP_AGGREGATE: f64 = 0.004;
/// The weights with which trees that lose to a source lean on it. With the last, the order is the source's.
const LEANS: [f32; 6] = [0.5, 1.0, 2.0, 4.0, 16.0, 1e5];
const LARGE_CATALOGUE: usize = 20_000;

/// A ranker whose sources are yet to be fitted to all the events.
pub(crate) struct Stack {
    fitted: Fitted,
    pub sources: Vec<Source>,
}

impl Stack {
    pub fn finish(self, training: &Training) -> Result<Fitted> {
        Ok(Fitted { sources: sources::fit(&self.sources, training)?, ..self.fitted })
    }
}

fn best_source(replayed: &Replayed) -> Option<(usize, f64)> {
    (0..replayed.sources.len()).map(|source| (source, replayed.alone(source))).max_by(|a, b| a.1.total_cmp(&b.1))
}

/// Sees to it that, on held-out requests, the ranker is no worse than its best source.
fn safeguard(replayed: &Replayed, trees: &Trees, report: &mut Report) -> Result<Option<Lean>> {
    let (stacked, mut lean) = (replayed.stacked(trees)?, None);
    if let Some((source, alone)) = best_source(replayed) {
        let (name, leans) = (
            replayed.sources[source].algorithm.name,
            LEANS.map(|weight| Some(Lean { column: replayed.column(source) + 1, weight })),
        );
        lean = [None].into_iter().chain(leans).find_or_last(|lean| stacked(*lean) >= alone).flatten();
        report.notes.extend(lean.map(|lean| {
            format!(
                "The trees alone did not beat `{name}`, so its score is added to theirs with a weight of {}.",
                lean.weight
            )
        }));
        report.notes.push(format!(
            "On held-out requests NDCG@10 is {:.4}, and for the best source, `{name}`, {alone:.4}.",
            stacked(lean)
        ));
        report.figure("best_source_ndcg", alone);
    }
    report.figure("held_out_ndcg", stacked(lean));
    Ok(lean)
}

/// Drops the sources and the aggregates that a few quick trees have little use for. The best source stays.
fn prune(replayed: &mut Replayed, boosting: Boosting, training: &Training, report: &mut Report) -> Result<()> {
    let features = replayed.features();
    let quick = Boosting { rounds: 30, learning_rate: 0.25, patience: None, ..boosting };
    let (trees, _) =
        quick.fit(&Matrix::new(replayed.examples(|list| !list.is_held_out), &features)?, None, &training.progress)?;
    let (importance, best) =
        (trees.importance(&features), best_source(replayed).map(|(best, _)| replayed.sources[best].algorithm.name));
    let share = |is_own: &dyn Fn(&str) -> bool| {
        importance.iter().filter(|(feature, _)| is_own(feature)).fold(0.0, |sum, (_, share)| sum + share)
    };
    let (mut sources, mut set) = (replayed.sources.clone(), replayed.plan.set.clone());
    sources.retain(|Source { algorithm, .. }| {
        let share = share(&|feature| feature.split_once('.').is_some_and(|(owner, _)| owner == algorithm.name));
        let scans = training.snapshot.items.count() > LARGE_CATALOGUE
            && (algorithm.capabilities.embeds || algorithm.capabilities.cold_start);
        let pays = best == Some(algorithm.name) || share >= if scans { KEEP_SCANNING } else { KEEP };
        report.notes.extend((!pays).then(|| {
            format!("Dropped `{}`: {:.1}% of the trees' gain does not pay for its time.", algorithm.name, 100.0 * share)
        }));
        pays
    });
    // What the schema defines was asked for, and is kept.
    let defined =
        training.snapshot.declared.aggregates.iter().filter_map(|name| name.parse::<Aggregate>().ok()).collect_vec();
    set.aggregates.retain(|aggregate| {
        let (name, reduced) = (aggregate.to_string(), format!("({aggregate})"));
        let is_free = !matches!(aggregate.entity, Entity::User | Entity::Pair) && aggregate.by.is_empty();
        is_free
            || defined.contains(aggregate)
            || share(&|feature| feature == name || feature.ends_with(&reduced)) >= KEEP_AGGREGATE
    });
    replayed.narrow(set, sources);
    Ok(())
}

impl Ranker {
    pub(crate) fn learn(
        &self,
        sources: Vec<Source>,
        prunes: bool,
        training: &Training,
        report: &mut Report,
    ) -> Result<Stack> {
        let mut replayed = Replayed::build(self, sources, &training.part(0.0, 0.3))?;
        let (requests, held_out) = (replayed.lists().count(), replayed.lists().filter(|list| list.is_held_out).count());
        report.note_possible_leaks(&replayed.plan.set, &training.snapshot);
        let mut boosting = Boosting {
            goal: Goal::Ranking,
            rounds: self.iterations,
            learning_rate: self.learning_rate,
            depth: self.depth,
            leaf_weight: (requests as f64 / 1_000.0).clamp(0.05, 10.0),
            regularization: self.regularization,
            feature_share: 0.5,
            patience: NonZeroUsize::new(40),
            seed: self.seed,
        };
        let (mut lean, mut trees) = (None, None);
        if self.tolerance > 0.0 && requests >= REQUESTS_TO_VALIDATE && (1..requests).contains(&held_out) {
            if prunes && !replayed.sources.is_empty() {
                prune(&mut replayed, boosting, &training.part(0.3, 0.4), report)?;
            }
            let [earlier, later] = [false, true]
                .map(|held| Matrix::new(replayed.examples(|list| list.is_held_out == held), &replayed.features()));
            let (trees, _) = boosting.fit(&earlier?, Some(&later?), &training.progress.part(0.4, 0.7))?;
            // The held-out score is noisy, and a handful of trees cannot tell candidates apart.
            boosting.rounds = (trees.rounds() * 11 / 10).max(ROUNDS_WITHOUT_VALIDATION).min(self.iterations);
            lean = safeguard(&replayed, &trees, report)?;
        } else if self.tolerance > 0.0 {
            boosting.rounds = self.iterations.min(ROUNDS_WITHOUT_VALIDATION);
        }
        replayed.describe(report);
        if requests < REQUESTS_TO_LEARN {
            report.notes.push(format!(
                "Only {requests} past requests could be replayed, which is too few for trees, so items are ordered by \
                 their share of past events in the request's context."
            ));
        } else {
            let (features, started) = (replayed.features(), std::time::Instant::now());
            let (grown, _) = boosting.fit(
                &Matrix::new(replayed.examples(|_| true), &features)?,
                None,
                &training.progress.part(0.7, 1.0),
            )?;
            report.figure("trees", grown.rounds() as f64);
            report.figure("seconds_for_trees", started.elapsed().as_secs_f64());
            report.importance = grown.importance(&features);
            trees = (!report.importance.is_empty()).then_some(grown);
        }
        let fitted = Fitted {
            features: replayed.plan.set.clone(),
            trees,
            lean,
            candidates: self.candidates,
            sources: Vec::new(),
        };
        Ok(Stack { fitted, sources: replayed.sources })
    }
}
