//! Backups. Whatever the back end, one is a SQLite file that is a dataset itself.

use std::path::Path;

use super::Dataset;
use crate::storage::{Change, Location, Store};
use crate::{Error, Result};

impl Dataset {
    /// Writes one consistent state to a new file. Writes go on meanwhile.
    pub fn back_up(&self, path: &Path) -> Result<()> {
        Store::open(&self.location)?.copy_to(path)
    }

    /// Takes the content of a backup, in one transaction. Only an empty dataset does so without `replace`.
    pub fn restore(&self, path: &Path, replace: bool) -> Result<()> {
        if std::fs::metadata(path)?.len() == 0 {
            return Err(Error::invalid("backup", "is empty"));
        }
        let unfit = |error| Error::invalid("backup", error);
        let source = Store::open(&Location::File(path.into()))
            .and_then(|source| source.check().map(|()| source))
            .map_err(unfit)?;
        let _no_import = self.location.lock_for_import()?;
        self.writer.write_alone(move |transaction| {
            if transaction.base.sequence > 0 && !replace {
                return Err(Error::Precondition(
                    "dataset: it has data; restore under another name, or say to replace it".into(),
                ));
            }
            transaction.store.copy_from(&source)?;
            transaction.log(Change::Restored).map(drop)
        })
    }
}
