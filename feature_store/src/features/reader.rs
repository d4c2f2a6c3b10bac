//! Building one request's rows. Training and serving both come through here.

use smallvec::SmallVec;

use super::dimension::{Keys, Source, product};
use super::plan::{Layout, Reading, Subject};
use super::table::{Cell, EVERY, Entry, Table, item_key};
use super::{Dimension, Fact, Lens, Statistic, Tallies};
use crate::{Candidate, Duration, Event, EventIx, Index, Query, Result, Time, Token};

/// A share is of its total plus this much, so that one event of one does not read as all.
const SHARE_PRIOR: f64 = 3.0;
/// A rate or a lift starts from this many events' worth of everyone's.
const PRIOR_EVENTS: f64 = 5.0;

/// Tallies seen from one request.
pub struct Reader<'a> {
    pub(super) tallies: &'a Tallies,
    pub(super) lens: Lens<'a>,
    pub(super) query: &'a Query,
    pub(super) attributes_at: Time,
    /// The request's own history, in order of time.
    pub(super) history: Vec<Fact>,
    /// For each layout, the keys of the request's situation.
    pub(super) situations: Vec<Keys>,
    /// For each layout, its table of the request's own history; empty where the layout is everyone's.
    own: Vec<Table>,
}

/// The cells that one situation and subject select in a table.
pub(super) struct Cells {
    key: (Token, Token),
    cell: Option<Cell>,
    situation: Option<Cell>,
    subject: Option<Cell>,
    overall: Option<Cell>,
}

impl Tallies {
    pub fn reader<'a>(&'a self, query: &'a Query) -> Result<Reader<'a>> {
        let (plan, snapshot) = (&*self.plan, &*self.snapshot);
        let lens = plan.set.lens(snapshot)?;
        let mut reader = Reader {
            tallies: self,
            attributes_at: lens.attributes_at(self.cut.previous()),
            lens,
            query,
            history: Vec::new(),
            situations: Vec::new(),
            own: Vec::new(),
        };
        let situation = |layout: &Layout| reader.keys(&reader.sources(&layout.situation), &Candidate::default());
        reader.situations = plan.layouts.iter().map(situation).collect();
        if plan.layouts.iter().any(|layout| layout.own) {
            reader.history = reader.own_history();
            reader.tally_history();
        }
        Ok(reader)
    }
}

impl<'a> Reader<'a> {
    pub fn query(&self) -> &Query {
        self.query
    }

    /// The request's own history, in order of time. Empty where no feature reads it.
    pub fn history(&self) -> &[Fact] {
        &self.history
    }

    pub fn clock(&self) -> Option<Time> {
        self.tallies.clock
    }

    fn own_history(&self) -> Vec<Fact> {
        let mut facts = self.lens.own_facts(self.query, self.tallies.cut);
        if let Some(time) = self.query.time.filter(|_| self.lens.restates()) {
            // Statements may run ahead of the date that is asked about; the ones up to it say most.
            match facts.partition_point(|fact| fact.time() <= time) {
                0 => {}
                until => facts.truncate(until),
            }
        }
        let latest = facts.last().map(Fact::time).max(self.tallies.clock).unwrap_or_default();
        let stated = (1..).zip(self.query.history.iter().chain(&self.query.cart)).map(|(n, &item)| {
            let event = Event { time: latest + Duration(n), item: Some(item), user: self.query.user, ..Event::GAP };
            Fact { index: EventIx::new(usize::MAX), event, weight: 1.0, strength: 1.0 }
        });
        facts.extend(stated);
        facts
    }

    pub(super) fn tally_history(&mut self) {
        let mut steps = vec![0; self.history.len()];
        for n in (1..steps.len()).rev() {
            steps[n - 1] = steps[n] + u32::from(self.history[n - 1].time() != self.history[n].time());
        }
        let plan = &self.tallies.plan;
        let table = |(layout, situations): (&Layout, &Keys)| {
            let mut table = Table::default();
            if layout.own && !situations.is_empty() && !steps.is_empty() {
                table.enter(layout, &plan.set, &self.lens, &self.history, Entry::Own { situations, steps: &steps });
            }
            table
        };
        self.own = plan.layouts.iter().zip(&self.situations).map(table).collect();
    }

