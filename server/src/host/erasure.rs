//! What an erasure does to a stored model.

use kindred_feature_store::{Erased, Error, Result, Scrub};
use kindred_models::registry;

use super::Card;

pub const SCRUB: Scrub = Scrub { bytes: registry::scrub, card: scrub_card };

/// A card names features, and a feature may be named for a category.
fn scrub_card(card: &str, erased: &Erased) -> Result<String> {
    let mut card: Card = serde_json::from_str(card).map_err(|error| Error::Damaged(error.to_string()))?;
    card.report.importance.iter_mut().for_each(|(feature, _)| *feature = erased.feature_name(feature));
    card.to_json()
}
