//! Tallies as they stood at a past moment, for requests that are replayed.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Fact, Plan, Tallies};
use crate::{Result, Snapshot, Time};

/// More than the stretches of history that are replayed at once.
const KEPT: usize = 16;

/// Tables on their way through history, and all its facts in order of time.
struct Cursor {
    tallies: Tallies,
    facts: Arc<[Fact]>,
}

/// A replay asks in order of time within each of its stretches, so it costs one pass over history for each.
#[derive(Default)]
pub(super) struct PastTallies {
    /// The one that was used last is last.
    idle: Mutex<Vec<Cursor>>,
}

impl PastTallies {
    /// Takes the latest cursor that has not passed `cut`, or starts one.
    fn take(&self, plan: &Arc<Plan>, snapshot: &Arc<Snapshot>, cut: Time) -> Result<Cursor> {
        let mut idle = self.idle.lock();
        idle.retain(|cursor| Arc::ptr_eq(&cursor.tallies.snapshot, snapshot));
        let behind = (0..idle.len()).filter(|&n| idle[n].tallies.cut <= cut);
        if let Some(nearest) = behind.max_by_key(|&n| idle[n].tallies.cut) {
            return Ok(idle.remove(nearest));
        }
        let known = idle.first().map(|cursor| cursor.facts.clone());
        drop(idle);
        let facts = match known {
            Some(facts) => facts,
            None => plan.set.lens(snapshot)?.facts().into(),
        };
        Ok(Cursor { tallies: Tallies::empty(plan.clone(), snapshot.clone()), facts })
    }

    /// Gives `read` the tables of the events before `until`.
    pub fn read<T>(
        &self,
        plan: &Arc<Plan>,
        snapshot: &Arc<Snapshot>,
        until: Time,
        read: impl FnOnce(&Tallies) -> Result<T>,
    ) -> Result<T> {
        let lens = plan.set.lens(snapshot)?;
        let cut = until.min(lens.end());
        let mut cursor = self.take(plan, snapshot, cut)?;
        let [counted, due] =
            [cursor.tallies.cut, cut].map(|cut| cursor.facts.partition_point(|fact| fact.time() < cut));
        cursor.tallies.advance(&lens, &cursor.facts[counted..due], cut);
        let found = read(&cursor.tallies);
        let mut idle = self.idle.lock();
        if idle.len() >= KEPT {
            idle.remove(0);
        }
        idle.push(cursor);
        found
    }
}
