//! Writing Parquet, with a row group for each page.

use std::io::Write;
use std::sync::Arc;

use kindred_feature_store::{Error, Kind, Result, Value};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArrayType, DataType, DoubleType, FloatType, Int64Type};
use parquet::errors::Result as Written;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::{Type, TypePtr};

use super::Page;
use super::columns::{Column, declared_kinds};
use crate::files::DECLARED_KINDS;

const TEXT_BYTES: usize = 1 << 16;

fn column_type(Column { header: name, kind, .. }: &Column) -> Written<TypePtr> {
    let (physical, logical) = match kind {
        Kind::Number => (Physical::DOUBLE, None),
        Kind::Vector => (Physical::FLOAT, None),
        Kind::Boolean => (Physical::BOOLEAN, None),
        Kind::Time => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
        Kind::Category | Kind::Text | Kind::List => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    let leaf = |name, repetition| {
        Type::primitive_type_builder(name, physical)
            .with_logical_type(logical.clone())
            .with_repetition(repetition)
            .build()
            .map(Arc::new)
    };
    if !matches!(kind, Kind::List | Kind::Vector) {
        return leaf(name, Repetition::OPTIONAL);
    }
    let entries = Type::group_type_builder("list").with_repetition(Repetition::REPEATED);
    let entries = entries.with_fields(vec![leaf("element", Repetition::REQUIRED)?]).build()?;
    let list = Type::group_type_builder(name).with_repetition(Repetition::OPTIONAL);
    list.with_logical_type(Some(LogicalType::List)).with_fields(vec![entries.into()]).build().map(Arc::new)
}

/// `entries` gives what one value holds. Levels tell a missing value (0) from a present one (1), and a list's entry (2).
fn write_column<'a, T: DataType>(
    writer: &mut SerializedColumnWriter<'_>,
    values: impl Iterator<Item = &'a Value>,
    is_list: bool,
    mut entries: impl FnMut(&Value, &mut Vec<T::T>),
) -> Written<()> {
    let (mut data, mut defined, mut repeated) = (Vec::new(), Vec::new(), Vec::new());
    for value in values {
        let before = data.len();
        entries(value, &mut data);
        let count = data.len() - before;
        let level = if is_list { i16::from(!value.is_missing()) + i16::from(count > 0) } else { i16::from(count > 0) };
        defined.extend(std::iter::repeat_n(level, count.max(1)));
        repeated.extend((0..count.max(1)).map(|n| i16::from(n > 0)));
    }
    writer.typed::<T>().write_batch(&data, Some(&defined), is_list.then_some(&repeated)).map(drop)
}

fn write_page<W: Write + Send>(file: &mut SerializedFileWriter<W>, columns: &[Column], page: &Page) -> Written<()> {
    let mut group = file.next_row_group()?;
    for (n, Column { kind, .. }) in columns.iter().enumerate() {
        let (Some(mut writer), values) = (group.next_column()?, page.iter().skip(n).step_by(columns.len())) else {
            break;
        };
        match kind {
            Kind::Number => {
                write_column::<DoubleType>(&mut writer, values, false, |value, data| data.extend(value.number()))
            }
            Kind::Boolean => write_column::<BoolType>(&mut writer, values, false, |value, data| {
                data.extend(value.number().map(|flag| flag != 0.0))
            }),
            Kind::Time => write_column::<Int64Type>(&mut writer, values, false, |value, data| {
                data.extend(if let Value::Time(time) = value { Some(time.0) } else { None });
            }),
            Kind::Vector => write_column::<FloatType>(&mut writer, values, true, |value, data| {
                data.extend(if let Value::Vector(numbers) = value { &numbers[..] } else { &[] });
            }),
            // Entries are slices of shared buffers, which spares an allocation for each.
            Kind::Category | Kind::Text | Kind::List => {
                let mut buffer = bytes::BytesMut::new();
                write_column::<ByteArrayType>(&mut writer, values, *kind == Kind::List, |value, data| {
                    let mut push = |text: &str| {
                        buffer.reserve(if buffer.capacity() < text.len() { TEXT_BYTES } else { 0 });
                        buffer.extend_from_slice(text.as_bytes());
                        data.push(buffer.split().freeze().into());
                    };
                    value.words().iter().for_each(|word| push(word.as_str()));
                })
            }
        }?;
        writer.close()?;
    }
    group.close().map(drop)
}

pub(super) fn write(
    columns: &[Column],
    pages: impl Iterator<Item = Result<Page>>,
    out: impl Write + Send,
) -> Result<()> {
    let failed = |error: parquet::errors::ParquetError| Error::Storage(error.to_string());
    let types = columns.iter().map(column_type).collect::<Written<_>>().map_err(failed)?;
    let schema = Type::group_type_builder("table").with_fields(types).build().map_err(failed)?;
    let kinds = declared_kinds(columns).map(|kinds| vec![KeyValue::new(DECLARED_KINDS.into(), kinds)]);
    let properties =
        WriterProperties::builder().set_compression(Compression::SNAPPY).set_key_value_metadata(kinds).build();
    let mut file = SerializedFileWriter::new(out, schema.into(), properties.into()).map_err(failed)?;
    for page in pages {
        write_page(&mut file, columns, &page?).map_err(failed)?;
    }
    Ok(file.into_inner().map_err(failed)?.flush()?)
}
