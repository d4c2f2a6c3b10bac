//! Making one list, place by place, under a placement's policy.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Column, Error, Index, ItemIx, ItemSet, Query, Result, Scored, Snapshot, Time};
use kindred_models::Opinion;
use kindred_proto::v1::boost::By;
use kindred_proto::v1::{Origin, Policy};
use rand::rngs::Xoshiro256PlusPlus;

use super::Arm;
use super::caps::Caps;
use super::exploration::Explorer;
use super::likeness::{Appetite, Comparer, Signature};
use super::supply::Supply;
use crate::host::prospects::{Criteria, Prospects};
use crate::host::{Hosted, Served};

/// A policy that reorders considers this many times `k` items, and at least so many.
const POOL: (usize, usize) = (4, 50);
/// Diversity and exploration shape this many places of a page, and diversity chooses among as many items.
const SHAPED: usize = 100;
const ENOUGH: u32 = 100;

/// One request to one arm.
pub struct Occasion<'a> {
    pub hosted: &'a Hosted,
    pub snapshot: &'a Arc<Snapshot>,
    pub query: &'a Query,
    /// The id of the user, or else of the group.
    pub viewer: &'a str,
    /// Gives the items that pass a filter for this request. `None` is all.
    pub filter: &'a dyn Fn(&str) -> Result<Option<Arc<ItemSet>>>,
    pub k: usize,
    /// The number of items on earlier pages.
    pub offset: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct Slot {
    pub scored: Scored,
    pub origin: Origin,
    pub propensity: f32,
    pub team: Option<u32>,
}

impl Slot {
    pub fn new(scored: Scored, origin: Origin) -> Self {
        Self { scored, origin, propensity: 1.0, team: None }
    }
}

struct Contender {
    slot: Slot,
    utility: f32,
    signature: Signature,
}

/// What a policy adds to each item's score.
struct Adjustments<'a> {
    amounts: Vec<(&'a Column, f32)>,
    conditions: Vec<(Arc<ItemSet>, f32)>,
    fatigue: HashMap<ItemIx, f32>,
    comparer: Option<Comparer<'a>>,
    appetite: Appetite,
    unexpectedness: f32,
    present: Time,
}

impl Adjustments<'_> {
    fn reorders(&self) -> bool {
        !self.amounts.is_empty() || !self.conditions.is_empty() || !self.fatigue.is_empty() || self.comparer.is_some()
    }

    /// Best first. Scores are spread from 0 to 1, so that amounts mean the same under any model.
    fn apply(&self, (batch, origin): (Vec<Scored>, Origin)) -> VecDeque<Contender> {
        let (best, worst) =
            batch.first().zip(batch.last()).map_or((0.0, 0.0), |(best, worst)| (best.score, worst.score));
        let contender = |scored: Scored| {
            let signature = self.comparer.as_ref().map(|comparer| comparer.signature(scored.item)).unwrap_or_default();
            let amounts = self.amounts.iter().filter_map(|(column, amount)| {
                Some(amount * column.at(Some(scored.item.get()), self.present).number()? as f32)
            });
            let conditions =
                self.conditions.iter().filter(|(passing, _)| passing.contains(scored.item)).map(|(_, amount)| *amount);
            let added = amounts.chain(conditions).sum::<f32>() + self.unexpectedness * self.appetite.gain(&signature)
                - self.fatigue.get(&scored.item).unwrap_or(&0.0);
            Contender {
                slot: Slot::new(scored, origin),
                utility: (scored.score - worst) / (best - worst).max(f32::MIN_POSITIVE) + added,
                signature,
            }
        };
        batch.into_iter().map(contender).sorted_by(|a, b| b.utility.total_cmp(&a.utility)).collect()
    }
}

