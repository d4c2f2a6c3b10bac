//! CSV files as people save them.
//!
//! A file is read once into a [`Sheet`], whose columns are then typed from all their cells, so that no row is
//! misread because of what a later one holds.

mod cells;
mod chunk;
mod header;
mod numbers;
mod profile;
mod times;

use std::io::{BufRead, BufReader, BufWriter, Cursor, Read, Seek};
use std::sync::mpsc;

pub use cells::{Cells, Coded};
pub use chunk::Chunk;
use encoding_rs_io::DecodeReaderBytesBuilder;
pub use header::{Field, Layout};
use kindred_feature_store::{Error, Place, Result};
use kindred_proto::v1::FileFormat;
use profile::Profile;
use tempfile::SpooledTempFile;

/// The header is looked for within this many bytes.
const SAMPLE_BYTES: u64 = 1 << 17;
/// A sheet larger than this moves to a temporary file.
const MEMORY_BYTES: usize = 256 << 20;
const BLOCK_BYTES: u64 = 1 << 18;

pub struct Sheet {
    name: String,
    format: FileFormat,
    pub layout: Layout,
    pub rows: usize,
    profiles: Vec<Profile>,
    chunks: usize,
    spool: parking_lot::Mutex<SpooledTempFile>,
}

/// What a reader expects of a file.
pub struct Expected<'a> {
    pub name: &'a str,
    pub format: FileFormat,
    /// The fields that columns may fill.
    pub fields: &'a [Field],
    /// The file needs a column for at least one of these.
    pub needed: &'a [Field],
    /// Columns that the user named for fields.
    pub named: &'a [(Field, String)],
}

impl Sheet {
    /// `progress` gets the number of rows so far, and may stop the reading.
    pub fn read(
        bytes: impl Read + Send,
        expected: &Expected<'_>,
        mut progress: impl FnMut(usize) -> Result<()>,
    ) -> Result<Self> {
        let name = expected.name;
        let mut text = text(bytes, expected)?;
        let mut sample = Vec::new();
        text.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample).at(name)?;
        let layout = Layout::find(&sample, expected)?;
        let mut profiles = vec![Profile::default(); layout.headers.len()];
        let mut spool = BufWriter::new(tempfile::spooled_tempfile(MEMORY_BYTES));
        let (mut rows, mut chunks) = (0, 0);
        std::thread::scope(|scope| {
            // Unpacking takes about as long as parsing, so it gets a thread of its own.
            let (blocks, unpacked) = mpsc::sync_channel(8);
            scope.spawn(move || {
                loop {
                    let mut block = Vec::with_capacity(BLOCK_BYTES as usize);
                    let read = text.by_ref().take(BLOCK_BYTES).read_to_end(&mut block);
                    let is_last = !matches!(read, Ok(1..));
                    if blocks.send(read.map(|_| block)).is_err() || is_last {
                        break;
                    }
                }
            });
            let (parsed, finished) = mpsc::sync_channel::<Chunk>(2);
            let profiling = scope.spawn(|| {
                finished.into_iter().try_for_each(|chunk| {
                    profiles.iter_mut().zip(&chunk.columns).for_each(|(profile, column)| profile.observe(column));
                    chunk.write(&mut spool)
                })
            });
            let read =
                chunk::read(Cursor::new(sample).chain(Pieces::new(unpacked.into_iter())), name, &layout, |chunk| {
                    (rows, chunks) = (rows + chunk.lines.len(), chunks + 1);
                    // If this fails, so has the other thread, which says why.
                    parsed.send(chunk).ok();
                    progress(rows)
                });
            drop(parsed);
            profiling.join().map_err(|_| Error::Storage("reading the file failed".into()))??;
            read
        })?;
        let spool = spool.into_inner().map_err(|error| error.into_error())?.into();
        Ok(Self { name: name.into(), format: expected.format.clone(), layout, rows, profiles, chunks, spool })
    }

    /// Visits the rows in order, some tens of thousands at a time.
    pub fn for_each_chunk(&self, mut visit: impl FnMut(&Chunk) -> Result<()>) -> Result<()> {
        let mut spool = self.spool.lock();
        spool.rewind()?;
        (0..self.chunks).try_for_each(|_| visit(&Chunk::read(&mut *spool, self.profiles.len())?))
    }

    /// Names a row in a message. Rows are numbered as the file's lines are.
    pub fn row_place(&self, chunk: &Chunk, row: usize) -> String {
        format!("{} row {}", self.name, chunk.lines[row])
    }
}

/// The file's bytes as UTF-8, unless they claim to be that already and are not, which the CSV reader reports.
fn text<'a>(bytes: impl Read + Send + 'a, expected: &Expected<'_>) -> Result<impl Read + Send + 'a> {
    let mut bytes = BufReader::with_capacity(1 << 16, bytes);
    let unpacked: Box<dyn Read + Send> = match bytes.fill_buf().at(expected.name)? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
        _ => Box::new(bytes),
    };
    let label = &expected.format.encoding;
    let encoding = encoding_rs::Encoding::for_label(label.as_bytes());
    if encoding.is_none() && !label.is_empty() {
        return Err(Error::invalid(
            "encoding",
            format!("{label:?} is not an encoding such as windows-1252 or utf-16le"),
        ));
    }
    let encoding = encoding.filter(|encoding| *encoding != encoding_rs::UTF_8);
    Ok(DecodeReaderBytesBuilder::new().encoding(encoding).utf8_passthru(true).strip_bom(true).build(unpacked))
}

/// Reads a sequence of byte strings as one.
pub struct Pieces<I, B> {
    pieces: I,
    current: Option<Cursor<B>>,
}

impl<I, B> Pieces<I, B> {
    pub fn new(pieces: I) -> Self {
        Self { pieces, current: None }
    }
}

impl<I: Iterator<Item = std::io::Result<B>>, B: AsRef<[u8]>> Read for Pieces<I, B> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let count = self.current.as_mut().map_or(Ok(0), |current| current.read(buffer))?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            match self.pieces.next().transpose()? {
                Some(piece) => self.current = Some(Cursor::new(piece)),
                None => return Ok(0),
            }
        }
    }
}
