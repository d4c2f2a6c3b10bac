use std::sync::Arc;

use parking_lot::{RwLock, RwLockWriteGuard};

use super::past::PastTallies;
use super::{Plan, Reader, Tallies};
use crate::{Query, Result, Snapshot};

/// Tallies that catch up with whichever snapshot they are asked about, so a served model sees every write.
///
/// Nothing here uses rayon while it holds a lock: a waiting rayon thread could take up another request that needs it.
pub struct LiveTallies {
    plan: Arc<Plan>,
    current: RwLock<Option<Tallies>>,
    /// Apart, so that a look at the past does not disturb serving.
    view: RwLock<Option<Tallies>>,
    /// For requests with an `until`.
    past: PastTallies,
}

impl LiveTallies {
    pub fn new(plan: Plan) -> Self {
        Self { plan: Arc::new(plan), current: RwLock::default(), view: RwLock::default(), past: PastTallies::default() }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    fn slot(&self, snapshot: &Snapshot) -> &RwLock<Option<Tallies>> {
        if snapshot.is_view() { &self.view } else { &self.current }
    }

    /// Builds the tables on all cores, so that the first request need not.
    pub fn prepare(&self, snapshot: &Arc<Snapshot>) -> Result<()> {
        let tallies = Tallies::current(self.plan.clone(), snapshot.clone())?;
        *self.slot(snapshot).write() = Some(tallies);
        Ok(())
    }

    /// Reads a request's features. A request without a time gets the default one. `read` must not use rayon.
    pub fn read<T>(&self, snapshot: &Arc<Snapshot>, query: &Query, read: impl FnOnce(&Reader<'_>) -> T) -> Result<T> {
        if let Some(until) = query.until {
            return self.past.read(&self.plan, snapshot, until, |tallies| Ok(read(&tallies.reader(query)?)));
        }
        let slot = self.slot(snapshot);
        let mut held = slot.read();
        loop {
            if let Some(tallies) = held.as_ref().filter(|tallies| tallies.covers(snapshot)) {
                let timed = query.time.is_none().then(|| Query { time: tallies.default_time(), ..query.clone() });
                return Ok(read(&tallies.reader(timed.as_ref().unwrap_or(query))?));
            }
            drop(held);
            let mut stale = slot.write();
            match stale.as_mut().filter(|tallies| tallies.snapshot.lineage == snapshot.lineage) {
                Some(tallies) => tallies.follow(snapshot)?,
                None => *stale = Some(Tallies::build(self.plan.clone(), snapshot.clone(), false)?),
            }
            held = RwLockWriteGuard::downgrade(stale);
        }
    }
}
