//! Writing CSV and JSON Lines.

use std::io::{self, Write};

use kindred_feature_store::{Result, Value};

use super::{Header, Page};
use crate::files::escape::literal;

pub(super) fn csv(headers: &[Header], pages: impl Iterator<Item = Result<Page>>, out: impl Write) -> Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record(headers.iter().map(|(name, _)| literal(name).into_owned())).map_err(io::Error::from)?;
    for page in pages {
        for row in page?.chunks(headers.len()) {
            let mut write = |value: &Value| match value {
                Value::Missing => csv.write_field(""),
                Value::Text(word) => csv.write_field(&*literal(word.as_str())),
                Value::Time(time) => csv.write_field(time.to_string()),
                other => csv.write_field(other.to_json().to_string()),
            };
            row.iter()
                .try_for_each(&mut write)
                .and_then(|()| csv.write_record(None::<&[u8]>))
                .map_err(io::Error::from)?;
        }
    }
    Ok(csv.flush()?)
}

pub(super) fn json_lines(
    headers: &[Header],
    pages: impl Iterator<Item = Result<Page>>,
    mut out: impl Write,
) -> Result<()> {
    for page in pages {
        for row in page?.chunks(headers.len()) {
            let members = headers.iter().zip(row).filter(|(_, value)| !value.is_missing());
            let object: serde_json::Map<_, _> =
                members.map(|((name, _), value)| (name.clone(), value.to_json())).collect();
            serde_json::to_writer(&mut out, &object).map_err(io::Error::from)?;
            out.write_all(b"\n")?;
        }
    }
    Ok(out.flush()?)
}
