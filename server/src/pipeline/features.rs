use kindred_feature_store::features::{Entity, FeatureSet, Lens, Measure, Plan, Selection, Survey, Tallies};
use kindred_feature_store::{Candidate, Error, Result, Snapshot, widen};
use kindred_proto::v1::{GetFeaturesRequest, GetFeaturesResponse};

use super::request::{Asked, Asker};
use crate::host::Access;
use crate::wire;

pub fn features(access: &Access, request: GetFeaturesRequest) -> Result<GetFeaturesResponse> {
    let hosted = access.dataset(&request.dataset)?;
    let current = hosted.dataset.snapshot()?;
    let unknown = |side, id| Error::NotFound(format!("{side}: there is no {side} {id:?}"));
    let user =
        wire::given(&request.user).map(|id| current.users.find(id).ok_or_else(|| unknown("user", id))).transpose()?;
    let item =
        wire::given(&request.item).map(|id| current.items.find(id).ok_or_else(|| unknown("item", id))).transpose()?;
    if user.is_none() && item.is_none() {
        return Err(Error::invalid("item", "give a user, an item or both"));
    }
    let set = match wire::given(&request.model) {
        Some(name) => match hosted.model(&current, name, 0)?.model.features() {
            Some(features) => features.plan().set.clone(),
            None => return Err(Error::Precondition(format!("model: {name:?} has no features"))),
        },
        None => derived(&current)?,
    };
    let asker = Asker { user: request.user, context: request.context, time: request.time, ..Asker::default() };
    let mut query = Asked::new(&current, asker)?.query;
    let tallies = Tallies::current(Plan::new(set).into(), super::as_of(current, request.as_of)?)?;
    query.time = query.time.or(tallies.default_time());

    let row = tallies.reader(&query)?.rows(&[Candidate { item, ..Candidate::default() }]);
    let named = tallies.plan().features.iter().zip(row).filter(|(_, value)| !value.is_nan());
    let wide = |entity| tallies.reader(&query).map(|reader| reader.wide_row(entity, item));
    Ok(GetFeaturesResponse {
        item: wide(Entity::Item)?,
        user: wide(Entity::User)?,
        pair: wide(Entity::Pair)?,
        row: named.map(|(feature, value)| (feature.name.clone(), widen(value))).collect(),
    })
}

/// The features of a ranking or, in a dataset where no event has an item, of a value.
fn derived(snapshot: &Snapshot) -> Result<FeatureSet> {
    let has_items = snapshot.history.iter().any(|(_, event)| event.item.is_some());
    let selection = Selection { filter: None, target: (!has_items).then_some(Measure::Value) };
    let schema = selection.schema(snapshot)?;
    let lens = Lens::new(snapshot, &schema, &selection)?;
    Ok(FeatureSet::derive(&lens, &selection, &Survey::of(&lens, &lens.facts())))
}
