//! A seeded shuffle: the floor that any model must clear. The same seed and request give the same order.

use std::sync::Arc;

use kindred_feature_store::{Candidate, Index, ItemIx, ItemSet, Query, Result, Scored, Snapshot, Token, TopK};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::Algorithm;
use crate::{Capabilities, Report, Scorer, Serving, Task, Training};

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

impl Random {
    fn scores(&self, query: &Query) -> impl Fn(Option<ItemIx>) -> f32 {
        fn token(index: Option<impl Index>) -> Token {
            Token(index.map_or(u64::MAX, |index| index.get() as u64))
        }
        let history = query.history.iter().map(|&item| token(Some(item)));
        let context = query.context.values().map(|value| Token::of(&value.to_string()));
        let request = history.chain(context).fold(Token(self.seed).with(token(query.user)), Token::with);
        move |item| (request.with(token(item)).0 >> 40) as f32 / (1 << 24) as f32
    }
}

impl Scorer for Random {
    fn score(&self, _: &Arc<Snapshot>, query: &Query, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        Ok(candidates.iter().map(|candidate| candidate.item).map(self.scores(query)).collect())
    }

    fn retrieve(&self, _: &Arc<Snapshot>, query: &Query, eligible: &ItemSet, k: usize) -> Result<Vec<Scored>> {
        let score = self.scores(query);
        Ok(TopK::of(k, eligible.iter().map(|item| (item, score(Some(item))))))
    }
}
