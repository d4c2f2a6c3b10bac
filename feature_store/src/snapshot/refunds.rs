//! A refund and the purchase that it retracts both stay in the file, and are hidden from every model.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Either;

use super::{Event, Snapshot};
use crate::{EventIx, GroupIx, Index, ItemIx, Time, UserIx};

const REFUNDS: [&str; 4] = ["refund", "refunded", "return", "returned"];
const PURCHASES: [&str; 9] =
    ["purchase", "purchased", "buy", "bought", "order", "ordered", "transaction", "booked", "booking"];

fn is_one_of(name: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(name))
}

/// The refunds of each item whose purchase has not arrived.
pub(crate) type Waiting = Arc<HashMap<ItemIx, Vec<(EventIx, Event)>>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Buyer {
    Group(GroupIx),
    User(UserIx),
}

/// Whose purchases of which item an event belongs with: its group's first, and then its user's.
fn accounts(event: &Event) -> impl Iterator<Item = (Buyer, ItemIx)> + use<> {
    let item = event.item;
    [event.group.map(Buyer::Group), event.user.map(Buyer::User)].into_iter().filter_map(move |buyer| buyer.zip(item))
}

impl Snapshot {
    /// Settles the refunds among the events from `first` on, and any that were waiting for their purchase to arrive.
    pub(crate) fn settle_refunds(&mut self, first: usize) {
        if first == self.history.end() || !self.types.iter().any(|(_, name)| is_one_of(name, &REFUNDS)) {
            return;
        }
        let (refund_types, purchase_types): (Vec<_>, Vec<_>) =
            self.types.iter().map(|(_, name)| (is_one_of(name, &REFUNDS), is_one_of(name, &PURCHASES))).unzip();
        // An event without a type counts as a purchase.
        let is_purchase = |event: &Event| event.kind.is_none_or(|kind| purchase_types[kind.get()]);
        let (mut refunds, mut awaited) = (Vec::new(), HashSet::default());
        for (index, event) in self.history.range(first..self.history.end()) {
            if event.kind.is_some_and(|kind| refund_types[kind.get()]) {
                refunds.push((index, *event));
            } else if is_purchase(event) && event.item.is_some_and(|item| self.waiting_refunds.contains_key(&item)) {
                awaited.extend(accounts(event));
            }
        }
        self.history.hide(refunds.iter().map(|(index, _)| *index));
        let is_due = |(_, refund): &(EventIx, Event)| accounts(refund).any(|account| awaited.contains(&account));
        for item in awaited.iter().map(|(_, item)| *item).collect::<HashSet<_>>() {
            if self.waiting_refunds[&item].iter().any(is_due) {
                let waiting = Arc::make_mut(&mut self.waiting_refunds).entry(item).or_default();
                refunds.extend(waiting.extract_if(.., |refund| is_due(refund)));
            }
        }
        refunds.sort_unstable_by_key(|(index, _)| *index);
        self.retract(refunds, is_purchase);
    }

    /// Each refund hides the latest purchase that it can be for, or else waits. Each buyer's history is read once.
    fn retract(&mut self, refunds: Vec<(EventIx, Event)>, is_purchase: impl Fn(&Event) -> bool) {
        let mut purchases: HashMap<_, BTreeSet<(Time, EventIx)>> =
            refunds.iter().flat_map(|(_, refund)| accounts(refund)).map(|account| (account, BTreeSet::new())).collect();
        for buyer in purchases.keys().map(|(buyer, _)| *buyer).collect::<HashSet<_>>() {
            let own = match buyer {
                Buyer::Group(group) => Either::Left(self.history.of_group(group)),
                Buyer::User(user) => Either::Right(self.history.of_user(user)),
            };
            for (index, event) in own.filter_map(|index| Some((index, self.history.get(index)?))) {
                if let Some(account) =
                    event.item.filter(|_| is_purchase(event)).and_then(|item| purchases.get_mut(&(buyer, item)))
                {
                    account.insert((event.time, index));
                }
            }
        }
        for (index, refund) in refunds {
            let before = (refund.time.next(), EventIx::new(0));
            let latest = accounts(&refund).find_map(|account| purchases[&account].range(..before).next_back().copied());
            if let Some((time, purchase)) = latest {
                for account in self.history.get(purchase).into_iter().flat_map(accounts) {
                    purchases.entry(account).and_modify(|open| _ = open.remove(&(time, purchase)));
                }
                self.history.hide([purchase]);
            } else if let Some(item) = refund.item {
                Arc::make_mut(&mut self.waiting_refunds).entry(item).or_default().push((index, refund));
            }
        }
    }

    /// Whether deleting these events changes what is retracted, so that the history must be read again.
    pub(crate) fn unsettles_refunds(&self, deleted: &[EventIx]) -> bool {
        deleted.iter().any(|&index| self.history.get(index).is_none() && self.history.stored(index).is_some())
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::TypeIx;

    #[test]
    fn refunds_hide_what_a_search_of_every_event_finds() {
        let (purchase, refund) = (Some(TypeIx::new(0)), Some(TypeIx::new(1)));
        for seed in 0..50 {
            let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
            let mut snapshot = Snapshot::default();
            snapshot.types.extend(vec!["purchase".into(), "refund".into(), "view".into()]);
            let (mut all, mut visible, mut waiting) = (Vec::<Event>::new(), BTreeSet::new(), Vec::new());
            for _ in 0..10 {
                let mut any = |count| random.random_bool(0.8).then(|| random.random_range(0..count));
                let events = Vec::from_fn(12, |_| Event {
                    time: Time(any(9).unwrap_or(0) as i64),
                    kind: any(3).map(Index::new),
                    user: any(3).map(Index::new),
                    item: Some(Index::new(any(3).unwrap_or(0))),
                    group: any(4).map(Index::new),
                    ..Event::GAP
                });
                let first = all.len();
                snapshot.history.extend(&events);
                snapshot.settle_refunds(first);

                all.extend(events);
                waiting.extend((first..all.len()).filter(|&n| all[n].kind == refund));
                visible.extend((first..all.len()).filter(|&n| all[n].kind != refund));
                waiting.retain(|&n| {
                    let in_group = |m: usize| all[n].group.is_some() && all[m].group == all[n].group;
                    let fits = |&m: &usize| {
                        (all[m].kind == purchase || all[m].kind.is_none())
                            && (all[m].item == all[n].item && all[m].time <= all[n].time)
                            && (in_group(m) || (all[n].user.is_some() && all[m].user == all[n].user))
                    };
                    let best = visible.iter().copied().filter(fits).max_by_key(|&m| (in_group(m), all[m].time, m));
                    !best.is_some_and(|best| visible.remove(&best))
                });
                assert!(
                    snapshot.history.iter().map(|(index, _)| index.get()).eq(visible.iter().copied()),
                    "seed {seed}"
                );
            }
        }
    }
}
