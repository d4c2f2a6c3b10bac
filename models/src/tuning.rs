//! Choosing an algorithm's settings on held-out events, one setting at a time.

use std::time::Instant;

use itertools::Itertools;
use kindred_feature_store::{Duration, Error, Result};

use crate::entry::Entry;
use crate::holdout::metrics::mean;
use crate::holdout::{Case, Cutting, Split, judging};
use crate::{Model, Report, Settings, Task, Training};

const QUERIES: usize = 2_500;
const DEPTH: usize = 10;
/// A setting changes only for a gain of this many standard errors, since the best of many tries is lucky by itself.
const SURENESS: f64 = 1.0;

/// Held-out cases, and the data to fit to for them.
pub(crate) struct Validation {
    pub training: Training,
    pub cases: Vec<Case>,
}

/// Settings, and how they did.
#[derive(Clone)]
pub(crate) struct Trial {
    pub algorithm: &'static Entry,
    pub settings: Settings,
    /// For each case that could be judged: see [`judging::merits`].
    merits: Vec<f64>,
    /// The mean time of a request.
    pub micros: f64,
}

impl Trial {
    pub fn merit(&self) -> f64 {
        mean(self.merits.iter().copied()).unwrap_or(0.0)
    }

    fn beats(&self, other: &Self) -> bool {
        let (gain, gains) =
            (self.merit() - other.merit(), self.merits.iter().zip(&other.merits).map(|(own, other)| own - other));
        gain > SURENESS * (mean(gains.map(|one| (one - gain).powi(2))).unwrap_or(0.0) / self.merits.len() as f64).sqrt()
    }

    /// The settings that `given` lacks, such as `factors=32, alpha=10`.
    pub fn changes(&self, given: &Settings) -> String {
        self.settings
            .iter()
            .filter(|(key, _)| !given.contains_key(*key))
            .map(|(key, value)| format!("{key}={value}"))
            .join(", ")
    }
}

impl Validation {
    pub fn new(whole: &Training, task: Task, split: Split, seed: u64) -> Result<Self> {
        let holdout = Cutting::new(split, seed, QUERIES).cut(whole, task)?;
        Ok(Self { training: holdout.training, cases: holdout.cases })
    }

    pub fn judge(&self, algorithm: &'static Entry, settings: Settings, model: &Model) -> Result<Trial> {
        let (Training { snapshot, progress, schema, .. }, mut cases) = (&self.training, self.cases.clone());
        if model.task() == Task::Ranking {
            cases.iter_mut().for_each(|case| case.allow_seen = Some(schema.allow_seen));
            judging::settle(&mut cases, model, snapshot);
        }
        let started = Instant::now();
        let merits = judging::merits(model, snapshot, &cases, DEPTH, progress)?.into_iter().flatten().collect();
        let micros =
            started.elapsed().as_secs_f64() * 1e6 * rayon::current_num_threads() as f64 / cases.len().max(1) as f64;
        Ok(Trial { algorithm, settings, merits, micros })
    }

    pub fn try_out(&self, algorithm: &'static Entry, settings: Settings) -> Result<Trial> {
        let model = algorithm.ready(&settings, &self.training)?;
        self.judge(algorithm, settings, &model)
    }

    /// Tries other values of each setting that `best` leaves open, until all are tried or `deadline` passes.
    pub fn tune(&self, mut best: Trial, deadline: Instant) -> Result<Trial> {
        let open = best.algorithm.tuned.iter().filter(|(key, _)| !best.settings.contains_key(*key)).collect_vec();
        for (key, values) in open {
            let mut leader = best.clone();
            for &value in values.iter().take_while(|_| Instant::now() < deadline) {
                let mut settings = best.settings.clone();
                settings.insert((*key).into(), kindred_feature_store::Value::Number(value).to_json());
                match self.try_out(best.algorithm, settings) {
                    Ok(trial) if trial.merit() > leader.merit() => leader = trial,
                    // These settings diverge, or do not fit in memory.
                    Ok(_) | Err(Error::Precondition(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            if leader.beats(&best) {
                best = leader;
            }
        }
        Ok(best)
    }
}

pub(crate) fn deadline(budget: Duration) -> Instant {
    Instant::now() + std::time::Duration::from_micros(budget.0.clamp(0, 365 * Duration::DAY.0) as u64)
}

/// `given`, with better values for the settings that it leaves open. No try starts after `budget` has passed.
pub fn tune(
    algorithm: &'static Entry,
    given: &Settings,
    whole: &Training,
    budget: Duration,
    report: &mut Report,
) -> Result<Settings> {
    if algorithm.tuned.is_empty() {
        report.notes.push(format!("`{}` has no settings to tune.", algorithm.name));
        return Ok(given.clone());
    }
    let (deadline, seed) = (deadline(budget), given.get("seed").and_then(|seed| seed.as_u64()).unwrap_or(0));
    let task = algorithm.task(whole)?;
    let split = if task == Task::Value { Split::default_for(whole) } else { crate::holdout::Shape::of(whole)?.split() };
    let validation = Validation::new(&whole.part(0.0, 0.0), task, split, seed)?;
    let untuned = validation.try_out(algorithm, given.clone())?;
    let (before, best) = (untuned.merit().abs(), validation.tune(untuned, deadline)?);
    let figure = if task == Task::Ranking { "NDCG@10" } else { "MAE" };
    report.notes.push(match best.changes(given) {
        changes if changes.is_empty() => {
            format!("No other settings were clearly better: {figure} is {before:.4} on a {split} split.")
        }
        changes => format!(
            "Tuned to {changes}, which took {figure} from {before:.4} to {:.4} on a {split} split.",
            best.merit().abs()
        ),
    });
    Ok(best.settings)
}
