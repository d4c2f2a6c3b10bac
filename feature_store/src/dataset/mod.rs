//! A dataset: its tables, their writer, and the snapshot that follows them.

mod backup;
mod entities;
mod erasure;
mod events;
mod follower;
mod import;
mod jobs;
mod models;
mod replies;
mod transaction;
mod writer;

use std::sync::Arc;

pub use erasure::Scrub;
pub use events::{EventBatch, EventRow, Recorded};
use follower::Follower;
pub use import::{EventImport, ImportPlan, UntimedFile};
pub use jobs::NewModel;
use parking_lot::Mutex;
use writer::Writer;

use crate::declared::{Declared, Scope};
use crate::records::{Counts, Edit, EntityRecord, EventRecord, EventSelector};
use crate::storage::{Change, IdentifiedEvent, Location, Store};
use crate::{Error, EventIx, Index, Result, Side, Snapshot};

/// Every method may block. A write returns once it is durable and visible, and stores nothing if it fails.
pub struct Dataset {
    location: Location,
    writer: Writer,
    follower: Arc<Follower>,
    /// For reads that bypass the snapshot.
    reader: Mutex<Store>,
    /// The last counts, and the index up to which they have read events.
    counted: Mutex<(Counts, usize)>,
}

impl Dataset {
    /// Opens it, or makes it. Nothing is loaded until it is needed.
    pub fn open(location: Location) -> Result<Self> {
        let follower = Arc::new(Follower::open(&location)?);
        let writer = Writer::start(Store::open(&location)?, follower.clone())?;
        Ok(Self { reader: Mutex::new(Store::open(&location)?), location, writer, follower, counted: Mutex::default() })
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
        self.reader.lock().declared()
    }

    pub fn counts(&self) -> Result<Counts> {
        let catalog = self.catalog()?;
        let (store, (counted, end)) = (self.reader.lock(), &mut *self.counted.lock());
        store.read(|| {
            let rewrites = [Change::EventsDeleted, Change::Erased, Change::Restored]
                .map(|change| store.has_changed(change, counted.sequence));
            if rewrites.into_iter().collect::<Result<Vec<_>>>()?.contains(&true) {
                (*counted, *end) = Default::default();
            }
            let (position, (events, first, last)) = (store.position()?, store.event_span(*end)?);
            let [users, items, groups] =
                [catalog.users.count(), catalog.items.count(), catalog.groups.len()].map(|n| n as u64);
            let (first_event, last_event) =
                (first.into_iter().chain(counted.first_event).min(), last.max(counted.last_event));
            *counted = Counts {
                events: counted.events + events,
                users,
                items,
                groups,
                sequence: position.sequence,
                first_event,
                last_event,
            };
            *end = position.next_event;
            Ok(*counted)
        })
    }

    /// Records live events. One with an id counts once; one without a time gets its arrival time.
    pub fn record_events(&self, events: Vec<EventRecord>) -> Result<Recorded> {
        let batch = EventBatch::of(events)?;
        self.writer.write(|transaction| transaction.append(batch, Some(transaction.now), |_| false))
    }

    /// Upserts or patches events by id.
    pub fn rewrite_events(&self, events: Vec<EventRecord>, edit: Edit) -> Result<Recorded> {
        self.writer.write(move |transaction| transaction.rewrite_events(events, edit))
    }

    /// Deletes the events that any selector matches, and returns how many there were.
    pub fn delete_events(&self, selectors: &[EventSelector]) -> Result<usize> {
        crate::limits::check_batch("selectors", selectors.len())?;
        let mut events = Vec::new();
        for (n, selector) in selectors.iter().enumerate() {
            let unbounded = || Error::invalid(format_args!("selectors[{n}]"), "give an id, a user, an item or a group");
            events.extend(self.select_events(selector)?.ok_or_else(unbounded)?);
        }
        self.writer.write(move |transaction| transaction.delete_events(&events))
    }

