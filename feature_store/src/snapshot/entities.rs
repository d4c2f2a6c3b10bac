use std::collections::BTreeSet;
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::shared_vec::SharedVec;
use super::{Columns, Dictionary};
use crate::records::Edit;
use crate::{Index, Record, Time, Value};

/// The users, or the items, of a dataset.
#[derive(Clone)]
pub struct Entities<I> {
    pub ids: Dictionary<I>,
    pub attributes: Columns,
    /// The earliest time that a write gave, or `Time::MAX` where none gave one. `None` until first written.
    described: SharedVec<Option<Time>>,
    absent: Arc<RoaringBitmap>,
    /// Those whose attribute `hidden` is true.
    hidden: Arc<RoaringBitmap>,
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

    pub fn hidden(&self) -> impl Iterator<Item = I> + '_ {
        self.hidden.iter().map(|position| I::new(position as usize))
    }

    pub fn is_hidden(&self, index: I) -> bool {
        self.hidden.contains(index.get() as u32)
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
        let changes = self.attributes.iter().flat_map(|(_, column)| column.change_times(index.get()));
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
        let is_set = |column: &super::Column| column.at(Some(row), Time::MAX).number().is_some_and(|flag| flag != 0.0);
        let is_hidden =
            self.attributes.iter().any(|(name, column)| name.eq_ignore_ascii_case("hidden") && is_set(column));
        if is_hidden != self.is_hidden(index) {
            let hidden = Arc::make_mut(&mut self.hidden);
            _ = if is_hidden { hidden.insert(row as u32) } else { hidden.remove(row as u32) };
        }
        let described = self.described.slot(row);
        *described = Some(described.unwrap_or(Time::MAX).min(dated.unwrap_or(Time::MAX)));
        if let Some(time) = dated.filter(|&time| time > arrived) {
            Arc::make_mut(&mut self.scheduled).insert(time);
        }
        self.set_absent(index, edit == Edit::Delete);
    }

    pub(crate) fn set_absent(&mut self, index: I, absent: bool) {
        if absent && self.exists(index) {
            Arc::make_mut(&mut self.absent).insert(index.get() as u32);
        } else if !absent && !self.exists(index) {
            Arc::make_mut(&mut self.absent).remove(index.get() as u32);
        }
    }
}
