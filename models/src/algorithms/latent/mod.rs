//! Models in which a request and an item are each a sum of embeddings: of an id, and of features.
//!
//! `hybrid` is LightFM's model (Kula, 2015). `fm` is a factorisation machine (Rendle, 2010): it adds the request's
//! context, and lets one side's features interact. Both learn by Adagrad, with WARP (Weston, Bengio and Usunier, 2011),
//! BPR (Rendle et al., 2009) or logistic loss. Deviation: ids are hidden now and then, so that features alone can serve
//! a newcomer. Cost of a pass: pairs x draws x features x factors.

mod examples;
mod ranking;
mod table;
mod trainer;
mod values;

use crate::vocabulary::{Vocabulary, attribute_of};
use examples::{Examples, Uses};
use kindred_feature_store::Erased;
use kindred_feature_store::features::Fact;
use kindred_feature_store::schema::{FieldSchema, Scope};
use kindred_feature_store::{Candidate, Duration, Query, Result, Snapshot, Value};
use ranking::Ranking;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use table::Table;
use trainer::{Goal, Trainer};
use values::Values;

use crate::algorithm::{Algorithm, Ladders, check_iterations, check_range};
use crate::interactions::{Cell, Signal};
use crate::maths::{Entry, check_memory};
use crate::scorers::FactorScorer;
use crate::{Capabilities, Report, Serving, Task, Training};

/// However old an event is, it counts this much.
const OLDEST_WEIGHT: f32 = 0.05;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Hybrid(Latent);

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Fm(Latent);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Loss {
    Warp,
    Bpr,
    Logistic,
}

/// The settings that both share.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(inline)]
struct Latent {
    /// The length of each vector.
    factors: usize,
    /// The most passes over the events. By default from 10 to 100: more where events are few or sparse.
    iterations: Option<usize>,
    /// Stop when a pass changes the loss by less than this share. 0 runs every pass.
    tolerance: f32,
    /// For rankings: `warp`, `bpr` or `logistic`.
    loss: Loss,
    /// The most items that WARP draws in search of one that outranks the chosen. By default 10, or 30 for under 200,000 events.
    max_sampled: Option<usize>,
    /// Adagrad's first step.
    learning_rate: f32,
    /// The L2 penalty on each vector that a step touches. By default it grows with the length of users' histories.
    regularization: Option<f32>,
    /// Whether users' and items' attributes become features.
    attributes: bool,
    /// How often an id with many events is hidden, so that features learn to stand in for it.
    dropout: f32,
    /// For rankings: the age at which an event counts half, such as `90d`. By default `hybrid` weighs all alike, and `fm` takes a fifteenth of the history.
    half_life: Option<Duration>,
    /// Seeds the starting vectors and the order of events.
    seed: u64,
}

impl Default for Latent {
    fn default() -> Self {
        Self {
            factors: 64,
            iterations: None,
            tolerance: 1e-4,
            loss: Loss::Warp,
            max_sampled: None,
            learning_rate: 0.05,
            regularization: None,
            attributes: true,
            dropout: 0.1,
            half_life: None,
            seed: 0,
        }
    }
}

/// Turns requests and items into features, and holds those features' embeddings.
#[derive(Serialize, Deserialize)]
struct Encoder {
    request_vocabulary: Vocabulary,
    item_vocabulary: Vocabulary,
    request_features: Table,
    item_features: Table,
    interact: bool,
}

impl Encoder {
    fn new(
        Examples { request_vocabulary, item_vocabulary, .. }: Examples,
        request_features: Table,
        item_features: Table,
        interact: bool,
    ) -> Self {
        Self { request_vocabulary, item_vocabulary, request_features, item_features, interact }
    }

    /// Returns the positions of the features that went, among those of items and then those of requests.
    fn forget(&mut self, erased: &Erased) -> Vec<usize> {
        let (of_items, of_requests) = (self.item_vocabulary.forget(erased), self.request_vocabulary.forget(erased));
        self.item_features.clear(&of_items);
        self.request_features.clear(&of_requests);
        let first = self.item_vocabulary.names.len();
        of_items.into_iter().chain(of_requests.into_iter().map(|position| first + position)).collect()
    }

    fn request(&self, snapshot: &Snapshot, query: &Query) -> Vec<Entry> {
        self.request_vocabulary.encode(|FieldSchema { scope, name, .. }| match scope {
            Scope::Event => query.context.get(name).unwrap_or(&Value::Missing),
            _ => query.user_attribute(name, snapshot.users.attributes.get(name), snapshot.present_for(query)),
        })
    }

    fn item(&self, snapshot: &Snapshot, item: &Candidate<'_>) -> Vec<Entry> {
        self.item_vocabulary.encode(attribute_of(snapshot, item))
    }
}

#[derive(Serialize, Deserialize)]
pub enum Fitted {
    Ranking(Box<Ranking>),
    Values(Box<Values>),
}

