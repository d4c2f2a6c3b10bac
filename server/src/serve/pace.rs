//! How well a caller keeps up with its call.

use std::time::{Duration, Instant};

/// A caller that moves less than this falls behind.
const BYTES_PER_SECOND: f64 = 1024.0;

/// What a call can wait for its caller to do.
#[derive(Clone, Copy)]
pub enum Transfer {
    Send,
    Read,
}

pub struct Pace {
    is_awaited: [bool; 2],
    /// When the wait began, or bytes last moved.
    since: Instant,
    lag: Duration,
    /// Moved so far, both ways.
    pub bytes: usize,
}

impl Pace {
    pub fn new() -> Self {
        Self { is_awaited: [false; 2], since: Instant::now(), lag: Duration::ZERO, bytes: 0 }
    }

    fn is_waiting(&self) -> bool {
        self.is_awaited.contains(&true)
    }

    pub fn wait_for(&mut self, transfer: Transfer) {
        if !self.is_waiting() {
            self.since = Instant::now();
        }
        self.is_awaited[transfer as usize] = true;
    }

    /// Ends a wait.
    pub fn advance(&mut self, transfer: Transfer, bytes: usize) {
        if self.is_waiting() {
            self.lag += self.since.elapsed();
            self.since = Instant::now();
        }
        self.lag = self.lag.saturating_sub(Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND));
        self.is_awaited[transfer as usize] = false;
        self.bytes += bytes;
    }

    /// For how long nothing has moved, if the call is waiting for `transfer`.
    pub fn silence(&self, transfer: Transfer) -> Option<Duration> {
        self.is_awaited[transfer as usize].then(|| self.since.elapsed())
    }

    /// The waiting that the caller's bytes have not made up for, if the call is waiting now. A trickle adds to it.
    pub fn lag(&self) -> Option<Duration> {
        self.is_waiting().then(|| self.lag + self.since.elapsed())
    }
}
