//! Requests as they were made, each with features from before it. The sources are fitted to events older than all.

use std::borrow::Cow;
use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::features::{Fact, Lens, Plan, Survey};
use kindred_feature_store::{Duration, Index, ItemIx, ItemSet, Query, Result, Snapshot, Time};

use super::Ranker;
use super::requests::Sampling;
use super::rows::{Lesson, List, NEGATIVES};
use super::sources::{self, Source, Sources};
use crate::holdout::Shape;
use crate::replay::{Occasions, sweep};
use crate::{RowOrigin, Training, feedback};

const LONGEST_HORIZON: Duration = Duration(90 * Duration::DAY.0);

/// When each item became a candidate: at its creation, or else its first event.
struct Births {
    /// In order of time.
    items: Vec<(Time, ItemIx)>,
    /// The first `n * stride` items, for each `n`.
    prefixes: Vec<ItemSet>,
    stride: usize,
}

impl Births {
    fn new(snapshot: &Snapshot, facts: &[Fact], timed: bool) -> Self {
        let all = (0..snapshot.items.ids.len()).map(ItemIx::new);
        let mut born =
            all.clone().map(|item| snapshot.items.created(item).filter(|_| timed).unwrap_or(Time::MAX)).collect_vec();
        for (item, time) in facts.iter().filter_map(|fact| Some((fact.event.item?, fact.time()))) {
            born[item.get()] = born[item.get()].min(time);
        }
        let items = born.into_iter().zip(all).filter(|(time, _)| *time != Time::MAX).sorted_unstable().collect_vec();
        let stride = items.len().div_ceil(256).max(1);
        let mut prefixes = vec![ItemSet::default()];
        for chunk in items.chunks(stride) {
            let mut prefix = prefixes[prefixes.len() - 1].clone();
            chunk.iter().for_each(|(_, item)| prefix.insert(*item));
            prefixes.push(prefix);
        }
        Self { items, prefixes, stride }
    }

    fn before(&self, time: Time) -> ItemSet {
        let count = self.items.partition_point(|(born, _)| *born < time);
        let mut items = self.prefixes[count / self.stride].clone();
        self.items[count - count % self.stride..count].iter().for_each(|(_, item)| items.insert(*item));
        items
    }
}

/// In order of time, and then those of logged replies.
pub(super) fn lists(
    config: &Ranker,
    sources: &[Source],
    training: &Training,
    plan: &Arc<Plan>,
    (lens, facts): (&Lens<'_>, &[Fact]),
    survey: &Survey,
    shape: &Shape,
) -> Result<Vec<List>> {
    let Training { snapshot, schema, progress, .. } = training;
    let horizon = config.horizon.unwrap_or(survey.part(1.0 / 20.0).min(LONGEST_HORIZON));
    // The very first requests have no history to be ranked by, and sources need most of it to be fitted to.
    let skipped = if sources.is_empty() { 0.02 } else { 0.8 };
    let sampling = Sampling {
        wanted: config.rows / (NEGATIVES + 5),
        horizon,
        skipped,
        keeps_clear: !sources.is_empty(),
        seed: config.seed,
    };
    // What a logged reply led to is learnt from that reply, where its place is known.
    let answered = feedback::answered(training, facts);
    let echoes: foldhash::HashSet<_> = answered.iter().flat_map(|one| &one.facts).map(|fact| fact.index).collect();
    let unprompted: Cow<'_, [Fact]> = if echoes.is_empty() {
        facts.into()
    } else {
        facts.iter().filter(|fact| !echoes.contains(&fact.index)).copied().collect()
    };
    let requests = sampling.requests(lens, &Occasions::new(lens, &unprompted, training.target.as_ref()));
    let first_logged = answered.get((skipped * answered.len() as f64) as usize).map(|one| one.reply.time);
    let start =
        requests.first().map(|(cut, _)| *cut).into_iter().chain(first_logged).min().filter(|_| !sources.is_empty());
    let sources = match start {
        Some(cut) => Sources::load(&sources::fit(
            sources,
            &Training { snapshot: snapshot.before(cut).into(), ..training.part(0.0, 0.5) },
        )?)?,
        None => Sources::default(),
    };
    let births = Births::new(snapshot, facts, schema.timed);
    let visited = sweep(plan, training, facts, &requests, progress, |tallies, cut, request| {
        let (occasion, mut random) = (&request.occasion, request.random.clone());
        let (query, group) = (&occasion.query, occasion.group);
        let (cut_off, altered) =
            (Query { until: Some(cut), ..query.clone() }, request.altered || !query.history.is_empty());
        let lesson = Lesson {
            reader: &tallies.reader(query)?,
            opinions: &sources.opinions(snapshot, &cut_off)?,
            origin: RowOrigin {
                request: 0,
                user: query.user,
                item: None,
                group,
                time: query.time,
                cut,
                altered,
                label: 0.0,
            },
            gains: &occasion.gains,
            is_held_out: request.is_later,
            may_hide: shape.has_item_attributes,
            weight: None,
        };
        if occasion.has_impressions {
            let shown = occasion.gains.iter().map(|(item, _)| *item).collect();
            return Ok([lesson.list(&shown, usize::MAX, false, &mut random)?, None]);
        }
        let existing = births.before(cut);
        let mut eligible = existing.clone();
        schema.remove_seen(snapshot, query, schema.allow_seen, cut, &mut eligible);
        let mut lists = [lesson.list(&eligible, config.candidates, false, &mut random)?, None];
        if shape.has_item_attributes && occasion.chosen().any(|item| !existing.contains(item)) {
            let mut new = births.before(request.end.min(occasion.began + horizon));
            new.subtract(&existing);
            lists[1] = lesson.list(&new, config.candidates, true, &mut random)?;
        }
        Ok(lists)
    })?;
    let logged = super::logged::lists(
        &answered,
        (start.unwrap_or(Time::MIN), sampling.wanted),
        &sources,
        training,
        plan,
        facts,
    )?;
    Ok(visited.into_iter().flatten().flatten().chain(logged).collect())
}
