//! The state of a group of writes that the snapshot does not show yet.

use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::loading::context_key;
use crate::declared::Declared;
use crate::storage::{Change, Names, Revision, Store};
use crate::{ContextIx, Dictionary, GroupIx, Index, ItemIx, Record, Result, Side, Snapshot, Time, TypeIx, UserIx};

/// A dictionary, and the names that this transaction adds to it.
pub(super) struct Naming<I> {
    pub known: Dictionary<I>,
    added: IndexSet<CompactString, RandomState>,
}

impl<I: Index> Naming<I> {
    fn over(known: &Dictionary<I>) -> Self {
        Self { known: known.clone(), added: IndexSet::default() }
    }

    pub fn len(&self) -> usize {
        self.known.len() + self.added.len()
    }

    pub fn find(&self, name: &str) -> Option<I> {
        self.known.find(name).or_else(|| Some(I::new(self.known.len() + self.added.get_index_of(name)?)))
    }

    pub fn intern(&mut self, name: &str) -> I {
        self.known.find(name).unwrap_or_else(|| self.add(name))
    }

    /// For a name that is not `known`.
    pub fn add(&mut self, name: &str) -> I {
        I::new(self.known.len() + self.added.insert_full(name.into()).0)
    }

    fn truncate(&mut self, len: usize) {
        self.added.truncate(len - self.known.len());
    }

    /// Stores the names from index `first` on.
    fn store(&self, store: &Store, table: Names, first: usize) -> Result<()> {
        store.add_names(table, first, self.added.iter().skip(first - self.known.len()).map(CompactString::as_str))
    }
}

pub(super) struct Transaction<'a> {
    pub store: &'a Store,
    /// The dataset before this transaction. Its history may not be loaded.
    pub base: Arc<Snapshot>,
    pub now: Time,
    pub declared: Declared,
    pub users: Naming<UserIx>,
    pub items: Naming<ItemIx>,
    pub groups: Naming<GroupIx>,
    pub types: Naming<TypeIx>,
    contexts: Naming<ContextIx>,
    /// Those that the write in progress has added.
    new_contexts: Vec<String>,
    /// Entities whose attributes `base` no longer shows.
    pub edited: HashSet<(Side, usize)>,
}

impl<'a> Transaction<'a> {
    pub fn begin(store: &'a Store, base: Arc<Snapshot>) -> Self {
        Self {
            store,
            now: base.now(),
            declared: (*base.declared).clone(),
            users: Naming::over(&base.users.ids),
            items: Naming::over(&base.items.ids),
            groups: Naming::over(&base.groups),
            types: Naming::over(&base.types),
            contexts: Naming::over(&base.context_keys),
            new_contexts: Vec::new(),
            edited: HashSet::default(),
            base,
        }
    }

    /// Runs one write. If it fails, it leaves no trace, and the other writes stand.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let declared = self.declared.clone();
        let [users, items, groups, types, contexts] =
            [self.users.len(), self.items.len(), self.groups.len(), self.types.len(), self.contexts.len()];
        let store = self.store;
        let result = store.attempt(|| {
            let value = work(self)?;
            self.users.store(store, Names::Users, users)?;
            self.items.store(store, Names::Items, items)?;
            self.groups.store(store, Names::Groups, groups)?;
            self.types.store(store, Names::Types, types)?;
            store.add_contexts(contexts, &self.new_contexts)?;
            Ok(value)
        });
        self.new_contexts.clear();
        if result.is_err() {
            self.declared = declared;
            self.users.truncate(users);
            self.items.truncate(items);
            self.groups.truncate(groups);
            self.types.truncate(types);
            self.contexts.truncate(contexts);
        }
        result
    }

    pub fn finish(self) -> Result<()> {
        if self.declared != *self.base.declared {
            self.store.set_declared(&self.declared)?;
            self.log(Change::Schema)?;
        }
        Ok(())
    }

    pub fn log(&self, change: Change) -> Result<Revision> {
        self.store.log(change, self.now)
    }

    pub fn find_context(&self, values: &Record) -> Option<ContextIx> {
        self.contexts.find(&context_key(values))
    }

    pub fn intern_context(&mut self, values: &Record) -> ContextIx {
        let next = self.contexts.len();
        let index = self.contexts.intern(&context_key(values));
        if index.get() == next {
            self.new_contexts.push(Store::context_text(values));
        }
        index
    }
}
