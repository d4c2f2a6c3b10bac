//! The model for one kind of subject, known or new: a median, two tails, and their calibration.

use std::num::NonZeroUsize;

use itertools::Itertools;
use kindred_feature_store::Result;
use kindred_feature_store::features::{Direct, Plan};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Value;
use super::anchor::{Anchor, tree_features};
use super::rows::{FOLDS, Row, Subject};
use super::scale::Scale;
use crate::trees::{Boosting, Examples, Goal, Matrix, Trees};
use crate::{Progress, Report};

const COVERAGE: f64 = 0.8;
const TAILS: &[f64] = &[0.1, 0.9];
const TAIL_ROUNDS: usize = 60;
/// The share of a known subject's rows, the latest, that is held out.
const LATER_SHARE: f64 = 0.25;
const HORIZON_BANDS: usize = 4;
const ROWS_PER_BAND: usize = 300;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Median {
    anchor: Anchor,
    trees: Trees,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Stage {
    median: Median,
    /// The distances from the median to the interval's ends.
    tails: Trees,
    /// For each band of horizons, the most days in it and how much both ends must move out.
    widening: Vec<(f32, f64)>,
}

/// Rows to learn from, and rows to be judged on.
type Split<'a> = (Vec<&'a Row>, Vec<&'a Row>);

/// A row as a model that never saw it would have read it.
struct HeldOut<'a> {
    row: &'a Row,
    related: Vec<f32>,
    residual: f64,
}

struct Fitting<'a> {
    config: &'a Value,
    plan: &'a Plan,
    anchor: &'a (dyn Fn(&[&Row]) -> Anchor + Sync),
    /// Leads the names of the figures.
    name: &'a str,
}

impl Stage {
    /// Judged on subjects that it has not seen.
    pub fn for_new(
        config: &Value,
        plan: &Plan,
        scale: Scale,
        rows: &[Row],
        report: &mut Report,
        progress: &Progress,
    ) -> Result<Self> {
        let splits = (0..FOLDS).map(|fold| rows.iter().partition(|row| row.fold != fold)).collect();
        let fitting = Fitting { config, plan, anchor: &|rows| Anchor::regression(plan, scale, rows), name: "new" };
        fitting.fit(scale, rows, splits, report, progress)
    }

    /// Judged on a later window.
    #[expect(clippy::too_many_arguments, reason = "called once")]
    pub fn for_known(
        config: &Value,
        plan: &Plan,
        scale: Scale,
        subject: Subject,
        rows: &[Row],
        new: &Self,
        report: &mut Report,
        progress: &Progress,
    ) -> Result<Option<Self>> {
        let moments = rows.iter().map(|row| row.moment).sorted().collect_vec();
        let Some(&split) = moments.get((moments.len() as f64 * (1.0 - LATER_SHARE)) as usize) else { return Ok(None) };
        let anchor = |rows: &[&Row]| new.median.anchor.with_own_past(plan, subject, rows);
        let fitting = Fitting { config, plan, anchor: &anchor, name: "known" };
        let stage =
            fitting.fit(scale, rows, vec![rows.iter().partition(|row| row.moment < split)], report, progress)?;
        let start = stage.median.anchor.first_choice(plan);
        report.notes.extend(start.map(|feature| format!("Where there is a past, predictions start from {feature}.")));
        Ok(Some(stage))
    }

    /// The interval's low end, the median and the high end, on the model's scale.
    pub fn predict(&self, plan: &Plan, row: &[f32]) -> Result<[f64; 3]> {
        let (start, related) = self.median.anchor.relate(row);
        let median = start + f64::from(self.median.trees.predict(&related)?[0]);
        let tails = self.tails.predict(&related)?;
        let days = horizon_days(plan, row);
        let widening = self.widening.iter().find(|(most, _)| days <= *most).map_or(0.0, |(_, by)| *by);
        Ok([
            median + (f64::from(tails[0]) - widening).min(0.0),
            median,
            median + (f64::from(tails[1]) + widening).max(0.0),
        ])
    }

