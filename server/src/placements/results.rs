//! An experiment's results. A user's replies are not independent, so intervals are over users, by the delta method.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use kindred_feature_store::records::{Reply, ReplySelector};
use kindred_feature_store::schema::{Schema, Scope};
use kindred_feature_store::{Duration, Event, Index, Result, Time, Token};
use kindred_models::evaluation::Interval;
use kindred_proto::v1::{self, Experiment, GetExperimentResponse};

use crate::host::Hosted;
use crate::wire::interval;

const METRICS: [&str; 3] = ["click_through_rate", "conversion_rate", "revenue_per_session"];
/// Without groups, a pause this long begins another session.
const PAUSE: Duration = Duration(30 * Duration::MINUTE.0);
/// With fewer users in an arm, the intervals cannot be trusted.
const USERS_TO_JUDGE: usize = 30;

/// A figure's numerator and denominator.
type Ratio = fn(&Tally) -> (f64, f64);

/// One user's sums in one arm.
#[derive(Default)]
struct Tally {
    replies: f64,
    clicked: f64,
    converted: f64,
    revenue: f64,
    sessions: f64,
    groups: HashSet<Token>,
    last: Option<Time>,
    /// For interleaving: the lists that this arm won, less those that it lost; and those that had a credited choice.
    lead: f64,
    contested: f64,
}

/// The ratio of two sums over users, and its variance.
fn ratio<'a>(
    tallies: impl ExactSizeIterator<Item = &'a Tally> + Clone,
    parts: fn(&Tally) -> (f64, f64),
) -> Option<(f64, f64)> {
    let (count, (top, bottom)) =
        (tallies.len() as f64, tallies.clone().map(parts).fold((0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1)));
    let spread: f64 = tallies.map(parts).map(|(own, of)| (own - of * top / bottom).powi(2)).sum();
    (bottom > 0.0 && count > 1.0).then(|| (top / bottom, spread / (bottom * bottom) * count / (count - 1.0)))
}

/// What a standard normal variable exceeds with the chance `tail`: Abramowitz and Stegun's 26.2.22.
fn normal_quantile(tail: f64) -> f64 {
    let t = (-2.0 * tail.ln()).sqrt();
    t - (2.30753 + 0.27061 * t) / (1.0 + 0.99229 * t + 0.04481 * t * t)
}

fn verdict(arms: &[v1::Arm], preference: Option<&v1::Interval>) -> String {
    if arms.iter().any(|arm| arm.users < USERS_TO_JUDGE as u64) {
        return format!("It is too early to say: each arm needs {USERS_TO_JUDGE} users at the least.");
    }
    let lifts =
        arms.iter().flat_map(|arm| arm.lifts.iter().map(move |(metric, lift)| (arm, metric.replace('_', " "), lift)));
    let differences = lifts.chain(preference.map(|preference| (&arms[1], "users' preference".into(), preference)));
    // Each further comparison is another chance of a false alarm, so each must clear a higher bar (Bonferroni).
    let differences = differences.filter(|(.., lift)| lift.high > lift.low || lift.value != 0.0).collect_vec();
    let bar = normal_quantile(0.025 / differences.len() as f64) / normal_quantile(0.025);
    let clear = differences.into_iter().filter(|(.., lift)| lift.value.abs() > bar * (lift.high - lift.low) / 2.0);
    let sentences = clear
        .map(|(arm, metric, lift)| {
            format!(
                "`{}` is {} than `{}` in {metric}.",
                arm.placement,
                if lift.value > 0.0 { "better" } else { "worse" },
                arms[0].placement
            )
        })
        .join(" ");
    if sentences.is_empty() { "No difference is beyond noise so far.".into() } else { sentences }
}

