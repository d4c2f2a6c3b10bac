//! An approximate index of item vectors, for catalogues in which an exact search reads too many.
//!
//! A navigable small-world graph (Malkov and Yashunin, 2018) over inner products, from usearch, which no other module
//! names. It is built after a model starts to serve, and never stored.

use kindred_feature_store::{Error, Index, ItemIx, ItemSet, Result};
use rayon::prelude::*;
use usearch::{IndexOptions, MetricKind, ScalarKind};

use crate::Progress;
use crate::maths::Dense;

const CONNECTIVITY: usize = 16;
const BUILDING_BREADTH: usize = 64;
/// A search that finds all of usearch's scratch spaces in use fails, and the exact one answers.
const SEARCHES_AT_ONCE: usize = 256;
/// One step of breadth takes about as long as scoring this many items in an exact search.
const ITEMS_PER_STEP: usize = 80;

pub(super) struct Graph {
    index: usearch::Index,
    /// How many of the best items a search keeps in hand.
    pub breadth: usize,
}

impl Graph {
    pub fn build(items: &Dense, order: &[(ItemIx, f32)], progress: &Progress) -> Result<Self> {
        let failed = |error: &dyn std::fmt::Display| Error::Storage(format!("indexing failed: {error}"));
        let options = IndexOptions {
            dimensions: items.width(),
            metric: MetricKind::IP,
            quantization: ScalarKind::F32,
            connectivity: CONNECTIVITY,
            expansion_add: BUILDING_BREADTH,
            expansion_search: 1,
            ..IndexOptions::default()
        };
        let index = usearch::Index::new(&options).map_err(|error| failed(&error))?;
        let threads = SEARCHES_AT_ONCE.max(rayon::current_num_threads());
        index.reserve_capacity_and_threads(order.len(), threads).map_err(|error| failed(&error))?;
        // The longest come first, so that the short ones, which are seldom anyone's best, hang off them.
        order.chunks(64).par_bridge().try_for_each(|part| {
            progress.check()?;
            part.iter()
                .try_for_each(|(item, _)| index.add(item.get() as u64, items.row(item.get())))
                .map_err(|error| failed(&error))
        })?;
        Ok(Self { index, breadth: 0 })
    }

    fn breadth_for(&self, k: usize) -> usize {
        self.breadth.max(4 * k)
    }

    /// What a search costs, in items of an exact one. It walks further where fewer items are eligible.
    pub fn cost(&self, k: usize, eligible: usize) -> usize {
        (ITEMS_PER_STEP * self.breadth_for(k)).saturating_mul(self.index.size()) / eligible.max(1)
    }

    /// Eligible items among which the best `k` are likely to be, if it finds enough.
    pub fn candidates(&self, vector: &[f32], eligible: &ItemSet, k: usize) -> Option<Vec<ItemIx>> {
        let item = |key: u64| ItemIx::new(key as usize);
        let found = self.index.filtered_search(vector, self.breadth_for(k), |key| eligible.contains(item(key))).ok()?;
        (found.keys.len() >= k).then(|| found.keys.into_iter().take(4 * k).map(item).collect())
    }
}
