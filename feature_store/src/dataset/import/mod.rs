//! Importing a file of events in parts, so that repeating or resuming it counts nothing twice.

mod candidates;
mod plan;
mod repeats;

use jiff::tz::TimeZone;
pub use plan::ImportPlan;
use repeats::Repeats;

use super::transaction::Transaction;
use super::{Dataset, EventBatch, Recorded};
use crate::storage::{Change, Lock, Revision};
use crate::{Error, Result};

/// An import in progress. Only one runs on a dataset at a time, across processes.
pub struct EventImport<'a> {
    dataset: &'a Dataset,
    /// And the revision that the last part left.
    progress: Option<(Repeats, Revision)>,
    _lock: Lock,
}

impl Dataset {
    /// For before each part of a bulk write. It waits while a stalled reader would make SQLite's log grow.
    pub fn make_room(&self) -> Result<()> {
        self.location().make_room()
    }

    /// Waits for any other import to end.
    pub fn import_events(&self, plan: ImportPlan) -> Result<EventImport<'_>> {
        let lock = self.location().lock()?;
        let catalog = self.follower.refresh(false)?;
        let repeats = Repeats::load(&self.location().store()?, &catalog, plan)?;
        Ok(EventImport { dataset: self, progress: Some((repeats, catalog.revision())), _lock: lock })
    }
}

impl EventImport<'_> {
    /// The time zones that the dataset has had, and in which rows of this file may have been stored.
    pub fn former_zones(&self) -> Vec<TimeZone> {
        self.progress
            .iter()
            .flat_map(|(repeats, _)| &repeats.former_zones)
            .map(|former| former.zone.0.clone())
            .collect()
    }

    /// Durably stores the file's next part. `former` is the same part as read in each of the former zones. After a
    /// failure, the import must be started again.
    pub fn add(&mut self, batch: EventBatch, former: Vec<EventBatch>) -> Result<Recorded> {
        self.dataset.make_room()?;
        let (mut repeats, revision) = self.progress.take().ok_or(Error::Cancelled)?;
        let write = move |transaction: &mut Transaction<'_>| {
            if transaction.store.changes_since(revision)?.has(Change::Restored) {
                return Err(Error::Unavailable("the database has lost commits: run the import again".into()));
            }
            let recorded = repeats.store(transaction, batch, &former)?;
            Ok((recorded, (repeats, transaction.store.position()?.revision)))
        };
        let (recorded, progress) = std::thread::scope(|scope| {
            // If this fails, the writer does it later.
            scope.spawn(|| self.dataset.location().checkpoint().ok());
            self.dataset.writer.write(write)
        })?;
        self.progress = Some(progress);
        Ok(recorded)
    }
}
