//! What a first pass over a file of events finds, from which the second tells what is stored already.

use itertools::Itertools;

use crate::dataset::{EventBatch, EventRow};
use crate::storage::StoredFile;
use crate::{Time, Token, Value};

/// Which of the optional fields an event has, or some row of a file has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Fields {
    pub id: bool,
    pub kind: bool,
    pub group: bool,
    pub value: bool,
}

impl Fields {
    pub fn of(row: &EventRow) -> Self {
        Self { id: row.id.is_some(), kind: row.kind.is_some(), group: row.group.is_some(), value: row.value.is_some() }
    }

    /// Whether this has a field that the other lacks.
    pub fn exceeds(self, other: Self) -> bool {
        self.union(other) != other
    }

    fn union(self, other: Self) -> Self {
        Self {
            id: self.id | other.id,
            kind: self.kind | other.kind,
            group: self.group | other.group,
            value: self.value | other.value,
        }
    }
}

#[derive(Debug, Default)]
pub struct ImportPlan {
    name: String,
    /// The further columns.
    pub(super) columns: Vec<String>,
    pub(super) fields: Fields,
    /// The first and last time.
    pub(super) times: Option<(Time, Time)>,
    pub(super) has_rows_without_id: bool,
    /// Whether some row has a group and no user, which a merge may have given it since.
    pub(super) has_anonymous_groups: bool,
    /// Rows without a time are known by their file and position. For each, a hash of its user and item.
    untimed_pairs: Vec<u64>,
    /// And a hash of all its cells, by which format 1 knew it.
    untimed_cells: Vec<u64>,
}

fn digest(rows: &[u64]) -> String {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    rows.iter().for_each(|row| hasher.update(&row.to_le_bytes()));
    format!("{:032x}", hasher.digest128())
}

impl ImportPlan {
    /// `columns` are the file's further columns, as the schema spells them.
    pub fn new(file_name: &str, columns: Vec<String>) -> Self {
        Self { name: file_name.into(), columns, ..Self::default() }
    }

    /// Takes the file's next part. The hashes read values, so saving the file another way keeps them.
    pub fn add(&mut self, batch: &EventBatch) {
        let contexts = std::cell::LazyCell::new(|| {
            let field = |(name, value): (&String, &Value)| Token::of(&format!("{name}={value}"));
            batch.contexts.iter().map(|record| record.iter().map(field).fold(Token(0), Token::with)).collect_vec()
        });
        let hash = |parts: [Option<Token>; 6]| {
            parts.into_iter().fold(Token(0), |hash, part| hash.with(part.unwrap_or(Token(u64::MAX)))).0
        };
        for row in &batch.rows {
            self.fields = self.fields.union(Fields::of(row));
            self.has_rows_without_id |= row.id.is_none();
            self.has_anonymous_groups |= row.user.is_none() && row.group.is_some();
            if let Some(time) = row.time {
                self.times = Some(self.times.map_or((time, time), |(first, last)| (time.min(first), time.max(last))));
                continue;
            }
            let ids = [
                (row.kind, &batch.kinds),
                (row.user, &batch.users),
                (row.item, &batch.items),
                (row.group, &batch.groups),
            ];
            let [kind, user, item, group] = ids.map(|(code, names)| code.map(|code| Token::of(&names[code as usize])));
            let value = row.value.map(|value| Token(value.to_bits()));
            // Without an item, the value is what the row is about.
            self.untimed_pairs.push(hash([None, user, item, None, None, value.filter(|_| item.is_none())]));
            if row.id.is_none() {
                self.untimed_cells.push(hash([
                    kind,
                    user,
                    item,
                    group,
                    row.context.map(|code| contexts[code as usize]),
                    value,
                ]));
            }
        }
    }

    /// The record of this file, if it has untimed rows. It takes up from the known file that has the same rows under any
    /// name, or that has this name and has only grown since.
    pub(super) fn untimed_file(&self, known: Vec<StoredFile>) -> Option<StoredFile> {
        let is_earlier_form = |old: &StoredFile| {
            [&self.untimed_pairs, &self.untimed_cells].into_iter().any(|rows| {
                (old.rows == rows.len() || (old.rows < rows.len() && old.name == self.name))
                    && old.digest == digest(&rows[..old.rows])
            })
        };
        (!self.untimed_pairs.is_empty()).then(|| {
            let own = digest(&self.untimed_pairs);
            let earlier = known.into_iter().filter(is_earlier_form).max_by_key(|old| old.stored);
            let (stored, origin) = earlier.map_or((0, own.clone()), |old| (old.stored, old.origin));
            StoredFile { digest: own, name: self.name.clone(), rows: self.untimed_pairs.len(), stored, origin }
        })
    }
}
