//! From a placement's name to its list: sources, policy, exploration and fallbacks; and experiments between them.

mod caps;
mod check;
mod compose;
mod experiments;
mod exploration;
mod likeness;
mod page;
mod results;
mod supply;

use std::sync::Arc;

pub use check::{check_experiment, check_placement};
pub use compose::{Occasion, Slot};
pub use experiments::{Assignment, interleave};
use kindred_feature_store::{Duration, Error, Place, Result, Snapshot};
use kindred_models::Task;
use kindred_proto::v1::{Experiment, Placement};
pub use page::Page;
pub use results::results;

use crate::host::{Hosted, Served};

const DEFAULT_RETENTION: Duration = Duration(30 * Duration::DAY.0);
/// The fallback that needs no training.
const POPULAR: &str = "popular";

/// A placement with its models.
pub struct Arm {
    pub placement: Arc<Placement>,
    /// Each with its position among the placement's sources.
    sources: Vec<(usize, Arc<Served>)>,
    fallbacks: Vec<Arc<Served>>,
    /// The first of either, which a reply names.
    pub lead: Arc<Served>,
    /// About the models that could not be had.
    pub notices: Vec<String>,
}

/// Everything that may answer for a placement's name: itself first, and then an experiment's challengers.
pub struct Route {
    pub experiment: Option<Arc<Experiment>>,
    pub arms: Vec<Arm>,
}

pub fn retention(placement: &Placement) -> Result<Duration> {
    match &*placement.retention {
        "" => Ok(DEFAULT_RETENTION),
        "0" | "0s" => Ok(Duration(0)),
        text => text.parse().at("retention"),
    }
}

impl Arm {
    /// A model that is gone or damaged is passed over, so that the page still gets a list.
    fn load(hosted: &Hosted, snapshot: &Arc<Snapshot>, placement: &Arc<Placement>) -> Result<Self> {
        let mut notices = Vec::new();
        let mut load = |name: &str, version| {
            let served = match name == POPULAR && !snapshot.serving.contains_key(name) {
                true => hosted.baseline(snapshot, Task::Ranking),
                false => hosted.model(snapshot, name, version),
            };
            let ranks = |served: Arc<Served>| {
                if served.model.task() == Task::Ranking {
                    Ok(served)
                } else {
                    Err(Error::Precondition("it predicts values".into()))
                }
            };
            served
                .and_then(ranks)
                .map_err(|error| notices.push(format!("Model {name:?} was passed over: {error}.")))
                .ok()
        };
        let sources: Vec<_> = placement
            .sources
            .iter()
            .enumerate()
            .filter_map(|(n, source)| Some((n, load(&source.model, source.version)?)))
            .collect();
        let mut fallbacks: Vec<_> = placement.fallbacks.iter().filter_map(|name| load(name, 0)).collect();
        let pads = |served: &Served| served.model.scorer().is_some_and(|scorer| scorer.pads());
        let fills = sources.iter().any(|(n, served)| pads(served) && placement.sources[*n].filter.is_empty())
            || fallbacks.iter().any(|served| pads(served));
        if !fills && (sources.is_empty() || sources.iter().any(|(_, served)| pads(served))) {
            fallbacks.push(hosted.baseline(snapshot, Task::Ranking)?);
        }
        hosted.load_exposure_for(placement)?;
        let lead = sources.first().map_or_else(|| fallbacks[0].clone(), |(_, served)| served.clone());
        Ok(Self { placement: placement.clone(), sources, fallbacks, lead, notices })
    }
}

impl Route {
    /// May load models.
    pub fn find(hosted: &Hosted, snapshot: &Arc<Snapshot>, name: &str) -> Result<Self> {
        let configuration = hosted.configuration(snapshot)?;
        let experiment = configuration.running_on(name).cloned();
        let names = std::iter::once(name)
            .chain(experiment.iter().flat_map(|experiment| &experiment.challengers).map(String::as_str));
        let arms =
            names.map(|name| Arm::load(hosted, snapshot, configuration.placement(name)?)).collect::<Result<_>>()?;
        Ok(Self { experiment, arms })
    }
}
