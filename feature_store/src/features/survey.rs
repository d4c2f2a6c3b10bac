//! What the selected events and their fields look like, from which default features are chosen.

use foldhash::HashMap;
use itertools::Itertools;

use super::{Dimension, Fact, Lens};
use crate::schema::Scope;
use crate::{Duration, Kind, Time, Value, Word};

const SAMPLED_FACTS: usize = 100_000;
/// A number with at most this many values is a category; with more it is binned.
const DISTINCT_NUMBERS: usize = 16;
const BINS: usize = 8;

/// One usable field, as the events show it.
pub(super) struct FieldSurvey {
    pub dimension: Dimension,
    pub scope: Scope,
    pub name: String,
    pub kind: Kind,
    /// Most widely held first, with the number of rows that hold each.
    pub categories: Vec<(Word, usize)>,
    /// The distinct contexts, users or items that have a value. For events, the events.
    pub rows: usize,
    /// Empty unless it is a number with many values.
    pub edges: Vec<f64>,
}

impl FieldSurvey {
    /// Whether its categories recur enough for an aggregate to learn from them.
    pub fn divides(&self) -> bool {
        let recurring: usize = self.categories.iter().map(|(_, rows)| *rows).filter(|rows| *rows > 1).sum();
        !matches!(self.kind, Kind::Text | Kind::Time) && (!self.edges.is_empty() || 2 * recurring > self.rows)
    }

    pub fn cardinality(&self) -> usize {
        if self.edges.is_empty() { self.categories.len() } else { self.edges.len() + 1 }
    }
}

pub struct Survey {
    /// From the earliest events to the latest, leaving out strays at both ends.
    pub span: Duration,
    pub newest: Time,
    pub has_users: bool,
    pub has_items: bool,
    pub has_values: bool,
    /// Whether times of day differ.
    pub has_hours: bool,
    /// Those that vary, most often present first.
    pub(super) fields: Vec<FieldSurvey>,
}

impl Survey {
    /// `facts` are in order of time.
    pub fn of(lens: &Lens<'_>, facts: &[Fact]) -> Self {
        let sample = facts.iter().step_by(facts.len().div_ceil(SAMPLED_FACTS).max(1)).collect_vec();
        let time_at =
            |share: f64| sample.get((share * sample.len() as f64) as usize).map_or(Time(0), |fact| fact.time());
        let scopes = [Scope::Event, Scope::User, Scope::Item].into_iter();
        let fields = scopes.flat_map(|scope| {
            let mut rows = sample.iter().filter_map(|fact| Some((fact.event.row(scope)?, fact.time()))).collect_vec();
            if scope != Scope::Event {
                rows = rows.into_iter().rev().unique_by(|(row, _)| *row).collect();
            }
            lens.schema.usable(scope).map(move |field| {
                let column = lens.snapshot.columns(scope).get(&field.name);
                let values = rows.iter().map(|&(row, time)| column.at(Some(row), lens.attributes_at(time)));
                survey_field(scope, &field.name, field.kind, values.filter(|value| !value.is_missing()).collect())
            })
        });
        let zone = lens.snapshot.declared.zone();
        Self {
            span: (time_at(0.995) - time_at(0.005)).max(Duration::MINUTE),
            newest: time_at(0.995),
            has_users: sample.iter().any(|fact| fact.event.user.is_some()),
            has_items: sample.iter().any(|fact| fact.event.item.is_some()),
            has_values: facts.iter().any(|fact| !fact.event.value.is_nan()),
            has_hours: lens.schema.timed
                && sample.iter().map(|fact| fact.time().local(zone).hour()).unique().nth(2).is_some(),
            fields: fields
                .filter(|field| field.cardinality() > 1)
                .sorted_by_key(|field| usize::MAX - field.rows)
                .collect(),
        }
    }

    /// A round duration near a share of the span.
    pub fn part(&self, share: f64) -> Duration {
        self.span.times(share).rounded()
    }

    pub(super) fn fields(&self, scope: Scope) -> impl Iterator<Item = &FieldSurvey> + Clone {
        self.fields.iter().filter(move |field| field.scope == scope)
    }
}

fn survey_field(scope: Scope, name: &str, kind: Kind, values: Vec<&Value>) -> FieldSurvey {
    let mut edges = Vec::new();
    if kind == Kind::Number {
        let numbers = values.iter().filter_map(|value| value.number()).sorted_by(f64::total_cmp).collect_vec();
        if numbers.iter().dedup().count() > DISTINCT_NUMBERS {
            edges = (1..BINS).map(|bin| numbers[bin * numbers.len() / BINS]).dedup().collect();
        }
    }
    let mut counts = HashMap::default();
    for value in values.iter().filter(|_| edges.is_empty()) {
        value.words().iter().for_each(|word| counts.entry(word.token()).or_insert_with(|| (word.clone(), 0)).1 += 1);
    }
    let categories =
        counts.into_values().sorted_by(|a, b| b.1.cmp(&a.1).then(a.0.as_str().cmp(b.0.as_str()))).collect();
    let dimension = Dimension::Field(scope, name.into());
    FieldSurvey { dimension, scope, name: name.into(), kind, categories, rows: values.len(), edges }
}
