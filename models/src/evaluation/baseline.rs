//! The predictor to beat: a subject's last value, or else everyone's median.

use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use kindred_feature_store::{Candidate, ItemIx, Query, Result, Snapshot, UserIx};

use crate::{Bounds, Estimate, Predictor, Task, Training};

pub(super) struct LastValue {
    last: HashMap<(Option<UserIx>, Option<ItemIx>), f64>,
    /// Everyone's 10th, 50th and 90th percentiles.
    percentiles: [f64; 3],
}

impl LastValue {
    pub fn fit(training: &Training) -> Result<Self> {
        let selection = training.selection(Task::Value);
        let (lens, facts) = training.facts(&selection)?;
        let value = |fact| selection.target.as_ref().map_or(f64::NAN, |target| lens.measure(fact, target));
        let sorted = facts.iter().map(value).sorted_by(f64::total_cmp).collect_vec();
        let mut last: HashMap<_, _> =
            facts.iter().map(|fact| ((fact.event.user, fact.event.item), value(fact))).collect();
        last.remove(&(None, None));
        Ok(Self { last, percentiles: [1, 5, 9].map(|tenths| sorted[sorted.len() * tenths / 10]) })
    }
}

impl Predictor for LastValue {
    fn predict(&self, _: &Arc<Snapshot>, query: &Query, item: &Candidate<'_>, bounds: Bounds) -> Result<Estimate> {
        let [low, median, high] = self.percentiles;
        let last = self.last.get(&(query.user, item.item)).copied();
        let value = last.unwrap_or(median);
        let [low, value, high] = [low.min(value), value, high.max(value)].map(|value| bounds.apply(value));
        Ok(Estimate { value, low, high, known: last.is_some() })
    }
}
