//! How a model is made, and the card that is stored beside each version.

use std::sync::Arc;

use kindred_feature_store::features::Measure;
use kindred_feature_store::filter::Filter;
use kindred_feature_store::records::{ModelRecord, Reply};
use kindred_feature_store::{Duration, Error, Place, Result, Snapshot};
use kindred_models::registry::{self, Entry};
use kindred_models::{GivenFactors, Model, Progress, Report, Settings, StoredModel, Task, Training, tuning};
use kindred_proto::v1;
use serde::{Deserialize, Serialize};

use super::Hosted;
use crate::wire;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Recipe {
    algorithm: String,
    pub settings: Settings,
    target: Option<String>,
    event_filter: Option<Filter>,
    tune: Option<Duration>,
    /// Its model's factors came from another system, so nothing here can make that model again.
    #[serde(default)]
    pub is_imported: bool,
}

impl Recipe {
    /// Refuses whatever can be known to be wrong without reading events.
    pub fn new(message: v1::Recipe, catalog: &Snapshot) -> Result<Self> {
        let setting =
            |(key, value): (String, _)| Ok((key.clone(), wire::json(value).at(format_args!("settings.{key}"))?));
        let recipe = Self {
            algorithm: wire::given(message.algorithm).unwrap_or_else(|| registry::DEFAULT.name.into()),
            settings: message.settings.into_iter().map(setting).collect::<Result<_>>()?,
            target: wire::given(message.target),
            event_filter: wire::given(&message.event_filter)
                .map(|text| Filter::parse(text))
                .transpose()
                .at("event_filter")?,
            tune: wire::given(&message.tune).map(|text| text.parse()).transpose().at("tune")?,
            is_imported: false,
        };
        recipe.algorithm()?.check(&recipe.settings)?;
        Training::check(catalog, recipe.target().as_ref(), recipe.event_filter.as_ref())?;
        Ok(recipe)
    }

    pub fn algorithm(&self) -> Result<&'static Entry> {
        registry::find(&self.algorithm)
    }

    fn target(&self) -> Option<Measure> {
        self.target.as_deref().map(Measure::from)
    }

    pub fn training(&self, snapshot: Arc<Snapshot>, replies: &Arc<[Reply]>, progress: Progress) -> Result<Training> {
        Ok(Training {
            replies: replies.clone(),
            ..Training::new(snapshot, self.target(), self.event_filter.clone(), progress)?
        })
    }

    /// On a dataset as it is now. Only models of trees read the log of replies.
    pub fn current_training(&self, hosted: &Hosted, progress: Progress) -> Result<Training> {
        let replies = self.algorithm()?.capabilities.explains.then(|| hosted.latest_replies()).transpose()?;
        self.training(hosted.dataset.snapshot()?, &replies.unwrap_or_default(), progress)
    }

    /// Refuses a recipe that cannot be trained.
    pub fn check_trainable(&self) -> Result<()> {
        let cause = "its factors were imported, so it cannot be trained again here";
        (!self.is_imported).ok_or_else(|| Error::Precondition(cause.into()))
    }

    pub fn fit(&self, training: &Training, report: &mut Report) -> Result<StoredModel> {
        self.check_trainable()?;
        let algorithm = self.algorithm()?;
        match self.tune {
            Some(budget) => {
                algorithm.fit(&tuning::tune(algorithm, &self.settings, training, budget, report)?, training, report)
            }
            None => algorithm.fit(&self.settings, training, report),
        }
    }

    /// A model that is ready to answer about `snapshot`.
    pub fn ready(&self, snapshot: Arc<Snapshot>, replies: &Arc<[Reply]>, progress: Progress) -> Result<Model> {
        let model =
            registry::load(&self.fit(&self.training(snapshot.clone(), replies, progress)?, &mut Report::default())?)?;
        model.prepare(&snapshot).map(|()| model)
    }

    pub fn message(&self) -> v1::Recipe {
        v1::Recipe {
            algorithm: self.algorithm.clone(),
            settings: self.settings.iter().map(|(key, value)| (key.clone(), wire::json_message(value))).collect(),
            target: self.target.clone().unwrap_or_default(),
            event_filter: self.event_filter.clone().map(String::from).unwrap_or_default(),
            tune: self.tune.map(|budget| budget.to_string()).unwrap_or_default(),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Card {
    pub recipe: Recipe,
    pub task: Task,
    pub report: Report,
    /// One past the index of the last event that it was trained on.
    pub events_end: usize,
}

impl Card {
    pub fn of(record: &ModelRecord) -> Result<Self> {
        let damaged = |error| Error::Damaged(format!("the card of model {:?} cannot be read: {error}", record.name));
        let mut card: Self = serde_json::from_str(&record.card).map_err(damaged)?;
        // A card that version 0.1 stored says so only in its notes.
        card.recipe.is_imported |= card.report.notes.iter().any(|note| note == GivenFactors::NOTE);
        Ok(card)
    }

    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(|error| Error::Storage(error.to_string()))
    }
}
