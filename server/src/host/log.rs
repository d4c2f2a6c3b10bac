//! The log of replies. A request only queues its reply, and the server's upkeep stores the queue.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use kindred_feature_store::records::{Reply, ReplySelector};
use kindred_feature_store::{Duration, PendingReply, Result, Snapshot, Time, Token};
use parking_lot::{Mutex, MutexGuard};

use super::Hosted;
use super::exposure::Exposure;

/// Past this, as when the disk is full, replies are dropped so that serving goes on.
const QUEUED: usize = 200_000;
const ROWS_PER_READ: usize = 5_000;
const REPLIES_TO_TRAIN_ON: u64 = 200_000;

/// Differs between calls and between processes.
pub fn unique() -> Token {
    static SEED: LazyLock<u64> = LazyLock::new(|| std::hash::RandomState::new().hash_one(0));
    static COUNT: AtomicU64 = AtomicU64::new(0);
    Token(*SEED).with(Token(COUNT.fetch_add(1, Ordering::Relaxed)))
}

pub struct Log {
    pub writer: u32,
    /// And how many were dropped.
    queue: Mutex<(Vec<PendingReply>, usize)>,
    /// Held while storing. When that last happened, and the last row that `exposure` has read.
    stored: Mutex<(Time, u64)>,
    /// Loaded when a placement first needs it.
    exposure: Mutex<Option<Exposure>>,
}

impl Default for Log {
    fn default() -> Self {
        Self {
            writer: unique().0 as u32,
            queue: Mutex::default(),
            stored: Mutex::default(),
            exposure: Mutex::default(),
        }
    }
}

impl Log {
    pub fn add(&self, snapshot: Arc<Snapshot>, reply: Reply) {
        self.exposure.lock().iter_mut().for_each(|exposure| exposure.show(&reply));
        let (queue, dropped) = &mut *self.queue.lock();
        if queue.len() < QUEUED { queue.push(PendingReply { reply, snapshot }) } else { *dropped += 1 }
    }

    /// Empty until [`Hosted::load_exposure_for`].
    pub fn exposure(&self) -> MutexGuard<'_, Option<Exposure>> {
        self.exposure.lock()
    }
}

impl Hosted {
    /// Visits the stored replies after a row, oldest first, and returns the last row.
    pub fn each_reply(&self, selector: &ReplySelector, after: u64, mut visit: impl FnMut(Reply)) -> Result<u64> {
        let (mut row, last) = (after, self.dataset.last_reply()?);
        while row < last {
            let page = self.dataset.replies(selector, row, ROWS_PER_READ)?;
            row = page.last().map_or(last, |(row, _)| *row);
            page.into_iter().for_each(|(_, reply)| visit(reply));
        }
        Ok(row)
    }

    /// Leaves the stored log with every reply that this process has given, and none that has expired.
    pub fn flush_log(&self) -> Result<()> {
        self.store_log()?;
        self.archive_expired_replies()
    }

    /// Stores the queue, drops what has expired outside experiments, and reads what other servers have shown.
    pub(super) fn store_log(&self) -> Result<()> {
        let ((when, row), now) = (&mut *self.log.stored.lock(), Time::now());
        let (replies, dropped) = std::mem::take(&mut *self.log.queue.lock());
        if dropped > 0 {
            tracing::error!(dataset = self.name, dropped, "replies came faster than they could be logged");
        }
        let (replies, is_due) = (Arc::new(replies), now - *when > Duration::MINUTE);
        if (!replies.is_empty() || (is_due && self.dataset.last_reply()? > 0))
            && let Err(error) = self.dataset.log_replies(replies.clone())
        {
            // They wait for the store to come back.
            let queue = &mut self.log.queue.lock().0;
            queue.splice(0..0, Arc::unwrap_or_clone(replies));
            queue.truncate(QUEUED);
            return Err(error);
        }
        if is_due {
            *when = now;
            self.log.exposure().iter_mut().for_each(|exposure| exposure.forget_old(now));
        }
        if self.log.exposure().is_some() {
            let others = ReplySelector { other_than_writer: Some(self.log.writer), ..ReplySelector::default() };
            *row = self.each_reply(&others, *row, |reply| {
                self.log.exposure().iter_mut().for_each(|exposure| exposure.show(&reply))
            })?;
        }
        Ok(())
    }

    /// Does nothing unless the placement's policy reads what has been shown.
    pub fn load_exposure_for(&self, placement: &kindred_proto::v1::Placement) -> Result<()> {
        if placement.policy.as_ref().is_none_or(|policy| policy.fatigue.is_none() && policy.exploration.is_none()) {
            return Ok(());
        }
        self.enter_epoch(self.dataset.catalog()?.epoch);
        if self.log.exposure().is_some() {
            return Ok(());
        }
        self.store_log()?;
        let (_, row) = &mut *self.log.stored.lock();
        if self.log.exposure().is_none() {
            let mut exposure = Exposure::default();
            *row = self.each_reply(&ReplySelector::default(), 0, |reply| exposure.show(&reply))?;
            *self.log.exposure() = Some(exposure);
        }
        Ok(())
    }

    pub fn latest_replies(&self) -> Result<Arc<[Reply]>> {
        self.flush_log()?;
        let mut replies = Vec::new();
        self.each_reply(
            &ReplySelector::default(),
            self.dataset.last_reply()?.saturating_sub(REPLIES_TO_TRAIN_ON),
            |reply| replies.push(reply),
        )?;
        Ok(replies.into())
    }
}
