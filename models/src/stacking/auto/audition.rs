//! Trying each algorithm that suits the data by itself, to find those that are worth stacking.

use std::time::Instant;

use itertools::Itertools;
use kindred_feature_store::schema::{GroupKind, Scope};
use kindred_feature_store::{Error, Result};

use crate::algorithms::{Als, Complements, Content, Ease, Hybrid, Item2Vec, Knn, Repeat, SessionKnn};
use crate::entry::Entry;
use crate::holdout::{Cutting, Shape, Split};
use crate::stacking::ranker::Source;
use crate::tuning::{Trial, Validation};
use crate::{Report, Task, Training};

/// With fewer events, nothing can be told apart on a part of them.
const EVENTS_TO_COMPARE: usize = 500;
/// A source goes on to be stacked if it gets this share of the best one's NDCG, and is among so many.
const PROMISE: f64 = 0.5;
const STACKED: usize = 5;
/// And is tuned if it gets this share, and is among so many.
const PROMISE_TO_TUNE: f64 = 0.8;
const TUNED: usize = 3;
const NEWCOMER_QUERIES: usize = 1_500;

pub(super) struct Audition<'a> {
    pub shape: &'a Shape,
    pub training: &'a Training,
    pub seed: u64,
    pub deadline: Instant,
}

impl Audition<'_> {
    /// Quickest first.
    fn suitable(&self) -> Vec<&'static Entry> {
        let (Shape { has_users, has_histories, has_item_attributes, has_newcomers, .. }, schema) =
            (*self.shape, &self.training.schema);
        let has_attributes = has_item_attributes || schema.usable(Scope::User).next().is_some();
        let has_baskets = schema.group == Some(GroupKind::Basket);
        let all = [
            (true, const { &Entry::of::<SessionKnn>() }),
            (true, const { &Entry::of::<Knn>() }),
            (has_item_attributes, const { &Entry::of::<Content>() }),
            (has_baskets && !has_users, const { &Entry::of::<Complements>() }),
            (has_users && schema.allow_seen, const { &Entry::of::<Repeat>() }),
            (true, const { &Entry::of::<Ease>() }),
            (true, const { &Entry::of::<Als>() }),
            (
                has_users && has_attributes && (has_newcomers || !schema.allow_seen) && !has_baskets,
                const { &Entry::of::<Hybrid>() },
            ),
            (schema.group == Some(GroupKind::Session), const { &Entry::of::<Item2Vec>() }),
        ];
        all.into_iter().filter(|(suits, _)| *suits && has_histories).map(|(_, algorithm)| algorithm).collect()
    }

    /// The tuned trials of the promising sources, best first.
    fn round(
        &self,
        validation: &Validation,
        sources: &[Source],
        what: &str,
        report: &mut Report,
    ) -> Result<Vec<Trial>> {
        let mut trials: Vec<Trial> = Vec::new();
        for (n, source) in sources.iter().enumerate().take_while(|(n, _)| *n == 0 || Instant::now() < self.deadline) {
            self.training.progress.report("trying sources", 0.5 * n as f32 / sources.len() as f32)?;
            match validation.try_out(source.algorithm, source.settings.clone()) {
                Ok(trial) => trials.push(trial),
                Err(Error::Precondition(why)) => {
                    report.notes.push(format!("Could not try `{}`: {why}.", source.algorithm.name))
                }
                Err(error) => return Err(error),
            }
        }
        trials.sort_by(|a, b| b.merit().total_cmp(&a.merit()));
        let best = trials.first().map_or(0.0, Trial::merit);
        // Models with vectors take the longest to fit, so they are tuned only where they lead.
        let is_worth = |trial: &&mut Trial| {
            trial.merit() > PROMISE_TO_TUNE * best && (trial.merit() == best || !trial.algorithm.capabilities.embeds)
        };
        for trial in trials.iter_mut().take(TUNED).filter(is_worth) {
            self.training.progress.report("tuning", 0.6)?;
            *trial = validation.tune(trial.clone(), self.deadline)?;
        }
        let given = Source::seeded(self.seed);
        let describe = |trial: &Trial| {
            let changes = Some(trial.changes(&given))
                .filter(|changes| !changes.is_empty())
                .map(|changes| format!("; tuned to {changes}"));
            format!(
                "`{}` {:.4} ({:.2} ms{})",
                trial.algorithm.name,
                trial.merit(),
                trial.micros / 1e3,
                changes.unwrap_or_default()
            )
        };
        report.notes.extend(
            (!trials.is_empty()).then(|| format!("NDCG@10 alone, {what}: {}.", trials.iter().map(describe).join(", "))),
        );
        if Instant::now() >= self.deadline {
            report.notes.push("The budget ran out before everything was tried.".into());
        }
        Ok(trials.into_iter().filter(|trial| trial.merit() > PROMISE * best).take(STACKED).collect())
    }

    /// The sources to stack, out of `named` or else of all that suit.
    pub fn hold(&self, named: Option<Vec<Source>>, report: &mut Report) -> Result<Vec<Source>> {
        let seeded = |algorithm| Source { algorithm, settings: Source::seeded(self.seed) };
        let sources = named.unwrap_or_else(|| self.suitable().into_iter().map(seeded).collect());
        if sources.is_empty() || self.shape.events < EVENTS_TO_COMPARE {
            return Ok(Vec::new());
        }
        let (quiet, split, mut trials) = (self.training.part(0.0, 0.0), self.shape.split(), Vec::new());
        let unless_unsplittable = |error| if let Error::Precondition(_) = error { Ok(Vec::new()) } else { Err(error) };
        if self.shape.has_newcomers {
            let able = sources.iter().filter(|source| source.algorithm.capabilities.cold_start).cloned().collect_vec();
            let round = Cutting::new(Split::Items, self.seed, NEWCOMER_QUERIES).cut(&quiet, Task::Ranking).and_then(
                |holdout| {
                    self.round(
                        &Validation { training: holdout.training, cases: holdout.cases },
                        &able,
                        "among items without events",
                        report,
                    )
                },
            );
            trials.extend(round.or_else(unless_unsplittable)?);
        }
        // Where nearly everything that is chosen is new, what only knows old items has nothing to add.
        if !(self.shape.is_fleeting && self.shape.has_newcomers) {
            let round = Validation::new(&quiet, Task::Ranking, split, self.seed)
                .and_then(|validation| self.round(&validation, &sources, &format!("on a {split} split"), report));
            trials.splice(..0, round.or_else(unless_unsplittable)?);
        }
        let distinct = trials.into_iter().unique_by(|trial| trial.algorithm.name);
        Ok(distinct.map(|trial| Source { algorithm: trial.algorithm, settings: trial.settings }).collect())
    }
}
