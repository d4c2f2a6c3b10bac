//! An algorithm as callers see it: by name, with settings as JSON.

use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::{Error, Result};
use serde_json::Value as Json;

use crate::algorithm::{Algorithm, Ladders};
use crate::stored::{decode, encode};
use crate::{Capabilities, Model, Report, Serving, Settings, StoredModel, Task, Training, TrainingRows};

/// One key of an algorithm's settings.
#[derive(Debug, Clone, PartialEq)]
pub struct Setting {
    pub key: String,
    /// Null where it is chosen from the data.
    pub default: Json,
    pub help: String,
}

/// An algorithm with its config's type erased.
pub struct Entry {
    pub name: &'static str,
    pub summary: &'static str,
    pub capabilities: Capabilities,
    pub needs_events: bool,
    pub(crate) tuned: Ladders,
    describe: fn() -> Vec<Setting>,
    check: fn(&Settings) -> Result<()>,
    fit: fn(&Settings, &Training, &mut Report) -> Result<Vec<u8>>,
    serve: fn(&[u8]) -> Result<Serving>,
    forget: fn(&[u8], &Erased) -> Result<Vec<u8>>,
    rows: fn(&Settings, &Training) -> Result<TrainingRows>,
}

impl Entry {
    pub(crate) const fn of<A: Algorithm>() -> Self {
        Self {
            name: A::NAME,
            summary: A::SUMMARY,
            capabilities: A::CAPABILITIES,
            needs_events: A::NEEDS_EVENTS,
            tuned: A::TUNED,
            describe: describe::<A>,
            check: |settings| configure::<A>(settings).map(drop),
            fit: |settings, training, report| encode(Vec::new(), &configure::<A>(settings)?.fit(training, report)?),
            serve: |bytes| A::serve(decode(bytes)?),
            forget: |bytes, erased| {
                let mut fitted = decode(bytes)?;
                A::forget(&mut fitted, erased).and_then(|()| encode(Vec::new(), &fitted))
            },
            rows: |settings, training| configure::<A>(settings)?.training_rows(training),
        }
    }

    pub fn settings(&self) -> Vec<Setting> {
        (self.describe)()
    }

    /// Refuses unknown keys and values that are out of range.
    pub fn check(&self, settings: &Settings) -> Result<()> {
        (self.check)(settings)
    }

    pub fn fit(&self, settings: &Settings, training: &Training, report: &mut Report) -> Result<StoredModel> {
        let fitted = (self.fit)(settings, training, report)?;
        Ok(StoredModel { algorithm: self.name.into(), schema: training.schema.clone(), fitted })
    }

    /// What its model of this data would do.
    pub fn task(&self, training: &Training) -> Result<Task> {
        let Capabilities { ranks, predicts, .. } = self.capabilities;
        Ok(if predicts && (!ranks || training.asks_for_values()?.is_some()) { Task::Value } else { Task::Ranking })
    }

    /// A model that is ready to answer about the data that it was fitted to.
    pub fn ready(&self, settings: &Settings, training: &Training) -> Result<Model> {
        let model = self.load(&self.fit(settings, training, &mut Report::default())?)?;
        model.prepare(&training.snapshot)?;
        Ok(model)
    }

    /// The rows that [`Entry::fit`] would learn from.
    pub fn training_rows(&self, settings: &Settings, training: &Training) -> Result<TrainingRows> {
        (self.rows)(settings, training)
    }

    /// `stored` is one of this algorithm's.
    pub(crate) fn load(&self, stored: &StoredModel) -> Result<Model> {
        Ok(Model { schema: stored.schema.clone(), serving: (self.serve)(&stored.fitted)? })
    }

    pub(crate) fn forget(&self, stored: &mut StoredModel, erased: &Erased) -> Result<()> {
        (self.forget)(&stored.fitted, erased).map(|fitted| stored.fitted = fitted)
    }

    /// `place` is the setting that gave the name.
    pub(crate) fn find(
        among: impl Iterator<Item = &'static Self> + Clone,
        place: &str,
        name: &str,
    ) -> Result<&'static Self> {
        let names = || among.clone().map(|entry| entry.name).join(", ");
        let found = among.clone().find(|entry| entry.name == name);
        found.ok_or_else(|| Error::invalid(place, format!("{name:?} is not one of {}", names())))
    }
}

pub(crate) fn configure<A: Algorithm>(settings: &Settings) -> Result<A> {
    let config: Result<A> = serde_path_to_error::deserialize(Json::Object(settings.clone())).map_err(|error| {
        Error::invalid(error.path(), error.inner().to_string().replace("unknown field", "unknown key"))
    });
    config.and_then(|config| config.check().map(|()| config)).map_err(|error| match error {
        Error::Invalid { ref place, .. } if place.starts_with("settings") => error,
        other => other.within("settings"),
    })
}

fn describe<A: Algorithm>() -> Vec<Setting> {
    let schema = schemars::schema_for!(A);
    let properties = schema.get("properties").and_then(Json::as_object).into_iter().flatten();
    let setting = |(key, property): (&String, &Json)| Setting {
        key: key.clone(),
        default: property["default"].clone(),
        help: property["description"].as_str().unwrap_or_default().replace('\n', " "),
    };
    properties.map(setting).collect()
}
