//! A caller's queries and truth, as evaluation takes them.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Error, Place, Result, Snapshot, limits};
use kindred_models::evaluation::{Answer, Case};
use kindred_models::{Bounds, Task};
use kindred_proto::v1;
use kindred_proto::v1::case::Query;

use super::request::{Asked, asker, conformed};
use crate::host::Hosted;
use crate::limits::check_count;

fn answer(snapshot: &Snapshot, truth: &v1::Truth) -> Result<Answer> {
    let value = truth.value.map(limits::check_number).transpose().at("truth.value")?;
    Ok(Answer {
        item: snapshot.items.ids.find(&truth.item),
        grade: value.unwrap_or(1.0).max(0.0),
        value,
        propensity: truth.propensity,
    })
}

/// `filter`, if given, replaces each query's own.
pub fn cases(
    hosted: &Hosted,
    snapshot: &Arc<Snapshot>,
    task: Task,
    cases: Vec<v1::Case>,
    filter: &str,
) -> Result<Vec<Case>> {
    let case = |v1::Case { query, truth }| match (query, task) {
        (Some(Query::Recommend(request)), Task::Ranking) => {
            check_count("the length of truth", truth.len())?;
            let asked = Asked::new(snapshot, asker!(request))?;
            let filter = asked.filter(snapshot, crate::wire::given(filter).unwrap_or(&request.filter), &|_| false)?;
            Ok(Some(Case {
                answers: truth
                    .iter()
                    .rev()
                    .unique_by(|truth| &truth.item)
                    .map(|truth| answer(snapshot, truth))
                    .try_collect()?,
                allow_seen: request.allow_seen,
                among: filter.map(|filter| hosted.filters.passing(&filter)),
                excluded: request.exclude.iter().filter_map(|id| snapshot.items.ids.find(id)).collect(),
                query: asked.query,
                ..Case::default()
            }))
        }
        (Some(Query::Predict(request)), Task::Value) => {
            let Some(truth) = truth.iter().find(|truth| truth.value.is_some()) else { return Ok(None) };
            Ok(Some(Case {
                answers: vec![Answer {
                    item: snapshot.items.find(&request.item),
                    grade: 1.0,
                    ..answer(snapshot, truth)?
                }],
                item_attributes: conformed(snapshot, Scope::Item, "item_attributes", request.item_attributes)?,
                bounds: Bounds { floor: request.floor, ceiling: request.ceiling }.check()?,
                query: Asked::new(snapshot, asker!(request, ..Default::default()))?.query,
                ..Case::default()
            }))
        }
        (_, Task::Ranking) => Err(Error::invalid("recommend", "is required, as the model ranks")),
        (_, Task::Value) => Err(Error::invalid("predict", "is required, as the model predicts")),
    };
    let placed = cases
        .into_iter()
        .enumerate()
        .map(|(n, one)| case(one).map_err(|error: Error| error.within(format_args!("cases[{n}]"))));
    let cases: Vec<Case> = placed.flatten_ok().try_collect()?;
    if cases.iter().all(|case| case.answers.is_empty()) {
        Err(Error::invalid("cases", "no query has a truth"))
    } else {
        Ok(cases)
    }
}
