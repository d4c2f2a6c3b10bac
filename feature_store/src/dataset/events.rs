//! Writing events so that each counts once.

use compact_str::CompactString;
use foldhash::HashMap;

use super::transaction::{Naming, Transaction};
use crate::declared::Scope;
use crate::records::{Edit, EventRecord};
use crate::storage::{Change, StoredEvent};
use crate::{ContextIx, Error, EventIx, Index, Place, Record, Result, Time, limits};

/// Events whose ids and contexts are listed once each, and referred to by position.
#[derive(Debug, Default)]
pub struct EventBatch {
    pub ids: Vec<CompactString>,
    pub kinds: Vec<CompactString>,
    pub users: Vec<CompactString>,
    pub items: Vec<CompactString>,
    pub groups: Vec<CompactString>,
    pub contexts: Vec<Record>,
    pub rows: Vec<EventRow>,
}

/// One event of an [`EventBatch`].
#[derive(Debug, Clone, Copy, Default)]
pub struct EventRow {
    pub id: Option<u32>,
    pub kind: Option<u32>,
    pub user: Option<u32>,
    pub item: Option<u32>,
    pub group: Option<u32>,
    pub context: Option<u32>,
    pub time: Option<Time>,
    pub value: Option<f64>,
}

impl EventRow {
    pub const EMPTY_CAUSE: &str = "an event needs a user, an item or a value";

    pub fn is_empty(&self) -> bool {
        self.user.is_none() && self.item.is_none() && self.value.is_none()
    }
}

impl EventBatch {
    /// Checks each event, naming a bad one as `events[n].field`.
    pub(super) fn of(events: Vec<EventRecord>) -> Result<Self> {
        let mut batch = Self::default();
        for (n, event) in events.into_iter().enumerate() {
            batch.push(event).map_err(|error| error.within(format_args!("events[{n}]")))?;
        }
        Ok(batch)
    }

    fn push(&mut self, mut event: EventRecord) -> Result<()> {
        let list = |names: &mut Vec<CompactString>, field: &str, name: Option<String>| -> Result<Option<u32>> {
            let Some(name) = name else { return Ok(None) };
            limits::check_id(field, &name)?;
            names.push(name.into());
            Ok(Some(names.len() as u32 - 1))
        };
        event.context.retain(|_, value| !value.is_missing());
        let row = EventRow {
            id: list(&mut self.ids, "id", event.id)?,
            kind: list(&mut self.kinds, "type", event.kind)?,
            user: list(&mut self.users, "user", event.user)?,
            item: list(&mut self.items, "item", event.item)?,
            group: list(&mut self.groups, "group", event.group)?,
            context: (!event.context.is_empty()).then_some(self.contexts.len() as u32),
            time: event.time,
            value: event.value.map(limits::check_number).transpose().at("value")?,
        };
        if row.is_empty() {
            return Err(Error::invalid("", EventRow::EMPTY_CAUSE));
        }
        // Kept even when empty, so that a context's position is its event's.
        self.contexts.push(event.context);
        self.rows.push(row);
        Ok(())
    }
}

/// What became of some events.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Recorded {
    pub stored: usize,
    /// Already in the dataset.
    pub duplicates: usize,
    /// Those of the duplicates that an import stored again, with what their rows now say.
    pub updated: usize,
    /// Ids that are already in the dataset with other content, which stays.
    pub conflicts: Vec<String>,
}

/// The positions of a batch's names, looked up once each.
struct Lookup<'a, I> {
    names: &'a [CompactString],
    found: Vec<Option<I>>,
}

impl<'a, I: Index> Lookup<'a, I> {
    fn new(names: &'a [CompactString], naming: &Naming<I>) -> Self {
        Self { names, found: naming.known.find_all(names) }
    }

    #[inline]
    fn intern(&mut self, code: Option<u32>, naming: &mut Naming<I>) -> Option<I> {
        let code = code? as usize;
        Some(*self.found[code].get_or_insert_with(|| naming.add(&self.names[code])))
    }

    /// Whether `code` stands for `index`, without adding a name.
    fn is(&self, code: Option<u32>, naming: &Naming<I>, index: Option<I>) -> bool {
        code.map(|code| naming.find(&self.names[code as usize])) == index.map(Some)
    }
}

