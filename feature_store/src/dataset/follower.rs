//! Brings the snapshot up to date by reading what changed since its sequence number. Nothing else updates memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use compact_str::CompactString;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::declared::{Declared, Scope};
use crate::storage::{Change, Location, Names, Store};
use crate::{Error, Event, Index, ItemIx, Record, Result, Side, Snapshot, Time, UserIx, Value};

/// Events that are read at a time.
const EVENTS_PER_READ: usize = 1 << 17;
const EDITS_PER_READ: usize = 1 << 12;

pub(super) struct Follower {
    location: Location,
    current: ArcSwap<Snapshot>,
    /// Events are left on disk until a caller needs them.
    has_history: AtomicBool,
    is_failing: AtomicBool,
    reader: Mutex<Reader>,
}

struct Reader {
    store: Store,
    /// The last attribute edit that the current snapshot holds.
    edits: usize,
}

impl Follower {
    pub fn open(location: &Location) -> Result<Self> {
        Ok(Self {
            location: location.clone(),
            is_failing: AtomicBool::new(false),
            current: ArcSwap::default(),
            has_history: AtomicBool::new(false),
            reader: Mutex::new(Reader { store: Store::open(location)?, edits: 0 }),
        })
    }

    /// The snapshot, if it is whole, without touching the file.
    pub fn loaded(&self) -> Option<Arc<Snapshot>> {
        self.has_history.load(Ordering::Acquire).then(|| self.current.load_full())
    }

    /// Keeps a snapshot that is in use up to date. Until one is, each call refreshes what it needs.
    pub fn follow(&self) {
        let error = self.loaded().and_then(|_| self.refresh(true).err());
        match (self.is_failing.swap(error.is_some(), Ordering::Relaxed), error) {
            (false, Some(error)) => tracing::error!(%error, "cannot follow the dataset, so answers come from memory"),
            (true, None) => tracing::info!("following the dataset again"),
            _ => {}
        }
    }

    /// The dataset as last committed. Its history is empty unless some call has asked `with_history`.
    pub fn refresh(&self, with_history: bool) -> Result<Arc<Snapshot>> {
        let Reader { store, edits } = &mut *self.reader.lock();
        let had_history = self.has_history.load(Ordering::Acquire);
        let with_history = with_history || had_history;
        let old = self.current.load_full();
        store.read(|| {
            let position = store.position()?;
            if position.sequence == old.sequence && with_history == had_history {
                return Ok(old);
            }
            let (mut new, mut edits_read) = ((*old).clone(), *edits);
            let deleted = if had_history { store.events_deleted_since(old.sequence)? } else { Vec::new() };
            let changed = |change| store.has_changed(change, old.sequence);
            let is_rewritten = old.sequence > 0 && (changed(Change::Erased)? || changed(Change::Restored)?);
            if is_rewritten || old.unsettles_refunds(&deleted) {
                (new, edits_read) = (Snapshot::default(), 0);
            }
            if new.sequence == 0 || changed(Change::Schema)? {
                let declared = Arc::new(store.declared()?);
                if declared.rereads(&old.declared) {
                    (new, edits_read) = (
                        Snapshot { history: new.history, waiting_refunds: new.waiting_refunds, ..Snapshot::default() },
                        0,
                    );
                }
                new.declared = declared;
            }
            let first = new.history.end();
            let unread = first..if with_history { position.next_event } else { 0 };
            if unread.len() > EVENTS_PER_READ {
                let mut history = std::mem::take(&mut new.history);
                std::thread::scope(|scope| {
                    let events = scope.spawn(|| self.read_ahead(unread, |events| history.extend(events)));
                    read_catalog(store, &mut new, &mut edits_read)?;
                    events.join().map_err(|_| Error::Storage("reading events failed".into()))?
                })?;
                new.history = history;
            } else {
                read_catalog(store, &mut new, &mut edits_read)?;
                new.history.extend(&store.events(unread)?);
            }
            new.history.hide(deleted.into_iter().filter(|index| index.get() < first));
            new.epoch = if is_rewritten { position.sequence } else { old.epoch };
            new.settle_refunds(first);
            new.find_echoes();
            (new.sequence, new.written) = (position.sequence, position.written);
            let new = Arc::new(new);
            *edits = edits_read;
            self.current.store(new.clone());
            self.has_history.store(with_history, Ordering::Release);
            Ok(new)
        })
    }

    /// Reads ahead of `take`, on a connection of its own. An event's row never changes, so that can differ from the
    /// caller's view only by a deletion that the next refresh would bring anyway.
    fn read_ahead(&self, range: std::ops::Range<usize>, mut take: impl FnMut(&[Event])) -> Result<()> {
        let mut parts =
            range.clone().step_by(EVENTS_PER_READ).map(|start| start..range.end.min(start + EVENTS_PER_READ));
        let (store, (sender, read)) = (Store::open(&self.location)?, std::sync::mpsc::sync_channel(1));
        std::thread::scope(|scope| {
            scope.spawn(move || parts.try_for_each(|part| sender.send(store.events(part))));
            read.into_iter().try_for_each(|events| events.map(|events| take(&events)))
        })
    }
}

fn read_catalog(store: &Store, snapshot: &mut Snapshot, edits_read: &mut usize) -> Result<()> {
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
        let edits = store.attribute_edits(*edits_read, EDITS_PER_READ)?;
        let Some(&(last, _)) = edits.last() else { break };
        *edits_read = last;
        for (_, edit) in edits {
            let values = typed(&snapshot.declared, edit.side.into(), edit.values);
            match edit.side {
                Side::User => {
                    snapshot.users.apply(UserIx::new(edit.entity), edit.edit, values, edit.time, edit.arrived)
                }
                Side::Item => {
                    snapshot.items.apply(ItemIx::new(edit.entity), edit.edit, values, edit.time, edit.arrived)
                }
            }
        }
    }

    if snapshot.sequence == 0 || store.has_changed(Change::Documents, snapshot.sequence)? {
        snapshot.documents = Arc::new(store.documents()?);
    }
    if snapshot.sequence == 0 || store.has_changed(Change::Models, snapshot.sequence)? {
        snapshot.serving = Arc::new(store.serving()?);
    }
    Ok(())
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
    fields.format_with("\u{1e}", |(name, value), write| write(&format_args!("{name}\u{1f}{value}"))).to_string().into()
}
