//! Choosing the candidates that are worth scoring, by the request's context and history.

use super::{Direct, Entity, Reader, Statistic};
use crate::{Candidate, ItemIx, ItemSet, Scored, TopK};

/// How many items without events are judged by their attributes: when other sources leave room, and when they do not.
const NEWCOMERS_WITH_ROOM: usize = 20_000;
const NEWCOMERS_WITHOUT_ROOM: usize = 200;
/// The most lists that one table gives, since a request's list of tags may be long.
const LISTS_PER_TABLE: usize = 16;

impl Reader<'_> {
    /// The lesser of `count` and all the eligible items: the best of each source in turn, then any others.
    ///
    /// `offered` adds the lists of further sources, each best first.
    pub fn candidates(&self, eligible: &ItemSet, count: usize, offered: &[Vec<Scored>]) -> Vec<ItemIx> {
        if eligible.len() <= count {
            return eligible.iter().collect();
        }
        let mut lists = self.leaders(eligible, count);
        let has_room = lists.iter().all(|list| list.len() < count);
        let newcomers = self.newcomers(eligible, if has_room { NEWCOMERS_WITH_ROOM } else { NEWCOMERS_WITHOUT_ROOM });
        lists.push(TopK::of(if has_room { count } else { count / 20 }, newcomers));

        let in_turn = (0..count).flat_map(|rank| offered.iter().chain(&lists).filter_map(move |list| list.get(rank)));
        let mut remaining = eligible.clone();
        let mut is_new = |item: &ItemIx| {
            let is_new = remaining.contains(*item);
            remaining.remove(*item);
            is_new
        };
        in_turn.map(|scored| scored.item).chain(eligible.iter().rev()).filter(|item| is_new(item)).take(count).collect()
    }

    /// For each source and each situation that the request matches, the best `count` eligible items.
    pub fn leaders(&self, eligible: &ItemSet, count: usize) -> Vec<Vec<Scored>> {
        let mut lists = Vec::new();
        for (position, layout) in self.tallies.plan.layouts.iter().enumerate() {
            for leader in 0..layout.leaders.len() {
                let situations = self.situations[position].iter().take(LISTS_PER_TABLE);
                lists.extend(
                    situations.map(|&situation| self.table(position).leaders(situation, leader, eligible, count)),
                );
            }
        }
        lists
    }

    /// The newest eligible items without events, scored by how their attributes fit the user's taste and the context.
    fn newcomers(&self, eligible: &ItemSet, limit: usize) -> impl Iterator<Item = (ItemIx, f32)> {
        let plan = &*self.tallies.plan;
        let mut cold = eligible.clone();
        cold.subtract(&self.tallies.active);
        let candidates: Vec<Candidate<'_>> = cold.iter().rev().take(limit).map(Candidate::from).collect();
        let mut fit = vec![0.0; candidates.len()];
        for (layout, readings) in plan.readings.iter().enumerate().filter(|(n, _)| plan.layouts[*n].has_subject()) {
            let is_taste = |aggregate: &super::Aggregate| {
                aggregate.statistic == Statistic::Lift && matches!(aggregate.entity, Entity::User | Entity::Peers)
            };
            if let Some(taste) = readings.iter().find(|reading| is_taste(&plan.set.aggregates[reading.aggregate])) {
                self.for_each_candidate(layout, &candidates, |position, cells| {
                    let liking: f64 = cells.iter().map(|cells| self.value(layout, taste, cells).max(0.0)).sum();
                    fit[position] += liking / (cells.len().max(1) as f64).sqrt();
                });
            }
        }
        for overlap in plan.set.direct.iter().filter(|direct| matches!(direct, Direct::Overlap(..))) {
            overlap.read(self, &candidates, |position, share| fit[position] += share);
        }
        candidates.into_iter().zip(fit).filter_map(|(candidate, fit)| Some((candidate.item?, fit as f32)))
    }
}
