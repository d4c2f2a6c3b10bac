//! Reaching the database, and telling one that is busy from one that will never answer.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};
use tokio::task::AbortHandle;
use tokio_postgres::config::{Host, LoadBalanceHosts, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config};

use super::tls::Tls;
use super::url::Parameters;
use crate::{Error, Result};

/// How long a call waits before it asks, over another connection, whether the database is working on it.
const SUSPICION: Duration = Duration::from_secs(2);
/// For so long after a timeout, calls fail at once. Otherwise each that had queued would wait for one of its own.
const PAUSE: Duration = Duration::from_secs(1);
const HAS_STALLED: &str = "SELECT coalesce(state LIKE 'idle%' AND state_change < now() - interval '2 s', false)
    FROM pg_stat_activity WHERE pid = $1";

/// Drives the sockets, so that the callers, which block, need no runtime of their own.
static SOCKETS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_name("kindred-postgres").enable_all().build()
});

pub struct Server {
    hosts: Vec<Config>,
    connect_timeout: Duration,
    tls: Tls,
    sockets: Handle,
    last_timeout: Mutex<Option<Instant>>,
}

pub struct Link {
    pub client: Client,
    /// Closes the connection even if the other end never answers.
    pub socket: AbortHandle,
}

fn silence() -> Error {
    Error::Unavailable("PostgreSQL does not answer".into())
}

fn out_of_connections() -> Error {
    Error::Unavailable("PostgreSQL has no connection to spare".into())
}

impl Server {
    pub fn new(url: &str) -> Result<Self> {
        let parameters = Parameters::read(url)?;
        Ok(Self {
            hosts: parameters.hosts()?,
            connect_timeout: parameters.connect_timeout()?,
            tls: Tls::new(&parameters)?,
            sockets: SOCKETS.as_ref().map_err(|error| Error::Storage(error.to_string()))?.handle().clone(),
            last_timeout: Mutex::default(),
        })
    }

    /// Blocks, and may be called on any thread.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let _timers_and_sockets = self.sockets.enter();
        futures::executor::block_on(work)
    }

    /// Whether some call has timed out since then, so that a connection of that age may be dead too.
    pub fn has_timed_out_since(&self, moment: Instant) -> bool {
        self.last_timeout.lock().is_some_and(|timeout| timeout > moment)
    }

    fn time_out(&self) -> Error {
        *self.last_timeout.lock() = Some(Instant::now());
        silence()
    }

    /// Tries each host in turn, and gives the last one's error.
    pub async fn connect(&self) -> Result<Link> {
        if self.last_timeout.lock().is_some_and(|timeout| timeout.elapsed() < PAUSE) {
            return Err(silence());
        }
        let mut hosts: Vec<&Config> = self.hosts.iter().collect();
        if hosts.iter().any(|host| host.get_load_balance_hosts() == LoadBalanceHosts::Random) {
            let random = std::hash::RandomState::new();
            hosts.sort_by_key(|host| std::hash::BuildHasher::hash_one(&random, std::ptr::from_ref(*host)));
        }
        let mut failure = None;
        for host in hosts {
            failure = match tokio::time::timeout(self.connect_timeout, self.connect_to(host)).await {
                Ok(Ok(link)) => return Ok(link),
                Ok(Err(error)) => Some(error),
                Err(_) => None,
            };
        }
        Err(match failure {
            Some(error) if error.code() == Some(&SqlState::TOO_MANY_CONNECTIONS) => out_of_connections(),
            Some(error) => error.into(),
            None => self.time_out(),
        })
    }

    /// Gives the error of the first attempt, which is the way that was asked for.
    async fn connect_to(&self, host: &Config) -> Result<Link, tokio_postgres::Error> {
        let attempt = async |mode: SslMode| {
            let (client, socket) = host.clone().ssl_mode(mode).connect(self.tls.connector.clone()).await?;
            Ok(Link { client, socket: tokio::spawn(socket).abort_handle() })
        };
        let is_network = matches!(host.get_hosts(), [Host::Tcp(_)]);
        match self.tls.attempts {
            [only] if is_network => attempt(*only).await,
            [first, second] if is_network => match attempt(*first).await {
                Err(error) => attempt(*second).await.or(Err(error)),
                connected => connected,
            },
            _ => attempt(SslMode::Disable).await,
        }
    }

    /// Returns only once there is no hope of an answer from the process `backend`: the database is frozen, or has been
    /// replaced by another, or has had nothing to do for as long as the caller has waited.
    pub async fn give_up_on(&self, backend: i32) -> Error {
        loop {
            tokio::time::sleep(SUSPICION).await;
            let link = match self.connect().await {
                Ok(link) => link,
                // A database that is out of connections is alive.
                Err(error) if error == out_of_connections() => continue,
                Err(error) => return error,
            };
            let answer =
                tokio::time::timeout(self.connect_timeout, link.client.query_opt(HAS_STALLED, &[&backend])).await;
            if !matches!(answer, Ok(Ok(Some(row))) if row.try_get(0).is_ok_and(|has_stalled: bool| !has_stalled)) {
                link.socket.abort();
                return self.time_out();
            }
        }
    }
}
