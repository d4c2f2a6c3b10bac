//! Whether a newly trained model may take the place of the one that serves.

use itertools::Itertools;
use kindred_feature_store::{Index, Result};

use super::{Fit, bootstrap};
use crate::holdout::{Cutting, Split, judging};
use crate::{Model, Task, Training};

/// With fewer events that the serving model has not seen, its recipe is trained again instead.
const UNSEEN_EVENTS: usize = 200;
const QUERIES: usize = 5_000;

pub struct Champion<'a> {
    pub model: &'a Model,
    pub fit: Fit<'a>,
    /// One past the index of the last event that it was trained on.
    pub events_end: usize,
}

/// Whether the challenger is no more than a standard error worse on the latest events, and a sentence that says so.
pub fn challenge(champion: &Champion<'_>, challenger: Fit<'_>, whole: &Training) -> Result<(bool, String)> {
    let (task, selection) = (champion.model.task(), whole.selection(champion.model.task()));
    let facts = whole.facts(&selection)?.1;
    let unseen = facts.iter().rev().take_while(|fact| fact.index.get() >= champion.events_end).count();
    // The challenger learns from half of what is new, since being newer is its whole advantage.
    let share = if unseen >= UNSEEN_EVENTS { (unseen as f64 / 2.0 / facts.len() as f64).min(0.1) } else { 0.1 };
    let mut holdout = Cutting { share, ..Cutting::new(Split::Time, 0, QUERIES) }.cut(whole, task)?;
    let Training { snapshot, progress, .. } = &holdout.training;
    let refitted =
        (unseen < UNSEEN_EVENTS).then(|| (champion.fit)(snapshot.clone(), progress.part(0.0, 0.5))).transpose()?;
    let models = [refitted.as_ref().unwrap_or(champion.model), &challenger(snapshot.clone(), progress.part(0.5, 1.0))?];
    if models[1].task() != task {
        return Ok((false, "It does another job than the serving version.".into()));
    }
    if task == Task::Ranking {
        judging::settle(&mut holdout.cases, champion.model, snapshot);
    }
    let [old, new] = models.map(|model| judging::merits(model, snapshot, &holdout.cases, 10, progress));
    let [old, new] = [old?, new?].map(|merits| merits.into_iter().flatten().collect_vec());
    let (lead, units) = (new.iter().zip(&old).map(|(new, old)| new - old).collect(), (0..old.len()).collect_vec());
    let [old, new, lead] = bootstrap::intervals(&[old, new, lead], &units, 0)[..] else {
        return Ok((false, String::new()));
    };
    let figure = if task == Task::Ranking { "NDCG@10" } else { "MAE" };
    let sentence = format!(
        "On {} of the latest queries, {figure} is {:.4} against the serving version's {:.4}.",
        units.len(),
        new.value.abs(),
        old.value.abs()
    );
    Ok((!units.is_empty() && lead.value >= -(lead.high - lead.low) / 4.0, sentence))
}
