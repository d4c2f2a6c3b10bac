//! One calibrated model for each outcome of showing an item, and a ranking by the sum of prediction x value.
//!
//! Each positive event type gets boosted trees for its chance and, if its events have values, for their mean. A chance
//! is calibrated on the latest showings, which its trees have not seen. Cost: showings x features x trees x outcomes.

mod estimator;

use std::sync::Arc;

use estimator::Estimator;
use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::features::{Direct, Entity, Fact, FeatureSet, LiveTallies, Plan, Span, Statistic, Survey};
use kindred_feature_store::{
    Candidate, Error, Index, ItemIx, ItemSet, Query, Result, Scored, Snapshot, Time, TopK, TypeIx,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, check_iterations, check_range};
use crate::exclusion::{derive_features, without_fields};
use crate::maths::logistic;
use crate::replay::{query_of, sweep};
use crate::trees::Goal;
use crate::{Capabilities, Explanation, Opinion, Report, Scorer, Serving, Task, Training, feedback};

/// The suffix of an outcome that is an event type's expected value, and not its chance.
pub const VALUE_SUFFIX: &str = ".value";

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Outcomes {
    /// The most trees for each outcome.
    iterations: usize,
    /// Above 0, growing stops when the latest showings no longer improve. 0 grows every tree.
    tolerance: f64,
    /// The depth of each tree.
    depth: usize,
    /// How many items are retrieved for the trees to order.
    candidates: usize,
    /// Fields such as `item.followers`, or features by name, that the trees may not read.
    exclude: Vec<String>,
    /// The most showings to learn from, the latest.
    rows: usize,
    /// Seeds the choice of features.
    seed: u64,
}

