//! How much data there is and how it is spread, before and after dropping users and items with few events.

use itertools::Itertools;
use kindred_feature_store::features::Fact;
use kindred_feature_store::{Index, ItemSet, Result, Snapshot};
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

type Key = fn(&Fact) -> Option<usize>;
const USER: Key = |fact| owner(&fact.event);
const ITEM: Key = |fact| fact.event.item.map(Index::get);

fn counts(facts: &[Fact], key: Key) -> Vec<usize> {
    let mut counts = vec![0; facts.iter().filter_map(key).max().map_or(0, |last| last + 1)];
    facts.iter().filter_map(key).for_each(|key| counts[key] += 1);
    counts
}

impl Spread {
    fn of(facts: &[Fact], key: Key) -> Self {
        let sorted = counts(facts, key).into_iter().filter(|count| *count > 0).sorted_unstable().collect_vec();
        let mut histogram = vec![0; sorted.last().map_or(0, |most| most.ilog2() as usize + 1)];
        sorted.iter().for_each(|count| histogram[count.ilog2() as usize] += 1);
        let [least, median, p90, p99, most] =
            [0.0, 0.5, 0.9, 0.99, 1.0].map(|share| quantile(&sorted, share).unwrap_or(0));
        Self { least, median, p90, p99, most, histogram }
    }
}

impl Census {
    fn of(facts: &[Fact]) -> Self {
        let [user_events, item_events] = [USER, ITEM].map(|key| Spread::of(facts, key));
        let [users, items] = [&user_events, &item_events].map(|spread| spread.histogram.iter().sum::<usize>());
        let mut pairs: Vec<u64> =
            facts.par_iter().filter_map(|fact| Some((USER(fact)? as u64) << 32 | ITEM(fact)? as u64)).collect();
        pairs.par_sort_unstable();
        let interactions = pairs.into_iter().dedup().count();
        let sparsity = if interactions == 0 { 0.0 } else { 1.0 - interactions as f64 / (users as f64 * items as f64) };
        Self { users, items, events: facts.len(), interactions, sparsity, user_events, item_events }
    }
}

impl MinCounts {
    /// The facts that are left when dropping users and items, which may leave others with too few, changes no more.
    fn keep(self, mut facts: Vec<Fact>) -> Vec<Fact> {
        loop {
            let (users, items, before) = (counts(&facts, USER), counts(&facts, ITEM), facts.len());
            facts.retain(|fact| {
                USER(fact).is_none_or(|user| users[user] >= self.user)
                    && ITEM(fact).is_none_or(|item| items[item] >= self.item)
            });
            if facts.len() == before {
                return facts;
            }
        }
    }

    /// Counts events other than impressions. If these limits apply, also gives a view without the users and items that
    /// fall short, and the items that are left.
    pub fn check(self, whole: &Training, task: Task) -> Result<(DataCheck, Option<(Snapshot, ItemSet)>)> {
        let (_, mut facts) = whole.facts(&whole.selection(task))?;
        facts.retain(|fact| fact.weight != 0.0 || task == Task::Value);
        let census = Census::of(&facts);
        if self.user <= 1 && self.item <= 1 {
            return Ok((DataCheck { whole: census, filtered: None }, None));
        }
        let facts = self.keep(facts);
        let (users, items) =
            (counts(&facts, USER), facts.iter().filter_map(|fact| fact.event.item).collect::<ItemSet>());
        let dropped = whole.snapshot.history.iter().filter(|(_, event)| {
            owner(event).is_some_and(|user| users.get(user).is_none_or(|count| *count == 0))
                || event.item.is_some_and(|item| !items.contains(item))
        });
        let view = whole.snapshot.without(dropped.map(|(index, _)| index));
        Ok((DataCheck { whole: census, filtered: Some(Census::of(&facts)) }, Some((view, items))))
    }
}
