//! Stochastic gradient descent on all cores, without locks or races (Gemulla et al., 2011).
//!
//! Requests and items are each dealt into blocks, and in each round every block of requests works with a different
//! block of items, so no id is touched twice at once. Items are dealt again for each pass, so any two can meet.
//! Features are shared: each block works on a copy, and the copies are averaged after the round.

use itertools::Itertools;
use kindred_feature_store::Result;
use rand::seq::SliceRandom;
use rand::{Rng, RngExt};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::examples::Examples;
use super::table::{Parts, Rates, Table};
use crate::maths::Dense;
use crate::maths::logistic;
use crate::maths::simd::{self, Simd, kernel};
use crate::seed::{Random, random};
use crate::{Progress, Report};

/// The number of blocks follows from the data and not from the machine, so that the model does too.
const PAIRS_PER_BLOCK: usize = 100_000;

/// Brings the steps of the smooth losses to the size of WARP's, so that one learning rate suits all.
const SMOOTH_GAIN: f32 = 8.0;
const BLOCKS: std::ops::RangeInclusive<usize> = 2..=32;
/// Negatives are drawn, and fetched, this far ahead of their use.
const DRAWN_AHEAD: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Goal {
    Warp {
        draws: usize,
    },
    Bpr,
    Logistic,
    /// Squared error from each pair's target.
    Squared,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Trainer {
    pub goal: Goal,
    pub factors: usize,
    pub iterations: Option<usize>,
    pub tolerance: f32,
    pub learning_rate: f32,
    pub regularization: Option<f32>,
    /// Whether one side's features interact with each other.
    pub interact: bool,
    /// How often an id with many events is hidden, so that features learn to stand in for it.
    pub dropout: f32,
    pub seed: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Tables {
    pub owners: Table,
    pub items: Table,
    pub request_features: Table,
    pub item_features: Table,
}

#[derive(Clone, Copy)]
struct Pair {
    request: u32,
    /// Its place in its block.
    item: u32,
    amount: f32,
}

/// One block of requests with one block of items.
struct Work<'a> {
    trainer: &'a Trainer,
    rates: Rates,
    examples: &'a Examples,
    /// The chance that each owner's id, and each item's, is hidden.
    hiding: &'a [Vec<f32>; 2],
    blocks: usize,
    pairs: &'a [Pair],
    /// The block's items.
    members: &'a [u32],
    owners: &'a mut Table,
    items: &'a mut Table,
    request_features: Table,
    item_features: Table,
    random: Random,
}

impl Trainer {
    pub fn train(&self, examples: &Examples, progress: &Progress, report: &mut Report) -> Result<Tables> {
        let pair_count = examples.pairs.entries().len();
        let history = pair_count as f32 / examples.pairs.rows() as f32;
        let iterations = self
            .iterations
            .unwrap_or(((8e6 / pair_count as f32).min(3_000.0 / history.max(1.0)) as usize).clamp(10, 100));
        let rates = Rates {
            learning: self.learning_rate,
            regularization: self.regularization.unwrap_or((history / 1_000.0).clamp(0.01, 0.15)),
        };

        let blocks = (pair_count / PAIRS_PER_BLOCK).clamp(*BLOCKS.start(), *BLOCKS.end()).next_multiple_of(2);
        let (item_counts, mut owner_counts) = (examples.pairs.column_counts(), vec![0; examples.owner_count]);
        for (owner, pairs) in examples.owners.iter().zip(examples.pairs.iter()) {
            owner.iter().for_each(|&owner| owner_counts[owner as usize] += pairs.len() as u32);
        }
        // An id with few events would memorise them, so it is hidden more often.
        let chance = |&count: &u32| if self.dropout > 0.0 { self.dropout.max(2.0 / (1.5 + count as f32)) } else { 0.0 };
        let hiding = [&owner_counts, &item_counts].map(|counts| counts.iter().map(chance).collect());
        let table = |rows, n: u64, is_used: &dyn Fn(usize) -> bool| {
            Table::new(rows, self.factors, self.seed.wrapping_mul(4).wrapping_add(n), is_used)
        };
        let mut tables = Tables {
            owners: table(owner_counts.len(), 0, &|owner| owner_counts[owner] > 0),
            items: table(item_counts.len(), 1, &|item| item_counts[item] > 0),
            request_features: table(examples.request_features.columns(), 2, &|_| true),
            item_features: table(examples.item_features.columns(), 3, &|_| true),
        };
        let owner_members = (0..blocks)
            .map(|block| (block as u32..owner_counts.len() as u32).step_by(blocks).collect_vec())
            .collect_vec();
        let mut owner_blocks = owner_members.iter().map(|members| tables.owners.select(members)).collect_vec();
        let mut active = (0..item_counts.len() as u32).filter(|&item| item_counts[item as usize] > 0).collect_vec();
        let (mut places, mut previous) = (vec![(0, 0); item_counts.len()], f32::INFINITY);

        for iteration in 0..iterations {
            let stream =
                |round: usize, block: usize| random(self.seed, (iteration * (blocks + 2) + round) * blocks + block);
            active.shuffle(&mut stream(blocks, 0));
            let members = (0..blocks)
                .map(|block| &active[block * active.len() / blocks..(block + 1) * active.len() / blocks])
                .collect_vec();
            for (block, members) in members.iter().enumerate() {
                members.iter().zip(0..).for_each(|(&item, place)| places[item as usize] = (block as u32, place));
            }
            let pairs: Vec<_> = (0..blocks)
                .into_par_iter()
                .map(|block| deal(examples, &places, block, blocks, &mut stream(blocks + 1, block)))
                .collect();
            let mut item_blocks: Vec<_> = members.par_iter().map(|members| tables.items.select(members)).collect();
            let mut loss = 0.0;
            for round in 0..blocks {
                progress.report("learning", (iteration * blocks + round) as f32 / (iterations * blocks) as f32)?;
                let works = owner_blocks.par_iter_mut().zip(&mut item_blocks).enumerate().with_max_len(1).map(
                    |(block, (owners, items))| {
                        let (request_features, item_features) =
                            (tables.request_features.clone(), tables.item_features.clone());
                        let (pairs, members, random) = (
                            &pairs[block][(block + round) % blocks],
                            members[(block + round) % blocks],
                            stream(round, block),
                        );
                        descend(Work {
                            trainer: self,
                            rates,
                            examples,
                            hiding: &hiding,
                            blocks,
                            pairs,
                            members,
                            owners,
                            items,
                            request_features,
                            item_features,
                            random,
                        })
                    },
                );
                let done: Vec<_> = works.collect();
                tables.request_features.merge(done.iter().map(|(_, request_features, _)| request_features));
                tables.item_features.merge(done.iter().map(|(.., item_features)| item_features));
                loss += done.iter().map(|(loss, ..)| loss).sum::<f32>();
                item_blocks.rotate_left(1);
            }
            members.iter().zip(&item_blocks).for_each(|(members, block)| tables.items.restore(members, block));
            report.figure("iterations", (iteration + 1) as f64);
            if !loss.is_finite() || (std::mem::replace(&mut previous, loss) - loss).abs() < self.tolerance * loss {
                break;
            }
        }
        owner_members.iter().zip(&owner_blocks).for_each(|(members, block)| tables.owners.restore(members, block));
        let all = [&tables.owners, &tables.items, &tables.request_features, &tables.item_features];
        all.into_iter().try_for_each(|table| table.vectors.check_finite())?;
        Ok(tables)
    }
}

/// One block of requests' pairs, shuffled, for each block of items.
fn deal(
    examples: &Examples,
    places: &[(u32, u32)],
    block: usize,
    blocks: usize,
    random: &mut Random,
) -> Vec<Vec<Pair>> {
    let mut dealt = vec![Vec::new(); blocks];
    let is_here = |&request: &usize| examples.owners[request].map_or(request, |owner| owner as usize) % blocks == block;
    for request in (0..examples.owners.len()).filter(is_here) {
        for entry in examples.pairs.row(request) {
            let (item_block, item) = places[entry.at()];
            dealt[item_block as usize].push(Pair { request: request as u32, item, amount: entry.value });
        }
    }
    dealt.iter_mut().for_each(|pairs| pairs.shuffle(random));
    dealt
}

impl<'a> Work<'a> {
    #[inline(always)]
    fn hides(&mut self, side: usize, id: usize, features: usize) -> bool {
        features > 0 && self.random.random::<f32>() < self.hiding[side][id]
    }

    #[inline(always)]
    fn item(&self, place: usize, hidden: bool) -> Parts<'a> {
        let described = &self.examples.item_features;
        let features = if described.columns() == 0 { &[] } else { described.row(self.members[place] as usize) };
        Parts { id: (!hidden || features.is_empty()).then_some(place), features, interact: self.trainer.interact }
    }

    /// A random item of the block, whose row is then on its way to the cache.
    #[inline(always)]
    fn draw(&mut self) -> usize {
        let place = ((u64::from(self.random.next_u32()) * self.members.len() as u64) >> 32) as usize;
        simd::prefetch(self.items.vectors.row(place));
        place
    }

    /// Uses `sum` as scratch.
    #[inline(always)]
    fn score<S: Simd>(&self, simd: S, item: Parts<'_>, request: &[f32], sum: &mut [f32]) -> f32 {
        match item.id {
            Some(id) if item.features.is_empty() => {
                self.items.extras[id].bias + simd::dot(simd, request, self.items.vectors.row(id))
            }
            _ => item.compose(simd, self.items, &self.item_features, sum) + simd::dot(simd, request, sum),
        }
    }
}

