//! Every algorithm, by name. The API, the CLI's help, the docs' table and the contract tests all read this list.

use itertools::Itertools;
use kindred_feature_store::records::Erased;
use kindred_feature_store::{Error, Result};
use serde_json::Value as Json;

use crate::algorithm::{Algorithm, Ladders};
use crate::algorithms::{
    Als, Auto, Complements, Content, Ctr, Ease, Fm, Hybrid, Item2Vec, Knn, Nmf, Outcomes, Popular, Random, Ranker,
    Repeat, Segment, SessionKnn, Svd, Value,
};
use crate::model::{decode, encode};
use crate::{Capabilities, Model, Report, Serving, Settings, StoredModel, Task, Training, TrainingRows};

pub static ALGORITHMS: &[Entry] = &[
    Entry::of::<Auto>(),
    Entry::of::<Ranker>(),
    Entry::of::<Outcomes>(),
    Entry::of::<Value>(),
    Entry::of::<Als>(),
    Entry::of::<Nmf>(),
    Entry::of::<Svd>(),
    Entry::of::<Ease>(),
    Entry::of::<Knn>(),
    Entry::of::<Hybrid>(),
    Entry::of::<Fm>(),
    Entry::of::<Repeat>(),
    Entry::of::<Complements>(),
    Entry::of::<SessionKnn>(),
    Entry::of::<Item2Vec>(),
    Entry::of::<Content>(),
    Entry::of::<Ctr>(),
    Entry::of::<Segment>(),
    Entry::of::<Popular>(),
    Entry::of::<Random>(),
];

/// Used when a request names no algorithm.
pub static DEFAULT: Entry = Entry::of::<Auto>();
/// Answers for a dataset that has no model, and stands beside every evaluation of a ranking.
pub static BASELINE: Entry = Entry::of::<Popular>();

pub fn find(name: &str) -> Result<&'static Entry> {
    let names = || ALGORITHMS.iter().map(|entry| entry.name).join(", ");
    let found = ALGORITHMS.iter().find(|entry| entry.name == name);
    found.ok_or_else(|| Error::invalid("algorithm", format!("{name:?} is not one of {}", names())))
}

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
        Ok(if predicts && (!ranks || crate::algorithms::asks_for_values(training)?.is_some()) {
            Task::Value
        } else {
            Task::Ranking
        })
    }

    /// A model that is ready to answer about the data that it was fitted to.
    pub fn ready(&self, settings: &Settings, training: &Training) -> Result<Model> {
        let model = self.fit(settings, training, &mut Report::default())?.load()?;
        model.prepare(&training.snapshot)?;
        Ok(model)
    }

    /// The rows that [`Entry::fit`] would learn from.
    pub fn training_rows(&self, settings: &Settings, training: &Training) -> Result<TrainingRows> {
        (self.rows)(settings, training)
    }

    pub(crate) fn forget(&self, fitted: &[u8], erased: &Erased) -> Result<Vec<u8>> {
        (self.forget)(fitted, erased)
    }

    pub(crate) fn serve(&self, fitted: &[u8]) -> Result<Serving> {
        (self.serve)(fitted)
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
