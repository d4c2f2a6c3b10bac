use itertools::Itertools;
use kindred_feature_store::{Candidate, Error, Query, Result, widen};
use kindred_models::Explanation;
use kindred_proto::v1::explain_request::Request;
use kindred_proto::v1::{self, ExplainRequest, ExplainResponse, ScoredItem};

use super::predict::with_predictor;
use super::rank::{Offered, rank};
use super::recommend::Listing;
use super::{Address, Question, Target};
use crate::host::Access;
use crate::wire;

const EXPLAINED_ITEMS: usize = 100;

pub fn explain(access: &Access, ExplainRequest { dataset, request }: ExplainRequest) -> Result<ExplainResponse> {
    fn target<Q: Question>(access: &Access, dataset: &str, question: &Q) -> Result<Target> {
        let address = question.address();
        Target::find(access, Q::TASK, Address { dataset: wire::given(address.dataset).unwrap_or(dataset), ..address })
    }
    let (explanations, info) = match request
        .ok_or_else(|| Error::invalid("request", "give recommend, rank or predict"))?
    {
        Request::Recommend(request) => {
            let target = target(access, &dataset, &request)?;
            let mut listing = Listing::new(kindred_proto::v1::RecommendRequest { dry_run: true, ..request }, &target)?;
            let (best, target, query) = (listing.retrieve()?, listing.target.clone(), listing.asked.query.clone());
            let response = listing.respond(&best)?;
            (of_items(&target, &query, response.items, best.iter().map(|slot| slot.scored.item.into()))?, response.info)
        }
        Request::Rank(request) => {
            let target = target(access, &dataset, &request)?;
            let (response, asked, ranked) = rank(request, &target)?;
            (of_items(&target, &asked.query, response.items, ranked.iter().map(Offered::candidate))?, response.info)
        }
        Request::Predict(request) => {
            let (target, item) = (target(access, &dataset, &request)?, request.item.clone());
            let (explanation, info) = with_predictor(request, &target, |model, query, item, bounds| {
                model.explain(&target.snapshot, query, item, bounds)
            })?;
            (vec![message(item, explanation)], Some(info))
        }
    };
    Ok(ExplainResponse { explanations, info })
}

fn of_items<'a>(
    target: &Target,
    query: &Query,
    items: Vec<ScoredItem>,
    candidates: impl Iterator<Item = Candidate<'a>>,
) -> Result<Vec<v1::Explanation>> {
    let explanations =
        target.scorer()?.explain(&target.snapshot, query, &candidates.take(EXPLAINED_ITEMS).collect_vec())?;
    Ok(items.into_iter().zip(explanations).map(|(item, explanation)| message(item.id, explanation)).collect())
}

fn message(item: String, Explanation { total, baseline, contributions }: Explanation) -> v1::Explanation {
    let contributions = contributions.into_iter().map(|c| v1::Contribution {
        feature: c.feature,
        value: c.value.map(widen),
        effect: c.effect,
    });
    v1::Explanation { item, total, baseline, contributions: contributions.collect() }
}