impl<'a> Occasion<'a> {
    pub(super) fn opinion(&'a self, served: &'a Served) -> Result<Box<dyn Opinion + 'a>> {
        served
            .model
            .scorer()
            .ok_or_else(|| Error::Precondition("model: it predicts values".into()))?
            .consider(self.snapshot, self.query)
    }

    pub(super) fn passing(&self, filter: &str) -> Result<Option<Arc<ItemSet>>> {
        (self.filter)(filter)
    }

    fn spelling<'n>(&'n self, attribute: &'n str) -> &'n str {
        self.snapshot.declared.spelling(Scope::Item, attribute).unwrap_or(attribute)
    }

    fn column(&self, name: &str) -> &'a Column {
        self.snapshot.items.attributes.get(self.spelling(name))
    }

    /// What each item loses for the impressions that the viewer has ignored since it last chose it.
    fn fatigue(&self, policy: &Policy) -> HashMap<ItemIx, f32> {
        let Some(fatigue) = policy.fatigue else { return HashMap::default() };
        let seen = self
            .hosted
            .log
            .exposure()
            .iter()
            .flat_map(|exposure| exposure.seen_by(self.viewer, Time::now()))
            .collect_vec();
        let own = self
            .snapshot
            .own_events(self.query)
            .filter_map(|index| self.snapshot.history.get(index))
            .take(if seen.is_empty() { 0 } else { kindred_feature_store::limits::OWN_EVENTS });
        let chosen = own.filter_map(|event| Some((event.item?, event.time))).into_grouping_map().max();
        let ignored = seen
            .iter()
            .filter(|(item, time)| chosen.get(item).is_none_or(|chosen| chosen < time))
            .map(|(item, _)| *item)
            .counts();
        ignored
            .into_iter()
            .filter(|(_, count)| *count > fatigue.after as usize)
            .map(|(item, count)| (item, fatigue.penalty * (count - fatigue.after as usize) as f32))
            .collect()
    }

    fn adjustments(&self, arm: &'a Arm, policy: &Policy) -> Result<Adjustments<'a>> {
        let (mut amounts, mut conditions) = (Vec::new(), Vec::new());
        for boost in &policy.boosts {
            match &boost.by {
                Some(By::Attribute(name)) => amounts.push((self.column(name), boost.amount)),
                Some(By::Condition(text)) => {
                    conditions.extend(self.passing(text)?.map(|passing| (passing, boost.amount)))
                }
                None => {}
            }
        }
        let comparer = (policy.diversity != 0.0 || policy.unexpectedness != 0.0)
            .then(|| Comparer::new(self.snapshot, &arm.lead.model, &policy.alike_by));
        let appetite = comparer
            .as_ref()
            .filter(|_| policy.unexpectedness != 0.0)
            .map(|comparer| comparer.appetite(self.query, &arm.lead.model));
        let (fatigue, unexpectedness, present) = (self.fatigue(policy), policy.unexpectedness, self.snapshot.present());
        Ok(Adjustments {
            amounts,
            conditions,
            fatigue,
            comparer,
            appetite: appetite.unwrap_or_default(),
            unexpectedness,
            present,
        })
    }

    /// The items that exploration may show, and its share of the places.
    fn prospects(&self, arm: &Arm, policy: &Policy) -> Option<(Arc<Prospects>, f32)> {
        let exploration = policy.exploration.as_ref().filter(|exploration| exploration.share > 0.0)?;
        let criteria = Criteria {
            enough: if exploration.enough == 0 { ENOUGH } else { exploration.enough },
            category: self.spelling(&exploration.category).into(),
            capped: policy.caps.iter().map(|cap| self.spelling(&cap.attribute).into()).collect(),
        };
        let prospects = self.hosted.log.prospects(&arm.placement.name, criteria, self.snapshot, &arm.lead.model.schema);
        Some((prospects?, exploration.share))
    }

    /// The open items that are pinned to this page or a later one, in order, each with its place from this page's top.
    fn pins(&self, policy: &Policy, open: &ItemSet) -> Vec<(usize, ItemIx)> {
        let pins = policy.pins.iter().filter_map(|pin| {
            Some(((pin.position as usize).checked_sub(self.offset + 1)?, self.snapshot.items.ids.find(&pin.item)?))
        });
        pins.filter(|(_, item)| open.contains(*item)).sorted().collect()
    }

    /// `k` of the eligible items, or as many as there are, as caps allow, or as models that never pad can give.
    pub fn compose(&'a self, arm: &'a Arm, mut open: ItemSet, random: &mut Xoshiro256PlusPlus) -> Result<Vec<Slot>> {
        let default = Policy::default();
        let policy = arm.placement.policy.as_ref().unwrap_or(&default);
        self.passing(&arm.placement.filter)?.iter().for_each(|passing| open.intersect(passing));
        let adjustments = self.adjustments(arm, policy)?;
        let limits = policy.caps.iter().map(|cap| (self.column(&cap.attribute), cap.most));
        let mut caps = Caps::new(limits, adjustments.present);
        let pins = self.pins(policy, &open);
        pins.iter().for_each(|&(_, item)| open.remove(item));
        let (pinned, pinned_later) = pins.split_at(pins.partition_point(|(place, _)| *place < self.k));
        pinned.iter().for_each(|&(_, item)| caps.count(item));
        let prospects = self.prospects(arm, policy);
        let mut explorer = prospects.as_ref().map(|(prospects, share)| Explorer::new(prospects, *share, open.clone()));

        let favoured = adjustments
            .conditions
            .iter()
            .filter(|(_, amount)| *amount > 0.0)
            .map(|(passing, _)| passing.clone())
            .collect_vec();
        let batch =
            if adjustments.reorders() || !policy.caps.is_empty() { (POOL.0 * self.k).max(POOL.1) } else { self.k };
        let (mut supply, mut pool) = (Supply::new(self, arm, open.clone())?, VecDeque::<Contender>::new());
        let (mut list, mut above) = (Vec::<Slot>::new(), Vec::<Signature>::new());
        while list.len() + pinned.len() < self.k {
            while pool
                .pop_front_if(|first| !open.contains(first.slot.scored.item) || !caps.allow(first.slot.scored.item))
                .is_some()
            {}
            if pool.is_empty() {
                if !list.is_empty() && !policy.caps.is_empty() {
                    supply.remaining = supply.remaining.iter().filter(|&item| caps.allow(item)).collect();
                }
                pool = adjustments.apply(supply.next(batch, &favoured)?);
                if pool.is_empty() {
                    break;
                }
                continue;
            }
            let is_shaped = list.len() < SHAPED;
            let worth = |contender: &Contender| {
                contender.utility
                    - policy.diversity
                        * above.iter().map(|other| other.likeness(&contender.signature)).fold(0.0, f32::max)
            };
            let window = pool.iter().enumerate().take(if is_shaped && policy.diversity != 0.0 { SHAPED } else { 1 });
            let allowed = window.filter(|(_, contender)| {
                open.contains(contender.slot.scored.item) && caps.allow(contender.slot.scored.item)
            });
            let best = allowed
                .map(|(n, contender)| (n, worth(contender)))
                .min_by(|a, b| b.1.total_cmp(&a.1))
                .map_or(0, |(n, _)| n);
            let planned = pool[best].slot;
            let explorer = explorer.as_mut().filter(|_| is_shaped);
            let slot = match explorer.map(|explorer| explorer.choose(planned.scored.item, &caps, random)) {
                None => planned,
                Some((item, propensity)) if item == planned.scored.item => Slot { propensity, ..planned },
                Some((item, propensity)) => {
                    Slot { propensity, ..Slot::new(Scored { item, score: 0.0 }, Origin::Explored) }
                }
            };
            above.extend(
                adjustments
                    .comparer
                    .as_ref()
                    .filter(|_| is_shaped && policy.diversity != 0.0)
                    .map(|comparer| comparer.signature(slot.scored.item)),
            );
            open.remove(slot.scored.item);
            caps.count(slot.scored.item);
            list.push(slot);
            if slot.origin != Origin::Explored {
                pool.remove(best);
            }
        }
        // A later page's pin moves up only when no other eligible item is left to come before it.
        let room = if open.is_empty() { self.k - list.len() - pinned.len() } else { 0 };
        for &(place, item) in pinned.iter().chain(pinned_later.iter().take(room)) {
            list.insert(place.min(list.len()), Slot::new(Scored { item, score: 0.0 }, Origin::Pinned));
        }
        Ok(list)
    }
}
