//! One side's non-negative update, given the other. None of these raises the objective.

use crate::maths::simd::{self, kernel};
use crate::maths::{Dense, Entry, Sparse};

/// Rows that are updated together, one to a vector lane.
const PANEL: usize = 64;
/// Keeps a quotient finite.
const TINY: f32 = 1e-12;

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Objective {
    pub loss: super::Loss,
    /// Whether only the observed cells count.
    pub observed_only: bool,
    pub l1: f32,
    pub l2: f32,
}

/// The fixed side, with what every row's update needs of it.
#[derive(Clone, Copy)]
pub struct Fixed<'a> {
    pub objective: Objective,
    pub rows: &'a Dense,
    /// See [`Objective::summary`].
    pub summary: &'a Dense,
    /// Passes over each row's factors.
    pub sweeps: usize,
}

impl Objective {
    /// What stands for the missing cells: the Gram matrix, or for Kullback-Leibler the sum of the rows.
    pub fn summary(self, rows: &Dense) -> Dense {
        match self.loss {
            _ if self.observed_only => Dense::zeros(1, rows.columns()),
            super::Loss::Frobenius => rows.gram(),
            super::Loss::Kl => {
                Sparse::from_rows(rows.rows(), [(0..rows.rows()).map(|n| Entry::new(n, 1.0)).collect::<Vec<_>>()])
                    .times(rows)
            }
        }
    }
}

impl Fixed<'_> {
    /// Updates `block`, which holds the rows of `matrix` from `first` on.
    ///
    /// Returns these rows' part of the loss, without penalties and without the part that depends on the data alone.
    pub fn update(self, matrix: &Sparse, first: usize, block: &mut [f32]) -> f64 {
        match self.objective.loss {
            super::Loss::Kl => multiply(self, matrix, first, block),
            super::Loss::Frobenius if self.objective.observed_only => descend_observed(self, matrix, first, block),
            super::Loss::Frobenius => {
                let mut products = Dense::zeros(block.len() / self.rows.width(), self.rows.columns());
                matrix.add_product(first, self.rows, products.values_mut());
                descend(self, products.values(), block)
            }
        }
    }
}

kernel! {
    /// Coordinate descent (HALS). The rows are turned on their side, so each step is a vector operation across rows.
    fn descend<'a>(_simd, fixed: Fixed<'a>, products: &'a [f32], block: &'a mut [f32]) -> f64 {
        let (factors, width, Objective { l1, l2, .. }) = (fixed.rows.columns(), fixed.rows.width(), fixed.objective);
        let (mut weights, mut wanted) = (Dense::zeros(factors, PANEL), Dense::zeros(factors, PANEL));
        let (weights, wanted) = (weights.values_mut().as_chunks_mut::<PANEL>().0, wanted.values_mut().as_chunks_mut::<PANEL>().0);
        let mut loss = 0.0;
        for (rows, products) in block.chunks_mut(PANEL * width).zip(products.chunks(PANEL * width)) {
            let count = rows.len() / width;
            for (lane, (row, products)) in rows.chunks_exact(width).zip(products.chunks_exact(width)).enumerate().take(PANEL) {
                for ((weights, wanted), (weight, product)) in weights.iter_mut().zip(wanted.iter_mut()).zip(row.iter().zip(products)) {
                    (weights[lane], wanted[lane]) = (*weight, *product);
                }
            }
            let mut losses = [0.0f32; PANEL];
            for _ in 0..fixed.sweeps {
                let mut has_moved = false;
                losses = [0.0; PANEL];
                for factor in 0..factors {
                    let gram = fixed.summary.row(factor);
                    // The pull of the factors already updated, and of those still to come.
                    let (mut before, mut after) = ([0.0f32; PANEL], [0.0f32; PANEL]);
                    accumulate(_simd, &mut before, &gram[..factor], &weights[..factor]);
                    accumulate(_simd, &mut after, &gram[factor + 1..], &weights[factor + 1..]);
                    // A part that the other side has dropped changes nothing here, and is kept so that it can come back.
                    if gram[factor] + l2 <= TINY {
                        continue;
                    }
                    let inverse = 1.0 / (gram[factor] + l2);
                    for lane in 0..PANEL {
                        let weight = ((wanted[factor][lane] - before[lane] - after[lane] - l1) * inverse).max(0.0);
                        has_moved |= (weight - weights[factor][lane]).abs() > 1e-4 * weight;
                        losses[lane] += weight * (0.5 * gram[factor] * weight + before[lane] - wanted[factor][lane]);
                        weights[factor][lane] = weight;
                    }
                }
                if !has_moved {
                    break;
                }
            }
            loss += losses[..count].iter().map(|&loss| f64::from(loss)).sum::<f64>();
            for (lane, row) in rows.chunks_exact_mut(width).enumerate().take(PANEL) {
                row.iter_mut().zip(&*weights).for_each(|(weight, weights)| *weight = weights[lane]);
            }
        }
        loss
    }
}

/// `sum += scales[n] * rows[n]` for each `n`.
#[inline(always)]
fn accumulate<S: simd::Simd>(simd: S, sum: &mut [f32; PANEL], scales: &[f32], rows: &[[f32; PANEL]]) {
    let mut held = *sum;
    for (&scale, row) in scales.iter().zip(rows) {
        simd::add(simd, &mut held, scale, row);
    }
    *sum = held;
}

