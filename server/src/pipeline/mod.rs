//! From a request to its answer: eligible items, the model, the top k. Everything here is synchronous.

mod batch;
mod bundles;
mod cases;
mod everyone;
mod explain;
mod features;
mod health;
mod predict;
mod rank;
mod recommend;
mod request;
mod similar;

use std::sync::Arc;

pub use batch::{Batched, answer_batch};
pub use bundles::bundles;
pub use cases::cases;
pub use everyone::everyone;
pub use explain::explain;
pub use features::features;
pub use health::health;
use kindred_feature_store::{Error, Result, Snapshot};
use kindred_models::Task;
use kindred_proto::v1::KeyScope;
pub use similar::{similar, vectors};

use crate::host::{Access, Hosted, Served};
use crate::placements::Route;

/// The data and the model that a request is answered from.
#[derive(Clone)]
pub struct Target {
    pub hosted: Arc<Hosted>,
    pub snapshot: Arc<Snapshot>,
    pub served: Arc<Served>,
    /// Where the request names a placement.
    pub route: Option<Arc<Route>>,
}

/// Which dataset, model and moment a request names.
#[derive(Clone, Copy, PartialEq)]
pub struct Address<'a> {
    pub dataset: &'a str,
    pub model: &'a str,
    pub version: u32,
    pub placement: &'a str,
    pub as_of: Option<prost_types::Timestamp>,
}

impl Target {
    /// May load the dataset and the model.
    pub fn find(access: &Access, task: Task, address: Address<'_>) -> Result<Self> {
        if address.as_of.is_some() && !access.grant.includes(KeyScope::Read) {
            return Err(Error::Denied("as_of: it shows the past, which needs a key with the scope read".into()));
        }
        let hosted = access.dataset(address.dataset)?;
        let current = hosted.dataset.snapshot()?;
        if !address.placement.is_empty() && (!address.model.is_empty() || address.version > 0) {
            return Err(Error::invalid("placement", "names its own models, so the request cannot"));
        }
        let route = crate::wire::given(address.placement)
            .map(|name| Route::find(&hosted, &current, name).map(Arc::new))
            .transpose()?;
        let served = match &route {
            Some(route) => route.arms[0].lead.clone(),
            None => hosted.model_for(&current, task, address.model, address.version)?,
        };
        Ok(Self { snapshot: as_of(current, address.as_of)?, hosted, served, route })
    }
}

fn as_of(snapshot: Arc<Snapshot>, time: Option<prost_types::Timestamp>) -> Result<Arc<Snapshot>> {
    match crate::wire::time("as_of", time)? {
        Some(_) if !snapshot.history.is_timed() => Err(Error::Precondition("as_of: the events have no times".into())),
        Some(time) => Ok(Arc::new(snapshot.before(time))),
        None => Ok(snapshot),
    }
}

fn placed(error: Error, position: usize) -> Error {
    error.within(format_args!("requests[{position}]"))
}

/// A request that a model answers.
pub trait Question: Sized + Send + 'static {
    const TASK: Task;
    type Answer: Send + 'static;

    fn address(&self) -> Address<'_>;

    fn answer_from(self, target: &Target) -> Result<Self::Answer>;

    fn answer(self, access: &Access) -> Result<Self::Answer> {
        let target = Target::find(access, Self::TASK, self.address())?;
        self.answer_from(&target)
    }

    /// Answers requests that share a target, on one thread.
    fn answer_chunk(questions: Vec<Self>, target: &Target, first: usize) -> Result<Vec<Self::Answer>> {
        (first..)
            .zip(questions)
            .map(|(n, question)| question.answer_from(target).map_err(|error| placed(error, n)))
            .collect()
    }
}
