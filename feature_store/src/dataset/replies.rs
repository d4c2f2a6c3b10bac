//! The log of replies, and the named documents that configure serving.

use super::Dataset;
use crate::records::{DocumentKind, Reply, ReplySelector};
use crate::storage::{Change, Store};
use crate::{Error, Result, Snapshot};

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

    /// Also deletes the replies that have expired. The log is no part of a snapshot, so this takes no sequence number.
    pub fn log_replies(&self, replies: std::sync::Arc<Vec<Reply>>) -> Result<()> {
        self.writer.write(move |transaction| {
            transaction.store.add_replies(&replies)?;
            transaction.store.expire_replies(transaction.now).map(drop)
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
