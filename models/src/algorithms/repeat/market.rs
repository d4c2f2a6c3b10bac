//! What everyone's baskets say about items, and the features that this and a user's habits give.

use itertools::Itertools;
use kindred_feature_store::{Erased, Record};
use kindred_feature_store::{Index, Token, UserIx};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::habits::{Basket, Habit, habits};
use crate::maths::neighbours::{Similarity, Space};
use crate::maths::{Entry, Sparse, clear};
use crate::sequences::Sequences;

/// The most households that are compared, the most recently active, and the items that stand for each.
const HOUSEHOLDS: usize = 20_000;
const STAPLES: usize = 100;
const NEIGHBOURS: usize = 50;
/// A context with so many baskets keeps so many items.
const SETTING_BASKETS: usize = 10;
const SETTING_ITEMS: usize = 500;

pub(super) const FEATURES: [&str; 28] = [
    "share_by_time_short",
    "share_by_time",
    "share_by_time_long",
    "share_by_basket_short",
    "share_by_basket",
    "share_by_basket_long",
    "purchases",
    "share_since_first",
    "days_since_last",
    "baskets_since_last",
    "mean_interval",
    "last_interval",
    "irregularity",
    "due",
    "due_for_everyone",
    "item_repurchase_rate",
    "item_interval",
    "item_popularity",
    "item_trend",
    "similar_households",
    "user_baskets",
    "user_basket_size",
    "user_repeat_rate",
    "days_since_basket",
    "user_days_between_baskets",
    "share_in_context",
    "user_share_of_context",
    "item_lift_in_context",
];

#[derive(Debug, Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct ItemFigures {
    /// How often a basket has the item, among the later baskets of those who have bought it.
    repurchase_rate: f32,
    interval: f32,
    /// Its decayed share of all baskets, and how a shorter memory compares with that.
    popularity: f32,
    trend: f32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Market {
    /// The typical number of days between a user's baskets.
    pub gap: f32,
    #[serde(with = "crate::maths::bytes")]
    items: Vec<ItemFigures>,
    households: Vec<Option<UserIx>>,
    staples: Sparse,
    space: Space,
    /// In order, each with a row of its commonest items' shares of its baskets.
    settings: Vec<Token>,
    by_setting: Sparse,
}

/// A household as TIFU-kNN sees it: the decayed frequencies of its items.
fn staples(habits: &[Habit]) -> Vec<Entry> {
    Entry::best(habits.iter().map(|habit| Entry { index: habit.item, value: habit.shares[5] }).collect(), STAPLES)
}

