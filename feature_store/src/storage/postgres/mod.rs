//! What is particular to PostgreSQL.

mod server;
mod tls;
mod url;

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use foldhash::HashMap;
use futures::future::{Either, select};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use rusqlite::types::ValueRef;
use server::{Link, Server};
use tokio_postgres::Statement;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use super::pool::{Loan, Pool, Reusable, WhenFull};
use super::{Bracket, FORMAT, Lock, Parameter, Parameters, Row, TABLES, damaged};
use crate::{Error, Result, Token};

/// For all the datasets of one process. PostgreSQL allows 100 by default, and several servers share those.
const CONNECTIONS: usize = 10;
const PREFIX: &str = "kindred_";
/// PostgreSQL cuts longer names short.
const NAME_BYTES: usize = 63;
const STATEMENTS_IN_FLIGHT: usize = 256;
const DIALECT: [(&str, &str); 4] =
    [(" INTEGER", " BIGINT"), (" REAL", " DOUBLE PRECISION"), (" BLOB", " BYTEA"), (" WITHOUT ROWID", "")];
const IMPRESSION_LOG: &str = r#"
CREATE VIEW impression_log AS
SELECT r.id AS request_id, r.time, r."user", r.placement, r.experiment, r.arm, r.model, r.version,
    i.id AS item, shown.position, shown.propensity
FROM replies r CROSS JOIN json_to_recordset(r.items::json) shown (item bigint, position bigint, propensity real)
JOIN items i ON i.idx = shown.item"#;
/// The timeout frees the other servers from one that freezes while it is the writer.
const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '60s';
    LOCK TABLE state IN EXCLUSIVE MODE";

const DATASETS: &str = "SELECT schemaname::text FROM pg_tables WHERE tablename = 'kindred_format'";

fn describe(error: &tokio_postgres::Error) -> String {
    std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).join(": ")
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let message = format!("PostgreSQL: {}", describe(&error));
        match error.code() {
            Some(&SqlState::DISK_FULL) => Self::full_disk(),
            Some(
                &(SqlState::UNDEFINED_TABLE
                | SqlState::UNDEFINED_COLUMN
                | SqlState::DATA_CORRUPTED
                | SqlState::INDEX_CORRUPTED),
            ) => damaged(message),
            // A standby that has not been promoted yet.
            Some(&SqlState::READ_ONLY_SQL_TRANSACTION) | None => Self::Unavailable(message),
            // These classes are a lost connection, a lack of resources and a shutdown.
            Some(state) if ["08", "53", "57"].iter().any(|class| state.code().starts_with(class)) => {
                Self::Unavailable(message)
            }
            Some(_) => Self::Storage(message),
        }
    }
}

/// A database, and this process's connections to it.
#[derive(Clone)]
pub struct Postgres {
    server: Arc<Server>,
    pool: Arc<Pool<Connection>>,
}

impl Postgres {
    /// Connects to nothing yet. An error never repeats the URL, which may hold a password.
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self { server: Arc::new(Server::new(url)?), pool: Pool::new(CONNECTIONS) })
    }

    fn usable(&self, idle: Option<Connection>) -> Result<Connection> {
        idle.filter(Connection::is_reusable).map_or_else(|| Connection::open(&self.server), Ok)
    }

    pub(super) fn borrow(&self, name: &str, when_full: WhenFull) -> Result<Loan<Connection>> {
        if PREFIX.len() + name.len() > NAME_BYTES {
            return Err(Error::invalid(
                "dataset",
                format!("in PostgreSQL, the limit is {} letters", NAME_BYTES - PREFIX.len()),
            ));
        }
        let schema = format!("\"{PREFIX}{}\"", name.replace('"', "\"\""));
        let prepare = |idle| {
            let mut connection = self.usable(idle)?;
            if connection.schema != schema {
                // PostgreSQL parses a prepared statement again when the search path has changed.
                connection.run(&format!("SET search_path = {schema}"))?;
                connection.schema.clone_from(&schema);
            }
            Ok(connection)
        };
        self.pool.borrow(when_full, |idle| idle.schema == schema, prepare)
    }

    pub(super) fn names(&self) -> Result<Vec<String>> {
        let (connection, mut names) =
            (self.pool.borrow(WhenFull::Wait, |_| true, |idle| self.usable(idle))?, Vec::new());
        connection.for_each(DATASETS, &[], |row| {
            names.extend(row.get::<String>(0)?.strip_prefix(PREFIX).map(String::from));
            Ok(())
        })?;
        Ok(names)
    }

    pub(super) fn has(&self, name: &str) -> Result<bool> {
        Ok(self.names()?.iter().any(|known| known == name))
    }

    /// Held by a connection of its own.
    pub(super) fn lock(&self, name: &str) -> Result<Lock> {
        let connection = Connection::open(&self.server)?;
        connection.run(&format!("SELECT pg_advisory_lock({})", Token::of(PREFIX).with(Token::of(name)).0 as i64))?;
        Ok(Box::new(connection))
    }
}

