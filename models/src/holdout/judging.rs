//! Putting cases to a model.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::{Candidate, Error, ItemIx, Result, Snapshot};
use rayon::prelude::*;

use super::Case;
use super::metrics::{Hits, Metric, mean};
use crate::{Estimate, Model, Progress, Retrieval, Scorer, Serving};

const BATCH: usize = 32;

pub(crate) fn scorer(model: &Model) -> Result<&dyn Scorer> {
    model.scorer().ok_or_else(|| Error::invalid("against", "a model of values cannot be compared with one that ranks"))
}

/// Fixes each case's rule for seen items, so that every model meets the same, and drops the answers that the request
/// rules out. An item that is too new to be known stays, as a miss.
pub(crate) fn settle(cases: &mut [Case], model: &Model, snapshot: &Snapshot) {
    cases.par_iter_mut().for_each(|case| {
        case.allow_seen = Some(model.allows_seen(snapshot, case.allow_seen));
        let (eligible, among) = (case.eligible(model, snapshot), case.among.clone());
        let is_unborn = |item| !snapshot.items.exists(item) && among.as_ref().is_none_or(|among| among.contains(item));
        case.answers.retain(|answer| answer.item.is_none_or(|item| eligible.contains(item) || is_unborn(item)));
    });
}

pub(crate) fn lists(
    model: &Model,
    snapshot: &Arc<Snapshot>,
    cases: &[Case],
    k: usize,
    progress: &Progress,
) -> Result<Vec<Vec<ItemIx>>> {
    let scorer = scorer(model)?;
    let batches = cases.par_chunks(BATCH).map(|cases| {
        progress.report("judging", 0.0)?;
        let eligible = cases.iter().map(|case| case.eligible(model, snapshot)).collect_vec();
        let requests =
            cases.iter().zip(&eligible).map(|(case, eligible)| Retrieval { query: &case.query, eligible, k });
        let lists = scorer.retrieve_all(snapshot, &requests.collect_vec())?;
        Ok(lists.into_iter().map(|list| list.iter().map(|scored| scored.item).collect_vec()).collect_vec())
    });
    Ok(batches.collect::<Result<Vec<_>>>()?.concat())
}

/// Each case's estimate, with its true value.
pub(crate) fn estimates(
    model: &Model,
    snapshot: &Arc<Snapshot>,
    cases: &[Case],
    progress: &Progress,
) -> Result<Vec<(Estimate, f64)>> {
    let Serving::Predictor(predictor) = &model.serving else {
        return Err(Error::invalid("against", "a model that ranks cannot be compared with one of values"));
    };
    let estimate = |case: &Case| {
        progress.report("judging", 0.0)?;
        let (item, truth) = case.answers.first().map_or((None, None), |answer| (answer.item, answer.value));
        let candidate = Candidate { item, attributes: Some(&case.item_attributes), hide_history: false };
        Ok((predictor.predict(snapshot, &case.query, &candidate, case.bounds)?, truth.unwrap_or(f64::NAN)))
    };
    cases.par_iter().map(estimate).collect()
}

/// One figure for each case, of which more is better: NDCG at `k`, or minus the error. `None` where nothing is relevant.
pub(crate) fn merits(
    model: &Model,
    snapshot: &Arc<Snapshot>,
    cases: &[Case],
    k: usize,
    progress: &Progress,
) -> Result<Vec<Option<f64>>> {
    Ok(match model.serving {
        Serving::Scorer(_) => {
            let each = lists(model, snapshot, cases, k, progress)?.into_iter().zip(cases);
            each.map(|(list, case)| Some(Hits::new(&list, case.relevant())?.at(Metric::Ndcg, k))).collect()
        }
        Serving::Predictor(_) => estimates(model, snapshot, cases, progress)?
            .into_iter()
            .map(|(estimate, truth)| Some(-(estimate.value - truth).abs()))
            .collect(),
    })
}

pub(crate) fn merit(
    model: &Model,
    snapshot: &Arc<Snapshot>,
    cases: &[Case],
    k: usize,
    progress: &Progress,
) -> Result<f64> {
    Ok(mean(merits(model, snapshot, cases, k, progress)?.into_iter().flatten()).unwrap_or(0.0))
}
