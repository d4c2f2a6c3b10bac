//! The model for one kind of subject, known or new: a median, two tails, and their calibration.

use std::num::NonZeroUsize;

use itertools::Itertools;
use kindred_feature_store::features::{Direct, Plan};
use kindred_feature_store::{Result, Time};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Value;
use super::anchor::{Anchor, column_of, tree_features};
use super::rows::{FOLDS, Replayed, Row};
use crate::trees::{Boosting, Examples, Goal, Matrix, Trees};
use crate::{Progress, Report};

/// Trees for the mean learn from the size of each error, so where errors are about symmetric they steady the median.
const MEMBERS: [Goal; 2] = [Goal::Quantiles(&[0.5]), Goal::Mean];
const COVERAGE: f64 = 0.8;
const TAILS: &[f64] = &[0.1, 0.9];
const TAIL_ROUNDS: usize = 60;
/// Known subjects are judged on this many successive windows, each by a model of the rows before it.
const WINDOWS: usize = 3;
const HORIZON_BANDS: usize = 4;
const ROWS_PER_BAND: usize = 300;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Median {
    anchor: Anchor,
    /// The first few of [`MEMBERS`], whose corrections are averaged. Empty where trees did not reliably help.
    members: Vec<Trees>,
}

/// The mean of no corrections is zero.
fn blend(corrections: impl ExactSizeIterator<Item = f32>) -> f64 {
    let count = corrections.len().max(1) as f64;
    corrections.map(f64::from).sum::<f64>() / count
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
    /// From the starting value, and then with each further member.
    residuals: [f64; MEMBERS.len() + 1],
}

/// The fitting of one stage.
struct Fitting<'a> {
    config: &'a Value,
    replayed: &'a Replayed,
    known: bool,
}

/// Newcomers are judged on subjects that the model has not seen.
pub(super) fn fit_new(config: &Value, replayed: &Replayed, report: &mut Report, progress: &Progress) -> Result<Stage> {
    let splits = (0..FOLDS).map(|fold| replayed.new.iter().partition(|row| row.fold != fold)).collect();
    Fitting { config, replayed, known: false }.fit(&replayed.new, splits, report, progress)
}

/// Known subjects are judged on later windows. One alone would reward trees for a season that is about to end.
pub(super) fn fit_known(
    config: &Value,
    replayed: &Replayed,
    report: &mut Report,
    progress: &Progress,
) -> Result<Stage> {
    let rows = &replayed.known;
    let moments = rows.iter().map(|row| row.moment).sorted().collect_vec();
    let window = |n: usize| {
        let [from, to] =
            [n, n + 1].map(|n| moments.get(moments.len() * n / (WINDOWS + 1)).copied().unwrap_or(Time::MAX));
        rows.iter().filter(|row| row.moment < to).partition(|row| row.moment < from)
    };
    let stage =
        Fitting { config, replayed, known: true }.fit(rows, (1..=WINDOWS).map(window).collect(), report, progress)?;
    let start = stage.median.anchor.first_choice(&replayed.plan);
    report.notes.extend(start.map(|feature| format!("Where there is a past, predictions start from {feature}.")));
    Ok(stage)
}

impl Stage {
    /// The interval's low end, the median and the high end, on the model's scale.
    pub fn predict(&self, plan: &Plan, row: &[f32]) -> Result<[f64; 3]> {
        let (start, related) = self.median.anchor.relate(row);
        let corrections: Vec<_> = self.median.members.iter().map(|trees| trees.predict(&related)).try_collect()?;
        let median = start + blend(corrections.iter().map(|correction| correction[0]));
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
        let Median { anchor, members } = &self.median;
        let shap: Vec<_> = members.iter().map(|trees| trees.contributions(&anchor.relate(row).1)).try_collect()?;
        let mut effects = (0..plan.width() + 2).map(|n| blend(shap.iter().map(|member| member[n]))).collect_vec();
        let [through_start, mut baseline] = [0, 1].map(|n| effects[plan.width() + n]);
        effects.truncate(plan.width());
        // The starting value, and what the trees make of it, belong to the feature that it came from.
        match anchor.start(row) {
            (Some(column), start) => effects[column] += start - anchor.typical + through_start,
            (None, _) => baseline += through_start,
        }
        Ok((anchor.typical + baseline, effects))
    }
}

/// A request without a time is taken to be as far ahead as any.
fn horizon_days(plan: &Plan, row: &[f32]) -> f32 {
    let days = column_of(plan, &Direct::Horizon).map(|column| row[column]);
    days.filter(|days| !days.is_nan()).unwrap_or(f32::MAX)
}

