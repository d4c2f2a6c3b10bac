//! The rows of a Parquet file.

use std::fmt::Write;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};

use itertools::Itertools;
use jiff::tz::Offset;
use kindred_feature_store::{Error, Place, Result, widen};
use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::TypePtr;

use super::chunk::Assembler;
use super::escape::literal;
use super::named::{NamedRow, nested, write_float};

/// Reads the whole of `bytes` into a temporary file first, because Parquet's index is at its end.
pub(super) fn read(mut bytes: impl Read, rows: &mut Assembler<'_>) -> Result<()> {
    let (mut file, name) = (tempfile::tempfile()?, rows.name);
    std::io::copy(&mut bytes, &mut file).at(name)?;
    let read = || {
        let reader = SerializedFileReader::new(file).at(name)?;
        let columns = reader.metadata().file_metadata().schema().get_fields().to_vec();
        let mut row = NamedRow::default();
        for (fields, line) in reader.get_row_iter(None).at(name)?.zip(1..u32::MAX) {
            for ((name, field), column) in fields.at(rows.place(line))?.get_column_iter().zip(&columns) {
                fill(name, field, column, &mut row, rows)?;
            }
            row.finish(line, rows)?;
        }
        Ok(())
    };
    // The library panics at some damage, and at types that it does not know.
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(Error::invalid(name, "is damaged, or has a type of column that cannot be read")))
}

fn fill(name: &str, field: &Field, column: &TypePtr, row: &mut NamedRow, rows: &mut Assembler<'_>) -> Result<()> {
    match field {
        Field::Group(members) => members
            .get_column_iter()
            .zip(column.get_fields())
            .try_for_each(|((member, field), column)| fill(&nested(name, member), field, column, row, rows)),
        Field::MapInternal(map) => {
            map.entries().iter().try_for_each(|(key, field)| fill(&nested(name, &text(key)), field, column, row, rows))
        }
        Field::Null
            if column.is_group() && !matches!(column.get_basic_info().logical_type_ref(), Some(LogicalType::List)) =>
        {
            Ok(())
        }
        _ => row.cell(name, rows).map(|cell| write_cell(cell, field, column.get_basic_info().logical_type_ref())),
    }
}

fn text(field: &Field) -> String {
    let mut cell = String::new();
    match field {
        Field::Str(text) => cell.clone_from(text),
        other => write_cell(&mut cell, other, None),
    }
    cell
}

fn write_cell(cell: &mut String, field: &Field, logical: Option<&LogicalType>) {
    let timestamp = if let Some(LogicalType::Timestamp(timestamp)) = logical { Some(timestamp) } else { None };
    // A time that is not adjusted to UTC is a local one, and is written without an offset.
    let mut write_time = |micros: i64| match jiff::Timestamp::from_microsecond(micros) {
        Ok(time) if timestamp.is_none_or(|timestamp| timestamp.is_adjusted_to_u_t_c) => write!(cell, "{time}"),
        Ok(time) => write!(cell, "{}", Offset::UTC.to_datetime(time)),
        Err(_) => write!(cell, "out of range"),
    };
    _ = match *field {
        Field::TimestampMillis(millis) => write_time(millis.saturating_mul(1_000)),
        Field::TimestampMicros(micros) => write_time(micros),
        Field::Long(nanos) if timestamp.is_some_and(|timestamp| timestamp.unit == TimeUnit::NANOS) => {
            write_time(nanos.div_euclid(1_000))
        }
        Field::Date(days) => match jiff::Timestamp::from_second(86_400 * i64::from(days)) {
            Ok(time) => write!(cell, "{}", Offset::UTC.to_datetime(time).date()),
            Err(_) => write!(cell, "out of range"),
        },
        Field::Null => Ok(()),
        Field::Float(number) => return write_float(cell, widen(number)),
        Field::Double(number) => return write_float(cell, number),
        Field::Str(ref text) => cell.write_str(&literal(text)),
        Field::Bytes(ref bytes) => match std::str::from_utf8(bytes.data()) {
            Ok(text) if !matches!(logical, Some(LogicalType::Uuid)) => cell.write_str(&literal(text)),
            _ => bytes.data().iter().enumerate().try_for_each(|(n, byte)| {
                let is_dashed = bytes.len() == 16 && matches!(n, 4 | 6 | 8 | 10);
                write!(cell, "{}{byte:02x}", if is_dashed { "-" } else { "" })
            }),
        },
        Field::ListInternal(ref list) => {
            let entry = |field: &Field| match field {
                Field::Float(_) | Field::Double(_) | Field::Float16(_) => text(field),
                other => serde_json::Value::from(text(other)).to_string(),
            };
            write!(cell, "[{}]", list.elements().iter().map(entry).format(","))
        }
        Field::Decimal(_) => cell.write_str(field.to_string().trim_end_matches('.')),
        ref other => write!(cell, "{other}"),
    };
}
