//! Each item's share of all positive weight, with older events decayed.
//!
//! Fitting only picks the half-life. The counts come from the feature store, so they follow every write.

use std::sync::Arc;

use kindred_feature_store::Erased;
use kindred_feature_store::features::{
    Aggregate, Entity, Fact, FeatureSet, Lens, LiveTallies, Plan, Span, Statistic, Survey,
};
use kindred_feature_store::{Candidate, Duration, Index, ItemIx, ItemSet, Query, Result, Scored, Snapshot, TopK};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::Algorithm;
use crate::{Capabilities, Opinion, Report, Scorer, Serving, Task, Training};

/// The half-lives that are tried, as shares of the history's span.
const HALF_LIVES: [f64; 6] = [8.0, 1.0 / 2.0, 1.0 / 8.0, 1.0 / 25.0, 1.0 / 80.0, 1.0 / 250.0];

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Popular {
    /// The age at which an event counts half, such as `30d`. By default, the one that best predicts the latest events.
    half_life: Option<Duration>,
    /// Has no effect: nothing here is random.
    seed: u64,
}

impl Algorithm for Popular {
    const NAME: &'static str = "popular";
    const SUMMARY: &'static str = "What everyone has chosen lately.";
    const CAPABILITIES: Capabilities = Capabilities::RANKS;
    type Fitted = FeatureSet;

    fn fit(&self, training: &Training, report: &mut Report) -> Result<FeatureSet> {
        let selection = training.selection(Task::Ranking);
        let lens = Lens::new(&training.snapshot, &training.schema, &selection)?;
        // As the fallback, this must also fit a dataset in which nothing has been chosen yet.
        let has_nothing_to_rank = training.snapshot.items.ids.is_empty() && !training.snapshot.history.is_empty();
        let facts = if has_nothing_to_rank { training.facts(&selection)?.1 } else { lens.facts() };
        let survey = Survey::of(&lens, &facts);
        let half_life =
            self.half_life.unwrap_or_else(|| best_half_life(&facts, &survey, training.snapshot.items.ids.len()));
        report.figure("events", facts.len() as f64);
        report.notes.push(format!("An event counts half after {half_life}."));
        let share = Aggregate::new(Entity::Item, Statistic::Share, Span::HalfLife(half_life), &[]);
        Ok(FeatureSet {
            aggregates: vec![share.clone()],
            sources: vec![share],
            ..FeatureSet::bare(&lens, &selection, &survey)
        })
    }

    fn forget(set: &mut FeatureSet, erased: &Erased) -> Result<()> {
        set.forget(erased);
        Ok(())
    }

    fn serve(set: FeatureSet) -> Result<Serving> {
        Ok(Serving::Scorer(Box::new(Popularity(LiveTallies::new(Plan::new(set))))))
    }
}

/// The half-life whose top items take the most of the last twentieth of the events. Ties go to the longer.
fn best_half_life(facts: &[Fact], survey: &Survey, items: usize) -> Duration {
    let (earlier, latest) = facts.split_at(facts.len() - facts.len() / 20);
    let totals = |facts: &[Fact], half_life: Duration| {
        let (mut totals, clock) = (vec![0.0; items], facts.last().map(Fact::time).unwrap_or_default());
        for (item, fact) in facts.iter().filter_map(|fact| Some((fact.event.item?, fact))) {
            totals[item.get()] += fact.strength.max(0.0) * ((fact.time() - clock).0 as f32 / half_life.0 as f32).exp2();
        }
        totals
    };
    let taken = totals(latest, Duration(i64::MAX));
    let half_lives = HALF_LIVES.map(|share| survey.part(share));
    let gain = |&half_life: &Duration| -> f32 {
        let best = TopK::of(50, (0..items).map(ItemIx::new).zip(totals(earlier, half_life)));
        best.iter().zip(2u8..).map(|(scored, rank)| taken[scored.item.get()] / f32::from(rank).log2()).sum()
    };
    let gains: Vec<f32> = half_lives.par_iter().map(gain).collect();
    half_lives[(0..gains.len()).rev().max_by(|&a, &b| gains[a].total_cmp(&gains[b])).unwrap_or(0)]
}

struct Popularity(LiveTallies);

impl Scorer for Popularity {
    fn consider<'a>(&'a self, snapshot: &'a Arc<Snapshot>, query: &'a Query) -> Result<Box<dyn Opinion + 'a>> {
        Ok(Box::new(Shares { tallies: &self.0, snapshot, query }))
    }

    fn features(&self) -> Option<&LiveTallies> {
        Some(&self.0)
    }
}

struct Shares<'a> {
    tallies: &'a LiveTallies,
    snapshot: &'a Arc<Snapshot>,
    query: &'a Query,
}

impl Opinion for Shares<'_> {
    fn score(&self, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        // `max` turns the missing share of a dataset without events into zero.
        self.tallies.read(self.snapshot, self.query, |reader| {
            reader.rows(candidates).into_iter().map(|share| share.max(0.0)).collect()
        })
    }

    fn retrieve(&self, eligible: &ItemSet, k: usize) -> Result<Vec<Scored>> {
        let items = self.tallies.read(self.snapshot, self.query, |reader| reader.candidates(eligible, k, &[]))?;
        let scores = self.score(&items.iter().map(|&item| item.into()).collect::<Vec<_>>())?;
        Ok(TopK::of(k, items.into_iter().zip(scores)))
    }
}
