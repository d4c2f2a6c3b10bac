//! The starting value that trees correct, and the rows that they see.

use itertools::Itertools;
use kindred_feature_store::features::{Aggregate, Feature, Plan, Statistic};
use serde::{Deserialize, Serialize};

use super::ridge::Ridge;
use super::rows::{Row, Subject};
use super::scale::Scale;

/// The most features of a subject's past that are tried in turn for a starting value.
const FALLBACKS: usize = 4;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Anchor {
    scale: Scale,
    /// The columns that are past values of the target, and so are in its units.
    levels: Vec<usize>,
    /// The columns that are spreads of the target.
    spreads: Vec<usize>,
    /// The first of these columns that is present gives the starting value.
    own: Vec<usize>,
    /// Gives it where none is.
    ridge: Ridge,
}

/// The features, and after them the starting value and the regression's distance from it.
pub(super) fn tree_features(plan: &Plan) -> Vec<Feature> {
    let extra =
        ["starting value", "regression"].map(|name| Feature { name: name.into(), categorical: false, aggregate: None });
    plan.features.iter().cloned().chain(extra).collect()
}

fn columns(plan: &Plan, wanted: impl Fn(&Aggregate) -> bool) -> Vec<usize> {
    let of_target = |aggregate: &Aggregate| aggregate.statistic.measure() == plan.set.selection.target.as_ref();
    let aggregates = plan.features.iter().map(|feature| feature.aggregate.map(|n| &plan.set.aggregates[n]));
    aggregates.positions(|aggregate| aggregate.is_some_and(|a| of_target(a) && wanted(a))).collect()
}

fn is_level(aggregate: &Aggregate) -> bool {
    matches!(aggregate.statistic, Statistic::Mean(_) | Statistic::Last(_))
}

impl Anchor {
    /// Starts from a regression in which every subject has the same say.
    pub fn regression(plan: &Plan, scale: Scale, rows: &[&Row]) -> Self {
        let levels = columns(plan, is_level);
        let spreads = columns(plan, |aggregate| matches!(aggregate.statistic, Statistic::Spread(_)));
        let values = rows.iter().flat_map(|row| scaled(scale, &levels, &row.values)).collect_vec();
        let counts = rows.iter().counts_by(|row| row.subject);
        let weights = rows.iter().map(|row| 1.0 / counts[&row.subject] as f64).collect_vec();
        let ridge = Ridge::fit(&plan.features, &values, &rows.iter().map(|row| row.target).collect_vec(), &weights);
        Self { scale, levels, spreads, own: Vec::new(), ridge }
    }

    /// Starts from whichever parts of the subject's own past have predicted best, and from this regression otherwise.
    pub fn with_own_past(&self, plan: &Plan, subject: Subject, rows: &[&Row]) -> Self {
        use kindred_feature_store::features::Entity;
        let is_own = |entity| Some(entity) == subject.entity() || entity == Entity::Pair;
        let candidates = columns(plan, |aggregate| is_level(aggregate) && is_own(aggregate.entity));
        let mut anchor = self.clone();
        let mut errors = rows.iter().map(|row| (row.target - self.start(&row.values).1).abs()).collect_vec();
        // Each step puts in front the column that most lowers the error where it is present.
        for _ in 0..FALLBACKS {
            let with = |column: usize| {
                let error = |(row, before): (&&Row, &f64)| match self.scale.apply(row.values[column].into()) {
                    level if level.is_nan() => *before,
                    level => (row.target - level).abs(),
                };
                rows.iter().zip(&errors).map(error).collect_vec()
            };
            let total = |errors: &[f64]| errors.iter().sum::<f64>();
            let best = candidates.iter().map(|&c| (c, with(c))).min_by(|a, b| total(&a.1).total_cmp(&total(&b.1)));
            let Some((column, lower)) = best.filter(|(_, lower)| total(lower) < 0.999 * total(&errors)) else { break };
            anchor.own.insert(0, column);
            errors = lower;
        }
        anchor
    }

    /// The column that the starting value comes from, if any, and the value on the model's scale.
    fn start(&self, row: &[f32]) -> (Option<usize>, f64) {
        let mut levels = self.own.iter().map(|&column| (Some(column), self.scale.apply(row[column].into())));
        levels.find(|(_, level)| !level.is_nan()).unwrap_or_else(|| (None, self.regress(row)))
    }

    fn regress(&self, row: &[f32]) -> f64 {
        self.ridge.predict(&scaled(self.scale, &self.levels, row))
    }

    /// The starting value, and the row for [`tree_features`], in which past values are distances from it.
    pub fn relate(&self, row: &[f32]) -> (f64, Vec<f32>) {
        let (column, start) = self.start(row);
        let mut related = row.to_vec();
        self.levels.iter().for_each(|&n| related[n] = (self.scale.apply(row[n].into()) - start) as f32);
        self.spreads.iter().for_each(|&n| related[n] = (f64::from(row[n]) / self.scale.slope(start)) as f32);
        related
            .extend([start, if column.is_some() { self.regress(row) - start } else { 0.0 }].map(|value| value as f32));
        related.iter_mut().filter(|value| value.is_infinite()).for_each(|value| *value = f32::NAN);
        (start, related)
    }

    /// A typical value, and each feature's part in the starting value's distance from it.
    pub fn explain(&self, row: &[f32]) -> (f64, Vec<f64>) {
        let mut effects = vec![0.0; row.len()];
        match self.start(row) {
            (Some(column), start) => effects[column] = start - self.ridge.intercept,
            (None, _) => {
                self.ridge.effects(&scaled(self.scale, &self.levels, row)).for_each(|(n, effect)| effects[n] += effect)
            }
        }
        (self.ridge.intercept, effects)
    }

    pub fn first_choice<'a>(&self, plan: &'a Plan) -> Option<&'a str> {
        self.own.first().map(|&column| &*plan.features[column].name)
    }
}

fn scaled(scale: Scale, levels: &[usize], row: &[f32]) -> Vec<f32> {
    let mut row = row.to_vec();
    levels.iter().for_each(|&n| row[n] = scale.apply(row[n].into()) as f32);
    row
}
