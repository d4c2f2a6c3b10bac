//! The datasets of one store, with their loaded models and running jobs.

mod access;
mod documents;
mod erasure;
mod experiments;
mod exposure;
mod indexing;
mod jobs;
mod keys;
mod lifecycle;
mod log;
mod models;
pub mod prospects;
mod recipe;
mod upkeep;
mod workers;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

pub use access::{Access, Grant};
pub use documents::{Configuration, body};
pub use erasure::SCRUB;
pub use experiments::ExperimentCounts;
pub use jobs::{Jobs, Order};
pub use keys::Keys;
use kindred_feature_store::filter::FilterCache;
use kindred_feature_store::{Dataset, Error, Result, Storage};
pub use lifecycle::Promotion;
pub use log::unique;
pub use models::{Models, Served};
use parking_lot::{Mutex, RwLock};
pub use recipe::{Card, Recipe};
pub use upkeep::Faults;
pub use workers::{Workers, blocking};

const DEFAULT_DATASET: &str = "default";
const NAME_BYTES: usize = 64;

/// An open dataset.
pub struct Hosted {
    pub name: String,
    pub dataset: Dataset,
    pub models: Models,
    pub filters: FilterCache,
    pub log: log::Log,
    configuration: RwLock<Arc<Configuration>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// Loads ahead of need, so that no request waits.
    Server,
    /// Loads only what the command uses.
    Command,
}

pub struct Host {
    storage: Storage,
    lifetime: Lifetime,
    open: RwLock<BTreeMap<String, Arc<Hosted>>>,
    opening: Mutex<()>,
    keys: OnceLock<Keys>,
    pub jobs: Jobs,
    pub workers: Workers,
    indexer: indexing::Indexer,
}

impl Host {
    /// Opens nothing yet.
    pub fn new(storage: Storage, lifetime: Lifetime) -> Result<Arc<Self>> {
        if let Storage::Folder(folder) = &storage {
            std::fs::create_dir_all(folder)
                .map_err(|error| Error::Storage(format!("{}: {error}", folder.display())))?;
        }
        let (open, opening, keys, jobs, indexer) = Default::default();
        Ok(Arc::new(Self { storage, lifetime, open, opening, keys, jobs, workers: Workers::new(lifetime), indexer }))
    }

    /// Only the first call blocks.
    pub fn keys(&self) -> Result<&Keys> {
        if let Some(keys) = self.keys.get() {
            return Ok(keys);
        }
        let keys = Keys::open(&self.storage)?;
        Ok(self.keys.get_or_init(|| keys))
    }

    pub fn opened(&self) -> Vec<Arc<Hosted>> {
        self.open.read().values().cloned().collect()
    }

    fn names(&self) -> Result<Vec<String>> {
        Ok(self.storage.names()?.into_iter().filter(|name| check_dataset_name(name).is_ok()).collect())
    }

    fn find(&self, name: &str, create: bool) -> Result<Option<Arc<Hosted>>> {
        let opened = || self.open.read().get(name).cloned();
        if let Some(hosted) = opened() {
            return Ok(Some(hosted));
        }
        if !create && !self.names()?.iter().any(|known| known == name) {
            return Ok(None);
        }
        let _opening = self.opening.lock();
        if opened().is_none() {
            let (dataset, (models, filters, log, configuration)) =
                (Dataset::open(self.storage.locate(name))?, Default::default());
            self.open.write().insert(
                name.into(),
                Arc::new(Hosted { name: name.into(), dataset, models, filters, log, configuration }),
            );
        }
        Ok(opened())
    }
}

fn dataset_name(given: &str) -> &str {
    if given.is_empty() { DEFAULT_DATASET } else { given }
}

/// Lower case only, because some file systems would take two cases for one file.
fn check_dataset_name(name: &str) -> Result<()> {
    match (1..=NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'))
    {
        true => Ok(()),
        false => {
            Err(Error::invalid("dataset", format!("must be 1 to {NAME_BYTES} lower-case letters, digits, _ or -")))
        }
    }
}

pub fn check_name(place: &str, name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
    match (1..=NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
        true => Ok(()),
        false => Err(Error::invalid(place, format!("must be 1 to {NAME_BYTES} letters, digits, _, - or ."))),
    }
}