/// Which pairs exist, by hash. It takes about one other in fifty for one too, which only passes over a draw.
struct Taken(Vec<u64>);

impl Taken {
    fn of(pairs: &[Pair]) -> Self {
        let mut taken = Self(vec![0; pairs.len().next_power_of_two()]);
        for pair in pairs {
            let (word, bit) = taken.place(pair.request as usize, pair.item as usize);
            taken.0[word] |= bit;
        }
        taken
    }

    #[inline(always)]
    fn place(&self, request: usize, item: usize) -> (usize, u64) {
        let hash = ((request as u64) << 32 | item as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((hash >> 32) as usize & (self.0.len() - 1), 1 << (hash >> 58))
    }

    #[inline(always)]
    fn contains(&self, request: usize, item: usize) -> bool {
        let (word, bit) = self.place(request, item);
        self.0[word] & bit != 0
    }
}

kernel! {
    /// Returns a measure of the loss, and the two tables of features.
    fn descend<'a>(simd, work: Work<'a>) -> (f32, Table, Table) {
        let (mut work, mut loss) = (work, 0.0);
        let (&Trainer { goal, interact, .. }, rates, examples, pairs) = (work.trainer, work.rates, work.examples, work.pairs);
        let mut scratch = Dense::zeros(4, work.items.vectors.columns());
        let mut vectors = scratch.values_mut().chunks_exact_mut(work.items.vectors.width());
        let [asking, chosen, other, pull] = std::array::from_fn(|_| vectors.next().unwrap_or_default());
        let taken = Taken::of(pairs);
        let (mut drawn, mut turn) = ([0; DRAWN_AHEAD], 0);
        let draws = if let Goal::Warp { draws } = goal { draws } else { 1 };
        // WARP weighs an error by the logarithm of the rank that the number of draws suggests.
        let rank_weights: Vec<f32> = (1..=draws).map(|n| ((work.blocks * work.members.len()) as f32 / n as f32).max(2.0).ln()).collect();
        for (n, pair) in pairs.iter().enumerate() {
            if let Some(ahead) = pairs.get(n + 2) {
                simd::prefetch(work.items.vectors.row(ahead.item as usize));
            }
            let (request, place) = (pair.request as usize, pair.item as usize);
            let features = examples.request_features.row(request);
            let owner = examples.owners[request].filter(|&owner| !work.hides(0, owner as usize, features.len()));
            // Interactions within a request add the same to every item's score, so only a value needs them.
            let asker = Parts { id: owner.map(|owner| (owner / work.blocks as u32) as usize), features, interact: interact && goal == Goal::Squared };
            let bias = asker.compose(simd, work.owners, &work.request_features, asking);
            let hidden = work.hides(1, work.members[place] as usize, work.item(place, false).features.len());
            let item = work.item(place, hidden);
            let score = work.score(simd, item, asking, chosen);

            // The gains of the chosen item and of one that was drawn against it.
            let (mut gain, mut rival) = (0.0, None);
            if goal == Goal::Squared {
                gain = (pair.amount - bias - score).clamp(-3.0, 3.0);
            }
            for rank_weight in rank_weights.iter().take_while(|_| goal != Goal::Squared) {
                turn = (turn + 1) % DRAWN_AHEAD;
                let place = std::mem::replace(&mut drawn[turn], work.draw());
                let candidate = work.item(place, hidden);
                let rival_score = work.score(simd, candidate, asking, other);
                let lead = (score - rival_score) * pair.amount.signum();

                if (matches!(goal, Goal::Warp { .. }) && lead >= 1.0) || taken.contains(request, place) {
                    continue;
                }
                gain = pair.amount * match goal {
                    Goal::Bpr => SMOOTH_GAIN * logistic(-lead),
                    Goal::Logistic => SMOOTH_GAIN * logistic(-(bias + score) * pair.amount.signum()),
                    _ => *rank_weight,
                };
                rival = Some((candidate, if goal == Goal::Logistic { -SMOOTH_GAIN * pair.amount.abs() * logistic(bias + rival_score) } else { -gain }));
                break;
            }
            if gain == 0.0 {
                continue;
            }
            loss += gain.abs();
            item.compose(simd, work.items, &work.item_features, chosen);
            simd::blend(simd, pull, 0.0, 1.0, chosen);
            if let Some((candidate, rival_gain)) = rival {
                candidate.compose(simd, work.items, &work.item_features, other);
                let ratio = (rival_gain / gain).clamp(-1e3, 1e3);
                simd::add(simd, pull, ratio, other);
                candidate.learn(simd, (work.items, &mut work.item_features), [rival_gain; 2], asking, other, rates);
            }
            item.learn(simd, (work.items, &mut work.item_features), [gain; 2], asking, chosen, rates);
            let net = gain + rival.map_or(0.0, |(_, rival_gain)| rival_gain);
            asker.learn(simd, (work.owners, &mut work.request_features), [gain, net], pull, asking, rates);
        }
        (loss, work.request_features, work.item_features)
    }
}
