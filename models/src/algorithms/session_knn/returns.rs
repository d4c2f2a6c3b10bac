//! A session's own items, and the chance that the visitor comes back to each.

use itertools::Itertools;
use kindred_feature_store::Index;
use serde::{Deserialize, Serialize};

use super::LONGEST;
use crate::sequences::{Run, Sequences, Step};

/// One of a session's distinct items.
pub(super) struct Seen<'a> {
    pub step: &'a Step,
    /// How many steps ago it last came.
    pub age: usize,
    times: usize,
}

impl Seen<'_> {
    const KINDS: usize = LONGEST * 3 * 4;

    /// Its place in the table of returns, in a session of so many distinct items.
    fn kind(&self, among: usize) -> usize {
        (self.age * 3 + self.times.min(3) - 1) * 4 + among.ilog2().min(3) as usize
    }
}

pub(super) fn latest_first<'a>(sequences: &Sequences, steps: &'a [Step]) -> Vec<Seen<'a>> {
    let aged = sequences
        .moments(steps)
        .rev()
        .zip(0..)
        .flat_map(|(moment, age)| moment.iter().rev().map(move |step| (step, age)));
    let mut distinct: Vec<Seen<'_>> = Vec::with_capacity(steps.len().min(LONGEST));
    for (step, age) in aged.take(LONGEST) {
        match distinct.iter_mut().find(|seen| seen.step.item == step.item) {
            Some(seen) => seen.times += 1,
            None => distinct.push(Seen { step, age, times: 1 }),
        }
    }
    distinct
}

/// How often visitors came back to an item that they had seen.
#[derive(Serialize, Deserialize)]
pub(super) struct Returns {
    /// By [`Seen::kind`].
    chances: Vec<f32>,
    /// For each item, how many times as often as that.
    #[serde(with = "crate::maths::bytes")]
    lifts: Vec<f32>,
}

impl Returns {
    pub fn new(sequences: &Sequences, runs: &[Run], items: usize) -> Self {
        const SAMPLED_STEPS: usize = 1_000_000;
        let stride = runs.iter().map(|run| run.steps.len()).sum::<usize>().div_ceil(SAMPLED_STEPS);
        let each = |visit: &mut dyn FnMut(usize, usize, f32)| {
            for Run { steps, .. } in runs.iter().rev().step_by(stride.max(1)) {
                let mut start = 0;
                for moment in sequences.moments(steps) {
                    let earlier = latest_first(sequences, &steps[..start]);
                    for seen in &earlier {
                        let returned = moment.iter().any(|step| step.item == seen.step.item);
                        visit(seen.kind(earlier.len()), seen.step.item.get(), f32::from(u8::from(returned)));
                    }
                    start += moment.len();
                }
            }
        };
        let mut counts = vec![(0.0, 0.0); Seen::KINDS];
        each(&mut |kind, _, returned| counts[kind] = (counts[kind].0 + returned, counts[kind].1 + 1.0));
        let usual =
            counts.iter().map(|count| count.0).sum::<f32>() / counts.iter().map(|count| count.1).sum::<f32>().max(1.0);
        let chances = counts.iter().map(|(returns, chances)| (returns + 10.0 * usual) / (chances + 20.0)).collect_vec();
        let mut counts = vec![(5.0, 5.0); items];
        each(&mut |kind, item, returned| counts[item] = (counts[item].0 + returned, counts[item].1 + chances[kind]));
        Self { chances, lifts: counts.into_iter().map(|(returns, expected)| returns / expected).collect() }
    }

    pub fn chance(&self, seen: &Seen<'_>, among: usize) -> f32 {
        self.chances[seen.kind(among)] * self.lifts.get(seen.step.item.get()).unwrap_or(&1.0)
    }
}