#[derive(Debug)]
struct Bound<'a>(ValueRef<'a>);

impl ToSql for Bound<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self.0 {
            ValueRef::Null => Ok(IsNull::Yes),
            ValueRef::Integer(flag) if *kind == Type::BOOL => (flag != 0).to_sql(kind, out),
            ValueRef::Integer(number) => number.to_sql_checked(kind, out),
            ValueRef::Real(number) => number.to_sql_checked(kind, out),
            // Text cannot hold a NUL. No id has one, but an error's message might.
            ValueRef::Text(text) => String::from_utf8_lossy(text).replace('\0', "\u{fffd}").to_sql_checked(kind, out),
            ValueRef::Blob(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

pub(super) fn cell(row: &tokio_postgres::Row, column: usize) -> Result<ValueRef<'_>> {
    let value = match *row.columns()[column].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(column)?.map(ValueRef::Integer),
        Type::BOOL => row.try_get::<_, Option<bool>>(column)?.map(|flag| ValueRef::Integer(flag.into())),
        Type::FLOAT8 => row.try_get::<_, Option<f64>>(column)?.map(ValueRef::Real),
        Type::BYTEA => row.try_get::<_, Option<&[u8]>>(column)?.map(ValueRef::Blob),
        _ => row.try_get::<_, Option<&str>>(column)?.map(ValueRef::from),
    };
    Ok(value.unwrap_or(ValueRef::Null))
}

pub struct Connection {
    server: Arc<Server>,
    link: Link,
    opened: Instant,
    /// The id of the database's process that serves it.
    backend: i32,
    /// Quoted. Empty until it is lent for a dataset.
    pub schema: String,
    statements: RefCell<HashMap<String, Statement>>,
    open_brackets: Cell<u32>,
    is_lost: Cell<bool>,
}

impl Reusable for Connection {
    fn is_reusable(&self) -> bool {
        let is_alive = !self.is_lost.get() && !self.link.client.is_closed();
        is_alive && self.open_brackets.get() == 0 && !self.server.has_timed_out_since(self.opened)
    }
}

impl Connection {
    fn open(server: &Arc<Server>) -> Result<Self> {
        let mut connection = Self {
            server: server.clone(),
            link: server.block_on(server.connect())?,
            opened: Instant::now(),
            backend: 0,
            schema: String::new(),
            statements: RefCell::default(),
            open_brackets: Cell::new(0),
            is_lost: Cell::new(false),
        };
        let backend = connection.wait(connection.link.client.query_typed_one("SELECT pg_backend_pid()", &[]))?;
        connection.backend = backend.try_get(0)?;
        Ok(connection)
    }