    /// A baseline and each feature's effect, which add up to the median on the model's scale.
    pub fn explain(&self, plan: &Plan, row: &[f32]) -> Result<(f64, Vec<f64>)> {
        let (typical, mut effects) = self.median.anchor.explain(row);
        let shap = self.median.trees.contributions(&self.median.anchor.relate(row).1)?;
        let (direct, rest) = shap.split_at(plan.width());
        let (through_start, baseline) = (f64::from(rest[0] + rest[1]), f64::from(rest[2]));
        // What the trees make of the starting value is shared among the features that made that value.
        let magnitude: f64 = effects.iter().map(|effect| effect.abs()).sum();
        for (effect, direct) in effects.iter_mut().zip(direct) {
            *effect +=
                f64::from(*direct) + if magnitude > 0.0 { through_start * effect.abs() / magnitude } else { 0.0 };
        }
        Ok((typical + baseline + if magnitude > 0.0 { 0.0 } else { through_start }, effects))
    }
}

/// A request without a time is taken to be as far ahead as any.
fn horizon_days(plan: &Plan, row: &[f32]) -> f32 {
    let column = plan.set.direct.iter().position(|direct| *direct == Direct::Horizon);
    let days = column.map(|n| row[plan.width() - plan.set.direct.len() + n]);
    days.filter(|days| !days.is_nan()).unwrap_or(f32::MAX)
}

