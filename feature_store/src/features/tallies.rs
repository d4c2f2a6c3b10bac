//! A plan's tables at one moment.

use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::plan::Layout;
use super::table::{Entry, Table};
use super::{Dimension, Fact, Lens, Plan};
use crate::schema::Scope;
use crate::{EventIx, Index, ItemIx, ItemSet, Result, Snapshot, Time, UserIx};

/// Fewer facts than this are not worth sharing between threads.
const PARALLEL_FACTS: usize = 512;

#[derive(Clone)]
pub struct Tallies {
    pub(super) plan: Arc<Plan>,
    pub(super) snapshot: Arc<Snapshot>,
    /// One for each layout. Those of a user's own history stay empty here.
    pub(super) tables: Vec<Table>,
    /// Facts from before this time are counted.
    pub(super) cut: Time,
    /// The history clock: the newest fact that is not in the future.
    pub(super) clock: Option<Time>,
    /// The items that have had an event.
    pub(super) active: ItemSet,
    /// Events dated from `cut` on, which count once their time comes. Latest first.
    waiting: Vec<(Time, EventIx)>,
}

impl Tallies {
    /// The tables before any event.
    pub fn empty(plan: Arc<Plan>, snapshot: Arc<Snapshot>) -> Self {
        let tables = plan.layouts.iter().map(|_| Table::default()).collect();
        Self { plan, snapshot, tables, cut: Time::MIN, clock: None, active: ItemSet::default(), waiting: Vec::new() }
    }

    /// The tables as serving sees them.
    pub fn current(plan: Arc<Plan>, snapshot: Arc<Snapshot>) -> Result<Self> {
        Self::build(plan, snapshot, true)
    }

    pub(super) fn build(plan: Arc<Plan>, snapshot: Arc<Snapshot>, parallel: bool) -> Result<Self> {
        let mut tallies = Self::empty(plan.clone(), snapshot.clone());
        let lens = plan.set.lens(&snapshot)?;
        tallies.cut = lens.end();
        let facts = lens.facts_before(Time::MAX);
        let due = tallies.set_aside_future(&facts);
        tallies.enter(&lens, due, Entry::Add, parallel);
        Ok(tallies)
    }

