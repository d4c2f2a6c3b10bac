//! Non-negative matrix factorisation, on the sparse matrix.
//!
//! Frobenius loss is minimised by HALS (Cichocki and Phan, 2009), which is one coordinate sweep for each side, or by
//! alternating non-negative least squares, which sweeps until each side is solved. Kullback-Leibler loss uses
//! multiplicative updates. The start is NNDSVD (Boutsidis and Gallopoulos, 2008), with zeros raised to the data's mean.
//! Cost of an iteration: cells x factors + (rows + items) x factors².

pub(super) mod solver;

use std::borrow::Cow;

use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Error, Index, ItemIx, Query, Result, Snapshot};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use solver::{Fixed, Objective};

use crate::algorithm::{Algorithm, Ladders, check_iterations, check_range};
use crate::interactions::{Cell, Interactions, Signal, Trained};
use crate::maths::svd::Subspace;
use crate::maths::{Dense, Entry, Sparse, check_memory, diverged};
use crate::scorers::{Embedder, FactorScorer, Factors};
use crate::{Capabilities, Progress, Report, Serving, Training};

/// Enough sweeps to solve one side.
const SOLVING_SWEEPS: usize = 30;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    Frobenius,
    Kl,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Solver {
    Hals,
    Als,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Start {
    Nndsvd,
    Random,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Values {
    Log,
    Raw,
    Ratings,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Nmf {
    /// The number of parts.
    factors: usize,
    /// The most passes over users and items.
    iterations: usize,
    /// Stop when a pass lowers the error by less than this share. 0 runs every pass.
    tolerance: f64,
    /// The strength of the penalty. By default 0, or 2 for ratings.
    alpha: Option<f32>,
    /// The part of the penalty that is L1. The rest is L2.
    l1_ratio: f32,
    /// `hals`, or `als` to solve each side in full.
    solver: Solver,
    /// `frobenius` or `kl`.
    loss: Loss,
    /// `nndsvd` or `random`.
    start: Start,
    /// A cell is the sum of its quantities: `raw`, or `log` for ln(1 + that). With `ratings` it is the rating, and unrated is missing, not zero.
    values: Values,
    /// An item attribute, such as a brand, whose values are factorised in place of single items.
    level: Option<String>,
    /// Seeds the start.
    seed: u64,
}

impl Default for Nmf {
    fn default() -> Self {
        Self {
            factors: 32,
            iterations: 50,
            tolerance: 1e-4,
            alpha: None,
            l1_ratio: 0.0,
            solver: Solver::Hals,
            loss: Loss::Frobenius,
            start: Start::Nndsvd,
            values: Values::Log,
            level: None,
            seed: 0,
        }
    }
}

/// How a history becomes a row of the matrix that is factorised.
#[derive(Serialize, Deserialize)]
struct Columns {
    values: Values,
    /// At a level of the hierarchy: each item's column, and the columns' vectors.
    level: Option<(Vec<u32>, Dense)>,
}

impl Columns {
    fn row(&self, cells: &[Entry]) -> Vec<Entry> {
        let positive = cells.iter().copied().filter(|cell| cell.value > 0.0 || self.values == Values::Ratings);
        let mut row = match &self.level {
            None => positive.collect(),
            Some((columns, _)) => {
                let moved = positive
                    .map(|cell| Entry { index: columns[cell.at()], ..cell })
                    .sorted_by_key(|cell| cell.index)
                    .collect_vec();
                let over = |alike: &[Entry]| if self.values == Values::Ratings { alike.len() as f32 } else { 1.0 };
                let merge = |alike: &[Entry]| Entry {
                    value: alike.iter().map(|cell| cell.value).sum::<f32>() / over(alike),
                    ..alike[0]
                };
                moved.chunk_by(|a, b| a.index == b.index).map(merge).collect_vec()
            }
        };
        row.iter_mut().filter(|_| self.values == Values::Log).for_each(|cell| cell.value = cell.value.ln_1p());
        row
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    signal: Signal,
    trained: Trained,
    factors: Factors,
    columns: Columns,
    objective: Objective,
    summary: Dense,
}

impl Nmf {
    /// Any non-negative matrix as the product of its rows' and its columns' parts, by the default method.
    pub(crate) fn parts(matrix: &Sparse, factors: usize, seed: u64, progress: &Progress) -> Result<[Dense; 2]> {
        let objective = Objective { loss: Loss::Frobenius, observed_only: false, l1: 0.0, l2: 0.0 };
        let config = Self { factors, seed, iterations: 200, ..Self::default() };
        config.factorise(matrix, objective, progress, &mut Report::default())
    }

    /// Each item's column at `level`. An item without that attribute has a column of its own.
    fn columns_at(level: &str, snapshot: &Snapshot) -> Result<Vec<u32>> {
        let unknown = || Error::invalid("settings.level", format!("items have no attribute {level:?}"));
        let attribute =
            snapshot.items.attributes.get(snapshot.declared.spelling(Scope::Item, level).ok_or_else(unknown)?);
        let (mut columns, present) = (foldhash::HashMap::default(), snapshot.present());
        let column = |item: usize| {
            let (key, next) = (
                attribute.at(Some(item), present).words().first().map(|word| word.token()).ok_or(item),
                columns.len() as u32,
            );
            *columns.entry(key).or_insert(next)
        };
        Ok((0..snapshot.items.ids.len()).map(column).collect())
    }

    fn starting_sides(&self, matrix: &Sparse, transposed: &Sparse, progress: &Progress) -> Result<[Dense; 2]> {
        let cells =
            if self.values == Values::Ratings { matrix.entries().len() } else { matrix.rows() * matrix.columns() };
        let mean =
            (matrix.entries().iter().map(|entry| f64::from(entry.value)).sum::<f64>() / cells.max(1) as f64) as f32;
        // A decomposition would take unrated for zero.
        if self.start == Start::Random || self.values == Values::Ratings {
            let range = (0.0, 2.0 * (mean / self.factors as f32).sqrt());
            return Ok([(matrix.rows(), 0), (matrix.columns(), 1)]
                .map(|(rows, side)| Dense::random(rows, self.factors, range, 2 * self.seed + side)));
        }
        let found = Subspace { factors: self.factors, iterations: 4, tolerance: 0.0, seed: self.seed }
            .decompose(matrix, transposed, progress)?;
        // The left vectors come out times their singular values, so each pair's product needs no other scale.
        let sides = [matrix.times(&found.right), found.right];
        let lengths = sides.each_ref().map(|side| {
            let mut squares = vec![[0.0f32; 2]; side.width()];
            for row in side.values().chunks(side.width()) {
                squares.iter_mut().zip(row).for_each(|(sums, value)| {
                    *sums = [sums[0] + value.max(0.0).powi(2), sums[1] + value.min(0.0).powi(2)]
                });
            }
            squares.into_iter().map(|sums| sums.map(f32::sqrt)).collect_vec()
        });
        // Of each pair of singular vectors, keep the positive parts or the negative parts, whichever are larger.
        let scale = |side: usize, factor: usize| {
            let [left, right] = [0, 1].map(|side| lengths[side][factor]);
            let negative = usize::from(left[1] * right[1] > left[0] * right[0]);
            (1.0 - 2.0 * negative as f32) * (left[negative] * right[negative]).sqrt()
                / lengths[side][factor][negative].max(1e-20)
        };
        Ok([0, 1].map(|side| {
            let scales = (0..self.factors).map(|factor| scale(side, factor)).collect_vec();
            Dense::from_rows(sides[side].rows(), self.factors, |n, row| {
                let parts = sides[side].row(n).iter().zip(&scales).map(|(value, scale)| value * scale);
                row.iter_mut().zip(parts).for_each(|(cell, part)| *cell = if part > 1e-6 { part } else { mean });
            })
        }))
    }

    /// The two sides, and the error: the Frobenius norm of the difference, or the divergence.
    fn factorise(
        &self,
        matrix: &Sparse,
        objective: Objective,
        progress: &Progress,
        report: &mut Report,
    ) -> Result<[Dense; 2]> {
        let transposed = matrix.transpose();
        let [mut owners, mut columns] = self.starting_sides(matrix, &transposed, &progress.part(0.0, 0.2))?;
        let of_data = |x: f64| if self.loss == Loss::Frobenius { 0.5 * x * x } else { x * x.max(1e-300).ln() - x };
        let constant: f64 = matrix.entries().iter().map(|entry| of_data(entry.value.into())).sum();
        let sweeps = if self.solver == Solver::Hals { 1 } else { SOLVING_SWEEPS };
        let update = |matrix: &Sparse, rows: &mut Dense, other: &Dense| -> f64 {
            let fixed = Fixed { objective, rows: other, summary: &objective.summary(other), sweeps };
            rows.blocks_mut()
                .map(|(first, block)| fixed.update(matrix, first, block))
                .collect::<Vec<_>>()
                .into_iter()
                .sum()
        };
        let mut error = f64::INFINITY;
        for iteration in 0..self.iterations {
            progress.part(0.2, 1.0).report("factorising", iteration as f32 / self.iterations as f32)?;
            update(matrix, &mut owners, &columns);
            let loss = (constant + update(&transposed, &mut columns, &owners)).abs();
            let previous =
                std::mem::replace(&mut error, if self.loss == Loss::Frobenius { (2.0 * loss).sqrt() } else { loss });
            report.figure("iterations", (iteration + 1) as f64);
            if (previous - error).abs() < self.tolerance * error {
                break;
            }
        }
        if !error.is_finite() {
            return Err(diverged());
        }
        report.figure("error", error);
        Ok([owners, columns])
    }
}

/// Gives each part the same length on both sides. Scores do not depend on how it is split, but similarities do.
fn balanced(mut sides: [Dense; 2]) -> [Dense; 2] {
    let grams = sides.each_ref().map(Dense::gram);
    for (side, [own, other]) in sides.iter_mut().zip([[0, 1], [1, 0]]) {
        let scale =
            |n: usize| (grams[other].row(n)[n] / grams[own].row(n)[n].max(f32::MIN_POSITIVE)).powf(0.25).min(1e9);
        let (width, scales) = (side.width(), (0..side.columns()).map(scale).collect_vec());
        side.values_mut()
            .chunks_mut(width)
            .for_each(|row| row.iter_mut().zip(&scales).for_each(|(value, scale)| *value *= scale));
    }
    sides
}

impl Algorithm for Nmf {
    const NAME: &'static str = "nmf";
    const SUMMARY: &'static str = "Non-negative matrix factorisation, into parts that add up.";
    const CAPABILITIES: Capabilities = Capabilities::FACTORS;
    const TUNED: Ladders = &[("factors", &[8.0, 16.0, 64.0, 128.0])];
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_range("factors", self.factors, 1..=4_096)?;
        check_iterations(self.iterations, self.tolerance)?;
        check_range("alpha", self.alpha.unwrap_or(0.0), 0.0..=1e9)?;
        check_range("l1_ratio", self.l1_ratio, 0.0..=1.0)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let (snapshot, is_ratings) = (&training.snapshot, self.values == Values::Ratings);
        let interactions = Interactions::new(training, if is_ratings { Cell::Rating } else { Cell::Quantity })?;
        interactions.describe(report);
        check_memory(interactions.factor_count(self.factors + 16), 0.0, "factors")?;
        let Interactions { signal, matrix: cells, trained } = interactions;
        if let Some(negative) = cells.entries().iter().find(|cell| cell.value < 0.0) {
            let (item, value) = (snapshot.items.ids.name(ItemIx::new(negative.at())), negative.value);
            return Err(Error::Precondition(format!(
                "nmf needs non-negative entries, and someone's events with item {item:?} come to {value}: leave dislikes \
                 and negative values out with an event filter, or use als"
            )));
        }
        let level = self.level.as_ref().map(|level| Self::columns_at(level, snapshot)).transpose()?;
        let count =
            level.as_ref().map_or(cells.columns(), |columns| columns.iter().max().map_or(0, |&last| last as usize + 1));
        let mut columns = Columns { values: self.values, level: level.map(|of_items| (of_items, Dense::zeros(0, 0))) };
        let matrix = Sparse::from_rows(
            count,
            (0..cells.rows()).into_par_iter().map(|n| columns.row(cells.row(n))).collect::<Vec<_>>(),
        );
        let alpha = self.alpha.unwrap_or(if is_ratings { 2.0 } else { 0.0 });
        let objective = Objective {
            loss: self.loss,
            observed_only: is_ratings,
            l1: alpha * self.l1_ratio,
            l2: alpha * (1.0 - self.l1_ratio),
        };
        let sides = self.factorise(&matrix, objective, &training.progress, report)?;
        sides.iter().try_for_each(Dense::check_finite)?;
        // A penalty settles the split by itself.
        let [owners, mut items] = if alpha == 0.0 { balanced(sides) } else { sides };
        let summary = objective.summary(&items);
        if let Some((of_items, vectors)) = &mut columns.level {
            // An item takes its column's vector, times its share of that column's events.
            let (counts, mut totals) = (cells.column_counts(), vec![0.0; count]);
            of_items.iter().zip(&counts).for_each(|(&column, &count)| totals[column as usize] += count as f32 + 0.5);
            let shares = Dense::from_rows(of_items.len(), self.factors, |item, row| {
                let share =
                    if is_ratings { 1.0 } else { (counts[item] as f32 + 0.5) / totals[of_items[item] as usize] };
                row.iter_mut().zip(items.row(of_items[item] as usize)).for_each(|(cell, value)| *cell = share * value);
            });
            *vectors = std::mem::replace(&mut items, shares);
        }
        Ok(Fitted {
            signal,
            factors: Factors::new(&owners, trained.users(), items, self.factors)?,
            trained,
            columns,
            objective,
            summary,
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

    fn rates(&self) -> bool {
        self.columns.values == Values::Ratings
    }

    fn request(&self, snapshot: &Snapshot, query: &Query) -> Result<Cow<'_, [f32]>> {
        let items = &self.factors.items;
        self.factors.stored_or_folded(&self.trained, snapshot, query, || {
            let history = self.signal.row(snapshot, query, items.rows(), None)?;
            let rows = self.columns.level.as_ref().map_or(items, |(_, vectors)| vectors);
            let fixed = Fixed { objective: self.objective, rows, summary: &self.summary, sweeps: SOLVING_SWEEPS };
            let solve = |cells: &[Entry]| {
                let mut vector = self.factors.typical.clone();
                fixed.update(&Sparse::from_rows(rows.rows(), [self.columns.row(cells)]), 0, &mut vector);
                vector
            };
            let mut vector = solve(&history);
            // Dislikes cannot enter a non-negative fit, so the taste that they alone would give is taken away.
            let dislikes = history
                .iter()
                .filter(|cell| cell.value < 0.0)
                .map(|cell| Entry { value: -cell.value, ..*cell })
                .collect_vec();
            if !dislikes.is_empty() {
                vector.iter_mut().zip(solve(&dislikes)).for_each(|(weight, against)| *weight -= against);
            }
            Ok((!history.is_empty()).then_some(vector))
        })
    }
}
