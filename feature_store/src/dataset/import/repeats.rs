//! Telling the rows of a file that the dataset has from the rest, whatever has happened to those events since.

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use jiff::tz::TimeZone;
use smallvec::SmallVec;

use super::candidates::{Candidates, Content, Shape, hash_values};
use super::plan::{Fields, ImportPlan};
use crate::dataset::transaction::Transaction;
use crate::dataset::{EventBatch, EventRow, Recorded};
use crate::declared::FormerZone;
use crate::storage::{Store, StoredEvent, StoredFile};
use crate::{
    Dictionary, Duration, EventIx, GroupIx, Index, ItemIx, Record, Result, Snapshot, Time, Token, TypeIx, UserIx, Value,
};

pub(super) struct Repeats {
    plan: ImportPlan,
    candidates: Candidates,
    /// For each guest, the users that it was merged into.
    merges: HashMap<UserIx, Vec<UserIx>>,
    /// Those under which some of the candidates were stored.
    pub former_zones: Vec<FormerZone>,
    pub file: Option<StoredFile>,
    /// How many of the untimed rows have been imported before.
    known_untimed: usize,
    seen_untimed: usize,
    /// Order stands in for time, so once an untimed event is stored again, those after it are too.
    moves_untimed: bool,
}

/// A part of the file, as read in one time zone.
struct Reading<'a> {
    batch: &'a EventBatch,
    /// The events from this index on were not stored under that zone.
    end: usize,
    /// By context and set of columns.
    hashes: HashMap<(Option<u32>, usize), Token>,
}

/// The indices of a batch's names, where the dataset has them.
struct Known {
    kinds: Vec<Option<TypeIx>>,
    users: Vec<Option<UserIx>>,
    items: Vec<Option<ItemIx>>,
    groups: Vec<Option<GroupIx>>,
}

/// `Some(None)` where the row has no such name, and `None` where the dataset lacks it.
fn known<I: Copy>(indices: &[Option<I>], code: Option<u32>) -> Option<Option<I>> {
    code.map_or(Some(None), |code| indices[code as usize].map(Some))
}

fn context<'a>(batch: &'a EventBatch, row: &EventRow) -> &'a Record {
    static EMPTY: Record = Record::new();
    row.context.map_or(&EMPTY, |code| &batch.contexts[code as usize])
}

/// The same user and item at the same second are one event. On the same day, they may well be two.
fn is_date_alone(time: Time, zone: &TimeZone) -> bool {
    time.0 % Duration::DAY.0 == 0 || time.local(zone).time() == jiff::civil::Time::midnight()
}

impl Repeats {
    pub fn load(store: &Store, catalog: &Snapshot, plan: ImportPlan) -> Result<Self> {
        let file = plan.untimed_file(store.untimed_files()?);
        let known_file = file.as_ref().filter(|file| file.stored > 0);
        let foreign = known_file.map(|file| store.parts_of_other_files(&file.origin)).transpose()?;
        let is_own = foreign.map(|parts| {
            move |index: EventIx| {
                let next = parts.get(parts.partition_point(|part| part.end <= index.get()));
                !next.is_some_and(|part| part.contains(&index.get()))
            }
        });
        let candidates = Candidates::load(store, catalog, &plan, is_own)?;
        let guests = if candidates.is_empty() { Vec::new() } else { store.merged_guests()? };
        let mut merges = HashMap::<_, Vec<_>>::default();
        for (guest, user) in
            guests.iter().filter_map(|(guest, user)| catalog.users.ids.find(guest).zip(catalog.users.ids.find(user)))
        {
            merges.entry(guest).or_default().push(user);
        }
        let former_zones =
            catalog.declared.former_zones.iter().filter(|former| candidates.has_any_before(former.events_end));
        Ok(Self {
            former_zones: former_zones.cloned().collect(),
            known_untimed: file.as_ref().map_or(0, |file| file.stored),
            seen_untimed: 0,
            moves_untimed: false,
            plan,
            candidates,
            merges,
            file,
        })
    }

