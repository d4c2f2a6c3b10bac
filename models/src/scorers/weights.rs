//! Scores that spread from a request's history along weights between items.

use std::sync::Arc;

use kindred_feature_store::{Candidate, Index, ItemIx, ItemSet, Query, Result, Scored, Snapshot, TopK};

use crate::maths::Sparse;
use crate::maths::simd::LANES;
use crate::{Opinion, Scorer, Serving};

/// What differs between neighbourhood models.
pub(crate) trait Spreading: Send + Sync + 'static {
    /// Adds a request's scores, which has a place for each item that training knew.
    fn spread(&self, snapshot: &Snapshot, query: &Query, scores: &mut [f32]) -> Result<()>;

    /// See [`popularity`].
    fn popularity(&self) -> &[f32];
}

/// A score for each item that is too small to matter except among items that nothing else tells apart.
pub(crate) fn popularity(matrix: &Sparse) -> Vec<f32> {
    matrix.column_counts().into_iter().map(|count| 1e-9 * count as f32 / matrix.rows() as f32).collect()
}

pub(crate) struct WeightScorer<S>(S);

impl<S: Spreading> WeightScorer<S> {
    pub fn serving(spreading: S) -> Serving {
        Serving::Scorer(Box::new(Self(spreading)))
    }
}

impl<S: Spreading> Scorer for WeightScorer<S> {
    fn consider<'a>(&'a self, snapshot: &'a Arc<Snapshot>, query: &'a Query) -> Result<Box<dyn Opinion + 'a>> {
        let mut scores = self.0.popularity().to_vec();
        self.0.spread(snapshot, query, &mut scores)?;
        scores.resize(scores.len().max(snapshot.items.ids.len()), 0.0);
        Ok(Box::new(EveryScore(scores)))
    }
}

struct EveryScore(Vec<f32>);

impl Opinion for EveryScore {
    fn score(&self, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        Ok(candidates
            .iter()
            .map(|candidate| candidate.item.and_then(|item| self.0.get(item.get()).copied()).unwrap_or(0.0))
            .collect())
    }

    fn retrieve(&self, eligible: &ItemSet, k: usize) -> Result<Vec<Scored>> {
        Ok(best_of(&self.0, eligible, k))
    }
}

/// The best `k` eligible items, given a score for every item.
pub(crate) fn best_of(scores: &[f32], eligible: &ItemSet, k: usize) -> Vec<Scored> {
    let mut best = TopK::new(k);
    for (n, lanes) in scores.chunks(LANES).enumerate() {
        let floor = best.floor();
        if lanes.iter().fold(false, |any, &score| any | (score >= floor)) {
            let items = (n * LANES..).map(ItemIx::new).zip(lanes);
            items
                .filter(|(item, score)| **score >= floor && eligible.contains(*item))
                .for_each(|(item, &score)| best.offer(item, score));
        }
    }
    best.into_sorted()
}
