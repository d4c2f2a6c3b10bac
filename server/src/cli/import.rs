use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::Args;
use itertools::Itertools;
use kindred_proto::v1::{self, ImportOptions, ImportRequest, ImportResponse};
use tokio_stream::wrappers::ReceiverStream;

use super::arguments::Table;
use super::format::Format;
use super::{Client, export, output, sqlite};

const PIECE_BYTES: u64 = 1 << 18;

#[derive(Args)]
pub struct Import {
    pub table: Table,
    /// CSV, TSV, JSON Lines or Parquet, gzipped or not; - is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The column of ids: of users or items, or of events
    #[arg(long, value_name = "COLUMN")]
    pub id: Option<String>,
    /// The column of event types
    #[arg(long = "type", value_name = "COLUMN")]
    pub kind: Option<String>,
    /// The column of users
    #[arg(long, value_name = "COLUMN")]
    pub user: Option<String>,
    /// The column of items
    #[arg(long, value_name = "COLUMN")]
    pub item: Option<String>,
    /// The column of times: of events, or from which attributes hold
    #[arg(long, value_name = "COLUMN")]
    pub time: Option<String>,
    /// The column of ratings, quantities or amounts
    #[arg(long, value_name = "COLUMN")]
    pub value: Option<String>,
    /// The column of requests, baskets or sessions
    #[arg(long, value_name = "COLUMN")]
    pub group: Option<String>,
    /// The file is a SQLite database, and this selects the rows
    #[arg(long, value_name = "SQL")]
    pub query: Option<String>,
    /// Show how the file would be read, and store nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Write bad rows to this file, with their causes, and store the others
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    #[command(flatten)]
    pub format: Format,
}

/// A file, or standard input for `-`, and its length if it has one.
pub(super) fn open(path: &Path) -> anyhow::Result<(Box<dyn Read + Send>, u64)> {
    if path == Path::new("-") {
        return Ok((Box::new(std::io::stdin()), 0));
    }
    let file = std::fs::File::open(path).with_context(|| path.display().to_string())?;
    let length = file.metadata()?.len();
    Ok((Box::new(file), length))
}

pub(super) fn file_name(path: &Path) -> String {
    path.file_name().filter(|name| *name != "-").map_or("standard input".into(), |name| name.to_string_lossy().into())
}

pub async fn import(client: &Client, arguments: Import, json: bool) -> anyhow::Result<()> {
    let Import { table, files, id, kind, user, item, time, value, group, format, query, dry_run, rejects } = arguments;
    let named = [
        ("id", id),
        ("type", kind),
        ("user", user),
        ("item", item),
        ("time", time),
        ("value", value),
        ("group", group),
    ];
    let columns = named.into_iter().filter_map(|(field, column)| Some((field.into(), column?))).collect();
    let options = ImportOptions {
        table: v1::Scope::from(table).into(),
        file_name: String::new(),
        columns,
        format: Some(format.message()),
        dry_run,
        reject_bad_rows: rejects.is_some(),
    };
    if let Some(rejects) = &rejects {
        anyhow::ensure!(files.len() == 1, "--rejects takes the bad rows of one file; import them one at a time");
        let is_input =
            rejects.canonicalize().is_ok_and(|rejects| files[0].canonicalize().is_ok_and(|file| file == rejects));
        anyhow::ensure!(!is_input, "--rejects would replace the file that is being imported");
    }
    for path in files {
        let (name, file) =
            (file_name(&path), query.as_ref().map_or_else(|| open(&path), |sql| sqlite::query(&path, sql))?);
        let mut imported = send(client, ImportOptions { file_name: name.clone(), ..options.clone() }, file).await?;
        if let Some(rejects) = &rejects {
            export::save(Some(rejects), futures::stream::iter([Ok(std::mem::take(&mut imported.rejects))])).await?;
        }
        output::reply(json, &imported, |imported| summary(&name, table, dry_run, imported))?;
    }
    Ok(())
}

