//! Copying a whole dataset, within one back end or between the two.

use itertools::Itertools;
use rusqlite::types::Value as Owned;

use super::Store;
use crate::Result;

/// Each with its number of columns. The sequence of changes stays with its own dataset.
const COPIED: [(&str, usize); 17] = [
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
    ("untimed_files", 4),
    ("model_names", 3),
    ("models", 5),
    ("model_chunks", 5),
    ("jobs", 12),
    ("documents", 3),
    ("replies", 16),
];
const ROWS_AT_A_TIME: usize = 4_096;

impl Store {
    /// Writes one consistent state to a new file.
    pub fn copy_to(&self, path: &std::path::Path) -> Result<()> {
        if let Self::Sqlite(connection) = self {
            return connection.copy_to(path);
        }
        let copy = Self::open(&super::Location::File(path.into()))?;
        copy.write(|| copy.copy_from(self).and_then(|()| copy.log(super::Change::Restored, crate::Time::now())))
            .map(drop)
    }

    /// Replaces everything with one consistent state of `source`. Call it within a write.
    pub fn copy_from(&self, source: &Store) -> Result<()> {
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
    pub fn check(&self) -> Result<()> {
        if let Self::Sqlite(connection) = self { connection.check() } else { Ok(()) }
    }
}
