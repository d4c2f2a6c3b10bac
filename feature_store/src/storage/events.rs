//! The events table.

use compact_str::CompactString;
use foldhash::HashMap;
use itertools::Itertools;
use rusqlite::types::ValueRef;

use super::{Parameter, Row, Store, integer, params, record_from_json};
use crate::records::EventRecord;
use crate::{ContextIx, Event, EventIx, GroupIx, Index, ItemIx, Result, Time, TypeIx, UserIx};

const IDS_PER_SELECT: usize = 128;
const CONTENT: &str = "time, user_idx, item_idx, group_idx, context_idx, type_idx, value";
const RECORD: &str = r#"SELECT idx, id, type, "user", item, "group", time, value, context FROM event_log"#;

/// An event's content, exactly as stored.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct StoredEvent {
    pub time: Option<Time>,
    pub user: Option<UserIx>,
    pub item: Option<ItemIx>,
    pub group: Option<GroupIx>,
    pub context: Option<ContextIx>,
    pub kind: Option<TypeIx>,
    pub value: Option<f64>,
}

/// With its index, and its id if it has one.
pub type IdentifiedEvent = (EventIx, Option<String>, StoredEvent);

impl StoredEvent {
    fn read(row: &Row<'_>) -> Result<Self> {
        let integer = |column| row.cell(column).map(|value| value.as_i64().ok());
        Ok(Self {
            time: integer(0)?.map(Time),
            user: index(integer(1)?),
            item: index(integer(2)?),
            group: index(integer(3)?),
            context: index(integer(4)?),
            kind: index(integer(5)?),
            value: row.cell(6)?.as_f64().ok(),
        })
    }

    pub(crate) fn in_memory(self) -> Event {
        let Self { time, user, item, group, context, kind, value } = self;
        let (time, value) = (time.unwrap_or(Event::UNTIMED), value.map_or(f64::NAN, |value| value + 0.0));
        Event { time, value, kind, user, item, group, context }
    }

    fn integers(&self) -> [Option<i64>; 6] {
        let time = self.time.map(|time| time.0);
        [time, number(self.user), number(self.item), number(self.group), number(self.context), number(self.kind)]
    }
}

fn index<I: Index>(stored: Option<i64>) -> Option<I> {
    stored.map(|position| I::new(position as usize))
}

fn number<I: Index>(index: Option<I>) -> Option<i64> {
    index.map(|index| index.get() as i64)
}

impl Store {
    pub fn add_events(&self, events: &[(StoredEvent, Option<&str>)]) -> Result<()> {
        let first = self.position()?.next_event;
        self.insert_all("events", first, events, |(event, id)| {
            let [time, user, item, group, context, kind] = event.integers().map(integer);
            [time, user, item, group, context, kind, event.value.map_or(ValueRef::Null, ValueRef::Real), (*id).into()]
        })?;
        self.fill_blocks(first, events.iter().map(|(event, _)| event.in_memory()))?;
        self.execute("UPDATE state SET next_event = ?1", params![(first + events.len()) as i64]).map(drop)
    }

    /// Returns how many of the events existed.
    pub fn delete_events(&self, sequence: u64, events: &[EventIx]) -> Result<usize> {
        let indices = || events.iter().map(|index| index.get() as i64);
        let counts = self.execute_each("DELETE FROM events WHERE idx = ?1", indices().map(|index| [index]))?;
        self.clear_in_blocks(events.iter().copied())?;
        let deleted = indices().zip(counts).filter(|(_, count)| *count > 0).map(|(index, _)| [sequence as i64, index]);
        Ok(self.execute_each("INSERT INTO deleted_events VALUES (?1, ?2)", deleted)?.len())
    }

    pub fn events_deleted_since(&self, sequence: u64) -> Result<Vec<EventIx>> {
        let sql = "SELECT idx FROM deleted_events WHERE seq > ?1";
        self.select(sql, params![sequence as i64], |row| Ok(EventIx::new(row.count(0)?)))
    }

    /// Puts the events from index `first` on in their places, and leaves the places of deleted ones as they are.
    pub(super) fn read_event_rows(&self, first: usize, events: &mut [Event]) -> Result<()> {
        let sql = format!("SELECT {CONTENT}, idx FROM events WHERE idx >= ?1 AND idx < ?2");
        self.for_each(&sql, params![first as i64, (first + events.len()) as i64], |row| {
            events[row.count(7)? - first] = StoredEvent::read(row)?.in_memory();
            Ok(())
        })
    }

