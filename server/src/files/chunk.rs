//! A run of rows, held by column with each distinct cell once, so that a cell is parsed once however often it recurs.

use std::hash::BuildHasher;
use std::io::{self, Read, Write};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use kindred_feature_store::{Error, Place, Result};

use super::header::{Layout, reader, trim};

const CHUNK_ROWS: usize = 1 << 16;
const CHUNK_BYTES: usize = 32 << 20;
/// A longer row is far more likely a quote that was never closed.
const ROW_BYTES: usize = 16 << 20;

pub(super) const NOT_UTF8: &str = "is not UTF-8 text. Give the file's encoding, such as --encoding windows-1252";

#[derive(Debug, Default)]
pub struct Column {
    /// The distinct cells end to end, and where each ends.
    text: String,
    ends: Vec<u32>,
    /// For each row, its cell's position among the distinct ones.
    pub codes: Vec<u32>,
}

impl Column {
    fn raw(&self, code: usize) -> &str {
        &self.text[code.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[code] as usize]
    }

    /// The distinct cells, trimmed, by code.
    pub fn cells(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.ends.len()).map(|code| trim(self.raw(code)))
    }

    #[inline]
    fn push(
        &mut self,
        cell: &[u8],
        codes: &mut HashTable<u32>,
        hasher: &RandomState,
    ) -> Result<(), std::str::Utf8Error> {
        let is_cell = |&code: &u32| self.raw(code as usize).as_bytes() == cell;
        let code = match self.codes.last().filter(|last| is_cell(last)) {
            Some(&last) => last,
            None => {
                let hash = hasher.hash_one(cell);
                match codes.find(hash, is_cell) {
                    Some(&code) => code,
                    None => {
                        self.text.push_str(std::str::from_utf8(cell)?);
                        self.ends.push(self.text.len() as u32);
                        let rehash = |&code: &u32| hasher.hash_one(self.raw(code as usize).as_bytes());
                        *codes.insert_unique(hash, self.ends.len() as u32 - 1, rehash).get()
                    }
                }
            }
        };
        self.codes.push(code);
        Ok(())
    }
}

#[derive(Debug, Default)]
pub struct Chunk {
    /// The line on which each row starts.
    pub lines: Vec<u32>,
    pub columns: Vec<Column>,
}

impl Chunk {
    fn new(width: usize) -> Self {
        Self { lines: Vec::new(), columns: (0..width).map(|_| Column::default()).collect() }
    }

    pub(super) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let columns = self.columns.iter();
        let parts =
            columns.flat_map(|c| [c.text.as_bytes(), bytemuck::cast_slice(&c.ends), bytemuck::cast_slice(&c.codes)]);
        for part in parts.chain([bytemuck::cast_slice(&self.lines)]) {
            out.write_all(&part.len().to_ne_bytes())?;
            out.write_all(part)?;
        }
        Ok(())
    }

    pub(super) fn read(input: &mut impl Read, width: usize) -> io::Result<Self> {
        fn part<T: bytemuck::Pod>(input: &mut impl Read) -> io::Result<Vec<T>> {
            let mut length = [0; size_of::<usize>()];
            input.read_exact(&mut length)?;
            let mut part = vec![T::zeroed(); usize::from_ne_bytes(length) / size_of::<T>()];
            input.read_exact(bytemuck::cast_slice_mut(&mut part)).map(|()| part)
        }
        let column = |_| {
            let text = String::from_utf8(part(input)?).map_err(io::Error::other)?;
            Ok(Column { text, ends: part(input)?, codes: part(input)? })
        };
        Ok(Self { columns: (0..width).map(column).collect::<io::Result<_>>()?, lines: part(input)? })
    }
}

/// Parses the rows after the header. Empty rows and repeats of the header are skipped.
pub(super) fn read(
    text: impl Read,
    name: &str,
    layout: &Layout,
    mut take: impl FnMut(Chunk) -> Result<()>,
) -> Result<()> {
    let (width, hasher) = (layout.headers.len(), RandomState::default());
    let needed = layout.headers.iter().rposition(|header| !header.is_empty()).map_or(0, |last| last + 1);
    let mut reader = reader(layout.separator, text.take(ROW_BYTES as u64));
    let (mut record, mut chunk, mut bytes) = (csv::ByteRecord::new(), Chunk::new(width), 0);
    let mut codes = vec![HashTable::new(); width];
    let mut totals = None;
    for number in 0.. {
        reader.get_mut().set_limit(ROW_BYTES as u64);
        if !reader.read_byte_record(&mut record).at(name)? {
            break;
        }
        let line = record.position().map_or(0, csv::Position::line) as u32;
        let row = || format!("{name} row {line}");
        let is_blank = |cell: &[u8]| cell.trim_ascii().is_empty();
        if reader.get_ref().limit() == 0 {
            return Err(Error::invalid(row(), format!("is over {} MiB long; is a quote not closed?", ROW_BYTES >> 20)));
        }
        let is_header = || record.iter().map(<[u8]>::trim_ascii).eq(layout.headers.iter().map(String::as_bytes));
        if number < layout.skipped || is_blank(record.as_slice()) || is_header() {
            continue;
        }
        if record.len() < needed || (record.len() > width && !record.iter().skip(width).all(is_blank)) {
            return Err(Error::invalid(row(), format!("has {} cells, and the header has {needed}", record.len())));
        }
        for (n, (column, codes)) in chunk.columns.iter_mut().zip(&mut codes).enumerate() {
            if column.push(record.get(n).unwrap_or_default(), codes, &hasher).is_err() {
                return Err(Error::invalid(format!("{}, column {:?}", row(), layout.headers[n]), NOT_UTF8));
            }
        }
        chunk.lines.push(line);
        totals = is_totals(&record).then(row);
        bytes += record.as_slice().len() + 4 * width;
        if chunk.lines.len() == CHUNK_ROWS || bytes > CHUNK_BYTES {
            take(std::mem::replace(&mut chunk, Chunk::new(width)))?;
            codes.iter_mut().for_each(HashTable::clear);
            bytes = 0;
        }
    }
    if let Some(row) = totals {
        return Err(Error::invalid(row, "looks like a row of totals: remove it or, if it is data, move it up"));
    }
    if chunk.lines.is_empty() { Ok(()) } else { take(chunk) }
}

/// Whether a row is labelled as a spreadsheet labels its sums, and has gaps where there is nothing to add up.
fn is_totals(record: &csv::ByteRecord) -> bool {
    let label = record.get(0).unwrap_or_default().trim_ascii();
    let is_labelled = ["total", "totals", "total:", "grand total", "sum"]
        .iter()
        .any(|word| label.eq_ignore_ascii_case(word.as_bytes()));
    is_labelled && record.iter().any(<[u8]>::is_empty)
}
