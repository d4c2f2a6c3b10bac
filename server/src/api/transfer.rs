//! Files that pass through a call in pieces.

use std::io::{self, BufWriter, Write};

use bytes::Bytes;
use futures::StreamExt;
use kindred_feature_store::{Error, Result};
use kindred_proto::v1;
use tokio::sync::mpsc::Sender;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status, Streaming};

use super::{Api, Replies, Reply};
use crate::files::Pieces;
use crate::host::Access;

const PIECE_BYTES: usize = 1 << 20;

/// Fails once the caller has gone.
struct Download<'a, T>(&'a Sender<Result<T, Status>>, fn(Bytes) -> T);

impl<T> Write for Download<'_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        self.0.blocking_send(Ok(self.1(Bytes::copy_from_slice(piece)))).or(Err(io::ErrorKind::BrokenPipe))?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Api {
    /// Streams what `work` sends, and then its error if it fails. It waits while `room` messages are unread.
    fn produce<T: Send + 'static>(
        &self,
        room: usize,
        work: impl FnOnce(&Access, &Sender<Result<T, Status>>) -> Result<()> + Send + 'static,
    ) -> Reply<Replies<T>> {
        let ((sender, receiver), api) = (tokio::sync::mpsc::channel(room), self.clone());
        tokio::spawn(async move {
            let replies = sender.clone();
            if let Err(status) = api.blocking(move |access| work(access, &replies)).await {
                sender.send(Err(status)).await.ok();
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver).boxed()))
    }

    pub(super) fn download<T: Send + 'static>(
        &self,
        message: fn(Bytes) -> T,
        write: impl FnOnce(&Access, &mut (dyn Write + Send)) -> Result<()> + Send + 'static,
    ) -> Reply<Replies<T>> {
        self.produce(4, move |access, replies| {
            let mut out = BufWriter::with_capacity(PIECE_BYTES, Download(replies, message));
            write(access, &mut out).and_then(|()| Ok(out.flush()?))
        })
    }

    pub(super) async fn import_file(
        &self,
        mut messages: Streaming<v1::ImportRequest>,
    ) -> Reply<Replies<v1::ImportResponse>> {
        let first =
            messages.message().await?.ok_or_else(|| Status::invalid_argument("options: the stream is empty"))?;
        let runtime = tokio::runtime::Handle::current();
        self.produce(64, move |access, replies| {
            let rest = std::iter::from_fn(|| runtime.block_on(messages.next()));
            let pieces =
                std::iter::once(Ok(first.data)).chain(rest.map(|m| m.map(|m| m.data).map_err(io::Error::other)));
            let options = first.options.unwrap_or_default();
            let hosted = if options.dry_run {
                access.dataset_if_any(&first.dataset)?
            } else {
                Some(access.dataset_or_new(&first.dataset)?)
            };
            let (is_of_events, mut counted) = (options.table() == v1::Scope::Event, 0);
            let report = |reply: &v1::ImportResponse| {
                let stored = reply.stored - std::mem::replace(&mut counted, reply.stored);
                hosted
                    .iter()
                    .filter(|_| is_of_events)
                    .for_each(|hosted| crate::metrics::count_events(&hosted.name, stored));
                // A client that reads no replies until it has sent everything must not stall the import.
                match reply.done || !reply.rejects.is_empty() || replies.capacity() > 1 || replies.is_closed() {
                    true => replies.blocking_send(Ok(reply.clone())).or(Err(Error::Cancelled)),
                    false => Ok(()),
                }
            };
            let dataset = hosted.as_ref().map(|hosted| &hosted.dataset);
            access.host.workers.aside(|| crate::import::import(dataset, options, Pieces::new(pieces), report))
        })
    }
}
