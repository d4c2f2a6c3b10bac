//! The nearest of many sparse vectors, by an inverted index.
//!
//! Every similarity is a dot product of reweighted vectors over their lengths plus the shrinkage.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::simd::{self, LANES, Simd, kernel};
use super::{Entry, Sparse};

const BM25_SATURATION: f32 = 1.2;
const BM25_LENGTH_WEIGHT: f32 = 0.75;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Similarity {
    Cosine,
    Bm25,
    Pearson,
    Cooccurrence,
}

/// A count, saturated by BM25 in a vector whose sum is `relative_length` times the mean.
pub fn bm25(count: f32, relative_length: f32) -> f32 {
    let damping = BM25_SATURATION * (1.0 - BM25_LENGTH_WEIGHT + BM25_LENGTH_WEIGHT * relative_length);
    count * (BM25_SATURATION + 1.0) / (damping + count.abs())
}

/// The sum of a vector's values, and their number.
fn size(vector: &[Entry]) -> (f32, f32) {
    (vector.iter().map(|entry| entry.value).sum(), vector.len() as f32)
}

/// Vectors that are ready to be compared.
#[derive(Serialize, Deserialize)]
pub struct Space {
    similarity: Similarity,
    /// For each dimension, the vectors that have it.
    holders: Sparse,
    /// Each vector's divisor.
    #[serde(with = "crate::maths::bytes")]
    lengths: Vec<f32>,
    /// For BM25: each dimension's rarity, and the mean sum of a vector.
    #[serde(with = "crate::maths::bytes")]
    rarities: Vec<f32>,
    mean_sum: f32,
}

impl Space {
    /// `vectors` are in order.
    pub fn forget(&mut self, vectors: &[usize]) {
        self.holders.clear(&[], vectors);
    }

    /// `holders` has a column for each vector. Also returns the reweighted vectors, as rows.
    pub fn new(holders: Sparse, similarity: Similarity) -> (Self, Sparse) {
        let vectors = holders.transpose();
        let rarity = |held: &[Entry]| (1.0 + vectors.rows() as f32 / (1.0 + held.len() as f32)).ln();
        let rarities = if similarity == Similarity::Bm25 { holders.iter().map(rarity).collect() } else { Vec::new() };
        let sizes: Vec<_> = vectors.iter().map(size).collect();
        let mean_sum = vectors.entries().iter().map(|entry| f64::from(entry.value.abs())).sum::<f64>() as f32
            / vectors.rows() as f32;
        let space =
            Self { similarity, holders: Sparse::from_rows(0, [[]; 0]), lengths: Vec::new(), rarities, mean_sum };
        let (vectors, holders) = rayon::join(
            || vectors.map(|vector, entry| space.weight(sizes[vector], entry.at(), entry.value)),
            || holders.map(|dimension, entry| space.weight(sizes[entry.at()], dimension, entry.value)),
        );
        let lengths = vectors.iter().map(|vector| space.length(vector)).collect();
        (Self { holders, lengths, ..space }, vectors)
    }

    pub fn len(&self) -> usize {
        self.lengths.len()
    }

    /// What a value becomes in a vector of that [`size`].
    #[inline]
    fn weight(&self, (sum, count): (f32, f32), dimension: usize, value: f32) -> f32 {
        match self.similarity {
            Similarity::Cosine => value,
            Similarity::Pearson => value - sum / count,
            Similarity::Cooccurrence => value.signum(),
            Similarity::Bm25 => self.rarities[dimension] * bm25(value, sum.abs() / self.mean_sum),
        }
    }

    pub fn reweigh(&self, vector: &[Entry]) -> Vec<Entry> {
        let size = size(vector);
        vector.iter().map(|entry| Entry { value: self.weight(size, entry.at(), entry.value), ..*entry }).collect()
    }

    fn length(&self, vector: &[Entry]) -> f32 {
        match self.similarity {
            Similarity::Cosine | Similarity::Pearson => Entry::length(vector),
            Similarity::Bm25 | Similarity::Cooccurrence => 1.0,
        }
    }

    /// The `count` most similar vectors to a reweighted one. `sums` is a zero for each vector, before and after.
    pub fn nearest(&self, vector: &[Entry], count: usize, shrinkage: f32, sums: &mut [f32]) -> Vec<Entry> {
        let is_normalised = matches!(self.similarity, Similarity::Cosine | Similarity::Pearson);
        let divisor = (self.length(vector), if is_normalised { shrinkage.max(1e-12) } else { 0.0 });
        gather(self, vector, divisor, count, sums)
    }
}

