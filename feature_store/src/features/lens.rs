//! Which events a model sees, and what each means to it.

use serde::{Deserialize, Serialize};

use super::Measure;
use crate::filter::{EventFilter, Filter};
use crate::schema::{EventType, Schema, Scope};
use crate::{Event, EventIx, History, Index, Place, Result, Snapshot, Time};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub filter: Option<Filter>,
    /// Set for a model of values. It sees the events that have this measure, as statements about their time: those
    /// dated in the future count, and a restatement supersedes the old one. Other models see events with an item.
    pub target: Option<Measure>,
}

impl Selection {
    /// The schema that the selected events suggest.
    pub fn schema(&self, snapshot: &Snapshot) -> Result<Schema> {
        let Some(filter) = &self.filter else { return Ok(Schema::infer(snapshot)) };
        let filter = filter.for_events(snapshot).at("event_filter")?;
        Ok(Schema::infer_from(snapshot, &|event| filter.passes(event, event.time)))
    }
}

/// An event as a model sees it. Its time is its place in the order where the dataset has no times.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fact {
    pub index: EventIx,
    pub event: Event,
    /// Its type's weight.
    pub weight: f32,
    /// The weight, scaled by its value.
    pub strength: f32,
}

impl Fact {
    pub fn time(&self) -> Time {
        self.event.time
    }
}

pub struct Lens<'a> {
    pub snapshot: &'a Snapshot,
    pub schema: &'a Schema,
    selection: &'a Selection,
    pub(super) meanings: Vec<EventType>,
    filter: Option<EventFilter<'a>>,
    present: Time,
}

impl<'a> Lens<'a> {
    pub fn new(snapshot: &'a Snapshot, schema: &'a Schema, selection: &'a Selection) -> Result<Self> {
        let filter =
            selection.filter.as_ref().map(|filter| filter.for_events(snapshot)).transpose().at("event_filter")?;
        Ok(Self {
            snapshot,
            schema,
            selection,
            meanings: schema.meanings(snapshot),
            filter,
            present: snapshot.present(),
        })
    }

    /// Events from this time on have not happened yet, and do not count.
    pub fn end(&self) -> Time {
        if self.selection.target.is_some() || !self.schema.timed { Time::MAX } else { self.snapshot.future() }
    }

    /// When to read attributes for something that happens at `moment`.
    #[inline]
    pub fn attributes_at(&self, moment: Time) -> Time {
        if self.schema.timed { moment.min(self.present) } else { self.present }
    }

    /// The event, if it is selected. A later one may still supersede it.
    #[inline]
    pub fn fact(&self, index: EventIx) -> Option<Fact> {
        self.select(index, self.snapshot.history.get(index)?)
    }

    /// The same, for an event that is at hand.
    #[inline(always)]
    pub fn select(&self, index: EventIx, stored: &Event) -> Option<Fact> {
        let weight = stored.kind.map_or(1.0, |kind| self.meanings[kind.get()].weight);
        let event = Event { time: History::moment(index, stored, self.schema.timed), ..*stored };
        let fact = Fact { index, event, weight, strength: self.schema.strength(weight, event.value) };
        let applies = match &self.selection.target {
            Some(target) => !self.measure(&fact, target).is_nan(),
            None => event.item.is_some(),
        };
        let passes = |filter: &EventFilter<'_>| filter.passes(stored, self.attributes_at(event.time));
        (applies && self.filter.as_ref().is_none_or(passes)).then_some(fact)
    }

    /// NaN where the event has none.
    #[inline]
    pub fn measure(&self, fact: &Fact, measure: &Measure) -> f64 {
        match measure {
            Measure::Value => fact.event.value,
            Measure::Weight => fact.strength.into(),
            Measure::Field(name) => self
                .snapshot
                .contexts
                .get(name)
                .at(fact.event.row(Scope::Event), Time::MAX)
                .number()
                .unwrap_or(f64::NAN),
        }
    }

    /// Every fact that counts, in order of time.
    pub fn facts(&self) -> Vec<Fact> {
        self.facts_before(self.end())
    }

    pub(super) fn facts_before(&self, cut: Time) -> Vec<Fact> {
        let mut facts = Vec::with_capacity(self.snapshot.history.len());
        facts.extend(self.snapshot.history.iter().filter_map(|(index, event)| self.select(index, event)));
        self.settle(facts, cut)
    }

    /// The facts among `events` from before `cut`, in order of time. With an event, give its restatements too.
    pub fn facts_among(&self, events: impl Iterator<Item = EventIx>, cut: Time) -> Vec<Fact> {
        self.settle(events.filter_map(|index| self.fact(index)).collect(), cut)
    }

    /// The facts of a request's own history from before `cut`, in order of time. Of a very long one, as a robot's or a
    /// shared account's, only those that arrived last, so that no request is slow.
    pub fn own_facts(&self, query: &crate::Query, cut: Time) -> Vec<Fact> {
        let facts =
            self.snapshot.own_events(query).filter_map(|index| self.fact(index)).filter(|fact| fact.time() < cut);
        self.settle(facts.take(crate::limits::OWN_EVENTS).collect(), cut)
    }

    fn settle(&self, mut facts: Vec<Fact>, cut: Time) -> Vec<Fact> {
        facts.retain(|fact| fact.time() < cut);
        facts.sort_by_key(|fact| (fact.time(), fact.index));
        if let Some(target) = self.selection.target.as_ref().filter(|_| self.restates()) {
            let mut superseded = Vec::new();
            for moment in facts.chunk_by(|a, b| a.time() == b.time()).filter(|moment| moment.len() > 1) {
                let mut latest = foldhash::HashMap::default();
                for fact in moment.iter().filter(|fact| fact.event.user.is_some() || fact.event.item.is_some()) {
                    superseded.extend(latest.insert(self.statement(fact, target), fact.index));
                }
            }
            superseded.sort_unstable();
            facts.retain(|fact| superseded.binary_search(&fact.index).is_err());
        }
        facts
    }

    pub(super) fn restates(&self) -> bool {
        self.selection.target.is_some() && self.schema.timed
    }

    /// What a statement is about, apart from its time. Outcomes are left out: they are what gets restated.
    fn statement(&self, fact: &Fact, target: &Measure) -> impl std::hash::Hash + Eq + use<> {
        let Event { user, item, group, kind, context, .. } = fact.event;
        let fields = self.schema.usable(Scope::Event).filter(|field| target.field() != Some(&field.name));
        let token = fields.fold(crate::Token::default(), |token, field| {
            let value = self.snapshot.contexts.get(&field.name).at(context.map(Index::get), Time::MAX);
            value.words().iter().fold(token.with(token), |token, word| token.with(word.token()))
        });
        (user, item, group, kind, token)
    }

    /// The fields that the filter reads.
    pub(super) fn filtered_fields(&self) -> impl Iterator<Item = (Scope, &str)> {
        self.filter.iter().flat_map(|filter| &filter.fields).map(|(scope, name)| (*scope, name.as_str()))
    }
}
