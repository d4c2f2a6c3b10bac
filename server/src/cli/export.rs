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

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// A file appears only once it is whole and on the disk, with the permissions of the one that it replaces. A pipe or a
/// device is written to. Without a path, the pieces go to standard output.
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
    let mut write = async |file: &mut dyn Write| {
        if path.extension().is_none_or(|extension| extension != "gz") {
            return copy(file).await;
        }
        let mut packed = flate2::write::GzEncoder::new(file, flate2::Compression::fast());
        copy(&mut packed).await?;
        Ok(packed.try_finish()?)
    };
    if path.metadata().is_ok_and(|target| !target.is_file()) {
        return write(&mut std::fs::File::options().write(true).open(path).with_context(name)?).await;
    }
    // A link may lead to a file that does not exist yet.
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let target = std::iter::successors(Some(path.to_owned()), follow).take(MOST_LINKS).last().unwrap_or_default();
    let mut file = atomic_write_file::AtomicWriteFile::open(target).with_context(name)?;
    write(&mut file).await?;
    file.commit().with_context(name)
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
