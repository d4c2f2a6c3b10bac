//! Which past requests the ranker learns from, and what each is allowed to know.

use itertools::Itertools;
use kindred_feature_store::features::{Fact, Lens};
use kindred_feature_store::schema::{GroupKind, Scope};
use kindred_feature_store::{Duration, Time};
use rand::RngExt;
use rand::seq::{IteratorRandom, SliceRandom};
use rayon::prelude::*;

use crate::replay::{Occasion, Occasions, favour_recent};
use crate::seed::{Random, random};

/// The share of requests, the latest, that decides when to stop growing trees.
const LATER_SHARE: f64 = 0.15;
/// The share of requests that see history right up to their own moment, as live ones do.
const FRESH_SHARE: f64 = 0.3;
/// The share of requests from which each thing that a request may lack is hidden.
const HIDDEN_SHARE: f64 = 0.04;
const CART_SHARE: f64 = 0.1;
/// How many of a user's next loose events answer one request.
const LOOSE_ANSWERS: usize = 15;

pub(super) struct Request {
    pub occasion: Occasion,
    /// The labels come from before this.
    pub end: Time,
    pub is_later: bool,
    pub altered: bool,
    pub random: Random,
}

pub(super) struct Sampling {
    pub wanted: usize,
    pub horizon: Duration,
    /// The share of requests, the earliest, that is passed over.
    pub skipped: f64,
    /// Whether no cut may come before the first request, so that sources can be fitted to all that precedes it.
    pub keeps_clear: bool,
    pub seed: u64,
}

impl Sampling {
    /// Requests in which something was chosen, each with its cut, in order of cut.
    pub fn requests(&self, lens: &Lens<'_>, occasions: &Occasions<'_>) -> Vec<(Time, Request)> {
        let mut openings = occasions.openings();
        openings.drain(..(openings.len() as f64 * self.skipped) as usize);
        let chosen = favour_recent(openings.len(), self.wanted, self.wanted as f64 / 2.0, &mut random(self.seed, 0));
        let Some(&first_later) = chosen.get((chosen.len() as f64 * (1.0 - LATER_SHARE)) as usize) else {
            return Vec::new();
        };
        let split = openings[first_later].time();
        let request = |&n: &usize| self.request(lens, occasions, openings[n], split, random(self.seed, n + 1));
        let requests: Vec<_> = chosen.par_iter().filter_map(request).collect();
        let earliest = if self.keeps_clear { openings[chosen[0]].time() } else { Time::MIN };
        requests
            .into_iter()
            .map(|(cut, request): (Time, _)| (cut.max(earliest), request))
            .sorted_by_key(|(cut, _)| *cut)
            .collect()
    }

    fn request(
        &self,
        lens: &Lens<'_>,
        occasions: &Occasions<'_>,
        opening: &Fact,
        split: Time,
        mut random: Random,
    ) -> Option<(Time, Request)> {
        let (began, is_later) = (opening.time(), opening.time() >= split);
        // A user's loose events are already answered over the horizon, from the first of them on.
        let is_loose = opening.event.group.is_none() && opening.event.user.is_some();
        let lag = if is_loose || random.random_bool(FRESH_SHARE) { 0.0 } else { random.random() };
        let end =
            if is_loose { began + self.horizon } else { Time::MAX }.min(if is_later { lens.end() } else { split });
        let mut occasion = occasions.occasion(opening, end, LOOSE_ANSWERS, |clicks| random.random_range(1..clicks));
        occasion.chosen().next()?;
        let altered = alter(lens, &mut occasion, is_loose, &mut random);
        Some((began - self.horizon.times(lag), Request { occasion, end, is_later, altered, random }))
    }
}

/// Now and then makes the request one of the barer kinds that serving meets. Returns whether it did.
fn alter(lens: &Lens<'_>, occasion: &mut Occasion, is_loose: bool, random: &mut Random) -> bool {
    let query = &mut occasion.query;
    let mut altered = false;
    let mut sometimes = |applies: bool, share: f64, random: &mut Random| {
        let happens = applies && random.random_bool(share);
        altered |= happens;
        happens
    };
    if sometimes(query.user.is_some(), HIDDEN_SHARE, random) {
        let has_attributes = lens.schema.usable(Scope::User).next().is_some();
        query.hide_history = true;
        query.user = query.user.filter(|_| has_attributes && random.random_bool(0.5));
    }
    if sometimes(!query.context.is_empty(), HIDDEN_SHARE, random) {
        let hidden = query.context.keys().choose(random).cloned().filter(|_| random.random_bool(0.5));
        query.context.retain(|name, _| hidden.as_ref().is_some_and(|hidden| hidden != name));
    }
    // "What next for this user?" often comes without a time.
    if sometimes(query.time.is_some(), if is_loose { 0.5 } else { HIDDEN_SHARE }, random) {
        query.time = None;
    }
    let is_basket =
        occasion.group.is_some() && lens.schema.group == Some(GroupKind::Basket) && occasion.gains.len() > 1;
    if sometimes(is_basket, if query.user.is_some() { CART_SHARE } else { 0.9 }, random) {
        occasion.gains.shuffle(random);
        let part = occasion.gains.drain(..random.random_range(1..occasion.gains.len()));
        query.cart = part.map(|(item, _)| item).collect();
        occasion.gains.sort_by_key(|(item, _)| *item);
    }
    altered
}