    pub(super) fn table(&self, layout: usize) -> &Table {
        let is_own = self.tallies.plan.layouts[layout].own;
        if is_own { &self.own[layout] } else { &self.tallies.tables[layout] }
    }

    pub(super) fn sources(&self, dimensions: impl IntoIterator<Item = &'a Dimension>) -> SmallVec<Source<'a>, 2> {
        let tallies = self.tallies;
        dimensions.into_iter().map(|dimension| Source::new(dimension, &tallies.plan.set, &tallies.snapshot)).collect()
    }

    #[inline]
    fn keys(&self, sources: &[Source<'_>], candidate: &Candidate<'_>) -> Keys {
        product(
            sources.iter().map(|s| s.with_request(self.query, candidate, self.attributes_at, |value| s.keys(value))),
        )
    }

    /// One row for each candidate, end to end. NaN is missing.
    pub fn rows(&self, candidates: &[Candidate<'_>]) -> Vec<f32> {
        let plan = &*self.tallies.plan;
        let width = plan.width();
        let mut rows = vec![f32::NAN; width * candidates.len()];
        for (layout, readings) in plan.readings.iter().enumerate().filter(|(_, readings)| !readings.is_empty()) {
            self.for_each_candidate(layout, candidates, |position, cells| {
                let row = &mut rows[position * width..][..width];
                for reading in readings {
                    let values = cells.iter().map(|cells| self.value(layout, reading, cells));
                    let [sum, mean, min, max] = reduce(values);
                    if reading.reduced {
                        row[reading.column..][..4].copy_from_slice(&[sum, mean, min, max]);
                    } else {
                        row[reading.column] = mean;
                    }
                }
            });
        }
        for (column, direct) in (width - plan.set.direct.len()..).zip(&plan.set.direct) {
            direct.read(self, candidates, |position, value| rows[position * width + column] = value as f32);
        }
        rows
    }

    /// Visits the cells of one table that each candidate matches in the request's situation.
    #[inline]
    pub(super) fn for_each_candidate(
        &self,
        layout: usize,
        candidates: &[Candidate<'_>],
        mut visit: impl FnMut(usize, &[Cells]),
    ) {
        let tallies = self.tallies;
        let shape = &tallies.plan.layouts[layout];
        let attributes = self.sources(shape.subject_dimensions());
        let situations = self.situations[layout].iter().map(|&situation| self.margins(layout, situation));
        // A category that no event has had says nothing, so it is missing and not zero.
        let situations: Vec<Cells> = situations.filter(|margins| shape.own || margins.situation.is_some()).collect();
        // Every cell is found and touched before any is read, so that their cache misses overlap.
        let (mut cells, mut ends) =
            (Vec::with_capacity(situations.len() * candidates.len()), Vec::with_capacity(candidates.len()));
        for candidate in candidates.iter().take_while(|_| !situations.is_empty()) {
            let subjects = match shape.subject {
                // No cell has this key, so the candidate reads as having no events.
                Subject::Item => SmallVec::from([candidate.with_history().map_or(Token(u64::MAX - 1), item_key)]),
                Subject::Attributes(_) => self.keys(&attributes, candidate),
            };

            for &subject in &subjects {
                cells.extend(situations.iter().map(|margins| self.narrow(layout, margins, subject)));
            }
            ends.push(cells.len());
        }
        self.table(layout).touch(shape, cells.iter().flat_map(|cells| [cells.cell, cells.subject]).flatten());
        for (position, (start, &end)) in std::iter::once(0).chain(ends.iter().copied()).zip(&ends).enumerate() {
            visit(position, &cells[start..end]);
        }
    }

    pub(super) fn margins(&self, layout: usize, situation: Token) -> Cells {
        let table = self.table(layout);
        let every = if self.tallies.plan.layouts[layout].has_subject() { EVERY } else { Token::default() };
        let (key, overall) = ((situation, every), table.cell(EVERY, EVERY));
        Cells {
            key,
            cell: None,
            situation: table.cell(situation, every).filter(|&cell| table.has_events(cell)),
            subject: None,
            overall,
        }
    }

    #[inline(always)]
    pub(super) fn narrow(&self, layout: usize, margins: &Cells, subject: Token) -> Cells {
        let (table, situation) = (self.table(layout), margins.key.0);
        let margin = self.tallies.plan.layouts[layout].per_subject.then(|| table.cell(EVERY, subject)).flatten();
        Cells { key: (situation, subject), cell: table.cell(situation, subject), subject: margin, ..*margins }
    }

    /// One aggregate in one cell. NaN is missing.
    #[inline]
    pub(super) fn value(&self, layout: usize, reading: &Reading, cells: &Cells) -> f64 {
        let plan = &*self.tallies.plan;
        let (shape, table) = (&plan.layouts[layout], self.table(layout));
        let clock = self.tallies.clock.unwrap_or_default();
        // A user who has been away still has a taste, so its own history ages only up to its last event.
        let aged_to = self.history.last().filter(|_| shape.own).map_or(clock, Fact::time);
        let held = |n: usize| table.held(shape, cells.cell, reading.tallies[n], clock);
        let total = |cell, n: usize| table.total(shape, cell, reading.tallies[n], clock, aged_to);
        let prior = |key: (Token, Token), n: usize| {
            let (layout, tallies) = reading.prior.as_ref()?;
            let table = &self.tallies.tables[*layout];
            Some(table.held(&plan.layouts[*layout], table.cell(key.0, key.1), tallies[n], clock))
        };
        let shrunk =
            |successes: f64, trials: f64, rate: f64| (successes + PRIOR_EVENTS * rate) / (trials + PRIOR_EVENTS);
        let days_since = |time: f64| {
            let now = self.query.time.filter(|_| shape.own && plan.set.schema.timed).unwrap_or(clock).max(aged_to);
            (now.0 as f64 - time) / Duration::DAY.0 as f64
        };
        match plan.set.aggregates[reading.aggregate].statistic {
            Statistic::Count | Statistic::Sum(_) => total(cells.cell, 0),
            Statistic::Mean(_) => held(0) / held(1),
            Statistic::Spread(_) => match held(2) / held(1) - (held(0) / held(1)).powi(2) {
                // Below this, the difference is rounding error.
                variance if variance < 1e-12 * held(2) / held(1) => 0.0,
                variance => variance.sqrt(),
            },
            Statistic::Last(_) => held(0),
            Statistic::SinceLast | Statistic::SinceFirst => days_since(held(0)),
            Statistic::Share => {
                let whole = if shape.has_subject() { cells.situation } else { cells.overall };
                total(cells.cell, 0) / (total(whole, 0) + SHARE_PRIOR)
            }
            Statistic::Rate => {
                let everyone = if shape.has_subject() { cells.situation } else { cells.overall };
                let [successes, trials] =
                    [0, 1].map(|n| prior((EVERY, EVERY), n).unwrap_or_else(|| total(everyone, n)));
                shrunk(total(cells.cell, 0), total(cells.cell, 1), successes / trials)
            }
            Statistic::Lift => {
                let (trials, rate) = match prior(cells.key, 0).zip(prior((EVERY, EVERY), 0)) {
                    Some((part, whole)) => (total(cells.overall, 0), part / whole),
                    None => (total(cells.subject, 0), total(cells.situation, 0) / total(cells.overall, 0)),
                };
                (shrunk(total(cells.cell, 0), trials, rate) / rate).ln()
            }
        }
    }
}

/// The sum, mean, min and max of the values that are present.
#[inline]
fn reduce(values: impl Iterator<Item = f64>) -> [f32; 4] {
    let (mut count, mut sum, mut min, mut max) = (0.0, 0.0, f64::INFINITY, f64::NEG_INFINITY);
    for value in values.filter(|value| (*value as f32).is_finite()) {
        (count, sum, min, max) = (count + 1.0, sum + value, min.min(value), max.max(value));
    }
    if count == 0.0 { [f32::NAN; 4] } else { [sum, sum / count, min, max].map(|value| value as f32) }
}
