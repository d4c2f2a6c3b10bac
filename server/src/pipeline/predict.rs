use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Candidate, Error, Query, Result};
use kindred_models::{Bounds, Predictor, Serving, Task};
use kindred_proto::v1::{PredictRequest, PredictResponse, ReplyInfo};

use super::request::{Asked, address, asker, conformed};
use super::{Question, Target};

/// Puts a request to the model's predictor through `call`.
pub(super) fn with_predictor<T>(
    request: PredictRequest,
    target: &Target,
    call: impl FnOnce(&dyn Predictor, &Query, &Candidate<'_>, Bounds) -> Result<T>,
) -> Result<(T, ReplyInfo)> {
    let Serving::Predictor(predictor) = &target.served.model.serving else {
        return Err(Error::Precondition("model: it ranks items; call Recommend or Rank".into()));
    };
    let asked = Asked::new(&target.snapshot, asker!(request, ..Default::default()))?;
    let attributes = conformed(&target.snapshot, Scope::Item, "item_attributes", request.item_attributes)?;
    let item = Candidate {
        item: target.snapshot.items.find(&request.item),
        attributes: Some(&attributes),
        hide_history: false,
    };
    let answer =
        call(&**predictor, &asked.query, &item, Bounds { floor: request.floor, ceiling: request.ceiling }.check()?)?;
    let mut info = asked.info(target, None);
    if !request.item.is_empty() && item.item.is_none() {
        info.notices.push("The item is unknown, and is treated as a newcomer.".into());
    }
    Ok((answer, info))
}

impl Question for PredictRequest {
    const TASK: Task = Task::Value;
    type Answer = PredictResponse;

    address!();

    fn answer_from(self, target: &Target) -> Result<PredictResponse> {
        let (estimate, info) = with_predictor(self, target, |model, query, item, bounds| {
            model.predict(&target.snapshot, query, item, bounds)
        })?;
        Ok(PredictResponse {
            value: estimate.value,
            low: estimate.low,
            high: estimate.high,
            known: estimate.known,
            info: Some(info),
        })
    }
}
