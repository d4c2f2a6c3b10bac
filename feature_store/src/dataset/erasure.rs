//! Erasing users and items for good.

use std::collections::BTreeSet;

use super::Dataset;
use crate::records::Erased;
use crate::storage::Change;
use crate::{Dictionary, Error, Index, Result, Side};

/// Gives a stored model without what it holds about the erased.
pub type Scrub = fn(&[u8], &Erased) -> Result<Vec<u8>>;

fn indices<I: Index>(ids: &Dictionary<I>, names: impl IntoIterator<Item = String>) -> BTreeSet<usize> {
    names.into_iter().filter_map(|name| Some(ids.find(&name)?.get())).collect()
}

impl Dataset {
    /// Returns how many users (guests included), items and events there were. Doing it again finishes one that was
    /// interrupted.
    pub fn erase(&self, users: Vec<String>, items: Vec<String>, scrub: Scrub) -> Result<[usize; 3]> {
        let counts = self.writer.write_alone(move |transaction| {
            let (store, base, now) = (transaction.store, &transaction.base, transaction.now);
            let (users, items) =
                (indices(&base.users.ids, store.erase_visits(users)?), indices(&base.items.ids, items));
            let events = store.erase(Side::User, &users, now)? + store.erase(Side::Item, &items, now)?;
            if users.is_empty() && items.is_empty() {
                return Ok([0; 3]);
            }
            let erased = store.erased()?;
            for model in store.models()? {
                let scrubbed =
                    match store.model_bytes(&model.name, model.version).and_then(|bytes| scrub(&bytes, &erased)) {
                        // It cannot serve, and cannot be searched for what it holds.
                        Err(Error::Damaged(_)) => Vec::new(),
                        other => other?,
                    };
                store.set_model_bytes(&model.name, model.version, &scrubbed)?;
            }
            transaction.log(Change::Erased).map(|_| [users.len(), items.len(), events])
        })?;
        self.location.purge().map(|()| counts)
    }
}
