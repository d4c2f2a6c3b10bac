//! The occasions on which items were chosen: a group, or for loose events what a user went on to do.

use itertools::Itertools;
use kindred_feature_store::features::{Fact, Lens, Measure};
use kindred_feature_store::schema::{GroupKind, Scope};
use kindred_feature_store::{GroupIx, Index, ItemIx, Query, Time};

use super::query_of;

/// A request and what came of it.
#[derive(Debug, Clone)]
pub(crate) struct Occasion {
    pub query: Query,
    pub group: Option<GroupIx>,
    pub began: Time,
    /// Each item that took part with its gain, which is zero if it was shown and not taken.
    pub gains: Vec<(ItemIx, f32)>,
    /// Whether `gains` lists everything that was shown.
    pub has_impressions: bool,
}

impl Occasion {
    pub fn chosen(&self) -> impl Iterator<Item = ItemIx> + '_ {
        self.gains.iter().filter(|(_, gain)| *gain > 0.0).map(|(item, _)| *item)
    }
}

pub(crate) struct Occasions<'a> {
    lens: &'a Lens<'a>,
    /// In order of time.
    facts: &'a [Fact],
    /// What an item's gain is measured by.
    target: Measure,
}

impl<'a> Occasions<'a> {
    pub fn new(lens: &'a Lens<'a>, facts: &'a [Fact], target: Option<&Measure>) -> Self {
        Self { lens, facts, target: target.cloned().unwrap_or(Measure::Weight) }
    }

    /// The facts that open an occasion, in order of time: the first of each group, and every loose one.
    pub fn openings(&self) -> Vec<&'a Fact> {
        let mut opened = vec![false; self.lens.snapshot.groups.len()];
        let opens =
            |fact: &&Fact| fact.event.group.is_none_or(|group| !std::mem::replace(&mut opened[group.get()], true));
        self.facts.iter().filter(opens).collect()
    }

    /// The occasion that `opening` opens, as far as it is known before `end`.
    ///
    /// A loose event is joined by its user's next `most` in the same context. In a session, `pick` chooses how many
    /// clicks are history, given that there are so many in all, and the next one is the answer.
    pub fn occasion(&self, opening: &Fact, end: Time, most: usize, pick: impl FnOnce(usize) -> usize) -> Occasion {
        let history = &self.lens.snapshot.history;
        let is_alike = |fact: &Fact| fact.event.group.is_none() && self.same_context(fact, opening);
        let facts: Vec<Fact> = match (opening.event.group, opening.event.user) {
            (Some(group), _) => self.lens.facts_among(history.of_group(group), end),
            (None, Some(user)) => {
                let is_later = |fact: &Fact| fact.time() >= opening.time();
                let later =
                    history.of_user(user).filter(|&index| self.lens.fact(index).is_some_and(|fact| is_later(&fact)));
                let mut taken = 0;
                let wanted = |fact: &Fact| {
                    taken += usize::from(fact.weight != 0.0);
                    taken <= most
                };
                self.lens.facts_among(later, end).into_iter().filter(is_alike).take_while(wanted).collect()
            }
            (None, None) => {
                let from = &self.facts[self.facts.partition_point(|fact| fact.time() < opening.time())..];
                let at_once = from.iter().take_while(|fact| fact.time() == opening.time()).take(100 * most.min(100));
                let alike = at_once.filter(|fact| fact.event.user.is_none() && is_alike(fact)).copied().collect_vec();
                if alike.iter().any(|fact| fact.weight == 0.0) { alike } else { vec![*opening] }
            }
        };
        self.of_facts(opening, facts, pick)
    }

    /// The occasion that these facts make up, from `opening` on.
    pub fn of_facts(&self, opening: &Fact, mut facts: Vec<Fact>, pick: impl FnOnce(usize) -> usize) -> Occasion {
        let mut query = query_of(self.lens, opening);
        if opening.event.group.is_some() && self.lens.schema.group == Some(GroupKind::Session) && facts.len() > 1 {
            let next = pick(facts.len()).min(facts.len() - 1);
            query.history =
                facts[..next].iter().filter(|fact| fact.strength > 0.0).filter_map(|fact| fact.event.item).collect();
            facts = vec![facts[next]];
        }
        let has_impressions = facts.iter().any(|fact| fact.weight == 0.0);
        Occasion { query, group: opening.event.group, began: opening.time(), gains: self.gains(facts), has_impressions }
    }

    fn same_context(&self, a: &Fact, b: &Fact) -> bool {
        a.event.context == b.event.context
            || self.lens.schema.usable(Scope::Event).all(|field| {
                let column = self.lens.snapshot.contexts.get(&field.name);
                column.at(a.event.row(Scope::Event), Time::MAX) == column.at(b.event.row(Scope::Event), Time::MAX)
            })
    }

    /// An item gains the best of each type that it reached, so hired and well rated beats hired, which beats messaged.
    fn gains(&self, mut facts: Vec<Fact>) -> Vec<(ItemIx, f32)> {
        facts.sort_by_key(|fact| (fact.event.item, fact.event.kind));
        let best =
            |alike: &[Fact]| alike.iter().map(|fact| self.lens.measure(fact, &self.target)).fold(f64::NAN, f64::max);
        let gain = |of_item: &[Fact]| {
            let reached = of_item.chunk_by(|a, b| a.event.kind == b.event.kind).map(best).filter(|gain| !gain.is_nan());
            Some((of_item[0].event.item?, reached.sum::<f64>().max(0.0) as f32))
        };
        facts.chunk_by(|a, b| a.event.item == b.event.item).filter_map(gain).collect()
    }
}
