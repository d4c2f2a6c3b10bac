//! A list of features, and the tables of running totals that they are read from.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Aggregate, Dimension, Direct, Entity, Lens, Measure, Selection, Span, Statistic};
use crate::schema::{Schema, Scope};
use crate::{Kind, Result, Snapshot, Time};

/// Everything needed to build the same rows again. A model stores one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FeatureSet {
    pub schema: Schema,
    pub selection: Selection,
    pub aggregates: Vec<Aggregate>,
    pub direct: Vec<Direct>,
    /// Aggregates of items or pairs whose leaders become a request's candidates. Each ranks by positive weight.
    pub sources: Vec<Aggregate>,
    /// The edges of each numeric dimension that has too many values to take one by one.
    pub bins: Vec<(Dimension, Vec<f64>)>,
    /// A time near the data, from which small numbers can be measured.
    pub origin: Time,
}

impl FeatureSet {
    pub fn lens<'a>(&'a self, snapshot: &'a Snapshot) -> Result<Lens<'a>> {
        Lens::new(snapshot, &self.schema, &self.selection)
    }

    /// The fields that some feature reads.
    pub fn dimensions(&self) -> impl Iterator<Item = &Dimension> {
        let divided = self.aggregates.iter().chain(&self.sources).flat_map(|aggregate| &aggregate.by);
        divided.chain(self.direct.iter().flat_map(Direct::dimensions))
    }

    fn is_list(&self, dimension: &Dimension) -> bool {
        dimension.field().and_then(|(scope, name)| self.schema.field(scope, name)).is_some_and(|f| f.kind == Kind::List)
    }
}

/// One column of a row.
#[derive(Debug, Clone, PartialEq)]
pub struct Feature {
    pub name: String,
    /// Its values are codes, not quantities.
    pub categorical: bool,
    /// The aggregate that it reads, as a position in [`FeatureSet::aggregates`], unless it sums several cells.
    pub aggregate: Option<usize>,
}

/// What one event adds to a running total.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Term {
    One,
    /// One if the event is positive.
    Positive,
    /// One if the event is an impression.
    Impression,
    /// The positive part of the event's strength.
    Engagement,
    /// One if the event has the measure.
    Present(Measure),
    Sum(Measure),
    Square(Measure),
    /// Not totals: the latest time, the earliest, and the measure at the latest time that has one.
    Newest,
    Oldest,
    Last(Measure),
    /// The time of the `Last` that follows it in the layout.
    LastTime(Measure),
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Tally {
    pub term: Term,
    pub types: Vec<String>,
    pub span: Span,
}

/// What a table keeps for the candidate.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Subject {
    Item,
    /// Item attributes. With none, all candidates share a cell.
    Attributes(Vec<Dimension>),
}

/// The shape of a table, whose cells are keyed by a situation and a subject.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Layout {
    /// Holds one user's events, and is filled for each request. Other tables hold everyone's, and are kept.
    pub own: bool,
    /// The dimensions that a request fixes.
    pub situation: Vec<Dimension>,
    pub subject: Subject,
    pub tallies: Vec<Tally>,
    /// The tallies by which each situation's items are ranked.
    pub leaders: Vec<usize>,
    /// Which margins are kept: each situation over all subjects, each subject over all situations, and the whole.
    pub per_situation: bool,
    pub per_subject: bool,
    pub overall: bool,
}

impl Layout {
    pub fn has_subject(&self) -> bool {
        matches!(self.subject, Subject::Item) || !self.subject_dimensions().is_empty()
    }

    pub fn subject_dimensions(&self) -> &[Dimension] {
        if let Subject::Attributes(dimensions) = &self.subject { dimensions } else { &[] }
    }

    pub fn dimensions(&self) -> impl Iterator<Item = &Dimension> {
        self.situation.iter().chain(self.subject_dimensions())
    }

    fn tally(&mut self, term: Term, types: &[String], span: Span) -> usize {
        position_or_push(&mut self.tallies, Tally { term, types: types.to_vec(), span })
    }
}

/// How to get an aggregate from its table.
#[derive(Debug, Clone)]
pub(super) struct Reading {
    pub aggregate: usize,
    pub tallies: Vec<usize>,
    /// For a user's own rate or lift: the table of everyone's events that gives the prior, and its tallies.
    pub prior: Option<(usize, Vec<usize>)>,
    pub column: usize,
    /// A request may match several cells, whose values become the columns sum, mean, min and max.
    pub reduced: bool,
}

/// A [`FeatureSet`] laid out for computing.
#[derive(Debug)]
pub struct Plan {
    pub set: FeatureSet,
    pub features: Vec<Feature>,
    /// The names of the context that the features read.
    pub context: Vec<String>,
    pub(super) layouts: Vec<Layout>,
    /// For each layout.
    pub(super) readings: Vec<Vec<Reading>>,
}