    /// Moves forward to `cut`, given the facts from the last cut up to it.
    pub fn advance(&mut self, lens: &Lens<'_>, facts: &[Fact], cut: Time) {
        self.enter(lens, facts, Entry::Add, true);
        self.cut = cut;
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn clock(&self) -> Option<Time> {
        self.clock
    }

    /// The time of a request that gives none.
    pub(super) fn default_time(&self) -> Option<Time> {
        self.snapshot.default_time(self.clock).filter(|_| self.plan.set.schema.timed)
    }

    fn set_aside_future<'a>(&mut self, facts: &'a [Fact]) -> &'a [Fact] {
        let (due, future) = facts.split_at(facts.partition_point(|fact| fact.time() < self.cut));
        if !future.is_empty() {
            self.waiting.extend(future.iter().map(|fact| (fact.time(), fact.index)));
            self.waiting.sort_by(|a, b| b.cmp(a));
            self.waiting.dedup();
        }
        due
    }

    fn enter(&mut self, lens: &Lens<'_>, facts: &[Fact], entry: Entry<'_>, parallel: bool) {
        let plan = &self.plan;
        let enter = |(table, layout): (&mut Table, &Layout)| {
            if !layout.own {
                table.enter(layout, &plan.set, lens, facts, entry);
            }
        };
        if parallel && facts.len() >= PARALLEL_FACTS {
            self.tables.par_iter_mut().zip(&plan.layouts).with_max_len(1).for_each(enter);
        } else {
            self.tables.iter_mut().zip(&plan.layouts).for_each(enter);
        }
        if matches!(entry, Entry::Add) {
            facts.iter().filter_map(|fact| fact.event.item).for_each(|item| self.active.insert(item));
            self.clock = self.clock.max(newest_past(lens, facts));
        }
    }

    /// Whether these tables already show everything in `snapshot`.
    pub(super) fn covers(&self, snapshot: &Snapshot) -> bool {
        self.snapshot.lineage == snapshot.lineage
            && self.snapshot.sequence >= snapshot.sequence
            && self.waiting.last().is_none_or(|(time, _)| *time >= snapshot.future())
    }

    /// Catches up with a later snapshot of the same lineage. New events are added. Where the past was rewritten, the
    /// items concerned are counted again.
    pub(super) fn follow(&mut self, new: &Arc<Snapshot>) -> Result<()> {
        let (plan, old) = (self.plan.clone(), self.snapshot.clone());
        let new = if new.sequence > old.sequence { new } else { &old };
        let (before, after) = (plan.set.lens(&old)?, plan.set.lens(new)?);
        let mut touched = self.rewritten(&before, &after);
        let removed = before.facts_among(touched.iter().copied(), self.cut);
        self.enter(&before, &removed, Entry::Remove, false);
        removed.iter().filter_map(|fact| fact.event.item).for_each(|item| self.active.remove(item));

        self.cut = self.cut.max(after.end());
        while let Some((_, index)) = self.waiting.pop_if(|(time, _)| *time < self.cut) {
            touched.push(index);
        }
        touched.extend((old.history.end()..new.history.end()).map(EventIx::new));
        let added = after.facts_among(touched.into_iter().sorted_unstable().dedup(), Time::MAX);
        let due = self.set_aside_future(&added);
        self.enter(&after, due, Entry::Add, false);
        if self.clock == newest_past(&before, &removed) && self.clock > newest_past(&after, due) {
            self.clock = newest_past(&after, &after.facts_before(self.cut));
        }
        self.snapshot = new.clone();
        Ok(())
    }

    /// The old events that count differently now, with all the others of their items.
    fn rewritten(&self, before: &Lens<'_>, after: &Lens<'_>) -> Vec<EventIx> {
        let (old, new) = (before.snapshot, after.snapshot);
        let mut events = new.history.hidden_since(&old.history);
        let kept = self.plan.layouts.iter().filter(|layout| !layout.own);
        let fields = kept.flat_map(Layout::dimensions).filter_map(Dimension::field).chain(after.filtered_fields());
        for (scope, name) in fields.filter(|(scope, _)| *scope != Scope::Event).unique() {
            let (was, is) = (old.columns(scope).get(name), new.columns(scope).get(name));
            for row in is.changed_since(was) {
                let differs = |index: &EventIx| {
                    let time = old.history.get(*index).map_or(Time::MAX, |event| event.time);
                    let then = if before.schema.timed { time } else { Time::MAX };
                    was.at(Some(row), then) != is.at(Some(row), then)
                };
                match scope {
                    Scope::User => events.extend(old.history.of_user(UserIx::new(row)).filter(differs)),
                    _ => events.extend(old.history.of_item(ItemIx::new(row)).filter(differs)),
                }
            }
        }
        let owner = |index: EventIx, snapshot: &Snapshot| {
            snapshot.history.get(index).map(|event| (event.item, event.user.filter(|_| event.item.is_none())))
        };
        let events_of = |(item, user): (Option<ItemIx>, Option<UserIx>)| {
            let of_item = item.into_iter().flat_map(|item| old.history.of_item(item));
            of_item.chain(user.into_iter().flat_map(|user| old.history.of_user(user)))
        };
        if after.restates() {
            let arrived = (old.history.end()..new.history.end()).map(EventIx::new);
            let times = arrived.filter_map(|index| Some((owner(index, new)?, new.history.get(index)?.time)));
            for (owner, times) in times.into_grouping_map().collect::<foldhash::HashSet<_>>() {
                events
                    .extend(events_of(owner).filter(|&i| old.history.get(i).is_some_and(|e| times.contains(&e.time))));
            }
        }
        let owners: foldhash::HashSet<_> = events.iter().filter_map(|&index| owner(index, old)).collect();
        // An event with an item is only ever counted again with all of that item's.
        for owned in owners {
            events.extend(events_of(owned).filter(|&index| owner(index, old) == Some(owned)));
        }
        events.sort_unstable();
        events.dedup();
        events
    }
}

/// The newest of some facts in order of time, leaving out those in the future.
fn newest_past(lens: &Lens<'_>, facts: &[Fact]) -> Option<Time> {
    let future = if lens.schema.timed { lens.snapshot.future() } else { Time::MAX };
    facts[..facts.partition_point(|fact| fact.time() < future)].last().map(Fact::time)
}
