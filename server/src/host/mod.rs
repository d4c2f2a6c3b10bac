//! The datasets of one data folder, with their loaded models and running jobs.

mod documents;
mod indexing;
mod jobs;
mod lifecycle;
mod log;
mod models;
mod recipe;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use documents::{Configuration, body};
pub use jobs::{JobView, Jobs};
use kindred_feature_store::filter::FilterCache;
use kindred_feature_store::{Dataset, Error, Result};
pub use lifecycle::Promotion;
pub use models::{Models, Served};
use parking_lot::{Mutex, RwLock};
pub use recipe::{Card, Recipe};

const DEFAULT_DATASET: &str = "default";
const EXTENSION: &str = "sqlite";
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
    folder: PathBuf,
    open: RwLock<BTreeMap<String, Arc<Hosted>>>,
    opening: Mutex<()>,
    pub jobs: Jobs,
    indexer: indexing::Indexer,
}

impl Host {
    pub fn new(folder: PathBuf, lifetime: Lifetime) -> Result<Arc<Self>> {
        std::fs::create_dir_all(&folder).map_err(|error| Error::Storage(format!("{}: {error}", folder.display())))?;
        let host = Self {
            folder,
            open: RwLock::default(),
            opening: Mutex::default(),
            jobs: Jobs::new(lifetime),
            indexer: Default::default(),
        };
        if lifetime == Lifetime::Server {
            for name in host.names()? {
                if let Err(error) = host.dataset(&name).and_then(|hosted| hosted.load_serving_models()) {
                    tracing::error!(dataset = name, %error, "could not load");
                }
            }
        }
        Ok(Arc::new(host))
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in std::fs::read_dir(&self.folder)? {
            let path = entry?.path();
            let stem = path.file_stem().and_then(|stem| stem.to_str()).filter(|stem| is_dataset_name(stem));
            names.extend(
                stem.filter(|_| path.extension().is_some_and(|extension| extension == EXTENSION)).map(String::from),
            );
        }
        names.sort();
        Ok(names)
    }

    /// A dataset to read. Only the default one need not exist yet.
    pub fn dataset(&self, name: &str) -> Result<Arc<Hosted>> {
        self.find(name, false)
    }

    /// A dataset to write to, made if it is missing.
    pub fn dataset_or_new(&self, name: &str) -> Result<Arc<Hosted>> {
        self.find(name, true)
    }

    /// Makes none, not even the default.
    pub fn dataset_if_any(&self, name: &str) -> Result<Option<Arc<Hosted>>> {
        let name = if name.is_empty() { DEFAULT_DATASET } else { name };
        let is_new = is_dataset_name(name) && !self.names()?.iter().any(|known| known == name);
        (!is_new).then(|| self.dataset(name)).transpose()
    }

    fn find(&self, name: &str, create: bool) -> Result<Arc<Hosted>> {
        let name = if name.is_empty() { DEFAULT_DATASET } else { name };
        let opened = || self.open.read().get(name).cloned();
        if let Some(hosted) = opened() {
            return Ok(hosted);
        }
        if !is_dataset_name(name) {
            return Err(Error::invalid(
                "dataset",
                format!("must be 1 to {NAME_BYTES} lower-case letters, digits, _ or -"),
            ));
        }
        let _opening = self.opening.lock();
        if let Some(hosted) = opened() {
            return Ok(hosted);
        }
        let path = self.folder.join(name).with_extension(EXTENSION);
        if !create && name != DEFAULT_DATASET && !path.exists() {
            return Err(Error::NotFound(format!("dataset: there is no dataset {name:?}")));
        }
        let dataset = Dataset::open(&path)?;
        let hosted = Arc::new(Hosted {
            name: name.into(),
            dataset,
            models: Models::default(),
            filters: FilterCache::default(),
            log: log::Log::default(),
            configuration: RwLock::default(),
        });
        self.open.write().insert(name.into(), hosted.clone());
        Ok(hosted)
    }
}

/// Lower case only, because some file systems would take two cases for one file.
fn is_dataset_name(name: &str) -> bool {
    (1..=NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'))
}

pub fn check_name(place: &str, name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
    match (1..=NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
        true => Ok(()),
        false => Err(Error::invalid(place, format!("must be 1 to {NAME_BYTES} letters, digits, _, - or ."))),
    }
}
