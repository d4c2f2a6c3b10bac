//! A dataset's tables, in a SQLite file or a PostgreSQL schema. No other module runs SQL or names a driver's type.
//!
//! The SQL is written once, in what both understand. rusqlite's values stand for those of both.

mod blocks;
mod catalog;
mod copy;
mod erasure;
mod events;
mod jobs;
mod models;
mod parameter;
mod postgres;
mod replies;
mod sqlite;

use std::path::PathBuf;

pub(crate) use catalog::{AttributeEdit, Change, Names, StoredFile};
pub use events::{IdentifiedEvent, StoredEvent};
use parameter::{Parameter, Parameters, params};
pub use postgres::Postgres;
use rusqlite::types::{FromSql, ValueRef};
use serde_json::Value as Json;

use crate::{Error, Record, Result, Value};

/// The layout of the tables.
const FORMAT: u32 = 1;
const TABLES: &str = include_str!("tables.sql");

/// Where datasets are kept.
#[derive(Clone)]
pub enum Storage {
    /// A SQLite file for each.
    Folder(PathBuf),
    /// A schema for each.
    Postgres(Postgres),
}

impl Storage {
    /// In order.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = match self {
            Self::Folder(folder) => sqlite::names(folder),
            Self::Postgres(database) => database.names(),
        }?;
        names.sort();
        Ok(names)
    }

    /// The caller sees to it that the name is fit for a file.
    pub fn locate(&self, name: &str) -> Location {
        match self {
            Self::Folder(folder) => Location::File(folder.join(name).with_added_extension(sqlite::EXTENSION)),
            Self::Postgres(database) => Location::Schema(database.clone(), name.into()),
        }
    }
}

/// Where one dataset is.
#[derive(Clone)]
pub enum Location {
    File(PathBuf),
    Schema(Postgres, String),
}

/// Released when it is dropped, or when its process dies.
pub(crate) type Lock = Box<dyn Send>;

impl Location {
    /// Waits while a stalled reader keeps SQLite's log from being emptied.
    pub(crate) fn make_room(&self) -> Result<()> {
        if let Self::File(path) = self { sqlite::make_room(path) } else { Ok(()) }
    }

    /// Copies what it can of SQLite's log into the file, which the writer would otherwise stop to do.
    pub(crate) fn checkpoint(&self) -> Result<()> {
        if let Self::File(path) = self { sqlite::Connection::open(path)?.checkpoint() } else { Ok(()) }
    }

    /// Leaves no trace of deleted rows in the files, where those are Kindred's.
    pub(crate) fn purge(&self) -> Result<()> {
        if let Self::File(path) = self { sqlite::Connection::open(path)?.purge() } else { Ok(()) }
    }

    /// Waits until no other import holds it, in any process.
    pub(crate) fn lock_for_import(&self) -> Result<Lock> {
        match self {
            Self::File(path) => sqlite::lock(path),
            Self::Schema(database, name) => database.lock(name),
        }
    }
}

/// One connection to a dataset.
pub(crate) enum Store {
    Sqlite(sqlite::Connection),
    Postgres(postgres::Connection),
}

enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a tokio_postgres::Row),
}

