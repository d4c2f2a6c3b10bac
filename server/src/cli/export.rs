//! `export`, and saving a stream of pieces as a file.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use bytes::Bytes;
use clap::{Args, ValueEnum};
use futures::{Stream, TryStreamExt};
use kindred_proto::v1;

use super::Client;
use super::arguments::Table;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Csv,
    #[value(alias = "ndjson", alias = "json")]
    Jsonl,
    Parquet,
}

#[derive(Args)]
pub struct Export {
    table: Table,
    /// Gzipped if its name ends in .gz [default: standard output]
    file: Option<PathBuf>,
    /// [default: by the file's name, or else csv]
    #[arg(long)]
    format: Option<Format>,
    /// For users and items: a row for each change, with its time
    #[arg(long)]
    history: bool,
}

/// The file appears only once it is whole and on the disk. Without a path, the pieces go to standard output.
pub(super) async fn save(
    path: Option<&Path>,
    pieces: impl Stream<Item = Result<Bytes, tonic::Status>>,
) -> anyhow::Result<()> {
    let mut pieces = std::pin::pin!(pieces);
    let mut copy = async |out: &mut dyn Write| {
        while let Some(piece) = pieces.try_next().await? {
            out.write_all(&piece)?;
        }
        anyhow::Ok(out.flush()?)
    };
    let Some(path) = path.filter(|path| *path != Path::new("-")) else { return copy(&mut std::io::stdout()).await };
    let name = || path.display().to_string();
    let folder =
        std::path::absolute(path)?.parent().context("that is not a file's name").with_context(name)?.to_owned();
    let mut file =
        tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path)).with_context(name)?;
    if path.extension().is_some_and(|extension| extension == "gz") {
        let mut packed = flate2::write::GzEncoder::new(&mut file, flate2::Compression::fast());
        copy(&mut packed).await?;
        packed.finish()?;
    } else {
        copy(&mut file).await?;
    }
    file.as_file().sync_all()?;
    file.persist(path).map(drop).with_context(name)
}

pub async fn export(
    client: &Client,
    Export { table, file, format, history }: Export,
    json: bool,
) -> anyhow::Result<()> {
    let name = file.as_deref().map(super::import::file_name).unwrap_or_default();
    let suggested =
        name.trim_end_matches(".gz").rsplit('.').next().and_then(|suffix| Format::from_str(suffix, true).ok());
    let kind = match format.or(suggested).unwrap_or(if json { Format::Jsonl } else { Format::Csv }) {
        Format::Csv => v1::FileType::Unspecified,
        Format::Jsonl => v1::FileType::JsonLines,
        Format::Parquet => v1::FileType::Parquet,
    };
    let request = v1::ExportRequest {
        dataset: client.dataset.clone(),
        table: v1::Scope::from(table).into(),
        r#type: kind.into(),
        history,
    };
    save(file.as_deref(), client.data().export(request).await?.into_inner().map_ok(|piece| piece.data)).await
}