impl Default for Outcomes {
    fn default() -> Self {
        Self {
            iterations: 200,
            tolerance: 1e-4,
            depth: 4,
            candidates: 150,
            exclude: Vec::new(),
            rows: 400_000,
            seed: 0,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Outcome {
    name: String,
    /// What one is worth where a request does not say: its type's weight.
    weight: f32,
    log_odds: Estimator,
    /// The event's value, given that it happens.
    amount: Option<Estimator>,
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    features: FeatureSet,
    outcomes: Vec<Outcome>,
    candidates: usize,
}

/// A request, the items that it showed, and what came of them.
struct Showing {
    query: Query,
    items: Vec<ItemIx>,
    facts: Vec<Fact>,
}

/// From the log of replies, and from groups that have impressions among their events. In order of time.
fn showings(
    training: &Training,
    lens: &kindred_feature_store::features::Lens<'_>,
    facts: &[Fact],
) -> Vec<(Time, Showing)> {
    let logged = feedback::answered(training, facts).into_iter().map(|one| {
        let cut = one.cut();
        (
            cut,
            Showing {
                query: one.query(&training.snapshot),
                items: one.reply.items.iter().map(|shown| shown.item()).collect(),
                facts: one.facts,
            },
        )
    });
    // Without a group, what a user did with an item is set against its first impression.
    let key = |fact: &Fact| fact.event.group.ok_or((fact.event.user, fact.event.item));
    let mut stored =
        facts.iter().filter(|fact| fact.event.group.is_some() || fact.event.user.is_some()).copied().collect_vec();
    stored.sort_by_key(key);
    let stored =
        stored.chunk_by(|a, b| key(a) == key(b)).filter(|own| own.iter().any(|fact| fact.weight == 0.0)).map(|own| {
            (
                own[0].time(),
                Showing {
                    query: query_of(lens, &own[0]),
                    items: own.iter().filter_map(|fact| fact.event.item).unique().collect(),
                    facts: own.to_vec(),
                },
            )
        });
    logged.chain(stored).sorted_by_key(|(cut, _)| *cut).collect()
}

impl Algorithm for Outcomes {
    const NAME: &'static str = "outcomes";
    const SUMMARY: &'static str =
        "The chance of each outcome of showing an item, ranked by what those are worth to you.";
    const CAPABILITIES: Capabilities = Capabilities { predicts: false, ..Capabilities::TREES };
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_iterations(self.iterations, self.tolerance)?;
        check_range("depth", self.depth, 1..=12)?;
        check_range("candidates", self.candidates, 10..=10_000)?;
        check_range("rows", self.rows, 1_000..=20_000_000)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        training.progress.report("choosing features", 0.0)?;
        let training = &without_fields(training, &self.exclude)?;
        let (selection, snapshot) = (training.selection(Task::Ranking), &training.snapshot);
        let (lens, facts) = training.facts(&selection)?;
        let mut set = derive_features(&lens, &selection, &Survey::of(&lens, &facts), &self.exclude)?;
        // What only grows, a total or the date, soon leaves the range that a chance was calibrated on.
        set.aggregates.retain(|one| {
            let only_grows = one.span == Span::All
                && matches!(one.statistic, Statistic::Count | Statistic::Sum(_) | Statistic::SinceFirst);
            !only_grows || one.entity == Entity::Pair || snapshot.declared.aggregates.contains(&one.to_string())
        });
        set.direct.retain(|direct| !matches!(direct, Direct::Date | Direct::Horizon));
        let plan = Arc::new(Plan::new(set));
        let (mut showings, mut room) = (showings(training, &lens, &facts), self.rows);
        let kept = showings
            .iter()
            .rev()
            .take_while(|(_, showing)| room.checked_sub(showing.items.len()).map(|left| room = left).is_some())
            .count();
        showings.drain(..showings.len() - kept);
        // Some requests come without a time or a context, and their chances must be right too.
        showings.iter_mut().step_by(7).for_each(|(_, showing)| showing.query.time = None);
        showings.iter_mut().step_by(11).for_each(|(_, showing)| showing.query.context.clear());
        let values =
            sweep(&plan, training, &facts, &showings, &training.progress.part(0.0, 0.3), |tallies, _, showing| {
                Ok(tallies.reader(&showing.query)?.rows(&showing.items.iter().map(|&item| item.into()).collect_vec()))
            })?;
        let rows = showings.iter().zip(&values).flat_map(|((_, showing), values)| {
            values.chunks(plan.width()).zip(&showing.items).map(move |(row, item)| (row, item, showing))
        });
        let rows = rows.collect_vec();

        let (meanings, mut outcomes) = (training.schema.meanings(snapshot), Vec::new());
        for (kind, name) in snapshot.types.iter().filter(|(kind, _)| meanings[kind.get()].weight != 0.0) {
            let event = |item: &ItemIx, showing: &Showing, kind: TypeIx| {
                showing
                    .facts
                    .iter()
                    .rfind(|fact| fact.event.item == Some(*item) && fact.event.kind == Some(kind))
                    .map(|fact| fact.event.value as f32)
            };
            let happened = rows.iter().map(|(row, item, showing)| (*row, event(item, showing, kind))).collect_vec();
            if happened.iter().all(|(_, value)| value.is_none()) {
                continue;
            }
            let part = training.part(
                0.3 + 0.7 * kind.get() as f32 / meanings.len() as f32,
                0.3 + 0.7 * (kind.get() + 1) as f32 / meanings.len() as f32,
            );
            let chances =
                happened.iter().map(|(row, value)| (*row, f32::from(u8::from(value.is_some())))).collect_vec();
            let amounts = happened
                .iter()
                .filter_map(|(row, value)| Some((*row, value.filter(|value| !value.is_nan())?)))
                .collect_vec();
            report.figure(
                &format!("rate_of_{name}"),
                chances.iter().map(|(_, label)| f64::from(*label)).sum::<f64>() / chances.len() as f64,
            );
            outcomes.push(Outcome {
                name: name.into(),
                weight: meanings[kind.get()].weight,
                log_odds: self.estimator(Goal::Chance, &chances, &plan, &part)?,
                amount: (!amounts.is_empty())
                    .then(|| self.estimator(Goal::Mean, &amounts, &plan, &part))
                    .transpose()?,
            });
        }
        if outcomes.is_empty() {
            return Err(Error::Precondition(
                "outcomes needs impressions and what came of them: a `type` column with such as `shown` and `like`, or a placement's replies with events that echo their `request_id`".into(),
            ));
        }
        report.figure("rows", rows.len() as f64);
        report.notes.push(format!("Its outcomes are {}.", names(&outcomes).join(", ")));
        Ok(Fitted { features: plan.set.clone(), outcomes, candidates: self.candidates })
    }

    fn forget(fitted: &mut Fitted, erased: &Erased) -> Result<()> {
        fitted.features.forget(erased);
        Ok(())
    }

    fn serve(Fitted { features, outcomes, candidates }: Fitted) -> Result<Serving> {
        let tallies = LiveTallies::new(Plan::new(features));
        Ok(Serving::Scorer(Box::new(Appraiser { tallies, names: names(&outcomes), outcomes, candidates })))
    }
}

fn names(outcomes: &[Outcome]) -> Vec<String> {
    let own = |outcome: &Outcome| {
        [Some(outcome.name.clone()), outcome.amount.as_ref().map(|_| format!("{}{VALUE_SUFFIX}", outcome.name))]
    };
    outcomes.iter().flat_map(own).flatten().collect()
}

struct Appraiser {
    tallies: LiveTallies,
    outcomes: Vec<Outcome>,
    names: Vec<String>,
    candidates: usize,
}

struct Appraisal<'a> {
    model: &'a Appraiser,
    snapshot: &'a Arc<Snapshot>,
    query: &'a Query,
}

impl Appraisal<'_> {
    /// For each name: what it is worth, and each candidate's prediction.
    fn predictions(&self, candidates: &[Candidate<'_>]) -> Result<Vec<(f32, Vec<f32>)>> {
        let (rows, values) =
            (self.model.tallies.read(self.snapshot, self.query, |reader| reader.rows(candidates))?, &self.query.values);
        let mut predictions = Vec::new();
        for outcome in &self.model.outcomes {
            let chances = outcome.log_odds.predict(&rows, candidates.len())?.map(logistic).collect_vec();
            let amounts = outcome.amount.as_ref().map(|amount| amount.predict(&rows, candidates.len())).transpose()?;
            let expected =
                amounts.map(|amounts| amounts.zip(&chances).map(|(amount, chance)| amount * chance).collect());
            predictions.push((outcome.weight, chances));
            predictions.extend(expected.map(|expected| (0.0, expected)));
        }
        for ((worth, _), name) in predictions.iter_mut().zip(&self.model.names).filter(|_| !values.is_empty()) {
            *worth = values.get(name).copied().unwrap_or(0.0);
        }
        Ok(predictions)
    }
}

impl Opinion for Appraisal<'_> {
    fn score(&self, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        let predictions = self.predictions(candidates)?;
        Ok((0..candidates.len())
            .map(|n| predictions.iter().map(|(worth, predicted)| worth * predicted[n]).sum())
            .collect())
    }

