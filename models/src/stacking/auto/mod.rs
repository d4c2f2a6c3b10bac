//! Chooses, tunes and stacks algorithms to suit the data.

mod audition;

use audition::Audition;
use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::{Duration, Result, Token};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ranker::{RANKER, Ranker, Source};
use crate::algorithm::Algorithm;
use crate::algorithms::Value;
use crate::entry::{Entry, configure};
use crate::exclusion::without_fields;
use crate::holdout::Shape;
use crate::stored::encode;
use crate::{Capabilities, Report, Serving, Settings, StoredModel, Training, TrainingRows, tuning};

const EVENTS_TO_TRY_ON: usize = 2_000_000;

static VALUE: Entry = Entry::of::<Value>();

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Auto {
    /// No source is tried or tuned after this long, such as `10m`. Stacking and the last fit come on top.
    budget: Duration,
    /// Passed on to `ranker` or `value`.
    #[serde(flatten)]
    settings: Settings,
}

impl Default for Auto {
    fn default() -> Self {
        Self { budget: Duration(90 * Duration::SECOND.0), settings: Settings::new() }
    }
}

fn algorithm_of(chosen: &StoredModel) -> Result<&'static Entry> {
    Entry::find([&RANKER, &VALUE].into_iter(), "algorithm", &chosen.algorithm)
}

/// Whole users or groups with about [`EVENTS_TO_TRY_ON`] in all, so that the budget tries as much on any amount of data.
fn sample_of_owners(training: &Training, report: &mut Report) -> Result<Training> {
    let (history, share) =
        (&training.snapshot.history, EVENTS_TO_TRY_ON as f64 / training.snapshot.history.len() as f64);
    if share > 0.7 {
        return Ok(training.clone());
    }
    let is_left_out = |owner: usize| Token(0).with(Token(owner as u64)).0 as f64 > share * u64::MAX as f64;
    let others = history.iter().filter(|(_, event)| crate::holdout::owner(event).is_some_and(is_left_out));
    let sample = training.on(training.snapshot.without(others.map(|(index, _)| index)))?;
    // A few very large owners cannot be sampled.
    if sample.snapshot.history.len() < EVENTS_TO_TRY_ON / 4 {
        return Ok(training.clone());
    }
    report.notes.push(format!("Sources were tried on {:.0}% of the users.", 100.0 * share));
    Ok(sample)
}

impl Auto {
    fn sources(&self, ranker: &Ranker, training: &Training, report: &mut Report) -> Result<Vec<Source>> {
        let training = &sample_of_owners(training, report)?;
        let (shape, deadline) = (Shape::of(training)?, tuning::deadline(self.budget));
        let named = self.settings.contains_key("sources").then(|| ranker.named_sources()).transpose()?;
        Audition { shape: &shape, training, seed: ranker.seed, deadline }.hold(named, report)
    }
}

impl Algorithm for Auto {
    const NAME: &'static str = "auto";
    const SUMMARY: &'static str = "Tries and tunes the algorithms that suit the data, and stacks the useful ones under `ranker`; or chooses `value`.";
    const CAPABILITIES: Capabilities = Capabilities::TREES;
    type Fitted = StoredModel;

    fn check(&self) -> Result<()> {
        VALUE.check(&self.settings).or_else(|_| RANKER.check(&self.settings))
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<StoredModel> {
        if let Some(reason) = training.asks_for_values()? {
            report.notes.push(format!("Chose `value`, because {reason}."));
            return VALUE.fit(&self.settings, training, report);
        }
        let ranker: Ranker = configure(&self.settings)?;
        let training = without_fields(training, &ranker.exclude)?;
        let sources = self.sources(&ranker, &training.part(0.0, 0.3), report)?;
        let stack = ranker.learn(sources, true, &training.part(0.3, 0.9), report)?;
        let over = stack.sources.iter().map(|source| format!("`{}`", source.algorithm.name)).join(", ");
        report
            .notes
            .push(format!("Chose `ranker` over {}.", if over.is_empty() { "its own features alone" } else { &over }));
        let fitted = encode(Vec::new(), &stack.finish(&training.part(0.9, 1.0))?)?;
        Ok(StoredModel { algorithm: Ranker::NAME.into(), schema: training.schema.clone(), fitted })
    }

    fn forget(fitted: &mut StoredModel, erased: &Erased) -> Result<()> {
        algorithm_of(fitted)?.forget(fitted, erased)
    }

    fn serve(chosen: StoredModel) -> Result<Serving> {
        Ok(algorithm_of(&chosen)?.load(&chosen)?.serving)
    }

    fn training_rows(&self, training: &Training) -> Result<TrainingRows> {
        if training.asks_for_values()?.is_some() {
            return VALUE.training_rows(&self.settings, training);
        }
        let ranker: Ranker = configure(&self.settings)?;
        let training = without_fields(training, &ranker.exclude)?;
        ranker.rows_over(
            &self.sources(&ranker, &training.part(0.0, 0.5), &mut Report::default())?,
            &training.part(0.5, 1.0),
        )
    }
}
