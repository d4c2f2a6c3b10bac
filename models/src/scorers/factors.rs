//! Scores that are the dot product of a request's vector with an item's.
//!
//! Items are kept in order of length. No item can score more than the two lengths' product, so an exact search stops
//! at the first one that is too short to enter the list. A request takes whichever is cheapest of that search, scoring
//! just its eligible items, and a [`Graph`] if the model has one.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use faer::linalg::matmul::matmul;
use faer::{Accum, Par};
use itertools::Itertools;
use kindred_feature_store::records::Erased;
use kindred_feature_store::{Candidate, Index, ItemIx, ItemSet, Query, Result, Scored, Snapshot, TopK};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::graph::Graph;
use super::{Embeddings, Following, Overlay};
use crate::interactions::Trained;
use crate::maths::simd::{self, dot_product, kernel};
use crate::maths::{Dense, as_matrix, as_matrix_mut};
use crate::{Opinion, Progress, Retrieval, Scorer, Serving};

/// Items scored at a time. With a batch's vectors, they and their scores stay in the cache.
const TILE: usize = 512;
/// Fewer requests than this are scored one by one, and more by a matrix product.
const BATCH: usize = 6;
/// Rounding may put a matrix product's score this share of the lengths' product below the plain one.
const SLACK: f32 = 1e-5;
/// After this many tiles, the list so far shows how much of an exact search is left.
const FIRST_TILES: usize = 8;
/// A graph is built if one request in twenty would multiply more numbers than this, which takes half a millisecond.
const AFFORDABLE: usize = 4 << 20;
const PROBES: usize = 200;
/// The share of the exact top 10 that a graph must find to be used.
const RECALL: f64 = 0.99;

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
    /// Longest first.
    order: Vec<(ItemIx, f32)>,
    /// Where each item is in that order.
    places: Vec<u32>,
    /// The vectors of items that are newer than the model. One that has none is empty.
    late: Following<Vec<f32>>,
    graph: OnceLock<Graph>,
}

impl<E: Embedder> FactorScorer<E> {
    pub fn serving(embedder: E) -> Serving {
        let items = &embedder.factors().items;
        let length = |n| (ItemIx::new(n), dot_product(items.row(n), items.row(n)).sqrt());
        let mut order: Vec<_> = (0..items.rows()).into_par_iter().map(length).collect();
        order.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let mut places = vec![0; order.len()];
        (0..).zip(&order).for_each(|(place, (item, _))| places[item.get()] = place);
        Serving::Scorer(Box::new(Self { embedder, order, places, late: Following::default(), graph: OnceLock::new() }))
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
        self.late.current(snapshot, |item| (item.get() >= self.order.len()).then(|| vector(item)))
    }
}

/// One request's search.
struct Search<'a> {
    vector: Cow<'a, [f32]>,
    length: f32,
    eligible: &'a ItemSet,
    best: TopK,
}

impl<'a> Search<'a> {
    fn new(vector: Cow<'a, [f32]>, eligible: &'a ItemSet, k: usize) -> Self {
        Self { length: dot_product(&vector, &vector).sqrt(), vector, eligible, best: TopK::new(k) }
    }
}

kernel! {
    fn scan<'a>(simd, items: &'a Dense, tile: &'a [(ItemIx, f32)], vector: &'a [f32], eligible: &'a ItemSet, best: &'a mut TopK) -> () {
        for (n, &(item, _)) in tile.iter().enumerate() {
            if let Some(&(ahead, _)) = tile.get(n + 8).filter(|(ahead, _)| eligible.contains(*ahead)) {
                simd::prefetch(items.row(ahead.get()));
            }
            if eligible.contains(item) {
                best.offer(item, simd::dot(simd, vector, items.row(item.get())));
            }
        }
    }
}

