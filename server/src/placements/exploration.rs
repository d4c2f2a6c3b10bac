//! Giving a place to an item that the model would not: evenly among new items, and by Thompson sampling after that.

use foldhash::HashMap;
use itertools::Itertools;
use kindred_feature_store::{ItemIx, ItemSet, Token};
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand_distr::{Beta, Distribution};

use super::caps::Caps;
use crate::host::prospects::{Category, Prospects, Tried};

/// The items with the highest upper bounds that are sampled, and the draws that estimate each one's chance of winning.
const CONTENDERS: usize = 16;
const DRAWS: usize = 64;
/// A new item is drawn from its whole category so many times, before those that are open are counted out.
const ATTEMPTS: usize = 64;

/// What is left of one category for the list.
#[derive(Default)]
struct Remaining {
    /// How many of its new items are open. `None` if that has to be counted.
    new: Option<usize>,
    contenders: Vec<Tried>,
    /// How many of its tried items have been considered as contenders.
    considered: usize,
}

/// Explores for one list, whose places it is asked about in order.
pub(super) struct Explorer<'a> {
    prospects: &'a Prospects,
    share: f32,
    /// The eligible items that are not in the list, without the new ones that a cap rules out.
    open: ItemSet,
    /// How many of the values that have reached their caps `open` reflects.
    full_values: usize,
    remaining: HashMap<Option<Token>, Remaining>,
}

/// Each item that Thompson sampling picks in some draw, with the share of draws in which it does.
fn winners(contenders: &[Tried], random: &mut Xoshiro256PlusPlus) -> Vec<(ItemIx, f32)> {
    let beliefs = contenders
        .iter()
        .filter_map(|tried| Some((tried.item, Beta::new(tried.taken, tried.passed).ok()?)))
        .collect_vec();
    let mut draw =
        |_| beliefs.iter().map(|(item, belief)| (*item, belief.sample(random))).max_by(|a, b| a.1.total_cmp(&b.1));
    let won = (0..DRAWS).filter_map(&mut draw).map(|(item, _)| item).sorted().dedup_with_count();
    won.map(|(wins, item)| (item, wins as f32 / DRAWS as f32)).collect()
}

/// Any of the `count` new items that are open, each with the same chance.
fn draw_new(category: &Category, open: &ItemSet, count: usize, random: &mut Xoshiro256PlusPlus) -> Option<ItemIx> {
    let is_open = |item: &&ItemIx| open.contains(**item);
    let drawn = (0..ATTEMPTS).find_map(|_| category.new.list.choose(random).filter(is_open));
    drawn.or_else(|| category.new.list.iter().filter(is_open).nth(random.random_range(0..count))).copied()
}

impl<'a> Explorer<'a> {
    pub fn new(prospects: &'a Prospects, share: f32, open: ItemSet) -> Self {
        Self { prospects, share, open, full_values: 0, remaining: HashMap::default() }
    }

    fn follow(&mut self, caps: &Caps<'_>) {
        for &(cap, value) in &caps.full()[self.full_values..] {
            if let Some(holders) = self.prospects.holders(cap, value) {
                holders.remove_from(&mut self.open);
                self.remaining.values_mut().for_each(|remaining| remaining.new = None);
            }
        }
        self.full_values = caps.full().len();
    }

    /// The item for the next place, and the chance that it was the one. `planned` is the model's, which keeps the
    /// place with a chance of `1 - share`, and whenever exploration has nothing else.
    pub fn choose(&mut self, planned: ItemIx, caps: &Caps<'_>, random: &mut Xoshiro256PlusPlus) -> (ItemIx, f32) {
        self.follow(caps);
        let Self { prospects, share, open, .. } = self;
        let Some((key, category)) = prospects.category_of(planned) else { return (planned, 1.0) };
        let remaining = self.remaining.entry(key).or_default();
        let new = *remaining.new.get_or_insert_with(|| category.new.count_in(open));
        let fits = |tried: &Tried| open.contains(tried.item) && caps.allow(tried.item);
        remaining.contenders.retain(fits);
        while remaining.contenders.len() < CONTENDERS
            && let Some(next) = category.tried.get(remaining.considered)
        {
            remaining.considered += 1;
            remaining.contenders.extend(Some(*next).filter(fits));
        }

        let winners = winners(&remaining.contenders, random);
        let methods = usize::from(new > 0) + usize::from(!winners.is_empty());
        let each = *share / methods.max(1) as f32;
        let explored = match random.random::<f32>() {
            lot if lot >= *share || methods == 0 => None,
            lot if lot < each && new > 0 => draw_new(category, open, new, random),
            _ => winners.choose_weighted(random, |(_, wins)| *wins).ok().map(|(item, _)| *item),
        };
        let item = explored.unwrap_or(planned);
        let is_new = open.contains(item) && category.new.list.binary_search(&item).is_ok();
        let as_planned = if item == planned { 1.0 - each * methods as f32 } else { 0.0 };
        let as_new = if is_new { each / new as f32 } else { 0.0 };
        let as_winner = winners.iter().find(|(winner, _)| *winner == item).map_or(0.0, |(_, wins)| each * wins);
        remaining.new = Some(new.saturating_sub(is_new.into()));
        open.remove(item);
        (item, (as_planned + as_new + as_winner).min(1.0))
    }
}
