//! The schema, ids and attributes.

use compact_str::CompactString;
use rusqlite::types::ValueRef;

use super::{Row, Store, damaged, integer, params, record_from_json, record_to_json, to_json};
use crate::declared::Declared;
use crate::records::Edit;
use crate::{Record, Result, Side, Time};

/// The tables that events refer to by index.
pub(super) const INDEXED: [&str; 5] = ["users", "items", "groups", "types", "contexts"];
/// One past the greatest index, for each of [`INDEXED`].
pub type Ends = [usize; 5];

/// The tables that give text a dense index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Names {
    Users,
    Items,
    Groups,
    Types,
}

pub struct AttributeEdit {
    pub side: Side,
    pub entity: usize,
    pub edit: Edit,
    pub time: Option<Time>,
    pub arrived: Time,
    pub values: Record,
}

impl Store {
    pub fn declared(&self) -> Result<Declared> {
        self.select_one("SELECT schema FROM state", &[], |row| row.json(0))
    }

    pub fn set_declared(&self, declared: &Declared) -> Result<()> {
        self.execute("UPDATE state SET schema = ?1", params![to_json(declared)?]).map(drop)
    }

    /// One column of the rows from index `from` on. A gap would make every later index stand for something else.
    fn consecutive<T>(
        &self,
        table: &str,
        column: &str,
        from: usize,
        read: impl Fn(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (sql, mut next) = (format!("SELECT {column}, idx FROM {table} WHERE idx >= ?1 ORDER BY idx"), from);
        self.select(&sql, params![from as i64], |row| {
            (row.count(1)? == next).ok_or_else(|| damaged(format_args!("{table} lacks its row {next}")))?;
            next += 1;
            read(row)
        })
    }

    /// How many rows a table has, and one past its greatest index.
    pub(super) fn rows_and_end(&self, table: &str) -> Result<(usize, usize)> {
        let sql = format!("SELECT count(*), coalesce(max(idx) + 1, 0) FROM {table}");
        self.select_one(&sql, &[], |row| Ok((row.count(0)?, row.count(1)?)))
    }

    pub fn ends(&self) -> Result<Ends> {
        let ends = INDEXED.map(|table| format!("(SELECT coalesce(max(idx) + 1, 0) FROM {table})"));
        self.select_ends(&format!("SELECT {}", ends.join(",")))
    }

    /// The ends that the events and the attributes need. Reads all of both.
    pub(super) fn referenced_ends(&self) -> Result<Ends> {
        let end = |column: &str| format!("coalesce(max({column}) + 1, 0)");
        let columns = INDEXED.map(|table| end(&format!("{}_idx", table.trim_end_matches('s'))));
        let mut ends = self.select_ends(&format!("SELECT {} FROM events", columns.join(",")))?;
        for (of_side, side) in ends.iter_mut().zip([Side::User, Side::Item]) {
            let sql = format!("SELECT {} FROM attribute_edits WHERE side = '{side}'", end("entity_idx"));
            *of_side = self.select_one(&sql, &[], |row| row.count(0))?.max(*of_side);
        }
        Ok(ends)
    }

    fn select_ends(&self, sql: &str) -> Result<Ends> {
        self.select_one(sql, &[], |row| Ok([row.count(0)?, row.count(1)?, row.count(2)?, row.count(3)?, row.count(4)?]))
    }

    /// Fails where loading would, for an index that stands for nothing.
    pub(super) fn check_indices(&self) -> Result<()> {
        INDEXED.into_iter().zip(self.referenced_ends()?).try_for_each(|(table, referenced)| {
            let (rows, end) = self.rows_and_end(table)?;
            (rows == end && referenced <= end).ok_or_else(|| damaged(format_args!("{table} lacks some of its rows")))
        })
    }

    pub fn names(&self, table: Names, from: usize) -> Result<Vec<CompactString>> {
        self.consecutive(&table.to_string(), "id", from, |row| row.parsed(0, str::parse))
    }

    pub fn add_names<'a>(&self, table: Names, first: usize, names: impl Iterator<Item = &'a str>) -> Result<()> {
        let names: Vec<&str> = names.collect();
        self.insert_all(&table.to_string(), first, &names, |name| [(*name).into()])
    }

    pub fn contexts(&self, from: usize) -> Result<Vec<Record>> {
        self.consecutive("contexts", "fields", from, |row| row.parsed(0, record_from_json))
    }

    /// `contexts` are as [`Store::context_text`] gives them.
    pub fn add_contexts(&self, first: usize, contexts: &[String]) -> Result<()> {
        self.insert_all("contexts", first, contexts, |fields| [fields.as_str().into()])
    }

    pub fn context_text(values: &Record) -> String {
        record_to_json(values)
    }

    /// At most `limit` edits after the one numbered `after`, each with its number.
    pub fn attribute_edits(&self, after: usize, limit: usize) -> Result<Vec<(usize, AttributeEdit)>> {
        let sql = "SELECT side, entity_idx, edit, time, arrived, fields, idx FROM attribute_edits
                   WHERE idx > ?1 ORDER BY idx LIMIT ?2";
        self.select(sql, params![after as i64, limit as i64], |row| {
            Ok((
                row.get::<i64>(6)? as usize,
                AttributeEdit {
                    side: row.parsed(0, str::parse)?,
                    entity: row.count(1)?,
                    edit: row.parsed(2, str::parse)?,
                    time: row.get::<Option<i64>>(3)?.map(Time),
                    arrived: Time(row.get(4)?),
                    values: row.parsed(5, record_from_json)?,
                },
            ))
        })
    }

    pub fn add_attribute_edits(&self, edits: &[AttributeEdit]) -> Result<()> {
        let rows: Vec<_> = edits.iter().map(|edit| (edit, record_to_json(&edit.values))).collect();
        self.insert_all(
            "attribute_edits",
            self.next_key("attribute_edits", "idx")? as usize,
            &rows,
            |(edit, fields)| {
                let [side, kind] = [<&str>::from(edit.side), <&str>::from(edit.edit)].map(ValueRef::from);
                let [entity, time, arrived] =
                    [Some(edit.entity as i64), edit.time.map(|time| time.0), Some(edit.arrived.0)].map(integer);
                [side, entity, kind, time, arrived, fields.as_str().into()]
            },
        )
    }

    pub(super) fn mark_deleted(&self, side: Side, entities: impl Iterator<Item = usize>, now: Time) -> Result<()> {
        let deletion = |entity| AttributeEdit {
            side,
            entity,
            edit: Edit::Delete,
            time: None,
            arrived: now,
            values: Record::new(),
        };
        self.add_attribute_edits(&entities.map(deletion).collect::<Vec<_>>())
    }

    /// Puts `edits` in the place of all those that their entities have.
    pub fn replace_attribute_edits(&self, edits: &[AttributeEdit]) -> Result<()> {
        let replaced: foldhash::HashSet<_> = edits.iter().map(|edit| (edit.side, edit.entity)).collect();
        let mut old = Vec::new();
        self.for_each("SELECT side, entity_idx, idx FROM attribute_edits", &[], |row| {
            old.extend(replaced.contains(&(row.parsed(0, str::parse)?, row.count(1)?)).then_some([row.get::<i64>(2)?]));
            Ok(())
        })?;
        self.execute_each("DELETE FROM attribute_edits WHERE idx = ?1", old)?;
        self.add_attribute_edits(edits)
    }
}