impl Fitting<'_> {
    fn fit<'a>(
        &self,
        rows: &'a [Row],
        mut splits: Vec<Split<'a>>,
        report: &mut Report,
        progress: &Progress,
    ) -> Result<Stage> {
        let (all, scale, name) =
            (rows.iter().collect_vec(), self.replayed.scale, if self.known { "known" } else { "new" });
        splits.retain(|(learn, judge)| !learn.is_empty() && !judge.is_empty());
        if splits.is_empty() {
            report.notes.push(format!(
                "Too few rows to hold any out, so the intervals for {name} subjects are not calibrated."
            ));
            splits.push((all.clone(), all.clone()));
        }
        let judged = splits.par_iter().map(|(learn, judge)| self.judge(learn, judge, &progress.part(0.0, 0.7)));
        let (rounds, held_out): (Vec<_>, Vec<_>) = judged.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let members = self.members_to_keep(&held_out);
        let mut held_out = held_out.into_iter().flatten().collect_vec();
        held_out.iter_mut().for_each(|held| held.residual = held.residuals[members]);
        let rounds = (0..members)
            .map(|member| rounds.iter().map(|split| split[member]).sum::<usize>() / rounds.len())
            .collect_vec();
        let median = self.median(&all, None, &rounds, &progress.part(0.7, 0.9))?;

        let progress = progress.part(0.9, 1.0);
        let misses = self.misses(&held_out, &progress)?;
        let tails = self.tails(&held_out.iter().collect_vec(), &progress)?;
        let error =
            |held: &HeldOut<'_>| (scale.undo(held.row.target) - scale.undo(held.row.target - held.residual)).abs();
        report.figure(&format!("held_out_mae_{name}"), held_out.iter().map(error).sum::<f64>() / held_out.len() as f64);
        report.figure(&format!("trees_{name}"), median.members.iter().map(Trees::rounds).sum::<usize>() as f64);
        if let Some(trees) = median.members.first().filter(|_| report.importance.is_empty()) {
            report.importance = trees.importance(&tree_features(&self.replayed.plan));
        }
        Ok(Stage { median, tails, widening: widening(misses) })
    }

    /// Each member's best number of rounds, and the held-out rows.
    fn judge<'a>(
        &self,
        learn: &[&Row],
        judge: &[&'a Row],
        progress: &Progress,
    ) -> Result<(Vec<usize>, Vec<HeldOut<'a>>)> {
        let median = self.median(learn, Some(judge), &[self.config.iterations; MEMBERS.len()], progress)?;
        let (starts, related): (Vec<_>, Vec<_>) = judge.iter().map(|row| median.anchor.relate(&row.values)).unzip();
        let corrections: Vec<_> = median.members.iter().map(|trees| trees.predict(&related.concat())).try_collect()?;
        let held_out = related.into_iter().enumerate().map(|(n, related)| {
            let residual =
                |members| judge[n].target - starts[n] - blend(corrections[..members].iter().map(|member| member[n]));
            HeldOut { row: judge[n], related, residual: f64::NAN, residuals: std::array::from_fn(residual) }
        });
        Ok((median.members.iter().map(Trees::rounds).collect(), held_out.collect()))
    }

    /// As many as do best on the middle split, unless that gains too little on the starting value.
    fn members_to_keep(&self, splits: &[Vec<HeldOut<'_>>]) -> usize {
        let gain = |members: usize| {
            let error = |split: &[HeldOut<'_>], members: usize| {
                split.iter().map(|held| held.residuals[members].abs()).sum::<f64>()
            };
            let gains = splits.iter().map(|split| (1.0 - error(split, members) / error(split, 0)).max(-1.0));
            gains.sorted_by(f64::total_cmp).nth(splits.len() / 2).unwrap_or(0.0)
        };
        let best = (1..=MEMBERS.len()).max_by(|&a, &b| gain(a).total_cmp(&gain(b))).unwrap_or(0);
        if self.config.tolerance > 0.0 && gain(best) < self.config.tolerance { 0 } else { best }
    }

    fn boosting(&self, goal: Goal, rounds: usize, rows: usize) -> Boosting {
        Boosting {
            goal,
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

    fn median(&self, rows: &[&Row], judge: Option<&[&Row]>, rounds: &[usize], progress: &Progress) -> Result<Median> {
        let Replayed { plan, scale, subject, .. } = self.replayed;
        let anchor = if self.known {
            Anchor::for_known(plan, *scale, *subject, rows)
        } else {
            Anchor::for_new(plan, *scale, rows)
        };

        let matrix = |rows: &[&Row]| {
            let mut examples = Examples::default();
            for row in rows {
                let (start, related) = anchor.relate(&row.values);
                examples.values.extend(related);
                examples.labels.push((row.target - start) as f32);
            }
            Matrix::new(examples, &tree_features(&self.replayed.plan))
        };
        let (learn, judge) = (matrix(rows)?, judge.map(matrix).transpose()?);
        let member =
            |(goal, &rounds)| Ok(self.boosting(goal, rounds, rows.len()).fit(&learn, judge.as_ref(), progress)?.0);
        Ok(Median { members: MEMBERS.into_iter().zip(rounds).map(member).collect::<Result<_>>()?, anchor })
    }

    /// Learnt from held-out residuals, since the median's errors on its own rows are too small.
    fn tails(&self, rows: &[&HeldOut<'_>], progress: &Progress) -> Result<Trees> {
        let values = rows.iter().flat_map(|held| &held.related).copied().collect();
        let examples =
            Examples { values, labels: rows.iter().map(|held| held.residual as f32).collect(), ..Examples::default() };
        let boosting = self.boosting(Goal::Quantiles(TAILS), TAIL_ROUNDS, rows.len());
        let boosting = Boosting { depth: 3, leaf_weight: (rows.len() as f64 / 50.0).max(20.0), ..boosting };
        Ok(boosting.fit(&Matrix::new(examples, &tree_features(&self.replayed.plan))?, None, progress)?.0)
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
                (horizon_days(&self.replayed.plan, &held.row.values), miss)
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
