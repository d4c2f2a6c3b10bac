//! An evaluation as one page with plots.

use itertools::Itertools;
use kindred_proto::v1::{EvaluateResponse, Interval, Slice, Spread};
use maud::{Markup, html};

use super::heat_maps::shortened;
use super::number;
use super::tables::{self, Table};

/// Okabe and Ito's, which people with colour blindness can tell apart. Baselines are grey.
const COLOURS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
const GREYS: [&str; 2] = ["#c9ced8", "#8a93a3"];

struct Bar {
    label: String,
    value: f64,
    interval: Option<Interval>,
    colour: &'static str,
}

fn bars(title: &str, bars: &[Bar]) -> Markup {
    let (left, length, step) = (170.0, 230.0, 18.0);
    let end = |bar: &Bar| bar.interval.map_or(bar.value, |interval| interval.high);
    let scale = length / bars.iter().map(end).fold(f64::MIN_POSITIVE, f64::max);
    html! {
        figure {
            figcaption { (title) }
            svg viewBox={ "0 0 460 " (step * bars.len() as f64 + 4.0) } role="img" aria-label=(title) {
                @for (n, bar) in bars.iter().enumerate() {
                    @let y = step * n as f64;
                    text x=(left - 8.0) y=(y + 13.0) text-anchor="end" { (shortened(&bar.label, 26)) }
                    rect x=(left) y=(y + 2.0) width=(scale * bar.value) height=(step - 4.0) fill=(bar.colour) {}
                    @if let Some(interval) = bar.interval {
                        line x1=(left + scale * interval.low) x2=(left + scale * interval.high) y1=(y + 9.0) y2=(y + 9.0) stroke="#1c2330" stroke-width="1.5" {}
                    }
                    text x=(left + scale * end(bar) + 5.0) y=(y + 13.0) { (number(bar.value)) }
                }
            }
        }
    }
}

fn table(rows: &Table) -> Markup {
    html! {
        @if let [header, rows @ ..] = &rows[..] {
            div.wide { table {
                tr { @for cell in header { th { (cell) } } }
                @for row in rows { tr { @for cell in row { td { (cell) } } } }
            } }
        }
    }
}

fn histogram(title: &str, spread: &Spread) -> Markup {
    let label = |n: usize| if n == 0 { "1".into() } else { format!("{}–{}", 1u64 << n, (2u64 << n) - 1) };
    let counts = spread.histogram.iter().enumerate().map(|(n, count)| Bar {
        label: label(n),
        value: *count as f64,
        interval: None,
        colour: GREYS[1],
    });
    bars(title, &counts.collect_vec())
}

pub fn evaluation_page(evaluation: &EvaluateResponse) -> String {
    let results = &evaluation.results;
    let colour = |n: usize| {
        if results[n].is_baseline { GREYS[(results.len() - 1 - n).min(1)] } else { COLOURS[n % COLOURS.len()] }
    };
    let of_metric = |name: &str| {
        let bar = |(n, result): (usize, &kindred_proto::v1::Standing)| {
            Some(Bar {
                label: result.name.clone(),
                value: *result.metrics.get(name)?,
                interval: result.intervals.get(name).copied(),
                colour: colour(n),
            })
        };
        bars(name, &results.iter().enumerate().filter_map(bar).collect_vec())
    };
    let of_slices = |slices: &[Slice]| {
        let shown =
            slices.iter().cartesian_product(0..results.len()).filter(|(_, n)| *n == 0 || !results[*n - 1].is_baseline);
        let label =
            |slice: &Slice, n| if n == 0 { format!("{} ({})", slice.value, slice.queries) } else { String::new() };
        bars(
            &slices[0].dimension,
            &shown
                .map(|(slice, n)| Bar {
                    label: label(slice, n),
                    value: slice.scores[n],
                    interval: None,
                    colour: colour(n),
                })
                .collect_vec(),
        )
    };
    let plotted = ["ndcg", "recall", "precision", "mae", "rmse", "coverage", "diversity", "novelty"];
    let body = html! {
        p.quiet { (tables::protocol(evaluation)) }
        ul.diagnosis { @for sentence in &evaluation.diagnosis { li { @for (n, part) in sentence.split('`').enumerate() { @if n % 2 == 1 { code { (part) } } @else { (part) } } } } }
        h2 { "Results" }
        div.grid { @for name in plotted.into_iter().filter(|name| evaluation.metrics.contains_key(*name)) { (of_metric(name)) } }
        (table(&tables::metrics(evaluation)))
        @if !evaluation.slices.is_empty() {
            h2 { (tables::main_metric(evaluation).to_uppercase()) " by slice" }
            p { @for (n, result) in results.iter().enumerate().take_while_inclusive(|(_, result)| !result.is_baseline) {
                label { span style={ "color:" (colour(n)) } { "■ " } (result.name) }
            } }
            div.grid { @for slices in evaluation.slices.chunk_by(|a, b| a.dimension == b.dimension) { (of_slices(slices)) } }
        }
        @if !evaluation.stresses.is_empty() {
            h2 { "Robustness" }
            (table(&tables::stresses(evaluation)))
        }
        @if let Some((check, census)) = evaluation.data.as_ref().and_then(|check| Some((check, check.whole.as_ref()?))) {
            h2 { "Data" }
            (table(&tables::data(check)))
            div.grid {
                @for (title, spread) in [("Users by their number of events", &census.user_events), ("Items by their number of events", &census.item_events)] {
                    @if let Some(spread) = spread.as_ref().filter(|spread| spread.most > 0) { (histogram(title, spread)) }
                }
            }
        }
    };
    super::page(&format!("Evaluation of {}", results.first().map_or("", |result| &result.name)), body)
}
