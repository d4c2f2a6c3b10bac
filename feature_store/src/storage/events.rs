//! The events table.

use std::ops::Range;

use itertools::Itertools;
use rusqlite::types::ValueRef;
use rusqlite::{Row, Statement, params};

use super::{Store, parsed, record_from_json};
use crate::records::EventRecord;
use crate::{ContextIx, Event, EventIx, GroupIx, Index, ItemIx, Result, Time, TypeIx, UserIx};

/// Rows in one INSERT. Starting a statement costs several times what one row does.
const ROWS_PER_INSERT: usize = 128;
const CONTENT: &str = "time, user_idx, item_idx, group_idx, context_idx, type_idx, value";
const RECORD: &str = r#"SELECT idx, id, type, user, item, "group", time, value, context FROM event_log"#;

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

impl StoredEvent {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let integer = |column| row.get_ref(column).map(|value| value.as_i64().ok());
        Ok(Self {
            time: integer(0)?.map(Time),
            user: index(integer(1)?),
            item: index(integer(2)?),
            group: index(integer(3)?),
            context: index(integer(4)?),
            kind: index(integer(5)?),
            value: row.get_ref(6)?.as_f64().ok(),
        })
    }

    fn integers(&self) -> [Option<i64>; 6] {
        let time = self.time.map(|time| time.0);
        [time, number(self.user), number(self.item), number(self.group), number(self.context), number(self.kind)]
    }

    /// Equal for equal content, and for different content with negligible probability.
    pub fn fingerprint(&self) -> u128 {
        let mut bytes = [0; 56];
        let value = self.value.map(|value| (value + 0.0).to_bits() as i64);
        for (slot, field) in bytes.chunks_exact_mut(8).zip(self.integers().into_iter().chain([value])) {
            slot.copy_from_slice(&field.unwrap_or(i64::MIN).to_le_bytes());
        }
        xxhash_rust::xxh3::xxh3_128(&bytes)
    }
}

fn index<I: Index>(stored: Option<i64>) -> Option<I> {
    stored.map(|position| I::new(position as usize))
}

fn number<I: Index>(index: Option<I>) -> Option<i64> {
    index.map(|index| index.get() as i64)
}

