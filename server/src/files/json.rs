//! The rows of JSON Lines, or of one JSON array of objects.

use std::fmt::Write;
use std::io::{BufRead, Read};

use kindred_feature_store::{Error, Place, Result};
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::Value as Json;

use super::chunk::{Assembler, NOT_UTF8, ROW_BYTES};
use super::escape::literal;
use super::named::{NamedRow, nested, write_float};

/// Returns what is wrong with the value, if anything.
fn fill(name: &str, value: &Json, row: &mut NamedRow, rows: &mut Assembler<'_>) -> Result<Option<String>> {
    match value {
        Json::Object(members) => {
            for (member, value) in members {
                let fault = if name.is_empty() {
                    fill(member, value, row, rows)
                } else {
                    fill(&nested(name, member), value, row, rows)
                };
                if let Some(fault) = fault? {
                    return Ok(Some(fault));
                }
            }
        }
        Json::Null => _ = row.cell(name, rows)?,
        Json::String(text) => row.cell(name, rows)?.push_str(&literal(text)),
        Json::Number(number) if number.is_f64() => match number.as_f64().unwrap_or_default() {
            number if number.abs() >= 9e18 => {
                return Ok(Some(format!("{name:?} has too many digits for a number: quote it")));
            }
            number => write_float(row.cell(name, rows)?, number),
        },
        other => _ = write!(row.cell(name, rows)?, "{other}"),
    }
    Ok(None)
}

fn push(line: u32, object: &Json, row: &mut NamedRow, rows: &mut Assembler<'_>) -> Result<()> {
    let fault = if object.is_object() { fill("", object, row, rows)? } else { Some("is not a JSON object".into()) };
    let Some(fault) = fault else { return row.finish(line, rows) };
    row.clear();
    rows.reject(line, fault, || vec![object.to_string()])
}

pub(super) fn read_lines(mut text: impl BufRead, rows: &mut Assembler<'_>) -> Result<()> {
    let (mut bytes, mut row) = (Vec::new(), NamedRow::default());
    for line in 1..u32::MAX {
        bytes.clear();
        match text.by_ref().take(ROW_BYTES as u64).read_until(b'\n', &mut bytes).at(rows.name)? {
            0 => break,
            ROW_BYTES => return Err(Error::invalid(rows.place(line), format!("is over {} MiB long", ROW_BYTES >> 20))),
            _ => {}
        }
        let object = std::str::from_utf8(&bytes).map_err(|_| Error::invalid(rows.place(line), NOT_UTF8))?.trim();
        match serde_json::from_str(object) {
            _ if object.is_empty() => {}
            Ok(object) => push(line, &object, &mut row, rows)?,
            Err(error) => {
                let cause = format!("is not one JSON object: {}", error.to_string().replace("line 1 ", ""));
                rows.reject(line, cause, || vec![object.into()])?;
            }
        }
    }
    Ok(())
}

/// Its rows are numbered by their places in the array.
pub(super) fn read_array(text: impl BufRead, rows: &mut Assembler<'_>) -> Result<()> {
    struct Objects<'r, 'a>(&'r mut Assembler<'a>, &'r mut Result<()>);
    impl<'de> Visitor<'de> for Objects<'_, '_> {
        type Value = ();

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("an array of objects")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut objects: A) -> Result<(), A::Error> {
            let (mut row, mut line) = (NamedRow::default(), 0);
            while let Some(object) = objects.next_element()?.filter(|_| self.1.is_ok()) {
                line += 1;
                *self.1 = push(line, &object, &mut row, self.0);
            }
            Ok(())
        }
    }
    let (mut json, mut pushed) = (serde_json::Deserializer::from_reader(text), Ok(()));
    let parsed = json.deserialize_seq(Objects(rows, &mut pushed)).and_then(|()| json.end());
    let cause = |error: serde_json::Error| match error.to_string() {
        message if message.contains("unicode code point") => format!("line {} {NOT_UTF8}", error.line()),
        message => message,
    };
    pushed.and(parsed.map_err(cause).at(rows.name))
}
