//! Which answers count, and how much: rating thresholds, and weights for how likely each was to be logged.

use itertools::Itertools;
use kindred_feature_store::schema::ValueMeaning;
use kindred_feature_store::{Error, Index, ItemIx, Query, Result, Snapshot};

use super::findings::{Metrics, record};
use crate::Training;
use crate::holdout::metrics::{discount, mean};
use crate::holdout::{Answer, Case};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Threshold {
    Fixed(f64),
    /// This far above the mean of the user's values in training.
    Relative(f64),
}

impl Threshold {
    /// Without one, the middle of the scale for ratings.
    pub(super) fn or_default(threshold: Option<Self>, training: &Training) -> Option<Self> {
        let (low, high) = training.schema.value_range;
        threshold.or((training.schema.value == Some(ValueMeaning::Rating))
            .then(|| Self::Fixed(f64::from(low + high) / 2.0 + 1e-6)))
    }

    /// A user without values is held to the middle of their range.
    pub(super) fn of(self, query: &Query, training: &Training) -> f64 {
        let (snapshot, (low, high)) = (&training.snapshot, training.schema.value_range);
        let values =
            || snapshot.own_events(query).filter_map(|index| snapshot.history.get(index)).map(|event| event.value);
        match self {
            Self::Fixed(least) => least,
            Self::Relative(above) => {
                above + mean(values().filter(|value| !value.is_nan())).unwrap_or(f64::from(low + high) / 2.0)
            }
        }
    }

    /// An answer with a value is relevant from the threshold up, and is graded by that value.
    pub(super) fn grade(self, cases: &mut [Case], training: &Training) -> Result<()> {
        if cases.iter().flat_map(|case| &case.answers).all(|answer| answer.value.is_none()) {
            return Err(Error::Precondition("a threshold needs ratings, and the truth has no `value`".into()));
        }
        for case in cases {
            let least = self.of(&case.query, training);
            for (value, answer) in case.answers.iter_mut().filter_map(|answer| Some((answer.value?, answer))) {
                answer.grade = if value < least {
                    0.0
                } else if value > 0.0 {
                    value
                } else {
                    1.0
                };
            }
        }
        Ok(())
    }

    pub(super) fn describe(self) -> String {
        match self {
            Self::Fixed(least) => format!("from a value of {}", (least * 1e4).round() / 1e4),
            Self::Relative(above) => format!("from the user's mean value {above:+}"),
        }
    }
}

/// Precision and recall at `k` over known ratings only. Each user has its threshold, and an estimate and a true value
/// for each rated item. An item is recommended if it is in the top `k` and, where estimates `are_ratings`, reaches
/// the threshold. A user with nothing recommended, or nothing relevant, scores 1.
pub(super) fn known_ratings(users: Vec<(f64, Vec<(f64, f64)>)>, k: usize, are_ratings: bool, metrics: &mut Metrics) {
    let counts = users.into_iter().filter(|(_, rated)| !rated.is_empty()).map(|(least, mut rated)| {
        // Ties go against the model.
        rated.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.total_cmp(&b.1)));
        let recommended = || rated.iter().take(k).filter(|(estimate, _)| !are_ratings || *estimate >= least);
        let is_relevant = |(_, truth): &&(f64, f64)| *truth >= least;
        (recommended().filter(is_relevant).count(), [recommended().count(), rated.iter().filter(is_relevant).count()])
    });
    let counts = counts.collect_vec();
    for (n, name) in
        ["known_rating_precision", "known_rating_recall"].into_iter().enumerate().filter(|_| !counts.is_empty())
    {
        record(
            metrics,
            name,
            mean(counts.iter().map(|(hits, of)| if of[n] == 0 { 1.0 } else { *hits as f64 / of[n] as f64 })),
        );
        record(metrics, format!("{name}_empty_users"), Some(counts.iter().filter(|(_, of)| of[n] == 0).count() as f64));
    }
}

/// Takes an item's chance of being logged to grow with the root of its popularity (Saito et al., 2020).
pub(super) fn propensities_from_popularity(cases: &mut [Case], snapshot: &Snapshot) {
    let counts = super::catalogue::event_counts(snapshot);
    let most = counts.iter().copied().fold(1.0, f64::max);
    for answer in cases.iter_mut().flat_map(|case| &mut case.answers) {
        answer.propensity =
            Some((answer.item.and_then(|item| counts.get(item.get())).unwrap_or(&0.0).max(1.0) / most).sqrt());
    }
}

pub(super) fn check_propensities(cases: &[Case]) -> Result<()> {
    match cases
        .iter()
        .flat_map(Case::relevant)
        .find(|answer| !answer.propensity.is_some_and(|chance| chance > 0.0 && chance <= 1.0))
    {
        Some(Answer { propensity: Some(chance), .. }) => {
            Err(Error::invalid("propensity", format!("{chance} is not above 0 and at most 1")))
        }
        Some(_) => Err(Error::invalid("propensity", "some of the held-out events have none")),
        None => Ok(()),
    }
}

pub(super) fn weight(answer: &Answer, clip: f64) -> f64 {
    answer.propensity.map_or(1.0, |chance| clip.min(1.0 / chance))
}

/// Estimates of what would be measured if every relevant item were as likely to be logged.
pub(super) fn weighted(cases: &[Case], lists: &[Vec<ItemIx>], k: usize, clip: f64, metrics: &mut Metrics) {
    let (mut hits, mut gain, mut total, mut squares) = (0.0, 0.0, 0.0, 0.0);
    for (answer, list) in
        cases.iter().zip(lists).flat_map(|(case, list)| case.relevant().map(move |answer| (answer, list)))
    {
        let weight = weight(answer, clip);
        if let Some(place) = list.iter().take(k).position(|&item| Some(item) == answer.item) {
            (hits, gain) = (hits + weight, gain + weight * discount(place));
        }
        (total, squares) = (total + weight, squares + weight * weight);
    }
    record(metrics, "precision_ips", Some(hits / (k * cases.len()) as f64));
    record(metrics, "recall_snips", Some(hits / total));
    record(metrics, "dcg_snips", Some(gain / total));
    record(metrics, "effective_answers", Some(total * total / squares));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_ratings_score_one_where_there_is_nothing_to_divide_by() {
        let users = vec![
            (4.0, vec![(4.5, 5.0), (4.2, 2.0), (3.0, 4.0), (1.0, 4.0)]),
            (4.0, vec![(2.0, 5.0)]),
            (4.0, vec![(2.0, 1.0)]),
        ];
        let mut metrics = Metrics::new();
        known_ratings(users, 3, true, &mut metrics);
        assert_eq!(metrics.into_values().collect_vec(), [2.5 / 3.0, 2.0, (1.0 / 3.0 + 1.0) / 3.0, 1.0]);
    }
}
