//! Nearest neighbours, from item to item (Sarwar et al., 2001) or from user to user.
//!
//! Every similarity is a dot product of reweighted vectors over their lengths plus the shrinkage. Items' neighbours are
//! stored; users' are found for each request, so they follow its history.
//! Cost for items: the sum over users of their history's length squared.

use kindred_feature_store::{Query, Result, Snapshot};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, check_range};
use crate::interactions::{Cell, Interactions, Signal};
use crate::maths::simd::{self, LANES, Simd, kernel};
use crate::maths::{Entry, Packed, Sparse, check_memory, diverged};
use crate::scorers::{Spreading, WeightScorer, popularity};
use crate::{Capabilities, Report, Serving, Training};

const ITEMS_PER_PART: usize = 128;
const BM25_SATURATION: f32 = 1.2;
const BM25_LENGTH_WEIGHT: f32 = 0.75;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Similarity {
    Cosine,
    Bm25,
    Pearson,
    Cooccurrence,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Between {
    Items,
    Users,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Knn {
    /// How many neighbours each item or user has.
    neighbours: usize,
    /// `cosine`, `bm25`, `pearson` (of ratings about their mean) or `cooccurrence`.
    similarity: Similarity,
    /// `items` or `users`.
    between: Between,
    /// Added to the divisor of a cosine or Pearson similarity, so that one resting on few events counts less.
    shrinkage: f32,
    /// In a request's history, older events count less, with a half-life of this many events. 0 weighs all alike. By default 5, or 0 where users keep coming back to the same items.
    recency: Option<f32>,
    /// Has no effect: nothing here is random.
    seed: u64,
}

impl Default for Knn {
    fn default() -> Self {
        Self {
            neighbours: 100,
            similarity: Similarity::Cosine,
            between: Between::Items,
            shrinkage: 10.0,
            recency: None,
            seed: 0,
        }
    }
}

/// Vectors that are ready to be compared.
#[derive(Serialize, Deserialize)]
struct Space {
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
    /// Also returns the reweighted vectors.
    fn new(vectors: &Sparse, similarity: Similarity) -> (Self, Sparse) {
        let rarity = |count: u32| (1.0 + vectors.rows() as f32 / (1.0 + count as f32)).ln();
        let rarities = if similarity == Similarity::Bm25 {
            vectors.column_counts().into_iter().map(rarity).collect()
        } else {
            Vec::new()
        };
        let mean_sum = vectors.entries().iter().map(|entry| f64::from(entry.value.abs())).sum::<f64>() as f32
            / vectors.rows() as f32;
        let space =
            Self { similarity, holders: Sparse::from_rows(0, [[]; 0]), lengths: Vec::new(), rarities, mean_sum };
        let weighted: Vec<_> = (0..vectors.rows()).into_par_iter().map(|n| space.reweigh(vectors.row(n))).collect();
        let lengths = weighted.iter().map(|vector| space.length(vector)).collect();
        let weighted = Sparse::from_rows(vectors.columns(), weighted);
        (Self { holders: weighted.transpose(), lengths, ..space }, weighted)
    }

    fn reweigh(&self, vector: &[Entry]) -> Vec<Entry> {
        let (sum, count) = (vector.iter().map(|entry| entry.value).sum::<f32>(), vector.len() as f32);
        let damping = BM25_SATURATION * (1.0 - BM25_LENGTH_WEIGHT + BM25_LENGTH_WEIGHT * sum.abs() / self.mean_sum);
        let value = |entry: &Entry| match self.similarity {
            Similarity::Cosine => entry.value,
            Similarity::Pearson => entry.value - sum / count,
            Similarity::Cooccurrence => entry.value.signum(),
            Similarity::Bm25 => {
                self.rarities[entry.at()] * entry.value * (BM25_SATURATION + 1.0) / (damping + entry.value.abs())
            }
        };
        vector.iter().map(|entry| Entry { value: value(entry), ..*entry }).collect()
    }

    fn length(&self, vector: &[Entry]) -> f32 {
        match self.similarity {
            Similarity::Cosine | Similarity::Pearson => {
                vector.iter().map(|entry| entry.value * entry.value).sum::<f32>().sqrt()
            }
            Similarity::Bm25 | Similarity::Cooccurrence => 1.0,
        }
    }

    /// The `count` most similar vectors to a reweighted one. `sums` is a zero for each vector, before and after.
    fn nearest(&self, vector: &[Entry], count: usize, shrinkage: f32, sums: &mut [f32]) -> Vec<Entry> {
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

#[derive(Serialize, Deserialize)]
enum Neighbours {
    OfItems(Packed),
    OfUsers { space: Space, histories: Sparse },
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    config: Knn,
    signal: Signal,
    neighbours: Neighbours,
    #[serde(with = "crate::maths::bytes")]
    popularity: Vec<f32>,
}

impl Algorithm for Knn {
    const NAME: &'static str = "knn";
    const SUMMARY: &'static str = "Nearest neighbours, from item to item or from user to user.";
    const CAPABILITIES: Capabilities = Capabilities::NEIGHBOURS;
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_range("neighbours", self.neighbours, 1..=1_000_000)?;
        check_range("shrinkage", self.shrinkage, 0.0..=1e9)?;
        check_range("recency", self.recency.unwrap_or(0.0), 0.0..=1e9)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let interactions = Interactions::new(training, Cell::Preference)?;
        interactions.describe(report);
        let config = Self { recency: self.recency.or(Some(interactions.default_recency())), ..self.clone() };
        let Interactions { signal, matrix, .. } = interactions;
        let (popularity, items) = (popularity(&matrix), matrix.columns());
        if self.between == Between::Users {
            let neighbours = Neighbours::OfUsers { space: Space::new(&matrix, self.similarity).0, histories: matrix };
            return Ok(Fitted { config, signal, neighbours, popularity });
        }
        check_memory(items as f64 * self.neighbours.min(items) as f64, 0.0, "neighbours")?;
        let (space, vectors) = Space::new(&matrix.transpose(), self.similarity);
        let firsts: Vec<usize> = (0..items).step_by(ITEMS_PER_PART).collect();
        let parts = firsts.par_iter().with_max_len(4).map_init(
            || vec![0.0; items],
            |sums, &first| {
                training.progress.report("comparing", first as f32 / items as f32)?;
                let mut part = Packed::new(items);
                for item in first..items.min(first + ITEMS_PER_PART) {
                    part.push(&space.nearest(vectors.row(item), self.neighbours, self.shrinkage, sums));
                }
                if part.is_finite() { Ok(part) } else { Err(diverged()) }
            },
        );
        let neighbours = Neighbours::OfItems(Packed::concat(items, &parts.collect::<Result<Vec<_>>>()?));
        Ok(Fitted { config, signal, neighbours, popularity })
    }

    fn serve(fitted: Fitted) -> Result<Serving> {
        Ok(WeightScorer::serving(fitted))
    }
}

impl Spreading for Fitted {
    fn spread(&self, snapshot: &Snapshot, query: &Query, scores: &mut [f32]) -> Result<()> {
        let Knn { neighbours, shrinkage, recency, .. } = self.config;
        let history = self.signal.row(snapshot, query, scores.len(), recency)?;
        let mut add = |source: Entry, weight: Entry| scores[weight.at()] += source.value * weight.value;
        match &self.neighbours {
            Neighbours::OfItems(rows) => {
                history.into_iter().for_each(|item| rows.row(item.at()).for_each(|other| add(item, other)))
            }
            Neighbours::OfUsers { space, histories } => {
                let users =
                    space.nearest(&space.reweigh(&history), neighbours, shrinkage, &mut vec![0.0; space.lengths.len()]);
                users.into_iter().for_each(|user| histories.row(user.at()).iter().for_each(|&item| add(user, item)));
            }
        }
        Ok(())
    }

    fn popularity(&self) -> &[f32] {
        &self.popularity
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn neighbours_match_a_dense_search() {
        let (vectors, dense) = crate::maths::random_sparse(203, 12, 0);
        for similarity in [Similarity::Cosine, Similarity::Pearson, Similarity::Cooccurrence] {
            let (space, weighted) = Space::new(&vectors, similarity);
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