impl Store {
    /// Appends `rows` to a table that is keyed by consecutive indices from `first`. `bind` sets a row's `width` other
    /// columns from the given parameter on; those that it skips are NULL.
    pub(super) fn insert_all<T>(
        &self,
        table: &str,
        first: usize,
        width: usize,
        rows: &[T],
        bind: impl Fn(&mut Statement<'_>, usize, &T) -> rusqlite::Result<()>,
    ) -> Result<()> {
        let Some((head, rest)) = rows.split_first() else { return Ok(()) };
        let values = format!("{})", ",?".repeat(width));
        // Only the first row names its key: SQLite numbers the others on from it, without a search.
        let mut statement = self.0.prepare_cached(&format!("INSERT INTO {table} VALUES (?{values}"))?;
        statement.raw_bind_parameter(1, first as i64)?;
        bind(&mut statement, 2, head)?;
        statement.raw_execute()?;
        let (bulk, tail) = rest.split_at(rest.len() - rest.len() % ROWS_PER_INSERT);
        for (rows, step) in [(bulk, ROWS_PER_INSERT), (tail, 1)].into_iter().filter(|(rows, _)| !rows.is_empty()) {
            let tuples = std::iter::repeat_n(format!("(NULL{values}"), step).join(",");
            // OR FAIL spares SQLite a journal for each statement; the caller's transaction undoes a failure.
            let mut statement = self.0.prepare_cached(&format!("INSERT OR FAIL INTO {table} VALUES {tuples}"))?;
            for rows in rows.chunks(step) {
                statement.clear_bindings();
                for (n, row) in rows.iter().enumerate() {
                    bind(&mut statement, 1 + n * width, row)?;
                }
                statement.raw_execute()?;
            }
        }
        Ok(())
    }

    pub fn add_events(&self, events: &[(StoredEvent, Option<&str>)]) -> Result<()> {
        let first = self.position()?.next_event;
        self.insert_all("events", first, 8, events, |statement, at, (event, id)| {
            for (offset, integer) in event.integers().into_iter().enumerate() {
                integer.map_or(Ok(()), |integer| statement.raw_bind_parameter(at + offset, integer))?;
            }
            event.value.map_or(Ok(()), |value| statement.raw_bind_parameter(at + 6, value))?;
            id.map_or(Ok(()), |id| statement.raw_bind_parameter(at + 7, id))
        })?;
        self.execute("UPDATE state SET next_event = ?", [(first + events.len()) as i64]).map(drop)
    }

    /// Returns how many of the events existed.
    pub fn delete_events(&self, sequence: u64, events: &[EventIx]) -> Result<usize> {
        let mut deleted = 0;
        for index in events.iter().map(|index| index.get() as i64) {
            if self.execute("DELETE FROM events WHERE idx = ?", [index])? > 0 {
                deleted += self.execute("INSERT INTO deleted_events VALUES (?, ?)", [sequence as i64, index])?;
            }
        }
        Ok(deleted)
    }

    pub fn events_deleted_since(&self, sequence: u64) -> Result<Vec<EventIx>> {
        let sql = "SELECT idx FROM deleted_events WHERE seq > ?";
        self.select(sql, [sequence as i64], |row| Ok(EventIx::new(row.get::<_, u32>(0)? as usize)))
    }

    /// One event for each index in `range`, with gaps for those that are deleted.
    pub fn events(&self, range: Range<usize>) -> Result<Vec<Event>> {
        let mut events = vec![Event::GAP; range.len()];
        let sql = format!("SELECT {CONTENT}, idx FROM events WHERE idx >= ? AND idx < ?");
        self.select(&sql, [range.start as i64, range.end as i64], |row| {
            let StoredEvent { time, user, item, group, context, kind, value } = StoredEvent::read(row)?;
            let (time, value) = (time.unwrap_or(Event::UNTIMED), value.map_or(f32::NAN, |value| value as f32));
            events[row.get::<_, u32>(7)? as usize - range.start] =
                Event { time, value, kind, user, item, group, context };
            Ok(())
        })?;
        Ok(events)
    }

    pub fn fingerprints_between(&self, first: Time, last: Time) -> Result<Vec<u128>> {
        let sql = format!("SELECT {CONTENT} FROM events WHERE time BETWEEN ? AND ?");
        self.select(&sql, [first.0, last.0], |row| Ok(StoredEvent::read(row)?.fingerprint()))
    }

    pub fn event_with_id(&self, id: &str) -> Result<Option<(EventIx, StoredEvent)>> {
        let sql =
            "SELECT time, user_idx, item_idx, group_idx, context_idx, type_idx, value, idx FROM events WHERE id = ?";
        let read = |row: &Row<'_>| Ok((EventIx::new(row.get::<_, u32>(7)? as usize), StoredEvent::read(row)?));
        Ok(self.select(sql, [id], read)?.pop())
    }

    pub fn event_record(&self, index: EventIx) -> Result<Option<EventRecord>> {
        let found = self.select(&format!("{RECORD} WHERE idx = ?"), [index.get() as i64], read_record)?;
        Ok(found.into_iter().next().map(|(_, record)| record))
    }

    pub fn event_records(&self, from: usize, limit: usize) -> Result<Vec<(EventIx, EventRecord)>> {
        self.select(
            &format!("{RECORD} WHERE idx >= ? ORDER BY idx LIMIT ?"),
            params![from as i64, limit as i64],
            read_record,
        )
    }

    /// The number of events, and the first and last time.
    pub fn event_span(&self) -> Result<(u64, Option<Time>, Option<Time>)> {
        self.select_one("SELECT count(*), min(time), max(time) FROM events", [], |row| {
            let time = |column| row.get::<_, Option<i64>>(column).map(|time| time.map(Time));
            Ok((row.get::<_, i64>(0)? as u64, time(1)?, time(2)?))
        })
    }
}

fn read_record(row: &Row<'_>) -> rusqlite::Result<(EventIx, EventRecord)> {
    let has_context = row.get_ref(8)? != ValueRef::Null;
    let record = EventRecord {
        id: row.get(1)?,
        kind: row.get(2)?,
        user: row.get(3)?,
        item: row.get(4)?,
        group: row.get(5)?,
        time: row.get::<_, Option<i64>>(6)?.map(Time),
        value: row.get(7)?,
        context: if has_context { parsed(row, 8, record_from_json)? } else { Default::default() },
    };
    Ok((EventIx::new(row.get::<_, u32>(0)? as usize), record))
}
