//! The sequence of changes, the schema, ids and attributes.

use compact_str::CompactString;
use rusqlite::params;

use super::{Store, parsed, record_from_json, record_to_json};
use crate::records::Edit;
use crate::schema::Declared;
use crate::{Error, Record, Result, Side, Time};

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
                   LEFT JOIN (SELECT seq, time FROM changes ORDER BY seq DESC LIMIT 1)";
        self.select_one(sql, [], |row| {
            Ok(Position {
                sequence: row.get::<_, Option<i64>>(0)?.unwrap_or(0) as u64,
                written: Time(row.get::<_, Option<i64>>(1)?.unwrap_or(0)),
                next_event: row.get::<_, u32>(2)? as usize,
            })
        })
    }

    /// Takes the next number in the sequence.
    pub fn log(&self, change: Change, time: Time) -> Result<u64> {
        self.execute("INSERT INTO changes (time, kind) VALUES (?, ?)", params![time.0, <&str>::from(change)])?;
        Ok(self.0.last_insert_rowid() as u64)
    }

    pub fn has_changed(&self, change: Change, since: u64) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM changes WHERE seq > ? AND kind = ?)";
        self.select_one(sql, params![since as i64, <&str>::from(change)], |row| row.get(0))
    }

    pub fn declared(&self) -> Result<Declared> {
        self.select_one("SELECT schema FROM state", [], |row| parsed(row, 0, |text| serde_json::from_str(text)))
    }

    pub fn set_declared(&self, declared: &Declared) -> Result<()> {
        let json = serde_json::to_string(declared).map_err(|error| Error::Storage(error.to_string()))?;
        self.execute("UPDATE state SET schema = ?", [json]).map(drop)
    }

    pub fn names(&self, table: Names, from: usize) -> Result<Vec<CompactString>> {
        let sql = format!("SELECT id FROM {table} WHERE idx >= ? ORDER BY idx");
        self.select(&sql, [from as i64], |row| Ok(row.get_ref(0)?.as_str()?.into()))
    }

    pub fn add_names<'a>(&self, table: Names, first: usize, names: impl Iterator<Item = &'a str>) -> Result<()> {
        let names: Vec<&str> = names.collect();
        self.insert_all(&table.to_string(), first, 1, &names, |statement, at, name| {
            statement.raw_bind_parameter(at, name)
        })
    }

    pub fn contexts(&self, from: usize) -> Result<Vec<Record>> {
        let sql = "SELECT fields FROM contexts WHERE idx >= ? ORDER BY idx";
        self.select(sql, [from as i64], |row| parsed(row, 0, record_from_json))
    }

    pub fn add_context(&self, index: usize, values: &Record) -> Result<()> {
        self.execute("INSERT INTO contexts VALUES (?, ?)", params![index as i64, record_to_json(values)]).map(drop)
    }

    /// At most `limit` edits, from the one numbered `from`.
    pub fn attribute_edits(&self, from: usize, limit: usize) -> Result<Vec<AttributeEdit>> {
        let sql = "SELECT side, entity_idx, edit, time, arrived, fields FROM attribute_edits
                   WHERE idx > ? ORDER BY idx LIMIT ?";
        self.select(sql, [from as i64, limit as i64], |row| {
            Ok(AttributeEdit {
                side: parsed(row, 0, str::parse)?,
                entity: row.get::<_, u32>(1)? as usize,
                edit: parsed(row, 2, str::parse)?,
                time: row.get::<_, Option<i64>>(3)?.map(Time),
                arrived: Time(row.get(4)?),
                values: parsed(row, 5, record_from_json)?,
            })
        })
    }

    pub fn add_attribute_edit(&self, edit: &AttributeEdit) -> Result<()> {
        let values = params![
            <&str>::from(edit.side),
            edit.entity as i64,
            <&str>::from(edit.edit),
            edit.time.map(|time| time.0),
            edit.arrived.0,
            record_to_json(&edit.values),
        ];
        self.execute("INSERT INTO attribute_edits VALUES (NULL, ?, ?, ?, ?, ?, ?)", values).map(drop)
    }

    pub fn untimed_files(&self) -> Result<Vec<StoredFile>> {
        self.select("SELECT digest, name, rows, stored FROM untimed_files", [], |row| {
            let count = |column| row.get::<_, u32>(column).map(|count| count as usize);
            Ok(StoredFile { digest: row.get(0)?, name: row.get(1)?, rows: count(2)?, stored: count(3)? })
        })
    }

    pub fn set_untimed_file(&self, file: &StoredFile) -> Result<()> {
        let values = params![file.digest, file.name, file.rows as i64, file.stored as i64];
        self.execute("INSERT OR REPLACE INTO untimed_files VALUES (?, ?, ?, ?)", values).map(drop)
    }
}
