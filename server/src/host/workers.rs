//! The threads for long work, which give way to requests.

use std::sync::{Arc, OnceLock};

use kindred_feature_store::{Error, Result};
use kindred_models::Progress;
use tokio::sync::Semaphore;

use super::Lifetime;

pub struct Workers {
    lifetime: Lifetime,
    turn: Arc<Semaphore>,
    /// Apart from the pool that serves requests, so that they never queue behind training.
    pool: OnceLock<Result<Arc<rayon::ThreadPool>>>,
}

impl Workers {
    pub(super) fn new(lifetime: Lifetime) -> Self {
        Self { lifetime, turn: Arc::new(Semaphore::new(1)), pool: OnceLock::new() }
    }

    /// Runs work on all cores, one piece at a time. Dropping the future cancels `progress`.
    pub async fn in_turn<T: Send + 'static>(
        &self,
        progress: Progress,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _guard = std::mem::DropGuard::new(progress, |progress| progress.cancel());
        let turn = self.turn.clone().acquire_owned().await.map_err(|_| Error::Cancelled)?;
        let pool = self.pool.get_or_init(|| background_pool("train", self.lifetime).map(Arc::new)).clone()?;
        blocking(move || (pool.install(work), turn).0).await
    }

    /// Runs work at once, on a thread that gives way, as do those that it starts. Blocks.
    pub fn aside<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let done = std::thread::scope(|scope| {
            let thread = scope.spawn(|| {
                give_way(self.lifetime);
                work()
            });
            thread.join()
        });
        done.map_err(|_| Error::Storage("the work stopped unexpectedly".into()))?
    }
}

/// Runs work off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| Error::Storage(format!("the work stopped unexpectedly: {error}")))?
}

pub(super) fn background_pool(purpose: &'static str, lifetime: Lifetime) -> Result<rayon::ThreadPool> {
    let builder = rayon::ThreadPoolBuilder::new().thread_name(move |n| format!("kindred-{purpose}-{n}"));
    builder.start_handler(move |_| give_way(lifetime)).build().map_err(|error| Error::Storage(error.to_string()))
}

/// In a server, lets requests have most of the cores. Linux's batch class never interrupts a request, and a nice value
/// of 10 leaves it a tenth of a core that something else wants all of. The idle class would leave it next to nothing.
fn give_way(lifetime: Lifetime) {
    if lifetime == Lifetime::Server {
        #[cfg(target_os = "linux")]
        {
            use thread_priority::{NormalThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy};
            /// On the library's scale, which runs from 0 for a nice value of 19 to 99 for -20.
            const NICE_10: u8 = 22;
            let batch = ThreadSchedulePolicy::Normal(NormalThreadSchedulePolicy::Batch);
            if let Ok(priority) = NICE_10.try_into().map(ThreadPriority::Crossplatform) {
                let thread = thread_priority::thread_native_id();
                thread_priority::set_thread_priority_and_policy(thread, priority, batch).ok();
            }
        }
    }
}
