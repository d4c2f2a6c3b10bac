//! A user's history as baskets, and what they say of each item in them.

use foldhash::HashMap;
use kindred_feature_store::{Duration, Index, Snapshot, Time, Token};

use crate::sequences::{Sequences, Step};

/// Half-lives: in typical gaps between baskets for time, and in baskets.
pub(super) const HALF_LIVES: [f32; 3] = [1.5, 6.0, 24.0];

#[derive(Debug, Clone)]
pub(super) struct Basket {
    /// Days since 1970 or, without times, the basket's place in its user's history.
    pub day: f64,
    /// See [`Sequences::setting`].
    pub setting: Option<Token>,
    /// Distinct.
    pub items: Vec<u32>,
}

pub(super) fn day(time: Time) -> f64 {
    Duration(time.0).days()
}

/// A basket is a group or, for events without one, what a user chose on one day.
pub(super) fn baskets(sequences: &Sequences, snapshot: &Snapshot, steps: &[Step]) -> Vec<Basket> {
    let timed = sequences.is_timed();
    let together = |a: &Step, b: &Step| {
        a.group == b.group && (a.group.is_some() || (timed && day(a.time).floor() == day(b.time).floor()))
    };
    let basket = |(place, steps): (usize, &[Step])| {
        let mut items: Vec<u32> =
            steps.iter().filter(|step| step.amount > 0.0).map(|step| step.item.get() as u32).collect();
        items.sort_unstable();
        items.dedup();
        let setting =
            sequences.setting(|name| Some(snapshot.contexts.get(name).at(steps[0].context.map(Index::get), Time::MAX)));
        (!items.is_empty()).then(|| Basket {
            setting,
            day: if timed { day(steps[0].time) } else { place as f64 },
            items,
        })
    };
    steps.chunk_by(together).enumerate().filter_map(basket).collect()
}

/// One user's purchases of one item.
#[derive(Debug, Clone, Default)]
pub(super) struct Habit {
    pub item: u32,
    pub count: f32,
    pub first_day: f64,
    pub last_day: f64,
    /// Baskets since the first and the last purchase.
    pub since_first: f32,
    pub since_last: f32,
    pub last_gap: f32,
    squared_gaps: f32,
    /// The decayed share of baskets that had it, for each half-life in time and then in baskets.
    pub shares: [f32; 6],
    /// The furthest that a purchase was from the first one's date in the year, in days.
    pub drift: f32,
}

impl Habit {
    /// NaN after one purchase.
    pub fn mean_gap(&self) -> f32 {
        (self.last_day - self.first_day) as f32 / (self.count - 1.0)
    }

    /// The gaps' standard deviation over their mean. NaN before three purchases.
    pub fn irregularity(&self) -> f32 {
        let variance = self.squared_gaps / (self.count - 1.0) - self.mean_gap().powi(2);
        if self.count < 3.0 { f32::NAN } else { variance.max(0.0).sqrt() / self.mean_gap() }
    }
}

/// In order of item. `gap` is the typical number of days between baskets.
pub(super) fn habits(baskets: &[Basket], gap: f32) -> Vec<Habit> {
    let Some(latest) = baskets.last() else { return Vec::new() };
    let (mut places, mut habits, mut totals) = (HashMap::<u32, usize>::default(), Vec::<Habit>::new(), [0.0; 6]);
    places.reserve(baskets.iter().map(|basket| basket.items.len()).sum::<usize>() / 2);
    for (n, Basket { day, items, .. }) in baskets.iter().enumerate() {
        let ages = [(latest.day - day) as f32 / gap, (baskets.len() - 1 - n) as f32];
        let weights: [f32; 6] = std::array::from_fn(|k| (-ages[k / 3] / HALF_LIVES[k % 3]).exp2());
        totals.iter_mut().zip(weights).for_each(|(total, weight)| *total += weight);
        for &item in items {
            let place = *places.entry(item).or_insert_with(|| {
                habits.push(Habit { item, first_day: *day, last_day: *day, since_first: ages[1], ..Habit::default() });
                habits.len() - 1
            });
            let habit = &mut habits[place];
            (habit.last_gap, habit.last_day, habit.since_last) = ((day - habit.last_day) as f32, *day, ages[1]);
            habit.count += 1.0;
            habit.squared_gaps += habit.last_gap.powi(2);
            habit.drift = habit.drift.max(super::seasons::apart(*day, habit.first_day).abs());
            habit.shares.iter_mut().zip(weights).for_each(|(share, weight)| *share += weight);
        }
    }
    for habit in &mut habits {
        // One imagined basket without the item keeps a newcomer's shares below certainty.
        habit.shares.iter_mut().zip(totals).for_each(|(share, total)| *share /= total + 1.0);
    }
    habits.sort_unstable_by_key(|habit| habit.item);
    habits
}
