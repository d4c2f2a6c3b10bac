//! The SQLite file. No other module runs SQL or names a rusqlite type.

mod catalog;
mod events;
mod models;
mod replies;

use std::path::Path;

pub(crate) use catalog::{AttributeEdit, Change, Names, StoredFile};
pub(crate) use events::StoredEvent;
use rusqlite::types::{FromSqlError, Type};
use rusqlite::{Connection, Params, Row};
use serde_json::{Map, Value as Json};

use crate::{Error, Record, Result, Value};

/// The layout of the tables, kept in `PRAGMA user_version`.
const FORMAT: u32 = 1;
/// "KNDR", kept in `PRAGMA application_id`.
const APPLICATION: u32 = 0x4b4e_4452;

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DatabaseCorrupt | rusqlite::ErrorCode::NotADatabase) => {
                Self::Damaged(format!("the dataset's file is damaged: {error}"))
            }
            _ => Self::Storage(error.to_string()),
        }
    }
}

/// One connection to a dataset's file.
pub(crate) struct Store(Connection);

impl Store {
    /// Opens the file, and lays out its tables if it is new.
    pub fn open(path: &Path) -> Result<Self> {
        let store = Self(Connection::open(path)?);
        store.0.busy_timeout(std::time::Duration::from_secs(60))?;
        store.0.set_prepared_statement_cache_capacity(64);
        // FULL syncs the log at every commit, which is what makes an acknowledged write survive a power cut.
        store.0.execute_batch("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864")?;
        if store.is_empty()? {
            store.0.execute_batch("PRAGMA page_size = 16384; PRAGMA journal_mode = WAL")?;
            store.write(|| {
                if store.is_empty()? {
                    store.0.execute_batch(include_str!("tables.sql"))?;
                    store.0.pragma_update(None, "application_id", APPLICATION)?;
                    store.0.pragma_update(None, "user_version", FORMAT)?;
                }
                Ok(())
            })?;
        }
        let pragma = |name| store.0.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
        match (pragma("application_id")?, pragma("user_version")?) {
            (APPLICATION, FORMAT) => Ok(store),
            (APPLICATION, format) => Err(Error::Precondition(format!(
                "{} has format {format}, and this version of Kindred reads format {FORMAT}: upgrade Kindred",
                path.display()
            ))),
            _ => Err(Error::Precondition(format!("{} is not a Kindred dataset", path.display()))),
        }
    }

    fn is_empty(&self) -> Result<bool> {
        Ok(self.0.query_row("SELECT NOT EXISTS (SELECT 1 FROM sqlite_schema)", [], |row| row.get(0))?)
    }

    /// Runs `work` against one consistent state of the file.
    pub fn read<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.bracket(["BEGIN", "COMMIT", "ROLLBACK"], work)
    }

    /// Runs `work` as the file's only writer, and commits durably if it succeeds.
    pub fn write<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.bracket(["BEGIN IMMEDIATE", "COMMIT", "ROLLBACK"], work)
    }

    /// Within a write, undoes only `work` if it fails.
    pub fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.bracket(["SAVEPOINT attempt", "RELEASE attempt", "ROLLBACK TO attempt; RELEASE attempt"], work)
    }

    fn bracket<T>(&self, [begin, keep, undo]: [&str; 3], work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.execute(begin, [])?;
        let result = work().and_then(|value| self.execute(keep, []).map(|_| value));
        // Some failures, such as a full disk, have rolled the transaction back already.
        if result.is_err() && !self.0.is_autocommit() {
            self.0.execute_batch(undo)?;
        }
        result
    }

    fn execute(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(parameters)?)
    }

    fn select<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.0.prepare_cached(sql)?.query_map(parameters, read)?.collect::<rusqlite::Result<_>>()?)
    }

    fn select_one<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<T> {
        Ok(self.0.prepare_cached(sql)?.query_row(parameters, read)?)
    }
}

/// Reads a text column through `parse`.
fn parsed<T, E>(row: &Row<'_>, column: usize, parse: impl FnOnce(&str) -> Result<T, E>) -> rusqlite::Result<T>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let value = row.get_ref(column)?.as_str().and_then(|text| parse(text).map_err(FromSqlError::other));
    value.map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into()))
}

fn record_to_json(record: &Record) -> String {
    Json::Object(record.iter().map(|(name, value)| (name.clone(), value.to_json())).collect()).to_string()
}

fn record_from_json(text: &str) -> serde_json::Result<Record> {
    let fields: Map<String, Json> = serde_json::from_str(text)?;
    Ok(fields.into_iter().map(|(name, json)| (name, Value::from_json(&json))).collect())
}
