//! Sets of items that are worth offering together.

use itertools::Itertools;
use kindred_feature_store::{Index, ItemIx};
use rayon::prelude::*;

use super::rules::Baskets;
use crate::Bundle;
use crate::maths::{Entry, Sparse};

const BUNDLES: usize = 5_000;
const LARGEST: usize = 4;
/// An item joins a bundle if this share of the bundle's baskets has it, and that is twice its usual share.
const CONFIDENCE: f32 = 0.4;

/// Grows the strongest pairs of `rules` while another item usually comes with them. Best first.
pub(super) fn find(
    baskets: &Baskets<'_>,
    rules: &Sparse,
    support: u32,
    may_pair: impl Fn(usize, usize) -> bool + Sync,
) -> Vec<Bundle> {
    let (holders, total) = (baskets.rows.transpose(), baskets.rows.rows() as f32);
    let share = |item: usize| holders.row(item).len() as f32 / total;
    let households = |held: &[usize]| held.iter().map(|&basket| baskets.households[basket]).dedup().count() as u32;
    let has = |basket: usize, item: usize| Entry::find(baskets.rows.row(basket), item).is_some();
    let pairs = rules
        .iter()
        .enumerate()
        .flat_map(|(a, row)| row.iter().map(move |b| (a.min(b.at()), a.max(b.at()), b.value * share(a))));
    let pairs =
        pairs.k_largest_by(2 * BUNDLES, |a, b| a.2.total_cmp(&b.2)).map(|(a, b, _)| (a, b)).unique().collect_vec();
    let grow = |&(a, b): &(usize, usize)| {
        let (rarer, other) = if share(a) < share(b) { (a, b) } else { (b, a) };
        let mut held =
            holders.row(rarer).iter().map(|basket| basket.at()).filter(|&basket| has(basket, other)).collect_vec();
        let mut items = vec![a, b];
        while items.len() < LARGEST {
            let offered = items.iter().flat_map(|&item| rules.row(item)).map(|rule| rule.at()).unique();
            let fitting = offered.filter(|&next| items.iter().all(|&item| item != next && may_pair(item, next)));
            let with = |next| (next, held.iter().copied().filter(|&basket| has(basket, next)).collect_vec());
            let is_usual = |(next, rest): &(usize, Vec<usize>)| {
                rest.len() as f32 >= CONFIDENCE.max(2.0 * share(*next)) * held.len() as f32
                    && households(rest) >= 2 * support
            };
            let Some((next, rest)) = fitting.map(with).filter(is_usual).max_by_key(|(_, rest)| rest.len()) else {
                break;
            };
            items.push(next);
            held = rest;
        }
        let lift = items.iter().fold(held.len() as f32 / total, |lift, &item| lift / share(item));
        Bundle {
            items: items.into_iter().sorted().map(ItemIx::new).collect(),
            baskets: held.len() as u32,
            households: households(&held),
            lift,
        }
    };
    let worth = |bundle: &Bundle| bundle.households as f32 * bundle.lift.ln();
    let grown: Vec<Bundle> = pairs.par_iter().map(grow).collect();
    let distinct = grown.into_iter().unique_by(|bundle| bundle.items.clone());
    distinct.sorted_by(|a, b| worth(b).total_cmp(&worth(a))).take(BUNDLES).collect()
}
