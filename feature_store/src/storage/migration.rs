//! The tables' format, and bringing a dataset of an earlier release up to it.

use super::catalog::INDEXED;
use super::{Store, damaged, params};
use crate::{Error, Result, Side, Time};

pub(super) const FORMAT: u32 = 2;
/// A failover loses a few commits. Gaps beyond this many rows are damage of another kind.
const MOST_LOST_ROWS: usize = 1 << 20;

const FROM_FORMAT_1: &str = "
ALTER TABLE changes ADD COLUMN stamp INTEGER NOT NULL DEFAULT 0;
ALTER TABLE untimed_files ADD COLUMN origin TEXT NOT NULL DEFAULT '';
CREATE TABLE untimed_parts (first_event INTEGER PRIMARY KEY, end_event INTEGER NOT NULL, origin TEXT NOT NULL)";

impl Store {
    /// Does it in one transaction, and refuses a format that is newer than this release.
    pub fn migrate(&self) -> Result<()> {
        if self.format()? == FORMAT {
            return Ok(());
        }
        self.write(|| match self.format()? {
            FORMAT => Ok(()),
            1 => {
                self.run_script(FROM_FORMAT_1)?;
                self.fill_gaps()?;
                self.pack_all_blocks()?;
                self.set_format()
            }
            0 => Err(damaged("it has no format")),
            format => Err(Error::Precondition(format!(
                "{} has format {format}, and this version of Kindred reads format {FORMAT}: upgrade Kindred",
                self.name()
            ))),
        })
    }

    /// Under format 1, a server that outlived lost commits went on to use the indices that they had given out. Each of
    /// those becomes an erased one, so that the others stand for what they did.
    fn fill_gaps(&self) -> Result<()> {
        for (table, referenced) in INDEXED.into_iter().zip(self.referenced_ends()?) {
            let (rows, end) = self.rows_and_end(table)?;
            let end = end.max(referenced);
            if rows == end {
                continue;
            }
            if end.abs_diff(rows) > MOST_LOST_ROWS {
                return Err(damaged(format_args!("{table} has {rows} rows, and needs {end}")));
            }
            let present = self.select(&format!("SELECT idx FROM {table} ORDER BY idx"), &[], |row| row.count(0))?;
            let lost: Vec<usize> = (0..end).filter(|index| present.binary_search(index).is_err()).collect();
            let blank = if table == "contexts" { "{}" } else { "" };
            for &index in &lost {
                self.execute(&format!("INSERT INTO {table} VALUES (?1, ?2)"), params![index as i64, blank])?;
            }
            for side in [Side::User, Side::Item].into_iter().filter(|side| table == format!("{side}s")) {
                self.mark_deleted(side, lost.iter().copied(), Time::now())?;
            }
            tracing::warn!(table, rows = lost.len(), "rows had been lost, and now count as erased");
        }
        Ok(())
    }
}
