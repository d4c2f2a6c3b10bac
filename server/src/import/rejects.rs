//! Bad rows, which either stop an import or go back to the caller as CSV.

use bytes::Bytes;
use kindred_feature_store::{Error, Result};

use crate::files::escape::inert;
use crate::files::{MOST_REJECTS, REJECTED_BECAUSE, Reject, too_many_rejects};

const PIECE_BYTES: usize = 1 << 20;

pub(super) struct Rejects {
    are_kept: bool,
    rows: Vec<Reject>,
}

impl Rejects {
    pub fn new(are_kept: bool, rows: Vec<Reject>) -> Self {
        Self { are_kept, rows }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn add(&mut self, rows: Vec<Reject>) -> Result<()> {
        for reject in rows {
            match self.are_kept {
                true if self.rows.len() < MOST_REJECTS => self.rows.push(reject),
                true => return Err(too_many_rejects(reject.cause)),
                false => return Err(reject.cause),
            }
        }
        Ok(())
    }

    /// Sends nothing if there are none. A row's surplus cells follow its cause.
    pub fn send(mut self, headers: &[String], send: impl FnMut(Bytes) -> Result<()>) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        self.rows.sort_by_key(|reject| reject.line);
        let rows = self.rows.into_iter().map(|reject| (reject.cells, reject.cause.to_string()));
        let mut csv = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
        for (mut cells, cause) in std::iter::once((headers.to_vec(), REJECTED_BECAUSE.into())).chain(rows) {
            cells.resize(cells.len().max(headers.len()), String::new());
            cells.insert(headers.len(), cause);
            csv.write_record(cells.iter().map(|cell| inert(cell).into_owned())).map_err(std::io::Error::from)?;
        }
        let bytes = csv.into_inner().map_err(|error| Error::from(error.into_error()))?;
        bytes.chunks(PIECE_BYTES).map(Bytes::copy_from_slice).try_for_each(send)
    }
}
