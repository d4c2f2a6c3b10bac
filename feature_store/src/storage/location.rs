//! Where datasets are kept, and how one is made, reached and replaced.

use std::path::PathBuf;

use parking_lot::Mutex;

use super::pool::WhenFull;
use super::sqlite::files::{self, FileState};
use super::{Postgres, Store, sqlite};
use crate::Result;

/// Where datasets are kept.
#[derive(Clone)]
pub enum Storage {
    /// A SQLite file for each.
    Folder(PathBuf),
    /// A schema for each.
    Postgres(Postgres),
}

impl Storage {
    /// In order.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = match self {
            Self::Folder(folder) => files::names(folder),
            Self::Postgres(database) => database.names(),
        }?;
        names.sort();
        Ok(names)
    }

    /// The caller sees to it that the name is fit for a file.
    pub fn locate(&self, name: &str) -> Location {
        match self {
            Self::Folder(folder) => Location::File(folder.join(name).with_added_extension(files::EXTENSION)),
            Self::Postgres(database) => Location::Schema(database.clone(), name.into()),
        }
    }
}

/// Where one dataset is.
#[derive(Clone)]
pub enum Location {
    File(PathBuf),
    Schema(Postgres, String),
}

/// Released when it is dropped, or when its process dies.
pub(crate) type Lock = Box<dyn Send>;

/// What a read gave, and the state of the file just before it.
pub(crate) struct Cached<T>(Mutex<Option<(FileState, T)>>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl Location {
    /// Makes the dataset if it is new, and migrates it if an earlier release wrote it.
    pub(crate) fn prepare(&self) -> Result<()> {
        let exists = || match self {
            Self::File(path) => Ok(path.try_exists()?),
            Self::Schema(database, name) => database.has(name),
        };
        if !exists()? {
            let _alone = self.lock()?;
            if !exists()? {
                self.create(|_| Ok(()))?;
            }
        }
        self.store()?.migrate()
    }

    /// Puts a new dataset, with what `fill` writes to it, in the place of whatever is here. All of it appears or none.
    /// The caller holds the lock.
    pub(crate) fn create(&self, fill: impl FnOnce(&Store) -> Result<()>) -> Result<()> {
        match self {
            Self::File(path) => files::replace(path, |draft| {
                let store = Store::from(sqlite::Connection::draft(draft)?);
                store.write(|| store.lay_out().and_then(|()| fill(&store)))
            }),
            Self::Schema(..) => {
                let store = self.store()?;
                store.bracket(super::Bracket::Create, || store.lay_out().and_then(|()| fill(&store)))
            }
        }
    }

    /// Borrows a connection, and waits if all are in use.
    pub(crate) fn store(&self) -> Result<Store> {
        self.borrow(WhenFull::Wait)
    }

    /// The same for a caller that holds one already.
    pub(crate) fn second_store(&self) -> Result<Store> {
        self.borrow(WhenFull::Exceed)
    }

    fn borrow(&self, when_full: WhenFull) -> Result<Store> {
        match self {
            Self::File(path) => sqlite::borrow(path, when_full).map(Store::Sqlite),
            Self::Schema(database, name) => database.borrow(name, when_full).map(Store::Postgres),
        }
    }

    /// Closes the idle connections to a file, which empties its log.
    pub(crate) fn close(&self) {
        if let Self::File(path) = self {
            sqlite::close(path);
        }
    }

    /// Skips `read` while the file is as it was the last time, so that polling a quiet dataset takes no connection.
    pub(crate) fn cached<T: Clone>(&self, cache: &Cached<T>, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let state = if let Self::File(path) = self { FileState::settled(path) } else { None };
        let Some(state) = state else { return read() };
        if let Some((_, value)) = cache.0.lock().as_ref().filter(|(known, _)| *known == state) {
            return Ok(value.clone());
        }
        read().inspect(|value| *cache.0.lock() = Some((state, value.clone())))
    }

    /// Waits while a stalled reader keeps SQLite's log from being emptied.
    pub(crate) fn make_room(&self) -> Result<()> {
        if let Self::File(path) = self { sqlite::make_room(path) } else { Ok(()) }
    }

    /// Copies what it can of SQLite's log into the file, which the writer would otherwise stop to do.
    pub(crate) fn checkpoint(&self) -> Result<()> {
        if let Self::File(path) = self { sqlite::borrow(path, WhenFull::Wait)?.checkpoint() } else { Ok(()) }
    }

    /// Leaves no trace of deleted rows in the files, where those are Kindred's.
    pub(crate) fn purge(&self) -> Result<()> {
        let Self::File(path) = self else { return Ok(()) };
        files::remove_draft(path)?;
        sqlite::borrow(path, WhenFull::Wait)?.purge()
    }

    /// Waits until no other import, restore or creation of the dataset holds it, in any process.
    pub(crate) fn lock(&self) -> Result<Lock> {
        match self {
            Self::File(path) => files::lock(path),
            Self::Schema(database, name) => database.lock(name),
        }
    }
}
