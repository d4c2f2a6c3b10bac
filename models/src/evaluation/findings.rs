//! What an evaluation reports. The fields are those of the API's messages, which say what each means.

use std::collections::BTreeMap;

use serde::Serialize;

use super::checks::DataCheck;

pub type Metrics = BTreeMap<String, f64>;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Evaluation {
    pub protocol: String,
    pub queries: usize,
    pub skipped: usize,
    /// The model, those that it is set against, and then the baselines.
    pub results: Vec<Standing>,
    pub slices: Vec<Slice>,
    pub stresses: Vec<Stress>,
    pub data: DataCheck,
    pub diagnosis: Vec<String>,
    #[serde(skip)]
    pub samples: Vec<Sample>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Standing {
    pub name: String,
    pub is_baseline: bool,
    pub metrics: Metrics,
    pub intervals: BTreeMap<String, Interval>,
    /// The first model's figure less this one's.
    pub leads: BTreeMap<String, Interval>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Interval {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// Of an estimate that is about normal.
    pub fn normal(value: f64, variance: f64) -> Self {
        let reach = 1.96 * variance.max(0.0).sqrt();
        Self { value, low: value - reach, high: value + reach }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Slice {
    pub dimension: String,
    pub value: String,
    pub queries: usize,
    /// NDCG or MAE, for each of the results.
    pub scores: Vec<f64>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Stress {
    pub name: &'static str,
    pub change: String,
    pub before: f64,
    pub after: f64,
}

/// A query with the first two models' lists, for people to judge.
#[derive(Debug, Clone)]
pub struct Sample {
    pub context: String,
    pub history: Vec<String>,
    pub lists: [Vec<String>; 2],
}

/// Sets a figure, unless there was nothing to measure.
pub(super) fn record(metrics: &mut Metrics, name: impl Into<String>, value: Option<f64>) {
    metrics.extend(value.filter(|value| value.is_finite()).map(|value| (name.into(), value)));
}