kernel! {
    fn gather<'a>(simd, space: &'a Space, vector: &'a [Entry], divisor: (f32, f32), count: usize, sums: &'a mut [f32]) -> Vec<Entry> {
        let ((length, shrinkage), mut work) = (divisor, 0);
        for entry in vector {
            let holders = space.holders.row(entry.at());
            work += holders.len();
            for holder in holders {
                sums[holder.at()] += entry.value * holder.value;
            }
        }
        // Many sums are found fastest by reading them all. Few are found again by the way they were made.
        if 16 * work >= sums.len() {
            for (sum, other) in sums.iter_mut().zip(&space.lengths) {
                *sum /= length * other + shrinkage;
            }
            let best = largest(simd, sums, count);
            sums.fill(0.0);
            return best;
        }
        let (mut similarities, mut found) = (Vec::with_capacity(work), Vec::with_capacity(work));
        for entry in vector {
            let holders = space.holders.row(entry.at());
            found.extend(holders.iter().map(|holder| holder.index));
            similarities.extend(holders.iter().map(|holder| std::mem::take(&mut sums[holder.at()]) / (length * space.lengths[holder.at()] + shrinkage)));
        }
        largest(simd, &similarities, count).into_iter().map(|entry| Entry { index: found[entry.at()], ..entry }).collect()
    }
}

/// The `count` largest of the positive values, in no order.
///
/// The values are dealt into buckets. At least `count` reach the `count`th largest of the buckets' maxima, and few
/// more do, so nearly all are passed over by one vector comparison.
#[inline(always)]
fn largest<S: Simd>(simd: S, values: &[f32], count: usize) -> Vec<Entry> {
    let (mut floor, buckets) = (f32::MIN_POSITIVE, (2 * count).next_multiple_of(LANES));
    if values.len() >= buckets {
        let mut maxima = vec![floor; buckets];
        for part in values.chunks_exact(buckets) {
            for (most, &value) in S::as_mut_simd_f32s(&mut maxima).0.iter_mut().zip(S::as_simd_f32s(part).0) {
                *most = simd.max_f32s(*most, value);
            }
        }
        floor = *maxima.select_nth_unstable_by_key(buckets - count, |most| most.to_bits()).1;
    }
    let mut best = Vec::with_capacity(buckets.min(values.len()));
    for (n, lanes) in values.chunks(LANES).enumerate() {
        if lanes.len() < LANES || simd::maximum(simd, lanes) >= floor {
            // Every lane is written and only some are kept, which spares a branch that cannot be predicted.
            let (mut kept, mut length) = ([Entry::new(0, 0.0); LANES], 0);
            for (lane, &value) in lanes.iter().enumerate() {
                kept[length % LANES] = Entry::new(n * LANES + lane, value);
                length += usize::from(value >= floor);
            }
            best.extend_from_slice(&kept[..length]);
        }
    }
    if best.len() > count {
        best.select_nth_unstable_by_key(count, |entry| {
            u64::from(!entry.value.to_bits()) << 32 | u64::from(entry.index)
        });
        best.truncate(count);
    }
    best
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn neighbours_match_a_dense_search() {
        let (vectors, dense) = crate::maths::random_sparse(203, 12, 0);
        for similarity in [Similarity::Cosine, Similarity::Pearson, Similarity::Cooccurrence] {
            let (space, weighted) = Space::new(vectors.transpose(), similarity);
            let cell = |i: usize, j: usize| match similarity {
                _ if dense[(i, j)] == 0.0 => 0.0,
                Similarity::Pearson => dense[(i, j)] - dense.row(i).sum() / vectors.row(i).len() as f64,
                Similarity::Cooccurrence => 1.0,
                _ => dense[(i, j)],
            };
            let dot = |a, b| (0..12).map(|j| cell(a, j) * cell(b, j)).sum::<f64>();
            let mut sums = vec![0.0; 203];
            for a in 0..203 {
                let divisor =
                    |b| if similarity == Similarity::Cooccurrence { 1.0 } else { (dot(a, a) * dot(b, b)).sqrt() + 2.0 };
                let exact = (0..203).map(|b| dot(a, b) / divisor(b)).collect_vec();
                let found = space.nearest(weighted.row(a), 5, 2.0, &mut sums);
                let best: f64 = exact.iter().map(|value| value.max(0.0)).k_largest_by(5, f64::total_cmp).sum();
                assert!(found.iter().all(|entry| (f64::from(entry.value) - exact[entry.at()]).abs() < 1e-5));
                assert!((found.iter().map(|entry| f64::from(entry.value)).sum::<f64>() - best).abs() < 1e-4);
            }
        }
    }
}