    /// Blocks for as long as the database is working on it.
    fn wait<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let result = match self.server.block_on(select(pin!(work), pin!(self.server.give_up_on(self.backend)))) {
            Either::Left((result, _)) => result.map_err(Error::from),
            Either::Right((error, _)) => Err(error),
        };
        if let Err(Error::Unavailable(_)) = result {
            self.link.socket.abort();
            self.is_lost.set(true);
        }
        result
    }

    fn run(&self, sql: &str) -> Result<()> {
        self.wait(self.link.client.batch_execute(sql))
    }

    /// Statements that are written for SQLite's types.
    pub fn run_script(&self, sql: &str) -> Result<()> {
        self.run(&DIALECT.iter().fold(sql.to_owned(), |sql, (theirs, ours)| sql.replace(theirs, ours)))
    }

    /// Drops what is left of an earlier dataset. Other tables in the schema, and its grants, stay.
    pub fn lay_out(&self) -> Result<()> {
        let tables = TABLES.split("CREATE TABLE ").skip(1).filter_map(|rest| rest.split(' ').next()).join(", ");
        self.run(&format!("CREATE SCHEMA IF NOT EXISTS {}", self.schema))?;
        self.run(&format!("DROP TABLE IF EXISTS kindred_format, {tables} CASCADE"))?;
        self.run_script(TABLES)?;
        self.run(&format!("{IMPRESSION_LOG}; CREATE TABLE kindred_format AS SELECT {FORMAT}::bigint AS format"))
    }

    fn prepare(&self, sql: &str) -> Result<Statement> {
        let mut statements = self.statements.borrow_mut();
        if !statements.contains_key(sql) {
            statements.insert(sql.into(), self.wait(self.link.client.prepare(&sql.replace('?', "$")))?);
        }
        Ok(statements[sql].clone())
    }

    pub(super) fn bracket<T>(&self, kind: Bracket, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let [begin, keep, undo] = match kind {
            Bracket::Read => ["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "COMMIT", "ROLLBACK"],
            Bracket::Write => [BEGIN_WRITE, "COMMIT", "ROLLBACK"],
            Bracket::Create => ["BEGIN", "COMMIT", "ROLLBACK"],
            Bracket::Attempt => ["SAVEPOINT attempt", "RELEASE attempt", "ROLLBACK TO attempt; RELEASE attempt"],
        };
        self.open_brackets.update(|count| count + 1);
        let result = self.run(begin).and_then(|()| work()).and_then(|value| self.run(keep).map(|()| value));
        if result.is_err() && !self.is_lost.get() {
            self.run(undo)?;
        }
        self.open_brackets.update(|count| count - 1);
        result
    }

    pub fn execute_each<P: Parameter, S: AsRef<[P]>>(
        &self,
        sql: &str,
        sets: impl IntoIterator<Item = S>,
    ) -> Result<Vec<usize>> {
        let statement = self.prepare(sql)?;
        let execute = async |set: S| {
            Ok(self.link.client.execute_raw(&statement, set.as_ref().iter().map(|one| Bound(one.value()))).await?
                as usize)
        };
        self.wait(futures::stream::iter(sets).map(&execute).buffered(STATEMENTS_IN_FLIGHT).try_collect())
    }

    pub(super) fn for_each(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
        mut visit: impl FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let statement = self.prepare(sql)?;
        let mut rows =
            pin!(self.wait(self.link.client.query_raw(&statement, parameters.iter().map(|one| Bound(one.value()))))?);
        while let Some(row) = self.wait(rows.try_next())? {
            visit(&Row::Postgres(&row))?;
        }
        Ok(())
    }

    pub fn insert_all<'a, const N: usize>(
        &self,
        table: &str,
        first: usize,
        rows: impl Iterator<Item = [ValueRef<'a>; N]>,
    ) -> Result<()> {
        let types = self
            .prepare(&format!("SELECT * FROM {table}"))?
            .columns()
            .iter()
            .map(|column| column.type_().clone())
            .collect_vec();
        let copy = self.prepare(&format!("COPY {table} FROM STDIN BINARY"))?;
        self.wait(async {
            let mut writer = pin!(BinaryCopyInWriter::new(self.link.client.copy_in(&copy).await?, &types));
            for (key, cells) in (first as i64..).zip(rows) {
                writer
                    .as_mut()
                    .write_raw([ValueRef::Integer(key)].into_iter().chain(cells).map(Bound).collect_vec())
                    .await?;
            }
            writer.finish().await.map(drop)
        })
    }
}
