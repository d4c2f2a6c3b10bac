//! Making and restoring backups.

use super::Dataset;
use crate::storage::Backup;
use crate::{Error, Result};

impl Dataset {
    /// One consistent state, in a temporary file that has no name. Writes go on meanwhile.
    pub fn back_up(&self) -> Result<std::fs::File> {
        self.location().back_up()
    }

    /// Takes the content of a backup, in one transaction. Only an empty dataset does so without `replace`.
    ///
    /// If this finds the dataset damaged, [`crate::Location::restore_over_damage`] replaces it.
    pub fn restore(&self, backup: Backup, replace: bool) -> Result<()> {
        let _no_import = self.location().lock()?;
        self.read(|store| store.check_pages())?;
        self.writer.write_alone(move |transaction| {
            if transaction.base.sequence > 0 && !replace {
                return Err(Error::Precondition(
                    "dataset: it has data; restore under another name, or say to replace it".into(),
                ));
            }
            transaction.store.restore(&backup, transaction.now)
        })
    }
}
