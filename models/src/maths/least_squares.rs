//! Weighted least squares for one row at a time, by conjugate gradients.

use super::simd::{self, Simd, kernel};
use super::sparse::prefetch_ahead;
use super::{Dense, Entry, Sparse};

/// The part of the system that every row shares.
#[derive(Clone, Copy)]
pub enum Shared<'a> {
    /// Also serves as the preconditioner.
    Diagonal(&'a [f32]),
    Full(&'a Dense),
}

/// What an entry asks of its row's dot product with the entry's fixed row.
#[derive(Clone, Copy)]
pub enum Observation<'a> {
    /// One for a positive value, with confidence `alpha * value` but at least one. Zero for a negative value, with one
    /// more than that. The shared part holds the confidence of one that every cell has.
    Implicit { alpha: f32 },
    /// The value, less the offset of the entry's column.
    Explicit { offsets: &'a [f32] },
}

impl Observation<'_> {
    /// The entry's weight in the system's matrix, and in its right-hand side.
    #[inline(always)]
    fn weights(self, entry: Entry) -> (f32, f32) {
        match self {
            Self::Implicit { alpha } => {
                let confidence = (alpha * entry.value.abs()).max(1.0);
                if entry.value > 0.0 { (confidence - 1.0, confidence) } else { (confidence, 0.0) }
            }
            Self::Explicit { offsets } => (1.0, entry.value - offsets[entry.at()]),
        }
    }
}

#[derive(Clone, Copy)]
pub struct System<'a> {
    pub fixed: &'a Dense,
    pub shared: Shared<'a>,
    pub observation: Observation<'a>,
    pub steps: usize,
    /// The rows that the penalty pulls toward in place of zero, and its strength.
    pub prior: Option<(&'a Dense, f32)>,
}

impl System<'_> {
    /// `product` becomes the system's matrix times `vector`, less its right-hand side if `RESIDUAL`.
    #[inline(always)]
    fn multiply<S: Simd, const RESIDUAL: bool>(
        &self,
        simd: S,
        entries: &[Entry],
        onward: &[Entry],
        vector: &[f32],
        product: &mut [f32],
    ) {
        match self.shared {
            Shared::Diagonal(diagonal) => {
                for ((product, value), scale) in product.iter_mut().zip(vector).zip(diagonal) {
                    *product = value * scale;
                }
            }
            Shared::Full(matrix) => {
                product.fill(0.0);
                for (n, &weights) in vector.as_chunks::<4>().0.iter().enumerate() {
                    let rows = [matrix.row(4 * n), matrix.row(4 * n + 1), matrix.row(4 * n + 2), matrix.row(4 * n + 3)];
                    simd::add_all(simd, product, weights, rows);
                }
            }
        }
        let (fours, rest) = entries.as_chunks::<4>();
        for (n, four) in fours.iter().enumerate() {
            if RESIDUAL && !self.fixed.is_cached() {
                prefetch_ahead(onward, 4 * n, self.fixed);
            }
            self.add_entries::<S, RESIDUAL, 4>(simd, *four, vector, product);
        }
        match *rest {
            [a] => self.add_entries::<S, RESIDUAL, 1>(simd, [a], vector, product),
            [a, b] => self.add_entries::<S, RESIDUAL, 2>(simd, [a, b], vector, product),
            [a, b, c] => self.add_entries::<S, RESIDUAL, 3>(simd, [a, b, c], vector, product),
            _ => {}
        }
    }

    /// Several entries at once, so that their dot products overlap.
    #[inline(always)]
    fn add_entries<S: Simd, const RESIDUAL: bool, const N: usize>(
        &self,
        simd: S,
        entries: [Entry; N],
        vector: &[f32],
        product: &mut [f32],
    ) {
        let mut rows = [vector; N];
        for n in 0..N {
            rows[n] = self.fixed.row(entries[n].at());
        }
        let mut pulls = simd::dots(simd, vector, rows);
        for n in 0..N {
            let (weight, wanted) = self.observation.weights(entries[n]);
            pulls[n] = if RESIDUAL { weight * pulls[n] - wanted } else { weight * pulls[n] };
        }
        simd::add_all(simd, product, pulls, rows);
    }
}

/// How far rows moved as a share of their length, given what [`solve`] returned for each block.
pub fn movement(blocks: Vec<(f32, f32)>) -> f32 {
    let (moved, size) = blocks.into_iter().fold((0.0, 0.0), |sum, block| (sum.0 + block.0, sum.1 + block.1));
    (moved / size).sqrt()
}

