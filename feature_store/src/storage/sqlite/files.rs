//! A dataset's files, as the file system sees them.

use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use itertools::Itertools;

use crate::Result;
use crate::storage::{Lock, damaged};

pub const EXTENSION: &str = "sqlite";
/// The coarsest clock that a file system stamps files with.
const TICK: Duration = Duration::from_secs(2);

pub fn names(folder: &Path) -> Result<Vec<String>> {
    let name = |path: PathBuf| Some(path.file_name()?.to_str()?.strip_suffix(EXTENSION)?.strip_suffix('.')?.to_owned());
    Ok(std::fs::read_dir(folder)?.filter_map_ok(|entry| name(entry.path())).try_collect()?)
}

pub fn lock(path: &Path) -> Result<Lock> {
    let file = File::options().create(true).truncate(false).write(true).open(path.with_added_extension("lock"))?;
    file.lock()?;
    Ok(Box::new(file))
}

/// SQLite keeps its own files beside the one that a link leads to.
fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.canonicalize().unwrap_or_else(|_| path.into()).into_os_string();
    name.push(suffix);
    name.into()
}

/// Zero where there is none.
pub fn log_bytes(path: &Path) -> u64 {
    std::fs::metadata(beside(path, "-wal")).map_or_default(|log| log.len())
}

fn remove_if_present(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

/// Removes what an interrupted [`replace`] left.
pub fn remove_draft(path: &Path) -> Result<()> {
    remove_if_present(&beside(path, "-draft"))
}

/// Has `write` make a database under another name, and then moves that here. So a file in this place is always whole,
/// and one that is empty has been damaged.
pub fn replace(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let (path, draft) = (beside(path, ""), tempfile::TempPath::try_from_path(beside(path, "-draft"))?);
    let mut file = File::create(&draft)?;
    if let Ok(old) = path.metadata() {
        file.set_permissions(old.permissions())?;
    }
    write(&draft)?;
    super::header::set_journal(&mut file, super::header::Journal::WriteAhead)?;
    file.sync_all()?;
    drop(file);
    // SQLite would apply the old file's log to the new one.
    ["-wal", "-shm"].iter().try_for_each(|suffix| remove_if_present(&beside(&path, suffix)))?;
    draft.persist(&path).map_err(|failure| failure.error)?;
    #[cfg(unix)]
    File::open(std::path::absolute(&path)?.with_file_name("."))?.sync_all()?;
    Ok(())
}

/// Tells a file from another that has taken its place.
#[derive(Clone, Copy, PartialEq)]
pub struct FileId(u64);

impl FileId {
    /// Refuses an empty file, which SQLite would take for a new database, deleting its log.
    pub fn of(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().display();
        match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(damaged(format_args!("{name} is gone"))),
            Ok(file) if file.len() == 0 => {
                Err(damaged(format_args!("{name} is empty: restore a backup over it, or delete it to start afresh")))
            }
            other => Ok(Self::from(&other?)),
        }
    }
}

impl From<&Metadata> for FileId {
    fn from(_file: &Metadata) -> Self {
        Self(cfg_select! {
            unix => std::os::unix::fs::MetadataExt::ino(_file),
            _ => 0,
        })
    }
}

/// Equal for as long as nothing is committed.
#[derive(Clone, Copy, PartialEq)]
pub struct FileState(FileId, u64, SystemTime);

impl FileState {
    /// `None` while the log holds commits, or the file has changed so lately that it could change again unnoticed.
    pub fn settled(path: &Path) -> Option<Self> {
        // The log comes first, since a commit moves from there to the file.
        let file = (log_bytes(path) == 0).then(|| path.metadata().ok())??;
        let modified = file.modified().ok()?;
        (modified.elapsed().ok()? > TICK).then(|| Self(FileId::from(&file), file.len(), modified))
    }
}
