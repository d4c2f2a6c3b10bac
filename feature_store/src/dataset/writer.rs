//! The one thread that writes. Writes that wait together share a transaction, and so a sync of the disk.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;

use super::follower::Follower;
use super::transaction::Transaction;
use crate::{Error, Result};

const WRITES_PER_COMMIT: usize = 256;
/// How often an idle writer looks for changes that other processes made.
const POLL: std::time::Duration = std::time::Duration::from_millis(100);

trait Write: Send {
    /// Fails only if the whole transaction is lost.
    fn apply(&mut self, transaction: &mut Transaction<'_>) -> Result<()>;
    fn answer(self: Box<Self>, committed: Result<()>);
    fn is_alone(&self) -> bool;
}

struct Call<F, T> {
    work: Option<F>,
    is_alone: bool,
    result: Result<T>,
    reply: mpsc::SyncSender<Result<T>>,
}

impl<F: FnOnce(&mut Transaction<'_>) -> Result<T> + Send, T: Send> Write for Call<F, T> {
    fn apply(&mut self, transaction: &mut Transaction<'_>) -> Result<()> {
        if let Some(work) = self.work.take() {
            self.result = transaction.attempt(work);
        }
        match &self.result {
            Err(error) if error.is_transient() || matches!(error, Error::Damaged(_)) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn answer(self: Box<Self>, committed: Result<()>) {
        // The caller may have stopped waiting.
        self.reply.send(committed.and(self.result)).ok();
    }

    fn is_alone(&self) -> bool {
        self.is_alone
    }
}

type Queue = mpsc::Sender<Box<dyn Write>>;

pub(super) struct Writer {
    running: Option<(Queue, JoinHandle<()>)>,
}

impl Writer {
    pub fn start(follower: Arc<Follower>) -> Result<Self> {
        let (sender, receiver) = mpsc::channel::<Box<dyn Write>>();
        let thread = std::thread::Builder::new().name("kindred-writer".into()).spawn(move || {
            loop {
                match receiver.recv_timeout(POLL) {
                    Ok(first) => {
                        let waiting = receiver.try_iter().take(WRITES_PER_COMMIT - 1);
                        for writes in transactions(std::iter::once(first).chain(waiting)) {
                            commit(&follower, writes);
                        }
                    }
                    Err(RecvTimeoutError::Timeout) => follower.poll(),
                    Err(RecvTimeoutError::Disconnected) => return follower.location.close(),
                }
            }
        })?;
        Ok(Self { running: Some((sender, thread)) })
    }

    /// Returns once `work` is durable and visible. If it fails, none of it is stored.
    pub fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.send(false, work)
    }

    /// The same in a transaction of its own, for work that changes what indices stand for.
    pub fn write_alone<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.send(true, work)
    }

    fn send<T: Send + 'static>(
        &self,
        is_alone: bool,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let stopped = || Error::Storage("the writer has stopped".into());
        let (reply, answer) = mpsc::sync_channel(1);
        let (sender, _) = self.running.as_ref().ok_or_else(stopped)?;
        sender
            .send(Box::new(Call { work: Some(work), is_alone, result: Err(Error::Cancelled), reply }))
            .map_err(|_| stopped())?;
        answer.recv().map_err(|_| stopped())?
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.running.take() {
            drop(sender);
            thread.join().ok();
        }
    }
}

fn transactions(writes: impl Iterator<Item = Box<dyn Write>>) -> Vec<Vec<Box<dyn Write>>> {
    let mut transactions: Vec<Vec<Box<dyn Write>>> = Vec::new();
    for write in writes {
        match transactions.last_mut() {
            Some(last) if !write.is_alone() && !last[0].is_alone() => last.push(write),
            _ => transactions.push(vec![write]),
        }
    }
    transactions
}

fn commit(follower: &Follower, mut writes: Vec<Box<dyn Write>>) {
    let committed = follower.location.store().and_then(|store| {
        store.write(|| {
            // Holding the write lock, so this includes whatever other processes wrote.
            let mut transaction = Transaction::begin(&store, follower.refresh_for_write(&store)?);
            writes.iter_mut().try_for_each(|write| write.apply(&mut transaction))?;
            transaction.finish()
        })?;
        follower.follow(&store);
        Ok(())
    });
    writes.into_iter().for_each(|write| write.answer(committed.clone()));
}
