//! Turning history back into the requests that made it, and building their features as of each one's cut.

mod occasions;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use itertools::Itertools;
use kindred_feature_store::features::{Fact, Lens, Plan, Tallies};
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Query, Result, Time};
pub(crate) use occasions::{Occasion, Occasions};
use rand::RngExt;
use rayon::prelude::*;

use crate::seed::Random;
use crate::{Progress, Training};

/// Each concurrent sweep holds its own tables.
const SWEEPS: usize = 8;

/// Calls `visit` for each request, with the tables as they stood just before its cut. `requests` are in order of cut.
pub(crate) fn sweep<R: Sync, T: Send>(
    plan: &Arc<Plan>,
    training: &Training,
    facts: &[Fact],
    requests: &[(Time, R)],
    progress: &Progress,
    visit: impl Fn(&Tallies, Time, &R) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let lens = plan.set.lens(&training.snapshot)?;
    let done = AtomicUsize::new(0);
    let stretch = requests.len().div_ceil(rayon::current_num_threads().min(SWEEPS)).max(1);
    let stretches = requests.par_chunks(stretch).map(|requests_here| {
        let mut tallies = Tallies::empty(plan.clone(), training.snapshot.clone());
        let mut rest = facts;
        let visited = requests_here.iter().map(|(cut, request)| {
            let (due, later) = rest.split_at(rest.partition_point(|fact| fact.time() < *cut));
            rest = later;
            tallies.advance(&lens, due, *cut);
            progress
                .report("replaying history", done.fetch_add(1, Ordering::Relaxed) as f32 / requests.len() as f32)?;
            visit(&tallies, *cut, request)
        });
        visited.collect::<Result<Vec<T>>>()
    });
    Ok(stretches.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// `wanted` of the positions below `count`, in order. A position's weight halves every `half_life` from the end.
pub(crate) fn favour_recent(count: usize, wanted: usize, half_life: f64, random: &mut Random) -> Vec<usize> {
    if count <= wanted {
        return (0..count).collect();
    }
    // The Gumbel trick: the largest log-weights plus noise are a weighted sample without replacement.
    let key =
        |position: usize| position as f64 * std::f64::consts::LN_2 / half_life - (-random.random::<f64>().ln()).ln();
    let mut keyed: Vec<(f64, usize)> = (0..count).map(key).zip(0..).collect();
    keyed.select_nth_unstable_by(wanted, |a, b| b.0.total_cmp(&a.0));
    keyed[..wanted].iter().map(|(_, position)| *position).sorted_unstable().collect()
}

/// The request that an event answered: its user, its time and its context, but none of its outcomes.
pub(crate) fn query_of(lens: &Lens<'_>, fact: &Fact) -> Query {
    let value = |name: &str| lens.snapshot.contexts.get(name).at(fact.event.row(Scope::Event), Time::MAX).clone();
    let context = lens.schema.usable(Scope::Event).map(|field| (field.name.clone(), value(&field.name)));
    Query {
        user: fact.event.user,
        context: context.filter(|(_, value)| !value.is_missing()).collect(),
        time: lens.schema.timed.then_some(fact.time()),
        ..Query::default()
    }
}