impl Transaction<'_> {
    /// Appends the events, apart from those whose id is stored. Those without a time get `default_time`.
    pub(super) fn append(&mut self, mut batch: EventBatch, default_time: Option<Time>) -> Result<Recorded> {
        for (n, context) in batch.contexts.iter_mut().enumerate() {
            self.declared.admit(Scope::Event, context).map_err(|e| e.within(format_args!("events[{n}].context")))?;
        }
        let (mut kinds, mut users) = (Lookup::new(&batch.kinds, &self.types), Lookup::new(&batch.users, &self.users));
        let (mut items, mut groups) =
            (Lookup::new(&batch.items, &self.items), Lookup::new(&batch.groups, &self.groups));
        let mut contexts: Vec<Option<ContextIx>> = vec![None; batch.contexts.len()];
        let mut new: Vec<(StoredEvent, Option<&str>)> = Vec::with_capacity(batch.rows.len());
        let mut new_ids = HashMap::<&str, StoredEvent>::default();
        let (mut recorded, stored) = (Recorded::default(), self.store.events_with_ids(&batch.ids)?);
        for row in &batch.rows {
            let id = row.id.map(|code| batch.ids[code as usize].as_str());
            if let Some(id) = id
                && let Some(held) = new_ids.get(id).copied().or(stored.get(id).map(|(_, held)| *held))
            {
                let same = row.time.is_none_or(|time| held.time == Some(time))
                    && row.value == held.value
                    && kinds.is(row.kind, &self.types, held.kind)
                    && users.is(row.user, &self.users, held.user)
                    && items.is(row.item, &self.items, held.item)
                    && groups.is(row.group, &self.groups, held.group)
                    && row.context.map(|code| self.find_context(&batch.contexts[code as usize]))
                        == held.context.map(Some);
                if same {
                    recorded.duplicates += 1;
                } else {
                    recorded.conflicts.push(id.into());
                }
                continue;
            }
            let context = row.context.map(|code| code as usize);
            if let Some(code) = context.filter(|&code| contexts[code].is_none()) {
                contexts[code] = Some(self.intern_context(&batch.contexts[code]));
            }
            let event = StoredEvent {
                time: row.time.or(default_time),
                user: users.intern(row.user, &mut self.users),
                item: items.intern(row.item, &mut self.items),
                group: groups.intern(row.group, &mut self.groups),
                context: context.and_then(|code| contexts[code]),
                kind: kinds.intern(row.kind, &mut self.types),
                value: row.value,
            };
            new_ids.extend(id.map(|id| (id, event)));
            new.push((event, id));
        }
        if self.types.len() > limits::EVENT_TYPES {
            return Err(Error::invalid("type", format!("a dataset has at most {} event types", limits::EVENT_TYPES)));
        }
        if !new.is_empty() {
            self.store.add_events(&new)?;
            self.log(Change::Events)?;
        }
        Ok(Recorded { stored: new.len(), ..recorded })
    }

    pub(super) fn delete_events(&mut self, events: &[EventIx]) -> Result<usize> {
        if events.is_empty() {
            return Ok(0);
        }
        self.store.delete_events(self.log(Change::EventsDeleted)?.sequence, events)
    }

    /// Moves those of the events that belong to `owner`, which may be nobody.
    pub(super) fn reassign_events(&mut self, events: &[EventIx], owner: Option<String>, user: &str) -> Result<usize> {
        let (mut moved, mut records) = (Vec::new(), Vec::new());
        for &index in events {
            if let Some(record) = self
                .store
                .event_record(index)?
                .filter(|record| record.user == owner && record.user.as_deref() != Some(user))
            {
                moved.push(index);
                records.push(EventRecord { user: Some(user.into()), ..record });
            }
        }
        self.delete_events(&moved)?;
        Ok(self.append(EventBatch::of(records)?, None)?.stored)
    }

    /// Replaces events by id. The old row is deleted and a new one appended, so that a row never changes.
    pub(super) fn rewrite_events(&mut self, events: Vec<EventRecord>, edit: Edit) -> Result<Recorded> {
        let mut replaced = Vec::new();
        let mut latest = indexmap::IndexMap::<String, EventRecord>::new();
        for (n, event) in events.into_iter().enumerate() {
            let place = format!("events[{n}].id");
            let id = event.id.clone().ok_or("is required").at(&place)?;
            let mut held = latest.get(&id).cloned();
            if held.is_none()
                && let Some((index, _)) = self.store.event_with_id(&id)?
            {
                replaced.push(index);
                held = self.store.event_record(index)?;
            }
            let event = match (edit, held) {
                (Edit::Patch, Some(held)) => patched(held, event),
                (Edit::Patch, None) => return Err(Error::NotFound(format!("{place}: no event has the id {id:?}"))),
                (_, held) => {
                    EventRecord { time: event.time.or(held.map_or(Some(self.now), |held| held.time)), ..event }
                }
            };
            latest.insert(id, event);
        }
        self.delete_events(&replaced)?;
        self.append(EventBatch::of(latest.into_values().collect())?, None)
    }
}

fn patched(mut held: EventRecord, patch: EventRecord) -> EventRecord {
    held.context.extend(patch.context);
    EventRecord {
        id: held.id,
        kind: patch.kind.or(held.kind),
        user: patch.user.or(held.user),
        item: patch.item.or(held.item),
        group: patch.group.or(held.group),
        time: patch.time.or(held.time),
        value: patch.value.or(held.value),
        context: held.context,
    }
}