impl Plan {
    pub fn new(set: FeatureSet) -> Self {
        let context = set.dimensions().filter_map(Dimension::field).filter(|(scope, _)| *scope == Scope::Event);
        let context = context.map(|(_, name)| name.to_owned()).unique().collect();
        let mut plan =
            Self { set: set.clone(), context, features: Vec::new(), layouts: Vec::new(), readings: Vec::new() };
        for (position, aggregate) in set.aggregates.iter().enumerate() {
            plan.add(position, aggregate);
        }
        for source in &set.sources {
            let table = plan.layout(source.entity, &source.by);
            let layout = &mut plan.layouts[table];
            let tally = layout.tally(Term::Engagement, &source.types, source.span);
            layout.leaders.push(tally);
        }
        let direct = set.direct.iter().map(|direct| Feature {
            name: direct.to_string(),
            categorical: matches!(direct, Direct::Category(..)),
            aggregate: None,
        });
        plan.features.extend(direct);
        plan
    }

    pub fn width(&self) -> usize {
        self.features.len()
    }

    fn add(&mut self, position: usize, aggregate: &Aggregate) {
        let table = self.layout(aggregate.entity, &aggregate.by);
        let tallies = self.tallies(table, aggregate, aggregate.span);
        let layout = &mut self.layouts[table];
        let compares = matches!(aggregate.statistic, Statistic::Rate | Statistic::Lift);
        let normalises = compares || aggregate.statistic == Statistic::Share;
        layout.per_situation |= normalises;
        layout.per_subject |= aggregate.statistic == Statistic::Lift && !layout.own;
        layout.overall |= normalises;
        let prior = (compares && layout.own).then(|| {
            let by = if aggregate.statistic == Statistic::Lift { &aggregate.by[..] } else { &[] };
            let table = self.layout(Entity::Peers, by);
            self.layouts[table].overall = true;
            (table, self.tallies(table, aggregate, Span::All))
        });
        let (column, reduced) = (self.features.len(), aggregate.by.iter().any(|by| self.set.is_list(by)));
        self.readings[table].push(Reading { aggregate: position, tallies, prior, column, reduced });
        let feature = |name, aggregate| Feature { name, categorical: false, aggregate };
        if reduced {
            self.features.push(feature(format!("sum({aggregate})"), None));
            self.features
                .extend(["mean", "min", "max"].map(|of| feature(format!("{of}({aggregate})"), Some(position))));
        } else {
            self.features.push(feature(aggregate.to_string(), Some(position)));
        }
    }

    fn tallies(&mut self, table: usize, aggregate: &Aggregate, span: Span) -> Vec<usize> {
        let layout = &mut self.layouts[table];
        let types = &aggregate.types;
        let terms = match aggregate.statistic.clone() {
            Statistic::Count => vec![Term::One],
            Statistic::Sum(measure) => vec![Term::Sum(measure)],
            Statistic::Mean(measure) => vec![Term::Sum(measure.clone()), Term::Present(measure)],
            Statistic::Spread(of) => vec![Term::Sum(of.clone()), Term::Present(of.clone()), Term::Square(of)],
            Statistic::Last(measure) => {
                layout.tally(Term::LastTime(measure.clone()), types, span);
                vec![Term::Last(measure)]
            }
            Statistic::Share | Statistic::Lift => vec![Term::Engagement],
            Statistic::SinceLast => vec![Term::Newest],
            Statistic::SinceFirst => vec![Term::Oldest],
            Statistic::Rate => {
                let has_impressions = self.set.schema.event_types.values().any(|meaning| meaning.weight == 0.0);
                let successes = layout.tally(if types.is_empty() { Term::Positive } else { Term::One }, types, span);
                return vec![
                    successes,
                    layout.tally(if has_impressions { Term::Impression } else { Term::One }, &[], span),
                ];
            }
        };
        terms.into_iter().map(|term| layout.tally(term, types, span)).collect()
    }

    fn layout(&mut self, entity: Entity, by: &[Dimension]) -> usize {
        let (of_item, situation): (Vec<_>, Vec<_>) = by.iter().cloned().partition(Dimension::is_of_item);
        let own = matches!(entity, Entity::User | Entity::Pair);
        let subject =
            if matches!(entity, Entity::Item | Entity::Pair) { Subject::Item } else { Subject::Attributes(of_item) };
        let found = self.layouts.iter().position(|l| l.own == own && l.situation == situation && l.subject == subject);
        found.unwrap_or_else(|| {
            self.readings.push(Vec::new());
            self.layouts.push(Layout {
                own,
                situation,
                subject,
                tallies: Vec::new(),
                leaders: Vec::new(),
                // Tells a category that was never seen from one that this candidate lacks.
                per_situation: !own,
                per_subject: false,
                overall: false,
            });
            self.layouts.len() - 1
        })
    }
}

fn position_or_push<T: PartialEq>(list: &mut Vec<T>, entry: T) -> usize {
    list.iter().position(|held| *held == entry).unwrap_or_else(|| {
        list.push(entry);
        list.len() - 1
    })
}
