//! A seeded shuffle: the floor that any model must clear. The same seed and request give the same order.

use std::sync::Arc;

use kindred_feature_store::Erased;
use kindred_feature_store::{Candidate, Index, ItemIx, ItemSet, Query, Result, Scored, Snapshot, Token, TopK};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::Algorithm;
use crate::{Capabilities, Opinion, Report, Scorer, Serving, Task, Training};

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Random {
    /// Seeds the order.
    seed: u64,
}

impl Algorithm for Random {
    const NAME: &'static str = "random";
    const SUMMARY: &'static str = "A seeded shuffle that differs by request, as a baseline.";
    const CAPABILITIES: Capabilities = Capabilities::RANKS;
    type Fitted = Self;

    fn fit(&self, training: &Training, _: &mut Report) -> Result<Self> {
        training.lens(&training.selection(Task::Ranking)).map(|_| self.clone())
    }

    /// It holds a seed and nothing else.
    fn forget(_: &mut Self, _: &Erased) -> Result<()> {
        Ok(())
    }

    fn serve(fitted: Self) -> Result<Serving> {
        Ok(Serving::Scorer(Box::new(fitted)))
    }
}

fn token(index: Option<impl Index>) -> Token {
    Token(index.map_or(u64::MAX, |index| index.get() as u64))
}

impl Scorer for Random {
    fn consider<'a>(&'a self, snapshot: &'a Arc<Snapshot>, query: &'a Query) -> Result<Box<dyn Opinion + 'a>> {
        let history = query.history.iter().map(|&item| token(Some(item)));
        let context = query.context.values().map(|value| Token::of(&value.to_string()));
        let asker = Token(self.seed).with(token(query.user)).with(token(query.group));
        let half = snapshot.items.ids.len().next_power_of_two().ilog2().div_ceil(2).max(4);
        Ok(Box::new(Shuffle { key: history.chain(context).fold(asker, Token::with), half }))
    }
}

/// A Feistel network over twice `half` bits. It runs both ways, so a list costs its own length and not the catalogue's.
struct Shuffle {
    key: Token,
    half: u32,
}

impl Shuffle {
    const ROUNDS: [u64; 4] = [0, 1, 2, 3];

    fn places(&self) -> usize {
        1 << (2 * self.half)
    }

    fn mixed(&self, number: usize, rounds: impl Iterator<Item = u64>) -> usize {
        let mask = (1 << self.half) - 1;
        let round = |(left, right): (usize, usize), round: u64| {
            (right, (left ^ self.key.with(Token((right as u64) << 2 | round)).0 as usize) & mask)
        };
        let (left, right) = rounds.fold((number >> self.half, number & mask), round);
        right << self.half | left
    }

    fn score_of(&self, item: ItemIx) -> f32 {
        1.0 - self.mixed(item.get(), Self::ROUNDS.into_iter()) as f32 / self.places() as f32
    }
}

impl Opinion for Shuffle {
    fn score(&self, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        Ok(candidates.iter().map(|candidate| candidate.item.map_or(0.5, |item| self.score_of(item))).collect())
    }

    fn retrieve(&self, eligible: &ItemSet, k: usize) -> Result<Vec<Scored>> {
        let (scored, count) = (|item| (item, self.score_of(item)), eligible.len());
        if count * count <= k.saturating_mul(self.places()) {
            return Ok(TopK::of(k, eligible.iter().map(scored)));
        }
        let in_order = (0..self.places()).map(|place| ItemIx::new(self.mixed(place, Self::ROUNDS.into_iter().rev())));
        Ok(TopK::of(k, in_order.filter(|item| eligible.contains(*item)).take(k).map(scored)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_the_best_of_all_scores_and_any_item_may_lead() {
        let (eligible, mut leads) = ((0..3_000).step_by(3).map(ItemIx::new).collect::<ItemSet>(), [0; 10]);
        for key in 0..1_000 {
            let shuffle = Shuffle { key: Token(key), half: 6 };
            let list = shuffle.retrieve(&eligible, 5).unwrap();
            assert_eq!(list, TopK::of(5, eligible.iter().map(|item| (item, shuffle.score_of(item)))));
            leads[list[0].item.get() / 300] += 1;
        }
        assert!(leads.iter().all(|count| (65..135).contains(count)), "{leads:?}");
    }
}
