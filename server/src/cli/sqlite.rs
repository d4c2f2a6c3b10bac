//! A query on someone's own SQLite database, as JSON Lines.

use std::io::{BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, bail};
use itertools::Itertools;
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use serde_json::{Map, Value as Json};

use crate::files::limits::{ROW_BYTES, row_too_long};

/// The rows and their length in bytes. The database is opened read-only.
pub(super) fn query(path: &Path, sql: &str) -> anyhow::Result<(Box<dyn Read + Send>, u64)> {
    let name = || path.display().to_string();
    let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY).with_context(name)?;
    database.set_limit(Limit::SQLITE_LIMIT_LENGTH, ROW_BYTES as i32)?;
    let mut statement = database.prepare(sql).map_err(|error| anyhow::anyhow!("{}: --query: {error}", name()))?;
    let columns = statement.column_names().map(String::from).collect_vec();
    if let Some(column) = columns.iter().duplicates().next() {
        bail!("--query: two columns are named {column:?}; rename one with AS");
    }
    let (mut rows, mut lines) = (statement.query([])?, BufWriter::new(tempfile::tempfile()?));
    for number in 1u64.. {
        let too_long = || row_too_long(format!("{} row {number}", name()));
        let row = match rows.next() {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::TooBig) => bail!(too_long()),
            Ok(None) => break,
            Ok(Some(row)) => row,
            Err(error) => return Err(error).with_context(name),
        };
        let texts = (0..columns.len()).filter_map(|n| row.get_ref(n).ok()?.as_bytes().ok());
        if texts.map(<[u8]>::len).sum::<usize>() > ROW_BYTES {
            bail!(too_long());
        }
        let member = |(n, column): (usize, &String)| {
            let value = match row.get_ref(n)? {
                ValueRef::Null => Json::Null,
                ValueRef::Integer(number) => number.into(),
                ValueRef::Real(number) => number.into(),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => std::str::from_utf8(bytes)
                    .with_context(|| {
                        format!("{} row {number}, column {column:?}: is not text; select hex({column})", name())
                    })?
                    .into(),
            };
            Ok((column.clone(), value))
        };
        serde_json::to_writer(
            &mut lines,
            &columns.iter().enumerate().map(member).collect::<anyhow::Result<Map<_, _>>>()?,
        )?;
        lines.write_all(b"\n")?;
    }
    let mut file = lines.into_inner()?;
    let length = file.stream_position()?;
    anyhow::ensure!(length > 0, "{}: the query gives no rows", name());
    file.rewind()?;
    Ok((Box::new(file), length))
}
