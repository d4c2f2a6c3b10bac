use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kindred_feature_store::{Error, Result};
use parking_lot::Mutex;

/// How far some work has come, and whether to stop it. Clones share both.
#[derive(Clone)]
pub struct Progress {
    shared: Arc<Shared>,
    /// The part of the whole that this handle reports on.
    range: (f32, f32),
}

#[derive(Default)]
struct Shared {
    state: Mutex<(&'static str, f32)>,
    cancelled: AtomicBool,
}

impl Default for Progress {
    fn default() -> Self {
        Self { shared: Arc::default(), range: (0.0, 1.0) }
    }
}

impl Progress {
    /// A handle for the step that takes the work from one fraction to another.
    pub fn part(&self, from: f32, to: f32) -> Self {
        Self { shared: self.shared.clone(), range: (self.scaled(from), self.scaled(to)) }
    }

    /// Fails if the work is cancelled.
    pub fn report(&self, stage: &'static str, fraction: f32) -> Result<()> {
        let mut state = self.shared.state.lock();
        *state = (stage, state.1.max(self.scaled(fraction)));
        self.check()
    }

    pub fn check(&self) -> Result<()> {
        if self.shared.cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    pub fn cancel(&self) {
        self.shared.cancelled.store(true, Ordering::Relaxed);
    }

    /// The stage, and the fraction done, which never falls.
    pub fn state(&self) -> (&'static str, f32) {
        *self.shared.state.lock()
    }

    fn scaled(&self, fraction: f32) -> f32 {
        self.range.0 + (self.range.1 - self.range.0) * fraction.clamp(0.0, 1.0)
    }
}
