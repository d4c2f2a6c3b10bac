//! Ridge regression over feature rows. Unlike trees it is smooth and additive, which suits few subjects.

use faer::linalg::solvers::Solve;
use faer::{Mat, Side};
use itertools::Itertools;
use kindred_feature_store::features::Feature;
use serde::{Deserialize, Serialize};

/// In units of subjects, on inputs of unit variance.
const PENALTY: f64 = 30.0;
const MOST_TERMS: usize = 1_000;
const ROWS_PER_BLOCK: usize = 2_048;

/// One input that is made from a feature.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
enum Input {
    /// Held within the range that training saw, so that a stray value cannot run away. Missing is the middle.
    Number {
        low: f32,
        middle: f32,
        high: f32,
    },
    IsMissing,
    Is(f32),
}

impl Input {
    fn of(self, value: f32) -> f64 {
        match self {
            Self::Number { middle, .. } if value.is_nan() => middle.into(),
            Self::Number { low, high, .. } => value.max(low).min(high).into(),
            Self::IsMissing => u8::from(value.is_nan()).into(),
            Self::Is(code) => u8::from(value == code).into(),
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Term {
    column: usize,
    input: Input,
    mean: f64,
    coefficient: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Ridge {
    pub intercept: f64,
    terms: Vec<Term>,
}

impl Ridge {
    /// `rows` are end to end, and each subject's `weights` add up to one.
    pub fn fit(features: &[Feature], rows: &[f32], targets: &[f64], weights: &[f64]) -> Self {
        let rows = rows.chunks(features.len()).collect_vec();
        let total: f64 = weights.iter().sum();
        let average =
            |of: &dyn Fn(usize) -> f64| weights.iter().enumerate().map(|(n, w)| w * of(n)).sum::<f64>() / total;
        let intercept = average(&|n| targets[n]);
        let sample = rows.iter().step_by(rows.len().div_ceil(5_000).max(1)).collect_vec();
        let inputs = features.iter().enumerate().flat_map(|(column, feature)| {
            inputs(feature, sample.iter().map(|row| row[column]).collect())
                .into_iter()
                .map(move |input| (column, input))
        });
        // Until the system is solved, `coefficient` is the factor that standardises the input.
        let standardised = |(column, input): (usize, Input)| {
            let mean = average(&|n| input.of(rows[n][column]));
            let deviation = average(&|n| (input.of(rows[n][column]) - mean).powi(2)).sqrt();
            // A rare category keeps a small variance, so the penalty holds it back more.
            let unit = if matches!(input, Input::Number { .. }) { deviation } else { 0.5 };
            (deviation > 1e-9 * mean.abs()).then_some(Term { column, input, mean, coefficient: 1.0 / unit })
        };
        let mut terms = inputs.filter_map(standardised).take(MOST_TERMS).collect_vec();

        let mut gram = Mat::<f64>::identity(terms.len(), terms.len()) * faer::Scale(PENALTY.min(total / 20.0).max(0.1));
        let mut moments = Mat::<f64>::zeros(terms.len(), 1);
        for first in (0..rows.len()).step_by(ROWS_PER_BLOCK) {
            let count = ROWS_PER_BLOCK.min(rows.len() - first);
            let roots = weights[first..first + count].iter().map(|weight| weight.sqrt()).collect_vec();
            let block = Mat::from_fn(terms.len(), count, |t, n| roots[n] * terms[t].effect(rows[first + n]));
            gram += &block * block.transpose();
            moments += &block * Mat::from_fn(count, 1, |n, _| roots[n] * (targets[first + n] - intercept));
        }
        match gram.llt(Side::Lower) {
            Ok(factor) => {
                terms.iter_mut().zip(factor.solve(moments).col(0).iter()).for_each(|(t, c)| t.coefficient *= c)
            }
            Err(_) => terms.clear(),
        }
        Self { intercept, terms }
    }

    /// Each term's column and effect. With the intercept, they add up to the prediction.
    pub fn effects<'a>(&'a self, row: &'a [f32]) -> impl Iterator<Item = (usize, f64)> + 'a {
        self.terms.iter().map(|term| (term.column, term.effect(row)))
    }

    pub fn predict(&self, row: &[f32]) -> f64 {
        self.intercept + self.effects(row).map(|(_, effect)| effect).sum::<f64>()
    }
}

impl Term {
    fn effect(&self, row: &[f32]) -> f64 {
        self.coefficient * (self.input.of(row[self.column]) - self.mean)
    }
}

fn inputs(feature: &Feature, values: Vec<f32>) -> Vec<Input> {
    let present = values.iter().copied().filter(|value| !value.is_nan()).sorted_by(f32::total_cmp).collect_vec();
    if present.is_empty() {
        return Vec::new();
    }
    if feature.categorical {
        return present.into_iter().dedup().map(Input::Is).collect();
    }
    let quantile = |share: f64| present[(share * (present.len() - 1) as f64).round() as usize];
    let (low, middle, high) = (quantile(0.005), quantile(0.5), quantile(0.995));
    let mut inputs = match present.iter().dedup().count() {
        2 => vec![Input::Is(quantile(1.0))],
        // Two lines that meet at the median follow a bend, such as a diminishing return.
        _ => vec![Input::Number { low, middle, high: middle }, Input::Number { low: middle, middle, high }],
    };
    inputs.extend((present.len() < values.len()).then_some(Input::IsMissing));
    inputs
}
