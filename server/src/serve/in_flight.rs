//! The calls in flight. There is a fixed number of places, and a caller that lags cannot keep one from a new call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tonic::Status;

use super::call::Call;
use super::connections::Busy;
use crate::metrics;

/// Overload for less than this is a burst, which should not take a server out of its pool.
const BURST: Duration = Duration::from_secs(2);

pub struct InFlight {
    limit: usize,
    state: Mutex<State>,
}

struct State {
    /// By the number of each call's place. Each keeps its connection from counting as idle.
    calls: HashMap<u64, (Arc<Call>, Option<Busy>)>,
    admitted: u64,
    last_admission: Instant,
}

impl State {
    /// Of the calls that lag, the one that loses least by being ended.
    fn laggard(&self) -> Option<u64> {
        let lagging = self.calls.iter().filter(|(_, (call, _))| call.is_lagging());
        lagging.min_by_key(|(_, (call, _))| call.pace.lock().bytes).map(|(number, _)| *number)
    }
}

/// A call's place, which it has until this is dropped or the call is ended for stalling.
pub struct Place {
    in_flight: Arc<InFlight>,
    number: u64,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.in_flight.release(self.number, None);
    }
}

impl InFlight {
    pub fn new(limit: usize) -> Arc<Self> {
        let state = State { calls: HashMap::default(), admitted: 0, last_admission: Instant::now() };
        Arc::new(Self { limit, state: Mutex::new(state) })
    }

    pub fn count(&self) -> usize {
        self.state.lock().calls.len()
    }

    pub fn admit(self: &Arc<Self>, call: Arc<Call>, connection: Option<Busy>) -> Result<Place, Status> {
        loop {
            let mut state = self.state.lock();
            if state.calls.len() < self.limit {
                state.admitted += 1;
                state.last_admission = Instant::now();
                let number = state.admitted;
                state.calls.insert(number, (call, connection));
                return Ok(Place { in_flight: self.clone(), number });
            }
            drop(state);
            if !self.evict() {
                let full = format!("{} requests are in flight, which is the limit", self.limit);
                return Err(Status::resource_exhausted(full));
            }
        }
    }

    /// Ends a call that lags, and says whether there was one.
    pub fn evict(&self) -> bool {
        let Some(number) = self.state.lock().laggard() else { return false };
        let cause = "the server is full, and this call was waiting for its caller to send or to read";
        self.release(number, Some(Status::resource_exhausted(cause)));
        true
    }

    /// Frees a place and counts its call, once. With a `stall`, the call is ended for that reason.
    fn release(&self, number: u64, stall: Option<Status>) {
        let Some((call, _connection)) = self.state.lock().calls.remove(&number) else { return };
        if let Some(status) = stall {
            call.end(status);
            call.discard_reply();
        }
        if let Some(method) = call.method {
            metrics::count_request(method.descriptor.name(), call.outcome());
        }
    }

    /// Ends the calls that must end. One that waits for its caller cannot notice that by itself.
    pub fn sweep(&self) {
        let calls: Vec<_> = self.state.lock().calls.iter().map(|(number, (call, _))| (*number, call.clone())).collect();
        for (number, call) in calls {
            if let Err(status) = call.check_silence() {
                self.release(number, Some(status));
            } else if call.check().is_err() {
                call.stop_stream();
            }
        }
    }

    /// Whether there has been no place for a new call for some time, and there is still none.
    pub fn is_jammed(&self) -> bool {
        let state = self.state.lock();
        state.calls.len() >= self.limit && state.last_admission.elapsed() > BURST && state.laggard().is_none()
    }
}
