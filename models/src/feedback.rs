//! Logged replies, joined with the events that echo their ids.

use foldhash::HashMap;
use itertools::Itertools;
use kindred_feature_store::features::Fact;
use kindred_feature_store::records::{Reply, Shown};
use kindred_feature_store::{Index, Query, Snapshot, Time, Token};

use crate::Training;

/// Places from this one on are taken to be looked at alike.
const PLACES: usize = 50;
const ROUNDS: usize = 60;

pub(crate) struct Answered<'a> {
    pub reply: &'a Reply,
    /// Those that are about an item which it showed.
    pub facts: Vec<Fact>,
}

impl Answered<'_> {
    pub fn query(&self, snapshot: &Snapshot) -> Query {
        let Reply { user, context, history, cart, time, .. } = self.reply;
        let items = |positions: &[u32]| positions.iter().map(|&position| Index::new(position as usize)).collect();
        let user = user.as_ref().and_then(|id| snapshot.users.find(id));
        Query {
            user,
            context: context.clone(),
            history: items(history),
            cart: items(cart),
            time: Some(*time),
            ..Query::default()
        }
    }

    /// What its features may know ends here. An event may be dated before its reply, by a clock that is behind.
    pub fn cut(&self) -> Time {
        self.facts.iter().map(Fact::time).fold(self.reply.time, Time::min)
    }

    /// The strength of the strongest event with the item.
    pub fn gain(&self, shown: &Shown) -> f32 {
        self.facts
            .iter()
            .filter(|fact| fact.event.item == Some(shown.item()))
            .map(|fact| fact.strength)
            .fold(0.0, f32::max)
    }
}

/// The replies from before the training data's end, oldest first. Without times, they cannot be set among the events.
pub(crate) fn answered<'a>(training: &'a Training, facts: &[Fact]) -> Vec<Answered<'a>> {
    let (snapshot, present) = (&training.snapshot, training.snapshot.present());
    if training.replies.is_empty() || !training.schema.timed {
        return Vec::new();
    }
    let request_of = snapshot.request_reader();
    let mut echoes = HashMap::<Token, Vec<Fact>>::default();
    facts.iter().for_each(|fact| {
        request_of(&fact.event).into_iter().for_each(|request| echoes.entry(request).or_default().push(*fact))
    });
    let join = |reply: &'a Reply| {
        let mut facts = echoes.remove(&Token::of(&reply.id)).unwrap_or_default();
        facts.retain(|fact| reply.items.iter().any(|shown| Some(shown.item()) == fact.event.item));
        Answered { reply, facts }
    };
    training
        .replies
        .iter()
        .filter(|reply| reply.time <= present)
        .map(join)
        .sorted_by_key(|answered| answered.reply.time)
        .collect()
}

/// The chance that each place is looked at, where the first is 1.
///
/// A position-based click model fitted by EM (Wang et al., 2018). It learns from items that were shown in several
/// places; without such, it stays near its start, which is NDCG's discount.
pub(crate) struct Attention([f64; PLACES]);

impl Attention {
    pub fn fit(answered: &[Answered<'_>]) -> Self {
        let mut cells = std::collections::BTreeMap::<(u32, usize), [f64; 2]>::new();
        for one in answered {
            one.reply.items.iter().for_each(|shown| {
                cells.entry((shown.item, Self::place(shown))).or_default()[usize::from(one.gain(shown) > 0.0)] += 1.0
            });
        }
        let start: [f64; PLACES] = std::array::from_fn(|place| 0.9 * crate::holdout::metrics::discount(place));
        let items = cells.keys().next_back().map_or(0, |(item, _)| *item as usize + 1);
        let (mut looks, mut appeal) = (start, vec![0.3; items]);
        for _ in 0..ROUNDS {
            // Each place starts with a few imagined showings, and each item with one.
            let (mut of_places, mut of_items) = (start.map(|chance| [5.0 * chance, 5.0]), vec![[0.3, 1.0]; items]);
            for (&(item, place), &[passed, taken]) in &cells {
                let (look, like) = (looks[place], appeal[item as usize]);
                let unexplained = passed / (1.0 - look * like);
                for (sums, held) in
                    [(&mut of_places[place], look * (1.0 - like)), (&mut of_items[item as usize], like * (1.0 - look))]
                {
                    *sums = [sums[0] + taken + unexplained * held, sums[1] + taken + passed];
                }
            }
            looks = of_places.map(|[sum, count]| sum / count);
            appeal = of_items.into_iter().map(|[sum, count]| sum / count).collect();
        }
        Self(looks.map(|look| look / looks[0]))
    }

    fn place(shown: &Shown) -> usize {
        (shown.position as usize).clamp(1, PLACES) - 1
    }

    pub fn of(&self, shown: &Shown) -> f64 {
        self.0[Self::place(shown)]
    }
}