pub fn results(hosted: &Hosted, experiment: &Experiment) -> Result<GetExperimentResponse> {
    hosted.flush_log()?;
    let snapshot = hosted.dataset.snapshot()?;
    let meanings = Schema::infer(&snapshot).meanings(&snapshot);
    let is_positive = |event: &Event| event.kind.is_none_or(|kind| meanings[kind.get()].weight > 0.0);
    let echoes = snapshot.echoes().filter(|(_, event)| is_positive(event)).into_group_map();
    let amounts = snapshot.declared.spelling(Scope::Event, "revenue").map(|name| snapshot.contexts.get(name));
    let revenue = |event: &Event| {
        amounts.map_or(event.value, |column| column.at(event.row(Scope::Event), Time::MAX).number().unwrap_or(0.0))
    };

    let names = std::iter::once(&experiment.placement).chain(&experiment.challengers).collect_vec();
    let mut arms: Vec<HashMap<Token, Tally>> = names.iter().map(|_| HashMap::default()).collect();
    let count = |reply: Reply| {
        let (unit, events) = (
            Token::of(reply.user.as_ref().or(reply.group.as_ref()).unwrap_or(&reply.id)),
            echoes.get(&Token::of(&reply.id)),
        );
        let credited = |arm: usize| {
            let is_own = |event: &&&Event| {
                reply.items.iter().any(|shown| {
                    Some(shown.item()) == event.item && (!experiment.interleave || shown.team == Some(arm as u32))
                })
            };
            events.into_iter().flatten().filter(is_own).collect_vec()
        };
        for (arm, tallies) in
            arms.iter_mut().enumerate().filter(|(arm, _)| experiment.interleave || *arm == reply.arm as usize)
        {
            let (tally, own) = (tallies.entry(unit).or_default(), credited(arm));
            let purchases =
                own.iter().filter(|event| event.kind.is_some_and(|kind| snapshot.is_purchase(kind))).collect_vec();
            let has_paused = tally.last.replace(reply.time).is_none_or(|last| reply.time - last > PAUSE);
            tally.sessions +=
                f64::from(reply.group.as_ref().map_or(has_paused, |group| tally.groups.insert(Token::of(group))));
            tally.replies += 1.0;
            tally.clicked += f64::from(!own.is_empty());
            tally.converted += f64::from(!purchases.is_empty());
            tally.revenue +=
                purchases.iter().map(|event| revenue(event)).filter(|amount| amount.is_finite()).sum::<f64>();
            if experiment.interleave {
                let [ours, theirs] =
                    [own, credited(1 - arm)].map(|events| events.iter().map(|event| event.item).unique().count());
                tally.lead += f64::from(ours.cmp(&theirs) as i8);
                tally.contested += f64::from(ours + theirs > 0);
            }
        }
    };
    hosted.each_reply(
        &ReplySelector { experiment: Some(experiment.name.clone()), ..ReplySelector::default() },
        0,
        count,
    )?;

    let parts: [Ratio; 3] =
        [|own| (own.clicked, own.replies), |own| (own.converted, own.replies), |own| (own.revenue, own.sessions)];
    let figures = arms.iter().map(|tallies| parts.map(|parts| ratio(tallies.values(), parts))).collect_vec();
    let named = |figures: [Option<(f64, f64)>; 3]| -> BTreeMap<_, _> {
        METRICS
            .iter()
            .zip(figures)
            .filter_map(|(name, figure)| Some((name.to_string(), interval(Interval::normal(figure?.0, figure?.1)))))
            .collect()
    };
    let arm = |(n, tallies): (usize, &HashMap<Token, Tally>)| {
        let lift = |metric: usize| {
            figures[n][metric]
                .zip(figures[0][metric])
                .map(|(own, base)| (own.0 - base.0, own.1 + base.1))
                .filter(|_| n > 0 && !experiment.interleave)
        };
        let (users, replies) = (tallies.len() as u64, tallies.values().map(|tally| tally.replies as u64).sum());
        v1::Arm {
            placement: names[n].clone(),
            users,
            replies,
            metrics: named(figures[n]),
            lifts: named([0, 1, 2].map(lift)),
        }
    };
    let preference = arms
        .get(1)
        .and_then(|tallies| ratio(tallies.values(), |own| (own.lead, own.contested)))
        .map(|(value, variance)| interval(Interval::normal(value, variance)));
    let arms = arms.iter().enumerate().map(arm).collect_vec();
    Ok(GetExperimentResponse {
        experiment: Some(experiment.clone()),
        verdict: verdict(&arms, preference.as_ref()),
        arms,
        preference,
    })
}
