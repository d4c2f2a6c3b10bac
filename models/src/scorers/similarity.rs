//! Questions about a model's vectors: what is like this, who would want this, and analogies.

use std::borrow::Cow;

use kindred_feature_store::{Error, Index, ItemIx, Query, Result, Snapshot, TopK, UserIx};

use rayon::prelude::*;

use super::{Embedder, FactorScorer};
use crate::maths::Dense;
use crate::maths::simd::{self, dot_product, kernel};
use crate::{Embeddings, Thing, ThingKind};

/// The things that one thread compares at a time.
const PART: usize = 8_192;

/// What scales a taste to a length of one.
fn unit(taste: &[f32]) -> f32 {
    1.0 / simd::length(taste).max(1e-20)
}

kernel! {
    fn products<'a>(simd, vector: &'a [f32], rows: &'a Dense, among: std::ops::Range<usize>) -> Vec<f32> {
        let mut products = vec![0.0; among.len()];
        for (product, row) in products.iter_mut().zip(among) {
            *product = simd::dot(simd, vector, rows.row(row));
        }
        products
    }
}

impl<E: Embedder> FactorScorer<E> {
    fn has_taste(&self, vector: &[f32]) -> bool {
        let factors = self.embedder.factors();
        *vector != *factors.typical && vector[..factors.latent].iter().any(|value| *value != 0.0)
    }

    /// The [`unit`] of each item that training knew. NaN for one without a taste.
    fn item_units(&self) -> &[f32] {
        let (items, latent) = (&self.embedder.factors().items, self.embedder.factors().latent);
        let of_row = |row: &[f32]| if self.has_taste(row) { unit(&row[..latent]) } else { f32::NAN };
        self.item_units.get_or_init(|| items.values().chunks(items.width()).map(of_row).collect())
    }

    /// Of the whole vectors if `by_score`, and otherwise of the tastes' directions.
    fn weighted_sum(&self, snapshot: &Snapshot, sum: &[(Thing, f32)], by_score: bool) -> Result<Vec<f32>> {
        let (factors, latent) = (self.embedder.factors(), self.embedder.factors().latent);
        let mut wanted = vec![0.0; factors.items.width()];
        for &(thing, weight) in sum {
            let lacking = || {
                Error::Precondition(format!(
                    "the model has no vector for that {}, which needs events or attributes",
                    thing.0
                ))
            };
            let vector = self.vector(snapshot, thing)?.ok_or_else(lacking)?;
            let (weight, used) =
                if by_score { (weight, &vector[..]) } else { (weight * unit(&vector[..latent]), &vector[..latent]) };
            wanted.iter_mut().zip(used).for_each(|(sum, value)| *sum += weight * value);
        }
        if !by_score {
            simd::normalise(&mut wanted);
        }
        Ok(wanted)
    }
}

impl<E: Embedder> Embeddings for FactorScorer<E> {
    fn feature_names(&self) -> &[String] {
        self.embedder.features().map_or(&[], |(names, _)| names)
    }

    fn vector(&self, snapshot: &Snapshot, Thing(kind, position): Thing) -> Result<Option<Cow<'_, [f32]>>> {
        let vector = match kind {
            ThingKind::Item => self.item(snapshot, &ItemIx::new(position).into()),
            ThingKind::User => Some(
                self.embedder.request(snapshot, &Query { user: Some(UserIx::new(position)), ..Query::default() })?,
            ),
            ThingKind::Feature => {
                self.embedder.features().and_then(|(_, vectors)| vectors.get(position)).map(Cow::Borrowed)
            }
        };
        Ok(vector.filter(|vector| self.has_taste(vector)))
    }

    fn nearest(
        &self,
        snapshot: &Snapshot,
        sum: &[(Thing, f32)],
        kind: ThingKind,
        is_allowed: &(dyn Fn(usize) -> bool + Sync),
        k: usize,
    ) -> Result<Vec<(usize, f32)>> {
        let by_score =
            sum.iter().all(|(Thing(from, _), _)| *from != kind && ![*from, kind].contains(&ThingKind::Feature));
        let (wanted, count) = (self.weighted_sum(snapshot, sum, by_score)?, self.count(snapshot, kind));
        let (factors, units) = (self.embedder.factors(), if kind == ThingKind::Item { self.item_units() } else { &[] });
        let is_offered =
            |position| is_allowed(position) && sum.iter().all(|(thing, _)| *thing != Thing(kind, position));
        let of_part = |first: usize| {
            let (mut best, end) = (TopK::new(k), count.min(first + PART));
            let stored = first..units.len().clamp(first, end);
            for (position, product) in stored.clone().zip(products(&wanted, &factors.items, stored.clone())) {
                let score = product * if by_score { units[position].signum() } else { units[position] };
                if score >= best.floor() && is_offered(position) {
                    best.offer(ItemIx::new(position), score);
                }
            }
            for position in (stored.end..end).filter(|&position| is_offered(position)) {
                if let Some(vector) = self.vector(snapshot, Thing(kind, position))? {
                    let scale = if by_score { 1.0 } else { unit(&vector[..factors.latent]) };
                    best.offer(ItemIx::new(position), scale * dot_product(&wanted, &vector));
                }
            }
            Ok(best.into_sorted())
        };
        let parts: Vec<_> = (0..count).into_par_iter().step_by(PART).map(of_part).collect::<Result<_>>()?;
        let best = TopK::of(k, parts.into_iter().flatten().map(|one| (one.item, one.score)));
        Ok(best.into_iter().map(|one| (one.item.get(), one.score)).collect())
    }

    fn dimensions(&self) -> (usize, usize) {
        (self.embedder.factors().items.columns(), self.embedder.factors().latent)
    }
}
