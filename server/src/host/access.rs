//! API keys, and the view of the host that one caller has. No service reaches a dataset in any other way.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use kindred_feature_store::records::{DocumentKind, Documents};
use kindred_feature_store::{Dataset, Error, Result};
use kindred_proto::v1::{Key, KeyScope};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Host, Hosted, check_dataset_name, check_name, dataset_name};
use crate::wire;

/// What a caller may do.
#[derive(Debug, Clone)]
pub struct Grant {
    scope: KeyScope,
    /// Empty for all.
    datasets: Vec<String>,
}

impl Grant {
    pub const EVERYTHING: Self = Self { scope: KeyScope::Admin, datasets: Vec::new() };
    pub const NOTHING: Self = Self { scope: KeyScope::Unspecified, datasets: Vec::new() };

    pub fn require(&self, scope: KeyScope) -> Result<()> {
        let lacking = || Error::Denied(format!("this needs a key with the scope {}", wire::word(scope.as_str_name())));
        if self.scope >= scope { Ok(()) } else { Err(lacking()) }
    }

    pub fn require_all_datasets(&self) -> Result<()> {
        if self.datasets.is_empty() { Ok(()) } else { Err(Error::Denied("this needs a key for all datasets".into())) }
    }

    fn covers(&self, dataset: &str) -> bool {
        self.scope >= KeyScope::Read && (self.datasets.is_empty() || self.datasets.iter().any(|own| own == dataset))
    }
}

#[derive(Serialize, Deserialize)]
struct StoredKey {
    hash: String,
    scope: String,
    datasets: Vec<String>,
}

/// A secret is 256 random bits, so a quick hash is as good as a slow one.
fn hash(secret: &str) -> String {
    BASE64.encode(Sha256::digest(secret))
}

type ByHash = HashMap<String, Arc<Grant>>;

/// The keys are documents of a dataset that no caller can name, so every server on a store follows them.
pub struct Keys {
    dataset: Dataset,
    known: Mutex<(Arc<Documents>, Arc<ByHash>)>,
}

fn stored_keys(documents: &Documents) -> impl Iterator<Item = (String, Key)> + '_ {
    documents.iter().map(|((_, name), body)| {
        // One that cannot be read lets nobody in, but still counts as a key.
        let unreadable = |_| StoredKey { hash: name.clone(), scope: String::new(), datasets: Vec::new() };
        let StoredKey { hash, scope, datasets } = serde_json::from_str(body).unwrap_or_else(unreadable);
        (hash, Key { name: name.clone(), scope: KeyScope::from_str_name(&scope).unwrap_or_default().into(), datasets })
    })
}

impl Keys {
    pub(super) const DATASET: &str = "api.keys";

    pub(super) fn new(dataset: Dataset) -> Result<Self> {
        dataset.snapshot()?;
        Ok(Self { dataset, known: Mutex::default() })
    }

    /// Does not block.
    fn by_hash(&self) -> Result<Arc<ByHash>> {
        let (documents, mut known) = (self.dataset.snapshot()?.documents.clone(), self.known.lock());
        if !Arc::ptr_eq(&known.0, &documents) {
            let grant = |(hash, key): (_, Key)| (hash, Arc::new(Grant { scope: key.scope(), datasets: key.datasets }));
            *known = (documents.clone(), Arc::new(stored_keys(&documents).map(grant).collect()));
        }
        Ok(known.1.clone())
    }

    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.by_hash()?.is_empty())
    }

    pub fn grant(&self, secret: &str) -> Result<Option<Arc<Grant>>> {
        Ok(self.by_hash()?.get(&hash(secret)).cloned())
    }

    pub fn list(&self) -> Result<Vec<Key>> {
        Ok(stored_keys(&self.dataset.snapshot()?.documents).map(|(_, key)| key).collect())
    }

    /// Returns the secret.
    pub fn create(&self, key: Key) -> Result<String> {
        check_name("key.name", &key.name)?;
        key.datasets.iter().try_for_each(|name| check_dataset_name(name).map_err(|error| error.within("key")))?;
        if key.scope() == KeyScope::Unspecified {
            return Err(Error::invalid("key.scope", "is required"));
        }
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(|error| Error::Storage(error.to_string()))?;
        let secret = format!("kindred_{}", BASE64.encode(random));
        let stored = StoredKey { hash: hash(&secret), scope: key.scope().as_str_name().into(), datasets: key.datasets };
        self.dataset.set_document(DocumentKind::Key, key.name.clone(), move |snapshot| {
            if snapshot.documents.contains_key(&(DocumentKind::Key, key.name.clone())) {
                return Err(Error::Precondition(format!("key.name: there is a key {:?} already", key.name)));
            }
            serde_json::to_string(&stored).map(Some).map_err(|error| Error::Storage(error.to_string()))
        })?;
        Ok(secret)
    }

    pub fn delete(&self, name: String) -> Result<()> {
        self.dataset.set_document(DocumentKind::Key, name, |_| Ok(None))
    }
}

#[derive(Clone)]
pub struct Access {
    pub host: Arc<Host>,
    pub grant: Arc<Grant>,
}

impl Access {
    fn allowed<'a>(&self, name: &'a str) -> Result<&'a str> {
        let name = dataset_name(name);
        check_dataset_name(name)?;
        if self.grant.covers(name) {
            Ok(name)
        } else {
            Err(Error::Denied(format!("dataset: the key is not for {name:?}")))
        }
    }

    pub fn names(&self) -> Result<Vec<String>> {
        Ok(self.host.names()?.into_iter().filter(|name| self.grant.covers(name)).collect())
    }

    /// A dataset to read. Only the default one need not exist yet.
    pub fn dataset(&self, name: &str) -> Result<Arc<Hosted>> {
        let name = self.allowed(name)?;
        self.host
            .find(name, name == dataset_name(""))?
            .ok_or_else(|| Error::NotFound(format!("dataset: there is no dataset {name:?}")))
    }

    /// A dataset to write to, made if it is missing.
    pub fn dataset_or_new(&self, name: &str) -> Result<Arc<Hosted>> {
        self.host.find(self.allowed(name)?, true)?.ok_or(Error::Cancelled)
    }

    /// Where a dataset is kept, whether or not it can be opened.
    pub fn location(&self, name: &str) -> Result<kindred_feature_store::Location> {
        Ok(self.host.storage.locate(self.allowed(name)?))
    }

    /// Makes none, not even the default.
    pub fn dataset_if_any(&self, name: &str) -> Result<Option<Arc<Hosted>>> {
        self.host.find(self.allowed(name)?, false)
    }

    pub fn keys(&self) -> Result<&Keys> {
        self.grant.require(KeyScope::Admin).and(self.grant.require_all_datasets())?;
        self.host.keys()
    }
}