kernel! {
    /// Scores again, the plain way, the items whose `rough` score may enter, so that a batch answers as one call does.
    fn rescore<'a>(simd, items: &'a Dense, tile: &'a [(ItemIx, f32)], rough: &'a [f32], search: (&'a [f32], f32, &'a ItemSet), best: &'a mut TopK) -> () {
        let (vector, slack, eligible) = search;
        for (tile, rough) in tile.chunks(simd::LANES).zip(rough.chunks(simd::LANES)) {
            let floor = best.floor() - slack;
            if rough.iter().fold(false, |any, &score| any | (score >= floor)) {
                for (&(item, _), _) in tile.iter().zip(rough).filter(|((item, _), score)| **score >= floor && eligible.contains(*item)) {
                    best.offer(item, simd::dot(simd, vector, items.row(item.get())));
                }
            }
        }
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

impl<E: Embedder> FactorScorer<E> {
    /// How many items are long enough to enter the list as it stands.
    fn reach(&self, search: &Search<'_>) -> usize {
        self.order.partition_point(|(_, length)| search.length * length * (1.0 + SLACK) >= search.best.floor())
    }

    /// Ends a search that has read the first `read` items in a cheaper way than reading on, if there is one.
    fn take_shortcut(&self, search: &mut Search<'_>, read: usize, graph: Option<&Graph>) -> bool {
        let (items, left) = (&self.embedder.factors().items, self.reach(search).saturating_sub(read));
        if left < FIRST_TILES * TILE {
            return false;
        }
        let (eligible, k) = (search.eligible.len(), search.best.k());
        // Passing over an item that is not eligible costs about a twentieth of scoring one.
        let reading_on = left / 20 + left * eligible.min(self.order.len()) / self.order.len();
        let graph = graph.filter(|graph| graph.cost(k, eligible) < reading_on.min(eligible));
        let found = graph.and_then(|graph| graph.candidates(&search.vector, search.eligible, k));
        let Some(found) = found.or_else(|| (eligible < reading_on).then(|| search.eligible.iter().collect())) else {
            return false;
        };
        let is_unread = |item: &ItemIx| self.places.get(item.get()).is_some_and(|&place| place as usize >= read);
        let unread = found.into_iter().filter(is_unread).map(|item| (item, 0.0)).collect_vec();
        scan(items, &unread, &search.vector, search.eligible, &mut search.best);
        true
    }

    /// The exact top 10 of some users, and whether finding those takes too long.
    fn probe<'a>(&'a self, everything: &'a ItemSet) -> (Vec<(&'a [f32], Vec<Scored>)>, bool) {
        let Factors { users, items, typical, .. } = self.embedder.factors();
        let known = (0..users.rows()).map(|n| users.row(n)).filter(|vector| vector.iter().any(|value| *value != 0.0));
        let vectors = known.step_by(users.rows().div_ceil(PROBES).max(1)).chain([&typical[..]]).collect_vec();
        let mut searches = vectors.iter().map(|&vector| Search::new(vector.into(), everything, 10)).collect_vec();
        self.search_trained(&mut searches, None);
        let slow = searches.iter().filter(|search| self.reach(search) * items.width() > AFFORDABLE).count();
        let lists = searches.into_iter().map(|search| search.best.into_sorted());
        (vectors.iter().copied().zip(lists).collect(), 20 * slow > vectors.len())
    }

    /// A graph with the least breadth that reaches [`RECALL`], if the model needs one and one does.
    fn build_graph(&self, progress: &Progress) -> Result<Option<Graph>> {
        let (items, everything) = (&self.embedder.factors().items, ItemSet::all(self.order.len()));
        if items.values().len() <= AFFORDABLE {
            return Ok(None);
        }
        let (probes, is_slow) = self.probe(&everything);
        if !is_slow {
            return Ok(None);
        }
        let mut graph = Graph::build(items, &self.order, progress)?;
        for breadth in [64, 96, 128, 192, 256, 384, 512, 768, 1_024, 2_048] {
            graph.breadth = breadth;
            let mut searches =
                probes.iter().map(|(vector, _)| Search::new((*vector).into(), &everything, 10)).collect_vec();
            self.search_trained(&mut searches, Some(&graph));
            let found = searches.into_iter().zip(&probes).map(|(search, (_, exact))| {
                search
                    .best
                    .into_sorted()
                    .iter()
                    .filter(|one| exact.last().is_some_and(|last| one.score >= last.score))
                    .count()
            });
            if found.sum::<usize>() as f64 >= RECALL * (10 * probes.len()) as f64 {
                return Ok(Some(graph));
            }
        }
        Ok(None)
    }

    fn search(&self, snapshot: &Arc<Snapshot>, mut searches: Vec<Search<'_>>) -> Vec<Vec<Scored>> {
        let late = self.late_items(snapshot);
        for Search { vector, eligible, best, .. } in &mut searches {
            for (&item, own) in late.iter().filter(|(item, _)| eligible.contains(**item)) {
                best.offer(item, if own.is_empty() { 0.0 } else { dot_product(vector, own) });
            }
        }
        self.search_trained(&mut searches, self.graph.get());
        searches.into_iter().map(|search| search.best.into_sorted()).collect()
    }

    fn search_trained(&self, searches: &mut [Search<'_>], graph: Option<&Graph>) {
        let items = &self.embedder.factors().items;
        let (width, mut open) = (items.width(), searches.iter_mut().collect_vec());
        let [mut vectors, mut tile_rows, mut scores] = [const { Vec::new() }; 3];
        for (n, tile) in self.order.chunks(TILE).enumerate() {
            open.retain(|search| search.length * tile[0].1 * (1.0 + SLACK) >= search.best.floor());
            if n == FIRST_TILES {
                open.retain_mut(|search| !self.take_shortcut(search, n * TILE, graph));
            }
            if open.is_empty() {
                break;
            }
            if open.len() < BATCH {
                open.iter_mut().for_each(|search| scan(items, tile, &search.vector, search.eligible, &mut search.best));
                continue;
            }
            if vectors.len() != open.len() * width {
                vectors = open.iter().map(|search| &*search.vector).collect_vec().concat();
            }
            tile_rows.clear();
            tile.iter().for_each(|(item, _)| tile_rows.extend_from_slice(items.row(item.get())));
            scores.resize(open.len() * tile.len(), 0.0);
            let transposed = as_matrix(&tile_rows, width).transpose();
            matmul(
                as_matrix_mut(&mut scores, tile.len()),
                Accum::Replace,
                as_matrix(&vectors, width),
                transposed,
                1.0,
                Par::Seq,
            );
            for (search, rough) in open.iter_mut().zip(scores.chunks(tile.len())) {
                rescore(
                    items,
                    tile,
                    rough,
                    (&search.vector, SLACK * search.length * tile[0].1, search.eligible),
                    &mut search.best,
                );
            }
        }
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
        Ok(self.build_graph(progress)?.is_some_and(|graph| self.graph.set(graph).is_ok()))
    }

    fn rates(&self) -> bool {
        self.embedder.rates()
    }

    fn embeddings(&self) -> Option<&dyn Embeddings> {
        Some(self)
    }
}
