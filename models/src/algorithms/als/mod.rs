//! Matrix factorisation by alternating least squares.
//!
//! Implicit feedback follows Hu, Koren and Volinsky (2008): every cell counts, an observed one with more confidence.
//! Explicit ratings fit only the observed cells, with a bias for each user and item. Each row takes a few conjugate-
//! gradient steps from where it was (Takács, Pilászy and Tikk, 2011). Where there are many rows, both matrices are
//! first rotated so that the fixed one's Gram matrix is diagonal, which changes no score.
//! Cost of an iteration: cells x factors + (rows + items) x factors².

mod calibration;
mod given;

use std::borrow::Cow;

pub use given::GivenFactors;
use kindred_feature_store::Erased;
use kindred_feature_store::{Index, Query, Result, Snapshot};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, Ladders, check_iterations, check_range};
use crate::interactions::{Cell, Interactions, Signal, Trained};
use crate::maths::least_squares::{Observation, Shared, System, movement, solve};
use crate::maths::{Dense, Entry, Sparse, check_memory, clear, eigen};
use crate::scorers::{Embedder, FactorScorer, Factors};
use crate::{Capabilities, Report, Serving, Training};

const TRAINING_STEPS: usize = 3;
const FOLD_IN_STEPS: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Feedback {
    Implicit,
    Explicit,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Als {
    /// The length of each vector.
    factors: usize,
    /// The most passes over users and items.
    iterations: usize,
    /// Stop when a pass moves the users' vectors by less than this share of their length. 0 runs every pass.
    tolerance: f32,
    /// The L2 penalty. By default it grows with the length of users' histories.
    regularization: Option<f32>,
    /// For implicit feedback: how many missing cells one event outweighs. By default 4, or 1 where users keep coming back to the same items.
    alpha: Option<f32>,
    /// `implicit` ranks by what is chosen. `explicit` scores are predicted ratings.
    feedback: Feedback,
    /// Seeds the starting vectors.
    seed: u64,
}

impl Default for Als {
    fn default() -> Self {
        Self {
            factors: 64,
            iterations: 15,
            tolerance: 0.005,
            regularization: None,
            alpha: None,
            feedback: Feedback::Implicit,
            seed: 0,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    signal: Signal,
    trained: Trained,
    factors: Factors,
    /// What a user's row is solved against, to fold in a history.
    problem: Problem,
}

/// The least-squares problem of one side, given the other.
#[derive(Serialize, Deserialize)]
enum Problem {
    /// `gram` has the penalty on its diagonal, unless the objective is Spark's.
    Implicit {
        alpha: f32,
        gram: Dense,
        /// Set for [`calibration::Objective::Spark`], which only fold-in solves.
        #[serde(default)]
        spark_penalty: Option<f32>,
    },
    /// A user's row ends in its bias and a one, and an item's in a one and its bias, so their product is the rating.
    /// `fixed` is the other side with its biases moved to `offsets`.
    Explicit { penalty: Vec<f32>, fixed: Dense, offsets: Vec<f32>, one: usize },
}

impl Problem {
    fn system<'a>(&'a self, other: &'a Dense, steps: usize) -> System<'a> {
        match self {
            Self::Implicit { alpha, gram, .. } => System {
                fixed: other,
                shared: Shared::Full(gram),
                observation: Observation::Implicit { alpha: *alpha },
                steps,
                prior: None,
            },
            Self::Explicit { penalty, fixed, offsets, .. } => System {
                fixed,
                shared: Shared::Diagonal(penalty),
                observation: Observation::Explicit { offsets },
                steps,
                prior: None,
            },
        }
    }

    /// Solves for the rows of `block`.
    fn solve(&self, other: &Dense, steps: usize, matrix: &Sparse, first: usize, block: &mut [f32]) -> (f32, f32) {
        let set_ones = |block: &mut [f32], value| {
            if let Self::Explicit { one, .. } = self {
                block.chunks_mut(other.width()).for_each(|row| row[*one] = value);
            }
        };
        set_ones(block, 0.0);
        let movement = solve(self.system(other, steps), matrix, first, block);
        set_ones(block, 1.0);
        movement
    }

    /// Moves `vector` to the solution for one history.
    fn fold_in(&self, items: &Dense, mut history: Vec<Entry>, vector: &mut [f32]) {
        if let Self::Implicit { alpha, gram, spark_penalty: Some(penalty) } = self {
            // Spark does not know an item without a vector, and leaves it out of the penalty.
            history.retain(|cell| items.row(cell.at()).iter().any(|value| *value != 0.0));
            history.iter_mut().for_each(|cell| cell.value = 1.0 + alpha * cell.value);
            let gram = gram.plus_diagonal(penalty * history.len() as f32);
            return Self::Implicit { alpha: 1.0, gram, spark_penalty: None }.fold_in(items, history, vector);
        }
        self.solve(items, FOLD_IN_STEPS, &Sparse::from_rows(items.rows(), [history]), 0, vector);
    }
}

#[derive(Clone, Copy)]
struct Strengths {
    alpha: f32,
    penalty: f32,
}

impl Als {
    fn strengths(&self, interactions: &Interactions) -> Strengths {
        let alpha = self.alpha.unwrap_or(if interactions.has_habits() { 1.0 } else { 4.0 });
        let usual = match self.feedback {
            Feedback::Explicit => 12.0,
            Feedback::Implicit => 2.0 * (alpha.max(1.0) * interactions.typical_history()).sqrt(),
        };
        Strengths { alpha, penalty: self.regularization.unwrap_or(usual).max(1e-4) }
    }

    /// `one` is the column in which the side being solved holds its one.
    fn problem(&self, other: &Dense, Strengths { alpha, penalty }: Strengths, one: usize) -> Problem {
        if self.feedback == Feedback::Implicit {
            return Problem::Implicit { alpha, gram: other.penalised_gram(penalty), spark_penalty: None };
        }
        let mut fixed = other.clone();
        let offsets = (0..fixed.rows()).map(|n| std::mem::take(&mut fixed.row_mut(n)[one])).collect();
        Problem::Explicit { penalty: vec![penalty; other.width()], fixed, offsets, one }
    }

    /// Returns how far the rows moved, as a share of their length. Those with at most `afresh` entries may start from zero.
    fn half_step(
        &self,
        matrix: &Sparse,
        rows: &mut Dense,
        other: &mut Dense,
        strengths: Strengths,
        one: usize,
        afresh: usize,
    ) -> Result<f32> {
        let problem = self.problem(other, strengths, one);
        let movements: Vec<(f32, f32)> = match &problem {
            // A rotation costs about one product with the Gram matrix for each row of both sides, and saves four for each of these.
            Problem::Implicit { gram, .. } if 8 * rows.rows() > other.rows() => {
                let (diagonal, rotation) = eigen(gram)?;
                other.transform(rotation.as_ref());
                let system = System { shared: Shared::Diagonal(&diagonal), ..problem.system(other, TRAINING_STEPS) };
                let blocks = rows.blocks_mut().map_init(Vec::new, |scratch, (first, block)| {
                    Dense::transform_block(block, rotation.as_ref(), |n| matrix.row(first + n).len() > afresh, scratch);
                    solve(system, matrix, first, block)
                });
                blocks.collect()
            }
            _ => rows
                .blocks_mut()
                .map(|(first, block)| problem.solve(other, TRAINING_STEPS, matrix, first, block))
                .collect(),
        };
        Ok(movement(movements))
    }
}

impl Algorithm for Als {
    const NAME: &'static str = "als";
    const SUMMARY: &'static str =
        "Matrix factorisation by alternating least squares, for implicit feedback or ratings.";
    const CAPABILITIES: Capabilities = Capabilities::FACTORS;
    const TUNED: Ladders =
        &[("regularization", &[3.0, 12.0, 50.0, 200.0]), ("alpha", &[2.0, 10.0, 40.0]), ("factors", &[32.0, 128.0])];
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_range("factors", self.factors, 1..=4_096)?;
        check_iterations(self.iterations, self.tolerance)?;
        check_range("regularization", self.regularization.unwrap_or(1.0), 0.0..=1e9)?;
        check_range("alpha", self.alpha.unwrap_or(0.0), 0.0..=1e6)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let is_explicit = self.feedback == Feedback::Explicit;
        let interactions = Interactions::new(training, if is_explicit { Cell::Rating } else { Cell::Weight })?;
        interactions.describe(report);
        check_memory(interactions.factor_count(self.factors), 0.0, "factors")?;
        let strengths = self.strengths(&interactions);
        let Interactions { signal, matrix, trained } = interactions;
        let cells = matrix.entries().len() as f32;

        // Ratings are centred while fitting, so that biases shrink toward the mean and not toward zero.
        let mean = if is_explicit {
            matrix.entries().iter().map(|entry| f64::from(entry.value)).sum::<f64>() as f32 / cells
        } else {
            0.0
        };
        let matrix = matrix.map(|_, entry| entry.value - mean);
        let (columns, [item_one, user_one]) =
            (self.factors + 2 * usize::from(is_explicit), [self.factors, self.factors + 1]);
        let start = || {
            (Dense::zeros(matrix.rows(), columns), Dense::random(matrix.columns(), columns, (-0.01, 0.01), self.seed))
        };
        let (transposed, (mut owners, mut items)) = rayon::join(|| matrix.transpose(), start);
        for iteration in 0..self.iterations {
            training.progress.report("factorising", iteration as f32 / self.iterations as f32)?;
            let moved = self.half_step(&matrix, &mut owners, &mut items, strengths, user_one, 0)?;
            // From zero, an item is solved exactly in a step for each entry, so the long tail needs no rotated start.
            self.half_step(&transposed, &mut items, &mut owners, strengths, item_one, TRAINING_STEPS)?;
            report.figure("iterations", (iteration + 1) as f64);
            if moved < self.tolerance && iteration > 2 {
                break;
            }
        }
        if is_explicit {
            (0..items.rows()).for_each(|n| items.row_mut(n)[user_one] += mean);
        }
        // The users are solved last and further, so that a stored vector is near what folding in the same history gives.
        let (problem, matrix) = (self.problem(&items, strengths, user_one), matrix.map(|_, entry| entry.value + mean));
        owners
            .blocks_mut()
            .for_each(|(first, block)| _ = problem.solve(&items, 2 * TRAINING_STEPS, &matrix, first, block));
        report.figure("regularization", strengths.penalty.into());
        Ok(Fitted { signal, factors: Factors::new(&owners, trained.users(), items, self.factors)?, trained, problem })
    }

    fn forget(fitted: &mut Fitted, erased: &Erased) -> Result<()> {
        fitted.factors.forget(erased);
        fitted.trained.forget(erased);
        if let Problem::Explicit { fixed, offsets, .. } = &mut fitted.problem {
            fixed.clear(&erased.items);
            clear(offsets, &erased.items);
        }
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

    fn rates(&self) -> bool {
        matches!(self.problem, Problem::Explicit { .. })
    }

    fn request(&self, snapshot: &Snapshot, query: &Query) -> Result<Cow<'_, [f32]>> {
        let Factors { users, items, .. } = &self.factors;
        self.factors.stored_or_folded(&self.trained, snapshot, query, || {
            let (history, mut vector) =
                (self.signal.row(snapshot, query, items.rows(), None)?, vec![0.0; items.width()]);
            if history.is_empty() {
                return Ok(None);
            }
            if let Some(stored) = query.user.and_then(|user| users.get(user.get())) {
                vector.copy_from_slice(stored);
            }
            self.problem.fold_in(items, history, &mut vector);
            Ok(Some(vector))
        })
    }
}
