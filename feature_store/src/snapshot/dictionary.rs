use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use parking_lot::RwLock;

use crate::Index;

/// Maps ids to dense indices and back.
///
/// Entries are only ever appended, so all snapshots share one table and each sees its own first `len`.
#[derive(Clone)]
pub struct Dictionary<I> {
    shared: Arc<Shared>,
    len: usize,
    index: PhantomData<I>,
}

#[derive(Default)]
struct Shared {
    names: boxcar::Vec<CompactString>,
    positions: RwLock<HashTable<u32>>,
    hasher: RandomState,
}

impl<I> Default for Dictionary<I> {
    fn default() -> Self {
        Self { shared: Arc::default(), len: 0, index: PhantomData }
    }
}

impl<I: Index> Dictionary<I> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn find(&self, name: &str) -> Option<I> {
        self.find_in(&self.shared.positions.read(), name)
    }

    /// Goes in steps, each over all the names, so that their cache misses overlap.
    pub(crate) fn find_all(&self, wanted: &[CompactString]) -> Vec<Option<I>> {
        let (Shared { names, hasher, .. }, positions) = (&*self.shared, self.shared.positions.read());
        let guess =
            |name: &CompactString| positions.find(hasher.hash_one(name.as_str()), |_| true).map(|&n| n as usize);
        let guesses: Vec<_> = wanted.iter().map(guess).collect();
        let guessed: Vec<_> = guesses.into_iter().map(|guess| Some((guess?, names.get(guess?)?.as_str()))).collect();
        let settle = |(name, guessed): (&CompactString, Option<(usize, &str)>)| match guessed? {
            (position, held) if held == name && position < self.len => Some(I::new(position)),
            _ => self.find_in(&positions, name),
        };
        wanted.iter().zip(guessed).map(settle).collect()
    }

    #[inline]
    fn find_in(&self, positions: &HashTable<u32>, name: &str) -> Option<I> {
        let Shared { names, hasher, .. } = &*self.shared;
        let position = *positions.find(hasher.hash_one(name), |&n| names[n as usize] == name)? as usize;
        (position < self.len).then(|| I::new(position))
    }

    pub fn name(&self, index: I) -> &str {
        self.shared.names.get(index.get()).map_or("", CompactString::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (I, &str)> {
        (0..self.len).map(I::new).map(|index| (index, self.name(index)))
    }

    /// A table of its own with at least `len` entries. The further ones have names that no id can have.
    pub(super) fn padded(&self, len: usize) -> Self {
        if len <= self.len {
            return self.clone();
        }
        let mut padded = Self::default();
        let further = (self.len..len).map(|n| compact_str::format_compact!("\0{n}"));
        padded.extend(self.iter().map(|(_, name)| name.into()).chain(further).collect());
        padded
    }

    /// Appends the next names in stored order. Only one thread may do so at a time.
    pub(crate) fn extend(&mut self, new: Vec<CompactString>) {
        if new.is_empty() {
            return;
        }
        // What an abandoned snapshot appended may have come from commits that were then lost.
        let is_stale = |(position, name)| self.shared.names.get(position).is_some_and(|held| held != name);
        if (self.len..self.shared.names.count()).zip(&new).any(is_stale) {
            let all = self.iter().map(|(_, name)| name.into()).chain(new).collect();
            *self = Self::default();
            return self.extend(all);
        }
        let Shared { names, positions, hasher } = &*self.shared;
        let hash = |&n: &u32| hasher.hash_one(names[n as usize].as_str());
        let mut positions = positions.write();
        positions.reserve(new.len(), hash);
        // A snapshot that was abandoned half built may have appended some of these already.
        let appended = names.count() - self.len;
        let first = names.count();
        self.len += new.len();
        new.into_iter().skip(appended).for_each(|name| _ = names.push(name));
        // Hashed apart from the inserts, so that their cache misses overlap. An empty name is one that was erased.
        let named = (first as u32..names.count() as u32).filter(|&position| !names[position as usize].is_empty());
        for (hashed, position) in named.map(|position| (hash(&position), position)).collect::<Vec<_>>() {
            positions.insert_unique(hashed, position, hash);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::UserIx;

    #[test]
    fn each_clone_finds_its_own_names_and_no_later_ones() {
        let names: Vec<_> = (0..30_000).map(|n| compact_str::format_compact!("name {n}")).collect();
        let mut later = Dictionary::<UserIx>::default();
        later.extend(names[..10_000].to_vec());
        let earlier = later.clone();
        later.extend(names[10_000..20_000].to_vec());
        for dictionary in [earlier, later] {
            let expected = (0..names.len()).map(|n| (n < dictionary.len()).then(|| UserIx::new(n)));
            assert!(dictionary.find_all(&names).into_iter().eq(expected));
        }
    }

    #[test]
    fn names_that_an_abandoned_clone_appended_give_way_to_others() {
        let mut dictionary = Dictionary::<UserIx>::default();
        dictionary.extend(vec!["ann".into()]);
        dictionary.clone().extend(vec!["lost".into()]);
        dictionary.extend(vec!["bob".into(), "cy".into()]);
        assert_eq!(
            ["ann", "lost", "bob", "cy"].map(|name| dictionary.find(name).map(Index::get)),
            [Some(0), None, Some(1), Some(2)]
        );
    }
}
