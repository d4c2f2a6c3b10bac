//! Embeddings with their biases, and the sum of some that stands for a request or an item.

use serde::{Deserialize, Serialize};

use crate::maths::simd::{self, Simd, kernel};
use crate::maths::{Dense, Entry};

/// A row's bias, and Adagrad's sums of squared gradients. One sum serves a whole vector.
#[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Extra {
    pub bias: f32,
    bias_squares: f32,
    vector_squares: f32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Table {
    pub vectors: Dense,
    #[serde(with = "crate::maths::bytes")]
    pub extras: Vec<Extra>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Rates {
    pub learning: f32,
    pub regularization: f32,
}

impl Table {
    /// Rows that are not `is_used` stay zero.
    pub fn new(rows: usize, factors: usize, seed: u64, is_used: impl Fn(usize) -> bool) -> Self {
        let spread = 0.5 / factors as f32;
        let mut vectors = Dense::random(rows, factors, (-spread, spread), seed);
        (0..rows).filter(|&row| !is_used(row)).for_each(|row| vectors.row_mut(row).fill(0.0));
        Self { vectors, extras: vec![Extra { bias: 0.0, bias_squares: 1.0, vector_squares: 1.0 }; rows] }
    }

    pub fn clear(&mut self, rows: &[usize]) {
        self.vectors.clear(rows);
        rows.iter().for_each(|&row| self.extras.get_mut(row).into_iter().for_each(|extra| extra.bias = 0.0));
    }

    /// A copy of some rows.
    pub fn select(&self, rows: &[u32]) -> Self {
        let mut vectors = Dense::zeros(rows.len(), self.vectors.columns());
        rows.iter()
            .enumerate()
            .for_each(|(n, &row)| vectors.row_mut(n).copy_from_slice(self.vectors.row(row as usize)));
        Self { vectors, extras: rows.iter().map(|&row| self.extras[row as usize]).collect() }
    }

    /// Writes back a selection.
    pub fn restore(&mut self, rows: &[u32], selection: &Self) {
        for (n, &row) in rows.iter().enumerate() {
            self.vectors.row_mut(row as usize).copy_from_slice(selection.vectors.row(n));
            self.extras[row as usize] = selection.extras[n];
        }
    }

    /// Moves each row to the mean of the copies that changed it.
    pub fn merge<'a>(&mut self, copies: impl Iterator<Item = &'a Self> + Clone) {
        for (row, extra) in self.extras.iter_mut().enumerate() {
            let (old, vector) = (*extra, self.vectors.row_mut(row));
            let changed = copies
                .clone()
                .filter(|copy| copy.extras[row].bias_squares != old.bias_squares || copy.extras[row].bias != old.bias);
            for (copy, count) in changed.zip(1u8..) {
                let (share, new) = (1.0 / f32::from(count), copy.extras[row]);
                vector.iter_mut().zip(copy.vectors.row(row)).for_each(|(mean, value)| *mean += share * (value - *mean));
                extra.bias += share * (new.bias - extra.bias);
                extra.bias_squares += share * (new.bias_squares - extra.bias_squares);
                extra.vector_squares += share * (new.vector_squares - extra.vector_squares);
            }
        }
    }

    /// Steps one row along `scale * (direction - own * row)`, and its bias along `bias_scale`. `square` is the mean square of `direction`.
    #[inline(always)]
    fn step<S: Simd>(
        &mut self,
        simd: S,
        row: usize,
        [scale, bias_scale, own]: [f32; 3],
        (direction, square): (&[f32], f32),
        rates: Rates,
    ) {
        let extra = &mut self.extras[row];
        extra.bias_squares += scale * scale;
        extra.vector_squares += scale * scale * square;
        extra.bias += rates.learning * bias_scale / extra.bias_squares.sqrt();
        let rate = rates.learning / extra.vector_squares.sqrt();
        let keep = 1.0 - rate * (scale.abs() * rates.regularization).min(1.0) - rate * scale * own;
        simd::blend(simd, self.vectors.row_mut(row), keep, rate * scale, direction);
    }
}

/// The rows that stand for one request or one item.
#[derive(Clone, Copy)]
pub(super) struct Parts<'a> {
    pub id: Option<usize>,
    pub features: &'a [Entry],
    /// Whether the rows also interact with each other, as in a factorisation machine.
    pub interact: bool,
}

