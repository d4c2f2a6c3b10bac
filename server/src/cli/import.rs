use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow};
use itertools::Itertools;
use kindred_proto::v1::{self, ImportOptions, ImportRequest, ImportResponse};
use tokio_stream::wrappers::ReceiverStream;

use super::arguments::{Import, Table};
use super::{Client, output};

const PIECE_BYTES: u64 = 1 << 18;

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
    let Import { table, files, id, kind, user, item, time, value, group, format } = arguments;
    let named = [
        ("id", id),
        ("type", kind),
        ("user", user),
        ("item", item),
        ("time", time),
        ("value", value),
        ("group", group),
    ];
    let scope = match table {
        Table::Events => v1::Scope::Event,
        Table::Users => v1::Scope::User,
        Table::Items => v1::Scope::Item,
    };
    let columns = named.into_iter().filter_map(|(field, column)| Some((field.into(), column?))).collect();
    let options =
        ImportOptions { table: scope.into(), file_name: String::new(), columns, format: Some(format.message()) };
    for path in files {
        let name = file_name(&path);
        let imported = send(client, ImportOptions { file_name: name.clone(), ..options.clone() }, open(&path)?).await?;
        output::reply(json, &imported, |imported| summary(&name, table, imported))?;
    }
    Ok(())
}

pub async fn send(
    client: &Client,
    options: ImportOptions,
    (mut file, length): (Box<dyn Read + Send>, u64),
) -> anyhow::Result<ImportResponse> {
    let (name, bar) = (options.file_name.clone(), output::bar(&options.file_name));
    let (sender, pieces) = tokio::sync::mpsc::channel(8);
    let (failure, mut failed) = tokio::sync::oneshot::channel();
    let (mut request, reading) = (
        ImportRequest { dataset: client.dataset.clone(), options: Some(options), ..Default::default() },
        bar.downgrade(),
    );
    std::thread::spawn(move || {
        for sent in (0..).step_by(PIECE_BYTES as usize) {
            let mut data = Vec::with_capacity(PIECE_BYTES as usize);
            if let Err(error) = file.by_ref().take(PIECE_BYTES).read_to_end(&mut data) {
                // The stream must not end, or the server would store the part that it has as the whole file.
                failure.send(error).ok();
                return std::mem::forget(sender);
            }
            let is_last = data.is_empty();
            if sender.blocking_send(ImportRequest { data: data.into(), ..std::mem::take(&mut request) }).is_err()
                || is_last
            {
                break;
            }
            reading.upgrade().inspect(|bar| bar.set_position((400 * sent as u64).checked_div(length).unwrap_or(0)));
        }
    });
    let imported = async {
        let mut replies = client.data().import(ReceiverStream::new(pieces)).await?.into_inner();
        while let Some(reply) = replies.message().await? {
            if reply.done {
                return Ok(reply);
            }
            let handled = reply.stored + reply.duplicates + reply.conflicts;
            bar.set_message(format!("{} rows {}", reply.rows, if handled == 0 { "read" } else { "to store" }));
            if handled > 0 {
                bar.set_position(400 + 600 * handled / reply.rows.max(1));
            }
        }
        Err(anyhow!("the server stopped before {name} was stored; import it again"))
    };
    tokio::select! {
        imported = imported => imported,
        Ok(error) = &mut failed => Err(anyhow!("{name}: {error}")),
    }
}

fn summary(name: &str, table: Table, imported: &ImportResponse) -> String {
    let columns =
        imported.columns.iter().filter(|column| !column.header.is_empty() || !column.field.is_empty()).map(|column| {
            let use_ = match output::word(column.kind().as_str_name()) {
                _ if column.field.is_empty() => "empty, so left out".into(),
                kind if kind.is_empty() => format!("the {}", column.field),
                kind => format!("a {kind}"),
            };
            [column.header.clone(), use_]
        });
    let ImportResponse { rows, stored, duplicates, conflicts, .. } = imported;
    let mut text = format!(
        "{}\n{name}: {rows} rows; {stored} {table} stored, {duplicates} already there.",
        output::table(["Column", "Read as"], columns)
    );
    if *conflicts > 0 {
        let ids = imported.conflicting_ids.iter().map(|id| format!("{id:?}")).join(", ");
        text += &format!("\n{conflicts} were not stored, because their ids are in use with other content: {ids}.");
    }
    text
}
