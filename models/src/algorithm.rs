//! What every algorithm provides, and what it is given.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeBounds;
use std::sync::Arc;

use kindred_feature_store::features::{Fact, FeatureSet, Lens, Measure, Selection};
use kindred_feature_store::filter::Filter;
use kindred_feature_store::records::{Erased, Reply};
use kindred_feature_store::schema::{Role, Schema, Scope};
use kindred_feature_store::{Error, GroupIx, ItemIx, Kind, Result, Snapshot, Time, UserIx};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Progress, Serving};

/// An algorithm's settings as the user gave them.
pub type Settings = serde_json::Map<String, serde_json::Value>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Ranking,
    Value,
}

/// What an algorithm's models can do. The contract tests hold each to what it states.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capabilities {
    pub ranks: bool,
    pub predicts: bool,
    /// Answers differ by user.
    pub personal: bool,
    /// Answers differ by the request's context.
    pub contextual: bool,
    /// Scores items or users without events from their attributes.
    pub cold_start: bool,
    /// Names the features behind an answer, and exports its training rows.
    pub explains: bool,
    /// Has vectors for users and items.
    pub embeds: bool,
    /// Lists only the items that it has a reason for, however few.
    pub selective: bool,
}

impl Capabilities {
    pub(crate) const RANKS: Self = Self {
        ranks: true,
        predicts: false,
        personal: false,
        contextual: false,
        cold_start: false,
        explains: false,
        embeds: false,
        selective: false,
    };
    pub(crate) const SELECTIVE: Self = Self { selective: true, ..Self::NEIGHBOURS };
    pub(crate) const NEIGHBOURS: Self = Self { personal: true, ..Self::RANKS };
    pub(crate) const FACTORS: Self = Self { embeds: true, ..Self::NEIGHBOURS };
    pub(crate) const TREES: Self =
        Self { predicts: true, contextual: true, cold_start: true, explains: true, ..Self::NEIGHBOURS };

    /// Those that hold, in words.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let all = [
            (self.ranks, "ranks"),
            (self.predicts, "predicts values"),
            (self.personal, "personal"),
            (self.contextual, "contextual"),
            (self.cold_start, "cold start"),
            (self.explains, "explains"),
            (self.embeds, "vectors"),
            (self.selective, "never pads"),
        ];
        all.into_iter().filter_map(|(holds, name)| holds.then_some(name))
    }
}

pub(crate) type Ladders = &'static [(&'static str, &'static [f64])];

/// A config type that knows how to fit itself. Its doc comments are the settings' help.
pub(crate) trait Algorithm: Default + Serialize + DeserializeOwned + JsonSchema {
    const NAME: &'static str;
    const SUMMARY: &'static str;
    const CAPABILITIES: Capabilities;
    const NEEDS_EVENTS: bool = true;
    /// The settings that tuning tries, most telling first, each with its values in order.
    const TUNED: Ladders = &[];

    /// What is stored.
    type Fitted: Serialize + DeserializeOwned;

    /// Refuses settings that are out of range, before any work is queued.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Self::Fitted>;

    fn serve(fitted: Self::Fitted) -> Result<Serving>;

    /// Clears what a model holds about single users and items: their vectors, and copies of their histories.
    fn forget(_fitted: &mut Self::Fitted, _erased: &Erased) -> Result<()> {
        Ok(())
    }

    fn training_rows(&self, _training: &Training) -> Result<TrainingRows> {
        Err(Error::invalid("algorithm", format!("{} does not train on feature rows", Self::NAME)))
    }
}

pub(crate) fn check_range<T: PartialOrd + Display>(
    key: &str,
    value: T,
    range: std::ops::RangeInclusive<T>,
) -> Result<()> {
    match RangeBounds::contains(&range, &value) {
        true => Ok(()),
        false => Err(Error::invalid(key, format!("must be from {} to {}, not {value}", range.start(), range.end()))),
    }
}

/// The settings that every iterative algorithm has.
pub(crate) fn check_iterations(iterations: usize, tolerance: impl Into<f64>) -> Result<()> {
    check_range("iterations", iterations, 1..=100_000)?;
    check_range("tolerance", tolerance.into(), 0.0..=1.0)
}

/// The error of an algorithm whose data lacks a column.
pub(crate) fn lacking(algorithm: &str, purpose: &str, column: &str) -> Error {
    Error::Precondition(format!("{algorithm} needs {purpose}, and the events have no `{column}` column"))
}

/// The data that a model is fitted to.
#[derive(Clone)]
pub struct Training {
    pub snapshot: Arc<Snapshot>,
    pub schema: Schema,
    /// What to predict or rank by. Left out, values predict `value` and rankings go by `weight`.
    pub target: Option<Measure>,
    pub filter: Option<Filter>,
    /// The latest that were logged, oldest first.
    pub replies: Arc<[Reply]>,
    pub progress: Progress,
}

