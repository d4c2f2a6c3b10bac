use std::cmp::Ordering;

use crate::{Index, ItemIx};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Scored {
    pub item: ItemIx,
    pub score: f32,
}

impl Scored {
    /// Best first. Ties go to the older item, so that every list is repeatable.
    #[inline]
    pub fn order(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }

    /// The order as one integer, which compares without a branch.
    #[inline]
    fn key(&self) -> u64 {
        let bits = self.score.to_bits();
        let descending = if self.score.is_sign_negative() { bits } else { !bits & (u32::MAX >> 1) };
        u64::from(descending) << 32 | self.item.get() as u64
    }
}

/// Keeps the `k` best of what it is offered, in amortised constant time each.
pub struct TopK {
    k: usize,
    floor: f32,
    kept: Vec<Scored>,
}

impl TopK {
    pub fn new(k: usize) -> Self {
        Self { k, floor: if k == 0 { f32::INFINITY } else { f32::NEG_INFINITY }, kept: Vec::new() }
    }

    pub fn k(&self) -> usize {
        self.k
    }

    /// A score below this cannot enter, so callers test it before any costlier check.
    #[inline]
    pub fn floor(&self) -> f32 {
        self.floor
    }

    #[inline]
    pub fn offer(&mut self, item: ItemIx, score: f32) {
        if score >= self.floor {
            self.kept.push(Scored { item, score });
            if self.kept.len() >= self.k.saturating_mul(2) {
                self.trim();
            }
        }
    }

    fn trim(&mut self) {
        if let Some(last) = self.k.checked_sub(1).filter(|_| self.kept.len() > self.k) {
            self.floor = self.kept.select_nth_unstable_by(last, Scored::order).1.score;
        }
        self.kept.truncate(self.k);
    }

    pub fn into_sorted(mut self) -> Vec<Scored> {
        self.trim();
        self.kept.sort_unstable_by(Scored::order);
        self.kept
    }

    pub fn of(k: usize, scored: impl IntoIterator<Item = (ItemIx, f32)>) -> Vec<Scored> {
        let mut best = Self::new(k);
        scored.into_iter().for_each(|(item, score)| best.offer(item, score));
        best.into_sorted()
    }
}
