//! Backups. Whatever the back end, one is a SQLite file that is a dataset itself, followed by a checksum.
//!
//! While one is made or received it is in a temporary file without a name, so that a process that is killed leaves no copy.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use rusqlite::types::Value as Owned;
use xxhash_rust::xxh3::Xxh3;

use super::sqlite::header::{Journal, set_journal};
use super::{Change, Location, Store, sqlite};
use crate::{Error, Result, Time};

/// Each with its number of columns. The sequence of changes stays with its own dataset.
const COPIED: [(&str, usize); 18] = [
    ("state", 3),
    ("users", 2),
    ("items", 2),
    ("groups", 2),
    ("types", 2),
    ("contexts", 2),
    ("events", 9),
    ("event_blocks", 3),
    ("attribute_edits", 7),
    ("merged_guests", 2),
    ("untimed_files", 5),
    ("untimed_parts", 3),
    ("model_names", 3),
    ("models", 5),
    ("model_chunks", 5),
    ("jobs", 12),
    ("documents", 3),
    ("replies", 16),
];
const ROWS_AT_A_TIME: usize = 4_096;
/// A SQLite file is a whole number of pages, whose size is a multiple of this. SQLite ignores what follows them.
const SMALLEST_PAGE: u64 = 512;

/// The XXH3-128 hash of a file's first `length` bytes. Leaves the file's position after them.
fn checksum(file: &mut File, length: u64) -> std::io::Result<[u8; 16]> {
    let mut hasher = Xxh3::new();
    file.rewind()?;
    std::io::copy(&mut std::io::BufReader::with_capacity(1 << 20, file.take(length)), &mut hasher)?;
    Ok(hasher.digest128().to_le_bytes())
}

/// A backup that is being written or received.
pub struct Spool {
    file: File,
    connection: sqlite::Connection,
}

impl Spool {
    pub fn new() -> Result<Self> {
        // SQLite needs the name only to open the file.
        let (file, name) = tempfile::NamedTempFile::new()?.into_parts();
        Ok(Self { file, connection: sqlite::Connection::unread(&name)? })
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.file.write_all(bytes)?)
    }

    /// Reads all that was received, and refuses it if any of it is damaged.
    pub fn finish(self) -> Result<Backup> {
        let checked = self.check().map(|store| Backup(Arc::new(Mutex::new(store))));
        checked.map_err(|error| if let Error::Exhausted(_) = error { error } else { Error::invalid("backup", error) })
    }

    fn check(mut self) -> Result<Store> {
        let length = self.file.stream_position()?;
        let pages = length - length % SMALLEST_PAGE;
        if length == 0 {
            return Err(Error::Damaged("is empty".into()));
        }
        // A copy of a dataset's own file has no checksum, and neither has a backup of format 1.
        if pages < length {
            let (expected, mut found) = (checksum(&mut self.file, pages)?, Vec::new());
            self.file.read_to_end(&mut found)?;
            if found != expected {
                return Err(Error::Damaged("is damaged or cut short, or is no backup: its checksum is wrong".into()));
            }
        }
        set_journal(&mut self.file, Journal::Rollback)?;
        self.connection.skip_journal()?;
        self.connection.check_application()?;
        self.connection.check_pages()?;
        let store = Store::from(self.connection);
        store.migrate()?;
        store.check_indices().map(|()| store)
    }
}

/// A backup that has been checked, in the current format.
#[derive(Clone)]
pub struct Backup(Arc<Mutex<Store>>);

impl Location {
    /// One consistent state, to be read from its start. It has no free pages, and so no trace of deleted rows.
    pub(crate) fn back_up(&self) -> Result<File> {
        let Spool { mut file, connection } = Spool::new()?;
        connection.skip_journal()?;
        // Borrowed in either case, since that refuses a file that is empty or gone.
        let source = self.store()?;
        let attached = if let Self::File(path) = self { Some(connection.attach_source(path)?) } else { None };
        let copy = Store::from(connection);
        // Not a write of the usual kind, which would take the source's write lock too.
        copy.read(|| {
            copy.lay_out()?;
            match attached {
                Some(schema) => COPIED.into_iter().try_for_each(|(table, _)| {
                    copy.run_script(&format!(
                        "DELETE FROM main.{table}; INSERT INTO main.{table} SELECT * FROM {schema}.{table}"
                    ))
                }),
                None => copy.copy_from(&source),
            }?;
            copy.log(Change::Restored, Time::now())
        })?;
        set_journal(&mut file, Journal::WriteAhead)?;
        let length = file.seek(SeekFrom::End(0))?;
        let checksum = checksum(&mut file, length)?;
        file.write_all(&checksum)?;
        file.rewind()?;
        Ok(file)
    }

    /// Puts a backup in the place of a dataset that is too damaged to be written to.
    pub fn restore_over_damage(&self, backup: &Backup) -> Result<()> {
        let _alone = self.lock()?;
        self.create(|store| store.restore(backup, Time::now()))
    }
}

impl Store {
    /// Replaces everything with what a backup has. Call it within a write.
    pub fn restore(&self, backup: &Backup, now: Time) -> Result<()> {
        self.copy_from(&backup.0.lock())?;
        self.log(Change::Restored, now).map(drop)
    }

    fn copy_from(&self, source: &Store) -> Result<()> {
        source.read(|| {
            COPIED.into_iter().try_for_each(|(table, width)| {
                let insert = format!("INSERT INTO {table} VALUES ({})", (1..=width).map(|n| format!("?{n}")).join(","));
                let (mut rows, most) = (Vec::new(), if table == "model_chunks" { 1 } else { ROWS_AT_A_TIME });
                self.execute(&format!("DELETE FROM {table}"), &[])?;
                source.for_each(&format!("SELECT * FROM {table}"), &[], |row| {
                    rows.push((0..width).map(|column| row.get(column)).collect::<Result<Vec<Owned>>>()?);
                    if rows.len() == most { self.execute_each(&insert, rows.drain(..)).map(drop) } else { Ok(()) }
                })?;
                self.execute_each(&insert, rows).map(drop)
            })
        })
    }

    /// Reads the whole of a file, and fails if any of it is damaged.
    pub fn check_pages(&self) -> Result<()> {
        if let Self::Sqlite(connection) = self { connection.check_pages() } else { Ok(()) }
    }
}
