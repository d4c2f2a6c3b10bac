//! The kinds that an export declares for its columns, where their cells would suggest others.

use std::collections::BTreeMap;

use kindred_feature_store::Kind;

use super::profile::Profile;

/// The last column of a text file, whose first cell holds the kinds as JSON, or their key in Parquet's metadata.
pub const DECLARED_KINDS: &str = "kindred_kinds";

/// By header.
pub type Kinds = BTreeMap<String, Kind>;

pub(super) fn parse(text: &str) -> Result<Kinds, &'static str> {
    serde_json::from_str(text).or(Err(r#"must give columns' kinds, as in {"size": "category"}"#))
}

/// Whether a column named `name` is read as `kind` if all its cells are like this one, whichever of them it has.
pub fn is_evident(kind: Kind, name: &str, cell: &str) -> bool {
    let mut profile = Profile::default();
    profile.observe_cell(cell);
    // A code such as `1,5` would be taken as a sign of decimal commas in the other columns.
    let misleads = profile.numbers.only == [false, true];
    profile.kind(name) == Some(kind) && !misleads
}
