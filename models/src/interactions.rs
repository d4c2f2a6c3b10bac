//! Events as a sparse matrix of owners by items. An owner is a user or, for events without one, a group.

use std::ops::Range;

use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::features::{Fact, Lens, Selection};
use kindred_feature_store::schema::{GroupKind, Schema, ValueMeaning};
use kindred_feature_store::{Error, Event, EventIx, Index, Query, Result, Snapshot, Time, UserIx};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::maths::{Entry, Sparse, clear};
use crate::{Task, Training};

/// To have rated something at all shows interest, so a preference starts this far above a rating's own strength.
const INTEREST: f32 = 0.4;

/// The most threads that read the history, each of which keeps a place for every owner.
const PARTS: usize = 4;
const NOTHING: Entry = Entry { index: u32::MAX, value: 0.0 };

/// What a cell holds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Cell {
    /// The sum of the events' weights. A dislike makes it negative.
    Weight,
    /// log2(1 + that sum), so that one plain event is 1 and a habit does not drown the rest.
    Preference,
    /// The sum of the events' weights times their quantities.
    Quantity,
    /// The latest value. Events without one are left out.
    Rating,
    /// The number of events of positive weight.
    Count,
}

/// How events become cells, in training and in serving alike.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Signal {
    pub schema: Schema,
    selection: Selection,
    cell: Cell,
    /// The stated value of an item in a request's `history` or cart.
    stated: f32,
}

/// The matrix, whose first rows are the dataset's users in order.
pub(crate) struct Interactions {
    pub signal: Signal,
    pub matrix: Sparse,
    pub trained: Trained,
}

/// Tells which users' histories are as training saw them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Trained {
    /// For each user, the number of its events and the sum of their indices.
    #[serde(with = "crate::maths::bytes")]
    marks: Vec<[u32; 2]>,
}

fn joined(a: [u32; 2], b: [u32; 2]) -> [u32; 2] {
    [a[0] + b[0], a[1].wrapping_add(b[1])]
}

fn marked(marks: [u32; 2], event: EventIx) -> [u32; 2] {
    joined(marks, [1, event.get() as u32])
}

impl Trained {
    pub fn forget(&mut self, erased: &Erased) {
        clear(&mut self.marks, &erased.users);
    }

    pub fn users(&self) -> usize {
        self.marks.len()
    }

    /// The request's user, if the request adds nothing to the history that training saw.
    pub fn unchanged_user(&self, snapshot: &Snapshot, query: &Query) -> Option<UserIx> {
        let is_plain =
            query.history.is_empty() && query.cart.is_empty() && !query.hide_history && query.until.is_none();
        let user = query.user.filter(|_| is_plain)?;
        (*self.marks.get(user.get())? == snapshot.history.visible(snapshot.history.of_user(user)).fold([0; 2], marked))
            .then_some(user)
    }
}

impl Signal {
    pub fn new(training: &Training, cell: Cell) -> Result<Self> {
        if cell == Cell::Rating && training.schema.value.is_none() {
            return Err(Error::Precondition("ratings are needed, and the events have no `value` column".into()));
        }
        let stated = if cell == Cell::Rating { training.schema.value_range.1 } else { 1.0 };
        Ok(Self { schema: training.schema.clone(), selection: training.selection(Task::Ranking), cell, stated })
    }

    pub fn lens<'a>(&'a self, snapshot: &'a Snapshot) -> Result<Lens<'a>> {
        Lens::new(snapshot, &self.schema, &self.selection)
    }

    /// What one event adds to its cell. `None` for an impression.
    #[inline]
    pub fn amount(&self, fact: &Fact) -> Option<f32> {
        let value = Some(fact.event.value as f32).filter(|value| !value.is_nan());
        match (self.cell, self.schema.value, value) {
            (Cell::Rating, ..) => value,
            (Cell::Count, ..) => (fact.weight > 0.0).then_some(1.0),
            _ if fact.weight == 0.0 => None,
            _ if fact.weight < 0.0 => Some(fact.weight),
            (Cell::Weight | Cell::Preference, Some(ValueMeaning::Rating), Some(_)) => {
                Some(fact.strength + INTEREST * fact.weight)
            }
            (Cell::Quantity, Some(ValueMeaning::Rating | ValueMeaning::Quantity), Some(value)) => {
                Some(fact.weight * value)
            }
            _ => Some(fact.strength),
        }
    }

    /// `events` are in order of time, each with its item's position and its amount.
    pub fn cells(&self, mut events: Vec<Entry>) -> Vec<Entry> {
        if self.cell == Cell::Rating {
            events.reverse();
            events.sort_by_key(|entry| entry.index);
            events.dedup_by_key(|entry| entry.index);
            return events;
        }
        let mut cells = Entry::merged(events);
        cells.retain(|cell| cell.value != 0.0);
        if self.cell == Cell::Preference {
            cells
                .iter_mut()
                .filter(|cell| cell.value != 1.0)
                .for_each(|cell| cell.value = (1.0 + cell.value.abs()).log2().copysign(cell.value));
        }
        cells
    }

    #[inline]
    fn entry(&self, fact: &Fact) -> Option<Entry> {
        Some(Entry::new(fact.event.item?.get(), self.amount(fact)?))
    }

    /// The facts of a request's own history, in order of time.
    pub fn own_facts(&self, snapshot: &Snapshot, query: &Query) -> Result<Vec<Fact>> {
        let lens = self.lens(snapshot)?;
        Ok(lens.own_facts(query, lens.end().min(query.until.unwrap_or(Time::MAX))))
    }

