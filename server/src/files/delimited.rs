//! The rows of CSV, with any separator.

use std::io::Read;

use kindred_feature_store::{Error, Place, Result};

use super::chunk::Assembler;
use super::escape::is_totals_label;
use super::header::{Layout, reader};
use super::limits::ROW_BYTES;

/// Parses the rows after the header. Empty rows and repeats of the header are skipped.
pub(super) fn read(text: impl Read, layout: &Layout, rows: &mut Assembler<'_>) -> Result<()> {
    layout.headers.iter().try_for_each(|header| rows.add_column(header.clone()))?;
    let width = layout.headers.len();
    let needed = layout.headers.iter().rposition(|header| !header.is_empty()).map_or(0, |last| last + 1);
    let (mut reader, mut record) = (reader(layout.separator, text.take(ROW_BYTES as u64)), csv::ByteRecord::new());
    // A row that looks like totals is held back, until another shows that it is not the last.
    let mut totals: Option<(u32, csv::ByteRecord)> = None;
    for number in 0.. {
        reader.get_mut().set_limit(ROW_BYTES as u64);
        if !reader.read_byte_record(&mut record).at(rows.name)? {
            break;
        }
        let line = record.position().map_or(0, csv::Position::line) as u32;
        if reader.get_ref().limit() == 0 {
            let cause = format!("is over {} MiB long; is a quote not closed?", ROW_BYTES >> 20);
            return Err(Error::invalid(rows.place(line), cause));
        }
        let is_blank = |cell: &[u8]| cell.trim_ascii().is_empty();
        let is_header = || record.iter().map(<[u8]>::trim_ascii).eq(layout.headers.iter().map(String::as_bytes));
        if number < layout.skipped || is_blank(record.as_slice()) || is_header() {
            continue;
        }
        if let Some((line, held)) = totals.take() {
            rows.push(line, |n| held.get(n).unwrap_or_default())?;
        }
        if record.len() < needed || (record.len() > width && !record.iter().skip(width).all(is_blank)) {
            rows.reject(line, format!("has {} cells, and the header has {needed}", record.len()), &record)?;
        } else if is_totals(&record) {
            totals = Some((line, record.clone()));
        } else {
            rows.push(line, |n| record.get(n).unwrap_or_default())?;
        }
    }
    let cause = "looks like a row of totals: remove it or, if it is data, move it up";
    totals.map_or(Ok(()), |(line, held)| rows.reject(line, cause.into(), &held))
}

/// Whether a row is labelled as a spreadsheet labels its sums, and has gaps where there is nothing to add up.
fn is_totals(record: &csv::ByteRecord) -> bool {
    is_totals_label(record.get(0).unwrap_or_default().trim_ascii()) && record.iter().any(<[u8]>::is_empty)
}
