//! A dataset: its tables, their writer, and the snapshot that follows them.

mod backup;
mod entities;
mod erasure;
mod events;
mod follower;
mod import;
mod jobs;
mod loading;
mod models;
mod replies;
mod retention;
mod selection;
mod transaction;
mod writer;

use std::sync::Arc;

pub use erasure::{Erased, Scrub};
pub use events::{EventBatch, EventRow, Recorded};
use follower::Follower;
pub use import::{EventImport, ImportPlan};
pub use jobs::NewModel;
use parking_lot::Mutex;
pub use replies::PendingReply;
use writer::Writer;

use crate::declared::{Declared, Scope};
use crate::records::{Counts, Edit, EntityRecord, EventRecord, EventSelector, JobRecord};
use crate::storage::{Cached, Change, IdentifiedEvent, Location, Revision, Store};
use crate::{Error, EventIx, Index, Result, Side, Snapshot};

/// Every method may block. A write returns once it is durable and visible, and stores nothing if it fails.
pub struct Dataset {
    writer: Writer,
    follower: Arc<Follower>,
    /// Reads that bypass the snapshot take turns, so that one dataset cannot hold all the connections.
    reading: Mutex<()>,
    counted: Mutex<Counted>,
    /// A server asks for these every second.
    has_models: Cached<bool>,
    unfinished_jobs: Cached<Vec<JobRecord>>,
}

/// The last counts, with the revision and the index up to which they have read events.
#[derive(Default)]
struct Counted {
    counts: Counts,
    revision: Revision,
    end: usize,
}

impl Dataset {
    /// Opens it, or makes it. Nothing is loaded until it is needed.
    pub fn open(location: Location) -> Result<Self> {
        location.prepare()?;
        let follower = Arc::new(Follower::new(location));
        Ok(Self {
            writer: Writer::start(follower.clone())?,
            follower,
            reading: Mutex::default(),
            counted: Mutex::default(),
            has_models: Cached::default(),
            unfinished_jobs: Cached::default(),
        })
    }

    fn location(&self) -> &Location {
        &self.follower.location
    }

    fn read<T>(&self, work: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        let _turn = self.reading.lock();
        work(&self.location().store()?)
    }

    /// Reads one state of the store, beside a snapshot whose indices mean the same there.
    fn read_beside_snapshot<T>(
        &self,
        with_history: bool,
        work: impl Fn(&Store, &Snapshot) -> Result<T>,
    ) -> Result<(T, Arc<Snapshot>)> {
        loop {
            let snapshot = self.follower.refresh(with_history)?;
            let attempt = |store: &Store| {
                let is_outdated = store.changes_since(snapshot.revision())?.rewrite_the_past();
                (!is_outdated).then(|| work(store, &snapshot)).transpose()
            };
            if let Some(value) = self.read(|store| store.read(|| attempt(store)))? {
                return Ok((value, snapshot));
            }
        }
    }

    /// The current snapshot. The first call loads it; later ones run no SQL.
    pub fn snapshot(&self) -> Result<Arc<Snapshot>> {
        self.follower.loaded().map_or_else(|| self.follower.refresh(true), Ok)
    }

    /// The current snapshot, for a caller that does not read its history.
    pub fn catalog(&self) -> Result<Arc<Snapshot>> {
        self.follower.loaded().map_or_else(|| self.follower.refresh(false), Ok)
    }

    /// Makes the snapshot show what other processes have committed, without waiting for the next poll.
    pub fn catch_up(&self) -> Result<()> {
        self.follower.refresh(false).map(drop)
    }

    pub fn declared(&self) -> Result<Declared> {
        self.read(Store::declared)
    }

    pub fn counts(&self) -> Result<Counts> {
        let catalog = self.catalog()?;
        let counted = &mut *self.counted.lock();
        let mut count = |store: &Store| {
            let changes = store.changes_since(counted.revision)?;
            if changes.rewrite_the_past() || changes.has(Change::EventsDeleted) {
                *counted = Counted::default();
            }
            let (position, (events, first, last)) = (store.position()?, store.event_span(counted.end)?);
            let counts = Counts {
                events: counted.counts.events + events,
                users: catalog.users.count() as u64,
                items: catalog.items.count() as u64,
                groups: catalog.groups.len() as u64,
                sequence: position.revision.sequence,
                first_event: first.into_iter().chain(counted.counts.first_event).min(),
                last_event: last.max(counted.counts.last_event),
            };
            *counted = Counted { counts, revision: position.revision, end: position.next_event };
            Ok(counts)
        };
        self.read(|store| store.read(|| count(store)))
    }

