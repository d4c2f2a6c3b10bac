//! Every algorithm, by name. The API, the CLI's help, the docs' table and the contract tests all read this list.

use kindred_feature_store::Erased;
use kindred_feature_store::Result;

use crate::algorithms::{self, Popular};
pub use crate::entry::{Entry, Setting};
use crate::stacking::{Auto, RANKER};
use crate::{Model, StoredModel};

/// Used when a request names no algorithm.
pub static DEFAULT: Entry = Entry::of::<Auto>();
/// Answers for a dataset that has no model, and stands beside every evaluation of a ranking.
pub static BASELINE: Entry = Entry::of::<Popular>();

pub fn all() -> impl Iterator<Item = &'static Entry> + Clone {
    [&DEFAULT, &RANKER].into_iter().chain(algorithms::ALL)
}

pub fn find(name: &str) -> Result<&'static Entry> {
    Entry::find(all(), "algorithm", name)
}

pub fn load(stored: &StoredModel) -> Result<Model> {
    find(&stored.algorithm)?.load(stored)
}

/// A stored model's bytes, without what it holds about the erased.
pub fn scrub(bytes: &[u8], erased: &Erased) -> Result<Vec<u8>> {
    let mut stored = StoredModel::from_bytes(bytes)?;
    find(&stored.algorithm)?.forget(&mut stored, erased).and_then(|()| stored.to_bytes())
}
