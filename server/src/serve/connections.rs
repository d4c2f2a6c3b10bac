//! Accepts connections, and sees to it that idle ones cannot use up the process's descriptors.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Request;
use foldhash::HashMap;
use futures::StreamExt;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};
use tokio_rustls::TlsAcceptor;
use tonic::transport::server::TcpIncoming;
use tower::ServiceExt;

use super::call::SEND_TIMEOUT;
use super::in_flight::InFlight;

const MOST_CONNECTIONS: u64 = 16_384;
const KEEPALIVE: Duration = Duration::from_secs(60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// HTTP/2 calls that a client may cancel before the server has looked at them. Deadlines expire in bursts.
const EARLY_CANCELLATIONS: usize = 16_384;
/// Streams that the server resets over a connection's life, as it does for data that crosses a cancellation. A client
/// that never reads would otherwise make it queue such resets without end.
const STREAM_ERRORS: usize = 65_536;
/// Sixteen times a stream's window, so that a stream whose caller has stopped reading does not hold up the others.
const CONNECTION_WINDOW: u32 = 16 << 20;

/// What one connection has been doing. Each of its requests has this as an extension.
#[derive(Clone)]
pub struct Activity(Arc<Mutex<Usage>>);

struct Usage {
    calls: usize,
    last_used: Instant,
    has_had_request: bool,
}

/// A connection is not idle while one of these exists.
pub struct Busy(Activity);

impl Activity {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Usage { calls: 0, last_used: Instant::now(), has_had_request: false })))
    }

    pub fn busy(&self) -> Busy {
        self.0.lock().calls += 1;
        Busy(self.clone())
    }

    fn note_request(&self) {
        let mut usage = self.0.lock();
        usage.has_had_request = true;
        usage.last_used = Instant::now();
    }

    fn idle_since(&self) -> Option<Instant> {
        let usage = self.0.lock();
        (usage.calls == 0).then_some(usage.last_used)
    }

    /// Ends only if the first request's head does not come in time, whichever handshake it is stuck in.
    async fn stays_mute(&self) {
        tokio::time::sleep(SEND_TIMEOUT).await;
        if self.0.lock().has_had_request {
            std::future::pending().await
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut usage = self.0.0.lock();
        usage.calls -= 1;
        usage.last_used = Instant::now();
    }
}

/// What serves each connection.
#[derive(Clone)]
pub struct Endpoint {
    pub router: Router,
    pub tls: Option<TlsAcceptor>,
    /// Closed when the server stops.
    pub stopping: watch::Receiver<()>,
}

impl Endpoint {
    async fn serve(self, socket: TcpStream, activity: Activity) {
        let served = async {
            match self.tls.clone() {
                None => self.serve_http(socket, activity.clone()).await,
                Some(tls) => {
                    if let Ok(socket) = tls.accept(socket).await {
                        self.serve_http(socket, activity.clone()).await;
                    }
                }
            }
        };
        tokio::select! {
            () = served => {}
            () = activity.stays_mute() => {}
        }
    }

    async fn serve_http(mut self, socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, activity: Activity) {
        let mut http = Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(SEND_TIMEOUT);
        // Calls past the limit are refused, which tells a client more than being held back does.
        http.http2()
            .max_concurrent_streams(None)
            .max_pending_accept_reset_streams(EARLY_CANCELLATIONS)
            .max_local_error_reset_streams(STREAM_ERRORS)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let service = self.router.map_request(move |mut request: Request<Incoming>| {
            activity.note_request();
            request.extensions_mut().insert(activity.clone());
            request
        });
        let connection = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(service));
        let mut connection = std::pin::pin!(connection);
        tokio::select! {
            _ = &mut connection => return,
            _ = self.stopping.changed() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.ok();
    }
}

pub struct Connections {
    limit: usize,
    in_flight: Arc<InFlight>,
    tasks: JoinSet<()>,
    open: HashMap<Id, (AbortHandle, Activity)>,
}

impl Connections {
    /// Raises the process's limit on descriptors as far as it may, and leaves half of them for the datasets.
    pub fn new(in_flight: Arc<InFlight>) -> std::io::Result<Self> {
        let limit = MOST_CONNECTIONS.min(rlimit::increase_nofile_limit(u64::MAX)? / 2) as usize;
        Ok(Self { limit, in_flight, tasks: JoinSet::new(), open: HashMap::default() })
    }

    /// Returns once the server is stopping and the last connection has closed.
    pub async fn serve(mut self, listener: TcpListener, endpoint: Endpoint) {
        let mut incoming = TcpIncoming::from(listener).with_nodelay(Some(true)).with_keepalive(Some(KEEPALIVE));
        let mut stopping = endpoint.stopping.clone();
        loop {
            tokio::select! {
                biased;
                _ = stopping.changed() => break,
                Some(closed) = self.tasks.join_next_with_id() => { self.forget(closed); }
                Some(socket) = incoming.next() => match socket {
                    Ok(socket) => self.take(socket, &endpoint).await,
                    // Most likely the datasets have more than their half of the descriptors.
                    Err(_) if self.close_idlest().await => {}
                    Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                },
            }
        }
        drop(incoming);
        while self.tasks.join_next().await.is_some() {}
    }

    /// Serves a socket, or closes it if every connection is at work.
    async fn take(&mut self, socket: TcpStream, endpoint: &Endpoint) {
        while self.open.len() >= self.limit {
            if !self.close_idlest().await && !self.in_flight.evict() {
                return;
            }
        }
        let activity = Activity::new();
        let task = self.tasks.spawn(endpoint.clone().serve(socket, activity.clone()));
        self.open.insert(task.id(), (task, activity));
    }

    fn forget(&mut self, closed: Result<(Id, ()), JoinError>) -> Id {
        let id = closed.map_or_else(|error| error.id(), |(id, ())| id);
        self.open.remove(&id);
        id
    }

    /// Closes the connection that has been idle longest, and says whether there was one.
    async fn close_idlest(&mut self) -> bool {
        let idle = self.open.values().filter_map(|(task, activity)| Some((task, activity.idle_since()?)));
        let Some((task, _)) = idle.min_by_key(|(_, since)| *since) else { return false };
        let idlest = task.id();
        task.abort();
        while let Some(closed) = self.tasks.join_next_with_id().await
            && self.forget(closed) != idlest
        {}
        true
    }
}