    fn retrieve(&self, eligible: &ItemSet, k: usize) -> Result<Vec<Scored>> {
        let items = self
            .model
            .tallies
            .read(self.snapshot, self.query, |reader| reader.candidates(eligible, self.model.candidates.max(k), &[]))?;
        let scores = self.score(&items.iter().map(|&item| item.into()).collect_vec())?;
        Ok(TopK::of(k, items.into_iter().zip(scores)))
    }
}

impl Scorer for Appraiser {
    fn consider<'a>(&'a self, snapshot: &'a Arc<Snapshot>, query: &'a Query) -> Result<Box<dyn Opinion + 'a>> {
        Ok(Box::new(Appraisal { model: self, snapshot, query }))
    }

    /// Each outcome is a contribution, whose value is its prediction.
    fn explain(
        &self,
        snapshot: &Arc<Snapshot>,
        query: &Query,
        candidates: &[Candidate<'_>],
    ) -> Result<Vec<Explanation>> {
        let predictions = Appraisal { model: self, snapshot, query }.predictions(candidates)?;
        let explain = |n: usize| {
            let parts = || {
                self.names
                    .iter()
                    .zip(&predictions)
                    .map(|(name, (worth, predicted))| (&**name, predicted[n], f64::from(worth * predicted[n])))
            };
            Explanation::new(parts().map(|(.., effect)| effect).sum(), 0.0, parts())
        };
        Ok((0..candidates.len()).map(explain).collect())
    }

    fn outcomes(&self) -> &[String] {
        &self.names
    }

    fn features(&self) -> Option<&LiveTallies> {
        Some(&self.tallies)
    }
}