impl Row<'_> {
    #[inline]
    fn cell(&self, column: usize) -> Result<ValueRef<'_>> {
        match self {
            Self::Sqlite(row) => Ok(row.get_ref(column)?),
            Self::Postgres(row) => postgres::cell(row, column),
        }
    }

    fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        T::column_result(self.cell(column)?).map_err(damaged)
    }

    /// Reads a text column through `parse`.
    fn parsed<T, E: std::fmt::Display>(&self, column: usize, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T> {
        parse(self.cell(column)?.as_str().map_err(damaged)?).map_err(damaged)
    }

    fn json<T: serde::de::DeserializeOwned>(&self, column: usize) -> Result<T> {
        self.parsed(column, |text| serde_json::from_str(text))
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Damaged(format!("the dataset is damaged: {cause}"))
}

fn check_format(place: impl std::fmt::Display, format: u32) -> Result<()> {
    let newer =
        || format!("{place} has format {format}, and this version of Kindred reads format {FORMAT}: upgrade Kindred");
    if format == FORMAT { Ok(()) } else { Err(Error::Precondition(newer())) }
}

#[derive(Clone, Copy)]
enum Bracket {
    Read,
    Write,
    Attempt,
}

impl Store {
    /// Lays out the tables if the dataset is new.
    pub fn open(location: &Location) -> Result<Self> {
        match location {
            Location::File(path) => sqlite::Connection::open(path).map(Self::Sqlite),
            Location::Schema(database, name) => postgres::Connection::open(database, name).map(Self::Postgres),
        }
    }

    /// Runs `work` against one consistent state of the dataset.
    pub fn read<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.bracket(Bracket::Read, work)
    }

    /// Runs `work` as the dataset's only writer, and commits durably if it succeeds. Writers take turns, so changes
    /// commit in the order of their numbers.
    pub fn write<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.bracket(Bracket::Write, work)
    }

    /// Within a write, undoes only `work` if it fails.
    pub fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.bracket(Bracket::Attempt, work)
    }

    fn bracket<T>(&self, kind: Bracket, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match self {
            Self::Sqlite(connection) => connection.bracket(kind, work),
            Self::Postgres(connection) => connection.bracket(kind, work),
        }
    }

    /// Returns how many rows it changed. Parameters are written `?1`, `?2` and so on.
    fn execute(&self, sql: &str, parameters: Parameters<'_>) -> Result<usize> {
        Ok(self.execute_each(sql, [parameters])?.into_iter().sum())
    }

    /// The same for several sets of parameters, without a round trip for each.
    fn execute_each<P: Parameter>(
        &self,
        sql: &str,
        sets: impl IntoIterator<Item = impl AsRef<[P]>>,
    ) -> Result<Vec<usize>> {
        match self {
            Self::Sqlite(connection) => connection.execute_each(sql, sets),
            Self::Postgres(connection) => connection.execute_each(sql, sets),
        }
    }

    fn for_each(&self, sql: &str, parameters: Parameters<'_>, visit: impl FnMut(&Row<'_>) -> Result<()>) -> Result<()> {
        match self {
            Self::Sqlite(connection) => connection.for_each(sql, parameters, visit),
            Self::Postgres(connection) => connection.for_each(sql, parameters, visit),
        }
    }

    fn select<T>(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
        mut read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.for_each(sql, parameters, |row| read(row).map(|value| rows.push(value)))?;
        Ok(rows)
    }

    fn select_one<T>(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<T> {
        self.select(sql, parameters, read)?.pop().ok_or_else(|| damaged("a row is missing"))
    }

    /// Appends `rows` to a table that is keyed by consecutive numbers from `first`. `cells` gives the other columns.
    fn insert_all<'a, T, const N: usize>(
        &self,
        table: &str,
        first: usize,
        rows: &'a [T],
        cells: impl Fn(&'a T) -> [ValueRef<'a>; N],
    ) -> Result<()> {
        let Some(split) = rows.split_first() else { return Ok(()) };
        match self {
            Self::Sqlite(connection) => connection.insert_all(table, first, split, cells),
            Self::Postgres(connection) => connection.insert_all(table, first, rows.iter().map(cells)),
        }
    }

    /// One more than the greatest of a table's keys.
    fn next_key(&self, table: &str, key: &str) -> Result<i64> {
        self.select_one(&format!("SELECT coalesce(max({key}), 0) + 1 FROM {table}"), &[], |row| row.get(0))
    }
}

fn integer(number: Option<i64>) -> ValueRef<'static> {
    number.map_or(ValueRef::Null, ValueRef::Integer)
}

fn to_json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::Storage(error.to_string()))
}

fn record_to_json(record: &Record) -> String {
    Json::from_iter(record.iter().map(|(name, value)| (name.clone(), value.to_json()))).to_string()
}

fn record_from_json(text: &str) -> serde_json::Result<Record> {
    let fields: std::collections::BTreeMap<String, Json> = serde_json::from_str(text)?;
    Ok(fields.into_iter().map(|(name, json)| (name, Value::from_json(&json))).collect())
}
