//! Files as people save them: CSV, JSON Lines and Parquet.
//!
//! A file is read once into a [`Sheet`], whose columns are then typed from all their cells, so that no row is
//! misread because of what a later one holds.

mod cells;
mod chunk;
mod delimited;
pub mod escape;
mod header;
mod json;
mod kinds;
pub mod limits;
mod lists;
mod named;
mod numbers;
mod parquet;
mod profile;
mod rejects;
mod times;

use std::io::{BufRead, BufReader, BufWriter, Cursor, Read, Seek};
use std::sync::mpsc;
use std::thread::ScopedJoinHandle;

pub use cells::{Cells, Coded};
use chunk::Assembler;
pub use chunk::Chunk;
use encoding_rs_io::DecodeReaderBytesBuilder;
pub use header::{Field, Layout, is_reserved};
use kindred_feature_store::{Error, Place, Result};
use kindred_proto::v1::FileFormat;
pub use kinds::{DECLARED_KINDS, Kinds, is_evident};
use profile::Profile;
pub use rejects::{Reject, Rejects};
use tempfile::SpooledTempFile;

/// The header is looked for within this many bytes.
const SAMPLE_BYTES: u64 = 1 << 17;
/// A sheet larger than this moves to a temporary file.
const MEMORY_BYTES: usize = 256 << 20;
const BLOCK_BYTES: u64 = 1 << 18;
const CHUNKS_AT_ONCE: usize = 4;

pub struct Sheet {
    name: String,
    format: FileFormat,
    pub layout: Layout,
    pub rows: usize,
    /// Rows that could not be split into cells.
    pub rejects: Rejects,
    /// Those that the file declares.
    kinds: Kinds,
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
    /// Whether a row that cannot be split into cells is set aside, or stops the reading.
    pub keeps_rejects: bool,
}

impl Sheet {
    /// `progress` gets the number of rows so far, and may stop the reading.
    pub fn read(
        bytes: impl Read + Send,
        expected: &Expected<'_>,
        mut progress: impl FnMut(usize) -> Result<()>,
    ) -> Result<Self> {
        let (mut profiles, mut spool) = (Vec::new(), BufWriter::new(tempfile::spooled_tempfile(MEMORY_BYTES)));
        let (mut rows, mut chunks) = (0, 0);
        let (layout, rejects, kinds) = std::thread::scope(|scope| {
            let (parsed, finished) = mpsc::sync_channel::<Chunk>(2);
            let profiling = scope.spawn(|| {
                finished.into_iter().try_for_each(|chunk| {
                    profiles.resize(chunk.columns.len(), Profile::default());
                    profiles.iter_mut().zip(&chunk.columns).for_each(|(profile, column)| profile.observe(column));
                    Ok(chunk.write(&mut spool)?)
                })
            });
            let mut take = |chunk: Chunk| {
                (rows, chunks) = (rows + chunk.lines.len(), chunks + 1);
                // If this fails, so has the other thread, which says why.
                parsed.send(chunk).ok();
                progress(rows)
            };
            let mut assembler = Assembler::new(expected.name, expected.keeps_rejects, &mut take);
            let layout = parse(bytes, expected, &mut assembler);
            let read =
                layout.and_then(|layout| assembler.flush().map(|()| (layout, assembler.rejects, assembler.kinds)));
            drop(parsed);
            joined(profiling)?;
            read
        })?;
        profiles.resize(layout.headers.len(), Profile::default());
        let spool = spool.into_inner().map_err(|error| error.into_error())?.into();
        Ok(Self {
            name: expected.name.into(),
            format: expected.format.clone(),
            layout,
            rows,
            rejects,
            kinds,
            profiles,
            chunks,
            spool,
        })
    }

    /// Visits the rows in order, some tens of thousands at a time.
    pub fn for_each_chunk(&self, mut visit: impl FnMut(&Chunk) -> Result<()>) -> Result<()> {
        self.read_chunks(|chunk| visit(&chunk))
    }

