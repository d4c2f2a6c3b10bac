//! Embarrassingly shallow autoencoder (Steck, 2019): each item is a ridge regression on all the others.
//!
//! The weights are the columns of the inverse of XᵀX + λI, each over its diagonal. With fewer rows than items, the
//! Woodbury identity inverts XXᵀ + λI instead. Deviation: weights are rounded to 8 bits.
//! Cost: the cube of the smaller side, plus items² x that side.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Accum, Mat, Par};
use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::{Error, Query, Result, Snapshot};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, Ladders, check_range};
use crate::interactions::{Cell, Interactions, Signal};
use crate::maths::simd::kernel;
use crate::maths::{Sparse, check_memory, clear};
use crate::scorers::{Spreading, WeightScorer, popularity};
use crate::{Capabilities, Progress, Report, Serving, Training};

/// Columns that one thread works on at a time.
const PANEL: usize = 256;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ease {
    /// The L2 penalty. By default 250, or 20 where users keep coming back to the same items.
    regularization: Option<f32>,
    /// Only this many of the most frequent items take part. Time grows with its cube.
    max_items: usize,

    /// In a request's history, older events count less, with a half-life of this many events. 0 weighs all alike. By default 5, or 0 where users keep coming back to the same items.
    recency: Option<f32>,
    /// Has no effect: nothing here is random.
    seed: u64,
}

impl Default for Ease {
    fn default() -> Self {
        Self { regularization: None, max_items: 10_000, recency: None, seed: 0 }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    signal: Signal,
    /// The items that take part, in order.
    head: Vec<usize>,
    /// For each of those, its weight on each, in units of its step.
    #[serde(with = "crate::maths::bytes")]
    weights: Vec<i8>,
    steps: Vec<f32>,
    #[serde(with = "crate::maths::bytes")]
    popularity: Vec<f32>,
    recency: f32,
}

impl Algorithm for Ease {
    const NAME: &'static str = "ease";
    const SUMMARY: &'static str = "Item-to-item weights in closed form, on the most frequent items.";
    const CAPABILITIES: Capabilities = Capabilities::NEIGHBOURS;
    const TUNED: Ladders = &[("regularization", &[5.0, 25.0, 100.0, 500.0, 2500.0]), ("recency", &[0.0, 2.0, 20.0])];
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_range("regularization", self.regularization.unwrap_or(1.0), 1e-3..=1e12)?;
        check_range("max_items", self.max_items, 1..=1_000_000)?;

        check_range("recency", self.recency.unwrap_or(0.0), 0.0..=1e9)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let interactions = Interactions::new(training, Cell::Preference)?;
        interactions.describe(report);
        let penalty = self.regularization.unwrap_or(if interactions.has_habits() { 20.0 } else { 250.0 });
        let recency = self.recency.unwrap_or(interactions.default_recency());
        let Interactions { signal, matrix, .. } = interactions;
        let by_item = matrix.transpose();
        let frequent = (0..by_item.rows()).filter(|&item| !by_item.row(item).is_empty());
        // Cells are logarithms, and frequency counts every event.
        let events = |item: usize| by_item.row(item).iter().map(|cell| cell.value.abs().exp2() - 1.0).sum::<f32>();
        let head = frequent
            .sorted_by_cached_key(|&item| std::cmp::Reverse(events(item).to_bits()))
            .take(self.max_items)
            .sorted()
            .collect_vec();
        let size = head.len() as f64;
        check_memory(size * size / 4.0, 2.0 * size * size, "max_items")?;
        let columns = Sparse::from_rows(matrix.rows(), head.iter().map(|&item| by_item.row(item)));

        report.figure("regularization", penalty.into());

        let mut inverse = inverse(&columns, penalty, &training.progress)?;
        training.progress.report("rounding", 0.9)?;
        let scales = (0..head.len()).map(|n| -1.0 / inverse[(n, n)]).collect_vec();
        let mut weights = vec![0; head.len() * head.len()];
        let rows = inverse.par_col_iter_mut().zip(weights.par_chunks_mut(head.len())).enumerate();
        let steps = rows.filter_map(|(n, (column, row))| {
            Some(round(column.try_as_col_major_mut()?.as_slice_mut(), n, &scales, row))
        });
        let steps: Vec<f32> = steps.collect();
        if !steps.iter().chain(&scales).all(|number| number.is_finite()) {
            return Err(singular());
        }
        Ok(Fitted { signal, head, weights, steps, popularity: popularity(&matrix), recency })
    }

