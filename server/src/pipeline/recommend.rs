use kindred_feature_store::{ItemSet, Query, Result, Scored};
use kindred_models::{Retrieval, Task};
use kindred_proto::v1::{RecommendRequest, RecommendResponse, ReplyInfo};

use super::request::{Asked, address, asker, check_count};
use super::{Question, Target, placed};

const DEFAULT_K: usize = 10;

/// The number of items that a request's `k` asks for.
pub fn list_length(k: u32) -> Result<usize> {
    check_count("k", k as usize)?;
    Ok(if k == 0 { DEFAULT_K } else { k as usize })
}

/// A request that has been checked, and awaits its items.
pub(super) struct Listing {
    pub query: Query,
    eligible: ItemSet,
    k: usize,
    return_attributes: Vec<String>,
    info: ReplyInfo,
}

impl Listing {
    pub fn new(request: RecommendRequest, target: &Target) -> Result<Self> {
        let (snapshot, k) = (&target.snapshot, list_length(request.k)?);
        let asked = Asked::new(snapshot, asker!(request))?;
        let filter = asked.filter(snapshot, &request.filter, &|_| false)?;
        let mut eligible = target.served.model.eligible(snapshot, &asked.query, request.allow_seen);
        request.exclude.iter().filter_map(|id| snapshot.items.ids.find(id)).for_each(|item| eligible.remove(item));
        if let Some(filter) = &filter {
            eligible.intersect(&target.hosted.filters.passing(filter));
        }
        let info = asked.info(target, filter.as_ref());
        Ok(Self { query: asked.query, eligible, k, return_attributes: request.return_attributes, info })
    }

    pub fn retrieve(&self, target: &Target) -> Result<Vec<Scored>> {
        target.scorer()?.retrieve(&target.snapshot, &self.query, &self.eligible, self.k)
    }

    pub fn respond(&self, target: &Target, best: &[Scored]) -> Result<RecommendResponse> {
        let present = target.presenter(&self.return_attributes)?;
        let items = best.iter().map(|scored| present(target.item_id(scored.item), &scored.item.into(), scored.score));
        Ok(RecommendResponse { items: items.collect(), info: Some(self.info.clone()) })
    }
}

impl Question for RecommendRequest {
    const TASK: Task = Task::Ranking;
    type Answer = RecommendResponse;

    address!();

    fn answer_from(self, target: &Target) -> Result<RecommendResponse> {
        let listing = Listing::new(self, target)?;
        listing.respond(target, &listing.retrieve(target)?)
    }

    fn answer_chunk(requests: Vec<Self>, target: &Target, first: usize) -> Result<Vec<RecommendResponse>> {
        let listings =
            (first..).zip(requests).map(|(n, request)| Listing::new(request, target).map_err(|error| placed(error, n)));
        let listings: Vec<Listing> = listings.collect::<Result<_>>()?;
        let wanted: Vec<_> =
            listings.iter().map(|one| Retrieval { query: &one.query, eligible: &one.eligible, k: one.k }).collect();
        let lists = target.scorer()?.retrieve_all(&target.snapshot, &wanted)?;
        itertools::izip!(first.., &listings, lists)
            .map(|(n, listing, best)| listing.respond(target, &best).map_err(|error| placed(error, n)))
            .collect()
    }
}
