//! Scores that are the dot product of a request's vector with an item's.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use kindred_feature_store::Erased;
use kindred_feature_store::{Candidate, Index, ItemIx, ItemSet, Query, Result, Scored, Snapshot};
use serde::{Deserialize, Serialize};

use super::search::{Search, Searcher};
use super::{Following, Overlay};
use crate::interactions::Trained;
use crate::maths::Dense;
use crate::maths::simd::dot_product;
use crate::{Embeddings, Opinion, Progress, Retrieval, Scorer, Serving};

/// The users on whom a search's speed and recall are tried.
const PROBES: usize = 200;

/// The vectors of a model.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Factors {
    /// A row for each user that training knew.
    pub users: Dense,
    pub items: Dense,
    /// The vector of a request of which nothing is known.
    pub typical: Vec<f32>,
    /// The leading columns that describe taste. Any others carry biases.
    pub latent: usize,
}

impl Factors {
    /// `owners` has a row for each of `users`, and may have more after them.
    pub fn new(owners: &Dense, users: usize, items: Dense, latent: usize) -> Result<Self> {
        owners.check_finite().and(items.check_finite())?;
        let mut typical = vec![0.0; owners.width()];
        for row in owners.values().chunks(owners.width()) {
            typical.iter_mut().zip(row).for_each(|(mean, value)| *mean += value / owners.rows() as f32);
        }
        let users =
            Dense::from_rows(users, owners.columns(), |n, row| row.copy_from_slice(&owners.row(n)[..row.len()]));
        Ok(Self { users, items, typical, latent })
    }

    pub fn forget(&mut self, erased: &Erased) {
        self.users.clear(&erased.users);
        self.items.clear(&erased.items);
    }

    /// A user's stored vector while its history is as training saw it. Otherwise what `fold_in` makes of the
    /// request's history or, if that is empty, the typical vector.
    pub fn stored_or_folded(
        &self,
        trained: &Trained,
        snapshot: &Snapshot,
        query: &Query,
        fold_in: impl FnOnce() -> Result<Option<Vec<f32>>>,
    ) -> Result<Cow<'_, [f32]>> {
        let stored = trained.unchanged_user(snapshot, query).map(|user| self.users.row(user.get()));
        Ok(match stored.filter(|vector| vector[..self.latent].iter().any(|value| *value != 0.0)) {
            Some(vector) => Cow::Borrowed(vector),
            None => fold_in()?.map_or(Cow::Borrowed(&self.typical), Cow::Owned),
        })
    }
}

/// What differs between factor models: how a request, and an item that training did not see, get their vectors.
pub(crate) trait Embedder: Send + Sync + 'static {
    fn factors(&self) -> &Factors;

    /// As wide as a padded row.
    fn request(&self, snapshot: &Snapshot, query: &Query) -> Result<Cow<'_, [f32]>>;

    /// The vector of an item that is new or described in the request, if attributes can give one.
    fn described_item(&self, _snapshot: &Snapshot, _candidate: &Candidate<'_>) -> Option<Vec<f32>> {
        None
    }

    /// See [`Scorer::rates`].
    fn rates(&self) -> bool {
        false
    }

    /// Attributes' names, and a row for each.
    fn features(&self) -> Option<(&[String], &Dense)> {
        None
    }
}

pub(crate) struct FactorScorer<E> {
    pub(super) embedder: E,
    /// The vectors of items that are newer than the model. One that has none is empty.
    late: Following<Vec<f32>>,
    searcher: Searcher,
    /// Worked out when similar items are first asked for.
    pub(super) item_units: OnceLock<Vec<f32>>,
}

impl<E: Embedder> FactorScorer<E> {
    pub fn serving(embedder: E) -> Serving {
        let searcher = Searcher::new(&embedder.factors().items);
        Serving::Scorer(Box::new(Self { embedder, searcher, late: Following::default(), item_units: OnceLock::new() }))
    }

    /// `None` is a vector of zeros.
    pub(super) fn item(&self, snapshot: &Snapshot, candidate: &Candidate<'_>) -> Option<Cow<'_, [f32]>> {
        let stored = candidate.item.and_then(|item| self.embedder.factors().items.get(item.get()));
        let described = (stored.is_none() || candidate.attributes.is_some())
            .then(|| self.embedder.described_item(snapshot, candidate));
        described.flatten().map(Cow::Owned).or(stored.map(Cow::Borrowed))
    }

    fn late_items(&self, snapshot: &Arc<Snapshot>) -> Arc<Overlay<Vec<f32>>> {
        let vector = |item: ItemIx| self.embedder.described_item(snapshot, &item.into()).unwrap_or_default();
        self.late.current(snapshot, |item| (item.get() >= self.embedder.factors().items.rows()).then(|| vector(item)))
    }

    fn search(&self, snapshot: &Arc<Snapshot>, mut searches: Vec<Search<'_>>) -> Vec<Vec<Scored>> {
        let late = self.late_items(snapshot);
        for Search { vector, eligible, best, .. } in &mut searches {
            for (&item, own) in late.iter().filter(|(item, _)| eligible.contains(**item)) {
                best.offer(item, if own.is_empty() { 0.0 } else { dot_product(vector, own) });
            }
        }
        self.searcher.search(&self.embedder.factors().items, &mut searches);
        searches.into_iter().map(|search| search.best.into_sorted()).collect()
    }
}

struct Taste<'a, E> {
    scorer: &'a FactorScorer<E>,
    snapshot: &'a Arc<Snapshot>,
    vector: Cow<'a, [f32]>,
}

impl<E: Embedder> Opinion for Taste<'_, E> {
    fn score(&self, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        let score =
            |candidate| self.scorer.item(self.snapshot, candidate).map_or(0.0, |item| dot_product(&self.vector, &item));
        Ok(candidates.iter().map(score).collect())
    }

    fn retrieve(&self, eligible: &ItemSet, k: usize) -> Result<Vec<Scored>> {
        Ok(self.scorer.search(self.snapshot, vec![Search::new(Cow::Borrowed(&self.vector), eligible, k)]).concat())
    }
}

impl<E: Embedder> Scorer for FactorScorer<E> {
    fn consider<'a>(&'a self, snapshot: &'a Arc<Snapshot>, query: &'a Query) -> Result<Box<dyn Opinion + 'a>> {
        Ok(Box::new(Taste { scorer: self, snapshot, vector: self.embedder.request(snapshot, query)? }))
    }

    fn retrieve_all(&self, snapshot: &Arc<Snapshot>, requests: &[Retrieval<'_>]) -> Result<Vec<Vec<Scored>>> {
        let searches = requests
            .iter()
            .map(|one| Ok(Search::new(self.embedder.request(snapshot, one.query)?, one.eligible, one.k)));
        Ok(self.search(snapshot, searches.collect::<Result<_>>()?))
    }

    fn accelerate(&self, progress: &Progress) -> Result<bool> {
        let Factors { users, items, typical, .. } = self.embedder.factors();
        let known = (0..users.rows()).map(|n| users.row(n)).filter(|vector| vector.iter().any(|value| *value != 0.0));
        let probes = known.step_by(users.rows().div_ceil(PROBES).max(1)).chain([&typical[..]]);
        self.searcher.accelerate(items, &probes.collect::<Vec<_>>(), progress)
    }

    fn rates(&self) -> bool {
        self.embedder.rates()
    }

    fn embeddings(&self) -> Option<&dyn Embeddings> {
        Some(self)
    }
}