    /// Stores the rows that are new. An event whose row now says more, or whose time now reads otherwise, is replaced.
    /// `former` is the same part of the file as read in each of `former_zones`.
    pub fn store(
        &mut self,
        transaction: &mut Transaction<'_>,
        mut batch: EventBatch,
        former: &[EventBatch],
    ) -> Result<Recorded> {
        let rows = batch.rows.len();
        let untimed = if self.file.is_some() { batch.rows.iter().filter(|row| row.time.is_none()).count() } else { 0 };
        let mut replaced = Vec::new();
        if !self.candidates.is_empty() {
            let matches = self.match_rows(transaction, &batch, former)?;
            let mut outdated = transaction.store.events_at(matches.iter().filter_map(Match::outdated))?;
            for (row, found) in std::mem::take(&mut batch.rows).into_iter().zip(matches) {
                if let Some((index, (id, event))) = found.outdated().and_then(|index| outdated.remove_entry(&index)) {
                    replaced.push(index);
                    let row = complete(&mut batch, row, id, event, &transaction.base);
                    batch.rows.push(row);
                } else if found == Match::None {
                    batch.rows.push(row);
                }
            }
        }
        let skipped = rows - batch.rows.len();
        transaction.delete_events(&replaced)?;
        let recorded = transaction.append(batch, None)?;
        self.seen_untimed += untimed;
        if let Some(file) = &mut self.file {
            file.stored = file.stored.max(self.seen_untimed);
            let end = transaction.store.position()?.next_event;
            transaction.store.add_untimed_part(file, end - recorded.stored..end)?;
        }
        Ok(Recorded {
            stored: recorded.stored - replaced.len(),
            duplicates: recorded.duplicates + skipped + replaced.len(),
            updated: replaced.len(),
            conflicts: recorded.conflicts,
        })
    }

    fn match_rows(
        &mut self,
        transaction: &Transaction<'_>,
        batch: &EventBatch,
        former: &[EventBatch],
    ) -> Result<Vec<Match>> {
        let base = &transaction.base;
        let names = Known {
            kinds: base.types.find_all(&batch.kinds),
            users: base.users.ids.find_all(&batch.users),
            items: base.items.ids.find_all(&batch.items),
            groups: base.groups.find_all(&batch.groups),
        };
        let former = former.iter().zip(&self.former_zones).filter(|(former, _)| former.rows.len() == batch.rows.len());
        let readings = former.map(|(batch, former)| (batch, former.events_end)).chain([(batch, usize::MAX)]);
        let mut readings =
            readings.map(|(batch, end)| Reading { batch, end, hashes: HashMap::default() }).collect_vec();
        let mut ids: HashSet<CompactString> = transaction.store.events_with_ids(&batch.ids)?.into_keys().collect();
        let mut untimed = self.seen_untimed;
        let mut match_row = |(n, row): (usize, &EventRow)| {
            untimed += usize::from(row.time.is_none());
            // An id that the dataset has, or that came earlier in the batch, settles it without a match.
            let has_known_id = row.id.is_some_and(|code| !ids.insert(batch.ids[code as usize].clone()));
            if has_known_id || (row.time.is_none() && untimed > self.known_untimed) {
                return Match::None;
            }
            let found = readings.iter_mut().find_map(|reading| {
                let (index, says_more) = self.match_row(reading, n, &names, base.declared.zone())?;
                let read = &reading.batch.rows[n];
                let is_reread = reading.end != usize::MAX
                    && (read.time != row.time || context(reading.batch, read) != context(batch, row));
                Some((index, says_more || is_reread))
            });
            let Some((index, is_outdated)) = found else { return Match::None };
            self.moves_untimed |= is_outdated && row.time.is_none();
            if is_outdated || (self.moves_untimed && row.time.is_none()) { Match::Outdated(index) } else { Match::Same }
        };
        Ok(batch.rows.iter().enumerate().map(&mut match_row).collect())
    }

