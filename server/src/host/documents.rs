//! Placements, experiments and schedules, which are stored as their messages' JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use kindred_feature_store::records::{DocumentKind, Documents};
use kindred_feature_store::{Error, Result, Snapshot};
use kindred_proto::v1::{Experiment, Placement, Schedule};

use super::Hosted;
use crate::messages::{from_fields, to_json};

#[derive(Default)]
pub struct Configuration {
    source: Arc<Documents>,
    pub placements: BTreeMap<String, Arc<Placement>>,
    pub experiments: BTreeMap<String, Arc<Experiment>>,
    pub schedules: BTreeMap<String, Schedule>,
    /// By the placement that callers name.
    running: BTreeMap<String, Arc<Experiment>>,
}

pub fn body<M: prost::Message + prost::Name>(message: &M) -> Result<Option<String>> {
    Ok(Some(to_json(message).map_err(|error| Error::Storage(error.to_string()))?.to_string()))
}

impl Configuration {
    pub fn of(snapshot: &Snapshot) -> Result<Self> {
        let mut all = Self { source: snapshot.documents.clone(), ..Self::default() };
        for ((kind, name), body) in snapshot.documents.iter() {
            let damaged = |error| Error::Damaged(format!("{kind} {name:?} cannot be read: {error}"));
            let json = || serde_json::from_str::<serde_json::Value>(body).map_err(damaged);
            let name = name.clone();
            match kind {
                DocumentKind::Placement => _ = all.placements.insert(name, Arc::new(from_fields(&json()?)?)),
                DocumentKind::Experiment => _ = all.experiments.insert(name, Arc::new(from_fields(&json()?)?)),
                DocumentKind::Schedule => _ = all.schedules.insert(name, from_fields(&json()?)?),
                DocumentKind::Key | DocumentKind::ExperimentCounts => {}
            }
        }
        let running = all.experiments.values().filter(|experiment| experiment.stopped.is_none());
        all.running = running.map(|experiment| (experiment.placement.clone(), experiment.clone())).collect();
        Ok(all)
    }

    pub fn placement(&self, name: &str) -> Result<&Arc<Placement>> {
        self.placements.get(name).ok_or_else(|| Error::NotFound(format!("placement: there is no placement {name:?}")))
    }

    pub fn experiment(&self, name: &str) -> Result<&Arc<Experiment>> {
        self.experiments.get(name).ok_or_else(|| Error::NotFound(format!("name: there is no experiment {name:?}")))
    }

    pub fn running_on(&self, placement: &str) -> Option<&Arc<Experiment>> {
        self.running.get(placement)
    }

    /// Whether some placement names this very version.
    pub fn pins(&self, model: &str, version: u32) -> bool {
        self.placements
            .values()
            .flat_map(|placement| &placement.sources)
            .any(|source| source.model == model && source.version == version)
    }
}

impl Hosted {
    /// Takes the items out of every placement's pins.
    pub fn unpin(&self, items: &[String]) -> Result<()> {
        let is_pinned = |placement: &Placement| {
            placement.policy.iter().flat_map(|policy| &policy.pins).any(|pin| items.contains(&pin.item))
        };
        let configuration = self.configuration(&*self.dataset.catalog()?)?;
        for name in configuration
            .placements
            .values()
            .filter(|placement| is_pinned(placement))
            .map(|placement| placement.name.clone())
        {
            let items = items.to_vec();
            self.dataset.set_document(DocumentKind::Placement, name.clone(), move |snapshot| {
                let mut placement = (**Configuration::of(snapshot)?.placement(&name)?).clone();
                placement.policy.iter_mut().for_each(|policy| policy.pins.retain(|pin| !items.contains(&pin.item)));
                body(&placement)
            })?;
        }
        Ok(())
    }

    pub fn configuration(&self, snapshot: &Snapshot) -> Result<Arc<Configuration>> {
        let known = self.configuration.read().clone();
        if Arc::ptr_eq(&known.source, &snapshot.documents) {
            return Ok(known);
        }
        let read = Arc::new(Configuration::of(snapshot)?);
        self.configuration.write().clone_from(&read);
        Ok(read)
    }
}