    fn forget(fitted: &mut Fitted, erased: &Erased) -> Result<()> {
        let size = fitted.head.len();
        let gone: Vec<usize> = erased.items.iter().filter_map(|item| fitted.head.binary_search(item).ok()).collect();
        for (n, row) in fitted.weights.chunks_mut(size.max(1)).enumerate() {
            if gone.binary_search(&n).is_ok() { row.fill(0) } else { clear(row, &gone) }
        }
        clear(&mut fitted.steps, &gone);
        clear(&mut fitted.popularity, &erased.items);
        Ok(())
    }

    fn serve(fitted: Fitted) -> Result<Serving> {
        Ok(WeightScorer::serving(fitted))
    }
}

fn singular() -> Error {
    Error::Precondition("the items' matrix cannot be inverted: raise the regularization".into())
}

kernel! {
    /// Turns the inverse's column for item `own` into its weights, rounds them into `row`, and returns their step.
    fn round<'a>(_simd, column: &'a mut [f32], own: usize, scales: &'a [f32], row: &'a mut [i8]) -> f32 {
        /// Adding this leaves a small number's nearest integer in the low bits.
        const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
        column[own] = 0.0;
        let mut largest = 0;
        for (weight, scale) in column.iter_mut().zip(scales) {
            *weight *= scale;
            largest = largest.max(weight.abs().to_bits());
        }
        let step = (f32::from_bits(largest) / f32::from(i8::MAX)) + f32::MIN_POSITIVE;
        for (rounded, weight) in row.iter_mut().zip(&*column) {
            *rounded = (weight / step + ROUNDER).to_bits() as i8;
        }
        step
    }
}

kernel! {
    /// Several rows at a time, so that their reads from memory overlap.
    fn add_weights<'a>(_simd, sums: &'a mut [f32], rows: &'a [(f32, &'a [i8])]) -> () {
        let (fours, rest) = rows.as_chunks();
        for &[(a, first), (b, second), (c, third), (d, fourth)] in fours {
            let [first, second, third, fourth] = [&first[..sums.len()], &second[..sums.len()], &third[..sums.len()], &fourth[..sums.len()]];
            for n in 0..sums.len() {
                sums[n] += (a * f32::from(first[n]) + b * f32::from(second[n])) + (c * f32::from(third[n]) + d * f32::from(fourth[n]));
            }
        }
        for &(scale, weights) in rest {
            for (sum, &weight) in sums.iter_mut().zip(weights) {
                *sum += scale * f32::from(weight);
            }
        }
    }
}

/// The lower Cholesky factor of `rows` times its transpose, plus the penalty. `transposed` is that transpose.
fn factor(rows: &Sparse, transposed: &Sparse, penalty: f32) -> Result<Mat<f32>> {
    let size = rows.rows();
    let mut gram = Mat::<f32>::zeros(size, size);
    gram.par_col_iter_mut().enumerate().for_each(|(n, column)| {
        let Some(column) = column.try_as_col_major_mut().map(|column| column.as_slice_mut()) else { return };
        for entry in rows.row(n) {
            let others = transposed.row(entry.at());
            let lower = &others[others.partition_point(|other| other.at() < n)..];
            lower.iter().for_each(|other| column[other.at()] += entry.value * other.value);
        }
        column[n] += penalty;
    });
    let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<f32>(size, Par::rayon(0), Default::default()));
    cholesky_in_place(
        gram.as_mut(),
        Default::default(),
        Par::rayon(0),
        MemStack::new(&mut scratch),
        Default::default(),
    )
    .map_err(|_| singular())?;
    Ok(gram)
}

