//! Candidates chosen by context, then ordered by boosted trees over contextual features.
//!
//! LambdaMART (Burges, "From RankNet to LambdaRank to LambdaMART", 2010) on NDCG. The number of trees is found on
//! held-out requests, and the trees are then grown again on all of them. Cost: rows x features x trees.

mod in_time;
mod logged;
mod per_user;
mod requests;
mod rows;
mod sources;
mod stack;

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::features::{Feature, FeatureSet, LiveTallies, Plan, Statistic};
use kindred_feature_store::{Candidate, Duration, ItemSet, Query, Result, Scored, Snapshot, TopK};
use rows::Replayed;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use sources::Source;
use sources::{Lean, Opinions, Sources};

use crate::algorithm::{Algorithm, Ladders, check_iterations, check_range};
use crate::entry::Entry;
use crate::exclusion::without_fields;
use crate::trees::Trees;
use crate::{
    Capabilities, Explanation, Opinion, Progress, Report, Scorer, Serving, StoredModel, Training, TrainingRows,
};

pub(crate) static RANKER: Entry = Entry::of::<Ranker>();

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Replay {
    Time,
    PerUser,
}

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
    /// Fields such as `item.followers`, or features by name, that the trees may not read.
    pub(super) exclude: Vec<String>,
    /// What the trees learn from: `time` replays requests as they were made, and `per_user` hides each user's latest events. By default `time`; with sources, `per_user` for ratings and where users seldom come back.
    replay: Option<Replay>,
    /// The most training rows. Recent requests are favoured.
    rows: usize,
    /// How far past the newest event requests will come, such as `7d`. By default a twentieth of the history, up to 90 days.
    horizon: Option<Duration>,
    /// Seeds the choice of rows and features.
    pub(super) seed: u64,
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
            exclude: Vec::new(),
            replay: None,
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
    lean: Option<Lean>,
    candidates: usize,
    sources: Vec<StoredModel>,
}

impl Algorithm for Ranker {
    const NAME: &'static str = "ranker";
    const SUMMARY: &'static str = "Candidates chosen by context, ordered by boosted trees over contextual features.";
    const CAPABILITIES: Capabilities = Capabilities { predicts: false, ..Capabilities::TREES };
    const TUNED: Ladders = &[("depth", &[3.0, 7.0]), ("learning_rate", &[0.04]), ("candidates", &[300.0])];
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_iterations(self.iterations, self.tolerance)?;
        check_range("learning_rate", self.learning_rate, 1e-4..=1.0)?;
        check_range("depth", self.depth, 1..=12)?;
        check_range("regularization", self.regularization, 0.0..=1e9)?;
        check_range("candidates", self.candidates, 10..=10_000)?;
        self.named_sources()?;
        check_range("rows", self.rows, 1_000..=20_000_000)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let training = without_fields(training, &self.exclude)?;
        self.learn(self.named_sources()?, false, &training.part(0.0, 0.9), report)?.finish(&training.part(0.9, 1.0))
    }

    fn forget(fitted: &mut Fitted, erased: &Erased) -> Result<()> {
        fitted.features.forget(erased);
        fitted.sources.iter_mut().try_for_each(|source| sources::find(&source.algorithm)?.forget(source, erased))
    }

    fn serve(Fitted { features, trees, lean, candidates, sources }: Fitted) -> Result<Serving> {
        let (features, names) =
            (LiveTallies::new(Plan::new(features)), sources.iter().map(|source| &*source.algorithm));
        let columns = features.plan().features.iter().cloned().chain(sources::features(names)).collect();
        Ok(Serving::Scorer(Box::new(Ranking {
            features,
            sources: Sources::load(&sources)?,
            columns,
            trees,
            lean,
            candidates,
        })))
    }

    fn training_rows(&self, training: &Training) -> Result<TrainingRows> {
        self.rows_over(&self.named_sources()?, &without_fields(training, &self.exclude)?)
    }
}

impl Ranker {
    pub(super) fn named_sources(&self) -> Result<Vec<Source>> {
        self.sources.iter().unique().map(|name| Source::named(name, self.seed)).collect()
    }

