//! A run of rows, held by column with each distinct cell once, so that a cell is parsed once however often it recurs.

use std::hash::BuildHasher;
use std::io::{self, Read, Write};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use kindred_feature_store::{Error, Place, Result};

use super::header::trim;
use super::kinds::{self, DECLARED_KINDS, Kinds};
use super::limits::{COLUMNS, too_many_columns};
use super::rejects::{Reject, Rejects};

const CHUNK_ROWS: usize = 1 << 16;
/// Once read, a cell or an entry of a list takes tens of bytes, however short its text.
const CHUNK_CELLS: usize = 1 << 20;
const CHUNK_BYTES: usize = 8 << 20;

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
    fn empty(rows: usize) -> Self {
        Self { text: String::new(), ends: if rows == 0 { Vec::new() } else { vec![0] }, codes: vec![0; rows] }
    }

    pub fn cell(&self, row: usize) -> &str {
        trim(self.raw(self.codes[row] as usize))
    }

    #[inline]
    fn span(&self, code: usize) -> std::ops::Range<usize> {
        code.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[code] as usize
    }

    fn raw(&self, code: usize) -> &str {
        &self.text[self.span(code)]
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
        let is_cell = |&code: &u32| self.text.as_bytes()[self.span(code as usize)] == *cell;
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
    pub(super) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let width = [self.columns.len()];
        let columns = self.columns.iter();
        let parts =
            columns.flat_map(|c| [c.text.as_bytes(), bytemuck::cast_slice(&c.ends), bytemuck::cast_slice(&c.codes)]);
        for part in [bytemuck::cast_slice(&width), bytemuck::cast_slice(&self.lines)].into_iter().chain(parts) {
            out.write_all(&part.len().to_ne_bytes())?;
            out.write_all(part)?;
        }
        Ok(())
    }

    pub(super) fn read(input: &mut impl Read) -> io::Result<Self> {
        fn part<T: bytemuck::Pod>(input: &mut impl Read) -> io::Result<Vec<T>> {
            let mut length = [0; size_of::<usize>()];
            input.read_exact(&mut length)?;
            let mut part = vec![T::zeroed(); usize::from_ne_bytes(length) / size_of::<T>()];
            input.read_exact(bytemuck::cast_slice_mut(&mut part)).map(|()| part)
        }
        let (written, lines) = (part::<usize>(input)?[0], part::<u32>(input)?);
        let column = |_| {
            let text = String::from_utf8(part(input)?).map_err(io::Error::other)?;
            Ok(Column { text, ends: part(input)?, codes: part(input)? })
        };
        Ok(Self { columns: (0..written).map(column).collect::<io::Result<_>>()?, lines })
    }

    /// Adds an empty column for each that appeared only in later chunks, and cuts the chunk up if that makes it large.
    pub(super) fn widen(mut self, width: usize, take: &mut impl FnMut(Self) -> Result<()>) -> Result<()> {
        if self.lines.len() * width <= 2 * CHUNK_CELLS {
            self.columns.resize_with(width, || Column::empty(self.lines.len()));
            return take(self);
        }
        let mut parts = Assembler::new("", false, take);
        (0..width).try_for_each(|_| parts.add_column(String::new()))?;
        for (row, &line) in self.lines.iter().enumerate() {
            let cell = |n: usize| self.columns.get(n).map_or("", |column| column.raw(column.codes[row] as usize));
            parts.push(line, |n| cell(n).as_bytes())?;
        }
        parts.flush()
    }
}

/// Gathers the rows of any kind of file into chunks.
pub(super) struct Assembler<'a> {
    pub name: &'a str,
    pub headers: Vec<String>,
    /// Rows that cannot be split into cells.
    pub rejects: Rejects,
    /// Those that the file declares.
    pub kinds: Kinds,
    chunk: Chunk,
    codes: Vec<HashTable<u32>>,
    hasher: RandomState,
    bytes: usize,
    take: &'a mut dyn FnMut(Chunk) -> Result<()>,
}

impl<'a> Assembler<'a> {
    pub fn new(name: &'a str, keeps_rejects: bool, take: &'a mut dyn FnMut(Chunk) -> Result<()>) -> Self {
        let (chunk, codes, hasher, headers, kinds) = Default::default();
        Self { name, headers, rejects: Rejects::new(keeps_rejects), kinds, chunk, codes, hasher, bytes: 0, take }
    }

    pub fn place(&self, line: u32) -> String {
        format!("{} row {line}", self.name)
    }

    pub fn add_column(&mut self, header: String) -> Result<()> {
        if self.headers.len() == COLUMNS {
            return Err(too_many_columns(self.name));
        }
        self.flush_if_full()?;
        self.headers.push(header);
        self.chunk.columns.push(Column::empty(self.chunk.lines.len()));
        self.codes.push(HashTable::new());
        Ok(())
    }

    /// `cell` gives the bytes of each column.
    #[inline]
    pub fn push<'c>(&mut self, line: u32, cell: impl Fn(usize) -> &'c [u8]) -> Result<()> {
        for (n, (column, codes)) in self.chunk.columns.iter_mut().zip(&mut self.codes).enumerate() {
            let cell = cell(n);
            self.bytes += cell.len();
            if column.push(cell, codes, &self.hasher).is_err() {
                return Err(Error::invalid(
                    format!("{} row {line}, column {:?}", self.name, self.headers[n]),
                    NOT_UTF8,
                ));
            }
        }
        self.chunk.lines.push(line);
        self.flush_if_full()
    }

    #[inline]
    fn flush_if_full(&mut self) -> Result<()> {
        let rows = self.chunk.lines.len();
        let is_full = rows == CHUNK_ROWS || rows * self.headers.len() >= CHUNK_CELLS || self.bytes > CHUNK_BYTES;
        if is_full { self.flush() } else { Ok(()) }
    }

    pub fn reject<'c>(&mut self, line: u32, cause: String, cells: impl IntoIterator<Item = &'c [u8]>) -> Result<()> {
        let cause = Error::invalid(self.place(line), cause);
        if !self.rejects.are_kept() {
            return Err(cause);
        }
        let cells = cells.into_iter().map(String::from_utf8_lossy).collect();
        self.rejects.add(vec![Reject { line, cause, cells }])
    }

    pub fn flush(&mut self) -> Result<()> {
        if let Some(column) = self.headers.iter().position(|header| header == DECLARED_KINDS) {
            for cell in self.chunk.columns[column].cells().filter(|cell| cell.starts_with('{')) {
                let mut declared = kinds::parse(cell).at(format_args!("{}, column {DECLARED_KINDS:?}", self.name))?;
                let known = |header: &String| declared.remove_entry(header);
                self.kinds.extend(self.headers.iter().filter_map(known));
            }
        }
        let empty = Chunk { lines: Vec::new(), columns: self.headers.iter().map(|_| Column::default()).collect() };
        let chunk = std::mem::replace(&mut self.chunk, empty);
        self.codes.iter_mut().for_each(HashTable::clear);
        self.bytes = 0;
        if chunk.lines.is_empty() { Ok(()) } else { (self.take)(chunk) }
    }
}
