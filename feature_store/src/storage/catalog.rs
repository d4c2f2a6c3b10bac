//! The sequence of changes, the schema, ids and attributes.

use compact_str::CompactString;
use rusqlite::types::ValueRef;

use super::{Store, integer, params, record_from_json, record_to_json, to_json};
use crate::declared::Declared;
use crate::records::Edit;
use crate::{Record, Result, Side, Time};

/// The kinds of mutation in the sequence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Change {
    Events,
    EventsDeleted,
    Attributes,
    Schema,
    Models,
    Documents,
    /// These two rewrite rows and models, so everything must be read again.
    Erased,
    Restored,
}

/// The tables that give text a dense index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Names {
    Users,
    Items,
    Groups,
    Types,
}

/// How far the dataset has come.
#[derive(Debug, Clone, Copy, Default)]
pub struct Position {
    pub sequence: u64,
    pub written: Time,
    pub next_event: usize,
}

pub struct AttributeEdit {
    pub side: Side,
    pub entity: usize,
    pub edit: Edit,
    pub time: Option<Time>,
    pub arrived: Time,
    pub values: Record,
}

/// A file of untimed events, of whose `rows` the first `stored` are in the dataset.
#[derive(Debug, Clone)]
pub struct StoredFile {
    pub digest: String,
    pub name: String,
    pub rows: usize,
    pub stored: usize,
}

impl Store {
    pub fn position(&self) -> Result<Position> {
        let sql = "SELECT seq, time, next_event FROM state
                   LEFT JOIN (SELECT seq, time FROM changes ORDER BY seq DESC LIMIT 1) latest ON TRUE";
        self.select_one(sql, &[], |row| {
            Ok(Position {
                sequence: row.get::<Option<i64>>(0)?.unwrap_or(0) as u64,
                written: Time(row.get::<Option<i64>>(1)?.unwrap_or(0)),
                next_event: row.get::<u32>(2)? as usize,
            })
        })
    }

    /// Takes the next number in the sequence.
    pub fn log(&self, change: Change, time: Time) -> Result<u64> {
        let sequence = self.next_key("changes", "seq")?;
        self.execute("INSERT INTO changes VALUES (?1, ?2, ?3)", params![sequence, time.0, <&str>::from(change)])?;
        Ok(sequence as u64)
    }

    pub fn has_changed(&self, change: Change, since: u64) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM changes WHERE seq > ?1 AND kind = ?2)";
        self.select_one(sql, params![since as i64, <&str>::from(change)], |row| row.get(0))
    }

    pub fn declared(&self) -> Result<Declared> {
        self.select_one("SELECT schema FROM state", &[], |row| row.json(0))
    }

    pub fn set_declared(&self, declared: &Declared) -> Result<()> {
        self.execute("UPDATE state SET schema = ?1", params![to_json(declared)?]).map(drop)
    }

    pub fn names(&self, table: Names, from: usize) -> Result<Vec<CompactString>> {
        let sql = format!("SELECT id FROM {table} WHERE idx >= ?1 ORDER BY idx");
        self.select(&sql, params![from as i64], |row| row.parsed(0, str::parse))
    }

    pub fn add_names<'a>(&self, table: Names, first: usize, names: impl Iterator<Item = &'a str>) -> Result<()> {
        let names: Vec<&str> = names.collect();
        self.insert_all(&table.to_string(), first, &names, |name| [(*name).into()])
    }

    pub fn contexts(&self, from: usize) -> Result<Vec<Record>> {
        let sql = "SELECT fields FROM contexts WHERE idx >= ?1 ORDER BY idx";
        self.select(sql, params![from as i64], |row| row.parsed(0, record_from_json))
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
                    entity: row.get::<u32>(1)? as usize,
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

    pub fn untimed_files(&self) -> Result<Vec<StoredFile>> {
        self.select("SELECT digest, name, rows, stored FROM untimed_files", &[], |row| {
            let count = |column| row.get::<u32>(column).map(|count| count as usize);
            Ok(StoredFile { digest: row.get(0)?, name: row.get(1)?, rows: count(2)?, stored: count(3)? })
        })
    }

    pub fn set_untimed_file(&self, file: &StoredFile) -> Result<()> {
        let values = params![file.digest, file.name, file.rows as i64, file.stored as i64];
        self.execute(
            "INSERT INTO untimed_files VALUES (?1, ?2, ?3, ?4) ON CONFLICT (digest, name) DO UPDATE SET stored = ?4",
            values,
        )
        .map(drop)
    }
}