impl Parts<'_> {
    /// Writes the rows' weighted sum, and returns their bias.
    #[inline(always)]
    pub fn compose<S: Simd>(self, simd: S, ids: &Table, features: &Table, sum: &mut [f32]) -> f32 {
        let (mut bias, mut squares) = (0.0, 0.0);
        match self.id {
            Some(id) => {
                simd::blend(simd, sum, 0.0, 1.0, ids.vectors.row(id));
                bias = ids.extras[id].bias;
            }
            None => sum.fill(0.0),
        }
        let interact = self.interact && !self.features.is_empty();
        if interact {
            squares = simd::dot(simd, sum, sum);
        }
        for feature in self.features {
            let row = features.vectors.row(feature.at());
            simd::add(simd, sum, feature.value, row);
            bias += feature.value * features.extras[feature.at()].bias;
            if interact {
                squares += feature.value * feature.value * simd::dot(simd, row, row);
            }
        }
        // Every pair's product, in time linear in the number of rows (Rendle, 2010).
        if interact { bias + 0.5 * (simd::dot(simd, sum, sum) - squares) } else { bias }
    }

    /// Raises these rows' product with `other`, and their bias, by a gain for each. `scratch` holds their sum, and is overwritten.
    #[inline(always)]
    pub fn learn<S: Simd>(
        self,
        simd: S,
        (ids, features): (&mut Table, &mut Table),
        [gain, bias_gain]: [f32; 2],
        other: &[f32],
        scratch: &mut [f32],
        rates: Rates,
    ) {
        let own = f32::from(u8::from(self.interact && !self.features.is_empty()));
        simd::blend(simd, scratch, own, 1.0, other);
        let direction = (&*scratch, simd::dot(simd, scratch, scratch) / ids.vectors.columns() as f32);
        if let Some(id) = self.id {
            ids.step(simd, id, [gain, bias_gain, own], direction, rates);
        }
        for feature in self.features {
            features.step(
                simd,
                feature.at(),
                [gain * feature.value, bias_gain * feature.value, own * feature.value],
                direction,
                rates,
            );
        }
    }
}

kernel! {
    /// [`Parts::compose`] for callers outside a kernel: the sum, and the bias.
    pub(super) fn composed<'a>(simd, parts: Parts<'a>, ids: &'a Table, features: &'a Table) -> (Vec<f32>, f32) {
        let mut sum = vec![0.0; ids.vectors.width()];
        let bias = parts.compose(simd, ids, features, &mut sum);
        (sum, bias)
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn interactions_and_their_gradient_match_the_sum_over_pairs() {
        let table = |seed| Table { vectors: Dense::random(5, 20, (-1.0, 1.0), seed), ..Table::new(5, 20, 0, |_| true) };
        let (mut ids, mut features, other) = (table(0), table(1), table(2).vectors.row(0).to_vec());
        let parts = Parts { id: Some(2), features: &[Entry::new(0, 0.6), Entry::new(3, 0.8)], interact: true };
        let naive = |ids: &Table, features: &Table| {
            let rows = [
                (1.0, ids.vectors.row(2)),
                (0.6, features.vectors.row(0)),
                (0.8, features.vectors.row(3)),
                (1.0, &other),
            ];
            rows.iter().array_combinations().map(|[a, b]| a.0 * b.0 * simd::dot_product(a.1, b.1)).sum::<f32>()
        };
        let (mut sum, bias) = composed(parts, &ids, &features);
        assert!((bias + simd::dot_product(&sum, &other) - naive(&ids, &features)).abs() < 1e-4);

        let (before, mut nudged) = (features.vectors.row(3)[7], features.clone());
        nudged.vectors.row_mut(3)[7] += 1.0;
        let slope = naive(&ids, &nudged) - naive(&ids, &features);
        parts.learn(
            pulp::Scalar::new(),
            (&mut ids, &mut features),
            [1e-3; 2],
            &other,
            &mut sum,
            Rates { learning: 100.0, regularization: 0.0 },
        );
        assert!((features.vectors.row(3)[7] - before - 0.1 * slope).abs() < 1e-4);
    }
}
