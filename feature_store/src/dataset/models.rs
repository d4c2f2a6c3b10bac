//! Stored model versions.

use super::Dataset;
use crate::records::{ModelRecord, Version};
use crate::storage::{Change, Store};
use crate::{Error, Result};

impl Dataset {
    pub fn models(&self) -> Result<Vec<ModelRecord>> {
        self.read(Store::models)
    }

    pub fn has_models(&self) -> Result<bool> {
        self.location().cached(&self.has_models, || Ok(!self.read(Store::serving)?.is_empty()))
    }

    pub fn model_bytes(&self, name: &str, version: Version) -> Result<Vec<u8>> {
        self.read(|store| store.read(|| store.model_bytes(name, version)))
    }

    /// Deletes every version of a model, and returns how many there were.
    pub fn delete_model(&self, name: String) -> Result<usize> {
        self.writer.write(move |transaction| match transaction.store.delete_model(&name)? {
            0 => Err(Error::NotFound(format!("there is no model {name:?}"))),
            versions => transaction.log(Change::Models).map(|_| versions),
        })
    }

    pub fn promote(&self, name: String, version: Version) -> Result<()> {
        self.writer.write(move |transaction| match transaction.store.promote(&name, version)? {
            true => transaction.log(Change::Models).map(drop),
            false => Err(Error::NotFound(format!("version: model {name:?} has no version {}", version.0))),
        })
    }

    /// Deletes those of the versions that do not serve, and returns them.
    pub fn delete_versions(&self, name: String, versions: Vec<Version>) -> Result<Vec<Version>> {
        self.writer.write(move |transaction| {
            let mut deleted = Vec::new();
            for version in versions {
                deleted.extend(transaction.store.delete_version(&name, version)?.then_some(version));
            }
            transaction.log(Change::Models).map(|_| deleted)
        })
    }
}