kernel! {
    /// Improves the rows in `block`, which are those of `matrix` from `first` on. Returns the squared length of their
    /// movement, and of the rows.
    pub fn solve<'a>(simd, system: System<'a>, matrix: &'a Sparse, first: usize, block: &'a mut [f32]) -> (f32, f32) {
        let width = system.fixed.width();
        let mut scratch = Dense::zeros(5, width);
        let mut vectors = scratch.values_mut().chunks_exact_mut(width);
        let [gradient, direction, product, scaled, inverse] = std::array::from_fn(|_| vectors.next().unwrap_or_default());
        inverse.fill(1.0);
        if let Shared::Diagonal(diagonal) = system.shared {
            inverse.iter_mut().zip(diagonal).for_each(|(inverse, value)| *inverse = 1.0 / value.max(1e-12));
        }
        let (mut moved, mut size) = (0.0, 0.0);
        for (position, row) in (first..).zip(block.chunks_exact_mut(width)) {
            let entries = matrix.row(position);
            if entries.is_empty() {
                row.fill(0.0);
                system.prior.iter().for_each(|(means, _)| row.copy_from_slice(means.row(position)));
                continue;
            }
            system.multiply::<_, true>(simd, entries, matrix.onward(position), row, gradient);
            if let Some((means, penalty)) = system.prior {
                simd::add(simd, gradient, -penalty, means.row(position));
            }
            let (mut previous, mut initial) = (f32::INFINITY, 0.0);
            // With the shared part as preconditioner, there are no more distinct directions than this.
            let steps = if let Shared::Diagonal(_) = system.shared { system.steps.min(entries.len() + 1) } else { system.steps };
            for _ in 0..steps {
                for ((scaled, gradient), inverse) in scaled.iter_mut().zip(&*gradient).zip(&*inverse) {
                    *scaled = gradient * inverse;
                }
                let length = simd::dot(simd, gradient, scaled);
                initial = f32::max(initial, length);
                if length <= 1e-20 + 1e-10 * initial {
                    break;
                }
                simd::blend(simd, direction, length / previous, -1.0, scaled);
                system.multiply::<_, false>(simd, entries, &[], direction, product);
                let step = length / simd::dot(simd, direction, product).max(1e-30);
                simd::add(simd, row, step, direction);
                simd::add(simd, gradient, step, product);
                if previous == f32::INFINITY {
                    moved += step * step * simd::dot(simd, direction, direction);
                }
                previous = length;
            }
            size += simd::dot(simd, row, row);
        }
        (moved, size)
    }
}

#[cfg(test)]
mod tests {
    use faer::Mat;
    use faer::linalg::solvers::Solve;
    use rand::RngExt;

    use super::*;

    #[test]
    fn conjugate_gradients_reach_the_dense_solution() {
        for seed in 0..20 {
            let mut random = crate::seed::random(seed, 0);
            let (factors, columns) = (random.random_range(1..40), 60);
            let fixed = Dense::random(columns, factors, (-1.0, 1.0), seed);
            let entries =
                (0..columns).map(|n| Entry::new(n, random.random_range(-1.0..3.0))).step_by(seed as usize + 1);
            let matrix = Sparse::from_rows(columns, [entries.collect::<Vec<_>>()]);
            let (offsets, diagonal, mut gram) = (vec![0.5; columns], vec![2.0; fixed.width()], fixed.gram());
            (0..fixed.width()).for_each(|n| gram.row_mut(n)[n] += 2.0);
            let cases = [
                (Shared::Full(&gram), Observation::Implicit { alpha: 3.0 }),
                (Shared::Diagonal(&diagonal), Observation::Explicit { offsets: &offsets }),
            ];
            for (shared, observation) in cases {
                // Each cell's confidence and target, the missing ones included.
                let cell = |n: usize| match (matrix.row(0).iter().find(|entry| entry.at() == n), observation) {
                    (Some(entry), Observation::Implicit { .. }) => (
                        (3.0 * entry.value.abs()).max(1.0) + f32::from(u8::from(entry.value <= 0.0)),
                        f32::from(u8::from(entry.value > 0.0)),
                    ),
                    (Some(entry), _) => (1.0, entry.value - 0.5),
                    (None, _) => (f32::from(u8::from(matches!(observation, Observation::Implicit { .. }))), 0.0),
                };
                let y = Mat::from_fn(columns, factors, |n, j| f64::from(fixed.row(n)[j]));
                let weighted = Mat::from_fn(factors, columns, |j, n| y[(n, j)] * f64::from(cell(n).0));
                let normal = &weighted * &y + Mat::<f64>::identity(factors, factors) * faer::Scale(2.0);
                let exact =
                    normal.partial_piv_lu().solve(&weighted * Mat::from_fn(columns, 1, |n, _| f64::from(cell(n).1)));
                let mut row = Dense::zeros(1, factors);
                for _ in 0..3 {
                    solve(
                        System { fixed: &fixed, shared, observation, steps: 100, prior: None },
                        &matrix,
                        0,
                        row.values_mut(),
                    );
                }
                assert!((0..factors).all(|j| (f64::from(row.row(0)[j]) - exact[(j, 0)]).abs() < 1e-3), "seed {seed}");
            }
        }
    }
}
