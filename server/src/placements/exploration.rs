//! Giving a place to an item that the model would not: evenly among new items, and by Thompson sampling after that.

use itertools::Itertools;
use kindred_feature_store::ItemIx;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand_distr::{Beta, Distribution};

use crate::host::exposure::{Exposure, Record};

/// The items with the highest hopes that are sampled, and the draws that estimate each one's chance of winning.
const CONTENDERS: usize = 16;
const DRAWS: usize = 64;

/// The items that may have a place, in order.
#[derive(Default)]
pub(super) struct Prospects {
    new: Vec<ItemIx>,
    tried: Vec<(ItemIx, Record)>,
}

/// How often an item was taken and passed over, with one of each imagined.
fn counts(record: &Record) -> (f32, f32) {
    (1.0 + record.taken as f32, 1.0 + (record.looks - record.taken as f32).max(0.0))
}

impl Prospects {
    /// `fits` is the costlier test, and is put only to items that are new or tried.
    pub fn of(
        exposure: &Exposure,
        enough: u32,
        open: impl Iterator<Item = ItemIx>,
        fits: impl Fn(ItemIx) -> bool,
    ) -> Self {
        let mut prospects = Self::default();
        for (item, record) in open.map(|item| (item, exposure.record(item))) {
            match (record.impressions >= enough, record.events >= enough) {
                (true, _) if fits(item) => prospects.tried.push((item, record)),
                (false, false) if fits(item) => prospects.new.push(item),
                _ => {}
            }
        }
        prospects
    }

    /// Each item that Thompson sampling picks in some draw, with the share of draws in which it does.
    fn winners(&self, random: &mut Xoshiro256PlusPlus) -> Vec<(ItemIx, f32)> {
        let hope = |(_, record): &&(ItemIx, Record)| {
            let (taken, passed) = counts(record);
            (taken + 2.0 * taken.sqrt()) / (taken + passed)
        };
        let contenders = self.tried.iter().k_largest_by(CONTENDERS, |a, b| hope(a).total_cmp(&hope(b)));
        let beliefs = contenders
            .filter_map(|(item, record)| Some((*item, Beta::new(counts(record).0, counts(record).1).ok()?)))
            .collect_vec();
        let mut draw =
            |_| beliefs.iter().map(|(item, belief)| (*item, belief.sample(random))).max_by(|a, b| a.1.total_cmp(&b.1));
        let won = (0..DRAWS).filter_map(&mut draw).map(|(item, _)| item).sorted().dedup_with_count();
        won.map(|(wins, item)| (item, wins as f32 / DRAWS as f32)).collect()
    }

    /// The item for the place, and the chance that it was the one. `planned` is the model's, which keeps the place
    /// with a chance of `1 - share`, and whenever exploration has nothing else.
    pub fn choose(&self, planned: ItemIx, share: f32, random: &mut Xoshiro256PlusPlus) -> (ItemIx, f32) {
        let winners = self.winners(random);
        let methods = usize::from(!self.new.is_empty()) + usize::from(!winners.is_empty());
        let each = share / methods.max(1) as f32;
        let explored = match random.random::<f32>() {
            lot if lot >= share || methods == 0 => None,
            lot if lot < each && !self.new.is_empty() => self.new.choose(random).copied(),
            _ => winners.choose_weighted(random, |(_, wins)| *wins).ok().map(|(item, _)| *item),
        };
        let item = explored.unwrap_or(planned);
        let as_planned = if item == planned { 1.0 - each * methods as f32 } else { 0.0 };
        let as_new = if self.new.binary_search(&item).is_ok() { each / self.new.len() as f32 } else { 0.0 };
        let as_winner = winners.iter().find(|(winner, _)| *winner == item).map_or(0.0, |(_, wins)| each * wins);
        (item, (as_planned + as_new + as_winner).min(1.0))
    }
}
