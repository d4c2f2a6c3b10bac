//! The models of one dataset that are in memory.
//!
//! Loading works on all cores and others wait for it, so none of this may be called from a rayon thread.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use kindred_feature_store::records::{ModelRecord, Version};
use kindred_feature_store::{Error, Result, Snapshot};
use kindred_models::{Model, Progress, StoredModel, Task, Training, evaluation, registry};
use parking_lot::{Mutex, RwLock};

use super::{Card, Hosted};

/// A model, and what to call it in a reply.
pub struct Served {
    /// `None` for a baseline.
    pub identity: Option<(String, Version)>,
    pub model: Model,
}

type Slot = Arc<OnceLock<Result<Arc<Served>>>>;

/// A number for the state of the data that a baseline suits, and that baseline.
type Baseline = (u64, Arc<Served>);

#[derive(Default)]
pub struct Models {
    loaded: RwLock<BTreeMap<String, BTreeMap<Version, Slot>>>,
    /// That of the snapshots which those belong to.
    epoch: AtomicU64,
    /// For rankings, and for values.
    baselines: [Mutex<Option<Baseline>>; 2],
}

impl Models {
    pub(super) fn loaded(&self) -> Vec<Arc<Served>> {
        self.loaded.read().values().flat_map(BTreeMap::values).filter_map(|slot| slot.get()?.clone().ok()).collect()
    }

    pub(super) fn forget(&self, name: &str, versions: &[Version]) {
        self.loaded
            .write()
            .get_mut(name)
            .into_iter()
            .for_each(|loaded| loaded.retain(|version, _| !versions.contains(version)));
    }
}

impl Hosted {
    /// Drops what was loaded before an erasure or a restore.
    pub(super) fn enter_epoch(&self, epoch: u64) {
        if self.models.epoch.load(Ordering::Acquire) < epoch {
            self.models.baselines.iter().for_each(|baseline| *baseline.lock() = None);
            *self.log.exposure() = None;
            let mut loaded = self.models.loaded.write();
            if self.models.epoch.fetch_max(epoch, Ordering::AcqRel) < epoch {
                loaded.clear();
            }
        }
    }

    /// The model that answers a request for `task`: the named one, else the only one, else a baseline.
    pub fn model_for(&self, snapshot: &Arc<Snapshot>, task: Task, name: &str, version: u32) -> Result<Arc<Served>> {
        if snapshot.serving.contains_key(name) || version > 0 {
            let served = self.model(snapshot, name, version)?;
            return match (served.model.task(), task) {
                (Task::Value, Task::Ranking) => {
                    Err(Error::Precondition(format!("model: {name:?} predicts values; call Predict")))
                }
                (Task::Ranking, Task::Value) => {
                    Err(Error::Precondition(format!("model: {name:?} ranks items; call Recommend or Rank")))
                }
                _ => Ok(served),
            };
        }
        let all = snapshot.serving.keys().map(|name| (name, self.model(snapshot, name, 0)));
        let suits = |(name, loaded): &(&String, Result<Arc<Served>>)| match loaded {
            Ok(served) => served.model.task() == task,
            // One that cannot be loaded is still there, and no other answers in its place.
            Err(_) => {
                !self.model_record(name, 0).and_then(|record| Card::of(&record)).is_ok_and(|card| card.task != task)
            }
        };
        match all.filter(suits).at_most_one() {
            Ok(None) => self.baseline(snapshot, task),
            Ok(Some((_, only))) if name.is_empty() => only,
            Err(_) if name.is_empty() => {
                Err(Error::invalid("model", format!("name one of {}", snapshot.serving.keys().join(", "))))
            }
            _ => Err(unknown(snapshot, name)),
        }
    }

    /// Version 0 is the one that serves.
    pub fn model(&self, snapshot: &Arc<Snapshot>, name: &str, version: u32) -> Result<Arc<Served>> {
        self.enter_epoch(snapshot.epoch);
        let version = resolve(snapshot, name, version)?;
        let known = self.models.loaded.read().get(name).and_then(|versions| versions.get(&version)).cloned();
        let slot = known.unwrap_or_else(|| self.slot(snapshot, name, version));
        let loaded = slot.get_or_init(|| {
            let named = |cause| format!("version {} of model {name:?}: {cause}", version.0);
            let model = StoredModel::from_bytes(&self.dataset.model_bytes(name, version)?)
                .and_then(|stored| registry::load(&stored));
            let model = model.map_err(|error| match error {
                Error::Precondition(cause) => Error::Precondition(named(cause)),
                other => Error::Damaged(named(other.to_string())),
            })?;
            model.prepare(snapshot)?;
            Ok(Arc::new(Served { identity: Some((name.into(), version)), model }))
        });
        // A failure of the disk may pass, and a version may yet be trained, so the next request tries again.
        if loaded.as_ref().is_err_and(|error| error.is_transient() || matches!(error, Error::NotFound(_))) {
            self.models.forget(name, &[version]);
        }
        loaded.clone()
    }