    /// Records live events. One with an id counts once; one without a time gets its arrival time.
    pub fn record_events(&self, events: Vec<EventRecord>) -> Result<Recorded> {
        let batch = EventBatch::of(events)?;
        self.writer.write(|transaction| transaction.append(batch, Some(transaction.now)))
    }

    /// Upserts or patches events by id.
    pub fn rewrite_events(&self, events: Vec<EventRecord>, edit: Edit) -> Result<Recorded> {
        self.writer.write(move |transaction| transaction.rewrite_events(events, edit))
    }

    /// Deletes the events that any selector matches, and returns how many there were.
    pub fn delete_events(&self, selectors: Vec<EventSelector>) -> Result<usize> {
        crate::limits::check_batch("selectors", selectors.len())?;
        if let Some(n) = selectors.iter().position(EventSelector::matches_all) {
            return Err(Error::invalid(format_args!("selectors[{n}]"), "give an id, a user, an item or a group"));
        }
        if selectors.iter().any(EventSelector::reads_history) {
            self.snapshot()?;
        }
        self.writer.write(move |transaction| transaction.delete_events(&transaction.select_events(&selectors)?))
    }

    /// Gives a guest's events to a user, and returns how many there were. With a group, those that have another user stay.
    pub fn merge_events(&self, guest: EventSelector, user: String) -> Result<usize> {
        crate::limits::check_id("user", &user)?;
        if guest.matches_all() {
            return Err(Error::invalid("guest", "give a user or a group"));
        }
        self.snapshot()?;
        self.writer.write(move |transaction| {
            if let Some(guest) = guest.user.as_ref().filter(|guest| **guest != user) {
                transaction.store.add_merged_guest(guest, &user)?;
            }
            let events = transaction.select_events(std::slice::from_ref(&guest))?;
            transaction.reassign_events(&events, guest.user, &user)
        })
    }

    /// At most `limit` matching events in order of arrival, from index `from` on.
    pub fn events(&self, selector: &EventSelector, from: usize, limit: usize) -> Result<Vec<(EventIx, EventRecord)>> {
        let (mut events, snapshot) = self.read_beside_snapshot(selector.reads_history(), |store, snapshot| {
            if selector.matches_all() {
                return store.event_records(from, limit);
            }
            let selected = selector.select(store, snapshot)?.into_iter().filter(|index| index.get() >= from);
            let record = |index| store.event_record(index).map(|found| Some((index, found?))).transpose();
            selected.filter_map(record).take(limit).collect()
        })?;
        for (_, event) in &mut events {
            event.context = loading::typed(&snapshot.declared, Scope::Event, std::mem::take(&mut event.context));
        }
        Ok(events)
    }

    /// At most `limit` events from index `from` on, as they are stored, and a catalog that names all their indices.
    pub fn stored_events(&self, from: usize, limit: usize) -> Result<(Vec<IdentifiedEvent>, Arc<Snapshot>)> {
        loop {
            let epoch = self.follower.refresh(false)?.epoch;
            let events = self.read(|store| store.events_from(from, limit))?;
            // After an erasure or a restore, the indices stand for something else.
            if let Some(catalog) = Some(self.follower.refresh(false)?).filter(|catalog| catalog.epoch == epoch) {
                return Ok((events, catalog));
            }
        }
    }

    /// Upserts, patches or deletes users or items, and returns how many changed.
    pub fn edit_entities(&self, side: Side, edit: Edit, entities: Vec<EntityRecord>) -> Result<usize> {
        let (changed, base) = self.writer.write(move |transaction| {
            transaction.edit_entities(side, edit, entities).map(|changed| (changed, transaction.base.clone()))
        })?;
        if base.declared.attribute_history.is_some()
            && let Err(error) = self.expire_as_edits_grow(base.edit_count, changed)
        {
            // The edits themselves are stored, so the call has not failed.
            tracing::warn!(%error, "cannot drop expired attribute values");
        }
        Ok(changed)
    }

    /// Changes the stored part of the schema.
    pub fn declare(&self, change: impl FnOnce(&mut Declared) -> Result<()> + Send + 'static) -> Result<()> {
        let is_retention_new = self.writer.write(|transaction| {
            transaction.declare(change)?;
            Ok(transaction.declared.attribute_history != transaction.base.declared.attribute_history)
        })?;
        if is_retention_new { self.expire_attributes(0) } else { Ok(()) }
    }
}
