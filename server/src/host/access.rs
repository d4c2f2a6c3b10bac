//! The view of the host that one caller has. No service reaches a dataset in any other way.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::{Error, Result};
use kindred_proto::v1::{Key, KeyScope};

use super::{Host, Hosted, Keys, check_dataset_name, dataset_name};
use crate::wire;

/// What a caller may do.
#[derive(Debug, Clone)]
pub struct Grant {
    scope: KeyScope,
    /// Empty for all.
    datasets: Vec<String>,
    /// That of the key which it comes from.
    hash: Option<String>,
}

impl Grant {
    pub const EVERYTHING: Self = Self { scope: KeyScope::Admin, datasets: Vec::new(), hash: None };
    pub const NOTHING: Self = Self { scope: KeyScope::Unspecified, datasets: Vec::new(), hash: None };

    pub(super) fn of_key(hash: String, key: Key) -> Self {
        Self { scope: key.scope(), datasets: key.datasets, hash: Some(hash) }
    }

    pub fn includes(&self, scope: KeyScope) -> bool {
        match self.scope {
            KeyScope::Unspecified => false,
            KeyScope::Serve | KeyScope::Read => scope == self.scope,
            KeyScope::Write => scope != KeyScope::Admin,
            KeyScope::Admin => true,
        }
    }

    pub fn require(&self, scope: KeyScope) -> Result<()> {
        self.require_any(&[scope])
    }

    pub fn require_any(&self, scopes: &[KeyScope]) -> Result<()> {
        scopes.iter().any(|&scope| self.includes(scope)).ok_or_else(|| {
            let names = scopes.iter().map(|scope| wire::word(scope.as_str_name())).join(" or ");
            Error::Denied(format!("this needs a key with the scope {names}"))
        })
    }

    pub fn require_all_datasets(&self) -> Result<()> {
        self.datasets.is_empty().ok_or_else(|| Error::Denied("this needs a key for all datasets".into()))
    }

    fn names(&self, dataset: &str) -> bool {
        self.datasets.iter().any(|own| own == dataset)
    }

    fn covers(&self, dataset: &str) -> bool {
        self.scope != KeyScope::Unspecified && (self.datasets.is_empty() || self.names(dataset))
    }
}

#[derive(Clone)]
pub struct Access {
    pub host: Arc<Host>,
    pub grant: Arc<Grant>,
}

impl Access {
    /// Whether a server that let this caller in would now refuse it. Does not block once the keys are open.
    pub fn is_revoked(&self) -> bool {
        !self.host.keys().and_then(|keys| keys.admits(self.grant.hash.as_deref())).unwrap_or(false)
    }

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

    /// A dataset to write to, made if it is missing. Each takes files and threads, so a `serve` key cannot make them at will.
    pub fn dataset_or_new(&self, name: &str) -> Result<Arc<Hosted>> {
        let name = self.allowed(name)?;
        let may_make = self.grant.includes(KeyScope::Write) || self.grant.names(name) || name == dataset_name("");
        self.host.find(name, may_make)?.ok_or_else(|| {
            Error::Denied(format!("dataset: there is no dataset {name:?}, and making it needs the scope write"))
        })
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
