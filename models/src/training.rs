//! What an algorithm is given, and what it says of its work.

use kindred_feature_store::features::{Fact, FeatureSet, Lens, Measure, Selection};
use kindred_feature_store::filter::Filter;
use kindred_feature_store::records::Reply;
use kindred_feature_store::schema::{Role, Schema, Scope, ValueMeaning};
use kindred_feature_store::{Error, Event, GroupIx, ItemIx, Kind, Result, Snapshot, Time, UserIx};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Progress, Task};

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

    /// Whether some selected event is such, whenever it happens.
    fn has(&self, task: Task, is_such: impl Fn(&Event) -> bool) -> Result<bool> {
        let selection = self.selection(task);
        let lens = Lens::new(&self.snapshot, &self.schema, &selection)?;
        Ok(self.snapshot.history.iter().any(|(index, event)| is_such(event) && lens.select(index, event).is_some()))
    }

    /// Why the job is to predict values, unless it is to rank.
    pub(crate) fn asks_for_values(&self) -> Result<Option<&'static str>> {
        if let Some(target) = &self.target {
            return Ok((*target != Measure::Weight).then_some("a target was named"));
        }
        if !self.has(Task::Ranking, |_| true)? {
            return Ok(self.has(Task::Value, |_| true)?.then_some("the events have values and no items"));
        }
        let are_amounts = self.schema.value == Some(ValueMeaning::Amount)
            && !self
                .has(Task::Ranking, |event| event.user.is_some() || event.group.is_some() || event.value.is_nan())?;
        Ok(are_amounts.then_some("the events are items' amounts, with no user or group that chose them"))
    }

    /// The selected events in order of time, of which there must be some.
    pub(crate) fn facts<'a>(&'a self, selection: &'a Selection) -> Result<(Lens<'a>, Vec<Fact>)> {
        let lens = self.lens(selection)?;
        let facts = lens.facts();
        Ok((lens, facts))
    }

    /// Fails if it would see no event.
    pub(crate) fn lens<'a>(&'a self, selection: &'a Selection) -> Result<Lens<'a>> {
        let lens = Lens::new(&self.snapshot, &self.schema, selection)?;
        let end = lens.end();
        if self
            .snapshot
            .history
            .iter()
            .filter_map(|(index, event)| lens.select(index, event))
            .any(|fact| fact.time() < end)
        {
            return Ok(lens);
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
