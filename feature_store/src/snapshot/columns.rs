//! Named columns of values that remember their past.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use super::shared_vec::SharedVec;
use super::timeline::Timeline;
use crate::{Record, Time, Value};

static MISSING: Value = Value::Missing;

#[derive(Debug, Clone)]
enum Cell {
    /// Has held from the start.
    Fixed(Value),
    Changing(Arc<Timeline>),
}

/// A timeline is copied when it is written to, so two that are shared are equal without being read.
impl PartialEq for Cell {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Fixed(own), Self::Fixed(other)) => own == other,
            (Self::Changing(own), Self::Changing(other)) => Arc::ptr_eq(own, other),
            _ => false,
        }
    }
}

impl Default for Cell {
    fn default() -> Self {
        Self::Fixed(Value::Missing)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Column {
    cells: SharedVec<Cell>,
    has_undated: bool,
}

impl Column {
    /// The value that `row` had at `time`.
    #[inline]
    pub fn at(&self, row: Option<usize>, time: Time) -> &Value {
        match row.and_then(|row| self.cells.get(row)) {
            None => &MISSING,
            Some(Cell::Fixed(value)) => value,
            Some(Cell::Changing(timeline)) => &timeline.at(time).1,
        }
    }

    /// The values present at `time`.
    pub fn values(&self, time: Time) -> impl Iterator<Item = &Value> {
        (0..self.cells.len()).map(move |row| self.at(Some(row), time)).filter(|value| !value.is_missing())
    }

    /// Each value that a row has had, in order, with the time from which it held. `Time::MIN` is the start.
    pub(crate) fn changes(&self, row: usize) -> impl Iterator<Item = (Time, &Value)> {
        let first = Some(self.at(Some(row), Time::MIN)).filter(|value| !value.is_missing());
        let timeline = if let Some(Cell::Changing(timeline)) = self.cells.get(row) { Some(timeline) } else { None };
        let later = timeline.into_iter().flat_map(|timeline| timeline.iter().skip(1));
        first.map(|value| (Time::MIN, value)).into_iter().chain(later.map(|(time, value)| (*time, value)))
    }

    /// Whether a row has a change that takes effect after `time`.
    pub(super) fn changes_after(&self, row: usize, time: Time) -> bool {
        matches!(self.cells.get(row), Some(Cell::Changing(timeline)) if timeline.at(Time::MAX).0 > time)
    }

    /// Every value that any row has ever had.
    pub fn all_values(&self) -> impl Iterator<Item = &Value> {
        (0..self.cells.len()).flat_map(|row| self.changes(row)).map(|(_, value)| value)
    }

    /// Whether some value is taken to hold from the start, for want of a time.
    pub fn has_undated(&self) -> bool {
        self.has_undated
    }

    /// The rows that differ from those of an earlier state of this column.
    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = usize> + 'a {
        self.cells.changed_since(&earlier.cells)
    }

    /// Whether writing `value` would change nothing.
    pub(crate) fn holds(&self, row: usize, value: &Value, dated: Option<Time>, arrived: Time) -> bool {
        match (dated, self.cells.get(row)) {
            // A dated value is kept even if it repeats the one before, since a late change may come between them.
            (Some(time), Some(Cell::Changing(timeline))) => {
                matches!(timeline.at(time), (since, held) if *since == time && held == value)
            }
            (Some(_), Some(Cell::Fixed(held))) => value.is_missing() && held.is_missing(),
            _ => self.at(Some(row), arrived) == value,
        }
    }

    /// Without a date, a row's first value holds from the start and a later one from its arrival.
    pub(crate) fn set(&mut self, row: usize, value: Value, dated: Option<Time>, arrived: Time) {
        if self.holds(row, &value, dated, arrived) {
            return;
        }
        let cell = self.cells.slot(row);
        if let Cell::Fixed(first) = cell {
            if first.is_missing() && dated.is_none() {
                *first = value;
                self.has_undated = true;
                return;
            }
            *cell = Cell::Changing(Arc::new(Timeline::new(std::mem::take(first))));
        }
        if let Cell::Changing(timeline) = cell {
            Arc::make_mut(timeline).set(dated.unwrap_or(arrived), value);
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Columns(BTreeMap<Arc<str>, Column>);

impl Columns {
    /// The named column, which is empty if nothing has that field.
    pub fn get(&self, name: &str) -> &Column {
        static EMPTY: LazyLock<Column> = LazyLock::new(Column::default);
        self.0.get(name).unwrap_or(&EMPTY)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Column)> {
        self.0.iter().map(|(name, column)| (&**name, column))
    }

    pub fn record(&self, row: Option<usize>, time: Time) -> Record {
        let values = self.iter().map(|(name, column)| (name, column.at(row, time)));
        values.filter(|(_, value)| !value.is_missing()).map(|(name, value)| (name.into(), value.clone())).collect()
    }

    pub(crate) fn set(&mut self, row: usize, name: &str, value: Value, dated: Option<Time>, arrived: Time) {
        match self.0.get_mut(name) {
            Some(column) => column.set(row, value, dated, arrived),
            None => self.0.entry(name.into()).or_default().set(row, value, dated, arrived),
        }
    }

    /// Replaces a column with values that have held from the start.
    pub(super) fn replace(&mut self, name: &str, values: Vec<Value>) {
        let mut column = Column::default();
        column.cells.extend(values.into_iter().map(Cell::Fixed));
        self.0.insert(name.into(), column);
    }

    /// Clears the fields of `row` that `kept` does not name.
    pub(crate) fn clear_others(&mut self, row: usize, kept: &Record, dated: Option<Time>, arrived: Time) {
        for (_, column) in self.0.iter_mut().filter(|(name, _)| !kept.contains_key(&***name)) {
            column.set(row, Value::Missing, dated, arrived);
        }
    }
}
