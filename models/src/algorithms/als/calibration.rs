//! Finding the objective that imported factors were trained for, so that fold-in solves the same one.
//!
//! A trainer that solves for users last leaves each user's vector where its objective's gradient is zero. That
//! gradient is linear in `alpha` and in the penalty, so both follow from the vectors by least squares.

use itertools::Itertools;
use kindred_feature_store::Result;

use super::{Als, Problem, Strengths};
use crate::Training;
use crate::interactions::{Cell, Interactions};
use crate::maths::simd::{dot_product, length};
use crate::maths::{Dense, Entry};

/// The users whose vectors are examined.
const SAMPLE: usize = 200;
/// Those of scripts/spark_als.py.
const SPARK_DEFAULTS: Strengths = Strengths { alpha: 4.0, penalty: 0.1 };
/// Another objective replaces Kindred's own only if fold-in then comes this near the given vectors.
const NEAR: f32 = 0.25;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Objective {
    /// A confidence of `alpha` times a cell's weight, and one penalty for all users. The `implicit` library's too.
    Kindred,
    /// A confidence of 1 + `alpha` times a count, and the penalty once for each item of the user's history.
    Spark,
}

pub(super) struct Calibration {
    pub objective: Objective,
    pub strengths: Strengths,
    /// The median distance from a given vector to its user's folded-in history, as a share of its length.
    pub error: f32,
}

impl Objective {
    pub fn interactions(self, training: &Training) -> Result<Interactions> {
        Interactions::new(training, if self == Self::Spark { Cell::Count } else { Cell::Weight })
    }

    pub fn problem(self, gram: &Dense, Strengths { alpha, penalty }: Strengths) -> Problem {
        match self {
            Self::Kindred => Problem::Implicit { alpha, gram: gram.plus_diagonal(penalty), spark_penalty: None },
            Self::Spark => Problem::Implicit { alpha, gram: gram.clone(), spark_penalty: Some(penalty) },
        }
    }
}

/// Some users' given vectors, with their histories as one objective counts them.
struct Sample<'a> {
    objective: Objective,
    items: &'a Dense,
    gram: &'a Dense,
    users: Vec<(&'a [f32], &'a [Entry])>,
}

impl Sample<'_> {
    /// The terms of a user's gradient: the constant one, and those that `alpha` and the penalty multiply.
    fn gradient(&self, vector: &[f32], history: &[Entry]) -> [Vec<f32>; 3] {
        let sum = |weight: &dyn Fn(f32, f32) -> f32| {
            let weighted = |cell: &Entry| Entry {
                value: weight(cell.value, dot_product(vector, self.items.row(cell.at()))),
                ..*cell
            };
            self.items.weighted_sum(&history.iter().map(weighted).collect_vec())
        };
        let is_spark = self.objective == Objective::Spark;
        let mut constant = sum(&|_, score| if is_spark { -1.0 } else { -score });
        for (n, term) in constant.iter_mut().enumerate().take(self.gram.rows()) {
            *term += dot_product(self.gram.row(n), vector);
        }
        let penalties = if is_spark { history.len() as f32 } else { 1.0 };
        [constant, sum(&|value, score| value * (score - 1.0)), vector.iter().map(|value| penalties * value).collect()]
    }

    /// The median of the strengths that zero each user's gradient, which ignores users who have had events since.
    /// Settings that are given stay as they are.
    fn strengths(&self, config: &Als) -> Option<Strengths> {
        let solve = |&(vector, history): &(&[f32], &[Entry])| {
            let [constant, a, p] = self.gradient(vector, history);
            let dot = |x: &[f32], y: &[f32]| x.iter().zip(y).map(|(x, y)| f64::from(*x) * f64::from(*y)).sum::<f64>();
            let [aa, ap, pp] = [dot(&a, &a), dot(&a, &p), dot(&p, &p)];
            let [ac, pc] = [dot(&a, &constant), dot(&p, &constant)];
            let alpha = match (config.alpha, config.regularization) {
                (Some(alpha), _) => alpha.into(),
                (None, Some(penalty)) => -(ac + f64::from(penalty) * ap) / aa,
                (None, None) => (pc * ap - ac * pp) / (aa * pp - ap * ap),
            };
            let penalty = config.regularization.map_or(-(pc + alpha * ap) / pp, f64::from);
            (alpha as f32, penalty as f32)
        };
        let (alphas, penalties): (Vec<_>, Vec<_>) = self.users.iter().map(solve).unzip();
        let [alpha, penalty] = [median(alphas)?, median(penalties)?];
        (alpha >= 0.0 && penalty > 0.0).then_some(Strengths { alpha, penalty })
    }

    fn try_out(&self, strengths: Strengths) -> Calibration {
        let problem = self.objective.problem(self.gram, strengths);
        let error = |&(given, history): &(&[f32], &[Entry])| {
            let mut vector = given.to_vec();
            problem.fold_in(self.items, history.to_vec(), &mut vector);
            vector.iter_mut().zip(given).for_each(|(folded, given)| *folded -= given);
            length(&vector) / length(given)
        };
        let error = median(self.users.iter().map(error).collect()).unwrap_or(f32::INFINITY);
        Calibration { objective: self.objective, strengths, error }
    }
}

fn median(mut values: Vec<f32>) -> Option<f32> {
    values.retain(|value| value.is_finite());
    values.sort_by(f32::total_cmp);
    values.get(values.len() / 2).copied()
}

impl Calibration {
    /// The objective under which fold-in best gives back `users`. `gram` is that of `items`.
    pub fn of(config: &Als, training: &Training, users: &Dense, items: &Dense, gram: &Dense) -> Result<Self> {
        let trials = |objective: Objective| -> Result<_> {
            let interactions = objective.interactions(training)?;
            let all = (0..users.rows()).map(|user| (users.row(user), interactions.matrix.row(user)));
            let known = all.filter(|(vector, history)| length(vector) > 0.0 && !history.is_empty()).collect_vec();
            let spread = known.iter().copied().step_by(known.len().div_ceil(SAMPLE).max(1));
            let sample = Sample { objective, items, gram, users: spread.collect() };
            let stated = match objective {
                Objective::Kindred => config.strengths(&interactions),
                Objective::Spark => Strengths {
                    alpha: config.alpha.unwrap_or(SPARK_DEFAULTS.alpha),
                    penalty: config.regularization.unwrap_or(SPARK_DEFAULTS.penalty),
                },
            };
            Ok((sample.try_out(stated), sample.strengths(config).map(|found| sample.try_out(found))))
        };
        let (usual, found) = trials(Objective::Kindred)?;
        let (stated_for_spark, found_for_spark) = trials(Objective::Spark)?;
        let near = [Some(stated_for_spark), found_for_spark, found].into_iter().flatten().filter(Self::is_near);
        Ok(near.fold(usual, |best, other| if other.error < best.error { other } else { best }))
    }

    fn is_near(&self) -> bool {
        self.error < NEAR
    }

    pub fn note(&self) -> String {
        let Strengths { alpha, penalty } = self.strengths;
        let whose = if self.objective == Objective::Spark { "Spark's" } else { "Kindred's" };
        let caution = if self.is_near() {
            ""
        } else {
            " It does not give back the imported vectors, so a user's scores will shift at its next event."
        };
        format!(
            "New events are folded in with {whose} objective, at alpha {alpha:.3} and regularization {penalty:.3}.{caution}"
        )
    }
}
