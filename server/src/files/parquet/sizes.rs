//! Measuring a row group before it is decoded. A few bytes of Parquet can stand for gigabytes, and the library has no
//! limits of its own.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use foldhash::HashMap;
use kindred_feature_store::{Error, Place, Result};
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{AsBytes, DataType};
use parquet::errors::Result as Decoded;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, RowGroupReader, SerializedPageReader};

use crate::files::chunk::Assembler;
use crate::files::limits::{ROW_BYTES, row_too_long};

/// A page is unpacked whole. Writers aim at 1 MiB, and some at 100.
const PAGE_BYTES: usize = 256 << 20;
/// Of the pages that are unpacked at once: for each column, its dictionary and one other.
const OPEN_PAGES_BYTES: usize = 1 << 30;
/// What an entry of a list counts for, besides its text.
const ENTRY_BYTES: usize = 8;
/// Enough of a page's header to hold its integers.
const HEADER_START_BYTES: usize = 24;
const MOST_ROWS_AT_ONCE: usize = 1024;

/// How many of the group's rows to decode at once. Refuses a group with a page or a list that is too large.
pub(super) fn rows_at_once(
    file: &File,
    group: &dyn RowGroupReader,
    first_line: u32,
    rows: &Assembler<'_>,
) -> Result<usize> {
    let mut lengths =
        RowLengths { rows, first_line, columns: group.num_columns(), long: HashMap::default(), longest: 0 };
    let mut open_pages = 0;
    let mut row_bytes = 1;
    for (column, chunk) in group.metadata().columns().iter().enumerate() {
        let place = format!("{}, column {:?}", rows.name, chunk.column_path().string());
        let pages = Pages::measure(file, chunk).at(&place)?;
        if pages.value_bytes > ROW_BYTES {
            return Err(row_too_long(format!("{place}, a cell")));
        }
        open_pages += pages.dictionary + pages.largest;
        if pages.dictionary.max(pages.largest) > PAGE_BYTES || open_pages > OPEN_PAGES_BYTES {
            let limits = format!("{} MiB each and {} MiB for a row", PAGE_BYTES >> 20, OPEN_PAGES_BYTES >> 20);
            return Err(Error::invalid(place, format!("has pages too large to unpack; the limits are {limits}")));
        }
        row_bytes += pages.value_bytes;
        if chunk.column_descr().max_rep_level() > 0 {
            row_bytes += lengths.add_entries(group, column)? + lengths.add_texts(group, column)?;
        }
    }
    Ok((ROW_BYTES / row_bytes).clamp(1, MOST_ROWS_AT_ONCE))
}

/// The sizes of a column's pages, unpacked.
#[derive(Default)]
struct Pages {
    dictionary: usize,
    largest: usize,
    /// The mean size of a value, in the page where that is highest.
    value_bytes: usize,
}

impl Pages {
    fn measure(file: &File, chunk: &ColumnChunkMetaData) -> Decoded<Self> {
        let headers = Arc::new(PageHeaders { file: file.try_clone()?, page_bytes: AtomicUsize::new(0) });
        let mut reader = SerializedPageReader::new(headers.clone(), chunk, 0, None)?;
        let mut pages = Self::default();
        while let Some(page) = reader.peek_next_page()? {
            let bytes = headers.page_bytes.load(Ordering::Relaxed);
            let largest = if page.is_dict { &mut pages.dictionary } else { &mut pages.largest };
            *largest = bytes.max(*largest);
            let values = page.num_levels.unwrap_or(chunk.num_values() as usize);
            pages.value_bytes = pages.value_bytes.max(bytes / values.max(1));
            reader.skip_next_page()?;
        }
        Ok(pages)
    }
}

/// Notes the size in each page's header that the library reads, and does not tell.
struct PageHeaders {
    file: File,
    page_bytes: AtomicUsize,
}

impl Length for PageHeaders {
    fn len(&self) -> u64 {
        self.file.len()
    }
}

impl ChunkReader for PageHeaders {
    type T = <File as ChunkReader>::T;

