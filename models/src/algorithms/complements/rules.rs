//! Which things go with which, among items or among their categories.

use itertools::Itertools;
use kindred_feature_store::Result;
use rayon::prelude::*;

use crate::Progress;
use crate::maths::{Entry, Sparse};

/// A rule is dropped if its reverse holds this often, and this many times as often as it does.
const REVERSE_CONFIDENCE: f32 = 0.4;
const REVERSE_RATIO: f32 = 1.5;
/// Or if the things come in the reverse order this often.
const REVERSE_ORDER: f32 = 0.8;

pub(super) struct Baskets<'a> {
    /// Each basket's things in order of index, with the step at which each came.
    pub rows: &'a Sparse,
    /// Each basket's household. One household's baskets are adjacent.
    pub households: &'a [u32],
}

#[derive(Clone, Copy)]
pub(super) struct Thresholds {
    pub support: u32,
    pub lift: f32,
    pub kept: usize,
}

/// What the baskets with one thing say of another.
#[derive(Clone, Copy, Default)]
struct Tally {
    /// Each household has one vote, shared among its baskets, so that a habit does not pass for a rule.
    votes: f32,
    baskets: f32,
    earlier: f32,
    households: u32,
    last_household: u32,
}

impl Baskets<'_> {
    /// For each thing, those that it leads to, best first. The score is the log-likelihood ratio against chance, for
    /// each basket: about the chance of the other thing times the log of its lift.
    pub fn rules(
        &self,
        thresholds: Thresholds,
        may_pair: impl Fn(usize, usize) -> bool + Sync,
        progress: &Progress,
    ) -> Result<Sparse> {
        let (holders, count) = (self.rows.transpose(), self.rows.columns());
        // A large basket has more room for any thing, so chance goes by the other places in a thing's baskets.
        let mut places = vec![0.0; count];
        self.rows.iter().for_each(|row| row.iter().for_each(|thing| places[thing.at()] += row.len() as f64 - 1.0));
        let all_places: f64 = places.iter().sum();
        let rows = (0..count).into_par_iter().with_min_len(count / 64 + 1).map_init(
            || vec![Tally::default(); count],
            |tallies, anchor| {
                progress.report("pairing", anchor as f32 / count as f32)?;
                let (mut touched, mut voters, mut room) = (Vec::new(), 0.0, 0.0);
                for own in holders.row(anchor).chunk_by(|a, b| self.households[a.at()] == self.households[b.at()]) {
                    let (vote, household) = (1.0 / own.len() as f32, self.households[own[0].at()] + 1);
                    voters += 1.0;
                    for basket in own {
                        room += vote * (self.rows.row(basket.at()).len() - 1) as f32;
                        for other in self.rows.row(basket.at()) {
                            let tally = &mut tallies[other.at()];
                            touched.extend((tally.households == 0).then_some(other.at()));
                            tally.households +=
                                u32::from(std::mem::replace(&mut tally.last_household, household) != household);
                            tally.votes += vote;
                            tally.baskets += 1.0;
                            tally.earlier += f32::from(u8::from(other.value < basket.value));
                        }
                    }
                }
                let rule = |other: usize| {
                    let Tally { votes, baskets, earlier, households, .. } = std::mem::take(&mut tallies[other]);
                    let expected = (room * (places[other] / (all_places - places[anchor])) as f32).min(voters);
                    let [onward, reverse] = [anchor, other].map(|thing| baskets / holders.row(thing).len() as f32);
                    let is_reversed = (reverse >= REVERSE_CONFIDENCE && reverse >= REVERSE_RATIO * onward)
                        || earlier >= REVERSE_ORDER * baskets;
                    // One vote is set aside, since among very many pairs some meet by luck.
                    let sure = votes - votes / households as f32;
                    let holds = other != anchor
                        && households >= thresholds.support
                        && sure >= thresholds.lift * expected
                        && sure > 0.0;
                    (holds && !is_reversed && may_pair(anchor, other))
                        .then(|| Entry::new(other, (sure * (sure / expected).ln() - sure + expected) / (voters + 5.0)))
                };
                Ok(Entry::best(touched.into_iter().filter_map(rule).collect_vec(), thresholds.kept))
            },
        );
        Ok(Sparse::from_rows(count, rows.collect::<Result<Vec<_>>>()?))
    }
}