    /// Visits the events of a span of time and, if `untimed`, those that have no time. Each comes with whether it has an id.
    pub fn each_event(
        &self,
        span: Option<(Time, Time)>,
        untimed: bool,
        mut visit: impl FnMut(EventIx, bool, StoredEvent),
    ) -> Result<()> {
        let sql = format!(
            "SELECT {CONTENT}, idx, id IS NOT NULL FROM events WHERE time BETWEEN ?1 AND ?2 OR (?3 AND time IS NULL)"
        );
        let (first, last) = span.unwrap_or((Time::MAX, Time::MIN));
        self.for_each(&sql, params![first.0, last.0, untimed], |row| {
            visit(EventIx::new(row.count(7)?), row.get(8)?, StoredEvent::read(row)?);
            Ok(())
        })
    }

    /// Visits the events whose `column` is one of `keys`.
    fn each_event_with<K: Parameter>(
        &self,
        column: &str,
        keys: &[K],
        mut visit: impl FnMut(IdentifiedEvent),
    ) -> Result<()> {
        let width = keys.len().next_power_of_two().min(IDS_PER_SELECT);
        let list = (1..=width).map(|n| format!("?{n}")).join(",");
        let sql = format!("SELECT {CONTENT}, idx, id FROM events WHERE {column} IN ({list})");
        keys.chunks(width).try_for_each(|keys| {
            let padded = keys.iter().cycle().take(width).map(|key| key as &dyn Parameter).collect_vec();
            self.for_each(&sql, &padded, |row| read_identified(row).map(&mut visit))
        })
    }

    /// Those of the events that are still stored, each with its id.
    pub fn events_at(
        &self,
        indices: impl Iterator<Item = EventIx>,
    ) -> Result<HashMap<EventIx, (Option<String>, StoredEvent)>> {
        let (keys, mut found) = (indices.map(|index| index.get() as i64).collect_vec(), HashMap::default());
        self.each_event_with("idx", &keys, |(index, id, event)| _ = found.insert(index, (id, event)))?;
        Ok(found)
    }

    /// Those that have one of the ids.
    pub fn events_with_ids(&self, ids: &[CompactString]) -> Result<HashMap<CompactString, (EventIx, StoredEvent)>> {
        let (keys, mut found) = (ids.iter().map(CompactString::as_str).collect_vec(), HashMap::default());
        self.each_event_with("id", &keys, |(index, id, event)| found.extend(id.map(|id| (id.into(), (index, event)))))?;
        Ok(found)
    }

    pub fn event_with_id(&self, id: &str) -> Result<Option<(EventIx, StoredEvent)>> {
        Ok(self.events_with_ids(&[id.into()])?.into_values().next())
    }

    pub fn event_record(&self, index: EventIx) -> Result<Option<EventRecord>> {
        let found = self.select(&format!("{RECORD} WHERE idx = ?1"), params![index.get() as i64], read_record)?;
        Ok(found.into_iter().next().map(|(_, record)| record))
    }

    pub fn event_records(&self, from: usize, limit: usize) -> Result<Vec<(EventIx, EventRecord)>> {
        self.select(
            &format!("{RECORD} WHERE idx >= ?1 ORDER BY idx LIMIT ?2"),
            params![from as i64, limit as i64],
            read_record,
        )
    }

    /// At most `limit` events from index `from` on, each with its id.
    pub fn events_from(&self, from: usize, limit: usize) -> Result<Vec<IdentifiedEvent>> {
        let sql = format!("SELECT {CONTENT}, idx, id FROM events WHERE idx >= ?1 ORDER BY idx LIMIT ?2");
        self.select(&sql, params![from as i64, limit as i64], read_identified)
    }

    /// The number of events from index `from` on, and their first and last time.
    pub fn event_span(&self, from: usize) -> Result<(u64, Option<Time>, Option<Time>)> {
        self.select_one(
            "SELECT count(*), min(time), max(time) FROM events WHERE idx >= ?1",
            params![from as i64],
            |row| {
                let time = |column| row.get::<Option<i64>>(column).map(|time| time.map(Time));
                Ok((row.get::<i64>(0)? as u64, time(1)?, time(2)?))
            },
        )
    }
}

fn read_identified(row: &Row<'_>) -> Result<IdentifiedEvent> {
    Ok((EventIx::new(row.count(7)?), row.get(8)?, StoredEvent::read(row)?))
}

fn read_record(row: &Row<'_>) -> Result<(EventIx, EventRecord)> {
    let has_context = row.cell(8)? != ValueRef::Null;
    let record = EventRecord {
        id: row.get(1)?,
        kind: row.get(2)?,
        user: row.get(3)?,
        item: row.get(4)?,
        group: row.get(5)?,
        time: row.get::<Option<i64>>(6)?.map(Time),
        value: row.get(7)?,
        context: if has_context { row.parsed(8, record_from_json)? } else { Default::default() },
    };
    Ok((EventIx::new(row.count(0)?), record))
}
