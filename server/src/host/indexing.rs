//! Approximate indexes, which a server builds in the background for the models that it has loaded.

use std::sync::{Arc, OnceLock, Weak};

use kindred_models::Progress;
use parking_lot::Mutex;

use super::workers::background_pool;
use super::{Hosted, Lifetime, Served};

#[derive(Default)]
pub struct Indexer {
    /// The models that have had their turn, and the means to end each one's.
    begun: Mutex<Vec<(Weak<Served>, Progress)>>,
    pool: OnceLock<Option<rayon::ThreadPool>>,
}

impl Indexer {
    /// Starts on models that are new, and gives up those that are no longer loaded.
    pub(super) fn keep_up(&self, datasets: &[Arc<Hosted>]) {
        let loaded: Vec<_> = datasets.iter().flat_map(|hosted| hosted.models.loaded()).collect();
        let is = |served: &Arc<Served>, known: &Weak<Served>| known.as_ptr() == Arc::as_ptr(served);
        let mut begun = self.begun.lock();
        begun
            .extract_if(.., |(known, _)| !loaded.iter().any(|served| is(served, known)))
            .for_each(|(_, progress)| progress.cancel());
        for served in loaded {
            if begun.iter().any(|(known, _)| is(&served, known)) {
                continue;
            }
            let Some(pool) = self.pool.get_or_init(|| background_pool("index", Lifetime::Server).ok()) else { return };
            let progress = Progress::default();
            begun.push((Arc::downgrade(&served), progress.clone()));
            pool.spawn(move || {
                let model = served.identity.as_ref().map(|(name, _)| name.as_str());
                match served.model.scorer().map(|scorer| scorer.accelerate(&progress)) {
                    Some(Ok(true)) => tracing::info!(model, "an approximate index now answers where it is faster"),
                    Some(Err(error)) if progress.check().is_ok() => {
                        tracing::error!(model, %error, "search stays exact")
                    }
                    _ => {}
                }
            });
        }
    }
}
