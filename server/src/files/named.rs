//! Rows whose cells come with names and types, as the cells that CSV would have.

use std::fmt::Write;

use foldhash::HashMap;
use kindred_feature_store::{Error, Result};

use super::chunk::Assembler;
use super::header::WRAPPERS;
use super::limits::NAME_BYTES;

/// The most room that a cell keeps for the next row's. Otherwise each column would hold on to its longest.
const KEPT_BYTES: usize = 1 << 14;

/// One row at a time. A name that is new becomes a column.
#[derive(Default)]
pub(super) struct NamedRow {
    columns: HashMap<String, usize>,
    pub cells: Vec<String>,
    /// Rows tend to name their cells in one order, so this column is tried first.
    next: usize,
}

impl NamedRow {
    pub fn cell(&mut self, name: &str, rows: &mut Assembler<'_>) -> Result<&mut String> {
        let guess = rows.headers.get(self.next).is_some_and(|header| header == name).then_some(self.next);
        let column = match guess.or_else(|| self.columns.get(name).copied()) {
            Some(column) => column,
            None => {
                rows.add_column(name.into())?;
                self.columns.insert(name.into(), self.cells.len());
                self.cells.push(String::new());
                self.cells.len() - 1
            }
        };
        self.next = column + 1;
        self.cells[column].clear();
        Ok(&mut self.cells[column])
    }

    pub fn clear(&mut self) {
        for cell in &mut self.cells {
            cell.clear();
            if cell.capacity() > KEPT_BYTES {
                *cell = String::new();
            }
        }
        self.next = 0;
    }

    pub fn finish(&mut self, line: u32, rows: &mut Assembler<'_>) -> Result<()> {
        if self.cells.iter().any(|cell| !cell.is_empty()) {
            rows.push(line, |n| self.cells[n].as_bytes())?;
        }
        self.clear();
        Ok(())
    }
}

/// The column for a member of an object. `{"user": {"id": 7}}` has `user_id`.
pub(super) fn nested(parent: &str, name: &str, rows: &Assembler<'_>) -> Result<String> {
    if parent.len() + name.len() > NAME_BYTES {
        let cause = format!("the nested column {parent:.40}... has a name of over {NAME_BYTES} bytes");
        return Err(Error::invalid(rows.name, cause));
    }
    Ok(format!("{parent}{}{name}", if WRAPPERS.contains(&parent) { '.' } else { '_' }))
}

/// A whole number is written without a point, since ids become floats in tools that have no missing integer.
pub(super) fn write_float(cell: &mut String, number: f64) {
    _ = match number {
        _ if number.is_nan() => Ok(()),
        _ if number.fract() == 0.0 && number.abs() < 1e15 => write!(cell, "{}", number as i64),
        _ => write!(cell, "{number:?}"),
    };
}