    /// The row of a request's history and cart, without items from `columns` on.
    ///
    /// With `recency`, an event's amount falls toward a floor as more come after it, halving its distance every so many.
    pub fn row(&self, snapshot: &Snapshot, query: &Query, columns: usize, recency: Option<f32>) -> Result<Vec<Entry>> {
        const FLOOR: f32 = 0.2;
        let facts = self.own_facts(snapshot, query)?;
        let stored = facts.iter().filter_map(|fact| Some((Some(fact.time()), self.entry(fact)?)));
        let stated = query.history.iter().chain(&query.cart).map(|item| (None, Entry::new(item.get(), self.stated)));
        let mut events = stored.chain(stated).collect_vec();
        if let Some(half_life) = recency.filter(|half_life| *half_life > 0.0) {
            let moments = events.chunk_by_mut(|a, b| a.0.is_some() && a.0 == b.0).rev();
            for (moment, steps) in moments.zip(0u32..) {
                let weight = FLOOR + (1.0 - FLOOR) * (-(steps as f32) / half_life).exp2();
                moment.iter_mut().for_each(|(_, entry)| entry.value *= weight);
            }
        }
        Ok(self.cells(events.into_iter().map(|(_, entry)| entry).filter(|entry| entry.at() < columns).collect()))
    }
}

impl Interactions {
    pub fn new(training: &Training, cell: Cell) -> Result<Self> {
        training.progress.report("counting", 0.0)?;
        let (signal, snapshot) = (Signal::new(training, cell)?, &*training.snapshot);
        let (lens, users) = (signal.lens(snapshot)?, snapshot.users.ids.len());
        let end = lens.end();
        let owner = |event: &Event| event.user.map(Index::get).or(event.group.map(|group| users + group.get()));
        // Read in order of arrival, in parts: following each user's events would miss the cache at every basket.
        let of_part = |part: Range<usize>| {
            let own = || {
                snapshot.history.range(part.clone()).filter_map(|(index, event)| Some((index, event, owner(event)?)))
            };
            let mut marks = vec![[0; 2]; users];
            own().for_each(|(index, _, row)| {
                if row >= marks.len() {
                    marks.resize(row + 1, [0; 2]);
                }
                marks[row] = marked(marks[row], index);
            });
            let placed =
                own().map(|(index, event, row)| match lens.select(index, event).filter(|fact| fact.time() < end) {
                    // A rating waits as its event, because the latest counts. What adds nothing is dropped afterwards.
                    Some(_) if cell == Cell::Rating => (row, Entry::new(index.get(), 0.0)),
                    fact => (row, fact.and_then(|fact| signal.entry(&fact)).unwrap_or(NOTHING)),
                });
            (Sparse::dealt(0, marks.iter().map(|[count, _]| *count), placed), marks)
        };
        let dealt: Vec<_> = snapshot.history.parts(rayon::current_num_threads().min(PARTS)).map(of_part).collect();
        let owners = dealt.iter().map(|(part, _)| part.rows()).fold(users, usize::max);
        let row = |owner: usize| {
            let mut entries = Vec::with_capacity(dealt.iter().map(|(part, _)| part.row(owner).len()).sum());
            dealt.iter().for_each(|(part, _)| entries.extend_from_slice(part.row(owner)));
            entries.retain(|entry| entry.index != NOTHING.index);
            if cell == Cell::Rating {
                let facts = lens.facts_among(entries.iter().map(|entry| EventIx::new(entry.at())), end);
                entries = facts.iter().filter_map(|fact| signal.entry(fact)).collect();
            }
            signal.cells(entries)
        };
        let rows: Vec<_> = (0..users)
            .into_par_iter()
            .map(row)
            .chain((users..owners).into_par_iter().map(row).filter(|row| !row.is_empty()))
            .collect();
        let marks = (0..users).map(|user| dealt.iter().map(|(_, marks)| marks[user]).fold([0; 2], joined)).collect();
        drop(dealt);
        let matrix = Sparse::from_rows(snapshot.items.ids.len(), rows);
        if matrix.entries().is_empty() {
            training.lens(&signal.selection)?;
            return Err(Error::Precondition("no event with an item and some weight has a `user` or a `group`".into()));
        }
        Ok(Self { signal, matrix, trained: Trained { marks } })
    }

    pub fn describe(&self, report: &mut crate::Report) {
        report.figure("rows", self.matrix.rows() as f64);
        report.figure("items", self.matrix.columns() as f64);
        report.figure("cells", self.matrix.entries().len() as f64);
    }

    /// The mean number of items in a row that has any.
    pub fn typical_history(&self) -> f32 {
        self.matrix.entries().len() as f32 / self.matrix.iter().filter(|row| !row.is_empty()).count() as f32
    }

    /// Whether owners come back to the same items over a long time, so that how often says more than how lately.
    pub fn has_habits(&self) -> bool {
        self.signal.schema.allow_seen && self.signal.schema.group != Some(GroupKind::Session)
    }

    /// The half-life, in events, of a request's history. Zero is none.
    pub fn default_recency(&self) -> f32 {
        if self.has_habits() { 0.0 } else { 5.0 }
    }

    /// The numbers in a factor model of this matrix.
    pub fn factor_count(&self, factors: usize) -> f64 {
        (self.matrix.rows() + self.matrix.columns()) as f64 * factors as f64
    }
}
