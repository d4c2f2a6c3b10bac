//! A refund and the purchase that it retracts both stay in the file, and are hidden from every model.

use super::{Event, Snapshot};
use crate::{EventIx, TypeIx};

const REFUNDS: [&str; 4] = ["refund", "refunded", "return", "returned"];
const PURCHASES: [&str; 9] =
    ["purchase", "purchased", "buy", "bought", "order", "ordered", "transaction", "booked", "booking"];

fn is_one_of(name: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(name))
}

impl Snapshot {
    fn is_refund(&self, event: &Event) -> bool {
        event.kind.is_some_and(|kind| is_one_of(self.types.name(kind), &REFUNDS))
    }

    /// Whether the type says that the item was paid for.
    pub fn is_purchase(&self, kind: TypeIx) -> bool {
        is_one_of(self.types.name(kind), &PURCHASES)
    }

    /// The latest purchase, or event without a type, of the same item by the same user or group: in the refund's own
    /// group if there is one there.
    fn purchase_of(&self, refund: &Event) -> Option<EventIx> {
        let of_user = refund.user.into_iter().flat_map(|user| self.history.of_user(user));
        let own = of_user.chain(refund.group.into_iter().flat_map(|group| self.history.of_group(group)));
        let fitting = own.filter_map(|index| Some((index, self.history.get(index)?))).filter(|(_, event)| {
            event.item == refund.item
                && event.time <= refund.time
                && event.kind.is_none_or(|kind| self.is_purchase(kind))
        });
        fitting
            .max_by_key(|(index, event)| (refund.group.is_some() && event.group == refund.group, event.time, *index))
            .map(|(index, _)| index)
    }

    /// Settles the refunds among the events from `first` on, and any that were waiting for their purchase to arrive.
    pub(crate) fn settle_refunds(&mut self, first: usize) {
        if first == self.history.end() || !self.types.iter().any(|(_, name)| is_one_of(name, &REFUNDS)) {
            return;
        }
        let arrived = || self.history.range(first..self.history.end()).map(|(index, event)| (index, *event));
        let items: crate::ItemSet = arrived().filter_map(|(_, event)| event.item).collect();
        let new: Vec<_> = arrived().filter(|(_, event)| self.is_refund(event)).collect();
        self.history.hide(new.iter().map(|(index, _)| *index));
        let mut waiting = Vec::new();
        for (index, refund) in self.waiting_refunds.clone().iter().copied().chain(new) {
            match refund.item.filter(|&item| items.contains(item)).and_then(|_| self.purchase_of(&refund)) {
                Some(purchase) => self.history.hide([purchase]),
                None => waiting.push((index, refund)),
            }
        }
        self.waiting_refunds = waiting.into();
    }

    /// Whether deleting these events changes what is retracted, so that the history must be read again.
    pub(crate) fn unsettles_refunds(&self, deleted: &[EventIx]) -> bool {
        deleted.iter().any(|&index| self.history.get(index).is_none() && self.history.stored(index).is_some())
    }
}
