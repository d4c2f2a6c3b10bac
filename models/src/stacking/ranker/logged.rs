//! Requests from the log of replies, corrected for where and how often each item was shown (Joachims et al., 2017).

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::features::{Fact, Plan};
use kindred_feature_store::records::Shown;
use kindred_feature_store::{ItemSet, Query, Result, Time};

use super::rows::{Lesson, List};
use super::sources::Sources;
use crate::feedback::{Answered, Attention};
use crate::replay::sweep;
use crate::seed::random;
use crate::{RowOrigin, Training};

/// The most that one choice may count, beside one at the top of a list that is always shown.
const CLIP: f64 = 20.0;
const LATER_SHARE: f64 = 0.15;

/// A list for each choice in the latest `wanted` replies that had one from `start` on, against what was passed over.
pub(super) fn lists(
    answered: &[Answered<'_>],
    (start, wanted): (Time, usize),
    sources: &Sources,
    training: &Training,
    plan: &Arc<Plan>,
    facts: &[Fact],
) -> Result<Vec<List>> {
    let taken = answered
        .iter()
        .filter(|one| one.reply.time >= start && one.facts.iter().any(|fact| fact.strength > 0.0))
        .collect_vec();
    let (taken, attention, snapshot) =
        (&taken[taken.len().saturating_sub(wanted)..], Attention::fit(answered), &training.snapshot);
    let requests =
        taken.iter().enumerate().map(|(n, one)| (one.cut(), (n, *one))).sorted_by_key(|(cut, _)| *cut).collect_vec();
    let visited = sweep(plan, training, facts, &requests, &training.progress, |tallies, cut, &(n, one)| {
        let query = one.query(snapshot);
        let cut_off = Query { until: Some(cut), ..query.clone() };
        let (reader, opinions) = (tallies.reader(&query)?, sources.opinions(snapshot, &cut_off)?);
        let (chosen, passed): (Vec<&Shown>, Vec<_>) = one.reply.items.iter().partition(|shown| one.gain(shown) > 0.0);
        let lists = chosen.into_iter().map(|choice| {
            let lesson = Lesson {
                reader: &reader,
                opinions: &opinions,
                origin: RowOrigin {
                    request: 0,
                    user: query.user,
                    item: None,
                    group: None,
                    time: query.time,
                    cut,
                    altered: false,
                    label: 0.0,
                },
                gains: &[(choice.item(), one.gain(choice))],
                is_held_out: n as f64 >= (1.0 - LATER_SHARE) * taken.len() as f64,
                may_hide: false,
                weight: Some(CLIP.min(1.0 / (attention.of(choice) * f64::from(choice.propensity))) as f32),
            };
            let shown: ItemSet = passed.iter().chain([&choice]).map(|shown| shown.item()).collect();
            lesson.list(&shown, usize::MAX, false, &mut random(n as u64, choice.position as usize))
        });
        lists.flatten_ok().collect::<Result<Vec<_>>>()
    })?;
    Ok(visited.into_iter().flatten().collect())
}
