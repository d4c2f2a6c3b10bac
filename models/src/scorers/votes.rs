//! Scores for the few items that a request gives reasons for, at a cost that does not grow with the catalogue.

use std::sync::Arc;

use kindred_feature_store::{Candidate, Index, ItemIx, ItemSet, Query, Result, Scored, Snapshot, TopK};

use crate::maths::Entry;
use crate::{Bundle, Opinion, Scorer, Serving};

pub(crate) trait Voting: Send + Sync + 'static {
    /// See [`Scorer::repeats`].
    const REPEATS: bool = false;

    /// Positive scores, in order of item.
    fn votes(&self, snapshot: &Snapshot, query: &Query) -> Result<Vec<Entry>>;

    /// To fill lists with: see [`super::popularity`]. Without it, a list has only items with votes.
    fn popularity(&self) -> Option<&[f32]> {
        None
    }

    fn bundles(&self) -> Option<&[Bundle]> {
        None
    }
}

pub(crate) struct VoteScorer<V> {
    voting: V,
    /// Most popular first.
    filling: Vec<Scored>,
}

impl<V: Voting> VoteScorer<V> {
    pub fn serving(voting: V) -> Serving {
        let popularity = voting.popularity().unwrap_or_default();
        let filling = TopK::of(popularity.len(), (0..).map(ItemIx::new).zip(popularity.iter().copied()));
        Serving::Scorer(Box::new(Self { voting, filling }))
    }

    fn base(&self, item: usize) -> f32 {
        self.voting.popularity().and_then(|popularity| popularity.get(item).copied()).unwrap_or(0.0)
    }
}

struct Ballot<'a, V> {
    scorer: &'a VoteScorer<V>,
    votes: Vec<Entry>,
    items: usize,
}

impl<V: Voting> Opinion for Ballot<'_, V> {
    fn score(&self, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        let score = |item: ItemIx| Entry::find(&self.votes, item.get()).unwrap_or(0.0) + self.scorer.base(item.get());
        Ok(candidates.iter().map(|candidate| candidate.item.map_or(0.0, score)).collect())
    }

    fn retrieve(&self, eligible: &ItemSet, k: usize) -> Result<Vec<Scored>> {
        let Self { scorer, votes, items } = self;
        let voted = votes.iter().map(|vote| (ItemIx::new(vote.at()), vote.value + scorer.base(vote.at())));
        let known = scorer.voting.popularity().map_or(usize::MAX, <[f32]>::len);
        let late = (known..*items).map(|item| (ItemIx::new(item), 0.0));
        let rest = scorer.filling.iter().map(|scored| (scored.item, scored.score)).chain(late);
        let filling = rest.filter(|(item, _)| eligible.contains(*item) && Entry::find(votes, item.get()).is_none());
        Ok(TopK::of(k, voted.filter(|(item, _)| eligible.contains(*item)).chain(filling.take(k))))
    }
}

impl<V: Voting> Scorer for VoteScorer<V> {
    fn consider<'a>(&'a self, snapshot: &'a Arc<Snapshot>, query: &'a Query) -> Result<Box<dyn Opinion + 'a>> {
        Ok(Box::new(Ballot {
            scorer: self,
            votes: self.voting.votes(snapshot, query)?,
            items: snapshot.items.ids.len(),
        }))
    }

    fn bundles(&self) -> Option<&[Bundle]> {
        self.voting.bundles()
    }

    fn pads(&self) -> bool {
        self.voting.popularity().is_some()
    }

    fn repeats(&self) -> bool {
        V::REPEATS
    }
}
