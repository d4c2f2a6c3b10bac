//! The rows of a Parquet file.

mod sizes;

use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};

use itertools::Itertools;
use jiff::tz::Offset;
use kindred_feature_store::{Error, Place, Result, widen};
use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::TreeBuilder;
use parquet::schema::types::TypePtr;

use super::chunk::Assembler;
use super::escape::literal;
use super::kinds::{self, DECLARED_KINDS};
use super::limits::{COLUMNS, ROW_BYTES, row_too_long, too_many_columns};
use super::named::{NamedRow, nested, write_float};

/// Reads the whole of `bytes` into a temporary file first, because Parquet's index is at its end.
pub(super) fn read(mut bytes: impl Read, rows: &mut Assembler<'_>) -> Result<()> {
    let (mut file, name) = (tempfile::tempfile()?, rows.name);
    std::io::copy(&mut bytes, &mut file).at(name)?;
    // The library panics at some damage, and at types that it does not know.
    catch_unwind(AssertUnwindSafe(|| read_file(&file, rows)))
        .unwrap_or_else(|_| Err(Error::invalid(name, "is damaged, or has a type of column that cannot be read")))
}

fn read_file(file: &File, rows: &mut Assembler<'_>) -> Result<()> {
    let name = rows.name;
    let reader = SerializedFileReader::new(file.try_clone()?).at(name)?;
    let metadata = reader.metadata().file_metadata();
    if metadata.schema_descr().num_columns() > COLUMNS {
        return Err(too_many_columns(name));
    }
    let declared = metadata.key_value_metadata().into_iter().flatten().find(|entry| entry.key == DECLARED_KINDS);
    if let Some(text) = declared.and_then(|entry| entry.value.as_deref()) {
        rows.kinds = kinds::parse(text).at(format_args!("{name}, metadata {DECLARED_KINDS:?}"))?;
    }
    let columns = metadata.schema().get_fields();
    let mut row = NamedRow::default();
    let mut line = 1;
    for group in 0..reader.num_row_groups() {
        let group = reader.get_row_group(group).at(name)?;
        let decoder = TreeBuilder::new().with_batch_size(sizes::rows_at_once(file, &*group, line, rows)?);
        for fields in decoder.as_iter(metadata.schema_descr_ptr(), &*group).at(name)? {
            let fields = fields.map_err(|error| Error::invalid(rows.place(line), error))?;
            if fields.get_column_iter().map(|(_, field)| text_bytes(field)).sum::<usize>() > ROW_BYTES {
                return Err(row_too_long(rows.place(line)));
            }
            for ((name, field), column) in fields.get_column_iter().zip(columns) {
                fill(name, field, column, &mut row, rows)?;
            }
            row.finish(line, rows)?;
            line = line.saturating_add(1);
        }
    }
    if line == 1 {
        // A table without rows still has its columns.
        columns.iter().try_for_each(|column| rows.add_column(column.name().into()))?;
    }
    Ok(())
}

fn text_bytes(field: &Field) -> usize {
    match field {
        Field::Str(text) => text.len(),
        Field::Bytes(bytes) => bytes.len(),
        Field::Group(members) => members.get_column_iter().map(|(name, field)| name.len() + text_bytes(field)).sum(),
        Field::ListInternal(list) => list.elements().iter().map(text_bytes).sum(),
        Field::MapInternal(map) => map.entries().iter().map(|(key, field)| text_bytes(key) + text_bytes(field)).sum(),
        _ => 0,
    }
}

fn fill(name: &str, field: &Field, column: &TypePtr, row: &mut NamedRow, rows: &mut Assembler<'_>) -> Result<()> {
    match field {
        Field::Group(members) => members
            .get_column_iter()
            .zip(column.get_fields())
            .try_for_each(|((member, field), column)| fill(&nested(name, member, rows)?, field, column, row, rows)),
        Field::MapInternal(map) => map
            .entries()
            .iter()
            .try_for_each(|(key, field)| fill(&nested(name, &text(key), rows)?, field, column, row, rows)),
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
