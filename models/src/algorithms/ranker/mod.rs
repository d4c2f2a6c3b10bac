//! Candidates chosen by context, then ordered by boosted trees over contextual features.
//!
//! LambdaMART (Burges, "From RankNet to LambdaRank to LambdaMART", 2010) on NDCG. The number of trees is found on a
//! later window of requests, and the trees are then grown again on all of them. Cost: rows x features x trees.

mod requests;
mod rows;
mod sources;

use std::num::NonZeroUsize;
use std::sync::Arc;

use kindred_feature_store::features::{Feature, FeatureSet, LiveTallies, Plan, Statistic};
use kindred_feature_store::{Candidate, Duration, ItemSet, Query, Result, Scored, Snapshot, TopK};
use rows::Replayed;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sources::Sources;

use crate::algorithm::{Algorithm, check_iterations, check_range};
use crate::trees::{Boosting, Goal, Matrix, Trees};
use crate::{Capabilities, Explanation, Report, Scorer, Serving, StoredModel, Training, TrainingRows};

/// With fewer usable requests than these, there is too little to learn from, or to hold some out.
const REQUESTS_TO_LEARN: usize = 10;
const REQUESTS_TO_VALIDATE: usize = 100;
const ROUNDS_WITHOUT_VALIDATION: usize = 40;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ranker {
    /// The most trees to grow.
    iterations: usize,
    /// Above 0, growing stops when a later window of requests no longer improves. 0 grows every tree.
    tolerance: f64,
    /// The weight of each tree.
    learning_rate: f64,
    /// The depth of each tree.
    depth: usize,
    /// The L2 penalty on leaves.
    regularization: f64,
    /// How many items are retrieved for the trees to order.
    candidates: usize,
    /// Algorithms whose best items become candidates and whose scores become features, such as `["als","ease"]`.
    sources: Vec<String>,
    /// The most training rows. Recent requests are favoured.
    rows: usize,
    /// How far past the newest event requests will come, such as `7d`. By default a twentieth of the history, up to 90 days.
    horizon: Option<Duration>,
    /// Seeds the choice of rows and features.
    seed: u64,
}

impl Default for Ranker {
    fn default() -> Self {
        Self {
            iterations: 250,
            tolerance: 1e-4,
            learning_rate: 0.09,
            depth: 5,
            regularization: 10.0,
            candidates: 150,
            sources: Vec::new(),
            rows: 600_000,
            horizon: None,
            seed: 0,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    features: FeatureSet,
    /// Without trees, candidates are ordered by their shares of past events.
    trees: Option<Trees>,
    candidates: usize,
    sources: Vec<StoredModel>,
}

impl Algorithm for Ranker {
    const NAME: &'static str = "ranker";
    const SUMMARY: &'static str = "Candidates chosen by context, ordered by boosted trees over contextual features.";
    const CAPABILITIES: Capabilities = Capabilities { predicts: false, ..Capabilities::TREES };
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_iterations(self.iterations, self.tolerance)?;
        check_range("learning_rate", self.learning_rate, 1e-4..=1.0)?;
        check_range("depth", self.depth, 1..=12)?;
        check_range("regularization", self.regularization, 0.0..=1e9)?;
        check_range("candidates", self.candidates, 10..=10_000)?;
        sources::check(&self.sources)?;
        check_range("rows", self.rows, 1_000..=20_000_000)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let replayed = Replayed::build(self, training, &training.progress.part(0.0, 0.2))?;
        let (features, requests) = (&replayed.features, replayed.lists.len());
        replayed.describe(report);
        report.note_possible_leaks(&replayed.plan.set, &training.snapshot);
        let fitted = |trees| {
            let sources = sources::fit(
                &self.sources,
                self.seed,
                &Training { progress: training.progress.part(1.0, 1.0), ..training.clone() },
            )?;
            Ok(Fitted { features: replayed.plan.set.clone(), trees, candidates: self.candidates, sources })
        };
        if requests < REQUESTS_TO_LEARN {
            report.notes.push(format!(
                "Only {requests} past requests could be replayed, which is too few for trees, so items are ordered by \
                 their share of past events in the request's context."
            ));
            return fitted(None);
        }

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
        let later = replayed.lists.iter().filter(|list| list.is_later).count();
        if self.tolerance > 0.0 && requests >= REQUESTS_TO_VALIDATE && (1..requests).contains(&later) {
            let earlier = Matrix::new(replayed.examples(|list| !list.is_later), features)?;
            let later = Matrix::new(replayed.examples(|list| list.is_later), features)?;
            let (trees, score) = boosting.fit(&earlier, Some(&later), &training.progress.part(0.2, 0.6))?;
            // The held-out score is noisy, and a handful of trees cannot tell candidates apart.
            boosting.rounds = (trees.rounds() * 11 / 10).max(ROUNDS_WITHOUT_VALIDATION).min(self.iterations);
            report.figure("held_out_ndcg", score.unwrap_or(f64::NAN));
        } else if self.tolerance > 0.0 {
            boosting.rounds = self.iterations.min(ROUNDS_WITHOUT_VALIDATION);
        }
        let all = Matrix::new(replayed.examples(|_| true), features)?;
        let (trees, _) = boosting.fit(&all, None, &training.progress.part(0.6, 1.0))?;
        report.figure("trees", trees.rounds() as f64);
        report.importance = trees.importance(features);
        fitted(Some(trees).filter(|_| !report.importance.is_empty()))
    }

    fn serve(Fitted { features, trees, candidates, sources }: Fitted) -> Result<Serving> {
        let (features, sources) = (LiveTallies::new(Plan::new(features)), Sources::load(&sources)?);
        let columns = features.plan().features.iter().cloned().chain(sources.features()).collect();
        Ok(Serving::Scorer(Box::new(Ranking { features, sources, columns, trees, candidates })))
    }

    fn training_rows(&self, training: &Training) -> Result<TrainingRows> {
        Ok(Replayed::build(self, training, &training.progress)?.export())
    }
}

struct Ranking {
    features: LiveTallies,
    sources: Sources,
    /// The features, and then the sources' columns.
    columns: Vec<Feature>,
    trees: Option<Trees>,
    candidates: usize,
}

impl Ranking {
    fn rows(&self, snapshot: &Arc<Snapshot>, query: &Query, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        self.sources
            .opinions(snapshot, query)?
            .extend(self.features.read(snapshot, query, |reader| reader.rows(candidates))?, candidates)
    }

