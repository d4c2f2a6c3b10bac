//! Bad rows, which either stop the reading or are set aside.

use bytes::Bytes;
use kindred_feature_store::{Error, Result};

use super::escape::inert;

/// The last column of a file of rejects, which is skipped so that the file can be mended and imported.
pub(super) const REJECTED_BECAUSE: &str = "rejected_because";
const MOST_ROWS: usize = 100_000;
const MOST_BYTES: usize = 256 << 20;
const PIECE_BYTES: usize = 1 << 20;

/// A row that was left out.
pub struct Reject {
    pub line: u32,
    pub cause: Error,
    pub cells: csv::StringRecord,
}

#[derive(Default)]
pub struct Rejects {
    are_kept: bool,
    rows: Vec<Reject>,
    bytes: usize,
}

impl Rejects {
    pub(super) fn new(are_kept: bool) -> Self {
        Self { are_kept, ..Self::default() }
    }

    pub(super) fn are_kept(&self) -> bool {
        self.are_kept
    }

    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// Fails with a row's cause, unless rejects are kept and there is room for it.
    pub fn add(&mut self, rows: Vec<Reject>) -> Result<()> {
        for reject in rows {
            if !self.are_kept {
                return Err(reject.cause);
            }
            self.bytes += reject.cells.as_slice().len() + size_of::<usize>() * reject.cells.len();
            if self.rows.len() == MOST_ROWS || self.bytes > MOST_BYTES {
                let limit = format!("{MOST_ROWS} bad rows or {} MiB of them", MOST_BYTES >> 20);
                return Err(Error::invalid(reject.cause, format!("that makes over {limit}, which is the limit")));
            }
            self.rows.push(reject);
        }
        Ok(())
    }

    /// Sends them as CSV, or nothing if there are none. A row's surplus cells follow its cause.
    pub fn send(mut self, headers: &[String], mut send: impl FnMut(Bytes) -> Result<()>) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        self.rows.sort_by_key(|reject| reject.line);
        let rows = self.rows.into_iter().map(|reject| (reject.cells, reject.cause.to_string()));
        let mut text = Vec::new();
        for (cells, cause) in std::iter::once((headers.into(), REJECTED_BECAUSE.into())).chain(rows) {
            let fitting = (0..headers.len()).map(|column| cells.get(column).unwrap_or_default());
            let row = fitting.chain([cause.as_str()]).chain(cells.iter().skip(headers.len()));
            // A cell that has its apostrophe still needs no other.
            let row = row.map(|cell| if cell.starts_with('\'') { cell.into() } else { inert(cell).into_owned() });
            csv::Writer::from_writer(&mut text).write_record(row).map_err(std::io::Error::from)?;
            while text.len() >= PIECE_BYTES {
                send(text.drain(..PIECE_BYTES).collect())?;
            }
        }
        send(text.into())
    }
}
