//! Requests made by hiding each user's latest events from the features and the sources alike.
//!
//! Few users give few requests, so the events before those are then hidden in turn. For newcomers, some items are
//! hidden whole.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::features::{Plan, Tallies};
use kindred_feature_store::{Error, Index, Result, Time, Token};
use rayon::prelude::*;

use super::Ranker;
use super::rows::{Lesson, List, NEGATIVES};
use super::sources::{self, Source, Sources};
use crate::holdout::Shape;
use crate::holdout::{Case, Cutting, Holdout, Split};
use crate::seed::random;
use crate::{RowOrigin, Task, Training};

const ROUNDS: usize = 4;
const HIDDEN_SHARE: f64 = 0.15;
/// One user in so many decides when to stop growing trees.
const HELD_OUT: u64 = 4;

fn of_holdout(config: &Ranker, sources: &[Source], holdout: &Holdout, plan: &Arc<Plan>) -> Result<Vec<List>> {
    let Training { snapshot, schema, progress, .. } = &holdout.training;
    let sources = Sources::load(&sources::fit(sources, &holdout.training)?)?;
    let tallies = Tallies::current(plan.clone(), snapshot.clone())?;
    let list = |(stream, Case { query, answers, among, .. }): (usize, &Case)| {
        progress.report("replaying history", 1.0)?;
        let asker = query.user.map_or(stream, Index::get) as u64;
        let lesson = Lesson {
            reader: &tallies.reader(query)?,
            opinions: &sources.opinions(snapshot, query)?,
            origin: RowOrigin {
                request: 0,
                user: query.user,
                item: None,
                group: query.group,
                time: query.time,
                cut: Time::MAX,
                altered: true,
                label: 0.0,
            },
            gains: &answers.iter().filter_map(|answer| Some((answer.item?, answer.grade as f32))).collect_vec(),
            is_held_out: Token(config.seed).with(Token(asker)).0.is_multiple_of(HELD_OUT),
            may_hide: false,
            weight: None,
        };
        let mut eligible = snapshot.catalogue();
        schema.remove_seen(snapshot, query, schema.allow_seen, Time::MAX, &mut eligible);
        among.iter().for_each(|among| eligible.intersect(among));
        lesson.list(&eligible, config.candidates, among.is_some(), &mut random(config.seed, stream))
    };
    holdout.cases.par_iter().enumerate().map(list).filter_map(Result::transpose).collect()
}

/// The most valuable come last.
pub(super) fn lists(
    config: &Ranker,
    sources: &[Source],
    training: &Training,
    plan: &Arc<Plan>,
    shape: &Shape,
) -> Result<Vec<List>> {
    let (wanted, mut rounds, mut asked) = (config.rows / (NEGATIVES + 5), Vec::new(), 0);
    let cut = |split, whole: &Training, most| match (Cutting {
        share: HIDDEN_SHARE,
        ..Cutting::new(split, config.seed, most)
    })
    .cut(whole, Task::Ranking)
    {
        Err(Error::Precondition(_)) => Ok(None),
        other => other.map(Some),
    };
    if let Some(holdout) =
        shape.has_newcomers.then(|| cut(Split::Items, &training.part(0.0, 0.2), wanted / 3)).transpose()?.flatten()
    {
        asked += holdout.cases.len();
        rounds.push(of_holdout(config, sources, &holdout, plan)?);
    }
    let mut rest = training.clone();
    for round in (0..ROUNDS).map(|round| (round + 1) as f32) {
        rest.progress = training.progress.part(0.2 * round, 0.2 * (round + 1.0));
        let Some(holdout) =
            (2 * asked < wanted).then(|| cut(Split::UserTime, &rest, wanted - asked)).transpose()?.flatten()
        else {
            break;
        };
        asked += holdout.cases.len();
        rounds.push(of_holdout(config, sources, &holdout, plan)?);
        rest = holdout.training;
    }
    Ok(rounds.into_iter().rev().flatten().collect())
}
