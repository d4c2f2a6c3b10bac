use itertools::Itertools;

use super::shared_vec::SharedVec;
use crate::{EventIx, Index};

const BITS: usize = u64::BITS as usize;

/// A set of events that only grows, at a bit for each.
#[derive(Clone, Default)]
pub(super) struct Hidden(SharedVec<u64>);

impl Hidden {
    #[inline]
    pub fn contains(&self, event: EventIx) -> bool {
        self.0.get(event.get() / BITS).is_some_and(|word| word >> (event.get() % BITS) & 1 == 1)
    }

    /// `added` hears of each event that was not in the set.
    pub fn extend(&mut self, events: impl IntoIterator<Item = EventIx>, mut added: impl FnMut(EventIx)) {
        let words = events.into_iter().map(|event| (event.get() / BITS, 1u64 << (event.get() % BITS)));
        for (n, bits) in words.coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1 | b.1)) } else { Err((a, b)) }) {
            let word = self.0.slot(n);
            members(n, bits & !*word).for_each(&mut added);
            *word |= bits;
        }
    }

    /// The events that an earlier clone lacks, in order.
    pub fn since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = EventIx> + 'a {
        let word = |set: &Self, n| set.0.get(n).copied().unwrap_or(0);
        self.0.changed_since(&earlier.0).flat_map(move |n| members(n, word(self, n) & !word(earlier, n)))
    }
}

fn members(word: usize, bits: u64) -> impl Iterator<Item = EventIx> {
    let rests = std::iter::successors(Some(bits), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|rest| *rest != 0).map(move |rest| EventIx::new(word * BITS + rest.trailing_zeros() as usize))
}
