//! Metrics of ranked lists, by trec_eval's definitions with binary relevance, and of predicted values.

use std::collections::BTreeMap;

use crate::Estimate;

pub type Metrics = BTreeMap<String, f64>;

/// One query's result.
#[derive(Debug, Clone, PartialEq)]
pub struct Hits {
    /// Whether each listed item is relevant, best first.
    pub ranks: Vec<bool>,
    /// How many items are relevant, listed or not.
    pub relevant: usize,
}

impl Hits {
    fn found(&self, k: usize) -> impl Iterator<Item = usize> + '_ {
        self.ranks.iter().take(k).enumerate().filter(|(_, hit)| **hit).map(|(position, _)| position)
    }

    fn ndcg(&self, k: usize) -> f64 {
        let discount = |position: usize| 1.0 / (position as f64 + 2.0).log2();
        self.found(k).map(discount).sum::<f64>() / (0..self.relevant.min(k)).map(discount).sum::<f64>()
    }
}

/// NDCG, recall and MRR at `k`. An empty list scores zero, and a query with nothing relevant is skipped.
pub fn of_lists(lists: &[Hits], k: usize) -> Metrics {
    let judged: Vec<&Hits> = lists.iter().filter(|hits| hits.relevant > 0).collect();
    let metrics = [
        ("ndcg", mean(judged.iter().map(|hits| hits.ndcg(k)))),
        ("recall", mean(judged.iter().map(|hits| hits.found(k).count() as f64 / hits.relevant as f64))),
        ("mrr", mean(judged.iter().map(|hits| hits.found(k).next().map_or(0.0, |first| 1.0 / (first + 1) as f64)))),
    ];
    metrics.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

/// MAE and the share of true values within their intervals: over all, and for known and new subjects apart.
pub fn of_values(results: &[(Estimate, f64)]) -> Metrics {
    let mut metrics = Metrics::new();
    for (suffix, known) in [("", None), ("_known", Some(true)), ("_new", Some(false))] {
        let slice = || results.iter().filter(|(estimate, _)| known.is_none_or(|known| known == estimate.known));
        let mae = mean(slice().map(|(estimate, truth)| (estimate.value - truth).abs()));
        let coverage =
            mean(slice().map(|(estimate, truth)| u8::from((estimate.low..=estimate.high).contains(truth)).into()));
        metrics.extend(mae.map(|mae| (format!("mae{suffix}"), mae)));
        metrics.extend(coverage.map(|coverage| (format!("coverage{suffix}"), coverage)));
    }
    metrics
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    (count > 0.0).then(|| sum / count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_metrics_match_worked_values() {
        let hits = Hits { ranks: vec![true, true, true, false, true], relevant: 4 };
        let late = Hits { ranks: vec![false, true], relevant: 1 };
        let (empty, unjudged) = (Hits { ranks: vec![], relevant: 2 }, Hits { ranks: vec![false], relevant: 0 });
        assert!((of_lists(std::slice::from_ref(&hits), 5)["ndcg"] - 0.9829).abs() < 1e-4);
        let metrics = of_lists(&[hits, late, empty, unjudged], 3);
        assert!((metrics["ndcg"] - (1.0 + 1.0 / 3f64.log2()) / 3.0).abs() < 1e-12);
        assert!((metrics["recall"] - 1.75 / 3.0).abs() < 1e-12);
        assert!((metrics["mrr"] - 0.5).abs() < 1e-12);
    }
}