    fn get_read(&self, start: u64) -> Decoded<Self::T> {
        let size = page_bytes(&self.file.get_bytes(start, HEADER_START_BYTES)?);
        self.page_bytes.store(size.ok_or_else(|| std::io::Error::other("a page is damaged"))?, Ordering::Relaxed);
        self.file.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Decoded<Bytes> {
        self.file.get_bytes(start, length)
    }
}

/// The unpacked size in a page's header, unless the header is damaged.
///
/// In Thrift's compact protocol, a field's first byte holds the step from the last field's number, and its type. The
/// header has three or four integers, and then a structure whose number depends on the type of page.
fn page_bytes(mut header: &[u8]) -> Option<usize> {
    const NEXT_INTEGER: u8 = 0x15;
    const STRUCTURE: u8 = 0x0c;
    let mut integers = Vec::new();
    while let [NEXT_INTEGER, rest @ ..] = header {
        header = rest;
        integers.push(varint(&mut header)? / 2);
    }
    let [page_type @ 0..=3, bytes, ..] = integers[..] else { return None };
    // The library panics if the structure is that of another type.
    let tag = header.first()?;
    (tag & 0x0f == STRUCTURE && integers.len() + usize::from(tag >> 4) == 5 + page_type).then_some(bytes)
}

/// Sums the lists of each row.
struct RowLengths<'r, 'a> {
    rows: &'r Assembler<'a>,
    first_line: u32,
    columns: usize,
    /// By row. Parts so short that all of a row's could not reach the limit are left out.
    long: HashMap<usize, usize>,
    /// In the column that is being measured.
    longest: usize,
}

impl RowLengths<'_, '_> {
    fn add(&mut self, row: usize, bytes: usize) -> Result<()> {
        self.longest = self.longest.max(bytes);
        if bytes > ROW_BYTES / (2 * self.columns) {
            let total = self.long.entry(row).or_default();
            *total = total.saturating_add(bytes);
            if *total > ROW_BYTES {
                return Err(row_too_long(self.rows.place(self.first_line.saturating_add(row as u32))));
            }
        }
        Ok(())
    }

    /// Counts entries by their repetition levels, of which 0 starts a row. Gives the most bytes that a row had.
    fn add_entries(&mut self, group: &dyn RowGroupReader, column: usize) -> Result<usize> {
        let name = self.rows.name;
        let width = group.metadata().column(column).column_descr().max_rep_level().ilog2() as usize + 1;
        let mut started = 0_usize;
        let mut entries = 0_usize;
        for page in group.get_column_page_reader(column).at(name)? {
            let page = page.at(name)?;
            let levels = match &page {
                Page::DataPage { buf, rep_level_encoding: Encoding::RLE, .. } => buf.get(size_of::<u32>()..),
                Page::DataPage { .. } => None,
                Page::DataPageV2 { buf, .. } => Some(&buf[..]),
                Page::DictionaryPage { .. } => continue,
            };
            let mut runs = Runs { bytes: levels.unwrap_or_default(), width, packed: &[], position: 0 };
            let mut left = page.num_values() as usize;
            while left > 0 {
                let (level, count) =
                    runs.next().ok_or("has a list that is damaged or in an obsolete encoding").at(name)?;
                let count = count.min(left);
                left -= count;
                if level > 0 {
                    entries += count;
                } else if count > 0 {
                    self.add(started.saturating_sub(1), entries * ENTRY_BYTES)?;
                    started += count;
                    entries = 1;
                }
            }
        }
        self.add(started.saturating_sub(1), entries * ENTRY_BYTES)?;
        Ok(std::mem::take(&mut self.longest))
    }

    /// For after [`Self::add_entries`], which makes it safe to decode a row. Gives the most bytes that a row had.
    fn add_texts(&mut self, group: &dyn RowGroupReader, column: usize) -> Result<usize> {
        match group.get_column_reader(column).at(self.rows.name)? {
            ColumnReader::ByteArrayColumnReader(reader) => self.add_values(reader)?,
            ColumnReader::FixedLenByteArrayColumnReader(reader) => self.add_values(reader)?,
            _ => {}
        }
        Ok(std::mem::take(&mut self.longest))
    }

    fn add_values<T: DataType>(&mut self, mut reader: ColumnReaderImpl<T>) -> Result<()> {
        let (mut defined, mut repeated, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for row in 0.. {
            let read = reader.read_records(1, Some(&mut defined), Some(&mut repeated), &mut values);
            if read.at(self.rows.name)? == (0, 0, 0) {
                break;
            }
            self.add(row, values.drain(..).map(|value| value.as_bytes().len()).sum())?;
            defined.clear();
            repeated.clear();
        }
        Ok(())
    }
}

/// Levels in Parquet's hybrid of run lengths and bit packing, each with the number of times that it repeats.
struct Runs<'a> {
    bytes: &'a [u8],
    /// Bits in a level.
    width: usize,
    /// The packed run that is being read, and the next bit in it.
    packed: &'a [u8],
    position: usize,
}

impl Iterator for Runs<'_> {
    type Item = (usize, usize);

    fn next(&mut self) -> Option<Self::Item> {
        while self.position + self.width > 8 * self.packed.len() {
            let header = varint(&mut self.bytes)?;
            if header % 2 == 0 {
                let level = self.bytes.split_off(..self.width.div_ceil(8))?;
                return Some((level.iter().rev().fold(0, |level, byte| level << 8 | usize::from(*byte)), header / 2));
            }
            self.packed = self.bytes.split_off(..(header / 2).saturating_mul(self.width).min(self.bytes.len()))?;
            self.position = 0;
        }
        let bits = self.position..self.position + self.width;
        self.position = bits.end;
        Some((bits.rev().fold(0, |level, bit| level << 1 | usize::from(self.packed[bit / 8] >> (bit % 8) & 1)), 1))
    }
}

/// Thrift, Parquet and Protobuf spell an integer of varying length alike.
fn varint(bytes: &mut &[u8]) -> Option<usize> {
    prost::decode_length_delimiter(bytes).ok()
}
