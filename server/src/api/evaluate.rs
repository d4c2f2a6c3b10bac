//! Judging a model by a time split, or on the caller's own cases.

use std::sync::Arc;

use foldhash::HashSet;
use kindred_feature_store::filter::Filter;
use kindred_feature_store::{Error, Place, Query, Result, limits};
use kindred_models::evaluation::metrics::{self, Hits, Metrics};
use kindred_models::evaluation::{self, Evaluation, TimeSplit};
use kindred_models::{Estimate, Progress, Task};
use kindred_proto::v1::case::Query as CaseQuery;
use kindred_proto::v1::{Case, EvaluateRequest, EvaluateResponse, RecommendRequest};
use rayon::prelude::*;

use crate::host::{Card, Served};
use crate::pipeline::{Question, Target, list_length};
use crate::wire;

const DEFAULT_TEST_SHARE: f64 = 0.1;

pub fn evaluate(
    target: &Target,
    card: &Card,
    request: &EvaluateRequest,
    progress: Progress,
) -> Result<EvaluateResponse> {
    let training = card.recipe.training(target.snapshot.clone(), progress)?;
    let k = list_length(request.k)?;
    let evaluation = if request.cases.is_empty() {
        let test_share = request.test_share.unwrap_or(DEFAULT_TEST_SHARE);
        if !(test_share > 0.0 && test_share < 1.0) {
            return Err(Error::invalid("test_share", "must be between 0 and 1"));
        }
        let bind = |text| Filter::parse(text)?.for_items(&target.snapshot, &Query::default(), None, &|_| false);
        let filter = wire::given(&*request.filter).map(bind).transpose().at("filter")?;
        if let Some((name, _)) = filter.iter().flat_map(|filter| &filter.parameters).next() {
            return Err(Error::invalid(
                "filter",
                format!("a time split has one filter for all queries, so it cannot read {name}"),
            ));
        }
        let passing = filter.map(|filter| target.hosted.filters.passing(&filter));
        let split = TimeSplit { test_share, k, allow_seen: request.allow_seen, passing };
        split.evaluate(card.recipe.algorithm()?, &card.recipe.settings, card.task, &training)?
    } else {
        let (name, model) = evaluation::baseline(card.task, &training)?;
        let baseline = Target { served: Arc::new(Served { identity: None, model }), ..target.clone() };
        let ((queries, metrics), (_, baseline_metrics)) = (judge(target, request, k)?, judge(&baseline, request, k)?);
        let at_k = if card.task == Task::Ranking { format!(", at k = {k}") } else { String::new() };
        let protocol = format!("The stored model answered the {} given queries{at_k}.", request.cases.len());
        Evaluation { protocol, queries, metrics, baseline: name, baseline_metrics }
    };
    let Evaluation { protocol, queries, metrics, baseline, baseline_metrics } = evaluation;
    Ok(EvaluateResponse { metrics, baseline: baseline.into(), baseline_metrics, queries: queries as u32, protocol })
}

/// The number of cases that have a truth, and the metrics over them.
fn judge(target: &Target, request: &EvaluateRequest, k: usize) -> Result<(usize, Metrics)> {
    fn each<T: Send>(cases: &[Case], judge: impl Fn(&Case) -> Result<Option<T>> + Sync) -> Result<Vec<T>> {
        let judged =
            cases.par_iter().enumerate().map(|(n, case)| judge(case).map_err(|e| e.within(format_args!("cases[{n}]"))));
        let judged: Vec<T> = judged.filter_map(Result::transpose).collect::<Result<_>>()?;
        if judged.is_empty() { Err(Error::invalid("cases", "no query has a truth")) } else { Ok(judged) }
    }
    match target.served.model.task() {
        Task::Ranking => {
            let lists = each(&request.cases, |case| {
                let Some(CaseQuery::Recommend(query)) = &case.query else {
                    return Err(Error::invalid("recommend", "is required, as the model ranks"));
                };
                let filter = wire::given(&request.filter).unwrap_or(&query.filter).clone();
                let query = RecommendRequest {
                    k: k as u32,
                    allow_seen: request.allow_seen.or(query.allow_seen),
                    filter,
                    ..query.clone()
                };
                let relevant: HashSet<&String> = case.relevant.iter().collect();
                let ranks = query.answer_from(target)?.items.iter().map(|item| relevant.contains(&item.id)).collect();
                Ok((!relevant.is_empty()).then_some(Hits { ranks, relevant: relevant.len() }))
            })?;
            Ok((lists.len(), metrics::of_lists(&lists, k)))
        }
        Task::Value => {
            let results = each(&request.cases, |case| {
                let Some(CaseQuery::Predict(query)) = &case.query else {
                    return Err(Error::invalid("predict", "is required, as the model predicts"));
                };
                let answer = query.clone().answer_from(target)?;
                let estimate =
                    Estimate { value: answer.value, low: answer.low, high: answer.high, known: answer.known };
                Ok(case.value.map(limits::check_number).transpose().at("value")?.map(|truth| (estimate, truth)))
            })?;
            Ok((results.len(), metrics::of_values(&results)))
        }
    }
}