    /// Makes room for a version. Beside it, only those that serve, or that a placement names, stay in memory.
    fn slot(&self, snapshot: &Snapshot, name: &str, version: Version) -> Slot {
        let configuration = self.configuration(snapshot).unwrap_or_default();
        let mut loaded = self.models.loaded.write();
        loaded.retain(|held, versions| {
            // A request on an older snapshot must not push out a version that has just been promoted.
            let newest = versions.keys().next_back().copied();
            let is_current = |kept: Version| {
                snapshot
                    .serving
                    .get(held)
                    .is_some_and(|&serving| kept == serving || (kept > serving && Some(kept) == newest))
            };
            versions.retain(|&kept, _| {
                is_current(kept) || configuration.pins(held, kept.0) || (held == name && kept == version)
            });
            !versions.is_empty()
        });
        loaded.entry(name.into()).or_default().entry(version).or_default().clone()
    }

    /// Puts a model that was just trained in memory, so that no request has to load it.
    pub(super) fn adopt(&self, epoch: u64, name: &str, version: Version, model: Model) -> Result<()> {
        let catalog = self.dataset.catalog()?;
        self.enter_epoch(catalog.epoch);
        if catalog.epoch == epoch {
            self.slot(&catalog, name, version)
                .get_or_init(|| Ok(Arc::new(Served { identity: Some((name.into(), version)), model })));
        }
        Ok(())
    }

    pub(super) fn load_serving_models(&self) -> Result<()> {
        let snapshot = self.dataset.snapshot()?;
        let configuration = self.configuration(&snapshot)?;
        let pinned = configuration
            .placements
            .values()
            .flat_map(|placement| &placement.sources)
            .filter(|source| source.version > 0);
        let wanted =
            snapshot.serving.keys().map(|name| (name, 0)).chain(pinned.map(|source| (&source.model, source.version)));
        let models = wanted.map(|(name, version)| self.model(&snapshot, name, version).map(drop));
        // One that fails does not keep the others from loading.
        let outcomes = models
            .chain(configuration.placements.values().map(|placement| self.load_exposure_for(placement)))
            .collect_vec();
        outcomes.into_iter().collect()
    }

    pub fn model_record(&self, name: &str, version: u32) -> Result<ModelRecord> {
        let version = resolve(&*self.dataset.catalog()?, name, version)?;
        let found = self.dataset.models()?.into_iter().find(|record| record.name == name && record.version == version);
        found.ok_or_else(|| Error::NotFound(format!("version: model {name:?} has no version {}", version.0)))
    }

    pub fn baseline(&self, snapshot: &Arc<Snapshot>, task: Task) -> Result<Arc<Served>> {
        self.enter_epoch(snapshot.epoch);
        // Popularity follows writes by itself, and is fitted again only as the history doubles.
        let (slot, state) = match task {
            Task::Ranking => (&self.models.baselines[0], (snapshot.history.len() + 1).ilog2().into()),
            Task::Value => (&self.models.baselines[1], snapshot.sequence),
        };
        let mut held = slot.lock();
        if let Some((_, served)) = held.as_ref().filter(|(fitted_to, _)| *fitted_to == state) {
            return Ok(served.clone());
        }
        let (_, model) =
            evaluation::baseline(task, &Training::new(snapshot.clone(), None, None, Progress::default())?)?;
        Ok(held.insert((state, Arc::new(Served { identity: None, model }))).1.clone())
    }
}

fn resolve(snapshot: &Snapshot, name: &str, version: u32) -> Result<Version> {
    match (snapshot.serving.get(name), version) {
        (None, _) => Err(unknown(snapshot, name)),
        (Some(&serving), 0) => Ok(serving),
        _ => Ok(Version(version)),
    }
}

fn unknown(snapshot: &Snapshot, name: &str) -> Error {
    let others = if snapshot.serving.is_empty() {
        "none is trained".into()
    } else {
        format!("there are {}", snapshot.serving.keys().join(", "))
    };
    Error::NotFound(format!("model: there is no model {name:?}; {others}"))
}
