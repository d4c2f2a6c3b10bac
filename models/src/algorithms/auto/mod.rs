//! Chooses, tunes and stacks algorithms to suit the data.

mod audition;

use audition::Audition;
use itertools::Itertools;
use kindred_feature_store::features::{Lens, Measure, Selection};
use kindred_feature_store::records::Erased;
use kindred_feature_store::schema::ValueMeaning;
use kindred_feature_store::{Duration, Result, Token};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ranker::{Source, without_fields};
use super::{Ranker, Shape, Value};
use crate::algorithm::Algorithm;
use crate::model::encode;
use crate::registry::{Entry, configure};
use crate::{Capabilities, Report, Serving, Settings, StoredModel, Task, Training, TrainingRows, tuning};

const EVENTS_TO_TRY_ON: usize = 2_000_000;

static RANKER: Entry = Entry::of::<Ranker>();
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

/// Why the job is to predict values, unless it is to rank.
pub(crate) fn asks_for_values(training: &Training) -> Result<Option<&'static str>> {
    if let Some(target) = &training.target {
        return Ok((*target != Measure::Weight).then_some("a target was named"));
    }
    let count = |selection: Selection| -> Result<(usize, usize)> {
        let lens = Lens::new(&training.snapshot, &training.schema, &selection)?;
        let facts = training.snapshot.history.iter().filter_map(|(index, _)| lens.fact(index));
        Ok(facts.fold((0, 0), |(all, asked), fact| {
            (all + 1, asked + usize::from(fact.event.user.is_some() || fact.event.group.is_some()))
        }))
    };
    let ((with_items, with_askers), (with_values, _)) =
        (count(training.selection(Task::Ranking))?, count(training.selection(Task::Value))?);
    Ok(if with_items == 0 && with_values > 0 {
        Some("the events have values and no items")
    } else if with_askers == 0 && with_values == with_items && training.schema.value == Some(ValueMeaning::Amount) {
        Some("the events are items' amounts, with no user or group that chose them")
    } else {
        None
    })
}

/// Whole users or groups with about [`EVENTS_TO_TRY_ON`] in all, so that the budget tries as much on any amount of data.
fn sample_of_owners(training: &Training, report: &mut Report) -> Result<Training> {
    let (history, share) =
        (&training.snapshot.history, EVENTS_TO_TRY_ON as f64 / training.snapshot.history.len() as f64);
    if share > 0.7 {
        return Ok(training.clone());
    }
    let is_left_out = |owner: usize| Token(0).with(Token(owner as u64)).0 as f64 > share * u64::MAX as f64;
    let others = history.iter().filter(|(_, event)| crate::evaluation::owner(event).is_some_and(is_left_out));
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
        if let Some(reason) = asks_for_values(training)? {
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
        fitted.forget(erased)
    }

    fn serve(chosen: StoredModel) -> Result<Serving> {
        Ok(chosen.load()?.serving)
    }

    fn training_rows(&self, training: &Training) -> Result<TrainingRows> {
        if asks_for_values(training)?.is_some() {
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
