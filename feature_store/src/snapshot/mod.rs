//! The in-memory view of a dataset that training and serving both read.
//!
//! Every part shares its unchanged chunks with earlier snapshots, so a write costs about its own size, and holding a
//! snapshot blocks nobody.

mod columns;
mod dictionary;
mod echoes;
mod entities;
mod event;
mod hidden;
mod history;
mod query;
mod refunds;
mod shared_vec;
mod timeline;
mod totals;
mod what_if;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use columns::{Column, Columns};
pub use dictionary::Dictionary;
pub use entities::Entities;
pub use event::Event;
pub use history::History;
pub use query::{Candidate, Query};
pub(crate) use totals::Totals;

use crate::declared::{Declared, Scope};
use crate::records::{Documents, Version};
use crate::{ContextIx, Duration, EventIx, GroupIx, Index, ItemIx, ItemSet, Revision, Time, TypeIx, UserIx};

/// Snapshots of one lineage differ only by the writes between them, so state derived from one can follow to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lineage(u64);

impl Default for Lineage {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Clone, Default)]
pub struct Snapshot {
    /// The number of the last change that this reflects.
    pub sequence: u64,
    /// Grows when the past is rewritten, by an erasure, a restore or lost commits. Whatever was loaded before must be
    /// loaded again. It means nothing to another process.
    pub epoch: u64,
    pub declared: Arc<Declared>,
    pub users: Entities<UserIx>,
    pub items: Entities<ItemIx>,
    pub groups: Dictionary<GroupIx>,
    pub types: Dictionary<TypeIx>,
    /// Events' further columns, a row for each [`ContextIx`].
    pub contexts: Columns,
    pub history: History,
    /// The version that answers for each model name.
    pub serving: Arc<BTreeMap<String, Version>>,
    pub documents: Arc<Documents>,
    /// Those whose purchase has not arrived.
    pub(crate) waiting_refunds: refunds::Waiting,
    pub(crate) echoes: echoes::Echoes,
    pub(crate) context_keys: Dictionary<ContextIx>,
    pub(crate) lineage: Lineage,
    /// The last change's stamp.
    pub(crate) stamp: i64,
    /// The number of the last attribute edit that it holds, and how many it holds.
    pub(crate) last_edit: usize,
    pub(crate) edit_count: usize,
    /// When the last change was made.
    pub(crate) written: Time,
    /// Set in a view: the moment from which it knows nothing.
    pub(crate) until: Option<Time>,
}

impl Snapshot {
    /// An event counts as being in the future once it is this far ahead, which forgives wrong clocks and time zones.
    const CLOCK_TOLERANCE: Duration = Duration::DAY;
    /// History older than this is an archive, to which today's date means nothing.
    const ARCHIVE_AGE: Duration = Duration(31 * Duration::DAY.0);

    /// A snapshot with a schema and no data.
    pub fn declaring(declared: Declared) -> Self {
        Self { declared: declared.into(), ..Self::default() }
    }

    pub fn revision(&self) -> Revision {
        Revision { sequence: self.sequence, stamp: self.stamp }
    }

    pub fn columns(&self, scope: Scope) -> &Columns {
        match scope {
            Scope::Event => &self.contexts,
            Scope::User => &self.users.attributes,
            Scope::Item => &self.items.attributes,
        }
    }

    /// Never before the last change, even if the clock has been set back.
    pub fn now(&self) -> Time {
        Time::now().max(self.written)
    }

    /// The time at which attributes are read: now, or the end of a view.
    pub fn present(&self) -> Time {
        match self.until {
            Some(until) if self.history.is_timed() && until != Time::MAX => until.previous(),
            _ => self.now(),
        }
    }

    /// The time at which a request's user's attributes are read: the present or, in a replay, just before its cut.
    pub fn present_for(&self, query: &Query) -> Time {
        let cut = query.until.filter(|_| self.history.is_timed());
        cut.map_or(Time::MAX, Time::previous).min(self.present())
    }

    /// Events from this time on have not happened yet.
    pub fn future(&self) -> Time {
        self.now() + Self::CLOCK_TOLERANCE
    }

    /// The time of a request that gives none, when the newest event is at `clock`.
    pub fn default_time(&self, clock: Option<Time>) -> Option<Time> {
        let present = self.present();
        clock.is_none_or(|clock| present - clock <= Self::ARCHIVE_AGE).then_some(present)
    }

    /// The items that may be recommended.
    pub fn catalogue(&self) -> ItemSet {
        let mut items = ItemSet::all(self.items.ids.len());
        self.items.absent().chain(self.items.hidden(self.now())).for_each(|item| items.remove(item));
        items
    }

    /// The stored events that make up a request's own history: its user's, or else its group's.
    pub fn own_events(&self, query: &Query) -> impl Iterator<Item = EventIx> + '_ {
        let user = query.user.filter(|_| !query.hide_history);
        let group = query.group.filter(|_| query.user.is_none());
        let of_user = user.into_iter().flat_map(|user| self.history.of_user(user));
        of_user.chain(group.into_iter().flat_map(|group| self.history.of_group(group)))
    }

    /// A view of the dataset as it stood just before `moment`.
    pub fn before(&self, moment: Time) -> Self {
        let timed = self.history.is_timed();
        let later = self.history.iter().filter(|(index, event)| History::moment(*index, event, timed) >= moment);
        let mut view = self.without(later.map(|(index, _)| index));
        view.until = Some(moment.min(self.until.unwrap_or(Time::MAX)));
        let known: ItemSet = view.history.iter().filter_map(|(_, event)| event.item).collect();
        for item in (0..self.items.ids.len()).map(ItemIx::new).filter(|&item| !known.contains(item)) {
            let unborn = timed && self.items.created(item).is_some_and(|created| created >= moment);
            if unborn || !self.items.is_described(item) {
                view.items.set_absent(item, true);
            }
        }
        view
    }

    /// A view of the dataset that lacks some events.
    pub fn without(&self, events: impl IntoIterator<Item = EventIx>) -> Self {
        let mut view = Self { lineage: Lineage::default(), until: self.until.or(Some(Time::MAX)), ..self.clone() };
        view.history.hide(events);
        view
    }

    /// The items that are new, or whose attributes have changed, since `earlier` was read at the time `read`. Some may
    /// come twice. `None` if this does not follow from that snapshot, so that any may differ.
    pub fn items_changed_since<'a>(
        &'a self,
        earlier: &'a Self,
        read: Time,
    ) -> Option<impl Iterator<Item = usize> + 'a> {
        let follows = earlier.lineage == self.lineage
            && earlier.sequence <= self.sequence
            && !self.items.has_scheduled_change(read, self.present());
        let columns = self.items.attributes.iter().filter(|_| earlier.sequence != self.sequence);
        let changed = columns.flat_map(|(name, column)| column.changed_since(earlier.items.attributes.get(name)));
        follows.then(|| (earlier.items.ids.len()..self.items.ids.len()).chain(changed))
    }

    pub fn is_view(&self) -> bool {
        self.until.is_some()
    }
}
