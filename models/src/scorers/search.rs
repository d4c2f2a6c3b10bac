//! Finding the items with the largest dot products.
//!
//! Items are kept in order of length. No item can score more than the two lengths' product, so an exact search stops
//! at the first one that is too short to enter the list. A request takes whichever is cheapest of that search, scoring
//! just its eligible items, and a [`Graph`] if the model has one.

use std::borrow::Cow;
use std::sync::OnceLock;

use faer::linalg::matmul::matmul;
use faer::{Accum, Par};
use itertools::Itertools;
use kindred_feature_store::{Index, ItemIx, ItemSet, Result, TopK};
use rayon::prelude::*;

use super::graph::Graph;
use crate::Progress;
use crate::maths::simd::{self, dot_product, kernel};
use crate::maths::{Dense, as_matrix, as_matrix_mut};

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
/// The share of the exact top 10 that a graph must find to be used.
const RECALL: f64 = 0.99;

/// One request's search.
pub(super) struct Search<'a> {
    pub vector: Cow<'a, [f32]>,
    length: f32,
    pub eligible: &'a ItemSet,
    pub best: TopK,
}

impl<'a> Search<'a> {
    pub fn new(vector: Cow<'a, [f32]>, eligible: &'a ItemSet, k: usize) -> Self {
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

pub(super) struct Searcher {
    /// Longest first.
    order: Vec<(ItemIx, f32)>,
    /// Where each item is in that order.
    places: Vec<u32>,
    graph: OnceLock<Graph>,
}

impl Searcher {
    /// Every later call must be given the same `items`.
    pub fn new(items: &Dense) -> Self {
        let length = |n| (ItemIx::new(n), dot_product(items.row(n), items.row(n)).sqrt());
        let mut order: Vec<_> = (0..items.rows()).into_par_iter().map(length).collect();
        order.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let mut places = vec![0; order.len()];
        (0..).zip(&order).for_each(|(place, (item, _))| places[item.get()] = place);
        Self { order, places, graph: OnceLock::new() }
    }

    pub fn search(&self, items: &Dense, searches: &mut [Search<'_>]) {
        self.search_with(items, searches, self.graph.get());
    }

    /// How many items are long enough to enter the list as it stands.
    fn reach(&self, search: &Search<'_>) -> usize {
        self.order.partition_point(|(_, length)| search.length * length * (1.0 + SLACK) >= search.best.floor())
    }

    /// Ends a search that has read the first `read` items in a cheaper way than reading on, if there is one.
    fn take_shortcut(&self, items: &Dense, search: &mut Search<'_>, read: usize, graph: Option<&Graph>) -> bool {
        let left = self.reach(search).saturating_sub(read);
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

    /// Builds a graph if the exact top 10 of `probes` takes too long, and keeps it with the least breadth that reaches
    /// [`RECALL`]. Returns whether it did.
    pub fn accelerate(&self, items: &Dense, probes: &[&[f32]], progress: &Progress) -> Result<bool> {
        if items.values().len() <= AFFORDABLE {
            return Ok(false);
        }
        let everything = ItemSet::all(self.order.len());
        let probe = |graph: Option<&Graph>| {
            let mut searches = probes.iter().map(|&vector| Search::new(vector.into(), &everything, 10)).collect_vec();
            self.search_with(items, &mut searches, graph);
            let slow = searches.iter().filter(|search| self.reach(search) * items.width() > AFFORDABLE).count();
            (searches.into_iter().map(|search| search.best.into_sorted()).collect_vec(), slow)
        };
        let (exact, slow) = probe(None);
        if 20 * slow <= probes.len() {
            return Ok(false);
        }
        let mut graph = Graph::build(items, &self.order, progress)?;
        for breadth in [64, 96, 128, 192, 256, 384, 512, 768, 1_024, 2_048] {
            graph.breadth = breadth;
            let found = probe(Some(&graph)).0.into_iter().zip(&exact).map(|(list, exact)| {
                list.iter().filter(|one| exact.last().is_some_and(|last| one.score >= last.score)).count()
            });
            if found.sum::<usize>() as f64 >= RECALL * (10 * probes.len()) as f64 {
                return Ok(self.graph.set(graph).is_ok());
            }
        }
        Ok(false)
    }

    fn search_with(&self, items: &Dense, searches: &mut [Search<'_>], graph: Option<&Graph>) {
        let (width, mut open) = (items.width(), searches.iter_mut().collect_vec());
        let [mut vectors, mut tile_rows, mut scores] = [const { Vec::new() }; 3];
        for (n, tile) in self.order.chunks(TILE).enumerate() {
            open.retain(|search| search.length * tile[0].1 * (1.0 + SLACK) >= search.best.floor());
            if n == FIRST_TILES {
                open.retain_mut(|search| !self.take_shortcut(items, search, n * TILE, graph));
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
            for (n, (item, _)) in tile.iter().enumerate() {
                tile.get(n + 4).into_iter().for_each(|(ahead, _)| simd::prefetch(items.row(ahead.get())));
                tile_rows.extend_from_slice(items.row(item.get()));
            }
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