    /// Gives a guest's events to a user, and returns how many there were. With a group, those that have another user stay.
    pub fn merge_events(&self, guest: &EventSelector, user: String) -> Result<usize> {
        crate::limits::check_id("user", &user)?;
        let events = self.select_events(guest)?.ok_or_else(|| Error::invalid("guest", "give a user or a group"))?;
        let owner = guest.user.clone();
        self.writer.write(move |transaction| {
            owner
                .iter()
                .filter(|guest| **guest != user)
                .try_for_each(|guest| transaction.store.add_merged_guest(guest, &user))?;
            transaction.reassign_events(&events, owner, &user)
        })
    }

    /// At most `limit` matching events in order of arrival, from index `from` on.
    pub fn events(&self, selector: &EventSelector, from: usize, limit: usize) -> Result<Vec<(EventIx, EventRecord)>> {
        let (selected, catalog) = (self.select_events(selector)?, self.catalog()?);
        let store = self.reader.lock();
        let mut events = match selected {
            None => store.event_records(from, limit)?,
            Some(selected) => (selected.into_iter().filter(|index| index.get() >= from).take(limit))
                .filter_map(|index| store.event_record(index).map(|found| Some((index, found?))).transpose())
                .collect::<Result<_>>()?,
        };
        for (_, event) in &mut events {
            event.context = follower::typed(&catalog.declared, Scope::Event, std::mem::take(&mut event.context));
        }
        Ok(events)
    }

    /// At most `limit` events from index `from` on, as they are stored, and a catalog that names all their indices.
    pub fn stored_events(&self, from: usize, limit: usize) -> Result<(Vec<IdentifiedEvent>, Arc<Snapshot>)> {
        loop {
            let epoch = self.follower.refresh(false)?.epoch;
            let events = self.reader.lock().events_from(from, limit)?;
            // After an erasure or a restore, the indices stand for something else.
            if let Some(catalog) = Some(self.follower.refresh(false)?).filter(|catalog| catalog.epoch == epoch) {
                return Ok((events, catalog));
            }
        }
    }

    /// The matching events in order of arrival, or `None` for a selector that matches all.
    fn select_events(&self, selector: &EventSelector) -> Result<Option<Vec<EventIx>>> {
        let EventSelector { id, user, item, group } = selector;
        let by_id = id.as_ref().map(|id| self.reader.lock().event_with_id(id)).transpose()?;
        let by_id = by_id.map(|found| Vec::from_iter(found.map(|(index, _)| index)));
        if user.is_none() && item.is_none() && group.is_none() {
            return Ok(by_id);
        }
        let snapshot = self.snapshot()?;
        let history = &snapshot.history;
        let user = user.as_ref().map(|id| snapshot.users.ids.find(id));
        let item = item.as_ref().map(|id| snapshot.items.ids.find(id));
        let group = group.as_ref().map(|id| snapshot.groups.find(id));
        let mut events = match (by_id, group, user, item) {
            (Some(events), ..) => events,
            (_, Some(Some(group)), ..) => history.of_group(group).collect(),
            (_, _, Some(Some(user)), _) => history.of_user(user).collect(),
            (.., Some(Some(item))) => history.of_item(item).collect(),
            _ => Vec::new(),
        };
        fn fits<I: Index>(wanted: Option<Option<I>>, held: Option<I>) -> bool {
            wanted.is_none_or(|wanted| wanted.is_some() && wanted == held)
        }
        events.retain(|&index| {
            history.stored(index).is_some_and(|e| fits(user, e.user) && fits(item, e.item) && fits(group, e.group))
        });
        events.reverse();
        Ok(Some(events))
    }

    /// Upserts, patches or deletes users or items, and returns how many changed.
    pub fn edit_entities(&self, side: Side, edit: Edit, entities: Vec<EntityRecord>) -> Result<usize> {
        self.writer.write(move |transaction| transaction.edit_entities(side, edit, entities))
    }

    /// Changes the stored part of the schema.
    pub fn declare(&self, change: impl FnOnce(&mut Declared) -> Result<()> + Send + 'static) -> Result<()> {
        self.writer.write(|transaction| transaction.declare(change))
    }
}
