//! Dense indices. Each is stored with the text that it stands for, and is never reused.

use std::num::NonZeroU32;

use fixedbitset::FixedBitSet;
use serde::{Deserialize, Serialize};

pub trait Index: Copy + Ord + std::hash::Hash + Send + Sync + 'static {
    fn new(position: usize) -> Self;
    fn get(self) -> usize;
}

macro_rules! index {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        // One above the position, so that an absent index takes no extra room.
        pub struct $name(NonZeroU32);

        impl Index for $name {
            #[inline]
            fn new(position: usize) -> Self {
                Self(NonZeroU32::MIN.saturating_add(position as u32))
            }

            #[inline]
            fn get(self) -> usize {
                self.0.get() as usize - 1
            }
        }
    )*};
}

index!(
    UserIx,
    ItemIx,
    GroupIx,
    TypeIx,
    /// One distinct combination of an event's further columns.
    ContextIx,
    /// An event's place in the order of arrival.
    EventIx
);

/// One of the two kinds of entity that have attributes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Side {
    User,
    Item,
}

/// A set of items. An index past its end is not in it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ItemSet(FixedBitSet);

impl ItemSet {
    /// The first `count` items.
    pub fn all(count: usize) -> Self {
        let mut bits = FixedBitSet::with_capacity(count);
        bits.insert_range(..);
        Self(bits)
    }

    #[inline]
    pub fn contains(&self, item: ItemIx) -> bool {
        self.0.contains(item.get())
    }

    pub fn insert(&mut self, item: ItemIx) {
        self.0.grow_and_insert(item.get());
    }

    pub fn remove(&mut self, item: ItemIx) {
        if self.contains(item) {
            self.0.remove(item.get());
        }
    }

    pub fn intersect(&mut self, other: &Self) {
        self.0.intersect_with(&other.0);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.0.difference_with(&other.0);
    }

    /// How many items both have.
    pub fn common(&self, other: &Self) -> usize {
        self.0.intersection_count(&other.0)
    }

    pub fn len(&self) -> usize {
        self.0.count_ones(..)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_clear()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = ItemIx> + '_ {
        self.0.ones().map(ItemIx::new)
    }
}

impl FromIterator<ItemIx> for ItemSet {
    fn from_iter<I: IntoIterator<Item = ItemIx>>(items: I) -> Self {
        let mut set = Self::default();
        items.into_iter().for_each(|item| set.insert(item));
        set
    }
}
