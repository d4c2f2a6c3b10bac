//! A call's two bodies. They time the caller, and carry nothing more once the call has been ended.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use tonic::{Code, Status};

use super::call::{Call, Unsent};
use super::in_flight::Place;
use super::pace::Transfer;
use super::protocol::Protocol;

/// A reply goes out in pieces of this size, so that a slow reader is seen to make progress.
const PIECE_BYTES: usize = 64 << 10;

type Polled = Poll<Option<Result<Frame<Bytes>, Status>>>;

fn length(frame: &Frame<Bytes>) -> usize {
    frame.data_ref().map_or(0, Bytes::len)
}

pub struct RequestBody {
    pub body: Body,
    pub call: Arc<Call>,
}

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let Self { body, call } = &mut *self;
        // Never CANCELLED: tonic takes that for the stream's end, and half a file would be stored as if it were whole.
        let broken = || Status::aborted("the caller broke off");
        call.request_waker.register(context.waker());
        if call.check().is_err() {
            return Poll::Ready(Some(Err(broken())));
        }
        let Poll::Ready(frame) = Pin::new(body).poll_frame(context) else {
            call.pace.lock().wait_for(Transfer::Send);
            return Poll::Pending;
        };
        let frame = frame.transpose().map_err(|_| broken())?;
        call.pace.lock().advance(Transfer::Send, frame.as_ref().map_or(0, length));
        if frame.as_ref().is_none_or(Frame::is_trailers) {
            call.has_arrived.store(true, Ordering::SeqCst);
        }
        Poll::Ready(frame.map(Ok))
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        self.call.pace.lock().advance(Transfer::Send, 0);
    }
}

pub struct ReplyBody {
    call: Arc<Call>,
    protocol: Protocol,
    /// Given up just before the last frame goes, so that a caller who has its answer finds the place free.
    place: Option<Place>,
    /// The length of the last piece, until the reader asks for the next.
    unread: Option<usize>,
}

impl ReplyBody {
    /// Keeps the call's place until the reply has gone.
    pub fn attach(response: Response, call: Arc<Call>, place: Place) -> Response {
        if response.body().is_end_stream() {
            return response;
        }
        let protocol = Protocol::of(response.headers());
        response.map(|body| {
            let is_stream = call.streams_replies() && body.size_hint().exact().is_none();
            *call.unsent.lock() = Unsent { body: Some(body), is_stream, ..Unsent::default() };
            call.pace.lock().wait_for(Transfer::Read);
            Body::new(Self { call, protocol, place: Some(place), unread: Some(0) })
        })
    }

    /// The body's next frame, which holds whole messages, or else why the call was ended.
    fn poll_whole_frame(&self, unsent: &mut Unsent, context: &mut Context<'_>) -> Polled {
        self.call.reply_waker.register(context.waker());
        let polled = unsent.body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(context));
        let is_complete = unsent.body.is_some() && matches!(polled, Poll::Ready(None));
        if unsent.is_stream
            && !is_complete
            && let Err(status) = self.call.check()
        {
            *unsent = Unsent::default();
            return Poll::Ready(Some(self.protocol.last_frame(&status)));
        }
        let frame = ready!(polled).transpose().map_err(|error| Status::from_error(error.into()))?;
        if frame.as_ref().is_none_or(Frame::is_trailers) || unsent.body.as_ref().is_some_and(Body::is_end_stream) {
            *unsent = Unsent::default();
        }
        Poll::Ready(frame.map(Ok))
    }

    fn poll_piece(&self, context: &mut Context<'_>) -> Polled {
        let mut unsent = self.call.unsent.lock();
        if unsent.is_cut {
            return Poll::Ready(Some(Err(Status::aborted("the reply was not read in time"))));
        }
        if unsent.rest.is_empty() {
            match ready!(self.poll_whole_frame(&mut unsent, context)?).map(Frame::into_data) {
                Some(Ok(data)) => unsent.rest = data,
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            }
        }
        let length = unsent.rest.len().min(PIECE_BYTES);
        Poll::Ready(Some(Ok(Frame::data(unsent.rest.split_to(length)))))
    }
}

impl HttpBody for ReplyBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        if let Some(bytes) = self.unread.take() {
            self.call.pace.lock().advance(Transfer::Read, bytes);
        }
        let frame = ready!(self.poll_piece(context)?);
        if self.is_end_stream() {
            self.place = None;
        } else {
            self.unread = frame.as_ref().map(length);
            self.call.pace.lock().wait_for(Transfer::Read);
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        let unsent = self.call.unsent.lock();
        unsent.rest.is_empty() && unsent.body.is_none() && !unsent.is_stream && !unsent.is_cut
    }

    fn size_hint(&self) -> SizeHint {
        let unsent = self.call.unsent.lock();
        let exact = unsent.body.as_ref().and_then(|body| body.size_hint().exact());
        exact.map_or_default(|bytes| SizeHint::with_exact(bytes + unsent.rest.len() as u64))
    }
}

impl Drop for ReplyBody {
    fn drop(&mut self) {
        // The body may hold the request, which holds the call.
        self.call.discard_reply();
    }
}

/// The status in a gRPC reply's head or trailers.
pub fn grpc_code(headers: &HeaderMap) -> Option<Code> {
    headers.get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes()))
}

/// Notes how a stream ends, before JSON or gRPC-Web turns its trailers into bytes.
pub async fn note_trailers(request: Request, next: Next) -> Response {
    let call = request.extensions().get::<Arc<Call>>().filter(|call| call.streams_replies()).cloned();
    let response = next.run(request).await;
    let Some(call) = call else { return response };
    let note = move |frame: &Frame<Bytes>| {
        if let Some(code) = frame.trailers_ref().and_then(grpc_code) {
            call.note_outcome(code);
        }
    };
    response.map(|body| if body.is_end_stream() { body } else { Body::new(body.inspect_frame(note)) })
}
