//! What fitted models answer.

use std::sync::Arc;

use kindred_feature_store::features::LiveTallies;
use kindred_feature_store::schema::Schema;
use kindred_feature_store::{Candidate, Error, ItemIx, ItemSet, Query, Result, Scored, Snapshot, Time};
use serde::{Deserialize, Serialize};

use crate::{Embeddings, Progress};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Ranking,
    Value,
}

/// What a model makes of one request. The work that depends on the request alone is done once.
pub trait Opinion {
    /// One finite score for each candidate, which does not depend on the others.
    fn score(&self, candidates: &[Candidate<'_>]) -> Result<Vec<f32>>;

    /// The best `k` of the eligible items, best first.
    fn retrieve(&self, eligible: &ItemSet, k: usize) -> Result<Vec<Scored>>;
}

/// Ranks items. Indices newer than the model are cold, never an error.
pub trait Scorer: Send + Sync {
    fn consider<'a>(&'a self, snapshot: &'a Arc<Snapshot>, query: &'a Query) -> Result<Box<dyn Opinion + 'a>>;

    fn score(&self, snapshot: &Arc<Snapshot>, query: &Query, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        self.consider(snapshot, query)?.score(candidates)
    }

    fn retrieve(&self, snapshot: &Arc<Snapshot>, query: &Query, eligible: &ItemSet, k: usize) -> Result<Vec<Scored>> {
        self.consider(snapshot, query)?.retrieve(eligible, k)
    }

    /// Several lists on one thread, each as [`Scorer::retrieve`] gives it. Some models share work among them.
    fn retrieve_all(&self, snapshot: &Arc<Snapshot>, requests: &[Retrieval<'_>]) -> Result<Vec<Vec<Scored>>> {
        requests.iter().map(|request| self.retrieve(snapshot, request.query, request.eligible, request.k)).collect()
    }

    /// Builds an approximate index if exact retrieval is slow, and says whether it did. This may take minutes, during
    /// which requests are answered exactly.
    fn accelerate(&self, _progress: &Progress) -> Result<bool> {
        Ok(false)
    }

    fn embeddings(&self) -> Option<&dyn Embeddings> {
        None
    }

    /// Best first.
    fn bundles(&self) -> Option<&[Bundle]> {
        None
    }

    /// The names that a request's `values` may have.
    fn outcomes(&self) -> &[String] {
        &[]
    }

    /// Whether its lists are always as long as they can be.
    fn pads(&self) -> bool {
        true
    }

    /// Whether its scores are predicted ratings.
    fn rates(&self) -> bool {
        false
    }

    /// Whether it exists to recommend what a user has had, whatever the schema's rule.
    fn repeats(&self) -> bool {
        false
    }

    /// A model without features gives each score as its baseline.
    fn explain(
        &self,
        snapshot: &Arc<Snapshot>,
        query: &Query,
        candidates: &[Candidate<'_>],
    ) -> Result<Vec<Explanation>> {
        let whole = |score: f32| Explanation { total: score.into(), baseline: score.into(), contributions: Vec::new() };
        Ok(self.score(snapshot, query, candidates)?.into_iter().map(whole).collect())
    }

    fn features(&self) -> Option<&LiveTallies> {
        None
    }
}

/// Items that are worth offering together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub items: Vec<ItemIx>,
    /// The baskets that had all the items, and the households that those came from.
    pub baskets: u32,
    pub households: u32,
    /// How many times as often that was as if the items were chosen independently.
    pub lift: f32,
}

pub struct Retrieval<'a> {
    pub query: &'a Query,
    pub eligible: &'a ItemSet,
    pub k: usize,
}

/// Predicts a value for a user, an item, both or neither, in a context.
pub trait Predictor: Send + Sync {
    fn predict(
        &self,
        snapshot: &Arc<Snapshot>,
        query: &Query,
        item: &Candidate<'_>,
        bounds: Bounds,
    ) -> Result<Estimate>;

