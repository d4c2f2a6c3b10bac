//! Views with events or attributes that were never stored, for testing how models stand up to them.

use std::sync::Arc;

use super::{Event, Snapshot};
use crate::{Index, Kind, Result, Side, Value};

impl Snapshot {
    /// A view with further events, which may have users, items and groups past the known ones.
    pub fn with_events(&self, events: &[Event]) -> Self {
        fn end<I: Index>(events: &[Event], index: impl Fn(&Event) -> Option<I>) -> usize {
            events.iter().filter_map(index).max().map_or(0, |last| last.get() + 1)
        }
        let mut view = self.without([]);
        view.users.ids = view.users.ids.padded(end(events, |event| event.user));
        view.items.ids = view.items.ids.padded(end(events, |event| event.item));
        view.groups = view.groups.padded(end(events, |event| event.group));
        view.history.extend(events);
        view
    }

    /// A view in which an attribute has always had these values, one for each user or item.
    pub fn with_attribute(&self, side: Side, name: &str, kind: Kind, values: Vec<Value>) -> Result<Self> {
        let mut view = self.without([]);
        Arc::make_mut(&mut view.declared).declare(side.into(), name, kind)?;
        let columns = if side == Side::User { &mut view.users.attributes } else { &mut view.items.attributes };
        columns.replace(name, values);
        Ok(view)
    }
}
