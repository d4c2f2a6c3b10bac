//! A query on someone's own SQLite database, as JSON Lines.

use std::io::{BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, bail};
use itertools::Itertools;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use serde_json::{Map, Value as Json};

/// The rows and their length in bytes. The database is opened read-only.
pub(super) fn query(path: &Path, sql: &str) -> anyhow::Result<(Box<dyn Read + Send>, u64)> {
    let name = || path.display().to_string();
    let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY).with_context(name)?;
    let mut statement = database.prepare(sql).map_err(|error| anyhow::anyhow!("{}: --query: {error}", name()))?;
    let columns = statement.column_names().map(String::from).collect_vec();
    if let Some(column) = columns.iter().duplicates().next() {
        bail!("--query: two columns are named {column:?}; rename one with AS");
    }
    let (mut rows, mut lines) = (statement.query([])?, BufWriter::new(tempfile::tempfile()?));
    for number in 1u64.. {
        let Some(row) = rows.next().with_context(name)? else { break };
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
