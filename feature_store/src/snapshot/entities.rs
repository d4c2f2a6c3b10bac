use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::tz::TimeZone;
use roaring::RoaringBitmap;

use super::shared_vec::SharedVec;
use super::{Column, Columns, Dictionary};
use crate::records::Edit;
use crate::{Index, Kind, Record, Time, Value, Word};

/// The users, or the items, of a dataset.
#[derive(Clone)]
pub struct Entities<I> {
    pub ids: Dictionary<I>,
    pub attributes: Columns,
    /// The earliest time that a write gave, or `Time::MAX` where none gave one. `None` until first written.
    described: SharedVec<Option<Time>>,
    absent: Arc<RoaringBitmap>,
    /// Those whose attribute `hidden` is true, and has no change ahead.
    hidden: Arc<RoaringBitmap>,
    /// Those whose `hidden` had a change ahead when they were last written, and so depends on the time.
    maybe_hidden: Arc<RoaringBitmap>,
    /// The times of changes that were dated ahead of their arrival.
    scheduled: Arc<BTreeSet<Time>>,
}

impl<I> Default for Entities<I> {
    fn default() -> Self {
        Self {
            ids: Dictionary::default(),
            attributes: Columns::default(),
            described: SharedVec::default(),
            absent: Arc::default(),
            hidden: Arc::default(),
            maybe_hidden: Arc::default(),
            scheduled: Arc::default(),
        }
    }
}

impl<I: Index> Entities<I> {
    /// The entity with this id, unless it is deleted.
    pub fn find(&self, id: &str) -> Option<I> {
        self.ids.find(id).filter(|&index| self.exists(index))
    }

    pub fn exists(&self, index: I) -> bool {
        !self.absent.contains(index.get() as u32)
    }

    pub fn absent(&self) -> impl Iterator<Item = I> + '_ {
        self.absent.iter().map(|position| I::new(position as usize))
    }

    pub fn hidden(&self, now: Time) -> impl Iterator<Item = I> + '_ {
        let scheduled = self.maybe_hidden.iter().filter(move |&row| self.says_hidden(row as usize, now));
        self.hidden.iter().chain(scheduled).map(|row| I::new(row as usize))
    }

    pub fn is_hidden(&self, index: I, now: Time) -> bool {
        let row = index.get() as u32;
        self.hidden.contains(row) || (self.maybe_hidden.contains(row) && self.says_hidden(index.get(), now))
    }

    fn hidden_columns(&self) -> impl Iterator<Item = &Column> {
        self.attributes.iter().filter(|(name, _)| name.eq_ignore_ascii_case("hidden")).map(|(_, column)| column)
    }

    /// A field takes its kind from its first value, so a true may have been stored as a number, as text or in a list.
    fn says_hidden(&self, row: usize, time: Time) -> bool {
        let is_true = |word: &Word| {
            let text = word.as_str().trim();
            Kind::Boolean.coerce(Value::text(text), &TimeZone::UTC) == Ok(Value::Boolean(true))
                || text.parse::<f64>().is_ok_and(|number| number.abs() > 0.0)
        };
        self.hidden_columns().map(|column| column.at(Some(row), time)).any(|value| match value.number() {
            Some(number) => number != 0.0,
            None => value.words().iter().any(is_true),
        })
    }

    /// How many exist.
    pub fn count(&self) -> usize {
        self.ids.len() - self.absent.len() as usize
    }

    /// The time of its earliest dated write.
    pub fn created(&self, index: I) -> Option<Time> {
        self.described.get(index.get()).copied().flatten().filter(|&time| time != Time::MAX)
    }

    /// When it was made and each time that it changed, in order. `Time::MIN` is for what has held from the start.
    pub fn change_times(&self, index: I) -> Vec<Time> {
        let changes = self.attributes.iter().flat_map(|(_, column)| column.changes(index.get()).map(|(time, _)| time));
        let times: BTreeSet<Time> = changes.chain([self.created(index).unwrap_or(Time::MIN)]).collect();
        times.into_iter().collect()
    }

    pub(crate) fn is_described(&self, index: I) -> bool {
        self.described.get(index.get()).is_some_and(Option::is_some)
    }

    /// Whether a change that was dated ahead takes effect after `from` and by `to`.
    pub(crate) fn has_scheduled_change(&self, from: Time, to: Time) -> bool {
        self.scheduled.range(from.next()..).next().is_some_and(|&time| time <= to)
    }

    /// Whether the edit would change nothing.
    pub(crate) fn holds(&self, index: I, edit: Edit, values: &Record, dated: Option<Time>, arrived: Time) -> bool {
        let holds = |name, value| self.attributes.get(name).holds(index.get(), value, dated, arrived);
        let mut unnamed = self.attributes.iter().filter(|(name, _)| !values.contains_key(*name));
        match edit {
            Edit::Delete => !self.exists(index),
            Edit::Upsert | Edit::Patch => {
                self.exists(index)
                    && self.is_described(index)
                    && dated.is_none_or(|time| self.created(index).is_some_and(|created| created <= time))
                    && values.iter().all(|(name, value)| holds(name.as_str(), value))
                    && (edit == Edit::Patch || unnamed.all(|(name, _)| holds(name, &Value::Missing)))
            }
        }
    }

    pub(crate) fn apply(&mut self, index: I, edit: Edit, values: Record, dated: Option<Time>, arrived: Time) {
        let row = index.get();
        if edit != Edit::Patch {
            self.attributes.clear_others(row, &values, dated, arrived);
        }
        for (name, value) in values {
            self.attributes.set(row, &name, value, dated, arrived);
        }
        let is_scheduled = self.hidden_columns().any(|column| column.changes_after(row, arrived));
        let is_hidden = !is_scheduled && self.says_hidden(row, arrived);
        set_member(&mut self.maybe_hidden, row, is_scheduled);
        set_member(&mut self.hidden, row, is_hidden);
        let described = self.described.slot(row);
        *described = Some(described.unwrap_or(Time::MAX).min(dated.unwrap_or(Time::MAX)));
        if let Some(time) = dated.filter(|&time| time > arrived) {
            Arc::make_mut(&mut self.scheduled).insert(time);
        }
        self.set_absent(index, edit == Edit::Delete);
    }

    pub(crate) fn set_absent(&mut self, index: I, absent: bool) {
        set_member(&mut self.absent, index.get(), absent);
    }
}

/// Copies a shared set only if it changes.
fn set_member(set: &mut Arc<RoaringBitmap>, row: usize, is_member: bool) {
    match (set.contains(row as u32), is_member) {
        (false, true) => _ = Arc::make_mut(set).insert(row as u32),
        (true, false) => _ = Arc::make_mut(set).remove(row as u32),
        _ => {}
    }
}
