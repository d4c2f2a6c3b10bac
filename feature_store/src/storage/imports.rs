//! Which files of untimed events have been imported, and which events each brought.

use std::ops::Range;

use super::{Store, params};
use crate::Result;

/// A file of untimed events, of whose `rows` the first `stored` have been imported.
#[derive(Debug, Clone)]
pub struct StoredFile {
    pub digest: String,
    pub name: String,
    pub rows: usize,
    pub stored: usize,
    /// The digest that it had when it was first imported, which it keeps as it grows or is renamed.
    pub origin: String,
}

impl Store {
    pub fn untimed_files(&self) -> Result<Vec<StoredFile>> {
        self.select("SELECT digest, name, rows, stored, origin FROM untimed_files", &[], |row| {
            Ok(StoredFile {
                digest: row.get(0)?,
                name: row.get(1)?,
                rows: row.count(2)?,
                stored: row.count(3)?,
                origin: row.get(4)?,
            })
        })
    }

    /// Records how far a file has come, and the events that its latest part added.
    pub fn add_untimed_part(&self, file: &StoredFile, events: Range<usize>) -> Result<()> {
        self.execute(
            "INSERT INTO untimed_files VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (digest, name) DO UPDATE SET stored = ?4",
            params![file.digest, file.name, file.rows as i64, file.stored as i64, file.origin],
        )?;
        if !events.is_empty() {
            let part = params![events.start as i64, events.end as i64, file.origin];
            self.execute("INSERT INTO untimed_parts VALUES (?1, ?2, ?3)", part)?;
        }
        Ok(())
    }

    /// The events that files of other origins added, in order.
    pub fn parts_of_other_files(&self, origin: &str) -> Result<Vec<Range<usize>>> {
        let sql = "SELECT first_event, end_event FROM untimed_parts WHERE origin <> ?1 ORDER BY first_event";
        self.select(sql, params![origin], |row| Ok(row.count(0)?..row.count(1)?))
    }
}
