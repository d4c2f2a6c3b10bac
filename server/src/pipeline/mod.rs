//! From a request to its answer: eligible items, the model, the top k. Everything here is synchronous.

mod explain;
mod features;
mod predict;
mod rank;
mod recommend;
mod request;

use std::sync::Arc;

pub use explain::explain;
pub use features::features;
use kindred_feature_store::{Result, Snapshot};
use kindred_models::Task;
use rayon::prelude::*;
pub use recommend::list_length;

use crate::host::{Host, Hosted, Served};

/// The data and the model that a request is answered from.
#[derive(Clone)]
pub struct Target {
    pub hosted: Arc<Hosted>,
    pub snapshot: Arc<Snapshot>,
    pub served: Arc<Served>,
}

/// Which dataset, model and moment a request names.
#[derive(Clone, Copy, PartialEq)]
pub struct Address<'a> {
    pub dataset: &'a str,
    pub model: &'a str,
    pub version: u32,
    pub as_of: Option<prost_types::Timestamp>,
}

impl Target {
    /// May load the dataset and the model.
    pub fn find(host: &Host, task: Task, address: Address<'_>) -> Result<Self> {
        let hosted = host.dataset(address.dataset)?;
        let current = hosted.dataset.snapshot()?;
        let served = hosted.model_for(&current, task, address.model, address.version)?;
        Ok(Self { snapshot: as_of(current, address.as_of)?, hosted, served })
    }
}

fn as_of(snapshot: Arc<Snapshot>, time: Option<prost_types::Timestamp>) -> Result<Arc<Snapshot>> {
    match crate::wire::time("as_of", time)? {
        Some(_) if !snapshot.history.is_timed() => {
            Err(kindred_feature_store::Error::Precondition("as_of: the events have no times".into()))
        }
        Some(time) => Ok(Arc::new(snapshot.before(time))),
        None => Ok(snapshot),
    }
}

/// A request that a model answers.
pub trait Question: Sized + Send + 'static {
    const TASK: Task;
    type Answer: Send + 'static;

    fn address(&self) -> Address<'_>;

    fn answer_from(self, target: &Target) -> Result<Self::Answer>;

    fn answer(self, host: &Host) -> Result<Self::Answer> {
        let target = Target::find(host, Self::TASK, self.address())?;
        self.answer_from(&target)
    }

    /// Answers on all cores. An error names its request by its position, counted from `first`.
    fn answer_all(host: &Host, questions: Vec<Self>, first: usize) -> Result<Vec<Self::Answer>> {
        let mut targets: Vec<Target> = Vec::with_capacity(questions.len());
        for (n, question) in questions.iter().enumerate() {
            let same = targets.last().filter(|_| questions[n - 1].address() == question.address()).cloned();
            let found = same.map_or_else(|| Target::find(host, Self::TASK, question.address()), Ok);
            targets.push(found.map_err(|error| error.within(format_args!("requests[{}]", first + n)))?);
        }
        let answers = questions.into_par_iter().zip(&targets).enumerate().map(|(n, (question, target))| {
            question.answer_from(target).map_err(|error| error.within(format_args!("requests[{}]", first + n)))
        });
        answers.collect::<Vec<_>>().into_iter().collect()
    }
}
