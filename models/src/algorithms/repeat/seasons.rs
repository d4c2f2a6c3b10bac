//! Items that are bought only around one date in the year.

use itertools::Itertools;
use rayon::prelude::*;

use super::habits::{Basket, Habit};
use crate::maths::Entry;

const YEAR: f64 = 365.2425;
/// A season reaches this many days to either side of its middle.
const REACH: f32 = 15.0;
/// A season is offered this many days before it begins.
const NOTICE: f32 = 14.0;
/// The share of an item's purchases that its season must hold.
const SHARE: f32 = 0.8;
/// The log of how much likelier a season must be than chance.
const EVIDENCE: f32 = 12.0;

/// How many days `day` is after the nearest anniversary of `date`.
pub(super) fn apart(day: f64, date: f64) -> f32 {
    ((day - date) - YEAR * ((day - date) / YEAR).round()) as f32
}

/// The middle of each seasonal item's season, as a day of the year, in order of item.
pub(super) fn of_items(histories: &[&[Basket]], items: usize) -> Vec<Entry> {
    let (mut days, mut volume, mut newest) = (vec![Vec::new(); items], [0.0f32; 366], f64::MIN);
    for Basket { day, items, .. } in histories.iter().copied().flatten() {
        items.iter().for_each(|&item| days[item as usize].push(*day as f32));
        volume[day.rem_euclid(YEAR) as usize] += items.len() as f32;
        newest = newest.max(*day);
    }
    let share_of_volume = |middle: f64| {
        let within = (0..).zip(volume).filter(|(day, _)| apart(f64::from(*day), middle).abs() <= REACH);
        within.map(|(_, count)| count).sum::<f32>() / volume.iter().sum::<f32>()
    };
    let season = |(item, days): (usize, &Vec<f32>)| {
        // Most purchases lie in the season, so their mean direction around the year points to it.
        let angles = days.iter().map(|day| (f64::from(*day) * std::f64::consts::TAU / YEAR).sin_cos());
        let (sine, cosine) = angles.fold((0.0, 0.0), |sum, angle| (sum.0 + angle.0, sum.1 + angle.1));
        let middle = (f64::atan2(sine, cosine) * YEAR / std::f64::consts::TAU).rem_euclid(YEAR);
        let inside =
            days.iter().map(|day| f64::from(*day)).filter(|day| apart(*day, middle).abs() <= REACH).collect_vec();
        let (share, (first, last)) = (inside.len() as f32 / days.len() as f32, inside.iter().minmax().into_option()?);
        // An item that was launched lately is also bought within a few weeks only.
        let is_proven = last - first > YEAR / 2.0 || newest - last > f64::from(REACH + NOTICE);
        let is_seasonal =
            share >= SHARE && is_proven && inside.len() as f32 * (share / share_of_volume(middle)).ln() >= EVIDENCE;
        is_seasonal.then(|| Entry::new(item, middle as f32))
    };
    days.par_iter().enumerate().filter_map(season).collect()
}

/// The middle of the item's season: everyone's, or else this user's own, if it is bought at one date in several years.
pub(super) fn of_habit(habit: &Habit, seasons: &[Entry]) -> Option<f64> {
    let is_yearly = habit.last_day - habit.first_day > YEAR / 2.0 && habit.drift <= REACH;
    Entry::find(seasons, habit.item as usize).map(f64::from).or(is_yearly.then_some(habit.last_day))
}

pub(super) fn is_near(middle: f64, today: f64) -> bool {
    (-REACH - NOTICE..=REACH).contains(&apart(today, middle))
}