impl Training {
    pub fn new(
        snapshot: Arc<Snapshot>,
        target: Option<Measure>,
        filter: Option<Filter>,
        progress: Progress,
    ) -> Result<Self> {
        Self::check(&snapshot, target.as_ref(), filter.as_ref())?;
        let mut schema = Selection { filter: filter.clone(), target: None }.schema(&snapshot)?;
        let name = target.as_ref().and_then(Measure::field);
        let is_target = |scope, field: &str| scope == Scope::Event && Some(field) == name;
        schema.fields.iter_mut().filter(|f| is_target(f.scope, &f.name)).for_each(|field| field.role = Role::Outcome);
        Ok(Self { snapshot, schema, target, filter, replies: Arc::default(), progress })
    }

    /// The same recipe on a view. What the data suggests is inferred again, so that hidden events have no say.
    pub(crate) fn on(&self, view: Snapshot) -> Result<Self> {
        Ok(Self {
            replies: self.replies.clone(),
            ..Self::new(view.into(), self.target.clone(), self.filter.clone(), self.progress.clone())?
        })
    }

    /// The same data, reporting on a part of the progress.
    pub fn part(&self, from: f32, to: f32) -> Self {
        Self { progress: self.progress.part(from, to), ..self.clone() }
    }

    /// Refuses a target or a filter that names what the dataset lacks. Reads no events.
    pub fn check(snapshot: &Snapshot, target: Option<&Measure>, filter: Option<&Filter>) -> Result<()> {
        if let Some(name) = target.and_then(Measure::field) {
            match snapshot.declared.kind(Scope::Event, name) {
                Some(Kind::Number | Kind::Boolean) => {}
                Some(kind) => return Err(Error::invalid("target", format!("{name} is a {kind}, not a number"))),
                None => {
                    return Err(Error::invalid(
                        "target",
                        format!("{name:?} is not value, weight or a column of events"),
                    ));
                }
            }
        }
        filter.map_or(Ok(()), |filter| filter.check_for_events(snapshot))
    }

    pub fn selection(&self, task: Task) -> Selection {
        let target = (task == Task::Value).then(|| self.target.clone().unwrap_or(Measure::Value));
        Selection { filter: self.filter.clone(), target }
    }

    /// The selected events in order of time, of which there must be some.
    pub(crate) fn facts<'a>(&'a self, selection: &'a Selection) -> Result<(Lens<'a>, Vec<Fact>)> {
        let lens = Lens::new(&self.snapshot, &self.schema, selection)?;
        let facts = lens.facts();
        if !facts.is_empty() {
            return Ok((lens, facts));
        }
        let passing = if self.filter.is_some() { " that passes the event filter" } else { "" };
        Err(Error::Precondition(match &selection.target {
            _ if self.snapshot.history.is_empty() => "the dataset has no events to train on: import some first".into(),
            Some(target) => format!("no event{passing} has a `{target}` to predict"),
            None => format!("no past event{passing} has an `item` to rank"),
        }))
    }
}

/// What training found, for the user to read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub figures: BTreeMap<String, f64>,
    pub notes: Vec<String>,
    /// Each feature's share of the trees' gain, largest first.
    pub importance: Vec<(String, f64)>,
}

impl Report {
    pub(crate) fn figure(&mut self, name: &str, value: f64) {
        if value.is_finite() {
            self.figures.insert(name.into(), value);
        }
    }

    pub(crate) fn note_possible_leaks(&mut self, set: &FeatureSet, snapshot: &Snapshot) {
        use itertools::Itertools;
        let attributes =
            set.dimensions().filter_map(|dimension| dimension.field()).filter(|(scope, _)| *scope != Scope::Event);
        let undated = attributes.unique().filter(|(scope, name)| snapshot.columns(*scope).get(name).has_undated());
        let names = undated.map(|(scope, name)| format!("{scope}.{name}")).join(", ");
        if !names.is_empty() {
            self.notes.push(format!(
                "Undated attributes are taken to hold from the start, and may leak the future: {names}."
            ));
        }
    }
}

/// Where a training row came from.
#[derive(Debug, Clone, PartialEq)]
pub struct RowOrigin {
    /// Shared by the rows that are ranked together.
    pub request: usize,
    pub user: Option<UserIx>,
    pub item: Option<ItemIx>,
    pub group: Option<GroupIx>,
    pub time: Option<Time>,
    /// The features come from strictly before this.
    pub cut: Time,
    /// Something was hidden or added to mimic a newcomer, a bare request or a cart.
    pub altered: bool,
    pub label: f32,
}

#[derive(Debug, Default)]
pub struct TrainingRows {
    pub features: Vec<String>,
    pub origins: Vec<RowOrigin>,
    /// One row of features for each origin, end to end.
    pub values: Vec<f32>,
}