impl Market {
    pub fn new(users: &[Option<UserIx>], histories: &[&[Basket]], items: usize) -> Self {
        let gaps = histories.iter().flat_map(|baskets| baskets.windows(2).map(|pair| pair[1].day - pair[0].day));
        let (count, sum) = gaps.fold((0.0, 0.0), |(count, sum), gap| (count + 1.0, sum + gap));
        let gap = if sum > 0.0 { (sum / count) as f32 } else { 1.0 };
        let all: Vec<Vec<Habit>> = histories.par_iter().map(|baskets| habits(baskets, gap)).collect();

        let (mut repeats, mut chances, mut days) = (vec![0.0; items], vec![0.0; items], vec![0.0; items]);
        for habit in all.iter().flatten() {
            repeats[habit.item as usize] += habit.count - 1.0;
            chances[habit.item as usize] += habit.since_first;
            days[habit.item as usize] += (habit.last_day - habit.first_day) as f32;
        }
        let baskets = || histories.iter().copied().flatten();
        let newest = baskets().map(|basket| basket.day).fold(f64::MIN, f64::max);
        let [short, long] = [1.0, 8.0].map(|half_life| {
            let (mut shares, mut total) = (vec![0.0; items], 0.0);
            for basket in baskets() {
                let weight = ((basket.day - newest) as f32 / gap / half_life).exp2();
                basket.items.iter().for_each(|&item| shares[item as usize] += weight);
                total += weight;
            }
            shares.into_iter().map(|share| (share + 0.5) / (total + 1.0)).collect_vec()
        });
        let usual_rate = repeats.iter().sum::<f32>() / chances.iter().sum::<f32>().max(1.0);
        let figures = |n: usize| ItemFigures {
            repurchase_rate: (repeats[n] + 100.0 * usual_rate) / (chances[n] + 100.0),
            interval: days[n] / repeats[n],
            popularity: long[n],
            trend: short[n] / long[n],
        };

        let active = (0..histories.len()).filter_map(|n| Some((n, histories[n].last()?.day)));
        let kept = active
            .k_largest_by(HOUSEHOLDS, |a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)))
            .map(|(n, _)| n)
            .collect_vec();
        let staples =
            Sparse::from_rows(items, kept.par_iter().map(|&n| Entry::merged(staples(&all[n]))).collect::<Vec<_>>());
        let (households, space) =
            (kept.iter().map(|&n| users[n]).collect(), Space::new(staples.transpose(), Similarity::Cosine).0);
        let placed = baskets().filter_map(|basket| Some((basket.setting?, basket))).into_group_map().into_iter();
        let placed =
            placed.filter(|(_, own)| own.len() >= SETTING_BASKETS).sorted_by_key(|(setting, _)| *setting).collect_vec();
        let commonest = |(setting, own): &(Token, Vec<&Basket>)| {
            let all = own
                .iter()
                .flat_map(|basket| &basket.items)
                .map(|&index| Entry { index, value: 1.0 / (own.len() + 5) as f32 });
            (*setting, Entry::merged(Entry::best(Entry::merged(all.collect()), SETTING_ITEMS)))
        };
        let (settings, rows): (_, Vec<_>) = placed.par_iter().map(commonest).unzip();
        let by_setting = Sparse::from_rows(items, rows);
        Self { gap, items: (0..items).map(figures).collect(), households, staples, space, settings, by_setting }
    }

    pub fn forget(&mut self, erased: &Erased, sequences: &Sequences) {
        let is_erased =
            |user: &Option<UserIx>| user.is_some_and(|user| erased.users.binary_search(&user.get()).is_ok());
        let households = self.households.iter().positions(is_erased).collect_vec();
        self.staples.clear(&households, &erased.items);
        self.space.forget(&households);
        clear(&mut self.items, &erased.items);
        let setting = |context: Record| sequences.setting(|name| context.get(name));
        let remaining = erased.remaining_contexts().filter_map(setting).collect();
        self.by_setting.clear(&Erased::blank_tokens(&mut self.settings, &remaining), &erased.items);
    }

    /// For each habit, the item's mean frequency in the most similar other households.
    fn similar_households(&self, user: Option<UserIx>, habits: &[Habit]) -> Vec<f32> {
        let mut own = staples(habits);
        own.retain(|staple| staple.at() < self.items.len());
        let mut nearest = self.space.nearest(&own, NEIGHBOURS + 1, 0.0, &mut vec![0.0; self.space.len()]);
        nearest.retain(|other| self.households[other.at()].map(Index::get) != user.map(Index::get));
        let (mut shares, total) = (vec![0.0; habits.len()], nearest.iter().map(|other| other.value).sum::<f32>());
        let places: foldhash::HashMap<u32, usize> = habits.iter().map(|habit| habit.item).zip(0..).collect();
        for other in nearest {
            for staple in self.staples.row(other.at()) {
                if let Some(&place) = places.get(&staple.index) {
                    shares[place] += staple.value * other.value / total;
                }
            }
        }
        shares
    }

    /// The [`FEATURES`] of each habit, for a basket on the day `today` in a `setting`.
    pub fn rows(
        &self,
        user: Option<UserIx>,
        baskets: &[Basket],
        habits: &[Habit],
        today: f64,
        setting: Option<Token>,
    ) -> Vec<[f32; FEATURES.len()]> {
        let Some((first, last)) = baskets.first().zip(baskets.last()) else { return Vec::new() };
        let (count, purchases) = (baskets.len() as f32, habits.iter().map(|habit| habit.count).sum::<f32>());
        let unknown =
            ItemFigures { repurchase_rate: f32::NAN, interval: f32::NAN, popularity: f32::NAN, trend: f32::NAN };
        let alike =
            baskets.iter().filter(|basket| setting.is_some() && basket.setting == setting).cloned().collect_vec();
        let here = super::habits(&alike, self.gap)
            .iter()
            .map(|habit| Entry { index: habit.item, value: habit.shares[5] })
            .collect_vec();
        let everyone =
            setting.and_then(|setting| self.settings.binary_search(&setting).ok()).map(|row| self.by_setting.row(row));
        let if_placed = |value: f32| if setting.is_some() { value } else { f32::NAN };
        let row = |(habit, similar): (&Habit, f32)| {
            let (item, waited) =
                (self.items.get(habit.item as usize).unwrap_or(&unknown), (today - habit.last_day) as f32);
            let [a, b, c, d, e, f] = habit.shares;
            let mut row = [
                a,
                b,
                c,
                d,
                e,
                f,
                habit.count,
                habit.count / (habit.since_first + 2.0),
                waited,
                habit.since_last,
                habit.mean_gap(),
                if habit.count > 1.0 { habit.last_gap } else { f32::NAN },
                habit.irregularity(),
                waited / habit.mean_gap(),
                waited / item.interval,
                item.repurchase_rate,
                item.interval,
                item.popularity,
                item.trend,
                similar,
                count,
                purchases / count,
                1.0 - habits.len() as f32 / purchases,
                (today - last.day) as f32,
                (last.day - first.day) as f32 / (count - 1.0),
                if_placed(Entry::find(&here, habit.item as usize).unwrap_or(0.0)),
                if_placed(alike.len() as f32 / count),
                everyone.map_or(f32::NAN, |shares| {
                    Entry::find(shares, habit.item as usize).unwrap_or(0.0) / item.popularity
                }),
            ];
            row.iter_mut().for_each(|value| *value = if value.is_finite() { *value } else { f32::NAN });
            row
        };
        habits.iter().zip(self.similar_households(user, habits)).map(row).collect()
    }
}