    /// The event that a row repeats, and whether the row has something that the event lacks.
    fn match_row(
        &mut self,
        reading: &mut Reading<'_>,
        n: usize,
        names: &Known,
        zone: &TimeZone,
    ) -> Option<(EventIx, bool)> {
        let row = &reading.batch.rows[n];
        let (time, item) = (row.time.unwrap_or(Time::MIN), known(&names.items, row.item)?);
        let (fields, values) = (Fields::of(row), context(reading.batch, row));
        let content = Content {
            kind: known(&names.kinds, row.kind).flatten(),
            group: known(&names.groups, row.group).flatten(),
            value: row.value,
        };
        let own_user = known(&names.users, row.user);
        let says_more = |shape: Shape, columns: &[usize]| fields.exceeds(shape.fields) || values.len() > columns.len();
        for user in self.possible_users(own_user, content.group, time, item) {
            let is_own = own_user == Some(user);
            let is_by_group = row.user.is_some() != user.is_some();
            let is_acceptable = |index: EventIx, shape: Shape, columns: &[usize]| {
                let says_less = Fields { id: false, ..shape.fields }.exceeds(fields) || shape.has_other_columns;
                let may_be_another_kind = fields.kind != shape.fields.kind || (says_less && says_more(shape, columns));
                // A merge stores events again, under whatever zone they were read in.
                (index.get() < reading.end || !is_own)
                    && !(fields.id && shape.fields.id)
                    && (shape.fields.group || !is_by_group)
                    && !(may_be_another_kind && row.time.is_some_and(|time| is_date_alone(time, zone)))
            };
            let hash_columns = |set: usize, columns: &[usize]| {
                let value = |&column: &usize| values.get(&self.plan.columns[column]).unwrap_or(&Value::Missing);
                *reading.hashes.entry((row.context, set)).or_insert_with(|| hash_values(columns.iter().map(value)))
            };
            if let Some((index, shape)) = self.candidates.take((time, user, item), content, hash_columns, is_acceptable)
            {
                let gains_user = is_by_group && user.is_none();
                return Some((
                    index,
                    gains_user || says_more(shape, &self.candidates.column_sets[shape.shared_columns]),
                ));
            }
        }
        None
    }

    /// Whose the row's event may be now: its own user's, or that of one whom it was merged into. Within a group, either
    /// the row or the event may lack the user.
    fn possible_users(
        &self,
        own: Option<Option<UserIx>>,
        group: Option<GroupIx>,
        time: Time,
        item: Option<ItemIx>,
    ) -> SmallVec<Option<UserIx>, 4> {
        let mut users: SmallVec<_, 4> = own.into_iter().collect();
        let mut next = 0;
        while let Some(&guest) = users.get(next) {
            for &user in guest.and_then(|guest| self.merges.get(&guest)).into_iter().flatten() {
                if !users.contains(&Some(user)) {
                    users.push(Some(user));
                }
            }
            next += 1;
        }
        match group {
            Some(group) if own == Some(None) => {
                users.extend(
                    self.candidates.users_in_groups.get(&(group, time, item)).into_iter().flatten().copied().map(Some),
                );
            }
            Some(_) => users.push(None),
            None => {}
        }
        users
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Match {
    None,
    Same,
    Outdated(EventIx),
}

impl Match {
    fn outdated(&self) -> Option<EventIx> {
        if let Self::Outdated(index) = *self { Some(index) } else { None }
    }
}

/// The row, with what only its stored event has. The event keeps its user, which a merge may have changed.
fn complete(
    batch: &mut EventBatch,
    row: EventRow,
    id: Option<String>,
    event: StoredEvent,
    base: &Snapshot,
) -> EventRow {
    fn push<T>(list: &mut Vec<T>, entry: T) -> u32 {
        list.push(entry);
        list.len() as u32 - 1
    }
    fn name<I: Index>(list: &mut Vec<CompactString>, names: &Dictionary<I>, index: Option<I>) -> Option<u32> {
        Some(push(list, names.name(index?).into()))
    }
    let own = context(batch, &row);
    let mut values = base.contexts.record(event.context.map(Index::get), Time::MAX);
    let is_richer = values.keys().any(|name| !own.contains_key(name));
    let merged = is_richer.then(|| {
        values.extend(own.clone());
        values
    });
    EventRow {
        id: row.id.or_else(|| Some(push(&mut batch.ids, id?.into()))),
        kind: row.kind.or_else(|| name(&mut batch.kinds, &base.types, event.kind)),
        user: name(&mut batch.users, &base.users.ids, event.user).or(row.user),
        group: row.group.or_else(|| name(&mut batch.groups, &base.groups, event.group)),
        context: merged.map(|values| push(&mut batch.contexts, values)).or(row.context),
        value: row.value.or(event.value),
        ..row
    }
}
