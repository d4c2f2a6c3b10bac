//! What is particular to SQLite.

pub mod files;
pub mod header;

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use files::FileId;
use itertools::Itertools;
use rusqlite::types::ValueRef;
use rusqlite::{ErrorCode, OpenFlags, Statement, ffi, params_from_iter};

use super::pool::{Loan, Pool, Reusable, WhenFull};
use super::{Bracket, FORMAT, Parameter, Parameters, Row, TABLES, damaged};
use crate::{Error, Result};

/// For all the datasets of one process. Each takes up to three of its descriptors, of which there may be only 1,024.
const CONNECTIONS: usize = 48;
/// "KNDR", kept in `PRAGMA application_id`.
const APPLICATION: u32 = 0x4b4e_4452;
/// Rows in one INSERT. Starting a statement costs several times what one row does.
const ROWS_PER_INSERT: usize = 128;
/// Bulk writes wait while the log is longer than this.
const LOG_BYTES: u64 = 128 << 20;
const PATIENCE: Duration = Duration::from_secs(30);
const IMPRESSION_LOG: &str = r#"
CREATE VIEW impression_log AS
SELECT r.id AS request_id, r.time, r."user", r.placement, r.experiment, r.arm, r.model, r.version,
    i.id AS item, shown.value ->> 'position' AS position, shown.value ->> 'propensity' AS propensity
FROM replies r, json_each(r.items) shown JOIN items i ON i.idx = shown.value ->> 'item'"#;

static POOL: LazyLock<Arc<Pool<Connection>>> = LazyLock::new(|| Pool::new(CONNECTIONS));

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let Some(failure) = error.sqlite_error() else { return Self::Storage(error.to_string()) };
        match (failure.code, failure.extended_code.get()) {
            (ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase, _) => damaged(error),
            (ErrorCode::DiskFull, _) | (_, ffi::SQLITE_IOERR_SHMOPEN | ffi::SQLITE_IOERR_SHMSIZE) => Self::full_disk(),
            (ErrorCode::DatabaseBusy, _) => {
                Self::Unavailable("another process has kept the dataset locked for a minute".into())
            }
            // SQLite reports a quota, or a limit on the size of files, as it does a fault of the disk.
            (ErrorCode::SystemIoFailure, _) => {
                Self::Storage(format!("{error}: the disk is failing, or is out of space"))
            }
            _ => Self::Storage(error.to_string()),
        }
    }
}

pub fn borrow(path: &Path, when_full: WhenFull) -> Result<Loan<Connection>> {
    let file = FileId::of(path)?;
    let suits = |idle: &Connection| idle.path == path && idle.file == Some(file);
    POOL.borrow(when_full, suits, |idle| idle.filter(suits).map_or_else(|| Connection::open(path, file), Ok))
}

pub fn close(path: &Path) {
    POOL.close(|idle| idle.path == path);
}

pub fn make_room(path: &Path) -> Result<()> {
    let started = Instant::now();
    while files::log_bytes(path) > LOG_BYTES {
        if started.elapsed() > PATIENCE {
            let cause = "another program is in the middle of reading the dataset, so its log cannot be emptied";
            return Err(Error::Unavailable(format!("{cause}; when that has ended, run the import again")));
        }
        if !borrow(path, WhenFull::Wait)?.empty_log(Duration::from_millis(20))? {
            std::thread::sleep(Duration::from_millis(100));
        }
    }
    Ok(())
}

pub struct Connection {
    sqlite: rusqlite::Connection,
    pub path: PathBuf,
    /// `None` for one that is in no pool.
    file: Option<FileId>,
    /// Opened to read alone, because the disk was full.
    lacks_room: bool,
    has_failed: Cell<bool>,
}

impl Reusable for Connection {
    fn is_reusable(&self) -> bool {
        !self.lacks_room && !self.has_failed.get() && self.sqlite.is_autocommit()
    }
}

impl Connection {
    /// Opens a file that exists, and reads none of it yet.
    pub fn unread(path: &Path) -> Result<Self> {
        Self::with_flags(path, path, OpenFlags::SQLITE_OPEN_READ_WRITE)
    }