impl Latent {
    fn trainer(&self, goal: Goal, interact: bool) -> Trainer {
        let &Self { factors, iterations, tolerance, learning_rate, regularization, dropout, seed, .. } = self;
        Trainer { goal, factors, iterations, tolerance, learning_rate, regularization, interact, dropout, seed }
    }

    fn ranking(&self, uses: Uses, training: &Training, report: &mut Report) -> Result<Ranking> {
        let (signal, selection) = (Signal::new(training, Cell::Preference)?, training.selection(Task::Ranking));
        let (lens, facts) = training.facts(&selection)?;
        let (oldest, newest) = (facts[facts.len() / 200].time(), facts[facts.len() - 1].time());
        let half_life = self.half_life.or(uses.context.then(|| (newest - oldest).times(1.0 / 15.0).rounded()));
        let recency = |fact: &Fact| {
            half_life.map_or(1.0, |h| {
                OLDEST_WEIGHT + (1.0 - OLDEST_WEIGHT) * ((fact.time() - newest).0 as f32 / h.0 as f32).exp2()
            })
        };
        let examples = Examples::new(
            &lens,
            &facts,
            uses,
            |fact| Some(signal.amount(fact)? * recency(fact)),
            |entries| signal.cells(entries),
        )?;
        report.figure("pairs", examples.pairs.entries().len() as f64);
        report.figure("features", (examples.request_features.columns() + examples.item_features.columns()) as f64);
        let goal = match self.loss {
            Loss::Warp => Goal::Warp { draws: self.max_sampled.unwrap_or(if facts.len() < 200_000 { 30 } else { 10 }) },
            Loss::Bpr => Goal::Bpr,
            Loss::Logistic => Goal::Logistic,
        };
        let tables = self.trainer(goal, uses.context).train(&examples, &training.progress, report)?;
        Ranking::new(signal.clone(), examples, tables, uses.context, &training.snapshot, newest)
    }

    fn check(&self) -> Result<()> {
        check_range("factors", self.factors, 1..=4_096)?;
        check_iterations(self.iterations.unwrap_or(1), self.tolerance)?;
        check_range("max_sampled", self.max_sampled.unwrap_or(1), 1..=10_000)?;
        check_range("learning_rate", self.learning_rate, 1e-6..=10.0)?;
        check_range("regularization", self.regularization.unwrap_or(0.0), 0.0..=100.0)?;
        check_range("dropout", self.dropout, 0.0..=1.0)
    }

    fn uses(&self, context: bool, snapshot: &Snapshot) -> Result<Uses> {
        let ids = (snapshot.users.ids.len() + snapshot.groups.len() + 2 * snapshot.items.ids.len()) as f64;
        check_memory(ids * self.factors as f64, 20.0 * snapshot.history.len() as f64, "factors")?;
        Ok(Uses { attributes: self.attributes, context })
    }
}

impl Algorithm for Hybrid {
    const NAME: &'static str = "hybrid";
    const SUMMARY: &'static str =
        "Users and items as sums of embeddings of their ids and attributes, so newcomers are served at once.";
    const CAPABILITIES: Capabilities = Capabilities { cold_start: true, ..Capabilities::FACTORS };
    const TUNED: Ladders =
        &[("regularization", &[0.001, 0.01, 0.1]), ("factors", &[32.0, 128.0]), ("learning_rate", &[0.02, 0.1])];
    type Fitted = Ranking;

    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Ranking> {
        self.0.ranking(self.0.uses(false, &training.snapshot)?, training, report)
    }

    fn forget(fitted: &mut Ranking, erased: &Erased) -> Result<()> {
        fitted.forget(erased);
        Ok(())
    }

    fn serve(ranking: Ranking) -> Result<Serving> {
        Ok(FactorScorer::serving(ranking))
    }
}

impl Algorithm for Fm {
    const NAME: &'static str = "fm";
    const SUMMARY: &'static str =
        "A factorisation machine over user, item, attributes and context, for rankings or values.";
    const CAPABILITIES: Capabilities = Capabilities { contextual: true, predicts: true, ..Hybrid::CAPABILITIES };
    const TUNED: Ladders = Hybrid::TUNED;
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let uses = self.0.uses(true, &training.snapshot)?;
        if training.asks_for_values()?.is_some() {
            return Ok(Fitted::Values(
                Values::fit(&self.0.trainer(Goal::Squared, true), uses, training, report)?.into(),
            ));
        }
        Ok(Fitted::Ranking(self.0.ranking(uses, training, report)?.into()))
    }

    fn forget(fitted: &mut Fitted, erased: &Erased) -> Result<()> {
        match fitted {
            Fitted::Ranking(ranking) => ranking.forget(erased),
            Fitted::Values(values) => values.forget(erased),
        }
        Ok(())
    }

    fn serve(fitted: Fitted) -> Result<Serving> {
        Ok(match fitted {
            Fitted::Ranking(ranking) => FactorScorer::serving(*ranking),
            Fitted::Values(values) => Serving::Predictor(values),
        })
    }
}
