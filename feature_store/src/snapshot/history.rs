//! A dataset's events, in order of arrival.

use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;

use super::hidden::Hidden;
use super::shared_vec::SharedVec;
use super::{Event, Totals};
use crate::{Duration, EventIx, GroupIx, Index, ItemIx, Time, UserIx};

/// Links each event to the previous one of the same owner, so that appending is constant time, late events too.
#[derive(Clone, Default)]
struct Chains {
    previous: SharedVec<Option<EventIx>>,
    latest: SharedVec<Option<EventIx>>,
}

impl Chains {
    fn extend(&mut self, first: usize, owners: impl ExactSizeIterator<Item = Option<usize>> + Clone) {
        let owners_here = owners.len();
        let Some(last_owner) = owners.clone().flatten().max() else { return };
        self.previous.extend(std::iter::repeat_n(None, first - self.previous.len()));
        let links = owners.enumerate().map(|(n, owner)| (owner, EventIx::new(first + n)));
        if owners_here > self.latest.len() / 8 {
            // For a large batch, copying the whole costs less than checking for sharing on every event.
            let mut latest: Vec<_> = std::mem::take(&mut self.latest).iter().copied().collect();
            latest.resize(latest.len().max(last_owner + 1), None);
            self.previous.extend(links.map(|(owner, event)| latest[owner?].replace(event)));
            self.latest.extend(latest);
        } else {
            self.previous.extend(links.map(|(owner, event)| self.latest.slot(owner?).replace(event)));
        }
    }

    fn newest_first(&self, owner: usize) -> impl Iterator<Item = EventIx> + '_ {
        let latest = self.latest.get(owner).copied().flatten();
        std::iter::successors(latest, |event| self.previous.get(event.get()).copied().flatten())
    }
}

#[derive(Clone, Default)]
pub struct History {
    events: SharedVec<Event>,
    by_user: Chains,
    by_item: Chains,
    by_group: Chains,
    /// Deleted, or left out of a view.
    hidden: Hidden,
    /// Of the events that are not hidden.
    totals: Totals,
    /// The same, counted afresh for a reader once the last event with the lowest or highest value is hidden.
    recounted: OnceLock<Totals>,
    untimed: usize,
    newest: Time,
}

impl History {
    /// Where order stands in for time, events are this far apart.
    const STEP: Duration = Duration::MINUTE;

    /// One past the last index, hidden events included.
    pub fn end(&self) -> usize {
        self.events.len()
    }

    pub fn len(&self) -> usize {
        self.totals.events
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether most events came with a time.
    pub fn is_timed(&self) -> bool {
        2 * self.untimed <= self.end()
    }

    /// When an event happened: its time, or where the dataset has none its place in the order.
    #[inline]
    pub fn moment(index: EventIx, event: &Event, timed: bool) -> Time {
        if timed { event.time } else { Time(index.get() as i64 * Self::STEP.0) }
    }

    #[inline]
    pub fn get(&self, index: EventIx) -> Option<&Event> {
        self.events.get(index.get()).filter(|_| self.is_visible(index))
    }

    /// The event as it was read, even if it has been hidden since.
    pub(crate) fn stored(&self, index: EventIx) -> Option<&Event> {
        self.events.get(index.get()).filter(|event| !event.is_gap())
    }

    #[inline]
    fn is_visible(&self, index: EventIx) -> bool {
        !self.hidden.contains(index)
    }

    pub fn iter(&self) -> impl Iterator<Item = (EventIx, &Event)> {
        self.range(0..self.end())
    }

    pub fn range(&self, indices: Range<usize>) -> impl Iterator<Item = (EventIx, &Event)> {
        let first = indices.start;
        let events = self.events.range(indices).enumerate().map(move |(n, event)| (EventIx::new(first + n), event));
        events.filter(|(index, _)| self.is_visible(*index))
    }

    /// Cuts the indices into `count` runs of about equal length, for as many threads.
    pub fn parts(&self, count: usize) -> impl IndexedParallelIterator<Item = Range<usize>> + use<> {
        let step = self.end().div_ceil(count);
        (0..count).into_par_iter().map(move |part| part * step..(part + 1) * step)
    }

    pub fn visible(&self, events: impl Iterator<Item = EventIx>) -> impl Iterator<Item = EventIx> {
        events.filter(|&index| self.is_visible(index))
    }

    /// Latest arrival first, hidden events included: [`History::get`] skips those.
    pub fn of_user(&self, user: UserIx) -> impl Iterator<Item = EventIx> + '_ {
        self.by_user.newest_first(user.get())
    }

    /// As [`History::of_user`].
    pub fn of_item(&self, item: ItemIx) -> impl Iterator<Item = EventIx> + '_ {
        self.by_item.newest_first(item.get())
    }

    /// As [`History::of_user`].
    pub fn of_group(&self, group: GroupIx) -> impl Iterator<Item = EventIx> + '_ {
        self.by_group.newest_first(group.get())
    }

    /// How many events with an item each type has. It may end before the last type.
    pub(crate) fn of_types(&self) -> &[usize] {
        &self.totals.of_types
    }

    pub(crate) fn totals(&self) -> &Totals {
        match self.totals.has_range() {
            true => &self.totals,
            false => self.recounted.get_or_init(|| self.iter().map(|(_, event)| event).collect()),
        }
    }

    /// For before any change, which would outdate the recount.
    fn adopt_recount(&mut self) {
        self.recounted.take().into_iter().for_each(|totals| self.totals = totals);
    }

    pub(crate) fn hidden_since(&self, earlier: &Self) -> Vec<EventIx> {
        self.hidden.since(&earlier.hidden).collect()
    }

    pub(crate) fn hide(&mut self, events: impl IntoIterator<Item = EventIx>) {
        self.adopt_recount();
        self.hidden.extend(events, |index| {
            self.events.get(index.get()).into_iter().for_each(|event| self.totals.remove(event))
        });
    }

    pub(crate) fn extend(&mut self, events: &[Event]) {
        self.adopt_recount();
        let first = self.end();
        self.hidden
            .extend((first..).zip(events).filter(|(_, event)| event.is_gap()).map(|(n, _)| EventIx::new(n)), drop);
        self.events.extend(events.iter().map(|&event| {
            self.newest = self.newest.max(event.time);
            if !event.is_gap() {
                self.totals.add(&event);
                self.untimed += usize::from(event.time == Event::UNTIMED);
            }
            Event { time: if event.time == Event::UNTIMED { self.newest } else { event.time }, ..event }
        }));
        self.by_user.extend(first, events.iter().map(|event| event.user.map(Index::get)));
        self.by_item.extend(first, events.iter().map(|event| event.item.map(Index::get)));
        self.by_group.extend(first, events.iter().map(|event| event.group.map(Index::get)));
    }
}
