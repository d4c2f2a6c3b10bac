//! The stored events that a file's rows may repeat.
//!
//! A row repeats an event that has its time, user and item, and agrees with it in every column that both have. Each event
//! is matched once. That lets two equal purchases in a file both count, while the same two in a later export do not.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use rayon::prelude::*;
use smallvec::SmallVec;

use super::plan::{Fields, ImportPlan};
use crate::dataset::loading::distinct_text;
use crate::storage::{Store, StoredEvent};
use crate::{
    ContextIx, Duration, EventIx, GroupIx, Index, ItemIx, Result, Snapshot, Time, Token, TypeIx, UserIx, Value,
};

/// More than any two time zones differ by.
const ZONE_SHIFT: Duration = Duration(27 * Duration::HOUR.0);

/// Time, user and item.
pub(super) type Key = (Time, Option<UserIx>, Option<ItemIx>);

/// Which columns a stored event has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub fields: Fields,
    /// Those that the file has too, as a position in [`Candidates::column_sets`].
    pub shared_columns: usize,
    pub has_other_columns: bool,
}

/// What is compared, apart from the key and the further columns.
#[derive(Clone, Copy)]
pub(super) struct Content {
    pub kind: Option<TypeIx>,
    pub group: Option<GroupIx>,
    pub value: Option<f64>,
}

impl Content {
    /// `columns` is the hash of the shared further columns.
    fn hash(self, shape: Shape, file: Fields, columns: Token) -> Token {
        let parts = [
            (shape.fields.kind && file.kind, self.kind.map(|kind| kind.get() as u64)),
            (shape.fields.group && file.group, self.group.map(|group| group.get() as u64)),
            (shape.fields.value && file.value, self.value.map(|value| (value + 0.0).to_bits())),
        ];
        let compared = parts.into_iter().filter(|(is_compared, _)| *is_compared);
        compared.fold(columns, |hash, (_, part)| hash.with(Token(part.unwrap_or(u64::MAX))))
    }
}

/// By their text, so that an event stays the same event when a field's kind is changed.
pub(super) fn hash_values<'a>(values: impl Iterator<Item = &'a Value>) -> Token {
    values.fold(Token(0), |hash, value| hash.with(Token::of(&distinct_text(value))))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    key: Key,
    /// How many of the file's columns it lacks, so that the fullest match is tried first.
    lacking: u16,
    shape: u32,
    content: Token,
    index: EventIx,
    /// In the first of a run of equal candidates: how many of the run are matched.
    taken: u32,
}

#[derive(Default)]
pub(super) struct Candidates {
    sorted: Vec<Candidate>,
    shapes: IndexSet<Shape, RandomState>,
    file_fields: Fields,
    /// Sets of positions in the plan's columns.
    pub column_sets: IndexSet<Vec<usize>, RandomState>,
    /// Who has an event of this group, time and item. Empty unless the file has rows with a group and no user.
    pub users_in_groups: HashMap<(GroupIx, Time, Option<ItemIx>), SmallVec<UserIx, 1>>,
}

/// The length of the leading run that `belongs`, in a time that depends on that length alone.
fn leading<T>(sorted: &[T], belongs: impl Fn(&T) -> bool) -> usize {
    let mut bound = 1;
    while sorted.get(bound).is_some_and(&belongs) {
        bound *= 2;
    }
    sorted[..bound.min(sorted.len())].partition_point(belongs)
}

impl Candidates {
    /// `is_own` says which untimed events may have come from this file. Without it, none did.
    pub fn load(
        store: &Store,
        catalog: &Snapshot,
        plan: &ImportPlan,
        is_own: Option<impl Fn(EventIx) -> bool>,
    ) -> Result<Self> {
        let mut all = Self { file_fields: plan.fields, ..Self::default() };
        let margin = if catalog.declared.former_zones.is_empty() { Duration(0) } else { ZONE_SHIFT };
        let span = plan.times.map(|(first, last)| (first - margin, last + margin));
        if span.is_none() && is_own.is_none() {
            return Ok(all);
        }
        let mut contexts = HashMap::default();
        store.each_event(span, is_own.is_some(), |index, has_id, event| {
            let is_foreign = event.time.is_none() && !is_own.as_ref().is_some_and(|is_own| is_own(index));
            if !is_foreign && (!has_id || plan.has_rows_without_id) {
                let context =
                    *contexts.entry(event.context).or_insert_with(|| all.read_context(catalog, plan, event.context));
                all.add(plan, index, has_id, event, context);
            }
        })?;
        all.sorted.par_sort_unstable();
        Ok(all)
    }

