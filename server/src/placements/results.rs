//! An experiment's results as a reply, with a verdict in words.

use itertools::Itertools;
use kindred_feature_store::Result;
use kindred_models::evaluation::Interval;
use kindred_models::evaluation::online::{Comparison, Difference, Rate, USERS_TO_JUDGE};
use kindred_proto::v1::{self, Experiment, GetExperimentResponse};
use strum::IntoEnumIterator;

use crate::host::{ExperimentCounts, Hosted};
use crate::wire;

fn verdict(comparison: &Comparison<'_>, placements: &[&String]) -> String {
    let sentence = |Difference { arm, rate, is_better }| {
        let relation = if is_better { "better" } else { "worse" };
        let figure = rate.map_or("users' preference".into(), |rate| rate.to_string().replace('_', " "));
        format!("`{}` is {relation} than `{}` in {figure}.", placements[arm], placements[0])
    };
    match comparison.differences() {
        None => format!("It is too early to say: each arm needs {USERS_TO_JUDGE} users at the least."),
        Some(differences) if differences.is_empty() => "No difference is beyond noise so far.".into(),
        Some(differences) => differences.into_iter().map(sentence).join(" "),
    }
}

pub fn results(hosted: &Hosted, experiment: &Experiment) -> Result<GetExperimentResponse> {
    let ExperimentCounts { arms, since, conversions, revenue } = hosted.experiment_counts(experiment)?;
    let comparison = Comparison { arms: &arms, is_interleaved: experiment.interleave };
    let placements = std::iter::once(&experiment.placement).chain(&experiment.challengers).collect_vec();
    let is_measured = |rate: &Rate| match rate {
        Rate::ClickThroughRate => true,
        Rate::ConversionRate => !conversions.is_absent,
        Rate::RevenuePerSession => !revenue.is_absent,
    };
    let by_name = |figure: &dyn Fn(Rate) -> Option<Interval>| {
        let named = |rate: Rate| Some((rate.to_string(), wire::interval(figure(rate)?)));
        Rate::iter().filter(is_measured).filter_map(named).collect()
    };
    let arm = |n: usize| {
        let total = arms[n].total();
        v1::Arm {
            placement: placements[n].clone(),
            users: total.users as u64,
            replies: total.replies as u64,
            metrics: by_name(&|rate| comparison.rate(n, rate)),
            lifts: by_name(&|rate| comparison.lift(n, rate)),
        }
    };
    let unpriced: f64 = arms.iter().map(|arm| arm.total().unpriced).sum();
    let revenue_source = if unpriced > 0.0 && !revenue.is_absent {
        format!("{} Conversions that lack it add nothing, and there are {unpriced}.", revenue.sentence)
    } else {
        revenue.sentence.clone()
    };
    let verdict = if since.is_none() && experiment.stopped.is_some() {
        "There is no result: it had no replies, or they expired under a version that stored no results.".into()
    } else {
        verdict(&comparison, &placements)
    };
    Ok(GetExperimentResponse {
        experiment: Some(experiment.clone()),
        arms: (0..arms.len()).map(arm).collect(),
        preference: comparison.preference().map(wire::interval),
        verdict,
        conversion_source: conversions.sentence.clone(),
        revenue_source,
        first_reply: since.map(wire::timestamp),
    })
}