    pub(super) fn rows_over(&self, sources: &[Source], training: &Training) -> Result<TrainingRows> {
        Ok(Replayed::build(self, sources.to_vec(), training)?.export())
    }
}

struct Ranking {
    features: LiveTallies,
    sources: Sources,
    /// The features, and then the sources' columns.
    columns: Vec<Feature>,
    trees: Option<Trees>,
    lean: Option<Lean>,
    candidates: usize,
}

impl Ranking {
    fn ask<'a>(&'a self, snapshot: &'a Arc<Snapshot>, query: &'a Query) -> Result<Asked<'a>> {
        Ok(Asked { ranking: self, snapshot, query, opinions: self.sources.opinions(snapshot, query)? })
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

struct Asked<'a> {
    ranking: &'a Ranking,
    snapshot: &'a Arc<Snapshot>,
    query: &'a Query,
    opinions: Opinions<'a>,
}

impl Asked<'_> {
    fn lean(&self) -> Option<Lean> {
        self.ranking.lean.filter(|_| self.opinions.has_history)
    }

    fn predict(&self, rows: &[f32]) -> Result<Vec<f32>> {
        let mut scores = self.ranking.predict(rows)?;
        if let Some(lean) = self.lean() {
            scores
                .iter_mut()
                .zip(rows.chunks(self.ranking.columns.len()))
                .for_each(|(score, row)| *score += lean.of(row));
        }
        Ok(scores)
    }

    fn rows(&self, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        self.opinions.extend(
            self.ranking.features.read(self.snapshot, self.query, |reader| reader.rows(candidates))?,
            candidates,
        )
    }
}

impl Opinion for Asked<'_> {
    fn score(&self, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        self.predict(&self.rows(candidates)?)
    }

    fn retrieve(&self, eligible: &ItemSet, k: usize) -> Result<Vec<Scored>> {
        let (Self { ranking, opinions, .. }, offers) = (self, self.opinions.offers(eligible)?);
        let (items, candidates, rows) = ranking.features.read(self.snapshot, self.query, |reader| {
            let items = reader.candidates(eligible, ranking.candidates.max(k), &offers);
            let candidates: Vec<Candidate<'_>> = items.iter().map(|&item| item.into()).collect();
            let rows = reader.rows(&candidates);
            (items, candidates, rows)
        })?;
        Ok(TopK::of(k, items.into_iter().zip(self.predict(&opinions.extend(rows, &candidates)?)?)))
    }
}

impl Scorer for Ranking {
    fn consider<'a>(&'a self, snapshot: &'a Arc<Snapshot>, query: &'a Query) -> Result<Box<dyn Opinion + 'a>> {
        Ok(Box::new(self.ask(snapshot, query)?))
    }

    fn explain(
        &self,
        snapshot: &Arc<Snapshot>,
        query: &Query,
        candidates: &[Candidate<'_>],
    ) -> Result<Vec<Explanation>> {
        let (features, asked) = (&self.columns, self.ask(snapshot, query)?);
        let rows = asked.rows(candidates)?;
        let mut effects =
            self.trees.as_ref().map_or_else(|| Ok(self.shares(&rows)), |trees| trees.contributions(&rows))?;
        if let Some(lean) = asked.lean() {
            effects
                .chunks_mut(features.len() + 1)
                .zip(rows.chunks(features.len()))
                .for_each(|(effects, row)| effects[lean.column] += lean.of(row));
        }
        let each =
            itertools::izip!(asked.predict(&rows)?, rows.chunks(features.len()), effects.chunks(features.len() + 1));
        let explain = |(score, row, effects): (f32, &[f32], &[f32])| {
            let parts =
                itertools::izip!(features, row, effects).map(|(f, &value, &effect)| (&*f.name, value, effect.into()));
            Explanation::new(score.into(), effects[features.len()].into(), parts)
        };
        Ok(each.map(explain).collect())
    }

    fn accelerate(&self, progress: &Progress) -> Result<bool> {
        self.sources.scorers().try_fold(false, |any, scorer| Ok(scorer.accelerate(progress)? || any))
    }

    fn features(&self) -> Option<&LiveTallies> {
        Some(&self.features)
    }
}