    fn read_chunks(&self, mut take: impl FnMut(Chunk) -> Result<()>) -> Result<()> {
        let mut spool = self.spool.lock();
        spool.rewind()?;
        (0..self.chunks).try_for_each(|_| Chunk::read(&mut *spool)?.widen(self.profiles.len(), &mut take))
    }

    /// Gives `take` what `make` makes of each chunk, in order, while other threads make the next ones.
    pub fn map_chunks<T: Send>(
        &self,
        make: impl Fn(&Chunk) -> Result<T> + Sync,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let (make, threads) = (&make, std::thread::available_parallelism().map_or(1, usize::from).min(CHUNKS_AT_ONCE));
        std::thread::scope(|scope| {
            let (started, making) = mpsc::sync_channel(threads - 1);
            let start = move |chunk| started.send(scope.spawn(move || make(&chunk))).or(Err(Error::Cancelled));
            let reading = scope.spawn(|| self.read_chunks(start));
            making.into_iter().try_for_each(|part| take(joined(part)?))?;
            joined(reading)
        })
    }

    /// Names a row in a message. Rows are numbered as the file's lines are.
    pub fn row_place(&self, chunk: &Chunk, row: usize) -> String {
        format!("{} row {}", self.name, chunk.lines[row])
    }
}

fn joined<T>(thread: ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    thread.join().map_err(|_| Error::Storage("reading the file failed".into()))?
}

/// The first bytes, and a reader that gives them again.
fn peek<R: Read>(mut bytes: R, count: u64, name: &str) -> Result<(Vec<u8>, impl BufRead + use<R>)> {
    let mut start = Vec::new();
    bytes.by_ref().take(count).read_to_end(&mut start).at(name)?;
    Ok((start.clone(), BufReader::with_capacity(1 << 16, Cursor::new(start).chain(bytes))))
}

/// Tells the kind of file by its first bytes, and reads its rows.
fn parse(bytes: impl Read + Send, expected: &Expected<'_>, rows: &mut Assembler<'_>) -> Result<Layout> {
    let name = expected.name;
    let unpacked: Box<dyn Read + Send> = match peek(bytes, 2, name)? {
        (start, bytes) if start == [0x1f, 0x8b] => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
        (_, bytes) => Box::new(bytes),
    };
    let (start, unpacked) = peek(unpacked, 16, name)?;
    let refusal = match start[..] {
        [b'P', b'A', b'R', b'1', ..=0x1f, ..] => {
            return parquet::read(unpacked, rows).and_then(|()| Layout::of(rows.headers.clone(), expected));
        }
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            "is a workbook or a zip archive: save or unpack it as CSV"
        }
        _ if start.starts_with(b"SQLite format 3\0") => {
            "is a SQLite database: say what to read with --query 'SELECT ...'"
        }
        _ => "",
    };
    if !refusal.is_empty() {
        return Err(Error::invalid(name, refusal));
    }
    let mut text = decoded(unpacked, expected)?;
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
        let (sample, text) = peek(Pieces::new(unpacked.into_iter()), SAMPLE_BYTES, name)?;
        let mut marks = sample.iter().filter(|byte| !byte.is_ascii_whitespace());
        match [marks.next(), marks.next()] {
            [Some(b'{'), Some(b'"' | b'}')] => json::read_lines(text, rows)?,
            [Some(b'['), Some(b'{' | b']')] => json::read_array(text, rows)?,
            _ => {
                return Layout::find(&sample, expected)
                    .and_then(|layout| delimited::read(text, &layout, rows).map(|()| layout));
            }
        }
        Layout::of(rows.headers.clone(), expected)
    })
}

/// The bytes as UTF-8, unless they claim to be that already and are not, which is reported with its row.
fn decoded<'a>(unpacked: impl Read + Send + 'a, expected: &Expected<'_>) -> Result<impl Read + Send + 'a> {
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
