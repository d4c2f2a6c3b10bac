use crate::declared::Scope;
use crate::{ContextIx, GroupIx, Index, ItemIx, Time, TypeIx, UserIx};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Event {
    /// An event that was stored without a time has the newest time that arrived before it.
    pub time: Time,
    /// NaN where there is none.
    pub value: f64,
    pub kind: Option<TypeIx>,
    pub user: Option<UserIx>,
    pub item: Option<ItemIx>,
    pub group: Option<GroupIx>,
    pub context: Option<ContextIx>,
}

impl Event {
    /// Marks an event read from storage that has no time.
    pub(crate) const UNTIMED: Time = Time::MIN;
    /// Holds the place of a deleted event.
    pub(crate) const GAP: Self =
        Self { time: Self::UNTIMED, value: f64::NAN, kind: None, user: None, item: None, group: None, context: None };

    /// The row that holds this event's fields of `scope`.
    #[inline]
    pub fn row(&self, scope: Scope) -> Option<usize> {
        match scope {
            Scope::Event => self.context.map(Index::get),
            Scope::User => self.user.map(Index::get),
            Scope::Item => self.item.map(Index::get),
        }
    }

    pub(super) fn is_gap(&self) -> bool {
        self.user.is_none() && self.item.is_none() && self.value.is_nan()
    }
}