    /// The shape that a context gives an event, and the hash of its shared columns.
    fn read_context(&mut self, catalog: &Snapshot, plan: &ImportPlan, context: Option<ContextIx>) -> (Shape, Token) {
        let values = catalog.contexts.record(context.map(Index::get), Time::MAX);
        let shared: Vec<usize> = (0..plan.columns.len()).filter(|&n| values.contains_key(&plan.columns[n])).collect();
        let hash = hash_values(shared.iter().map(|&n| &values[&plan.columns[n]]));
        let has_other_columns = values.len() > shared.len();
        (
            Shape {
                fields: Fields::default(),
                shared_columns: self.column_sets.insert_full(shared).0,
                has_other_columns,
            },
            hash,
        )
    }

    fn add(
        &mut self,
        plan: &ImportPlan,
        index: EventIx,
        id: bool,
        event: StoredEvent,
        (shape, columns): (Shape, Token),
    ) {
        let StoredEvent { time, user, item, group, kind, value, .. } = event;
        let time = time.unwrap_or(Time::MIN);
        let fields = Fields { id, kind: kind.is_some(), group: group.is_some(), value: value.is_some() };
        let shape = Shape { fields, ..shape };
        let lacking_fields = [fields.kind, fields.group, fields.value].into_iter().filter(|has| !has).count();
        self.sorted.push(Candidate {
            key: (time, user, item),
            lacking: (lacking_fields + plan.columns.len() - self.column_sets[shape.shared_columns].len()) as u16,
            shape: self.shapes.insert_full(shape).0 as u32,
            content: Content { kind, group, value }.hash(shape, plan.fields, columns),
            index,
            taken: 0,
        });
        if let Some((group, user)) = group.zip(user).filter(|_| plan.has_anonymous_groups) {
            let users = self.users_in_groups.entry((group, time, item)).or_default();
            if users.last() != Some(&user) {
                users.push(user);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sorted.is_empty()
    }

    /// Whether any was stored before the event with this index.
    pub fn has_any_before(&self, end: usize) -> bool {
        self.sorted.iter().any(|candidate| candidate.index.get() < end)
    }

    /// Matches a row with an event that is not matched yet. `hash_columns` hashes some of the row's further columns, given
    /// their set and its position.
    pub fn take(
        &mut self,
        key: Key,
        content: Content,
        mut hash_columns: impl FnMut(usize, &[usize]) -> Token,
        is_acceptable: impl Fn(EventIx, Shape, &[usize]) -> bool,
    ) -> Option<(EventIx, Shape)> {
        let first = self.sorted.partition_point(|candidate| candidate.key < key);
        let mut rest = &mut self.sorted[first..];
        while let Some(number) = rest.first().filter(|next| next.key == key).map(|next| next.shape) {
            let length = leading(rest, |candidate| candidate.key == key && candidate.shape == number);
            let alike = rest.split_off_mut(..length)?;
            let shape = self.shapes[number as usize];
            let columns = &self.column_sets[shape.shared_columns];
            let wanted = content.hash(shape, self.file_fields, hash_columns(shape.shared_columns, columns));
            let run = alike.partition_point(|candidate| candidate.content < wanted);
            let next = alike.get(run).and_then(|head| alike.get(run + head.taken as usize));
            if let Some(index) = next.filter(|next| next.content == wanted).map(|next| next.index)
                && is_acceptable(index, shape, columns)
            {
                alike[run].taken += 1;
                return Some((index, shape));
            }
        }
        None
    }
}
