//! What a server does between requests. All of it blocks, and needs a tokio runtime.

use std::collections::BTreeSet;
use std::sync::Arc;

use kindred_feature_store::Result;

use super::{Host, Hosted};

/// What went wrong in the last round, so that a lasting fault is logged once.
#[derive(Default)]
pub struct Faults(BTreeSet<(String, String)>);

impl Faults {
    fn replace(&mut self, outcomes: impl IntoIterator<Item = (String, Result<()>)>) {
        let faults: BTreeSet<_> =
            outcomes.into_iter().filter_map(|(dataset, outcome)| Some((dataset, outcome.err()?.to_string()))).collect();
        faults.difference(&self.0).for_each(|(dataset, error)| tracing::error!(dataset, error, "upkeep failed"));
        self.0 = faults;
    }
}

impl Host {
    fn each_dataset(&self, faults: &mut Faults, work: impl Fn(&Arc<Hosted>) -> Result<()>) {
        let visit = |name: String| {
            let outcome = self.find(&name, false).and_then(|hosted| hosted.iter().try_for_each(&work));
            (name, outcome)
        };
        match self.names() {
            Ok(names) => faults.replace(names.into_iter().map(visit)),
            Err(error) => faults.replace([(String::new(), Err(error))]),
        }
    }

    /// Loads every dataset with its models. One that fails does not keep the others from serving.
    pub fn load_all(&self, faults: &mut Faults) {
        self.each_dataset(faults, |hosted| hosted.load_serving_models());
    }

    /// Loads what other processes have promoted, takes over jobs, trains what is due, archives experiments'
    /// expired replies, and builds indexes.
    pub fn keep_up(self: &Arc<Self>, faults: &mut Faults) {
        self.each_dataset(faults, |hosted| {
            self.take_over(hosted)?;
            let archived = hosted.archive_expired_replies();
            if hosted.dataset.has_models()? {
                hosted.load_serving_models().and(self.train_due(hosted))?;
            }
            archived
        });
        // If the disk was full at the start, there may be room for the keys now.
        self.keys().and_then(super::Keys::dataset).ok();
        self.indexer.keep_up(&self.opened());
    }

    pub fn flush_logs(&self, faults: &mut Faults) {
        faults.replace(self.opened().into_iter().map(|hosted| (hosted.name.clone(), hosted.store_log())));
    }
}
