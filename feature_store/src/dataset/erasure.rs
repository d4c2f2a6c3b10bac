//! Erasing users and items for good.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::Dataset;
use super::loading::read_catalog;
use crate::declared::Scope;
use crate::storage::Change;
use crate::{Column, Dictionary, Error, Index, Record, Result, Side, Snapshot, Time, Token, Word};

type Categories = Arc<HashSet<Token>>;

/// All that has ever been erased from a dataset, for a model to forget.
pub struct Erased {
    /// Indices, in order.
    pub users: Vec<usize>,
    pub items: Vec<usize>,
    /// The ids, attributes and contexts that are left. A value that a model holds, and that is not here, must go.
    pub(crate) remaining: Arc<Snapshot>,
    /// Many features and versions ask for the same field's.
    categories: Mutex<HashMap<(Scope, String), Categories>>,
}

impl Erased {
    pub(super) fn from_remaining(remaining: Arc<Snapshot>) -> Self {
        fn unnamed<I: Index>(ids: &Dictionary<I>) -> Vec<usize> {
            ids.iter().filter(|(_, id)| id.is_empty()).map(|(index, _)| index.get()).collect()
        }
        Self {
            users: unnamed(&remaining.users.ids),
            items: unnamed(&remaining.items.ids),
            remaining,
            categories: Mutex::default(),
        }
    }

    pub fn remaining_column(&self, scope: Scope, field: &str) -> &Column {
        self.remaining.columns(scope).get(field)
    }

    /// The categories that someone who remains has, or has had.
    pub fn remaining_categories(&self, scope: Scope, field: &str) -> Categories {
        let collect = || {
            let mut tokens = HashSet::default();
            for value in self.remaining_column(scope, field).all_values() {
                tokens.extend(value.words().iter().map(Word::token));
            }
            Arc::new(tokens)
        };
        self.categories.lock().entry((scope, field.into())).or_insert_with(collect).clone()
    }

    /// Each set of further columns that some remaining event has.
    pub fn remaining_contexts(&self) -> impl Iterator<Item = Record> {
        (0..self.remaining.context_keys.len()).map(|row| self.remaining.contexts.record(Some(row), Time::MAX))
    }

    /// Overwrites those of some sorted tokens that do not remain, since a hash gives a guessable value away. They stay
    /// sorted, and in their positions, which it returns.
    pub fn blank_tokens(tokens: &mut [Token], remaining: &HashSet<Token>) -> Vec<usize> {
        let gone: Vec<usize> = (0..tokens.len()).filter(|&n| !remaining.contains(&tokens[n])).collect();
        for &n in &gone {
            tokens[n] = Token(n.checked_sub(1).map_or(0, |before| tokens[before].0.saturating_add(1)));
        }
        gone
    }
}

/// Gives the parts of a stored model without what they hold about the erased.
#[derive(Clone, Copy)]
pub struct Scrub {
    pub bytes: fn(&[u8], &Erased) -> Result<Vec<u8>>,
    pub card: fn(&str, &Erased) -> Result<String>,
}

fn indices<I: Index>(ids: &Dictionary<I>, names: impl IntoIterator<Item = String>) -> BTreeSet<usize> {
    names.into_iter().filter_map(|name| Some(ids.find(&name)?.get())).collect()
}

/// What is damaged cannot serve, and cannot be searched for what it holds, so all of it goes.
fn or_emptied<T: Default>(scrubbed: Result<T>) -> Result<T> {
    if let Err(Error::Damaged(_)) = scrubbed { Ok(T::default()) } else { scrubbed }
}

impl Dataset {
    /// Returns how many users (guests included), items and events there were. Doing it again finishes one that was
    /// interrupted.
    pub fn erase(&self, users: Vec<String>, items: Vec<String>, scrub: Scrub) -> Result<[usize; 3]> {
        let counts = self.writer.write_alone(move |transaction| {
            let (store, base, now) = (transaction.store, &transaction.base, transaction.now);
            let is_of_users = !users.is_empty();
            let users = indices(&base.users.ids, store.erase_visits(users)?);
            let items = indices(&base.items.ids, items);
            let events = store.erase(Side::User, &users, now)? + store.erase(Side::Item, &items, now)?;
            let (groups, had_unused) = store.erase_unused()?;
            if is_of_users {
                store.erase_replies_to_groups(&groups)?;
            }
            let mut remaining = Snapshot::declaring((*base.declared).clone());
            read_catalog(store, &mut remaining)?;
            let erased = Erased::from_remaining(remaining.into());
            if erased.users.is_empty() && erased.items.is_empty() && !had_unused {
                return Ok([0; 3]);
            }
            for model in store.models()? {
                let bytes =
                    store.model_bytes(&model.name, model.version).and_then(|bytes| (scrub.bytes)(&bytes, &erased));
                store.set_model_bytes(&model.name, model.version, &or_emptied(bytes)?)?;
                store.set_model_card(&model.name, model.version, &or_emptied((scrub.card)(&model.card, &erased))?)?;
            }
            transaction.log(Change::Erased).map(|_| [users.len(), items.len(), events])
        })?;
        self.location().purge().map(|()| counts)
    }
}