    fn with_flags(path: &Path, name: &Path, flags: OpenFlags) -> Result<Self> {
        let sqlite = rusqlite::Connection::open_with_flags(name, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        sqlite.busy_timeout(2 * PATIENCE)?;
        sqlite.set_prepared_statement_cache_capacity(128);
        Ok(Self { sqlite, path: path.into(), file: None, lacks_room: false, has_failed: Cell::new(false) })
    }

    fn open(path: &Path, file: FileId) -> Result<Self> {
        let writable = Self::unread(path).and_then(|connection| {
            // FULL syncs the log at every commit, which is what makes an acknowledged write survive a power cut.
            let settings = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 67108864";
            connection.sqlite.execute_batch(settings)?;
            connection.check_application().map(|()| connection)
        });
        match writable {
            Err(Error::Exhausted(_)) => Self::open_without_room(path),
            other => other.map(|connection| Self { file: Some(file), ..connection }),
        }
    }

    /// Reading needs an index of the log, which is a file of 32 KiB. With `readonly_shm`, SQLite builds it in memory.
    fn open_without_room(path: &Path) -> Result<Self> {
        let name =
            percent_encoding::percent_encode(path.as_os_str().as_encoded_bytes(), percent_encoding::NON_ALPHANUMERIC);
        let (name, flags) =
            (format!("file:{name}?readonly_shm=1"), OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI);
        let connection = Self { lacks_room: true, ..Self::with_flags(path, name.as_ref(), flags)? };
        connection.check_application().map(|()| connection).map_err(|_| Error::full_disk())
    }

    /// For an empty file that is thrown away if anything fails.
    pub fn draft(path: &Path) -> Result<Self> {
        let connection = Self::unread(path)?;
        connection.skip_journal().map(|()| connection)
    }

    pub fn skip_journal(&self) -> Result<()> {
        self.run_script("PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
    }

    pub fn run_script(&self, sql: &str) -> Result<()> {
        Ok(self.sqlite.execute_batch(sql)?)
    }

    pub fn lay_out(&self) -> Result<()> {
        self.run_script(&format!(
            "{TABLES}{IMPRESSION_LOG}; PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT}"
        ))
    }

    /// Makes another dataset's tables readable here, and returns the name of their schema.
    pub fn attach_source(&self, path: &Path) -> Result<&'static str> {
        self.sqlite.execute("ATTACH ?1 AS source", [path.to_string_lossy()])?;
        Ok("source")
    }

    pub fn check_application(&self) -> Result<()> {
        let application: i64 = self.sqlite.pragma_query_value(None, "application_id", |row| row.get(0))?;
        let name = self.path.file_name().filter(|_| self.path.extension() == Some(files::EXTENSION.as_ref()));
        let foreign = || damaged(format_args!("{} is not a Kindred dataset", name.unwrap_or("it".as_ref()).display()));
        (application == i64::from(APPLICATION)).ok_or_else(foreign)
    }

    /// Reads every page.
    pub fn check_pages(&self) -> Result<()> {
        let finding: String = self.sqlite.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        (finding == "ok").ok_or_else(|| damaged(&finding))
    }

    pub(super) fn bracket<T>(&self, kind: Bracket, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let [begin, keep, undo] = match kind {
            Bracket::Read => ["BEGIN", "COMMIT", "ROLLBACK"],
            _ if self.lacks_room => return Err(Error::full_disk()),
            Bracket::Write | Bracket::Create => ["BEGIN IMMEDIATE", "COMMIT", "ROLLBACK"],
            Bracket::Attempt => ["SAVEPOINT attempt", "RELEASE attempt", "ROLLBACK TO attempt; RELEASE attempt"],
        };
        let run = |sql| Ok(self.sqlite.prepare_cached(sql)?.execute([])?);
        // One that was opened beside a connection that lacked room shares its index, and can never write.
        run(begin).inspect_err(|_| self.has_failed.set(true))?;
        let result = work().and_then(|value| run(keep).map(|_| value));
        // Some failures, such as a full disk, have rolled the transaction back already.
        if result.is_err() && !self.sqlite.is_autocommit() {
            self.sqlite.execute_batch(undo)?;
        }
        result
    }

    /// Waits for nobody, and holds nobody up.
    pub fn checkpoint(&self) -> Result<()> {
        Ok(self.sqlite.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?)
    }

    /// Holds up writers for as long as it waits for readers. Returns whether it could.
    fn empty_log(&self, patience: Duration) -> Result<bool> {
        self.sqlite.busy_timeout(patience)?;
        let was_busy = self.sqlite.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
        self.sqlite.busy_timeout(2 * PATIENCE)?;
        Ok(!was_busy?)
    }

    /// Rewrites the file, because a page keeps scraps of rows that have moved, even with `secure_delete`.
    pub fn purge(&self) -> Result<()> {
        self.sqlite.execute_batch("VACUUM")?;
        let started = Instant::now();
        while !self.empty_log(Duration::from_millis(200))? {
            if started.elapsed() > PATIENCE {
                let cause = "it is erased, but another program is reading the dataset and so holds old pages";
                return Err(Error::Unavailable(format!("{cause}; when that has ended, erase it again")));
            }
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    pub fn execute_each<P: Parameter>(
        &self,
        sql: &str,
        sets: impl IntoIterator<Item = impl AsRef<[P]>>,
    ) -> Result<Vec<usize>> {
        let mut statement = self.sqlite.prepare_cached(sql)?;
        Ok(sets
            .into_iter()
            .map(|set| statement.execute(params_from_iter(set.as_ref().iter().map(P::value))))
            .try_collect()?)
    }

    pub(super) fn for_each(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
        mut visit: impl FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.sqlite.prepare_cached(sql)?;
        let mut rows = statement.query(params_from_iter(parameters.iter().map(Parameter::value)))?;
        while let Some(row) = rows.next()? {
            visit(&Row::Sqlite(row))?;
        }
        Ok(())
    }

    pub fn insert_all<'a, T, const N: usize>(
        &self,
        table: &str,
        first: usize,
        (head, rest): (&'a T, &'a [T]),
        cells: impl Fn(&'a T) -> [ValueRef<'a>; N],
    ) -> Result<()> {
        let bind = |statement: &mut Statement<'_>, at: usize, row: &'a T| {
            let mut present = (at..).zip(cells(row)).filter(|(_, cell)| !matches!(cell, ValueRef::Null));
            present.try_for_each(|(at, cell)| statement.raw_bind_parameter(at, cell))
        };
        let values = ["?"; N].join(",");
        // Only the first row names its key: SQLite numbers the others on from it, without a search.
        let mut statement = self.sqlite.prepare_cached(&format!("INSERT INTO {table} VALUES (?,{values})"))?;
        statement.raw_bind_parameter(1, first as i64)?;
        bind(&mut statement, 2, head)?;
        statement.raw_execute()?;
        let columns = self.sqlite.prepare_cached(&format!("SELECT * FROM {table}"))?.column_names().skip(1).join(",");
        let (bulk, tail) = rest.split_at(rest.len() - rest.len() % ROWS_PER_INSERT);
        for (rows, step) in [(bulk, ROWS_PER_INSERT), (tail, 1)].into_iter().filter(|(rows, _)| !rows.is_empty()) {
            let tuples = std::iter::repeat_n(format!("({values})"), step).join(",");
            // With OR FAIL, and no mention of the key, SQLite keeps no journal for each statement, which would be five
            // times the size of the rows. The caller's transaction undoes a failure.
            let mut statement =
                self.sqlite.prepare_cached(&format!("INSERT OR FAIL INTO {table} ({columns}) VALUES {tuples}"))?;
            for rows in rows.chunks(step) {
                statement.clear_bindings();
                (1..).step_by(N).zip(rows).try_for_each(|(at, row)| bind(&mut statement, at, row))?;
                statement.raw_execute()?;
            }
        }
        Ok(())
    }
}
