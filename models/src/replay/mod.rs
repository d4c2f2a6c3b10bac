//! Turning history back into the requests that made it, and building their features as of each one's cut.

mod occasions;

use std::sync::Arc;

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
const FACTS_BETWEEN_CHECKS: usize = 1 << 21;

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
    let length = requests.len().div_ceil(rayon::current_num_threads().min(SWEEPS)).max(1);
    // Each stretch of requests starts from a copy of the tables, so that the history before it is counted once.
    let (mut cursor, mut starts) = (Cursor::new(plan, training, facts), Vec::new());
    for (n, (cut, _)) in requests.iter().step_by(length).enumerate() {
        starts.extend((n > 0).then(|| cursor.clone()));
        cursor.advance(&lens, *cut, progress)?;
    }
    starts.push(cursor);
    let stretches = starts.into_par_iter().zip(requests.par_chunks(length));
    let visited = stretches.map(|(cursor, requests)| cursor.visit(&lens, requests, progress, &visit));
    Ok(visited.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// Tables on their way through history, and the facts that they have yet to count.
#[derive(Clone)]
pub(crate) struct Cursor<'a>(Tallies, &'a [Fact]);

impl<'a> Cursor<'a> {
    pub fn new(plan: &Arc<Plan>, training: &Training, facts: &'a [Fact]) -> Self {
        Self(Tallies::empty(plan.clone(), training.snapshot.clone()), facts)
    }

    fn advance(&mut self, lens: &Lens<'_>, cut: Time, progress: &Progress) -> Result<()> {
        let due;
        (due, self.1) = self.1.split_at(self.1.partition_point(|fact| fact.time() < cut));
        // The remainder may be empty, and still moves the cut.
        let (blocks, remainder) = due.as_chunks::<FACTS_BETWEEN_CHECKS>();
        for due in blocks.iter().map(|block| &block[..]).chain([remainder]) {
            progress.check()?;
            self.0.advance(lens, due, cut);
        }
        Ok(())
    }

    /// A [`sweep`] in one stretch.
    pub fn visit<R, T>(
        mut self,
        lens: &Lens<'_>,
        requests: &[(Time, R)],
        progress: &Progress,
        visit: impl Fn(&Tallies, Time, &R) -> Result<T>,
    ) -> Result<Vec<T>> {
        let each = requests.iter().enumerate().map(|(n, (cut, request))| {
            progress.report("replaying history", n as f32 / requests.len() as f32)?;
            self.advance(lens, *cut, progress)?;
            visit(&self.0, *cut, request)
        });
        each.collect()
    }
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