    /// A model without features gives the value as its baseline.
    fn explain(
        &self,
        snapshot: &Arc<Snapshot>,
        query: &Query,
        item: &Candidate<'_>,
        bounds: Bounds,
    ) -> Result<Explanation> {
        let value = self.predict(snapshot, query, item, bounds)?.value;
        Ok(Explanation { total: value, baseline: value, contributions: Vec::new() })
    }

    fn features(&self) -> Option<&LiveTallies> {
        None
    }
}

/// A median and an 80% interval, with `low <= value <= high`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
    /// Whether the subject has a past of its own.
    pub known: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    pub floor: Option<f64>,
    pub ceiling: Option<f64>,
}

impl Bounds {
    pub fn check(self) -> Result<Self> {
        for (name, bound) in [("floor", self.floor), ("ceiling", self.ceiling)] {
            bound.map(kindred_feature_store::limits::check_number).transpose().map_err(|e| Error::invalid(name, e))?;
        }
        match self.floor.zip(self.ceiling) {
            Some((floor, ceiling)) if floor > ceiling => {
                Err(Error::invalid("floor", format!("{floor} is above the ceiling, {ceiling}")))
            }
            _ => Ok(self),
        }
    }

    pub(crate) fn apply(self, value: f64) -> f64 {
        value.min(self.ceiling.unwrap_or(f64::INFINITY)).max(self.floor.unwrap_or(f64::NEG_INFINITY))
    }
}

/// The baseline and the contributions add up to the total.
#[derive(Debug, Clone, PartialEq)]
pub struct Explanation {
    pub total: f64,
    pub baseline: f64,
    /// Largest in magnitude first.
    pub contributions: Vec<Contribution>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Contribution {
    pub feature: String,
    pub value: Option<f32>,
    pub effect: f64,
}

impl Explanation {
    pub(crate) fn new<'a>(total: f64, baseline: f64, parts: impl Iterator<Item = (&'a str, f32, f64)>) -> Self {
        let contribution = |(feature, value, effect): (&str, f32, f64)| Contribution {
            feature: feature.into(),
            value: (!value.is_nan()).then_some(value),
            effect,
        };
        let mut contributions: Vec<_> = parts.filter(|(.., effect)| *effect != 0.0).map(contribution).collect();
        contributions.sort_by(|a, b| b.effect.abs().total_cmp(&a.effect.abs()));
        Self { total, baseline, contributions }
    }
}

pub enum Serving {
    Scorer(Box<dyn Scorer>),
    Predictor(Box<dyn Predictor>),
}

/// A model that is ready to answer.
pub struct Model {
    /// As it was at training.
    pub schema: Schema,
    pub serving: Serving,
}

impl Model {
    pub fn task(&self) -> Task {
        match self.serving {
            Serving::Scorer(_) => Task::Ranking,
            Serving::Predictor(_) => Task::Value,
        }
    }

    pub fn scorer(&self) -> Option<&dyn Scorer> {
        if let Serving::Scorer(scorer) = &self.serving { Some(&**scorer) } else { None }
    }

    pub fn features(&self) -> Option<&LiveTallies> {
        match &self.serving {
            Serving::Scorer(scorer) => scorer.features(),
            Serving::Predictor(predictor) => predictor.features(),
        }
    }

    /// Does on all cores the work that the first request would otherwise do alone.
    pub fn prepare(&self, snapshot: &Arc<Snapshot>) -> Result<()> {
        self.features().map_or(Ok(()), |features| features.prepare(snapshot))
    }

    pub fn allows_seen(&self, snapshot: &Snapshot, asked: Option<bool>) -> bool {
        let repeats = self.scorer().is_some_and(Scorer::repeats).then_some(true);
        asked.or(repeats).or(snapshot.declared.allow_seen).unwrap_or(self.schema.allow_seen)
    }

    /// The catalogue, less what the request has seen. `allow_seen` overrides the schema's rule.
    pub fn eligible(&self, snapshot: &Snapshot, query: &Query, allow_seen: Option<bool>) -> ItemSet {
        let mut eligible = snapshot.catalogue();
        let allow_seen = self.allows_seen(snapshot, allow_seen);
        self.schema.remove_seen(snapshot, query, allow_seen, query.until.unwrap_or(Time::MAX), &mut eligible);
        eligible
    }
}
