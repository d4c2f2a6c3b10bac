//! What is particular to PostgreSQL. A connection that is lost is made again by the next call outside a transaction.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::BytesMut;
use foldhash::HashMap;
use futures::executor::block_on;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use rusqlite::types::ValueRef;
use tokio::runtime::Runtime;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Bracket, FORMAT, Lock, Parameter, Parameters, Row, TABLES, check_format};
use crate::{Error, Result, Token};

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

/// Drives the sockets, so that the callers, which block, need no runtime of their own.
static SOCKETS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_name("kindred-postgres").enable_all().build()
});

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let message = format!("PostgreSQL: {}", causes.format(": "));
        match error.code() {
            Some(&SqlState::DISK_FULL) => Self::full_disk(),
            // These classes are a lost connection, a lack of resources and a shutdown.
            Some(state) if !["08", "53", "57"].iter().any(|class| state.code().starts_with(class)) => {
                Self::Storage(message)
            }
            _ => Self::Unavailable(message),
        }
    }
}

/// A database, with what it takes to connect to it.
#[derive(Clone)]
pub struct Postgres(Arc<(Config, MakeRustlsConnect)>);

impl Postgres {
    /// An error never repeats the URL, which may hold a password.
    pub fn new(url: &str) -> Result<Self> {
        let unreadable =
            |_| Error::invalid("store", "is not a URL such as postgres://user:password@host/database?sslmode=require");
        let mut config: Config = url.parse().map_err(unreadable)?;
        let wait = config.get_connect_timeout().copied().unwrap_or(Duration::from_secs(5));
        config.connect_timeout(wait).keepalives_idle(Duration::from_secs(10)).tcp_user_timeout(Duration::from_secs(30));
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds several times faster than aws-lc"
        )]
        let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().map_err(|error| Error::Storage(error.to_string()))?;
        let tls = MakeRustlsConnect::new(tls.with_root_certificates(roots).with_no_client_auth());
        Ok(Self(Arc::new((config, tls))))
    }

    fn connect(&self) -> Result<Client> {
        let (sockets, database) =
            (SOCKETS.as_ref().map_err(|error| Error::Storage(error.to_string()))?, self.0.clone());
        let connected = sockets.spawn(async move {
            let (client, socket) = database.0.connect(database.1.clone()).await?;
            tokio::spawn(socket);
            Ok(client)
        });
        block_on(connected).map_err(|error| Error::Storage(error.to_string()))?
    }

    pub(super) fn names(&self) -> Result<Vec<String>> {
        let rows = block_on(
            self.connect()?.query("SELECT schemaname::text FROM pg_tables WHERE tablename = 'kindred_format'", &[]),
        )?;
        Ok(rows.iter().filter_map(|row| Some(row.try_get::<_, &str>(0).ok()?.strip_prefix(PREFIX)?.into())).collect())
    }

    /// Held by a connection of its own.
    pub(super) fn lock(&self, name: &str) -> Result<Lock> {
        let client = self.connect()?;
        block_on(
            client.execute("SELECT pg_advisory_lock($1)", &[&(Token::of(PREFIX).with(Token::of(name)).0 as i64)]),
        )?;
        Ok(Box::new(client))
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

struct Session {
    client: Client,
    statements: parking_lot::Mutex<HashMap<String, Statement>>,
}

impl Session {
    fn open(database: &Postgres, schema: &str) -> Result<Arc<Self>> {
        let client = database.connect()?;
        block_on(client.batch_execute(&format!("SET search_path = {schema}")))?;
        Ok(Arc::new(Self { client, statements: Default::default() }))
    }

    fn run(&self, sql: &str) -> Result<()> {
        Ok(block_on(self.client.batch_execute(sql))?)
    }

    fn prepare(&self, sql: &str) -> Result<Statement> {
        let mut statements = self.statements.lock();
        if !statements.contains_key(sql) {
            statements.insert(sql.into(), block_on(self.client.prepare(&sql.replace('?', "$")))?);
        }
        Ok(statements[sql].clone())
    }
}

pub struct Connection {
    database: Postgres,
    /// Quoted.
    schema: String,
    session: RefCell<Arc<Session>>,
    /// A transaction must fail with its connection, and not go on in a new one.
    open_brackets: Cell<u32>,
}

impl Connection {
    pub fn open(database: &Postgres, name: &str) -> Result<Self> {
        if PREFIX.len() + name.len() > NAME_BYTES {
            return Err(Error::invalid(
                "dataset",
                format!("in PostgreSQL, the limit is {} letters", NAME_BYTES - PREFIX.len()),
            ));
        }
        let schema = format!("\"{PREFIX}{}\"", name.replace('"', "\"\""));
        let session = Session::open(database, &schema)?;
        let exists = || {
            let sql = "SELECT 1 FROM pg_tables WHERE schemaname::text = $1 AND tablename = 'kindred_format'";
            Ok::<_, Error>(block_on(session.client.query_opt(sql, &[&format!("{PREFIX}{name}")]))?.is_some())
        };
        if !exists()? {
            let _lock = database.lock(name)?;
            if !exists()? {
                let tables = DIALECT.iter().fold(TABLES.to_owned(), |sql, (theirs, ours)| sql.replace(theirs, ours));
                let mark = format!("CREATE TABLE kindred_format AS SELECT {FORMAT}::bigint AS format");
                // Several statements in one message are one transaction.
                session.run(&format!("CREATE SCHEMA IF NOT EXISTS {schema}; {tables}{IMPRESSION_LOG}; {mark}"))?;
            }
        }
        let format: i64 = block_on(session.client.query_one("SELECT format FROM kindred_format", &[]))?.try_get(0)?;
        check_format(format_args!("schema {schema}"), format as u32)?;
        Ok(Self { database: database.clone(), schema, session: session.into(), open_brackets: Cell::new(0) })
    }

    fn session(&self) -> Result<Arc<Session>> {
        if self.open_brackets.get() == 0 && self.session.borrow().client.is_closed() {
            self.session.replace(Session::open(&self.database, &self.schema)?);
        }
        Ok(self.session.borrow().clone())
    }

    pub(super) fn bracket<T>(&self, kind: Bracket, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let [begin, keep, undo] = match kind {
            Bracket::Read => ["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "COMMIT", "ROLLBACK"],
            Bracket::Write => [BEGIN_WRITE, "COMMIT", "ROLLBACK"],
            Bracket::Attempt => ["SAVEPOINT attempt", "RELEASE attempt", "ROLLBACK TO attempt; RELEASE attempt"],
        };
        let session = self.session()?;
        self.open_brackets.update(|count| count + 1);
        let result = session.run(begin).and_then(|()| work()).and_then(|value| session.run(keep).map(|()| value));
        self.open_brackets.update(|count| count - 1);
        if result.is_err() && !session.client.is_closed() {
            session.run(undo)?;
        }
        result
    }

    pub fn execute_each<P: Parameter, S: AsRef<[P]>>(
        &self,
        sql: &str,
        sets: impl IntoIterator<Item = S>,
    ) -> Result<Vec<usize>> {
        let session = self.session()?;
        let statement = session.prepare(sql)?;
        let execute = async |set: S| {
            Ok(session.client.execute_raw(&statement, set.as_ref().iter().map(|one| Bound(one.value()))).await?
                as usize)
        };
        block_on(futures::stream::iter(sets).map(&execute).buffered(STATEMENTS_IN_FLIGHT).try_collect())
    }

    pub(super) fn for_each(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
        mut visit: impl FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let session = self.session()?;
        let statement = session.prepare(sql)?;
        let mut rows =
            pin!(block_on(session.client.query_raw(&statement, parameters.iter().map(|one| Bound(one.value()))))?);
        while let Some(row) = block_on(rows.try_next())? {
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
        let session = self.session()?;
        let types = session
            .prepare(&format!("SELECT * FROM {table}"))?
            .columns()
            .iter()
            .map(|column| column.type_().clone())
            .collect_vec();
        let copy = session.prepare(&format!("COPY {table} FROM STDIN BINARY"))?;
        block_on(async {
            let mut writer = pin!(BinaryCopyInWriter::new(session.client.copy_in(&copy).await?, &types));
            for (key, cells) in (first as i64..).zip(rows) {
                writer
                    .as_mut()
                    .write_raw([ValueRef::Integer(key)].into_iter().chain(cells).map(Bound).collect_vec())
                    .await?;
            }
            Ok(writer.finish().await.map(drop)?)
        })
    }
}
