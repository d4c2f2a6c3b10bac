//! Customer segments as the parts of a non-negative factorisation.

use kindred_feature_store::{Error, Result, Side};
use serde_json::json;

use super::{MOST, Noun, Segmentation, fitted, no_members, of_parts, portrait, vectors};
use crate::algorithm::check_range;
use crate::algorithms::Nmf;
use crate::entry::Entry;
use crate::{Model, ThingKind, Training};

pub struct Parts<'a> {
    /// A trained `nmf`. Without it, one is fitted with `count` parts.
    pub model: Option<&'a Model>,
    pub count: usize,
    pub seed: u64,
}

impl Parts<'_> {
    pub fn find(&self, training: &Training) -> Result<Segmentation> {
        check_range("count", self.count, 1..=MOST)?;
        let fit = || {
            fitted(
                &Entry::of::<Nmf>(),
                json!({"factors": self.count, "iterations": 200, "seed": self.seed}),
                training,
                0.9,
            )
        };
        let own = self.model.is_none().then(fit).transpose()?;
        let model = self.model.or(own.as_ref()).ok_or_else(|| no_members("a segment"))?;
        let [users, items] = [ThingKind::User, ThingKind::Item].map(|kind| vectors(model, &training.snapshot, kind));
        let (users, items) = (users?, items?);
        if items.values().iter().any(|value| *value < 0.0) || items.columns() > MOST {
            return Err(Error::Precondition(format!(
                "model: segments need one that was trained by nmf, with at most {MOST} factors"
            )));
        }
        let (members, segments) = of_parts(&users, &items, Noun::Segment);
        if members.is_empty() {
            return Err(no_members("a segment"));
        }
        let weights = portrait::weights(&items, &users, &segments);
        let (columns, segments) = segments.into_iter().map(|(_, segment)| (segment.name.clone(), segment)).unzip();
        let mut found = Segmentation { side: Side::User, segments, columns, members, notes: Vec::new() };
        portrait::draw(&mut found, &weights, training);
        Ok(found)
    }
}
