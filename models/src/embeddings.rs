//! What can be asked about a model's vectors.

use std::borrow::Cow;

use kindred_feature_store::{Result, Snapshot};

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
    ) -> Result<Vec<(usize, f32)>>;
}