/// Gives `call` a file in pieces. `message` gets each piece, and how many bytes came before it.
pub(super) async fn upload<M: Send + 'static, T>(
    name: &str,
    mut file: Box<dyn Read + Send>,
    mut message: impl FnMut(bytes::Bytes, u64) -> M + Send + 'static,
    call: impl AsyncFnOnce(ReceiverStream<M>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let ((sender, pieces), (failure, failed)) = (tokio::sync::mpsc::channel(8), tokio::sync::oneshot::channel());
    std::thread::spawn(move || {
        for sent in (0..).step_by(PIECE_BYTES as usize) {
            let mut data = Vec::with_capacity(PIECE_BYTES as usize);
            if let Err(error) = file.by_ref().take(PIECE_BYTES).read_to_end(&mut data) {
                // The stream must not end, or the server would store the part that it has as the whole file.
                failure.send(error).ok();
                return std::mem::forget(sender);
            }
            let is_last = data.is_empty();
            if sender.blocking_send(message(data.into(), sent)).is_err() || is_last {
                break;
            }
        }
    });
    tokio::select! {
        done = call(ReceiverStream::new(pieces)) => done,
        Ok(error) = failed => Err(anyhow!("{name}: {error}")),
    }
}

/// The last reply, with all the rejects in it.
pub async fn send(
    client: &Client,
    options: ImportOptions,
    (file, length): (Box<dyn Read + Send>, u64),
) -> anyhow::Result<ImportResponse> {
    let (name, bar) = (options.file_name.clone(), output::bar(&options.file_name));
    let (mut first, reading) = (
        ImportRequest { dataset: client.dataset.clone(), options: Some(options), ..Default::default() },
        bar.downgrade(),
    );
    let message = move |data, sent: u64| {
        reading.upgrade().inspect(|bar| bar.set_position((400 * sent).checked_div(length).unwrap_or(0)));
        ImportRequest { data, ..std::mem::take(&mut first) }
    };
    let call = async |pieces| {
        let mut replies = client.data().import(pieces).await?.into_inner();
        let mut rejects = Vec::new();
        while let Some(reply) = replies.message().await? {
            rejects.extend_from_slice(&reply.rejects);
            if reply.done {
                return Ok(ImportResponse { rejects: rejects.into(), ..reply });
            }
            let handled = reply.stored + reply.duplicates + reply.conflicts;
            bar.set_message(format!("{} rows {}", reply.rows, if handled == 0 { "read" } else { "to store" }));
            if handled > 0 {
                bar.set_position(400 + 600 * handled / reply.rows.max(1));
            }
        }
        Err(anyhow!("the server stopped before {name} was stored; import it again"))
    };
    upload(&name, file, message, call).await
}

fn summary(name: &str, table: Table, dry_run: bool, imported: &ImportResponse) -> String {
    let columns =
        imported.columns.iter().filter(|column| !column.header.is_empty() || !column.field.is_empty()).map(|column| {
            let use_ = match output::word(column.kind().as_str_name()) {
                _ if column.field.is_empty() => "left out".into(),
                kind if kind.is_empty() => format!("the {}", column.field),
                kind => format!("a {kind}"),
            };
            [column.header.clone(), use_]
        });
    let ImportResponse { rows, stored, duplicates, conflicts, rejected, .. } = imported;
    let outcome = if dry_run {
        "nothing stored, as this is a dry run".into()
    } else {
        format!("{stored} {table} stored, {duplicates} already there")
    };
    let outcome = match imported.updated {
        0 => outcome,
        updated => format!("{outcome}, of which {updated} were updated from the file"),
    };
    let rejected = if *rejected > 0 { format!(", {rejected} rejected") } else { String::new() };
    let mut text =
        format!("{}\n{name}: {rows} rows{rejected}; {outcome}.", output::table(["Column", "Read as"], columns));
    let lacks = |field: &str| {
        matches!(table, Table::Events)
            && imported.columns.iter().all(|column| column.field != field || column.kind != 0)
    };
    let time = imported.columns.iter().find(|column| column.kind() == v1::Kind::Time);
    if let Some(column) = time.filter(|_| lacks("time")) {
        text += &format!("\nThe events have no time. If that is {:?}, the import needs --time {0:?}.", column.header);
    }
    if *conflicts > 0 {
        let ids = imported.conflicting_ids.iter().map(|id| format!("{id:?}")).join(", ");
        text += &format!("\n{conflicts} were not stored, because their ids are in use with other content: {ids}.");
    }
    text
}
