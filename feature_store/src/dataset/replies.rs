//! The log of replies, and the named documents that configure serving.

use std::sync::Arc;

use super::Dataset;
use crate::records::{DocumentKind, Reply, ReplySelector};
use crate::storage::{Change, Store};
use crate::{Error, Index, ItemIx, Result, Snapshot};

/// A reply that is not stored yet, with the snapshot that its items' indices come from.
#[derive(Clone)]
pub struct PendingReply {
    pub reply: Reply,
    pub snapshot: Arc<Snapshot>,
}

impl PendingReply {
    /// False if its user or one of its items has since been erased, or lost with its commit.
    fn holds_in(&self, present: &Snapshot) -> bool {
        let Self { reply, snapshot } = self;
        let is_gone = |user: &String| snapshot.users.ids.find(user).is_some() && present.users.ids.find(user).is_none();
        let is_same = |index: &u32| {
            let item = ItemIx::new(*index as usize);
            item.get() < present.items.ids.len() && present.items.ids.name(item) == snapshot.items.ids.name(item)
        };
        let mut items = reply.items.iter().map(|shown| &shown.item).chain(&reply.history).chain(&reply.cart);
        snapshot.epoch == present.epoch || (!reply.user.as_ref().is_some_and(is_gone) && items.all(is_same))
    }
}

impl Dataset {
    /// Stores the body that `decide` gives or, without one, deletes the document. No other write comes between.
    pub fn set_document(
        &self,
        kind: DocumentKind,
        name: String,
        decide: impl FnOnce(&Snapshot) -> Result<Option<String>> + Send + 'static,
    ) -> Result<()> {
        self.writer.write(move |transaction| {
            // Other writes of the same transaction may have changed these.
            let (documents, serving) = (transaction.store.documents()?.into(), transaction.store.serving()?.into());
            let body = decide(&Snapshot { documents, serving, ..(*transaction.base).clone() })?;
            match transaction.store.set_document(kind, &name, body.as_deref())? {
                true => transaction.log(Change::Documents).map(drop),
                false => Err(Error::NotFound(format!("there is no {kind} {name:?}"))),
            }
        })
    }

    /// Also deletes the replies that have expired, except experiments'. The log is no part of a snapshot, so this takes
    /// no sequence number.
    pub fn log_replies(&self, replies: Arc<Vec<PendingReply>>) -> Result<()> {
        self.writer.write(move |transaction| {
            let valid = replies.iter().filter(|pending| pending.holds_in(&transaction.base));
            transaction.store.add_replies(&Vec::from_iter(valid.map(|pending| &pending.reply)))?;
            transaction.store.expire_replies(transaction.now).map(drop)
        })
    }

    pub fn experiments_with_expired_replies(&self) -> Result<Vec<String>> {
        self.read(|store| store.experiments_with_expired_replies(crate::Time::now()))
    }

    /// Deletes an experiment's replies and stores the `counts` that include them, as one change. Does nothing unless
    /// the stored counts are still `previous`, so no reply is counted twice when several servers try.
    pub fn archive_replies(
        &self,
        experiment: String,
        ids: Vec<String>,
        previous: Option<String>,
        counts: String,
    ) -> Result<()> {
        self.writer.write(move |transaction| {
            let key = (DocumentKind::ExperimentCounts, experiment);
            let store = transaction.store;
            if store.documents()?.remove(&key) != previous || store.delete_replies_by_id(ids)? == 0 {
                return Ok(());
            }
            store.set_document(key.0, &key.1, Some(&counts))?;
            transaction.log(Change::Documents).map(drop)
        })
    }

    /// At most `limit` replies after row `after`, oldest first, each with its row.
    pub fn replies(&self, selector: &ReplySelector, after: u64, limit: usize) -> Result<Vec<(u64, Reply)>> {
        self.read(|store| store.replies(selector, after, limit))
    }

    pub fn last_reply(&self) -> Result<u64> {
        self.read(Store::last_reply)
    }
}
