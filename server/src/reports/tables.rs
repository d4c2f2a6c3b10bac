//! An evaluation as tables of text, for the terminal and the page alike.

use itertools::Itertools;
use kindred_proto::v1::{Census, DataCheck, EvaluateResponse, Interval, Standing};

use super::number;

/// The first row is the header. A table with no other row is not shown.
pub type Table = Vec<Vec<String>>;

const FIRST: [&str; 10] =
    ["ndcg", "ndcg_graded", "precision", "recall", "map", "mrr", "hit_rate", "auc", "mae", "rmse"];

pub fn main_metric(evaluation: &EvaluateResponse) -> &'static str {
    if evaluation.metrics.contains_key("mae") { "mae" } else { "ndcg" }
}

fn header(first: &[&str], evaluation: &EvaluateResponse) -> Vec<String> {
    first
        .iter()
        .map(|name| name.to_string())
        .chain(evaluation.results.iter().map(|result| result.name.clone()))
        .collect()
}

fn range(interval: &Interval) -> String {
    format!("{} to {}", number(interval.low), number(interval.high))
}

pub fn metrics(evaluation: &EvaluateResponse) -> Table {
    let place = |name: &&String| {
        let (metric, k) = name.split_once('@').unwrap_or((name, ""));
        (k.parse::<u32>().ok(), FIRST.iter().position(|first| *first == metric).unwrap_or(FIRST.len()))
    };
    let row = |name: &str, cell: &dyn Fn(&Standing) -> Option<String>| {
        std::iter::once(name.to_owned())
            .chain(evaluation.results.iter().map(|result| cell(result).unwrap_or_default()))
            .collect_vec()
    };
    let mut table = vec![header(&["Metric"], evaluation)];
    for name in evaluation.metrics.keys().sorted_by_key(place) {
        table.push(row(name, &|result| result.metrics.get(name).copied().map(number)));
        if name == main_metric(evaluation) {
            table.push(row("… interval", &|result| result.intervals.get(name).map(range)));
            table.push(row("… first less this", &|result| result.leads.get(name).map(range)));
        }
    }
    table
}

pub fn slices(evaluation: &EvaluateResponse) -> Table {
    let rows = evaluation.slices.iter().map(|slice| {
        [slice.dimension.clone(), slice.value.clone(), slice.queries.to_string()]
            .into_iter()
            .chain(slice.scores.iter().copied().map(number))
            .collect()
    });
    std::iter::once(header(&[&format!("{} by", main_metric(evaluation)), "", "Queries"], evaluation))
        .chain(rows)
        .collect()
}

pub fn stresses(evaluation: &EvaluateResponse) -> Table {
    let rows = evaluation.stresses.iter().map(|stress| {
        let change = if stress.before > 0.0 {
            format!("{:+.0}%", 100.0 * (stress.after / stress.before - 1.0))
        } else {
            String::new()
        };
        vec![stress.name.clone(), number(stress.before), number(stress.after), change, stress.change.clone()]
    });
    std::iter::once(["Stress", "Before", "After", "Change", ""].map(String::from).into()).chain(rows).collect()
}

pub fn data(check: &DataCheck) -> Table {
    let row = |(name, census): (&str, &Census)| {
        let spreads = [&census.user_events, &census.item_events].map(|spread| {
            spread
                .as_ref()
                .map(|spread| format!("{}, {}, {}, {}", spread.least, spread.median, spread.p90, spread.most))
                .unwrap_or_default()
        });
        let counts = [census.users, census.items, census.events].map(|count| count.to_string());
        itertools::chain!([name.into()], counts, [format!("{:.2}%", 100.0 * census.sparsity)], spreads).collect()
    };
    let header = ["Data", "Users", "Items", "Events", "Sparsity", "A user's: least, median, p90, most", "An item's"]
        .map(String::from);
    let rows = check
        .whole
        .iter()
        .map(|census| ("all", census))
        .chain(check.filtered.iter().map(|census| ("filtered", census)));
    std::iter::once(header.into()).chain(rows.map(row)).collect()
}

pub fn protocol(evaluation: &EvaluateResponse) -> String {
    let skipped = if evaluation.skipped > 0 {
        format!(", and {} with nothing relevant were skipped", evaluation.skipped)
    } else {
        String::new()
    };
    format!("{} queries were judged{skipped}. {}", evaluation.queries, evaluation.protocol)
}
