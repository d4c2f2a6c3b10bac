//! Questions about a model's vectors.

use itertools::Itertools;
use kindred_feature_store::{Error, Index, ItemIx, Query, Result, UserIx};
use kindred_models::{Embeddings, Task, Thing, ThingKind};
use kindred_proto::v1::{
    self, ExportVectorsRequest, ExportVectorsResponse, FindSimilarRequest, FindSimilarResponse, ScoredItem,
};

use super::{Address, Target};
use crate::host::Access;
use crate::limits::check_count;
use crate::limits::list_length;

/// Keeps a message within the 4 MiB that clients accept by default.
const VALUES_PER_MESSAGE: usize = 1 << 18;

fn kind(message: v1::ThingKind) -> ThingKind {
    match message {
        v1::ThingKind::Unspecified | v1::ThingKind::Item => ThingKind::Item,
        v1::ThingKind::User => ThingKind::User,
        v1::ThingKind::Feature => ThingKind::Feature,
    }
}

pub(super) fn trained(access: &Access, dataset: &str, model: &str) -> Result<Target> {
    let target =
        Target::find(access, Task::Ranking, Address { dataset, model, version: 0, as_of: None, placement: "" })?;
    if target.served.identity.is_none() { Err(Error::NotFound("model: none is trained".into())) } else { Ok(target) }
}

impl Target {
    fn embeddings(&self) -> Result<&dyn Embeddings> {
        let lacking =
            || Error::Precondition("model: it has no vectors; `kindred algorithms` lists those that do".into());
        self.scorer()?.embeddings().ok_or_else(lacking)
    }

    fn thing(&self, message: &v1::Thing) -> Result<Thing> {
        let (kind, id) = (kind(message.kind()), &message.id);
        let position = match kind {
            ThingKind::Item => self.snapshot.items.find(id).map(Index::get),
            ThingKind::User => self.snapshot.users.find(id).map(Index::get),
            ThingKind::Feature => self.embeddings()?.feature_names().iter().position(|name| name == id),
        };
        position
            .map(|position| Thing(kind, position))
            .ok_or_else(|| Error::NotFound(format!("there is no {kind} {id:?}")))
    }

    /// `None` for what has been deleted.
    fn name(&self, Thing(kind, position): Thing) -> Option<&str> {
        let (items, users) = (&self.snapshot.items, &self.snapshot.users);
        match kind {
            ThingKind::Item => {
                Some(ItemIx::new(position)).filter(|&item| items.exists(item)).map(|item| items.ids.name(item))
            }
            ThingKind::User => {
                Some(UserIx::new(position)).filter(|&user| users.exists(user)).map(|user| users.ids.name(user))
            }
            ThingKind::Feature => self.embeddings().ok()?.feature_names().get(position).map(String::as_str),
        }
    }
}

pub fn similar(access: &Access, request: FindSimilarRequest) -> Result<FindSimilarResponse> {
    let (target, k) = (trained(access, &request.dataset, &request.model)?, list_length(request.k)?);
    check_count("the length of like and unlike", request.like.len() + request.unlike.len())?;
    let first = request.like.first().ok_or_else(|| Error::invalid("like", "give at least one"))?;
    let find = kind(if request.find() == v1::ThingKind::Unspecified { first.kind() } else { request.find() });
    let weighted =
        request.like.iter().map(|thing| (thing, 1.0)).chain(request.unlike.iter().map(|thing| (thing, -1.0)));
    let sum: Vec<(Thing, f32)> =
        weighted.map(|(thing, weight)| Ok::<_, Error>((target.thing(thing)?, weight))).try_collect()?;
    if find == ThingKind::User && !request.filter.is_empty() {
        return Err(Error::invalid("filter", "does not apply to users"));
    }
    let mut items = target.passing(if find == ThingKind::Item { &request.filter } else { "" })?;
    let among_items =
        find == ThingKind::Item && sum.iter().all(|(thing, weight)| thing.0 == ThingKind::Item && *weight > 0.0);
    let found = match target.embeddings() {
        Ok(embeddings) => {
            let is_allowed = |position| match find {
                ThingKind::Item => items.contains(ItemIx::new(position)),
                _ => target.name(Thing(find, position)).is_some_and(|name| name.starts_with(&request.filter)),
            };
            embeddings.nearest(&target.snapshot, &sum, find, &is_allowed, k)?
        }
        Err(_) if among_items => {
            let query =
                Query { history: sum.iter().map(|(thing, _)| ItemIx::new(thing.1)).collect(), ..Query::default() };
            query.history.iter().for_each(|&item| items.remove(item));
            target
                .scorer()?
                .retrieve(&target.snapshot, &query, &items, k)?
                .into_iter()
                .map(|one| (one.item.get(), one.score))
                .collect()
        }
        Err(error) => return Err(error),
    };
    let message = |(position, score)| {
        Some(ScoredItem { id: target.name(Thing(find, position))?.into(), score, ..Default::default() })
    };
    Ok(FindSimilarResponse { found: found.into_iter().filter_map(message).collect() })
}

/// Gives the export's messages by number, until there are no more.
pub fn vectors(
    access: &Access,
    request: ExportVectorsRequest,
) -> Result<impl Fn(usize) -> Result<Option<ExportVectorsResponse>> + use<>> {
    let (target, kind) = (trained(access, &request.dataset, &request.model)?, kind(request.kind()));
    let (count, length) = (target.embeddings()?.count(&target.snapshot, kind), target.embeddings()?.dimensions().0);
    let step = VALUES_PER_MESSAGE.div_ceil(length + 128);
    Ok(move |page: usize| {
        let mut vectors = Vec::new();
        for thing in (page * step..count.min((page + 1) * step)).map(|position| Thing(kind, position)) {
            let named = target.name(thing).zip(target.embeddings()?.vector(&target.snapshot, thing)?);
            vectors.extend(named.map(|(id, values)| v1::Vector { id: id.into(), values: values[..length].to_vec() }));
        }
        Ok((page * step < count).then_some(ExportVectorsResponse { vectors }))
    })
}
