//! Accuracy of one ranked list, by trec_eval's definitions.

use itertools::Itertools;
use kindred_feature_store::ItemIx;

use super::Answer;

#[derive(Debug, Clone, Copy, PartialEq, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Metric {
    Ndcg,
    NdcgGraded,
    Precision,
    Recall,
    Map,
    Mrr,
    HitRate,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Hits {
    /// The place from 0, and the grade, of each relevant item that was listed, in order of place.
    found: Vec<(usize, f64)>,
    /// The grades of all the relevant items, largest first. There is at least one.
    grades: Vec<f64>,
}

pub(crate) fn discount(place: usize) -> f64 {
    1.0 / (place as f64 + 2.0).log2()
}

impl Hits {
    /// `None` if nothing is relevant.
    pub fn new<'a>(list: &[ItemIx], relevant: impl Iterator<Item = &'a Answer>) -> Option<Self> {
        let (mut found, mut grades) = (Vec::new(), Vec::new());
        for answer in relevant {
            found.extend(list.iter().position(|&item| Some(item) == answer.item).map(|place| (place, answer.grade)));
            grades.push(answer.grade);
        }
        found.sort_by_key(|(place, _)| *place);
        grades.sort_by(|a, b| b.total_cmp(a));
        (!grades.is_empty()).then_some(Self { found, grades })
    }

    pub fn at(&self, metric: Metric, k: usize) -> f64 {
        let (found, relevant) =
            (&self.found[..self.found.partition_point(|(place, _)| *place < k)], self.grades.len() as f64);
        let ndcg = |gain: fn(f64) -> f64| {
            let ideal: f64 =
                self.grades.iter().take(k).enumerate().map(|(place, &grade)| gain(grade) * discount(place)).sum();
            found.iter().fold(0.0, |sum, &(place, grade)| sum + gain(grade) * discount(place)) / ideal
        };
        match metric {
            Metric::Ndcg => ndcg(|_| 1.0),
            Metric::NdcgGraded => ndcg(|grade| grade),
            Metric::Precision => found.len() as f64 / k as f64,
            Metric::Recall => found.len() as f64 / relevant,
            Metric::Map => {
                found.iter().zip(1u32..).fold(0.0, |sum, ((place, _), hits)| sum + f64::from(hits) / (place + 1) as f64)
                    / relevant
            }
            Metric::Mrr => found.first().map_or(0.0, |(place, _)| 1.0 / (place + 1) as f64),
            Metric::HitRate => f64::from(u8::from(!found.is_empty())),
        }
    }
}

/// The chance that a relevant item outscores another, with ties as half. `None` without either kind.
pub(crate) fn auc(relevant: &[f32], others: &[f32]) -> Option<f64> {
    let others = others.iter().copied().sorted_by(f32::total_cmp).collect_vec();
    let beaten = |score: &f32| {
        (others.partition_point(|other| other < score) + others.partition_point(|other| other <= score)) as f64 / 2.0
    };
    mean(relevant.iter().map(|score| beaten(score) / others.len() as f64)).filter(|_| !others.is_empty())
}

pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values.into_iter().fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    (count > 0.0).then(|| sum / count)
}

/// The value at or below which `share` of some sorted values lie.
pub(crate) fn quantile<T: Copy>(sorted: &[T], share: f64) -> Option<T> {
    sorted.get(((sorted.len() as f64 * share).ceil() as usize).saturating_sub(1)).copied()
}

#[cfg(test)]
mod tests {
    use kindred_feature_store::Index;

    use super::*;

    #[test]
    fn metrics_match_worked_values() {
        let answers =
            [0, 1, 2, 4].map(|n| Answer { item: Some(ItemIx::new(n)), grade: 1.0, value: None, propensity: None });
        let hits = Hits::new(&(0..5).map(ItemIx::new).collect_vec(), answers.iter()).expect("some are relevant");
        assert_eq!(
            [Metric::Precision, Metric::Map, Metric::Recall, Metric::Mrr].map(|metric| hits.at(metric, 5)),
            [0.8, 0.95, 1.0, 1.0]
        );
        assert!((hits.at(Metric::Ndcg, 5) - 0.9829).abs() < 5e-5);
        let empty = Hits::new(&[], answers.iter()).expect("some are relevant");
        assert!(<Metric as strum::IntoEnumIterator>::iter().all(|metric| empty.at(metric, 5).to_bits() == 0));
        assert_eq!(
            (Hits::new(&[], [].iter()), auc(&[1.0; 3], &[1.0; 7]), auc(&[2.0, 0.0], &[1.0, 3.0])),
            (None, Some(0.5), Some(0.25))
        );
    }
}
