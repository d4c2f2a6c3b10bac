//! Limits on how many items of a page share a value of an attribute.

use foldhash::HashMap;
use kindred_feature_store::{Column, Index, ItemIx, Time, Token};

pub(super) struct Caps<'a> {
    /// Each attribute, its limit, and how many chosen items have each value.
    each: Vec<(&'a Column, u32, HashMap<Token, u32>)>,
    full: Vec<(usize, Token)>,
    present: Time,
}

impl<'a> Caps<'a> {
    pub fn new(limits: impl Iterator<Item = (&'a Column, u32)>, present: Time) -> Self {
        let each = limits.map(|(column, most)| (column, most, HashMap::default())).collect();
        Self { each, full: Vec::new(), present }
    }

    pub fn allow(&self, item: ItemIx) -> bool {
        self.each.iter().all(|(column, most, counts)| {
            let values = column.at(Some(item.get()), self.present).words();
            values.iter().all(|word| counts.get(&word.token()).is_none_or(|count| count < most))
        })
    }

    pub fn count(&mut self, item: ItemIx) {
        for (cap, (column, most, counts)) in self.each.iter_mut().enumerate() {
            for word in column.at(Some(item.get()), self.present).words().iter() {
                let count = counts.entry(word.token()).or_default();
                *count += 1;
                self.full.extend((count == most).then_some((cap, word.token())));
            }
        }
    }

    /// The values that have reached their limits, in the order that they did, each with its cap's position.
    pub fn full(&self) -> &[(usize, Token)] {
        &self.full
    }
}
