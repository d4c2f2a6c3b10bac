//! Queries with their truth, and how held-out events become such.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::features::{Fact, Lens, Measure};
use kindred_feature_store::{EventIx, GroupIx, ItemIx, ItemSet, Query, Record, Snapshot, Token, UserIx};
use rayon::prelude::*;

use crate::replay::{Occasions, query_of};
use crate::{Bounds, Model};

/// What became of one item, or one value.
#[derive(Debug, Clone, PartialEq)]
pub struct Answer {
    /// `None` if the dataset does not know it.
    pub item: Option<ItemIx>,
    /// How relevant it is. 0 is not at all.
    pub grade: f64,
    pub value: Option<f64>,
    /// The chance that it was logged at all.
    pub propensity: Option<f64>,
}

#[derive(Debug, Clone, Default)]
pub struct Case {
    pub query: Query,
    /// For rankings, one for each item. For values, just one.
    pub answers: Vec<Answer>,
    /// What may be listed, as in a request.
    pub allow_seen: Option<bool>,
    pub among: Option<Arc<ItemSet>>,
    pub excluded: Vec<ItemIx>,
    /// For a value, as in a request.
    pub item_attributes: Record,
    pub bounds: Bounds,
}

impl Case {
    pub(crate) fn eligible(&self, model: &Model, snapshot: &Snapshot) -> ItemSet {
        let mut eligible = model.eligible(snapshot, &self.query, self.allow_seen);
        self.among.iter().for_each(|among| eligible.intersect(among));
        self.excluded.iter().for_each(|&item| eligible.remove(item));
        eligible
    }

    pub(crate) fn relevant(&self) -> impl Iterator<Item = &Answer> + Clone {
        self.answers.iter().filter(|answer| answer.grade > 0.0)
    }

    /// The items that the request has had before: of a very long history, those that models read.
    pub(crate) fn history(&self, snapshot: &Snapshot) -> Vec<ItemIx> {
        let stored = snapshot
            .own_events(&self.query)
            .filter_map(|index| snapshot.history.get(index)?.item)
            .take(kindred_feature_store::limits::OWN_EVENTS)
            .collect_vec();
        stored.into_iter().rev().chain(self.query.history.iter().copied()).collect()
    }
}

/// Events that were asked about together.
#[derive(PartialEq, Eq, Hash)]
enum Asker {
    Group(GroupIx),
    User(UserIx, Token),
    Nobody(EventIx),
}

pub(super) struct Builder<'a> {
    pub lens: &'a Lens<'a>,
    pub target: Option<&'a Measure>,
    pub propensity: Option<&'a Measure>,
    /// More cases are thinned evenly.
    pub most: usize,
}

impl Builder<'_> {
    fn answer(&self, fact: &Fact, grade: f64, value: &Measure) -> Answer {
        let read = |measure| Some(self.lens.measure(fact, measure)).filter(|number| !number.is_nan());
        Answer { item: fact.event.item, grade, value: read(value), propensity: self.propensity.and_then(read) }
    }

    /// A case for each group, and for each user's loose events in one context. A session's answer is its last item.
    /// Also gives how many there were before thinning.
    pub fn lists(&self, held: &[Fact]) -> (Vec<Case>, usize) {
        let asker = |fact: &Fact| match (fact.event.group, fact.event.user) {
            (Some(group), _) => Asker::Group(group),
            (None, Some(user)) => {
                Asker::User(user, Token::of(&query_of(self.lens, fact).context.values().join("\u{1f}")))
            }
            (None, None) => Asker::Nobody(fact.index),
        };
        let mut together = indexmap::IndexMap::<Asker, Vec<Fact>, foldhash::fast::RandomState>::default();
        held.iter().for_each(|fact| together.entry(asker(fact)).or_default().push(*fact));
        let (together, occasions) =
            (together.into_values().collect_vec(), Occasions::new(self.lens, held, self.target));
        let case = |facts: &Vec<Fact>| {
            let occasion = occasions.of_facts(&facts[0], facts.clone(), |clicks| clicks - 1);
            // Of an item's events, the last with a value speaks for it.
            let by_item =
                facts.iter().sorted_by_key(|fact| !fact.event.value.is_nan()).map(|fact| (fact.event.item, fact));
            let by_item: foldhash::HashMap<_, _> = by_item.collect();
            let answers = occasion
                .gains
                .iter()
                .map(|&(item, gain)| self.answer(by_item[&Some(item)], gain.into(), &Measure::Value));
            Case {
                answers: answers.collect(),
                query: Query { group: occasion.group, ..occasion.query },
                ..Case::default()
            }
        };
        (thinned(&together, self.most).map(case).collect(), together.len())
    }

    pub fn values(&self, held: &[Fact]) -> (Vec<Case>, usize) {
        let case = |fact| Case {
            query: query_of(self.lens, fact),
            answers: vec![self.answer(fact, 1.0, self.target.unwrap_or(&Measure::Value))],
            ..Case::default()
        };
        (thinned(held, self.most).map(case).collect(), held.len())
    }
}

fn thinned<T: Sync>(all: &[T], most: usize) -> impl ParallelIterator<Item = &T> {
    let count = all.len().min(most);
    (0..count).into_par_iter().map(move |n| &all[n * all.len() / count])
}
