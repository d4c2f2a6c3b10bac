//! Collaborative topic regression (Wang and Blei, 2011): an item's vector is its topic proportions, plus an offset
//! that its events earn. An item without events is scored by its topics alone.
//!
//! The topics are found first and then held fixed, which the paper reports to do as well as fitting both at once.
//! Cost of a pass: words x factors for the topics, and as for `als` afterwards.

mod lda;

use std::borrow::Cow;

use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::{Candidate, Error, Index, ItemIx, Query, Result, Snapshot};
use lda::Lda;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, Ladders, check_iterations, check_range};
use crate::interactions::{Cell, Interactions, Signal, Trained};
use crate::maths::least_squares::{Observation, Shared, System, movement, solve};
use crate::maths::{Dense, Sparse, check_memory};
use crate::scorers::{Embedder, FactorScorer, Factors};
use crate::vocabulary::{Vocabulary, attribute_of, stop_words};
use crate::{Capabilities, Report, Serving, Training, attributes};

const TRAINING_STEPS: usize = 4;
const FOLD_IN_STEPS: usize = 24;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ctr {
    /// The item attributes whose words and categories make an item's document. By default all.
    fields: Vec<String>,
    /// The language whose stop words are left out, as a code such as `de`; or `none`.
    language: String,
    /// The number of topics.
    factors: usize,
    /// The most passes over users and items.
    iterations: usize,
    /// Stop when a pass moves the users' vectors by less than this share of their length. 0 runs every pass.
    tolerance: f32,
    /// How many missing cells one event outweighs.
    alpha: f32,
    /// The L2 penalty on users' vectors.
    regularization: f32,
    /// The penalty on an item's offset from its topics. The larger it is, the more the text counts against the events.
    adherence: f32,
    /// Seeds the topics.
    seed: u64,
}