/// A multiple of the inverse of XᵀX + λI, where `columns` is Xᵀ.
fn inverse(columns: &Sparse, penalty: f32, progress: &Progress) -> Result<Mat<f32>> {
    use BlockStructure::{Rectangular, TriangularLower, TriangularUpper};
    let (rows, items) = (columns.transpose(), columns.rows());
    progress.report("inverting", 0.1)?;
    let mut inverse;
    if 2 * rows.rows() < items {
        // λ (XᵀX + λI)⁻¹ = I - ZᵀZ, where Z = L⁻¹X and LLᵀ = XXᵀ + λI.
        let (lower, mut z) = (factor(&rows, columns, penalty)?, Mat::<f32>::zeros(rows.rows(), items));
        z.par_col_chunks_mut(PANEL).enumerate().for_each(|(n, mut panel)| {
            (0..panel.ncols())
                .for_each(|j| columns.row(n * PANEL + j).iter().for_each(|entry| panel[(entry.at(), j)] = entry.value));
            solve_lower_triangular_in_place(lower.as_ref(), panel, Par::Seq);
        });
        progress.report("inverting", 0.4)?;
        inverse = Mat::identity(items, items);
        triangular::matmul(
            &mut inverse,
            TriangularLower,
            Accum::Add,
            z.transpose(),
            Rectangular,
            &z,
            Rectangular,
            -1.0,
            Par::rayon(0),
        );
    } else {
        inverse = factor(columns, &rows, penalty)?;
        progress.report("inverting", 0.4)?;
        let mut half = Mat::<f32>::zeros(items, items);
        invert_lower_triangular(half.as_mut(), inverse.as_ref(), Par::rayon(0));
        progress.report("inverting", 0.65)?;
        triangular::matmul(
            &mut inverse,
            TriangularLower,
            Accum::Replace,
            half.transpose(),
            TriangularUpper,
            &half,
            TriangularLower,
            1.0,
            Par::rayon(0),
        );
    }
    mirror(inverse.as_mut());
    Ok(inverse)
}

/// Copies the lower triangle to the upper, in pieces that fit the cache.
fn mirror(mut matrix: faer::MatMut<'_, f32>) {
    fn transpose(from: faer::MatRef<'_, f32>, mut to: faer::MatMut<'_, f32>) {
        match (to.nrows(), to.ncols()) {
            (..=64, ..=64) => to.copy_from(from.transpose()),
            (rows, columns) if rows > columns => {
                transpose_halves(from.split_at_col(rows / 2), to.split_at_row_mut(rows / 2))
            }
            (_, columns) => transpose_halves(from.split_at_row(columns / 2), to.split_at_col_mut(columns / 2)),
        }
    }
    fn transpose_halves(
        from: (faer::MatRef<'_, f32>, faer::MatRef<'_, f32>),
        to: (faer::MatMut<'_, f32>, faer::MatMut<'_, f32>),
    ) {
        rayon::join(|| transpose(from.0, to.0), || transpose(from.1, to.1));
    }
    let half = matrix.nrows() / 2;
    if half > 0 {
        let (top, upper, lower, bottom) = matrix.as_mut().split_at_mut(half, half);
        transpose(lower.as_ref(), upper);
        mirror(top);
        mirror(bottom);
    }
}

impl Spreading for Fitted {
    fn spread(&self, snapshot: &Snapshot, query: &Query, scores: &mut [f32]) -> Result<()> {
        let mut sums = vec![0.0; self.head.len()];
        let history = self.signal.row(snapshot, query, scores.len(), Some(self.recency))?;
        let rows = history.into_iter().filter_map(|source| {
            let n = self.head.binary_search(&source.at()).ok()?;
            Some((source.value * self.steps[n], &self.weights[n * self.head.len()..]))
        });
        add_weights(&mut sums, &rows.collect::<Vec<_>>());
        self.head.iter().zip(sums).for_each(|(&item, sum)| scores[item] += sum);
        Ok(())
    }

    fn popularity(&self) -> &[f32] {
        &self.popularity
    }
}

#[cfg(test)]
mod tests {
    use faer::linalg::solvers::DenseSolveCore;

    use super::*;
    use crate::maths::random_sparse;

    #[test]
    fn both_ways_of_inverting_give_the_dense_weights() {
        for (rows, items) in [(200, 90), (20, 150)] {
            let (matrix, dense) = random_sparse(rows, items, 0);
            let exact = (dense.transpose() * &dense + Mat::<f64>::identity(items, items) * faer::Scale(3.0))
                .partial_piv_lu()
                .inverse();
            let found = inverse(&matrix.transpose(), 3.0, &Progress::default()).unwrap();
            for (i, j) in (0..items).cartesian_product(0..items) {
                assert!((f64::from(found[(i, j)] / found[(j, j)]) - exact[(i, j)] / exact[(j, j)]).abs() < 1e-4);
            }
        }
    }
}