impl Fitting<'_> {
    fn fit<'a>(
        &self,
        scale: Scale,
        rows: &'a [Row],
        mut splits: Vec<Split<'a>>,
        report: &mut Report,
        progress: &Progress,
    ) -> Result<Stage> {
        let all = rows.iter().collect_vec();
        splits.retain(|(learn, judge)| !learn.is_empty() && !judge.is_empty());
        if splits.is_empty() {
            report.notes.push(format!(
                "Too few rows to hold any out, so the intervals for {} subjects are not calibrated.",
                self.name
            ));
            splits.push((all.clone(), all.clone()));
        }
        let fitted = splits.par_iter().map(|(learn, judge)| {
            let median = self.median(learn, Some(judge), self.config.iterations, &progress.part(0.0, 0.7))?;
            let (starts, related): (Vec<_>, Vec<_>) = judge.iter().map(|row| median.anchor.relate(&row.values)).unzip();
            let corrections = median.trees.predict(&related.concat())?;
            let held_out = itertools::izip!(judge, starts, related, corrections).map(|(row, start, related, by)| {
                HeldOut { row, related, residual: row.target - start - f64::from(by) }
            });
            Ok((median.trees.rounds(), held_out.collect_vec()))
        });
        let (rounds, held_out): (Vec<usize>, Vec<Vec<_>>) = fitted.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let held_out = held_out.into_iter().flatten().collect_vec();
        let median = self.median(&all, None, rounds.iter().sum::<usize>() / rounds.len(), &progress.part(0.7, 0.9))?;

        let progress = progress.part(0.9, 1.0);
        let misses = self.misses(&held_out, &progress)?;
        let tails = self.tails(&held_out.iter().collect_vec(), &progress)?;
        let error =
            |held: &HeldOut<'_>| (scale.undo(held.row.target) - scale.undo(held.row.target - held.residual)).abs();
        report.figure(
            &format!("held_out_mae_{}", self.name),
            held_out.iter().map(error).sum::<f64>() / held_out.len() as f64,
        );
        report.figure(&format!("trees_{}", self.name), median.trees.rounds() as f64);
        if report.importance.is_empty() {
            report.importance = median.trees.importance(&tree_features(self.plan));
        }
        Ok(Stage { median, tails, widening: widening(misses) })
    }

    fn boosting(&self, levels: &'static [f64], rounds: usize, rows: usize) -> Boosting {
        Boosting {
            goal: Goal::Quantiles(levels),
            rounds,
            learning_rate: self.config.learning_rate,
            depth: self.config.depth,
            leaf_weight: (rows as f64 / 200.0).clamp(1.0, 100.0),
            regularization: 1.0,
            feature_share: 0.5,
            patience: NonZeroUsize::new(50).filter(|_| self.config.tolerance > 0.0),
            seed: self.config.seed,
        }
    }

    fn median(&self, rows: &[&Row], judge: Option<&[&Row]>, rounds: usize, progress: &Progress) -> Result<Median> {
        let anchor = (self.anchor)(rows);
        let matrix = |rows: &[&Row]| {
            let mut examples = Examples::default();
            for row in rows {
                let (start, related) = anchor.relate(&row.values);
                examples.values.extend(related);
                examples.labels.push((row.target - start) as f32);
            }
            Matrix::new(examples, &tree_features(self.plan))
        };
        let judge = judge.map(matrix).transpose()?;
        let (trees, _) = self.boosting(&[0.5], rounds, rows.len()).fit(&matrix(rows)?, judge.as_ref(), progress)?;
        Ok(Median { anchor, trees })
    }

    /// Learnt from held-out residuals, since the median's errors on its own rows are too small.
    fn tails(&self, rows: &[&HeldOut<'_>], progress: &Progress) -> Result<Trees> {
        let values = rows.iter().flat_map(|held| &held.related).copied().collect();
        let examples =
            Examples { values, labels: rows.iter().map(|held| held.residual as f32).collect(), ..Examples::default() };
        let boosting = self.boosting(TAILS, TAIL_ROUNDS, rows.len());
        let boosting = Boosting { depth: 3, leaf_weight: (rows.len() as f64 / 50.0).max(20.0), ..boosting };
        Ok(boosting.fit(&Matrix::new(examples, &tree_features(self.plan))?, None, progress)?.0)
    }

    /// Each row's horizon, and how far it lies outside tails that were learnt from other subjects.
    fn misses(&self, held_out: &[HeldOut<'_>], progress: &Progress) -> Result<Vec<(f32, f64)>> {
        let mut misses = Vec::new();
        for half in 0..2 {
            let (judge, learn): (Vec<_>, Vec<_>) = held_out.iter().partition(|held| held.row.fold % 2 == half);
            let tails = self.tails(if learn.is_empty() { &judge } else { &learn }, progress)?;
            let ends = tails.predict(&judge.iter().flat_map(|held| &held.related).copied().collect_vec())?;
            misses.extend(judge.iter().zip(ends.chunks(2)).map(|(held, ends)| {
                let miss = (f64::from(ends[0]) - held.residual).max(held.residual - f64::from(ends[1]));
                (horizon_days(self.plan, &held.row.values), miss)
            }));
        }
        Ok(misses)
    }
}

/// For each band of horizons, the least widening that brings the wanted share of misses inside.
fn widening(mut misses: Vec<(f32, f64)>) -> Vec<(f32, f64)> {
    misses.sort_by(|a, b| a.0.total_cmp(&b.0));
    let bands = (misses.len() / ROWS_PER_BAND).clamp(1, HORIZON_BANDS);
    let limits = (1..bands).map(|band| misses[band * misses.len() / bands].0).chain([f32::MAX]).dedup();
    let mut rest = &misses[..];
    let band = |most: f32| {
        let (band, farther) = rest.split_at(rest.partition_point(|(days, _)| *days <= most));
        rest = farther;
        let band = if band.is_empty() { &misses[..] } else { band };
        let sorted = band.iter().map(|(_, miss)| *miss).sorted_by(f64::total_cmp).collect_vec();
        (most, sorted[(((sorted.len() + 1) as f64 * COVERAGE).ceil() as usize).min(sorted.len()) - 1])
    };
    limits.map(band).collect()
}
