//! Writing CSV and JSON Lines.

use std::borrow::Cow;
use std::io::{self, Write};

use kindred_feature_store::{Result, Value};

use super::Page;
use super::columns::{Column, declared_kinds};
use crate::files::DECLARED_KINDS;
use crate::files::escape::{leading_literal, literal};

pub(super) fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Missing => "".into(),
        Value::Text(word) => literal(word.as_str()),
        Value::Time(time) => time.to_string().into(),
        other => other.to_json().to_string().into(),
    }
}

pub(super) fn csv(columns: &[Column], pages: impl Iterator<Item = Result<Page>>, out: impl Write) -> Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    let mut kinds = declared_kinds(columns);
    let headers = columns.iter().map(|column| literal(&column.header).into_owned());
    csv.write_record(headers.chain(kinds.is_some().then(|| DECLARED_KINDS.into()))).map_err(io::Error::from)?;
    for page in pages {
        for row in page?.chunks(columns.len()) {
            for (n, value) in row.iter().enumerate() {
                let cell = match value {
                    Value::Text(id) if n == 0 => leading_literal(id.as_str()),
                    other => cell(other),
                };
                csv.write_field(&*cell).map_err(io::Error::from)?;
            }
            // Taking the kinds leaves an empty cell for the later rows.
            csv.write_record(kinds.as_mut().map(std::mem::take)).map_err(io::Error::from)?;
        }
    }
    Ok(csv.flush()?)
}

pub(super) fn json_lines(
    columns: &[Column],
    pages: impl Iterator<Item = Result<Page>>,
    mut out: impl Write,
) -> Result<()> {
    let mut kinds = declared_kinds(columns);
    for page in pages {
        for row in page?.chunks(columns.len()) {
            // The first row names every column whose kind it declares, since some may have no value in any row.
            let is_written =
                |(column, value): &(&Column, &Value)| !value.is_missing() || (kinds.is_some() && !column.is_evident);
            let members = columns.iter().zip(row).filter(is_written);
            let mut object: serde_json::Map<_, _> =
                members.map(|(column, value)| (column.header.clone(), value.to_json())).collect();
            object.extend(kinds.take().map(|kinds| (DECLARED_KINDS.into(), kinds.into())));
            serde_json::to_writer(&mut out, &object).map_err(io::Error::from)?;
            out.write_all(b"\n")?;
        }
    }
    Ok(out.flush()?)
}
