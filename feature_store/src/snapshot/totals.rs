//! What the schema is inferred from, kept up with each write so that no call reads every event for it.

use super::Event;
use crate::Index;

/// The lowest or highest value, and how many events have it. After the last of those is removed, it is only a bound.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Extreme(f64, usize);

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Totals {
    pub events: usize,
    pub with_values: usize,
    /// The rest are of events that have an item. This one is by type, and may end early.
    pub of_types: Vec<usize>,
    pub values: usize,
    pub whole_numbers: usize,
    pub ones: usize,
    pub twos: usize,
    range: Option<[Extreme; 2]>,
}

impl Totals {
    #[inline]
    pub(super) fn add(&mut self, event: &Event) {
        let value = event.value;
        if event.item.is_some() && !value.is_nan() {
            let [low, high] = self.range.get_or_insert([Extreme(value, 0); 2]);
            if value < low.0 {
                *low = Extreme(value, 0);
            } else if value > high.0 {
                *high = Extreme(value, 0);
            }
        }
        self.count(event, |total, applies| *total += usize::from(applies));
    }

    pub(super) fn remove(&mut self, event: &Event) {
        self.count(event, |total, applies| *total -= usize::from(applies));
    }

    #[inline]
    fn count(&mut self, &Event { item, kind, value, .. }: &Event, step: impl Fn(&mut usize, bool)) {
        step(&mut self.events, true);
        step(&mut self.with_values, !value.is_nan());
        if let Some(kind) = item.and(kind) {
            self.of_types.resize(self.of_types.len().max(kind.get() + 1), 0);
            step(&mut self.of_types[kind.get()], true);
        }
        if item.is_some() && !value.is_nan() {
            step(&mut self.values, true);
            step(&mut self.whole_numbers, value as i64 as f64 == value);
            step(&mut self.ones, value == 1.0);
            step(&mut self.twos, value == 2.0);
            self.range.iter_mut().flatten().for_each(|Extreme(extreme, holders)| step(holders, *extreme == value));
        }
    }

    /// Whether [`Totals::range`] is exact.
    pub(super) fn has_range(&self) -> bool {
        self.range.iter().flatten().all(|Extreme(_, holders)| *holders > 0)
    }

    pub fn range(&self) -> Option<(f64, f64)> {
        self.range.map(|[low, high]| (low.0, high.0))
    }
}

impl<'a> FromIterator<&'a Event> for Totals {
    fn from_iter<I: IntoIterator<Item = &'a Event>>(events: I) -> Self {
        let mut totals = Self::default();
        events.into_iter().for_each(|event| totals.add(event));
        totals
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::{EventIx, History};

    #[test]
    fn a_history_keeps_the_totals_of_its_visible_events() {
        for seed in 0..40 {
            let (mut random, mut history, mut kept) =
                (Xoshiro256PlusPlus::seed_from_u64(seed), History::default(), Vec::new());
            for _ in 0..12 {
                let mut event = |_| Event {
                    user: Some(Index::new(0)),
                    item: random.random_bool(0.8).then(|| Index::new(0)),
                    kind: Some(Index::new(0)),
                    value: if random.random_bool(0.7) { random.random_range(0..=seed) as f64 / 2.0 } else { f64::NAN },
                    ..Event::GAP
                };
                let events: Vec<Event> = (0..30).map(&mut event).collect();
                history.extend(&events);
                kept.extend(events.into_iter().map(Some));
                let (earlier, hidden): (_, Vec<usize>) =
                    (history.clone(), (0..20).map(|_| random.random_range(0..kept.len())).collect());
                history.hide(hidden.iter().copied().map(EventIx::new));
                let gone = (0..kept.len()).filter(|n| hidden.contains(n) && kept[*n].take().is_some());
                assert_eq!(history.hidden_since(&earlier), gone.map(EventIx::new).collect::<Vec<_>>());
                assert_eq!(*history.totals(), kept.iter().flatten().collect());
            }
        }
    }
}
