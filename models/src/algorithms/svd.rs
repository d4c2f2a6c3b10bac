//! Truncated singular value decomposition: PureSVD (Cremonesi, Koren and Turrin, 2010).
//!
//! A history is projected on the leading item directions. Each direction is shrunk by σ² / (σ² + regularization), as
//! ridge regression would. Cost of an iteration: cells x factors + (rows + items) x factors².

use std::borrow::Cow;

use kindred_feature_store::Erased;
use kindred_feature_store::{Query, Result, Snapshot};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, Ladders, check_iterations, check_range};
use crate::interactions::{Cell, Interactions, Signal, Trained};
use crate::maths::svd::Subspace;
use crate::maths::{Dense, Sparse, check_memory};
use crate::scorers::{Embedder, FactorScorer, Factors};
use crate::{Capabilities, Report, Serving, Training};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Svd {
    /// The number of directions to keep.
    factors: usize,
    /// The most rounds of subspace iteration.
    iterations: usize,
    /// Stop when no singular value changes by this share of the largest. 0 runs every round.
    tolerance: f32,
    /// Shrinks weak directions. By default, a direction as weak as the last is shrunk to a fifth.
    regularization: Option<f32>,
    /// Seeds the starting subspace.
    seed: u64,
}

impl Default for Svd {
    fn default() -> Self {
        Self { factors: 64, iterations: 8, tolerance: 1e-3, regularization: None, seed: 0 }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    signal: Signal,
    trained: Trained,
    factors: Factors,
}

impl Algorithm for Svd {
    const NAME: &'static str = "svd";
    const SUMMARY: &'static str = "A truncated, regularised singular value decomposition.";
    const CAPABILITIES: Capabilities = Capabilities::FACTORS;
    const TUNED: Ladders = &[("factors", &[16.0, 32.0, 128.0, 256.0])];
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_range("factors", self.factors, 1..=4_096)?;
        check_iterations(self.iterations, self.tolerance)?;
        check_range("regularization", self.regularization.unwrap_or(0.0), 0.0..=1e12)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let interactions = Interactions::new(training, Cell::Preference)?;
        interactions.describe(report);
        check_memory(interactions.factor_count(self.factors + 16), 0.0, "factors")?;
        let Interactions { signal, matrix, trained } = interactions;
        let subspace =
            Subspace { factors: self.factors, iterations: self.iterations, tolerance: self.tolerance, seed: self.seed };
        let found = subspace.decompose(&matrix, &matrix.transpose(), &training.progress)?;
        let weakest = found.values[..self.factors].iter().rfind(|value| **value > 0.0).copied().unwrap_or(0.0);
        // A matrix with no more directions than are kept would otherwise be reproduced, and nothing generalised.
        let middling = found.values[self.factors.min(matrix.rows().min(matrix.columns()) / 4)].max(weakest);
        let penalty = self.regularization.unwrap_or(4.0 * middling * middling).max(1e-12);
        // Both sides take the root of the shrinkage, so one matrix serves to project and to score.
        let scales: Vec<f32> = found.values.iter().map(|value| value / (value * value + penalty).sqrt()).collect();
        let items = Dense::from_rows(matrix.columns(), self.factors, |n, row| {
            itertools::izip!(row, found.right.row(n), &scales).for_each(|(cell, value, scale)| *cell = value * scale);
        });
        report.figure("regularization", penalty.into());
        Ok(Fitted {
            signal,
            factors: Factors::new(&matrix.times(&items), trained.users(), items, self.factors)?,
            trained,
        })
    }

    fn forget(fitted: &mut Fitted, erased: &Erased) -> Result<()> {
        fitted.factors.forget(erased);
        fitted.trained.forget(erased);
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
        let items = &self.factors.items;
        self.factors.stored_or_folded(&self.trained, snapshot, query, || {
            let history = Sparse::from_rows(items.rows(), [self.signal.row(snapshot, query, items.rows(), None)?]);
            let mut vector = vec![0.0; items.width()];
            history.add_product(0, items, &mut vector);
            Ok((!history.entries().is_empty()).then_some(vector))
        })
    }
}
