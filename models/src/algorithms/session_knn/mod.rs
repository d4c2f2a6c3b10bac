//! Past sessions that resemble the request's vote for their items: V-SKNN (Ludewig and Jannach, 2018), STAN (Garg et
//! al., 2019) and VSTAN (Ludewig et al., 2021).
//!
//! Each item's index holds only its latest sessions, as in VMIS-kNN (Kersbergen et al., 2022), so a request costs at
//! most its length x `sample`, whatever the size of the data. The session's own items get the chance, measured in
//! training, that a visitor returns to what was so many steps back.

mod returns;

use foldhash::HashMap;
use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::{Index, Query, Result, Snapshot};
use rayon::prelude::*;
use returns::{Returns, Seen, latest_first};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, Ladders, check_range};
use crate::maths::{Entry, Sparse};
use crate::scorers::{VoteScorer, Voting, popularity};
use crate::sequences::{Sequences, Step};
use crate::{Capabilities, Report, Serving, Training};

/// A longer history is indexed in pieces of this length, and only so much of a request's counts.
const LONGEST: usize = 40;
/// About the chance that the next item is a new one that the neighbours vote for.
const FORESEEN: f32 = 0.5;
/// A popular item turns up in any neighbour, so its votes are divided by its popularity to this power.
const POPULARITY_DISCOUNT: f32 = 0.3;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Variant {
    Vsknn,
    Stan,
    Vstan,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SessionKnn {
    /// `vsknn` weighs rare items up and sessions by how lately they match. `stan` weighs recent sessions up, and items near the matching one. `vstan` does both.
    variant: Variant,
    /// How many sessions vote.
    neighbours: usize,
    /// How many of each item's latest sessions are compared.
    sample: usize,
    /// The half-life, in steps, of the request's own items. By default, the root of a typical session's length.
    recency: Option<f32>,
    /// The half-life, in steps, of a neighbour's items on either side of the matching one. By default, a typical session's length.
    distance: Option<f32>,
    /// The half-life of a neighbour's age, as a share of all sessions.
    freshness: f32,
    /// The weight of returns to the session's own items, where 1 is as often as in training.
    reminders: f32,
    /// Has no effect: nothing here is random.
    seed: u64,
}

impl Default for SessionKnn {
    fn default() -> Self {
        Self {
            variant: Variant::Vstan,
            neighbours: 200,
            sample: 500,
            recency: None,
            distance: None,
            freshness: 2.0,
            reminders: 1.0,
            seed: 0,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    config: SessionKnn,
    sequences: Sequences,
    /// Oldest first. Each has its items, with the step at which each last came.
    sessions: Sparse,
    /// Each session's user, or `u32::MAX`, so that it can be erased.
    #[serde(with = "crate::maths::bytes")]
    owners: Vec<u32>,
    /// For each item, its latest sessions, with its step in each.
    holders: Sparse,
    /// Each session's weight, for its length and its age.
    #[serde(with = "crate::maths::bytes")]
    weights: Vec<f32>,
    returns: Returns,
    #[serde(with = "crate::maths::bytes")]
    popularity: Vec<f32>,
}

impl Algorithm for SessionKnn {
    const NAME: &'static str = "session-knn";
    const SUMMARY: &'static str = "What came next in past sessions like this one: V-SKNN, STAN or VSTAN.";
    const CAPABILITIES: Capabilities = Capabilities::NEIGHBOURS;
    const TUNED: Ladders = &[
        ("recency", &[1.0, 3.0, 8.0]),
        ("distance", &[3.0, 12.0]),
        ("neighbours", &[50.0, 500.0]),
        ("freshness", &[0.2, 50.0]),
    ];
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_range("neighbours", self.neighbours, 1..=100_000)?;
        check_range("sample", self.sample, 1..=1_000_000)?;
        check_range("recency", self.recency.unwrap_or(1.0), 0.01..=1e9)?;
        check_range("distance", self.distance.unwrap_or(1.0), 0.01..=1e9)?;
        check_range("freshness", self.freshness, 0.02..=1e9)?;
        check_range("reminders", self.reminders, 0.0..=1e6)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let (sequences, items) = (Sequences::new(training)?, training.snapshot.items.ids.len());
        let runs = sequences.together(training, Self::NAME)?;
        training.progress.report("indexing", 0.5)?;
        let pieces = runs.iter().flat_map(|run| {
            run.steps.rchunks(LONGEST).map(|steps| (steps, run.user.map_or(u32::MAX, |user| user.get() as u32)))
        });
        let (pieces, owners): (Vec<_>, _) = pieces.sorted_by_key(|(steps, _)| steps[steps.len() - 1].time).unzip();
        let row = |steps: &&[Step]| {
            latest_first(&sequences, steps)
                .iter()
                .map(|seen| Entry::new(seen.step.item.get(), -(seen.age as f32)))
                .collect_vec()
        };
        let sessions = Sparse::from_rows(items, pieces.par_iter().map(row).collect::<Vec<_>>());
        let holders = sessions.transpose();
        let holders =
            Sparse::from_rows(sessions.rows(), holders.iter().map(|all| &all[all.len().saturating_sub(self.sample)..]));
        let half_life =
            if self.variant == Variant::Vsknn { f32::INFINITY } else { self.freshness * sessions.rows() as f32 };
        let weight = |(n, session): (usize, &[Entry])| {
            ((n as f32 - sessions.rows() as f32) / half_life).exp2() / (session.len() as f32).sqrt()
        };
        let weights = sessions.iter().enumerate().map(weight).collect();
        let typical = sessions.entries().len() as f32 / sessions.rows() as f32;
        let config = Self {
            recency: self.recency.or(Some(typical.sqrt())),
            distance: self.distance.or(Some(typical)),
            ..self.clone()
        };
        report.figure("sessions", sessions.rows() as f64);
        report.figure("typical_length", typical.into());
        let (returns, popularity) = (Returns::new(&sequences, &runs, items), popularity(&sessions));
        Ok(Fitted { config, sequences, sessions, owners, holders, weights, returns, popularity })
    }

    fn forget(fitted: &mut Fitted, erased: &Erased) -> Result<()> {
        let is_erased = |owner: &u32| erased.users.binary_search(&(*owner as usize)).is_ok();
        let sessions = fitted.owners.iter().positions(is_erased).collect_vec();
        fitted.sessions.clear(&sessions, &erased.items);
        fitted.holders.clear(&erased.items, &sessions);
        Ok(())
    }

    fn serve(fitted: Fitted) -> Result<Serving> {
        Ok(VoteScorer::serving(fitted))
    }
}

/// How a past session matches the request.
struct Match {
    similarity: f32,
    /// Of the latest item that they share: its weight in the request, and its step in the session.
    lateness: f32,
    step: f32,
}

impl Fitted {
    fn matches(&self, own: &[Seen<'_>]) -> HashMap<u32, Match> {
        let room = own.iter().map(|seen| self.holders.row(seen.step.item.get()).len()).sum();
        let mut matches = HashMap::with_capacity_and_hasher(room, Default::default());
        for Seen { step, age, .. } in own {
            let Some(share) = self.popularity.get(step.item.get()).map(|popularity| popularity * 1e9) else { continue };
            let lateness = (-(*age as f32) / self.config.recency.unwrap_or(1.0)).exp2();
            let rarity = if self.config.variant == Variant::Stan { 1.0 } else { (1.0 / share).ln_1p() };
            for holder in self.holders.row(step.item.get()) {
                let found =
                    matches.entry(holder.index).or_insert(Match { similarity: 0.0, lateness, step: holder.value });
                found.similarity += (lateness * rarity).copysign(step.amount);
            }
        }
        matches
    }
}

impl Voting for Fitted {
    fn votes(&self, snapshot: &Snapshot, query: &Query) -> Result<Vec<Entry>> {
        let SessionKnn { variant, neighbours, distance, reminders, .. } = self.config;
        let steps = self.sequences.recent(snapshot, query)?;
        let own = latest_first(&self.sequences, &steps);
        let matches = self.matches(&own);
        let similar = matches
            .iter()
            .map(|(&index, found)| Entry { index, value: found.similarity * self.weights[index as usize] });
        let distance = if variant == Variant::Vsknn { f32::INFINITY } else { distance.unwrap_or(1.0) };
        let nearness: [f32; LONGEST] = std::array::from_fn(|steps| (-(steps as f32) / distance).exp2());
        let mut votes = Vec::new();
        for neighbour in Entry::best(similar.filter(|session| session.value > 0.0).collect(), neighbours) {
            let found = &matches[&neighbour.index];
            let weight = neighbour.value * if variant == Variant::Stan { 1.0 } else { found.lateness };
            let vote =
                |item: &Entry| Entry { value: weight * nearness[(item.value - found.step).abs() as usize], ..*item };
            votes.extend(self.sessions.row(neighbour.at()).iter().map(vote));
        }
        let mut votes = Entry::merged(votes);
        votes.retain(|vote| own.iter().all(|seen| seen.step.item.get() != vote.at()));
        votes.iter_mut().for_each(|vote| vote.value *= self.popularity[vote.at()].powf(-POPULARITY_DISCOUNT));
        // Votes become the chance of each new item, so that they compare with the chances of returning. Few are less sure.
        let total = votes.iter().map(|vote| vote.value).sum::<f32>() * (1.0 + 10.0 / votes.len() as f32);
        votes.iter_mut().for_each(|vote| vote.value *= FORESEEN / total);
        let liked = own.iter().filter(|seen| seen.step.amount > 0.0);
        votes.extend(
            liked.map(|seen| Entry::new(seen.step.item.get(), reminders * self.returns.chance(seen, own.len()))),
        );
        votes.retain(|vote| vote.value > 0.0);
        Ok(Entry::merged(votes))
    }

    fn popularity(&self) -> Option<&[f32]> {
        Some(&self.popularity)
    }
}
