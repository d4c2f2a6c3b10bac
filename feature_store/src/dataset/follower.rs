//! Brings the snapshot up to date by reading what changed since its revision. Nothing else updates memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::loading::{read_catalog, read_catalog_and_events};
use crate::storage::{Cached, Change, Location, Store};
use crate::{Index, Result, Snapshot};

pub(super) struct Follower {
    pub location: Location,
    current: ArcSwap<Snapshot>,
    /// Events are left on disk until a caller needs them.
    has_history: AtomicBool,
    is_failing: AtomicBool,
    polled: Cached<()>,
    /// Callers wait here, where they hold no connection that another dataset could use.
    queue: Mutex<()>,
    /// Taken before the store is read, so that an older state never replaces a newer one.
    updating: Mutex<()>,
}

impl Follower {
    pub fn new(location: Location) -> Self {
        Self {
            location,
            current: ArcSwap::default(),
            has_history: AtomicBool::new(false),
            is_failing: AtomicBool::new(false),
            polled: Cached::default(),
            queue: Mutex::default(),
            updating: Mutex::default(),
        }
    }

    /// The snapshot, if it is whole, without touching the store.
    pub fn loaded(&self) -> Option<Arc<Snapshot>> {
        self.has_history.load(Ordering::Acquire).then(|| self.current.load_full())
    }

    /// Looks for what other processes have written. Until a snapshot is in use, each call refreshes what it needs.
    pub fn poll(&self) {
        let Some(current) = self.loaded() else { return };
        self.report(self.location.cached(&self.polled, || {
            let store = self.location.store()?;
            if store.position()?.revision == current.revision() { Ok(()) } else { self.read(&store, true).map(drop) }
        }));
    }

    /// Shows what has just been committed.
    pub fn follow(&self, store: &Store) {
        if self.loaded().is_some() {
            self.report(self.read(store, true).map(drop));
        }
    }

    fn report(&self, outcome: Result<()>) {
        match (self.is_failing.swap(outcome.is_err(), Ordering::Relaxed), outcome) {
            (false, Err(error)) => tracing::error!(%error, "cannot follow the dataset, so answers come from memory"),
            (true, Ok(())) => tracing::info!("following the dataset again"),
            _ => {}
        }
    }

    /// The dataset as last committed. Its history is empty unless some call has asked `with_history`.
    pub fn refresh(&self, with_history: bool) -> Result<Arc<Snapshot>> {
        let _turn = self.queue.lock();
        self.read(&self.location.store()?, with_history)
    }

    fn read(&self, store: &Store, with_history: bool) -> Result<Arc<Snapshot>> {
        let _alone = self.updating.lock();
        store.read(|| self.update(store, with_history))
    }

    /// The same at the start of a write. It reads through the writer's own connection, so the two cannot be talking to
    /// different databases after a failover.
    pub fn refresh_for_write(&self, store: &Store) -> Result<Arc<Snapshot>> {
        let _alone = self.updating.lock();
        self.update(store, false)
    }

    fn update(&self, store: &Store, with_history: bool) -> Result<Arc<Snapshot>> {
        let had_history = self.has_history.load(Ordering::Acquire);
        let with_history = with_history || had_history;
        let (old, position) = (self.current.load_full(), store.position()?);
        if position.revision == old.revision() && with_history == had_history {
            return Ok(old);
        }
        let changes = store.changes_since(old.revision())?;
        let is_rewritten = changes.rewrite_the_past();
        let may_have_deletions = had_history && !is_rewritten && changes.has(Change::EventsDeleted);
        let deleted = if may_have_deletions { store.events_deleted_since(old.sequence)? } else { Vec::new() };
        let mut new =
            if is_rewritten || old.unsettles_refunds(&deleted) { Snapshot::default() } else { (*old).clone() };
        if new.sequence == 0 || changes.has(Change::Schema) {
            new.declared = Arc::new(store.declared()?);
        }
        let is_reread = changes.has(Change::Schema) && new.declared.rereads(&old.declared);
        if is_reread || changes.has(Change::AttributesExpired) {
            let Snapshot { declared, history, waiting_refunds, .. } = new;
            new = Snapshot { declared, history, waiting_refunds, ..Snapshot::default() };
        }
        let first = new.history.end();
        match with_history {
            true => read_catalog_and_events(&self.location, store, &position, &mut new)?,
            false => read_catalog(store, &mut new)?,
        }
        if new.sequence == 0 || changes.has(Change::Documents) {
            new.documents = Arc::new(store.documents()?);
        }
        if new.sequence == 0 || changes.has(Change::Models) {
            new.serving = Arc::new(store.serving()?);
        }
        new.history.hide(deleted.into_iter().filter(|index| index.get() < first));
        new.settle_refunds(first);
        new.find_echoes();
        new.epoch = old.epoch + u64::from(is_rewritten);
        new.sequence = position.revision.sequence;
        new.stamp = position.revision.stamp;
        new.written = position.written;
        let new = Arc::new(new);
        self.current.store(new.clone());
        self.has_history.store(with_history, Ordering::Release);
        Ok(new)
    }
}
