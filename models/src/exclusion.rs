//! Keeping fields and features from the trees.

use std::sync::Arc;

use kindred_feature_store::features::{FeatureSet, Lens, Selection, Survey};
use kindred_feature_store::schema::{Role, Scope};
use kindred_feature_store::{Error, Result};

use crate::Training;

/// The same data, in which the fields that `exclude` names are ignored by the trees and by their sources alike.
pub(crate) fn without_fields(training: &Training, exclude: &[String]) -> Result<Training> {
    if exclude.is_empty() {
        return Ok(training.clone());
    }
    let mut view = training.snapshot.without([]);
    for (scope, name) in exclude.iter().filter_map(|name| Scope::of_field(name)) {
        Arc::make_mut(&mut view.declared).set_role(scope, name, Role::Ignored);
    }
    training.on(view)
}

/// The default features, without the aggregates that `exclude` names. Its other entries must be fields.
pub(crate) fn derive_features(
    lens: &Lens<'_>,
    selection: &Selection,
    survey: &Survey,
    exclude: &[String],
) -> Result<FeatureSet> {
    let mut set = FeatureSet::derive(lens, selection, survey);
    let is_field = |name| {
        Scope::of_field(name).is_some_and(|(scope, name)| lens.snapshot.declared.spelling(scope, name).is_some())
    };
    if let Some(name) = exclude
        .iter()
        .find(|name| !is_field(name) && set.aggregates.iter().all(|aggregate| aggregate.to_string() != **name))
    {
        return Err(Error::invalid(
            "settings.exclude",
            format!("{name:?} is not a field such as item.followers, or one of the aggregates"),
        ));
    }
    set.aggregates.retain(|aggregate| !exclude.contains(&aggregate.to_string()));
    Ok(set)
}
