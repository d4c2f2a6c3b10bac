//! The calibrated trees of one chance or one amount.

use std::num::NonZeroUsize;

use itertools::Itertools;
use kindred_feature_store::Result;
use kindred_feature_store::features::Plan;
use serde::{Deserialize, Serialize};

use super::Outcomes;
use crate::Training;
use crate::maths::logistic;
use crate::trees::{Boosting, Examples, Goal, Matrix, Trees};

const CALIBRATION_SHARE: f64 = 0.2;
/// An outcome needs this many cases on each side of that split to get trees, and otherwise keeps its plain mean.
const CASES: usize = 10;

/// Trees, if there was enough to grow them on, and the slope and shift that calibrate their output.
#[derive(Serialize, Deserialize)]
pub(super) struct Estimator(Option<Trees>, [f32; 2]);

/// Platt's scaling: the slope and shift under which log odds best explain the labels. The slope is drawn toward 1.
fn platt(raw: &[f32], labels: &[f32]) -> [f32; 2] {
    const PULL: f64 = 5.0;
    let (mut slope, mut shift) = (1.0, 0.0);
    for _ in 0..40 {
        let ([mut by_slope, mut by_shift], [mut xx, mut x1, mut ones]) =
            ([PULL * (slope - 1.0), 0.0], [PULL, 0.0, 1e-6]);
        for (&raw, &label) in raw.iter().zip(labels) {
            let (x, chance) = (f64::from(raw), f64::from(logistic(slope as f32 * raw + shift as f32)));
            let (error, curvature) = (chance - f64::from(label), chance * (1.0 - chance));
            (by_slope, by_shift) = (by_slope + error * x, by_shift + error);
            (xx, x1, ones) = (xx + curvature * x * x, x1 + curvature * x, ones + curvature);
        }
        let determinant = xx * ones - x1 * x1;
        let step = [ones * by_slope - x1 * by_shift, xx * by_shift - x1 * by_slope].map(|part| part / determinant);
        // Far from the answer, Newton's step overshoots.
        let length = step[0].hypot(step[1]).max(1.0);
        (slope, shift) = (slope - step[0] / length, shift - step[1] / length);
    }
    [slope as f32, shift as f32]
}

impl Estimator {
    pub fn predict(&self, rows: &[f32], count: usize) -> Result<impl Iterator<Item = f32> + use<>> {
        let (raw, [slope, shift]) =
            (self.0.as_ref().map_or(Ok(vec![0.0; count]), |trees| trees.predict(rows))?, self.1);
        Ok(raw.into_iter().map(move |raw| slope * raw + shift))
    }
}

impl Outcomes {
    /// `examples` are rows with their labels, oldest first.
    pub(super) fn estimator(
        &self,
        goal: Goal,
        examples: &[(&[f32], f32)],
        plan: &Plan,
        training: &Training,
    ) -> Result<Estimator> {
        let (earlier, later) = examples.split_at((examples.len() as f64 * (1.0 - CALIBRATION_SHARE)) as usize);
        let is_chance = matches!(goal, Goal::Chance);
        let cases = |part: &[(&[f32], f32)]| part.iter().filter(|(_, label)| *label != 0.0).count();
        let rows = |part: &[(&[f32], f32)]| part.iter().map(|(row, _)| *row).collect_vec().concat();
        let matrix = |part| {
            Matrix::new(
                Examples {
                    values: rows(part),
                    labels: part.iter().map(|(_, label)| *label).collect(),
                    ..Examples::default()
                },
                &plan.features,
            )
        };
        let (mut estimator, mut judged) = (Estimator(None, [1.0, 0.0]), examples);
        if cases(earlier).min(cases(later)) >= CASES {
            let patience = NonZeroUsize::new(20).filter(|_| self.tolerance > 0.0);
            let boosting = Boosting {
                goal,
                rounds: self.iterations,
                learning_rate: 0.1,
                depth: self.depth,
                leaf_weight: 10.0,
                regularization: 10.0,
                feature_share: 0.6,
                patience,
                seed: self.seed,
            };
            (estimator.0, judged) =
                (Some(boosting.fit(&matrix(earlier)?, Some(&matrix(later)?), &training.progress)?.0), later);
        }
        let raw = estimator.predict(&rows(judged), judged.len())?.collect_vec();
        let labels = judged.iter().map(|(_, label)| *label).collect_vec();
        let gap = || labels.iter().zip(&raw).map(|(label, raw)| f64::from(label - raw)).sum::<f64>() / raw.len() as f64;
        estimator.1 = if is_chance { platt(&raw, &labels) } else { [1.0, gap() as f32] };
        Ok(estimator)
    }
}
