//! A seeded shuffle: the floor that any model must clear. The same seed and request give the same order.

use std::sync::Arc;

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
        training.facts(&training.selection(Task::Ranking)).map(|_| self.clone())
    }

    fn serve(fitted: Self) -> Result<Serving> {
        Ok(Serving::Scorer(Box::new(fitted)))
    }
}

fn token(index: Option<impl Index>) -> Token {
    Token(index.map_or(u64::MAX, |index| index.get() as u64))
}

impl Scorer for Random {
    fn consider<'a>(&'a self, _: &'a Arc<Snapshot>, query: &'a Query) -> Result<Box<dyn Opinion + 'a>> {
        let history = query.history.iter().map(|&item| token(Some(item)));
        let context = query.context.values().map(|value| Token::of(&value.to_string()));
        let asker = Token(self.seed).with(token(query.user)).with(token(query.group));
        Ok(Box::new(Shuffle(history.chain(context).fold(asker, Token::with))))
    }
}

struct Shuffle(Token);

impl Shuffle {
    fn place(&self, item: Option<ItemIx>) -> f32 {
        (self.0.with(token(item)).0 >> 40) as f32 / (1 << 24) as f32
    }
}

impl Opinion for Shuffle {
    fn score(&self, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        Ok(candidates.iter().map(|candidate| self.place(candidate.item)).collect())
    }

    fn retrieve(&self, eligible: &ItemSet, k: usize) -> Result<Vec<Scored>> {
        Ok(TopK::of(k, eligible.iter().map(|item| (item, self.place(Some(item))))))
    }
}
