//! What a model works out for the items that were added or changed after its training.

use std::collections::BTreeMap;
use std::sync::Arc;

use kindred_feature_store::{Index, ItemIx, Snapshot, Time};
use parking_lot::Mutex;

pub(crate) type Overlay<T> = BTreeMap<ItemIx, Arc<T>>;

/// After a write, only the items that it changed are described again.
pub(crate) struct Following<T>(Mutex<Option<Known<T>>>);

struct Known<T> {
    snapshot: Arc<Snapshot>,
    read: Time,
    overlay: Arc<Overlay<T>>,
}

impl<T> Default for Following<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Following<T> {
    /// `describe` gives `None` for an item that the model already has right. It runs under a lock, so it must not use
    /// the thread pool.
    pub fn current(&self, snapshot: &Arc<Snapshot>, describe: impl Fn(ItemIx) -> Option<T>) -> Arc<Overlay<T>> {
        let (mut known, read) = (self.0.lock(), snapshot.present());
        let since = |old: Known<T>| {
            let changed: Vec<usize> = snapshot.items_changed_since(&old.snapshot, old.read)?.collect();
            Some((old.overlay, changed))
        };
        let everything = || (Arc::default(), (0..snapshot.items.ids.len()).collect());
        let (mut overlay, changed) = known.take().and_then(since).unwrap_or_else(everything);
        for item in changed.into_iter().map(ItemIx::new) {
            match describe(item) {
                Some(description) => _ = Arc::make_mut(&mut overlay).insert(item, description.into()),
                None if overlay.contains_key(&item) => _ = Arc::make_mut(&mut overlay).remove(&item),
                None => {}
            }
        }
        *known = Some(Known { snapshot: snapshot.clone(), read, overlay: overlay.clone() });
        overlay
    }
}
