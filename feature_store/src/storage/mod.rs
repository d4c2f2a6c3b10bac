//! A dataset's tables, in a SQLite file or a PostgreSQL schema. No other module runs SQL or names a driver's type.
//!
//! The SQL is written once, in what both understand. rusqlite's values stand for those of both.

mod backup;
mod blocks;
mod catalog;
mod changes;
mod erasure;
mod events;
mod imports;
mod jobs;
mod location;
mod migration;
mod models;
mod parameter;
mod pool;
mod postgres;
mod replies;
mod sqlite;

pub use backup::{Backup, Spool};
pub(crate) use catalog::{AttributeEdit, Ends, Names};
pub use changes::Revision;
pub(crate) use changes::{Change, Position};
pub use events::{IdentifiedEvent, StoredEvent};
pub(crate) use imports::StoredFile;
pub(crate) use location::{Cached, Lock};
pub use location::{Location, Storage};
use migration::FORMAT;
use parameter::{Parameter, Parameters, params};
use pool::Loan;
pub use postgres::Postgres;
use rusqlite::types::{FromSql, ValueRef};
use serde_json::Value as Json;

use crate::{Error, Record, Result, Value};

const TABLES: &str = include_str!("tables.sql");

/// One connection to a dataset.
pub(crate) enum Store {
    Sqlite(Loan<sqlite::Connection>),
    Postgres(Loan<postgres::Connection>),
}

impl From<sqlite::Connection> for Store {
    fn from(connection: sqlite::Connection) -> Self {
        Self::Sqlite(Loan::own(connection))
    }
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

    /// Reads an index or a number of rows.
    fn count(&self, column: usize) -> Result<usize> {
        self.get::<u32>(column).map(|count| count as usize)
    }

    /// Reads a text column through `parse`.
    fn parsed<T, E: std::fmt::Display>(&self, column: usize, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T> {
        parse(self.cell(column)?.as_str().map_err(damaged)?).map_err(damaged)
    }

    fn json<T: serde::de::DeserializeOwned>(&self, column: usize) -> Result<T> {
        self.parsed(column, |text| serde_json::from_str(text))
    }
}

pub(crate) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Damaged(format!("the dataset is damaged: {cause}"))
}

#[derive(Clone, Copy)]
enum Bracket {
    Read,
    Write,
    /// A write, before there is a table to lock.
    Create,
    Attempt,
}

impl Store {
    /// What to call the dataset in a message.
    fn name(&self) -> String {
        match self {
            Self::Sqlite(connection) => connection.path.file_name().unwrap_or_default().display().to_string(),
            Self::Postgres(connection) => format!("schema {}", connection.schema),
        }
    }

    /// Makes the tables of the current format.
    fn lay_out(&self) -> Result<()> {
        match self {
            Self::Sqlite(connection) => connection.lay_out(),
            Self::Postgres(connection) => connection.lay_out(),
        }
    }

    fn format(&self) -> Result<u32> {
        let sql = if let Self::Sqlite(_) = self { "PRAGMA user_version" } else { "SELECT format FROM kindred_format" };
        self.select_one(sql, &[], |row| row.get(0))
    }

    fn set_format(&self) -> Result<()> {
        let setting =
            if let Self::Sqlite(_) = self { "PRAGMA user_version" } else { "UPDATE kindred_format SET format" };
        self.run_script(&format!("{setting} = {FORMAT}"))
    }

    /// Runs several statements that have no parameters.
    fn run_script(&self, sql: &str) -> Result<()> {
        match self {
            Self::Sqlite(connection) => connection.run_script(sql),
            Self::Postgres(connection) => connection.run_script(sql),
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
