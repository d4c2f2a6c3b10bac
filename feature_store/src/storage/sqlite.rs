//! What is particular to SQLite.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use itertools::Itertools;
use rusqlite::types::ValueRef;
use rusqlite::{ErrorCode, Statement, params_from_iter};

use super::{Bracket, FORMAT, Lock, Parameter, Parameters, Row, TABLES, check_format, damaged};
use crate::{Error, Result};

pub const EXTENSION: &str = "sqlite";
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

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => damaged(error),
            Some(ErrorCode::DiskFull) => Self::full_disk(),
            Some(ErrorCode::DatabaseBusy) => {
                Self::Unavailable("another process has kept the dataset locked for a minute".into())
            }
            _ => Self::Storage(error.to_string()),
        }
    }
}

pub fn names(folder: &Path) -> Result<Vec<String>> {
    let name = |path: PathBuf| Some(path.file_name()?.to_str()?.strip_suffix(EXTENSION)?.strip_suffix('.')?.to_owned());
    Ok(std::fs::read_dir(folder)?.filter_map_ok(|entry| name(entry.path())).try_collect()?)
}

pub fn lock(path: &Path) -> Result<Lock> {
    let file =
        std::fs::File::options().create(true).truncate(false).write(true).open(path.with_added_extension("lock"))?;
    file.lock()?;
    Ok(Box::new(file))
}

pub fn make_room(path: &Path) -> Result<()> {
    let (started, log) = (Instant::now(), format!("{}-wal", path.display()));
    while std::fs::metadata(&log).is_ok_and(|log| log.len() > LOG_BYTES) {
        if started.elapsed() > PATIENCE {
            let cause = "another program is in the middle of reading the dataset, so its log cannot be emptied";
            return Err(Error::Unavailable(format!("{cause}; when that has ended, run the import again")));
        }
        if !Connection::open(path)?.empty_log(Duration::from_millis(20))? {
            std::thread::sleep(Duration::from_millis(100));
        }
    }
    Ok(())
}

pub struct Connection(rusqlite::Connection);

impl Connection {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = Self(rusqlite::Connection::open(path)?);
        let sqlite = &connection.0;
        sqlite.busy_timeout(2 * PATIENCE)?;
        sqlite.set_prepared_statement_cache_capacity(128);
        // FULL syncs the log at every commit, which is what makes an acknowledged write survive a power cut.
        sqlite
            .execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 67108864")?;
        let is_empty =
            || sqlite.query_row("SELECT NOT EXISTS (SELECT 1 FROM sqlite_schema)", [], |row| row.get::<_, bool>(0));
        if is_empty()? {
            // SQLite does not wait for the lock that changing the journal's mode takes.
            let _lock = lock(path)?;
            sqlite.execute_batch("PRAGMA page_size = 16384; PRAGMA journal_mode = WAL")?;
            let layout = format!(
                "{TABLES}{IMPRESSION_LOG}; PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT}"
            );
            connection
                .bracket(Bracket::Write, || Ok(if is_empty()? { sqlite.execute_batch(&layout) } else { Ok(()) }?))?;
        }
        let (pragma, name) = (
            |name| sqlite.pragma_query_value(None, name, |row| row.get::<_, u32>(0)),
            path.file_name().unwrap_or_default().display(),
        );
        if pragma("application_id")? != APPLICATION {
            return Err(Error::Precondition(format!("{name} is not a Kindred dataset")));
        }
        check_format(name, pragma("user_version")?).map(|()| connection)
    }

    /// The copy has no free pages, and so no trace of deleted rows.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        self.0.execute("VACUUM INTO ?1", [path.to_string_lossy()])?;
        Ok(rusqlite::Connection::open(path)?.execute_batch("PRAGMA journal_mode = WAL")?)
    }

    /// Reads every page.
    pub fn check(&self) -> Result<()> {
        let finding: String = self.0.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if finding == "ok" { Ok(()) } else { Err(damaged(finding)) }
    }

    pub(super) fn bracket<T>(&self, kind: Bracket, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let [begin, keep, undo] = match kind {
            Bracket::Read => ["BEGIN", "COMMIT", "ROLLBACK"],
            Bracket::Write => ["BEGIN IMMEDIATE", "COMMIT", "ROLLBACK"],
            Bracket::Attempt => ["SAVEPOINT attempt", "RELEASE attempt", "ROLLBACK TO attempt; RELEASE attempt"],
        };
        let run = |sql| Ok(self.0.prepare_cached(sql)?.execute([])?);
        run(begin)?;
        let result = work().and_then(|value| run(keep).map(|_| value));
        // Some failures, such as a full disk, have rolled the transaction back already.
        if result.is_err() && !self.0.is_autocommit() {
            self.0.execute_batch(undo)?;
        }
        result
    }

    /// Waits for nobody, and holds nobody up.
    pub fn checkpoint(&self) -> Result<()> {
        Ok(self.0.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?)
    }

    /// Holds up writers for as long as it waits for readers. Returns whether it could.
    fn empty_log(&self, patience: Duration) -> Result<bool> {
        self.0.busy_timeout(patience)?;
        let was_busy = self.0.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
        self.0.busy_timeout(2 * PATIENCE)?;
        Ok(!was_busy?)
    }

    /// Rewrites the file, because a page keeps scraps of rows that have moved, even with `secure_delete`.
    pub fn purge(&self) -> Result<()> {
        self.0.execute_batch("VACUUM")?;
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
        let mut statement = self.0.prepare_cached(sql)?;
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
        let mut statement = self.0.prepare_cached(sql)?;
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
        let mut statement = self.0.prepare_cached(&format!("INSERT INTO {table} VALUES (?,{values})"))?;
        statement.raw_bind_parameter(1, first as i64)?;
        bind(&mut statement, 2, head)?;
        statement.raw_execute()?;
        let columns = self.0.prepare_cached(&format!("SELECT * FROM {table}"))?.column_names().skip(1).join(",");
        let (bulk, tail) = rest.split_at(rest.len() - rest.len() % ROWS_PER_INSERT);
        for (rows, step) in [(bulk, ROWS_PER_INSERT), (tail, 1)].into_iter().filter(|(rows, _)| !rows.is_empty()) {
            let tuples = std::iter::repeat_n(format!("({values})"), step).join(",");
            // With OR FAIL, and no mention of the key, SQLite keeps no journal for each statement, which would be five
            // times the size of the rows. The caller's transaction undoes a failure.
            let mut statement =
                self.0.prepare_cached(&format!("INSERT OR FAIL INTO {table} ({columns}) VALUES {tuples}"))?;
            for rows in rows.chunks(step) {
                statement.clear_bindings();
                (1..).step_by(N).zip(rows).try_for_each(|(at, row)| bind(&mut statement, at, row))?;
                statement.raw_execute()?;
            }
        }
        Ok(())
    }
}