    /// Without trees: for each row, each share as its own contribution, and then a baseline of zero.
    fn shares(&self, rows: &[f32]) -> Vec<f32> {
        let plan = self.features.plan();
        let is_share = |n: usize| plan.set.aggregates[n].statistic == Statistic::Share;
        let of_row = |row| {
            let values = self.columns.iter().zip(row);
            values
                .map(
                    |(feature, value): (_, &f32)| {
                        if feature.aggregate.is_some_and(is_share) { value.max(0.0) } else { 0.0 }
                    },
                )
                .chain([0.0])
        };
        rows.chunks(self.columns.len()).flat_map(of_row).collect()
    }

    fn predict(&self, rows: &[f32]) -> Result<Vec<f32>> {
        match &self.trees {
            Some(trees) => trees.predict(rows),
            None => Ok(self.shares(rows).chunks(self.columns.len() + 1).map(|row| row.iter().sum()).collect()),
        }
    }
}

impl Scorer for Ranking {
    fn score(&self, snapshot: &Arc<Snapshot>, query: &Query, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        self.predict(&self.rows(snapshot, query, candidates)?)
    }

    fn retrieve(&self, snapshot: &Arc<Snapshot>, query: &Query, eligible: &ItemSet, k: usize) -> Result<Vec<Scored>> {
        let opinions = self.sources.opinions(snapshot, query)?;
        let offers = opinions.offers(eligible)?;
        let (items, candidates, rows) = self.features.read(snapshot, query, |reader| {
            let items = reader.candidates(eligible, self.candidates.max(k), &offers);
            let candidates: Vec<Candidate<'_>> = items.iter().map(|&item| item.into()).collect();
            let rows = reader.rows(&candidates);
            (items, candidates, rows)
        })?;
        Ok(TopK::of(k, items.into_iter().zip(self.predict(&opinions.extend(rows, &candidates)?)?)))
    }

    fn explain(
        &self,
        snapshot: &Arc<Snapshot>,
        query: &Query,
        candidates: &[Candidate<'_>],
    ) -> Result<Vec<Explanation>> {
        let (features, rows) = (&self.columns, self.rows(snapshot, query, candidates)?);
        let effects = self.trees.as_ref().map_or_else(|| Ok(self.shares(&rows)), |trees| trees.contributions(&rows))?;
        let each =
            itertools::izip!(self.predict(&rows)?, rows.chunks(features.len()), effects.chunks(features.len() + 1));
        let explain = |(score, row, effects): (f32, &[f32], &[f32])| {
            let parts =
                itertools::izip!(features, row, effects).map(|(f, &value, &effect)| (&*f.name, value, effect.into()));
            Explanation::new(score.into(), effects[features.len()].into(), parts)
        };
        Ok(each.map(explain).collect())
    }

    fn features(&self) -> Option<&LiveTallies> {
        Some(&self.features)
    }
}
