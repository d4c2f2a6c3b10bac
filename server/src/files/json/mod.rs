//! The rows of JSON Lines, or of one JSON array of objects.

mod flatten;

use std::cell::RefCell;
use std::io::{self, BufRead, Read};

use kindred_feature_store::{Error, Place, Result};
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, SeqAccess, Visitor};

use super::chunk::{Assembler, NOT_UTF8};
use super::limits::{ROW_BYTES, row_too_long};
use flatten::Flattener;

pub(super) fn read_lines(mut text: impl BufRead, rows: &mut Assembler<'_>) -> Result<()> {
    let mut flattener = Flattener::new(rows);
    let mut bytes = Vec::new();
    for line in 1..u32::MAX {
        let rows = &*flattener.rows;
        bytes.clear();
        match text.by_ref().take(ROW_BYTES as u64).read_until(b'\n', &mut bytes).at(rows.name)? {
            0 => break,
            ROW_BYTES => return Err(row_too_long(rows.place(line))),
            _ => {}
        }
        let object = std::str::from_utf8(&bytes).map_err(|_| Error::invalid(rows.place(line), NOT_UTF8))?.trim();
        if object.is_empty() {
            continue;
        }
        if let Err(error) = parse_line(object, &mut flattener) {
            flattener.fault = Some(format!("is not one JSON object: {}", error.to_string().replace("line 1 ", "")));
        }
        flattener.finish(line, object.as_bytes())?;
    }
    Ok(())
}

fn parse_line(object: &str, flattener: &mut Flattener<'_, '_>) -> serde_json::Result<()> {
    if flattener.rows.rejects.are_kept() {
        // A broken line must add no columns, whose empty cells would clear the other rows' attributes.
        serde_json::from_str::<IgnoredAny>(object)?;
    }
    let mut json = serde_json::Deserializer::from_str(object);
    flattener.object().deserialize(&mut json)?;
    json.end()
}

/// Its rows are numbered by their places in the array.
pub(super) fn read_array(text: impl BufRead, rows: &mut Assembler<'_>) -> Result<()> {
    let row = RefCell::default();
    let mut json = serde_json::Deserializer::from_reader(RowReader { text: text.bytes(), row: &row });
    let mut array = Array { flattener: Flattener::new(rows), row: &row, line: 1 };
    let Err(error) = json.deserialize_seq(&mut array).and_then(|()| json.end()) else { return Ok(()) };
    let Array { flattener: Flattener { rows, failure, .. }, line, .. } = array;
    Err(failure.unwrap_or_else(|| match error.to_string() {
        _ if row.borrow().len() > ROW_BYTES => row_too_long(rows.place(line)),
        cause if cause.contains("unicode code point") => {
            Error::invalid(rows.name, format!("line {} {NOT_UTF8}", error.line()))
        }
        cause => Error::invalid(rows.name, cause),
    }))
}

/// Keeps the text of the row that is being parsed, and fails once that is too long. The parser does not read ahead.
struct RowReader<'a, R> {
    text: io::Bytes<R>,
    row: &'a RefCell<Vec<u8>>,
}

impl<R: Read> Read for RowReader<'_, R> {
    /// The parser asks for one byte at a time.
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(first) = buffer.first_mut() else { return Ok(0) };
        let Some(byte) = self.text.next() else { return Ok(0) };
        *first = byte?;
        let mut row = self.row.borrow_mut();
        row.push(*first);
        if row.len() > ROW_BYTES { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(1) }
    }
}

struct Array<'r, 'a> {
    flattener: Flattener<'r, 'a>,
    row: &'r RefCell<Vec<u8>>,
    line: u32,
}

impl<'de> Visitor<'de> for &mut Array<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an array of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut objects: A) -> Result<(), A::Error> {
        while objects.next_element_seed(self.flattener.object())?.is_some() {
            let mut row = self.row.borrow_mut();
            let object = match row.trim_ascii() {
                [b'[' | b',', object @ ..] | object => object.trim_ascii(),
            };
            if let Err(failure) = self.flattener.finish(self.line, object) {
                self.flattener.failure = Some(failure);
                return Err(de::Error::custom("stopped"));
            }
            row.clear();
            self.line = self.line.saturating_add(1);
        }
        Ok(())
    }
}
