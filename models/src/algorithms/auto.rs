//! Chooses an algorithm from the shape of the data.

use kindred_feature_store::Result;
use kindred_feature_store::features::{Lens, Measure, Selection};
use kindred_feature_store::schema::ValueMeaning;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Ranker, Value};
use crate::algorithm::Algorithm;
use crate::registry::Entry;
use crate::{Capabilities, Report, Serving, Settings, StoredModel, Task, Training, TrainingRows};

static RANKER: Entry = Entry::of::<Ranker>();
static VALUE: Entry = Entry::of::<Value>();

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Auto {
    /// Passed on to the algorithm that is chosen.
    #[serde(flatten)]
    settings: Settings,
}

fn choose(training: &Training) -> Result<(&'static Entry, &'static str)> {
    match training.target {
        Some(Measure::Weight) => return Ok((&RANKER, "the target is the events' weight")),
        Some(_) => return Ok((&VALUE, "a target was named")),
        None => {}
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
        (&VALUE, "the events have values and no items")
    } else if with_askers == 0 && with_values == with_items && training.schema.value == Some(ValueMeaning::Amount) {
        (&VALUE, "the events are items' amounts, with no user or group that chose them")
    } else {
        (&RANKER, "the events have items")
    })
}

impl Algorithm for Auto {
    const NAME: &'static str = "auto";
    const SUMMARY: &'static str =
        "Chooses `ranker` or `value` from the shape of the data, and takes that one's settings.";
    const CAPABILITIES: Capabilities = Capabilities::TREES;
    type Fitted = StoredModel;

    fn check(&self) -> Result<()> {
        VALUE.check(&self.settings).or_else(|_| RANKER.check(&self.settings))
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<StoredModel> {
        let (chosen, reason) = choose(training)?;
        report.notes.push(format!("Chose `{}`, because {reason}.", chosen.name));
        chosen.fit(&self.settings, training, report)
    }

    fn serve(chosen: StoredModel) -> Result<Serving> {
        Ok(chosen.load()?.serving)
    }

    fn training_rows(&self, training: &Training) -> Result<TrainingRows> {
        choose(training)?.0.training_rows(&self.settings, training)
    }
}
