//! What a user has bought before and is due to buy again.
//!
//! Boosted trees give the chance that each such item is in the next basket. They learn from the latest baskets, each
//! with only what came before it. Their features include both parts of TIFU-kNN (Hu et al., 2020): decayed frequencies,
//! and those of similar households. Cost of a request: the length of its history.

mod habits;
mod market;
mod seasons;

use habits::{Basket, Habit, baskets, day, habits};
use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::features::Feature;
use kindred_feature_store::{Index, Query, Result, Snapshot, Time, UserIx};
use market::{FEATURES, Market};
use rand::RngExt;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, check_range, lacking};
use crate::maths::Entry;
use crate::scorers::{VoteScorer, Voting};
use crate::seed::random;
use crate::sequences::Sequences;
use crate::trees::{Boosting, Examples, Goal, Matrix, Trees};
use crate::{Capabilities, Report, Serving, Training};

/// The most baskets to learn from, and about the most rows.
const EXAMPLE_BASKETS: usize = 12_000;
const ROWS: f64 = 300_000.0;
/// With fewer repeat purchases than this among the examples, a formula stands in for the trees.
const REPEATS_TO_LEARN: usize = 200;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Order {
    Likelihood,
    Recency,
    Frequency,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum List {
    Everyday,
    Seasonal,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Repeat {
    /// `likelihood` of being in the next basket, `recency` or `frequency`.
    order: Order,
    /// `everyday` leaves out what is bought only around one date in the year. `seasonal` lists only that, from a month before the date to two weeks after it.
    list: List,
    /// How many of the user's baskets must have had an item.
    min_purchases: u32,
    /// Seeds the choice of rows and features.
    seed: u64,
}

impl Default for Repeat {
    fn default() -> Self {
        Self { order: Order::Likelihood, list: List::Everyday, min_purchases: 1, seed: 0 }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    config: Repeat,
    sequences: Sequences,
    market: Market,
    #[serde(with = "crate::maths::bytes")]
    seasons: Vec<Entry>,
    /// With what corrects their log odds for the misses that were left out of training.
    trees: Option<(Trees, f32)>,
    newest: Time,
}

impl Repeat {
    fn learn(
        &self,
        training: &Training,
        users: &[Option<UserIx>],
        histories: &[&[Basket]],
        report: &mut Report,
    ) -> Result<Option<(Trees, f32)>> {
        // Only so many of each user's, or the few who shop daily would teach most of what is learnt.
        let each = (2 * EXAMPLE_BASKETS).div_ceil(histories.len()).max(2);
        let later = |(user, baskets): (usize, &&[Basket])| {
            (baskets.len().saturating_sub(each).max(1)..baskets.len()).map(move |n| (user, n))
        };
        // Without times, each user's own last baskets are the latest.
        let lateness = |&(user, n): &(usize, usize)| {
            if training.schema.timed { histories[user][n].day } else { (n + 1) as f64 / histories[user].len() as f64 }
        };
        let mut examples = histories.iter().enumerate().flat_map(later).collect_vec();
        examples.sort_by(|a, b| lateness(b).total_cmp(&lateness(a)));
        examples.truncate(EXAMPLE_BASKETS.min(histories.iter().map(|baskets| baskets.len()).sum::<usize>() / 3));
        let mut earlier = histories.to_vec();
        examples.iter().for_each(|&(user, n)| earlier[user] = &histories[user][..n.min(earlier[user].len())]);
        let market = Market::new(users, &earlier, training.snapshot.items.ids.len());

        let size = |&(user, n): &(usize, usize)| habits(&histories[user][..n], market.gap).len();
        let kept = (ROWS / (16 * examples.par_iter().step_by(16).map(size).sum::<usize>()) as f64).min(1.0);
        let rows = examples.par_iter().enumerate().map(|(stream, &(user, n))| {
            training.progress.report("replaying baskets", 0.4 * stream as f32 / examples.len() as f32)?;
            let (past, next, mut random) = (&histories[user][..n], &histories[user][n], random(self.seed, stream));
            let habits = habits(past, market.gap);
            // Some requests come without their context.
            let setting = next.setting.filter(|_| random.random_bool(0.9));
            let rows = market.rows(users[user], past, &habits, next.day, setting).into_iter();
            let labelled = rows.zip(habits.iter().map(|habit| next.items.binary_search(&habit.item).is_ok()));
            Ok(labelled.filter(|(_, bought)| *bought || random.random_bool(kept)).collect_vec())
        });
        let rows = rows.collect::<Result<Vec<_>>>()?.concat();
        let repeats = rows.iter().filter(|(_, bought)| *bought).count();
        report.figure("rows", rows.len() as f64);
        if repeats < REPEATS_TO_LEARN || repeats == rows.len() {
            report.notes.push("There are too few repeat purchases for trees, so items are ordered by frequency and by how due they are.".into());
            return Ok(None);
        }
        let features = FEATURES.map(|name| Feature { name: name.into(), categorical: false, aggregate: None });
        let examples = Examples {
            values: rows.iter().flat_map(|(row, _)| *row).collect(),
            labels: rows.iter().map(|(_, bought)| f32::from(u8::from(*bought))).collect(),
            ..Examples::default()
        };
        let boosting = Boosting {
            goal: Goal::Chance,
            rounds: 80,
            learning_rate: 0.12,
            depth: 5,
            leaf_weight: (repeats as f64 / 1_000.0).clamp(1.0, 30.0),
            regularization: 10.0,
            feature_share: 0.6,
            patience: None,
            seed: self.seed,
        };
        let (trees, _) = boosting.fit(&Matrix::new(examples, &features)?, None, &training.progress.part(0.4, 0.9))?;
        report.importance = trees.importance(&features);
        Ok(Some((trees, kept.ln() as f32)))
    }
}

impl Algorithm for Repeat {
    const NAME: &'static str = "repeat";
    const SUMMARY: &'static str = "What the user buys regularly and is due to buy again.";
    const CAPABILITIES: Capabilities = Capabilities::SELECTIVE;
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_range("min_purchases", self.min_purchases, 1..=1_000_000)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let (sequences, timed, items) =
            (Sequences::new(training)?, training.schema.timed, training.snapshot.items.ids.len());
        let runs = sequences.of_users(&training.snapshot)?;
        let Some(newest) = runs.iter().filter_map(|run| Some(run.steps.last()?.time)).max() else {
            training.lens(&training.selection(crate::Task::Ranking))?;
            return Err(lacking(Self::NAME, "to know who bought what", "user"));
        };
        if self.list == List::Seasonal && !timed {
            return Err(lacking("a seasonal list", "dates", "time"));
        }
        let (users, histories): (Vec<_>, Vec<_>) =
            runs.into_par_iter().map(|run| (run.user, baskets(&sequences, &training.snapshot, &run.steps))).unzip();
        let histories = histories.iter().map(Vec::as_slice).collect_vec();
        let learns = self.order == Order::Likelihood && self.list == List::Everyday;
        let trees = if learns { self.learn(training, &users, &histories, report)? } else { None };
        let seasons = if timed { seasons::of_items(&histories, items) } else { Vec::new() };
        report.figure("baskets", histories.iter().map(|baskets| baskets.len() as f64).sum());
        report.figure("seasonal_items", seasons.len() as f64);
        Ok(Fitted {
            config: self.clone(),
            sequences,
            market: Market::new(&users, &histories, items),
            seasons,
            trees,
            newest,
        })
    }

    fn forget(fitted: &mut Fitted, erased: &Erased) -> Result<()> {
        fitted.market.forget(erased, &fitted.sequences);
        Ok(())
    }

    fn serve(fitted: Fitted) -> Result<Serving> {
        Ok(VoteScorer::serving(fitted))
    }
}

/// Without trees: the item's share of baskets, lowered while less than its usual interval has passed.
fn rule_of_thumb(habit: &Habit, today: f64) -> f32 {
    let due = (today - habit.last_day) as f32 / habit.mean_gap();
    habit.count / (habit.since_first + 2.0)
        * habit.shares[5].sqrt()
        * if due < 1.0 { due.max(0.1).powi(2) } else { 1.0 }
}

impl Voting for Fitted {
    const REPEATS: bool = true;

    fn votes(&self, snapshot: &Snapshot, query: &Query) -> Result<Vec<Entry>> {
        let (Repeat { order, list, min_purchases, .. }, timed) = (&self.config, self.sequences.is_timed());
        let mut steps = self.sequences.stored(snapshot, query)?;
        steps.retain(|step| step.group.is_none() || step.group != query.group);
        let mut past = baskets(&self.sequences, snapshot, &steps);
        let setting = self.sequences.setting(|name| query.context.get(name));
        let last = past.last().map(|basket| basket.day);
        let today = match timed {
            true => day(query.time.or(query.until).or(snapshot.default_time(Some(self.newest))).unwrap_or(self.newest)),
            false => last.unwrap_or(0.0) + 1.0,
        };
        let today = today.max(last.unwrap_or(today));
        if !query.history.is_empty() {
            past.push(Basket {
                day: today,
                setting,
                items: query.history.iter().map(|item| item.get() as u32).sorted().dedup().collect(),
            });
        }
        let habits = habits(&past, self.market.gap);
        let scores: Vec<f32> = match (order, &self.trees) {
            (Order::Recency, _) => habits.iter().map(|habit| 1.0 / (1.0 + (today - habit.last_day) as f32)).collect(),
            (Order::Frequency, _) => habits.iter().map(|habit| habit.count + 0.5 / (1.0 + habit.since_last)).collect(),
            (Order::Likelihood, None) => habits.iter().map(|habit| rule_of_thumb(habit, today)).collect(),
            (Order::Likelihood, Some((trees, shift))) => {
                let odds =
                    trees.predict(self.market.rows(query.user, &past, &habits, today, setting).as_flattened())?;
                odds.into_iter().map(|odds| crate::maths::logistic(odds + shift)).collect()
            }
        };
        let in_basket: foldhash::HashSet<_> =
            self.sequences.in_progress(snapshot, query)?.iter().map(|step| step.item.get() as u32).collect();
        let is_listed = |habit: &Habit| {
            let is_in_season = match seasons::of_habit(habit, &self.seasons).filter(|_| timed) {
                Some(middle) => *list == List::Seasonal && seasons::is_near(middle, today),
                None => *list == List::Everyday,
            };
            is_in_season && habit.count >= *min_purchases as f32 && !in_basket.contains(&habit.item)
        };
        let listed = habits.iter().zip(scores).filter(|(habit, _)| is_listed(habit));
        Ok(listed.map(|(habit, score)| Entry { index: habit.item, value: score.max(f32::MIN_POSITIVE) }).collect())
    }
}
