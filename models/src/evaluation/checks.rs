//! How much data there is and how it is spread, before and after dropping users and items with few events.

use itertools::Itertools;
use kindred_feature_store::features::Fact;
use kindred_feature_store::{Event, Index, ItemSet, Result, Snapshot};
use rayon::prelude::*;
use serde::Serialize;

use crate::holdout::metrics::quantile;
use crate::holdout::owner;
use crate::{Task, Training};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct MinCounts {
    pub user: usize,
    pub item: usize,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct DataCheck {
    pub whole: Census,
    pub filtered: Option<Census>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Census {
    pub users: usize,
    pub items: usize,
    pub events: usize,
    /// Distinct pairs of a user and an item.
    pub interactions: usize,
    pub sparsity: f64,
    pub user_events: Spread,
    pub item_events: Spread,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Spread {
    pub least: usize,
    pub median: usize,
    pub p90: usize,
    pub p99: usize,
    pub most: usize,
    /// How many have 1, 2-3, 4-7 and so on.
    pub histogram: Vec<usize>,
}

/// An event's owner and item, each one above its index, in the two halves of a number. Zero is neither.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pair(u64);

impl Pair {
    fn of(event: &Event) -> Self {
        let half = |index: Option<usize>| index.map_or(0, |index| index as u64 + 1);
        Self(half(owner(event)) << 32 | half(event.item.map(Index::get)))
    }

    fn user(self) -> Option<usize> {
        ((self.0 >> 32) as usize).checked_sub(1)
    }

    fn item(self) -> Option<usize> {
        (self.0 as u32 as usize).checked_sub(1)
    }

    /// Of the events other than impressions, in order.
    fn all(whole: &Training, task: Task) -> Result<Vec<Self>> {
        let (selection, history) = (whole.selection(task), &whole.snapshot.history);
        let lens = whole.lens(&selection)?;
        let (pair, end) = (|fact: Fact| Self::of(&fact.event), lens.end());
        let of_part = |part| {
            let facts = history.range(part).filter_map(|(index, event)| lens.select(index, event));
            facts.filter(move |fact| fact.weight != 0.0 && fact.time() < end).map(pair)
        };
        let mut pairs: Vec<_> = match task {
            Task::Ranking => history.parts(rayon::current_num_threads()).flat_map_iter(of_part).collect(),
            // A value may be restated, which only the order in time shows.
            Task::Value => lens.facts().into_iter().map(pair).collect(),
        };
        pairs.par_sort_unstable();
        Ok(pairs)
    }
}

fn counts(pairs: &[Pair], key: impl Fn(Pair) -> Option<usize>) -> Vec<usize> {
    let keys = || pairs.iter().filter_map(|pair| key(*pair));
    let mut counts = vec![0; keys().max().map_or(0, |last| last + 1)];
    keys().for_each(|key| counts[key] += 1);
    counts
}

impl Spread {
    fn of(counts: Vec<usize>) -> Self {
        let sorted = counts.into_iter().filter(|count| *count > 0).sorted_unstable().collect_vec();
        let mut histogram = vec![0; sorted.last().map_or(0, |most| most.ilog2() as usize + 1)];
        sorted.iter().for_each(|count| histogram[count.ilog2() as usize] += 1);
        let [least, median, p90, p99, most] =
            [0.0, 0.5, 0.9, 0.99, 1.0].map(|share| quantile(&sorted, share).unwrap_or(0));
        Self { least, median, p90, p99, most, histogram }
    }
}

impl Census {
    /// `pairs` are in order.
    fn of(pairs: &[Pair]) -> Self {
        let (user_events, item_events) =
            rayon::join(|| Spread::of(counts(pairs, Pair::user)), || Spread::of(counts(pairs, Pair::item)));
        let [users, items] = [&user_events, &item_events].map(|spread| spread.histogram.iter().sum::<usize>());
        let interactions = pairs.iter().dedup().filter(|pair| pair.user().and(pair.item()).is_some()).count();
        let sparsity = if interactions == 0 { 0.0 } else { 1.0 - interactions as f64 / (users as f64 * items as f64) };
        Self { users, items, events: pairs.len(), interactions, sparsity, user_events, item_events }
    }
}

impl MinCounts {
    /// What is left when dropping users and items, which may leave others with too few, changes no more.
    fn keep(self, mut pairs: Vec<Pair>) -> Vec<Pair> {
        loop {
            let (users, items, before) = (counts(&pairs, Pair::user), counts(&pairs, Pair::item), pairs.len());
            pairs.retain(|pair| {
                pair.user().is_none_or(|user| users[user] >= self.user)
                    && pair.item().is_none_or(|item| items[item] >= self.item)
            });
            if pairs.len() == before {
                return pairs;
            }
        }
    }

    /// Counts events other than impressions. If these limits apply, also gives a view without the users and items that
    /// fall short, and the items that are left.
    pub fn check(self, whole: &Training, task: Task) -> Result<(DataCheck, Option<(Snapshot, ItemSet)>)> {
        let pairs = Pair::all(whole, task)?;
        let census = Census::of(&pairs);
        if self.user <= 1 && self.item <= 1 {
            return Ok((DataCheck { whole: census, filtered: None }, None));
        }
        let pairs = self.keep(pairs);
        let items: ItemSet = pairs.iter().filter_map(|pair| pair.item().map(Index::new)).collect();
        let users = counts(&pairs, Pair::user);
        let dropped = whole.snapshot.history.iter().filter(|(_, event)| {
            owner(event).is_some_and(|user| users.get(user).is_none_or(|count| *count == 0))
                || event.item.is_some_and(|item| !items.contains(item))
        });
        let view = whole.snapshot.without(dropped.map(|(index, _)| index));
        Ok((DataCheck { whole: census, filtered: Some(Census::of(&pairs)) }, Some((view, items))))
    }
}