kernel! {
    /// Coordinate descent on each row's own residuals.
    fn descend_observed<'a>(_simd, fixed: Fixed<'a>, matrix: &'a Sparse, first: usize, block: &'a mut [f32]) -> f64 {
        let (Objective { l1, l2, .. }, mut loss) = (fixed.objective, 0.0);
        for (position, row) in (first..).zip(block.chunks_exact_mut(fixed.rows.width())) {
            let entries = matrix.row(position);
            // A row for each factor, and a last one for the residuals.
            let (factors, mut turned) = (fixed.rows.columns(), Dense::zeros(fixed.rows.columns() + 1, entries.len()));
            let width = turned.width();
            let (columns, residuals) = turned.values_mut().split_at_mut(factors * width);
            for (n, entry) in entries.iter().enumerate() {
                let other = fixed.rows.row(entry.at());
                residuals[n] = entry.value - simd::dot(_simd, row, other);
                (0..factors).for_each(|factor| columns[factor * width + n] = other[factor]);
            }
            for _ in 0..fixed.sweeps {
                for (weight, column) in row.iter_mut().zip(columns.chunks_exact(width)) {
                    let [curvature, pull] = simd::dots(_simd, column, [column, residuals]);
                    let new = if curvature + l2 > 0.0 { ((pull + *weight * curvature - l1) / (curvature + l2)).max(0.0) } else { 0.0 };
                    simd::add(_simd, residuals, std::mem::replace(weight, new) - new, column);
                }
            }
            let data: f32 = entries.iter().map(|entry| entry.value * entry.value).sum();
            loss += 0.5 * f64::from(simd::dot(_simd, residuals, residuals) - data);
        }
        loss
    }
}

kernel! {
    /// Multiplicative updates (Lee and Seung, 2001), with the root that an L2 penalty calls for.
    fn multiply<'a>(simd, fixed: Fixed<'a>, matrix: &'a Sparse, first: usize, block: &'a mut [f32]) -> f64 {
        let (Objective { l1, l2, observed_only, .. }, width, mut loss) = (fixed.objective, fixed.rows.width(), 0.0);
        let (mut gains, mut costs) = (vec![0.0; width], fixed.summary.row(0).to_vec());
        for (position, row) in (first..).zip(block.chunks_exact_mut(width)) {
            let entries = matrix.row(position);
            if observed_only {
                costs.fill(0.0);
                for entry in entries {
                    simd::add(simd, &mut costs, 1.0, fixed.rows.row(entry.at()));
                }
            }
            for _ in 0..fixed.sweeps {
                gains.fill(0.0);
                for entry in entries {
                    let other = fixed.rows.row(entry.at());
                    simd::add(simd, &mut gains, entry.value / (simd::dot(simd, row, other) + TINY), other);
                }
                for ((weight, gain), cost) in row.iter_mut().zip(&gains).zip(&costs) {
                    let (gain, cost) = (*weight * gain, cost + l1);
                    let new = 2.0 * gain / (cost + (cost * cost + 4.0 * l2 * gain).sqrt() + TINY);
                    // Subnormal numbers are slow, and mean nothing here.
                    *weight = if new > 1e-15 { new } else { 0.0 };
                }
            }
            loss += f64::from(simd::dot(simd, row, &costs));
            for entry in entries {
                loss -= f64::from(entry.value * (simd::dot(simd, row, fixed.rows.row(entry.at())) + TINY).ln());
            }
        }
        loss
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::super::Loss;
    use super::*;

    /// The loss over every cell, as the textbook has it, less the part that depends on the data alone; and the penalty.
    fn naive(objective: Objective, data: &faer::Mat<f64>, left: &Dense, right: &Dense) -> (f64, f64) {
        let cell = |(i, j): (usize, usize)| {
            let (x, fit) =
                (data[(i, j)], left.row(i).iter().zip(right.row(j)).map(|(a, b)| f64::from(a * b)).sum::<f64>());
            match objective.loss {
                _ if objective.observed_only && x == 0.0 => 0.0,
                Loss::Frobenius => 0.5 * ((x - fit).powi(2) - x * x),
                Loss::Kl => fit - x * (fit + 1e-12).ln(),
            }
        };
        let weights = left.values().iter().chain(right.values());
        let penalty = weights.map(|w| f64::from(objective.l1 * w + 0.5 * objective.l2 * w * w)).sum();
        ((0..left.rows()).cartesian_product(0..right.rows()).map(cell).sum(), penalty)
    }

    #[test]
    fn the_loss_matches_the_dense_one_and_the_objective_never_rises() {
        let (matrix, data) = crate::maths::random_sparse(70, 45, 1);
        let (transposed, turned) = (matrix.transpose(), data.transpose().to_owned());
        for (loss, observed_only, penalty, sweeps) in
            itertools::iproduct!([Loss::Frobenius, Loss::Kl], [false, true], [0.0, 0.3], [1, 20])
        {
            let objective = Objective { loss, observed_only, l1: penalty, l2: penalty };
            let mut sides = [Dense::random(70, 7, (0.1, 0.5), 0), Dense::random(45, 7, (0.1, 0.5), 1)];
            let mut totals = Vec::new();
            for (matrix, data) in [(&matrix, &data), (&transposed, &turned)].into_iter().cycle().take(30) {
                let [rows, other] = &mut sides;
                let reported = Fixed { objective, rows: other, summary: &objective.summary(other), sweeps }.update(
                    matrix,
                    0,
                    rows.values_mut(),
                );
                let (exact, penalty) = naive(objective, data, rows, other);
                assert!(
                    (reported - exact).abs() < 0.02 && rows.values().iter().all(|w| *w >= 0.0),
                    "{objective:?}: {reported}, {exact}"
                );
                totals.push(exact + penalty);
                sides.reverse();
            }
            assert!(
                totals.is_sorted_by(|a, b| a + 1e-3 >= *b) && totals[29] < totals[0] - 10.0,
                "{objective:?}: {totals:?}"
            );
        }
    }
}