impl Default for Ctr {
    fn default() -> Self {
        Self {
            fields: Vec::new(),
            language: "en".into(),
            factors: 128,
            iterations: 6,
            tolerance: 0.01,
            alpha: 8.0,
            regularization: 3.0,
            adherence: 100.0,
            seed: 0,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    signal: Signal,
    trained: Trained,
    factors: Factors,
    vocabulary: Vocabulary,
    lda: Lda,
    /// The items' Gram matrix, with the users' penalty.
    gram: Dense,
    alpha: f32,
}

fn system<'a>(fixed: &'a Dense, gram: &'a Dense, alpha: f32, steps: usize) -> System<'a> {
    System { fixed, shared: Shared::Full(gram), observation: Observation::Implicit { alpha }, steps, prior: None }
}

/// Returns how far the rows moved, as a share of their length.
fn solve_all(system: System<'_>, matrix: &Sparse, rows: &mut Dense) -> f32 {
    movement(rows.blocks_mut().map(|(first, block)| solve(system, matrix, first, block)).collect())
}

impl Algorithm for Ctr {
    const NAME: &'static str = "ctr";
    const SUMMARY: &'static str = "Collaborative topic regression: topics of items' text, corrected by their events.";
    const CAPABILITIES: Capabilities = Capabilities { cold_start: true, ..Capabilities::FACTORS };
    const TUNED: Ladders = &[("adherence", &[10.0, 1000.0]), ("alpha", &[3.0, 30.0]), ("factors", &[64.0, 256.0])];
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        stop_words(&self.language)?;
        check_range("factors", self.factors, 1..=1_024)?;
        check_iterations(self.iterations, self.tolerance)?;
        check_range("alpha", self.alpha, 0.0..=1e6)?;
        check_range("regularization", self.regularization, 1e-4..=1e9)?;
        check_range("adherence", self.adherence, 1e-4..=1e9)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let (snapshot, fields) =
            (&*training.snapshot, attributes::item_fields(&training.schema, &self.fields, Self::NAME)?);
        let interactions = Interactions::new(training, Cell::Preference)?;
        interactions.describe(report);
        check_memory(interactions.factor_count(self.factors), interactions.factor_count(self.factors), "factors")?;
        let Interactions { signal, matrix, trained } = interactions;
        let vocabulary = Vocabulary::of_items(snapshot, fields.iter().copied()).without(&stop_words(&self.language)?);
        if vocabulary.names.is_empty() {
            let names = fields.iter().map(|field| format!("`{}`", field.name)).join(", ");
            return Err(Error::Precondition(format!(
                "ctr needs words or tags that recur among items, and {names} has none"
            )));
        }
        let documents = vocabulary.documents(snapshot);
        let lda = Lda::fit(&documents, self.factors, self.seed, &training.progress.part(0.0, 0.6))?;
        let topics = Dense::from_rows(documents.rows(), self.factors, |item, row| {
            row.copy_from_slice(&lda.proportions(documents.row(item))[..self.factors])
        });

        let (transposed, mut items, mut owners) =
            (matrix.transpose(), topics.clone(), Dense::zeros(matrix.rows(), self.factors));
        for iteration in 0..self.iterations {
            training.progress.part(0.6, 1.0).report("factorising", iteration as f32 / self.iterations as f32)?;
            let moved = solve_all(
                system(&items, &items.penalised_gram(self.regularization), self.alpha, TRAINING_STEPS),
                &matrix,
                &mut owners,
            );
            let gram = owners.penalised_gram(self.adherence);
            solve_all(
                System { prior: Some((&topics, self.adherence)), ..system(&owners, &gram, self.alpha, TRAINING_STEPS) },
                &transposed,
                &mut items,
            );
            report.figure("iterations", (iteration + 1) as f64);
            if moved < self.tolerance {
                break;
            }
        }
        let gram = items.penalised_gram(self.regularization);
        solve_all(system(&items, &gram, self.alpha, FOLD_IN_STEPS), &matrix, &mut owners);
        report.figure("words", vocabulary.names.len() as f64);
        let factors = Factors::new(&owners, trained.users(), items, self.factors)?;
        Ok(Fitted { signal, trained, factors, vocabulary, lda, gram, alpha: self.alpha })
    }

    fn forget(fitted: &mut Fitted, erased: &Erased) -> Result<()> {
        fitted.factors.forget(erased);
        fitted.trained.forget(erased);
        fitted.lda.forget(&fitted.vocabulary.forget(erased));
        Ok(())
    }

    fn serve(fitted: Fitted) -> Result<Serving> {
        Ok(FactorScorer::serving(fitted))
    }
}

impl Embedder for Fitted {
    fn factors(&self) -> &Factors {
        &self.factors
    }

    fn request(&self, snapshot: &Snapshot, query: &Query) -> Result<Cow<'_, [f32]>> {
        self.factors.stored_or_folded(&self.trained, snapshot, query, || {
            let (mut history, items) = (self.signal.row(snapshot, query, usize::MAX, None)?, &self.factors.items);
            // The history's own rows, since it may have items that are newer than the model.
            let mut rows = Dense::zeros(history.len(), items.columns());
            for (n, entry) in history.iter_mut().enumerate() {
                let late = || self.described_item(snapshot, &ItemIx::new(entry.at()).into()).map(Cow::Owned);
                items
                    .get(entry.at())
                    .map(Cow::Borrowed)
                    .or_else(late)
                    .iter()
                    .for_each(|row| rows.row_mut(n).copy_from_slice(row));
                entry.index = n as u32;
            }
            let mut vector = vec![0.0; items.width()];
            solve(
                system(&rows, &self.gram, self.alpha, FOLD_IN_STEPS),
                &Sparse::from_rows(rows.rows(), [&history]),
                0,
                &mut vector,
            );
            Ok((!history.is_empty()).then_some(vector))
        })
    }

    fn described_item(&self, snapshot: &Snapshot, candidate: &Candidate<'_>) -> Option<Vec<f32>> {
        let counts = self.vocabulary.counts(attribute_of(snapshot, candidate));
        (!counts.is_empty()).then(|| self.lda.proportions(&counts))
    }
}
