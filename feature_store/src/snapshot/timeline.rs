use std::sync::Arc;

use crate::{Time, Value};

/// About so many changes are copied by a write, however long the timeline is.
const RUN: usize = 16;

type Change = (Time, Value);

/// The values of one attribute of one entity, in order of the time from which each holds. The first holds from the start.
#[derive(Debug, Clone)]
pub(super) struct Timeline {
    /// Runs that clones share. None is empty.
    earlier: Arc<[Arc<[Change]>]>,
    /// Never empty.
    latest: Vec<Change>,
}

fn put(run: &mut Vec<Change>, change: Change) {
    match run.binary_search_by_key(&change.0, |(time, _)| *time) {
        Ok(same) => run[same] = change,
        Err(next) => run.insert(next, change),
    }
}

impl Timeline {
    pub fn new(first: Value) -> Self {
        Self { earlier: Arc::default(), latest: vec![(Time::MIN, first)] }
    }

    /// The position of the earlier run that covers a time, unless the latest one does.
    #[inline]
    fn run_of(&self, time: Time) -> Option<usize> {
        (time < self.latest[0].0).then(|| self.earlier.partition_point(|run| run[0].0 <= time) - 1)
    }

    /// The change that is in effect at a time.
    #[inline]
    pub fn at(&self, time: Time) -> &Change {
        let run = self.run_of(time).map_or(&self.latest[..], |n| &self.earlier[n]);
        &run[run.partition_point(|(since, _)| *since <= time) - 1]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Change> {
        self.earlier.iter().flat_map(|run| run.iter()).chain(&self.latest)
    }

    /// Replaces any change of the same time.
    pub fn set(&mut self, time: Time, value: Value) {
        let Some(n) = self.run_of(time) else {
            put(&mut self.latest, (time, value));
            if self.latest.len() > RUN {
                let full = self.latest.drain(..RUN).collect();
                self.earlier = self.earlier.iter().cloned().chain([full]).collect();
            }
            return;
        };
        let mut run = self.earlier[n].to_vec();
        put(&mut run, (time, value));
        let parts = run.chunks(if run.len() < 2 * RUN { run.len() } else { RUN }).map(Arc::from);
        self.earlier =
            self.earlier[..n].iter().cloned().chain(parts).chain(self.earlier[n + 1..].iter().cloned()).collect();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_behaves_as_an_ordered_map() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
        let (mut timeline, mut map) = (Timeline::new(Value::Missing), BTreeMap::from([(Time::MIN, Value::Missing)]));
        for step in 0..1_000 {
            let time = Time(if random.random_bool(0.5) { step } else { random.random_range(-50..=step) });
            timeline.set(time, Value::Number(step as f64));
            map.insert(time, Value::Number(step as f64));
            let asked = Time(random.random_range(-60..1_010));
            assert_eq!(&timeline.at(asked).1, map.range(..=asked).next_back().unwrap().1);
        }
        assert!(timeline.iter().cloned().eq(map));
    }
}
