//! Reading the rows that a snapshot lacks, and checking that their indices stand for something.

use std::ops::Range;

use compact_str::CompactString;
use itertools::Itertools;

use crate::declared::{Declared, Scope};
use crate::storage::{Change, Ends, Location, Names, Position, Store, damaged};
use crate::{Error, Event, Index, ItemIx, Record, Result, Side, Snapshot, Time, UserIx, Value};

/// Events that are read at a time.
const EVENTS_PER_READ: usize = 1 << 17;
const EDITS_PER_READ: usize = 1 << 12;

/// Ids, contexts and attributes. The snapshot has its schema already.
pub(super) fn read_catalog(store: &Store, snapshot: &mut Snapshot) -> Result<()> {
    snapshot.users.ids.extend(store.names(Names::Users, snapshot.users.ids.len())?);
    snapshot.items.ids.extend(store.names(Names::Items, snapshot.items.ids.len())?);
    snapshot.groups.extend(store.names(Names::Groups, snapshot.groups.len())?);
    snapshot.types.extend(store.names(Names::Types, snapshot.types.len())?);

    let first = snapshot.context_keys.len();
    let contexts = store.contexts(first)?;
    snapshot.context_keys.extend(contexts.iter().map(context_key).collect());
    for (row, values) in (first..).zip(contexts) {
        for (name, value) in typed(&snapshot.declared, Scope::Event, values) {
            snapshot.contexts.set(row, &name, value, None, Time::MAX);
        }
    }

    loop {
        let edits = store.attribute_edits(snapshot.last_edit, EDITS_PER_READ)?;
        let Some(&(last, _)) = edits.last() else { return Ok(()) };
        snapshot.last_edit = last;
        snapshot.edit_count += edits.len();
        for (number, edit) in edits {
            let values = typed(&snapshot.declared, edit.side.into(), edit.values);
            match edit.side {
                Side::User if edit.entity < snapshot.users.ids.len() => {
                    snapshot.users.apply(UserIx::new(edit.entity), edit.edit, values, edit.time, edit.arrived)
                }
                Side::Item if edit.entity < snapshot.items.ids.len() => {
                    snapshot.items.apply(ItemIx::new(edit.entity), edit.edit, values, edit.time, edit.arrived)
                }
                side => return Err(damaged(format_args!("the {side} of attribute edit {number} is missing"))),
            }
        }
    }
}

/// `position` is that of `store`'s transaction.
pub(super) fn read_catalog_and_events(
    location: &Location,
    store: &Store,
    position: &Position,
    snapshot: &mut Snapshot,
) -> Result<()> {
    let unread = snapshot.history.end()..position.next_event;
    if unread.len() <= EVENTS_PER_READ {
        read_catalog(store, snapshot)?;
        let Snapshot { users, items, groups, types, context_keys, .. } = &*snapshot;
        let ends = [users.ids.len(), items.ids.len(), groups.len(), types.len(), context_keys.len()];
        snapshot.history.extend(&read_events(store, unread, ends)?);
        return Ok(());
    }
    let (mut history, ends) = (std::mem::take(&mut snapshot.history), store.ends()?);
    std::thread::scope(|scope| {
        let events = scope.spawn(|| read_ahead(location, position, unread, ends, |events| history.extend(events)));
        read_catalog(store, snapshot)?;
        events.join().map_err(|_| Error::Storage("reading events failed".into()))?
    })?;
    snapshot.history = history;
    Ok(())
}

fn read_events(store: &Store, range: Range<usize>, ends: Ends) -> Result<Vec<Event>> {
    fn is_past<I: Index>(index: Option<I>, end: usize) -> bool {
        index.is_some_and(|index| index.get() >= end)
    }
    let [users, items, groups, types, contexts] = ends;
    let dangles = |event: &Event| {
        is_past(event.user, users)
            | is_past(event.item, items)
            | is_past(event.group, groups)
            | is_past(event.kind, types)
            | is_past(event.context, contexts)
    };
    let events = store.events(range.clone())?;
    match events.iter().position(dangles) {
        Some(n) => Err(damaged(format_args!("event {} refers to a row that is missing", range.start + n))),
        None => Ok(events),
    }
}

/// Reads ahead of `take`, on a connection of its own. An event's row never changes, so that can differ from the
/// caller's view only by a deletion that the next refresh would bring anyway.
fn read_ahead(
    location: &Location,
    position: &Position,
    range: Range<usize>,
    ends: Ends,
    mut take: impl FnMut(&[Event]),
) -> Result<()> {
    let mut parts = range.clone().step_by(EVENTS_PER_READ).map(|start| start..range.end.min(start + EVENTS_PER_READ));
    let (store, (sender, received)) = (location.second_store()?, std::sync::mpsc::sync_channel(1));
    std::thread::scope(|scope| {
        let reading = scope.spawn(move || {
            store.read(|| {
                if store.changes_since(position.revision)?.has(Change::Restored) {
                    return Err(Error::Unavailable("the dataset was replaced while it was loading".into()));
                }
                parts.try_for_each(|part| sender.send(read_events(&store, part, ends)?).map_err(|_| Error::Cancelled))
            })
        });
        received.into_iter().for_each(|events| take(&events));
        reading.join().map_err(|_| Error::Storage("reading events failed".into()))?
    })
}

/// Stored values as the kinds that their fields have now.
pub(super) fn typed(declared: &Declared, scope: Scope, mut values: Record) -> Record {
    for (name, value) in &mut values {
        if let Some(kind) = declared.kind(scope, name) {
            *value = kind.coerce(std::mem::take(value), declared.zone()).unwrap_or_default();
        }
    }
    values
}

/// Names a context by its text alone, so that an event stays the same event when a field's kind is changed.
pub(super) fn context_key(values: &Record) -> CompactString {
    let fields = values.iter().filter(|(_, value)| !matches!(value, Value::Missing));
    fields
        .format_with("\u{1e}", |(name, value), write| write(&format_args!("{name}\u{1f}{}", distinct_text(value))))
        .to_string()
        .into()
}

/// A value's text, unless that is also another list's.
pub(super) fn distinct_text(value: &Value) -> String {
    match value {
        Value::List(words) if words.iter().any(|word| word.as_str().is_empty() || word.as_str().contains('|')) => {
            format!("\u{1d}{}", value.to_json())
        }
        _ => value.to_string(),
    }
}
