//! Connections that all datasets share, so that their number does not grow with the number of datasets.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(30);

pub trait Reusable {
    /// False for a connection that has failed, or that was left in the middle of a transaction.
    fn is_reusable(&self) -> bool;
}

/// What a borrower does when the limit is reached.
#[derive(Clone, Copy, PartialEq)]
pub enum WhenFull {
    Wait,
    /// For one that holds a connection already. If it waited, all the borrowers could wait for each other.
    Exceed,
}

pub struct Pool<C> {
    limit: usize,
    state: Mutex<State<C>>,
    returned: Condvar,
}

struct State<C> {
    /// Least recently used first.
    idle: VecDeque<C>,
    lent: usize,
}

impl<C: Reusable> Pool<C> {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, state: Mutex::new(State { idle: VecDeque::new(), lent: 0 }), returned: Condvar::new() })
    }

    /// `prepare` gets an idle connection that `suits` or, at the limit, the least recently used one. It may keep that
    /// or open another.
    pub fn borrow(
        self: &Arc<Self>,
        when_full: WhenFull,
        suits: impl Fn(&C) -> bool,
        prepare: impl FnOnce(Option<C>) -> Result<C>,
    ) -> Result<Loan<C>> {
        let mut state = self.state.lock();
        let must_wait = |state: &mut State<C>| when_full == WhenFull::Wait && state.lent >= self.limit;
        if self.returned.wait_while_for(&mut state, must_wait, PATIENCE).timed_out() {
            return Err(Error::Unavailable(format!("all {} connections to the store are busy", self.limit)));
        }
        let is_full = state.idle.len() + state.lent >= self.limit;
        let chosen = state.idle.iter().rposition(suits).or(is_full.then_some(0));
        let idle = chosen.and_then(|position| state.idle.remove(position));
        state.lent += 1;
        drop(state);
        let mut loan = Loan { pool: Some(self.clone()), connection: None };
        loan.connection = Some(prepare(idle)?);
        Ok(loan)
    }

    /// Closes the idle connections that match.
    pub fn close(&self, matches: impl Fn(&C) -> bool) {
        let mut state = self.state.lock();
        let (closing, kept): (VecDeque<C>, _) = state.idle.drain(..).partition(matches);
        state.idle = kept;
        // Closing may write to the disk, which the other borrowers need not wait for.
        drop(state);
        drop(closing);
    }
}

/// Goes back to its pool when it is dropped.
pub struct Loan<C: Reusable> {
    pool: Option<Arc<Pool<C>>>,
    connection: Option<C>,
}

impl<C: Reusable> Loan<C> {
    /// A connection of no pool, which is closed when it is dropped.
    pub fn own(connection: C) -> Self {
        Self { pool: None, connection: Some(connection) }
    }
}

impl<C: Reusable> Deref for Loan<C> {
    type Target = C;

    fn deref(&self) -> &C {
        self.connection.as_ref().expect("a loan has its connection until it is dropped")
    }
}

impl<C: Reusable> Drop for Loan<C> {
    fn drop(&mut self) {
        let Some(pool) = &self.pool else { return };
        let mut state = pool.state.lock();
        state.lent -= 1;
        if state.idle.len() + state.lent < pool.limit {
            state.idle.extend(self.connection.take_if(|connection| connection.is_reusable()));
        }
        pool.returned.notify_one();
    }
}
