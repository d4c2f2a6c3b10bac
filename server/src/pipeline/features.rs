use kindred_feature_store::features::{Entity, FeatureSet, Lens, LiveTallies, Measure, Plan, Selection, Survey};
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
    let asker = Asker { user: request.user, context: request.context, time: request.time, ..Asker::default() };
    let (query, snapshot) = (Asked::new(&current, asker)?.query, super::as_of(current.clone(), request.as_of)?);
    let (served, unstored);
    let tallies = match wire::given(&request.model) {
        Some(name) => {
            served = hosted.model(&current, name, 0)?;
            served.model.features().ok_or_else(|| Error::Precondition(format!("model: {name:?} has no features")))?
        }
        None => {
            unstored = LiveTallies::new(Plan::new(derived(&current)?));
            unstored.prepare(&snapshot).map(|()| &unstored)?
        }
    };
    tallies.read(&snapshot, &query, |reader| {
        let row = reader.rows(&[Candidate { item, ..Candidate::default() }]);
        let named = tallies.plan().features.iter().zip(row).filter(|(_, value)| !value.is_nan());
        Ok(GetFeaturesResponse {
            item: reader.wide_row(Entity::Item, item)?,
            user: reader.wide_row(Entity::User, item)?,
            pair: reader.wide_row(Entity::Pair, item)?,
            row: named.map(|(feature, value)| (feature.name.clone(), widen(value))).collect(),
        })
    })?
}

/// The features of a ranking or, in a dataset where no event has an item, of a value.
fn derived(snapshot: &Snapshot) -> Result<FeatureSet> {
    let has_items = snapshot.history.iter().any(|(_, event)| event.item.is_some());
    let selection = Selection { filter: None, target: (!has_items).then_some(Measure::Value) };
    let schema = selection.schema(snapshot)?;
    let lens = Lens::new(snapshot, &schema, &selection)?;
    Ok(FeatureSet::derive(&lens, &selection, &Survey::of(&lens, &lens.facts())))
}
