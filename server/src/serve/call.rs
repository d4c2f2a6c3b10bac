//! One call in flight, and what ends it early: its key's deletion, its deadline, or a caller that has stalled.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::Bytes;
use futures::task::AtomicWaker;
use kindred_proto::v1::KeyScope;
use parking_lot::Mutex;
use tonic::{Code, Status};

use super::pace::{Pace, Transfer};
use super::protocol::Protocol;
use crate::host::Access;
use crate::messages::Method;

/// How long a request's body may be silent. A gRPC stream may be idle for as long as there is room.
pub const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a reply may go unread. It is long because buffers hide a slow reader's progress.
const READ_TIMEOUT: Duration = Duration::from_mins(10);
/// How far behind a caller must be for its place to go to a new call. A stream has more to lose.
const UNARY_LAG: Duration = Duration::from_secs(1);
const STREAM_LAG: Duration = Duration::from_secs(10);
/// A caller's clock starts before the server's, so it hangs up a little before the deadline as the server has it.
const CLOCK_LEAD: Duration = Duration::from_millis(50);

/// The part of a reply that has not been sent. It is kept here so that it can be freed while nobody reads it.
#[derive(Default)]
pub struct Unsent {
    /// What is left of the frame in progress.
    pub rest: Bytes,
    pub body: Option<Body>,
    /// Whether the body may be replaced by an error between two frames.
    pub is_stream: bool,
    /// Whether bytes were thrown away, so that the reply cannot be ended properly.
    pub is_cut: bool,
}

pub struct Call {
    /// `None` for reflection, and for a path that is no method.
    pub method: Option<&'static Method>,
    protocol: Protocol,
    access: Access,
    deadline: Option<Instant>,
    pub pace: Mutex<Pace>,
    /// Whether the request has come whole.
    pub has_arrived: AtomicBool,
    pub unsent: Mutex<Unsent>,
    /// The tasks that read the request and that send the reply.
    pub request_waker: AtomicWaker,
    pub reply_waker: AtomicWaker,
    ending: OnceLock<Status>,
    outcome: OnceLock<Code>,
}

impl Call {
    pub fn new(method: Option<&'static Method>, protocol: Protocol, access: Access, timeout: Option<Duration>) -> Self {
        Self {
            method,
            protocol,
            access,
            deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            pace: Mutex::new(Pace::new()),
            has_arrived: AtomicBool::new(false),
            unsent: Mutex::default(),
            request_waker: AtomicWaker::new(),
            reply_waker: AtomicWaker::new(),
            ending: OnceLock::new(),
            outcome: OnceLock::new(),
        }
    }

    pub fn streams_requests(&self) -> bool {
        self.method.is_none_or(|method| method.descriptor.is_client_streaming())
    }

    pub fn streams_replies(&self) -> bool {
        self.method.is_none_or(|method| method.descriptor.is_server_streaming())
    }

    /// A write that has come whole gets its true answer, even if it is the one that deletes its own key.
    fn is_committed(&self) -> bool {
        let only_reads = self.method.is_none_or(|method| method.scopes.contains(&KeyScope::Read));
        !only_reads && !self.streams_replies() && self.has_arrived.load(Ordering::SeqCst)
    }

    /// Only the first reason counts.
    pub fn end(&self, status: Status) {
        self.note_outcome(self.ending.get_or_init(|| status).code());
        self.request_waker.wake();
        self.reply_waker.wake();
    }

    /// Fails if the call has been ended, or must be now.
    pub fn check(&self) -> Result<(), Status> {
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            self.end(Status::deadline_exceeded("the deadline has passed"));
        } else if self.access.is_revoked() && !self.is_committed() {
            self.end(Status::unauthenticated("the server's keys have changed, and this call has none of them"));
        }
        self.ending.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits until the call is ended, and says why.
    pub async fn ended(&self) -> Status {
        let ended = std::future::poll_fn(|context| {
            self.reply_waker.register(context.waker());
            self.check().err().map_or(Poll::Pending, Poll::Ready)
        });
        let mut ended = std::pin::pin!(ended);
        if let Some(deadline) = self.deadline
            && let Ok(status) = tokio::time::timeout_at(deadline.into(), &mut ended).await
        {
            return status;
        }
        ended.await
    }

    /// Fails if the caller has been silent for too long.
    pub fn check_silence(&self) -> Result<(), Status> {
        let pace = self.pace.lock();
        let may_idle = self.streams_requests() && self.protocol == Protocol::Grpc;
        let stalled = |what: &str, limit: Duration| {
            Err(Status::deadline_exceeded(format!("the caller has {what} nothing for {} s", limit.as_secs())))
        };
        if !may_idle && pace.silence(Transfer::Send) > Some(SEND_TIMEOUT) {
            stalled("sent", SEND_TIMEOUT)
        } else if pace.silence(Transfer::Read) > Some(READ_TIMEOUT) {
            stalled("read", READ_TIMEOUT)
        } else {
            Ok(())
        }
    }

    /// Whether the caller is so far behind that a new call may have its place.
    pub fn is_lagging(&self) -> bool {
        let is_awaiting_one_message = !self.streams_requests() && !self.has_arrived.load(Ordering::SeqCst);
        self.pace.lock().lag() > Some(if is_awaiting_one_message { UNARY_LAG } else { STREAM_LAG })
    }

    /// Drops a stream's work, which the task that sends it cannot do while its reader pauses.
    pub fn stop_stream(&self) {
        let mut unsent = self.unsent.lock();
        if unsent.is_stream {
            unsent.body = None;
        }
    }

    /// Frees all of the reply, even in the middle of a message.
    pub fn discard_reply(&self) {
        let mut unsent = self.unsent.lock();
        let was_cut = !std::mem::take(&mut unsent.rest).is_empty();
        let had_more = unsent.body.take().is_some();
        unsent.is_cut |= was_cut || (had_more && !unsent.is_stream);
    }

    /// Only the first counts.
    pub fn note_outcome(&self, code: Code) {
        self.outcome.set(code).ok();
    }

    /// How the call went. Where nothing was noted, its caller hung up.
    pub fn outcome(&self) -> Code {
        let is_late = self.deadline.is_some_and(|deadline| deadline <= Instant::now() + CLOCK_LEAD);
        self.outcome.get().copied().unwrap_or(if is_late { Code::DeadlineExceeded } else { Code::Cancelled })
    }
}
