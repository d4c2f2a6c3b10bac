//! What a request tells a model. Training builds the same values from history.

use crate::{Column, GroupIx, Index, ItemIx, Record, Time, UserIx, Value};

#[derive(Debug, Clone, Default)]
pub struct Query {
    pub user: Option<UserIx>,
    /// The session or basket in progress, whose events are the history of a request without a user.
    pub group: Option<GroupIx>,
    /// Items that follow the stored history, oldest first.
    pub history: Vec<ItemIx>,
    pub cart: Vec<ItemIx>,
    pub context: Record,
    /// Laid over the user's stored attributes.
    pub user_attributes: Record,
    pub time: Option<Time>,
    /// What each outcome is worth, for a model that predicts several.
    pub values: std::collections::BTreeMap<String, f32>,
    /// Reads the user's attributes but not its events, as for a newcomer.
    pub hide_history: bool,
    /// In a replay, where a model is not itself cut at the moment: it reads no event from this time on.
    pub until: Option<Time>,
}

impl Query {
    /// The user's attribute `name`, which is stored in `column`.
    pub fn user_attribute<'a>(&'a self, name: &str, column: &'a Column, time: Time) -> &'a Value {
        self.user_attributes.get(name).unwrap_or_else(|| column.at(self.user.map(Index::get), time))
    }
}

/// An item to score, which the dataset may not know.
#[derive(Debug, Clone, Copy, Default)]
pub struct Candidate<'a> {
    pub item: Option<ItemIx>,
    /// Laid over the item's stored attributes.
    pub attributes: Option<&'a Record>,
    /// Reads the item's attributes but not its events, as for a newcomer.
    pub hide_history: bool,
}

impl<'a> Candidate<'a> {
    /// The item's attribute `name`, which is stored in `column`.
    #[inline]
    pub fn attribute(&self, name: &str, column: &'a Column, time: Time) -> &'a Value {
        let inline = self.attributes.and_then(|attributes| attributes.get(name));
        inline.unwrap_or_else(|| column.at(self.item.map(Index::get), time))
    }

    /// The item whose events count.
    pub fn with_history(&self) -> Option<ItemIx> {
        self.item.filter(|_| !self.hide_history)
    }
}

impl From<ItemIx> for Candidate<'_> {
    fn from(item: ItemIx) -> Self {
        Self { item: Some(item), ..Self::default() }
    }
}
