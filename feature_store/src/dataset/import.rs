//! Importing a file of events in parts, so that repeating or resuming it counts nothing twice.

use foldhash::HashMap;

use super::transaction::Transaction;
use super::{Dataset, EventBatch, Recorded};
use crate::storage::{Lock, Store, StoredEvent, StoredFile};
use crate::{Error, Result, Time};

/// What a first pass over a file found, for the rows that have no id.
#[derive(Debug, Default)]
pub struct ImportPlan {
    /// The first and last time.
    pub times: Option<(Time, Time)>,
    pub untimed: Option<UntimedFile>,
}

/// The rows of a file that have neither id nor time, and so are known by their file and position.
#[derive(Debug, Default)]
pub struct UntimedFile {
    pub name: String,
    /// For each row, a hash of its cells.
    pub rows: Vec<u64>,
}

impl UntimedFile {
    fn digest(&self, rows: usize) -> String {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        self.rows.iter().take(rows).for_each(|row| hasher.update(&row.to_le_bytes()));
        format!("{:032x}", hasher.digest128())
    }
}

/// Tells the rows that the dataset already has from the rest.
#[derive(Default)]
struct Repeats {
    /// How often each timed content is stored and not yet matched. Matching one for one is what lets two equal
    /// purchases in a file both count, while the same two in a later export do not.
    unmatched: HashMap<u128, u32>,
    file: Option<StoredFile>,
    untimed_seen: usize,
}

impl Repeats {
    #[inline]
    fn contains(&mut self, event: &StoredEvent) -> bool {
        if event.time.is_none() {
            self.untimed_seen += 1;
            return self.file.as_ref().is_some_and(|file| self.untimed_seen <= file.stored);
        }
        if self.unmatched.is_empty() {
            return false;
        }
        let unmatched = self.unmatched.get_mut(&event.fingerprint()).filter(|count| **count > 0);
        unmatched.map(|count| *count -= 1).is_some()
    }
}

/// An import in progress. Only one runs on a dataset at a time, across processes.
pub struct EventImport<'a> {
    dataset: &'a Dataset,
    repeats: Option<Repeats>,
    _lock: Lock,
}

impl Dataset {
    /// For before each part of a bulk write. It waits while a stalled reader would make SQLite's log grow.
    pub fn make_room(&self) -> Result<()> {
        self.location.make_room()
    }

    /// Waits for any other import to end.
    pub fn import_events(&self, plan: ImportPlan) -> Result<EventImport<'_>> {
        let lock = self.location.lock_for_import()?;
        let mut repeats = Repeats::default();
        let store = Store::open(&self.location)?;
        if let Some((first, last)) = plan.times {
            let stored = store.fingerprints_between(first, last)?;
            repeats.unmatched.reserve(stored.len());
            stored.into_iter().for_each(|fingerprint| *repeats.unmatched.entry(fingerprint).or_default() += 1);
        }
        if let Some(file) = plan.untimed {
            let (rows, mut known) = (file.rows.len(), store.untimed_files()?);
            // The same rows under any name, or a file of this name that has grown since.
            known.retain(|old| old.rows == rows || (old.rows < rows && old.name == file.name));
            let stored = known.iter().filter(|old| old.digest == file.digest(old.rows)).map(|old| old.stored).max();
            let digest = file.digest(rows);
            repeats.file = Some(StoredFile { digest, name: file.name, rows, stored: stored.unwrap_or(0) });
        }
        Ok(EventImport { dataset: self, repeats: Some(repeats), _lock: lock })
    }
}

impl EventImport<'_> {
    /// Durably stores the new rows of the file's next part. After a failure, the import must be started again.
    pub fn add(&mut self, batch: EventBatch) -> Result<Recorded> {
        self.dataset.make_room()?;
        let mut repeats = self.repeats.take().ok_or(Error::Cancelled)?;
        let write = move |transaction: &mut Transaction<'_>| {
            let recorded = transaction.append(batch, None, |event| repeats.contains(event))?;
            if let Some(file) = &mut repeats.file {
                file.stored = file.stored.max(repeats.untimed_seen);
                transaction.store.set_untimed_file(file)?;
            }
            Ok((recorded, repeats))
        };
        let (recorded, repeats) = std::thread::scope(|scope| {
            // If this fails, the writer does it later.
            scope.spawn(|| self.dataset.location.checkpoint().ok());
            self.dataset.writer.write(write)
        })?;
        self.repeats = Some(repeats);
        Ok(recorded)
    }
}
