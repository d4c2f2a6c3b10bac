//! Questions about a model's vectors: what is like this, who would want this, and analogies.

use std::borrow::Cow;

use kindred_feature_store::{Error, Index, ItemIx, Query, Result, Snapshot, UserIx};

use super::{Embedder, FactorScorer};
use crate::maths::simd::dot_product;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum ThingKind {
    Item,
    User,
    /// An attribute's value, such as `item.tags=anova`.
    Feature,
}

/// Something that has a vector: its kind, and its position among those of that kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Thing(pub ThingKind, pub usize);

pub trait Embeddings: Send + Sync {
    /// The names of the features, by position.
    fn feature_names(&self) -> &[String];

    /// The whole vector, in which a user's and an item's dot product is their score. `None` where there is none.
    fn vector(&self, snapshot: &Snapshot, thing: Thing) -> Result<Option<Cow<'_, [f32]>>>;

    /// The length of a vector without its padding, and how many of its leading entries describe taste.
    fn dimensions(&self) -> (usize, usize);

    fn count(&self, snapshot: &Snapshot, kind: ThingKind) -> usize {
        match kind {
            ThingKind::Item => snapshot.items.ids.len(),
            ThingKind::User => snapshot.users.ids.len(),
            ThingKind::Feature => self.feature_names().len(),
        }
    }

    /// The `k` things of one kind that are nearest to a weighted sum of others, which are themselves left out.
    ///
    /// Nearness is the cosine of tastes. From items to users or the reverse, it is the model's score.
    fn nearest(
        &self,
        snapshot: &Snapshot,
        sum: &[(Thing, f32)],
        kind: ThingKind,
        is_allowed: &(dyn Fn(usize) -> bool + Sync),
        k: usize,
    ) -> Result<Vec<(usize, f32)>> {
        let latent = self.dimensions().1;
        let crosses =
            |(Thing(from, _), _): &(Thing, f32)| *from != kind && ![*from, kind].contains(&ThingKind::Feature);
        let by_score = sum.iter().all(crosses);
        let unit =
            |vector: &[f32]| 1.0 / vector[..latent].iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-20);
        let mut wanted = Vec::new();
        for &(thing, weight) in sum {
            let lacking = || {
                Error::Precondition(format!(
                    "the model has no vector for that {}, which needs events or attributes",
                    thing.0
                ))
            };
            let vector = self.vector(snapshot, thing)?.ok_or_else(lacking)?;
            let (weight, used) = if by_score { (weight, vector.len()) } else { (weight * unit(&vector), latent) };
            wanted.resize(vector.len(), 0.0);
            wanted.iter_mut().zip(&vector[..used]).for_each(|(sum, value)| *sum += weight * value);
        }
        let mut found = Vec::new();
        let scale = if by_score || wanted.is_empty() { 1.0 } else { unit(&wanted) };
        let is_other = |position| sum.iter().all(|(thing, _)| *thing != Thing(kind, position));
        for position in (0..self.count(snapshot, kind))
            .filter(|&position| is_allowed(position) && is_other(position) && !sum.is_empty())
        {
            if let Some(vector) = self.vector(snapshot, Thing(kind, position))? {
                found.push((
                    position,
                    dot_product(&wanted, &vector) * if by_score { 1.0 } else { scale * unit(&vector) },
                ));
            }
        }
        Ok(itertools::Itertools::k_smallest_by(found.into_iter(), k, |a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)))
            .collect())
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
        let factors = self.embedder.factors();
        Ok(vector.filter(|vector| {
            **vector != *factors.typical && vector[..factors.latent].iter().any(|value| *value != 0.0)
        }))
    }

    fn dimensions(&self) -> (usize, usize) {
        (self.embedder.factors().items.columns(), self.embedder.factors().latent)
    }
}
