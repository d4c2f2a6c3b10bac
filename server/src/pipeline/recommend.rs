use kindred_feature_store::{Result, Scored};
use kindred_models::Task;
use kindred_proto::v1::{RecommendRequest, RecommendResponse};

use super::request::{Asked, address, asker, check_count};
use super::{Question, Target};

const DEFAULT_K: usize = 10;

/// The number of items that a request's `k` asks for.
pub fn list_length(k: u32) -> Result<usize> {
    check_count("k", k as usize)?;
    Ok(if k == 0 { DEFAULT_K } else { k as usize })
}

pub(super) fn recommend(request: RecommendRequest, target: &Target) -> Result<(RecommendResponse, Asked, Vec<Scored>)> {
    let (snapshot, k) = (&target.snapshot, list_length(request.k)?);
    let asked = Asked::new(snapshot, asker!(request))?;
    let present = target.presenter(&request.return_attributes)?;
    let filter = asked.filter(target, &request.filter, &|_| false)?;
    let mut eligible = target.served.model.eligible(snapshot, &asked.query, request.allow_seen);
    request.exclude.iter().filter_map(|id| snapshot.items.ids.find(id)).for_each(|item| eligible.remove(item));
    if let Some(filter) = &filter {
        eligible.intersect(&target.hosted.filters.passing(filter));
    }
    let best = target.scorer()?.retrieve(snapshot, &asked.query, &eligible, k)?;
    let items =
        best.iter().map(|scored| present(target.item_id(scored.item), &scored.item.into(), scored.score)).collect();
    Ok((RecommendResponse { items, info: Some(asked.info(target, filter.as_ref())) }, asked, best))
}

impl Question for RecommendRequest {
    const TASK: Task = Task::Ranking;
    type Answer = RecommendResponse;

    address!();

    fn answer_from(self, target: &Target) -> Result<RecommendResponse> {
        Ok(recommend(self, target)?.0)
    }
}
