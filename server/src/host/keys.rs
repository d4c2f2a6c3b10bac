//! API keys, which every server on a store shares.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use kindred_feature_store::records::{DocumentKind, Documents};
use kindred_feature_store::{Dataset, Error, Result, Storage};
use kindred_proto::v1::{Key, KeyScope};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Grant, check_dataset_name, check_name};

/// The keys are documents of this dataset, which no caller can name.
const KEYS: &str = "api.keys";
/// An empty dataset, which says that the store has had keys. It stands apart so that it outlasts the loss of theirs.
const MARK: &str = "access.closed";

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

fn stored_keys(documents: &Documents) -> impl Iterator<Item = (String, Key)> + '_ {
    documents.iter().map(|((_, name), body)| {
        // One that cannot be read lets nobody in, but still counts as a key.
        let unreadable = |_| StoredKey { hash: name.clone(), scope: String::new(), datasets: Vec::new() };
        let StoredKey { hash, scope, datasets } = serde_json::from_str(body).unwrap_or_else(unreadable);
        (hash, Key { name: name.clone(), scope: KeyScope::from_str_name(&scope).unwrap_or_default().into(), datasets })
    })
}

pub struct Keys {
    storage: Storage,
    /// Empty while the disk is too full to make it, and so there are no keys.
    dataset: OnceLock<Dataset>,
    known: Mutex<Known>,
}

/// The keys as they were last read.
#[derive(Default)]
struct Known {
    sequence: u64,
    documents: Arc<Documents>,
    by_hash: HashMap<String, Arc<Grant>>,
    are_required: bool,
}

impl Keys {
    pub(super) fn open(storage: &Storage) -> Result<Self> {
        let names = storage.names()?;
        let is_marked = names.iter().any(|name| name == MARK);
        let known = Mutex::new(Known { are_required: is_marked, ..Known::default() });
        let keys = Self { storage: storage.clone(), dataset: OnceLock::new(), known };
        match keys.dataset() {
            Err(Error::Exhausted(_)) if !names.iter().any(|name| name == KEYS) => {}
            opened => _ = opened?,
        }
        if keys.are_required()? && !is_marked {
            // A full disk must not keep the server from starting, and the next start tries again.
            keys.mark().ok();
        }
        Ok(keys)
    }

    /// Blocks until it has once succeeded.
    pub(super) fn dataset(&self) -> Result<&Dataset> {
        if let Some(dataset) = self.dataset.get() {
            return Ok(dataset);
        }
        let dataset = Dataset::open(self.storage.locate(KEYS))?;
        dataset.snapshot()?;
        Ok(self.dataset.get_or_init(|| dataset))
    }

    fn mark(&self) -> Result<()> {
        if !self.storage.names()?.iter().any(|name| name == MARK) {
            Dataset::open(self.storage.locate(MARK))?;
        }
        Ok(())
    }

    /// Does not block.
    fn known(&self) -> Result<MutexGuard<'_, Known>> {
        let mut known = self.known.lock();
        let Some(dataset) = self.dataset.get() else { return Ok(known) };
        let snapshot = dataset.snapshot()?;
        if known.sequence != snapshot.sequence || !Arc::ptr_eq(&known.documents, &snapshot.documents) {
            let grant = |(hash, key): (String, _)| (hash.clone(), Arc::new(Grant::of_key(hash, key)));
            // Nothing but a key is ever written here, so any change shows that there has been one.
            known.are_required |= known.sequence != snapshot.sequence;
            known.sequence = snapshot.sequence;
            known.documents = snapshot.documents.clone();
            known.by_hash = stored_keys(&snapshot.documents).map(grant).collect();
        }
        Ok(known)
    }

    /// Whether there has ever been a key. Losing the last one must not open the server to all.
    pub fn are_required(&self) -> Result<bool> {
        Ok(self.known()?.are_required)
    }

    /// Lets this process do without keys until the next one is made.
    pub fn waive(&self) -> Result<()> {
        let mut known = self.known()?;
        known.by_hash.is_empty().ok_or_else(|| {
            Error::Precondition("there are keys: see `kindred key list`, and delete them first".into())
        })?;
        known.are_required = false;
        Ok(())
    }

    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.known()?.by_hash.is_empty())
    }

    pub fn grant(&self, secret: &str) -> Result<Option<Arc<Grant>>> {
        let hash = hash(secret);
        Ok(self.known()?.by_hash.get(&hash).cloned())
    }

    /// Whether a caller would still be let in, with the key of that hash or with none.
    pub(super) fn admits(&self, hash: Option<&str>) -> Result<bool> {
        let known = self.known()?;
        Ok(hash.map_or(!known.are_required, |hash| known.by_hash.contains_key(hash)))
    }

    pub fn list(&self) -> Result<Vec<Key>> {
        Ok(stored_keys(&self.dataset()?.snapshot()?.documents).map(|(_, key)| key).collect())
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
        self.mark()?;
        self.dataset()?.set_document(DocumentKind::Key, key.name.clone(), move |snapshot| {
            if snapshot.documents.contains_key(&(DocumentKind::Key, key.name.clone())) {
                return Err(Error::Precondition(format!("key.name: there is a key {:?} already", key.name)));
            }
            serde_json::to_string(&stored).map(Some).map_err(|error| Error::Storage(error.to_string()))
        })?;
        Ok(secret)
    }

    pub fn delete(&self, name: String) -> Result<()> {
        self.dataset()?.set_document(DocumentKind::Key, name, |_| Ok(None))
    }
}
