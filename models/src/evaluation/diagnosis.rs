//! Plain sentences about figures that call for a second look.

use itertools::Itertools;

use super::checks::DataCheck;
use super::findings::{Evaluation, Slice, Standing};

const LOW_PRECISION: f64 = 0.1;
const HIGH_PRECISION: f64 = 0.5;
const SPARSE: f64 = 0.98;

/// Whether the first model beats this one beyond noise.
fn is_beaten(other: &Standing) -> bool {
    other.leads.get("ndcg").is_some_and(|lead| lead.low > 0.0)
        || other.leads.get("mae").is_some_and(|lead| lead.high < 0.0)
}

/// A baseline that the first model does not clearly beat.
pub(super) fn unbeaten(results: &[Standing]) -> Option<&Standing> {
    results.iter().find(|result| result.is_baseline && !is_beaten(result))
}

impl DataCheck {
    pub fn diagnosis(&self) -> Vec<String> {
        let (census, mut sentences) = (self.filtered.as_ref().unwrap_or(&self.whole), Vec::new());
        if census.sparsity > SPARSE {
            sentences.push(format!(
                "The matrix is {:.2}% empty, which is past the usual guide of 98%. Collaborative models have little to go on: add item attributes, pool items into kinds, or see what minimum counts leave.",
                100.0 * census.sparsity
            ));
        }
        if 2 * census.users < self.whole.users {
            sentences.push(format!(
                "The minimum counts leave only {} of {} users. Results describe the most active, and flatter what the rest will get.",
                census.users, self.whole.users
            ));
        }
        sentences
    }
}

/// `ceiling` is the precision of perfect lists.
fn of_precision(precision: f64, ceiling: f64, k: usize) -> Option<String> {
    if precision > HIGH_PRECISION {
        return Some(format!(
            "Precision@{k} is {precision:.2}, which is suspiciously high (over 0.5). Check for duplicated events, for attributes or context that were only known afterwards, and whether repeats or a small catalogue explain it."
        ));
    }
    let advice = if ceiling < HIGH_PRECISION {
        format!(
            "Queries have so few relevant items that perfect lists would get {ceiling:.2}, so go by recall and by the lead over the baselines."
        )
    } else {
        "Check that ids match between files, that the relevance threshold and the rule for seen items are what you mean, and how the cold slices do.".into()
    };
    (precision < LOW_PRECISION)
        .then(|| format!("Precision@{k} is {precision:.3}, which is suspiciously low (under 0.1). {advice}"))
}

/// The order of the models under each split, if it is not always the same.
fn swaps(results: &[Standing], slices: &[Slice], more_is_better: bool) -> Option<String> {
    let order = |slice: &Slice| {
        let best_first = (0..results.len()).sorted_by(|&a, &b| {
            slice.scores[if more_is_better { b } else { a }]
                .total_cmp(&slice.scores[if more_is_better { a } else { b }])
        });
        // How the baselines fare against each other is of no interest.
        best_first
            .filter(|&n| n == 0 || !results[n - 1].is_baseline)
            .map(|n| format!("`{}`", results[n].name))
            .join(", ")
    };
    let orders = slices
        .iter()
        .filter(|slice| slice.dimension == "split")
        .map(|slice| (order(slice), &slice.value))
        .collect_vec();
    let describe = |order: &String| {
        format!("{order} under {}", orders.iter().filter(|(own, _)| own == order).map(|(_, split)| split).join(" and "))
    };
    let distinct = orders.iter().map(|(order, _)| order).unique().map(describe).collect_vec();
    (distinct.len() > 1).then(|| {
        format!(
            "Models swap places between splits. Best first: {}. Go by the split that is most like how you will ask.",
            distinct.join("; ")
        )
    })
}

pub(super) fn sentences(Evaluation { results, slices, data, .. }: &Evaluation, k: usize, ceiling: f64) -> Vec<String> {
    let (name, precision) = (&results[0].name, results[0].metrics.get("precision"));
    let unbeaten =
        unbeaten(results).map(|baseline| format!("`{name}` is no better than `{}`, beyond noise.", baseline.name));
    let level = results.iter().skip(1).filter(|other| !other.is_baseline).filter_map(|other| {
        let lead = other.leads.get("ndcg").or(other.leads.get("mae"))?;
        (lead.low <= 0.0 && lead.high >= 0.0)
            .then(|| format!("The difference between `{name}` and `{}` is within noise.", other.name))
    });
    let of_lists = precision
        .into_iter()
        .flat_map(|precision| of_precision(*precision, ceiling, k).into_iter().chain(data.diagnosis()));
    unbeaten.into_iter().chain(level).chain(swaps(results, slices, precision.is_some())).chain(of_lists).collect()
}
