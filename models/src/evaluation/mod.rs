//! Judging models on events that they have not seen, beside baselines.

mod baseline;
mod bootstrap;
mod catalogue;
mod challenge;
mod checks;
mod control;
mod diagnosis;
mod findings;
pub mod online;
mod relevance;
mod round;
mod slices;
mod stress;
mod study;

pub use crate::holdout::{Answer, Case, Split};
pub use challenge::{Champion, challenge};
pub use checks::{DataCheck, MinCounts};
pub use findings::{Evaluation, Interval, Sample};
use kindred_feature_store::Result;
pub use relevance::Threshold;
pub use study::{Contender, Control, Fit, Propensity, Study, Truth};

use crate::{Model, Serving, Settings, Task, Training, registry};

/// The simple model that answers when none is trained and that every result stands beside, with its name.
pub fn baseline(task: Task, training: &Training) -> Result<(&'static str, Model)> {
    if task == Task::Ranking {
        return Ok((registry::BASELINE.name, registry::BASELINE.ready(&Settings::new(), training)?));
    }
    let serving = Serving::Predictor(Box::new(baseline::LastValue::fit(training)?));
    Ok(("last value", Model { schema: training.schema.clone(), serving }))
}
