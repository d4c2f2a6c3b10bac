//! Finding the events that a selector matches.

use super::transaction::Transaction;
use crate::records::EventSelector;
use crate::storage::Store;
use crate::{Event, EventIx, GroupIx, Index, ItemIx, Result, Snapshot, UserIx};

/// A selector's user, item and group as indices. `Some(None)` is an id that nothing has.
struct Wanted {
    user: Option<Option<UserIx>>,
    item: Option<Option<ItemIx>>,
    group: Option<Option<GroupIx>>,
}

impl Wanted {
    fn matches(&self, event: &Event) -> bool {
        fn fits<I: Index>(wanted: Option<Option<I>>, held: Option<I>) -> bool {
            wanted.is_none_or(|wanted| wanted.is_some() && wanted == held)
        }
        fits(self.user, event.user) && fits(self.item, event.item) && fits(self.group, event.group)
    }

    /// In order of arrival, and with some that have been deleted. `later` are the events that follow the snapshot's.
    fn select(&self, store: &Store, id: Option<&str>, snapshot: &Snapshot, later: &[Event]) -> Result<Vec<EventIx>> {
        if let Some(id) = id {
            let found = store.event_with_id(id)?.filter(|(_, event)| self.matches(&event.in_memory()));
            return Ok(Vec::from_iter(found.map(|(index, _)| index)));
        }
        let history = &snapshot.history;
        let mut events: Vec<EventIx> = match (self.group, self.user, self.item) {
            (Some(Some(group)), ..) => history.of_group(group).collect(),
            (_, Some(Some(user)), _) => history.of_user(user).collect(),
            (.., Some(Some(item))) => history.of_item(item).collect(),
            _ => Vec::new(),
        };
        events.retain(|&index| history.stored(index).is_some_and(|event| self.matches(event)));
        events.reverse();
        let later = (history.end()..).zip(later).filter(|(_, event)| self.matches(event));
        events.extend(later.map(|(index, _)| EventIx::new(index)));
        Ok(events)
    }
}

impl EventSelector {
    pub(super) fn matches_all(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it is answered from a snapshot's history, which must then be loaded.
    pub(super) fn reads_history(&self) -> bool {
        self.id.is_none() && !self.matches_all()
    }

    /// The matching events in order of arrival, and some that have been deleted. It must not match all.
    pub(super) fn select(&self, store: &Store, snapshot: &Snapshot) -> Result<Vec<EventIx>> {
        let wanted = Wanted {
            user: self.user.as_ref().map(|id| snapshot.users.ids.find(id)),
            item: self.item.as_ref().map(|id| snapshot.items.ids.find(id)),
            group: self.group.as_ref().map(|id| snapshot.groups.find(id)),
        };
        wanted.select(store, self.id.as_deref(), snapshot, &[])
    }
}

impl Transaction<'_> {
    /// As [`EventSelector::select`], with what earlier writes of this transaction have stored.
    pub(super) fn select_events(&self, selectors: &[EventSelector]) -> Result<Vec<EventIx>> {
        let later = match selectors.iter().any(EventSelector::reads_history) {
            true => self.store.events(self.base.history.end()..self.store.position()?.next_event)?,
            false => Vec::new(),
        };
        let mut events = Vec::new();
        for selector in selectors {
            let wanted = Wanted {
                user: selector.user.as_ref().map(|id| self.users.find(id)),
                item: selector.item.as_ref().map(|id| self.items.find(id)),
                group: selector.group.as_ref().map(|id| self.groups.find(id)),
            };
            events.extend(wanted.select(self.store, selector.id.as_deref(), &self.base, &later)?);
        }
        Ok(events)
    }
}
