//! The starting value that trees correct, and the rows that they see.

use itertools::Itertools;
use kindred_feature_store::features::{Aggregate, Direct, Entity, Feature, Plan, Statistic};
use serde::{Deserialize, Serialize};

use super::rows::{Row, Subject};
use crate::scale::Scale;

/// The most features of a subject's past that are tried in turn for a starting value.
const FALLBACKS: usize = 4;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Anchor {
    scale: Scale,
    /// The columns that are past values of the target, and so are in its units.
    levels: Vec<usize>,
    /// The columns that are spreads of the target.
    spreads: Vec<usize>,
    /// A column that the trees do not see.
    hidden: Option<usize>,
    /// The first of these columns that is present gives the starting value.
    own: Vec<usize>,
    /// The median target, on the model's scale, which is the starting value where none is.
    pub typical: f64,
}

/// The features, and after them the starting value.
pub(super) fn tree_features(plan: &Plan) -> Vec<Feature> {
    let start = Feature { name: "starting value".into(), categorical: false, aggregate: None };
    plan.features.iter().cloned().chain([start]).collect()
}

pub(super) fn column_of(plan: &Plan, wanted: &Direct) -> Option<usize> {
    let position = plan.set.direct.iter().position(|direct| direct == wanted)?;
    Some(plan.width() - plan.set.direct.len() + position)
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
    /// Starts from the typical value. `rows` are not empty.
    pub fn for_new(plan: &Plan, scale: Scale, rows: &[&Row]) -> Self {
        Self {
            scale,
            levels: columns(plan, is_level),
            spreads: columns(plan, |aggregate| matches!(aggregate.statistic, Statistic::Spread(_))),
            // The date sets the level. From the horizon, trees would carry the last season's drift into the next.
            hidden: column_of(plan, &Direct::Horizon),
            own: Vec::new(),
            typical: rows.iter().map(|row| row.target).sorted_by(f64::total_cmp).nth(rows.len() / 2).unwrap_or(0.0),
        }
    }

    /// Starts from whichever parts of the subject's own past have predicted best.
    pub fn for_known(plan: &Plan, scale: Scale, subject: Subject, rows: &[&Row]) -> Self {
        let anchor = Self::for_new(plan, scale, rows);
        let is_own = |entity| Some(entity) == subject.entity() || entity == Entity::Pair;
        let candidates = columns(plan, |aggregate| is_level(aggregate) && is_own(aggregate.entity));
        let error = |row: &Row, column: usize| (row.target - scale.apply(row.values[column].into())).abs();
        let errors =
            candidates.iter().map(|&column| rows.iter().map(|row| error(row, column)).collect_vec()).collect_vec();
        let total = |order: &[usize]| -> f64 {
            let first_present =
                |n: usize| order.iter().map(|&candidate| errors[candidate][n]).find(|error| !error.is_nan());
            rows.iter()
                .enumerate()
                .map(|(n, row)| first_present(n).unwrap_or((row.target - anchor.typical).abs()))
                .sum()
        };
        // Each step inserts the column, at the place in the order, that most lowers the error.
        let mut order = Vec::new();
        for _ in 0..FALLBACKS {
            let insertions = (0..candidates.len()).cartesian_product(0..=order.len());
            let orders = insertions.map(|(candidate, place)| [&order[..place], &[candidate], &order[place..]].concat());
            let best = orders.map(|order| (total(&order), order)).min_by(|a, b| a.0.total_cmp(&b.0));
            let Some((_, better)) = best.filter(|(error, _)| *error < 0.99 * total(&order)) else { break };
            order = better;
        }
        // The subject's own past sets the level. From the date, trees would learn one month's drift as lasting.
        let hidden = column_of(plan, &Direct::Date);
        Self { own: order.into_iter().map(|candidate| candidates[candidate]).collect(), hidden, ..anchor }
    }

    /// The column that the starting value comes from, if any, and the value on the model's scale.
    pub fn start(&self, row: &[f32]) -> (Option<usize>, f64) {
        let mut levels = self.own.iter().map(|&column| (Some(column), self.scale.apply(row[column].into())));
        levels.find(|(_, level)| !level.is_nan()).unwrap_or((None, self.typical))
    }

    /// The starting value, and the row for [`tree_features`], in which past values are distances from it.
    pub fn relate(&self, row: &[f32]) -> (f64, Vec<f32>) {
        let (_, start) = self.start(row);
        let mut related = [row, &[start as f32]].concat();
        self.levels.iter().for_each(|&n| related[n] = (self.scale.apply(row[n].into()) - start) as f32);
        self.spreads.iter().for_each(|&n| related[n] = (f64::from(row[n]) / self.scale.slope(start)) as f32);
        self.hidden.iter().for_each(|&n| related[n] = f32::NAN);
        related.iter_mut().filter(|value| value.is_infinite()).for_each(|value| *value = f32::NAN);
        (start, related)
    }

    pub fn first_choice<'a>(&self, plan: &'a Plan) -> Option<&'a str> {
        self.own.first().map(|&column| &*plan.features[column].name)
    }
}
