//! The items that a list is made from: the sources' best and, when those run out, each fallback's.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::{Index, ItemIx, ItemSet, Result, Scored, TopK};
use kindred_models::Opinion;
use kindred_proto::v1::Origin;

use super::{Arm, Occasion};

/// Reciprocal rank fusion adds this to each rank, so that a source's first few do not decide everything.
const RANK_OFFSET: f32 = 10.0;

struct Stream<'a> {
    opinion: Box<dyn Opinion + 'a>,
    weight: f32,
    passing: Option<Arc<ItemSet>>,
}

pub(super) struct Supply<'a> {
    occasion: &'a Occasion<'a>,
    arm: &'a Arm,
    /// The sources', and later one fallback's.
    streams: Vec<Stream<'a>>,
    fallbacks_used: usize,
    /// The eligible items that have not been given out.
    pub remaining: ItemSet,
}

impl<'a> Supply<'a> {
    pub fn new(occasion: &'a Occasion<'a>, arm: &'a Arm, eligible: ItemSet) -> Result<Self> {
        let stream = |(n, served): &'a (usize, Arc<crate::host::Served>)| {
            let source = &arm.placement.sources[*n];
            Ok(Stream {
                opinion: occasion.opinion(served)?,
                weight: source.weight.unwrap_or(1.0),
                passing: occasion.passing(&source.filter)?,
            })
        };
        Ok(Self {
            streams: arm.sources.iter().map(stream).collect::<Result<_>>()?,
            occasion,
            arm,
            fallbacks_used: 0,
            remaining: eligible,
        })
    }

    fn best(stream: &Stream<'_>, among: &ItemSet, count: usize, favoured: &[Arc<ItemSet>]) -> Result<Vec<Scored>> {
        let narrowed = |among: &ItemSet, set: &ItemSet| {
            let mut narrowed = among.clone();
            narrowed.intersect(set);
            narrowed
        };
        let own = stream.passing.as_ref().map(|passing| narrowed(among, passing));
        let among = own.as_ref().unwrap_or(among);
        let mut best = stream.opinion.retrieve(among, count)?;
        for set in favoured {
            best.extend(stream.opinion.retrieve(&narrowed(among, set), count.div_ceil(4))?);
        }
        Ok(best.into_iter().unique_by(|scored| scored.item).sorted_by(Scored::order).collect())
    }

    /// About `count` more, best first, with the best of each `favoured` set however low they rank. Empty at the end.
    pub fn next(&mut self, count: usize, favoured: &[Arc<ItemSet>]) -> Result<(Vec<Scored>, Origin)> {
        while !self.remaining.is_empty() {
            let mut lists: Vec<_> =
                self.streams.iter().map(|stream| Self::best(stream, &self.remaining, count, favoured)).try_collect()?;
            let batch = if lists.len() == 1 { lists.remove(0) } else { self.fused(&lists) };
            batch.iter().for_each(|scored| self.remaining.remove(scored.item));
            if !batch.is_empty() {
                return Ok((batch, if self.fallbacks_used > 0 { Origin::Fallback } else { Origin::Unspecified }));
            }
            let Some(fallback) = self.arm.fallbacks.get(self.fallbacks_used) else { break };
            self.streams = vec![Stream { opinion: self.occasion.opinion(fallback)?, weight: 1.0, passing: None }];
            self.fallbacks_used += 1;
        }
        Ok(Default::default())
    }

    fn fused(&self, lists: &[Vec<Scored>]) -> Vec<Scored> {
        let votes = self.streams.iter().zip(lists).flat_map(|(stream, list)| {
            list.iter()
                .enumerate()
                .map(|(rank, scored)| (scored.item.get(), stream.weight / (RANK_OFFSET + rank as f32)))
        });
        let totals = votes.into_grouping_map().sum();
        TopK::of(totals.len(), totals.into_iter().map(|(item, total)| (ItemIx::new(item), total)))
    }
}
