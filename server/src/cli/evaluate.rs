//! `evaluate` and `check`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};
use itertools::Itertools;
use kindred_proto::v1::evaluate_request::Relevance;
use kindred_proto::v1::{self, case};

use super::format::Format;
use super::queries::Listing;
use super::queries::{QueryReader, truth};
use super::training::Recipe;
use super::{Client, output};
use crate::reports::tables::{self, Table};

#[derive(Clone, Copy, ValueEnum)]
enum Split {
    /// Everything after one moment
    Time = v1::Split::Time as isize,
    /// Each user's latest events
    UserTime = v1::Split::UserTime as isize,
    /// Each user's last item
    LastItem = v1::Split::LastItem as isize,
    /// Each user's last basket or session
    LastGroup = v1::Split::LastGroup as isize,
    /// Some of each user's events
    Random = v1::Split::Random as isize,
    /// Whole users
    Users = v1::Split::Users as isize,
    /// Whole items
    Items = v1::Split::Items as isize,
}

#[derive(Args)]
pub struct MinCounts {
    /// Drop users with fewer events first
    #[arg(long, value_name = "COUNT", default_value_t = 0, hide_default_value = true)]
    min_user_events: u32,
    /// Drop items with fewer events first
    #[arg(long, value_name = "COUNT", default_value_t = 0, hide_default_value = true)]
    min_item_events: u32,
}

#[derive(Args)]
pub struct Evaluate {
    /// The stored model whose recipe is judged [default: the only one, or else the recipe below]
    #[arg(long, conflicts_with = "Recipe")]
    model: Option<String>,
    /// Another stored model (NAME or NAME@VERSION) or an algorithm to compare with
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    against: Vec<String>,
    /// What to hold out; give several to see whether the order of models holds [default: time]
    #[arg(long, value_delimiter = ',', conflicts_with = "queries", hide_possible_values = false)]
    split: Vec<Split>,
    /// The share to hold out [default: 0.2 within each user, else 0.1]
    #[arg(long, conflicts_with = "queries")]
    test_share: Option<f64>,
    /// In place of a split: queries for the stored model, as for recommend or predict
    #[arg(long, value_name = "FILE", requires = "truth")]
    queries: Option<PathBuf>,
    /// CSV with `query`, and `item` or `value` or both; optionally `propensity`
    #[arg(long, value_name = "FILE", requires = "queries")]
    truth: Option<PathBuf>,
    #[command(flatten)]
    min_counts: MinCounts,
    /// The least rating that is relevant [default: above the middle of the scale]
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    threshold: Option<f64>,
    /// The same, counted from each user's mean rating
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true, conflicts_with = "threshold")]
    relative_threshold: Option<f64>,
    /// Further lengths of list to report
    #[arg(long, value_name = "K,...", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    also_k: Vec<u32>,
    /// The column with the chance that an event was logged, or `popularity` to estimate it
    #[arg(long, value_name = "COLUMN")]
    propensity: Option<String>,
    /// The largest weight of one event [default: 100]
    #[arg(long, requires = "propensity")]
    clip: Option<f64>,
    /// Report by user.NAME, item.NAME or context.NAME
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    slice: Vec<String>,
    /// How much a slice counts, such as user.tier=gold:3
    #[arg(long, value_name = "SLICE:WEIGHT", value_parser = weight)]
    weight: Vec<(String, f64)>,
    /// Also train on sparser, perturbed, shifted and faked data
    #[arg(long)]
    robustness: bool,
    /// Also run on a dataset that is known to be good, or on `generated` data
    #[arg(long, value_name = "DATASET")]
    control: Option<String>,
    /// Write the report as one page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a page on which people judge the first two models' lists, unnamed
    #[arg(long, value_name = "FILE")]
    blind_sheet: Option<PathBuf>,
    /// Seeds the split and the resamples
    #[arg(long, default_value_t = 0)]
    seed: u32,
    #[command(flatten, next_help_heading = "For a recipe that is not stored")]
    recipe: Recipe,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    format: Format,
}

fn weight(text: &str) -> Result<(String, f64), &'static str> {
    text.rsplit_once(':')
        .and_then(|(slice, weight)| Some((slice.into(), weight.parse().ok()?)))
        .ok_or("write it as user.tier=gold:3")
}

/// A truth with items is of rankings, and one without is of values.
async fn cases(
    client: &Client,
    queries: &Path,
    truth_file: &Path,
    format: &Format,
    model: Option<&String>,
) -> anyhow::Result<Vec<v1::Case>> {
    let mut truth = truth(truth_file, format)?;
    let ranks = match model {
        Some(name) => super::training::model(client, name.clone(), 0).await?.task() == v1::Task::Ranking,
        None => truth.values().flatten().any(|one| !one.item.is_empty()),
    };
    let (column, has): (_, fn(&v1::Truth) -> bool) =
        if ranks { ("item", |one| !one.item.is_empty()) } else { ("value", |one| one.value.is_some()) };
    truth.values_mut().for_each(|own| own.retain(has));
    if truth.values().all(Vec::is_empty) {
        let column = if model.is_some() { column } else { "item or, for predictions, value" };
        bail!("{}: the truth needs rows with a column named {column}", super::import::file_name(truth_file));
    }
    if let Some(label) = truth
        .iter()
        .filter(|(_, own)| !ranks && !own.iter().map(|one| one.value).all_equal())
        .map(|(label, _)| label)
        .min()
    {
        bail!("the truth has two values for query {label:?}");
    }
    let queries = QueryReader::new(client).await?.file(queries, format)?;
    if let Some(label) = queries.iter().map(|query| &query.label).duplicates().next() {
        bail!("two queries have the label {label:?}");
    }
    let cases = queries.into_iter().map(|query| {
        let truth = truth.remove(&query.label).unwrap_or_default();
        let query = if ranks {
            case::Query::Recommend(query.recommend(&Default::default()))
        } else {
            case::Query::Predict(query.predict(&Default::default()))
        };
        v1::Case { query: Some(query), truth }
    });
    let cases = cases.collect();
    truth.keys().min().map_or(Ok(cases), |label| bail!("the truth has a query {label:?}, which the queries lack"))
}

pub async fn evaluate(client: &Client, arguments: Evaluate, json: bool) -> anyhow::Result<()> {
    let Evaluate { model, queries, truth, listing, format, min_counts, html, blind_sheet, .. } = arguments;
    let cases = match queries.zip(truth) {
        Some((queries, truth)) => cases(client, &queries, &truth, &format, model.as_ref()).await?,
        None => Vec::new(),
    };
    let request = v1::EvaluateRequest {
        dataset: client.dataset.clone(),
        model: model.unwrap_or_default(),
        version: 0,
        recipe: Some(arguments.recipe.into()).filter(|recipe| *recipe != v1::Recipe::default()),
        against: arguments.against,
        splits: arguments.split.into_iter().map(|split| split as i32).collect(),
        test_share: arguments.test_share,
        cases,
        min_user_events: min_counts.min_user_events,
        min_item_events: min_counts.min_item_events,
        k: listing.k.unwrap_or(0),
        allow_seen: listing.allow_seen(),
        filter: listing.filter.unwrap_or_default(),
        further_k: arguments.also_k,
        relevance: arguments
            .threshold
            .map(Relevance::Threshold)
            .or(arguments.relative_threshold.map(Relevance::RelativeThreshold)),
        propensity: arguments.propensity.unwrap_or_default(),
        clip: arguments.clip,
        slices: arguments.slice,
        weights: arguments.weight.into_iter().collect(),
        robustness: arguments.robustness,
        control: arguments.control.unwrap_or_default(),
        html: html.is_some(),
        blind_sheet: blind_sheet.is_some(),
        seed: arguments.seed,
    };
    let spinner = output::spinner("evaluating");
    let mut reply = client.evaluations().evaluate(request).await?.into_inner();
    drop(spinner);
    let pages = [(html, std::mem::take(&mut reply.html)), (blind_sheet, std::mem::take(&mut reply.blind_sheet))];
    // Printed first, so that a wrong path does not lose a long run.
    output::reply(json, &reply, describe)?;
    for (path, page) in pages.into_iter().filter_map(|(path, page)| Some((path?, page))) {
        std::fs::write(&path, page).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn drawn(tables: impl IntoIterator<Item = Table>) -> impl Iterator<Item = String> {
    tables.into_iter().filter(|rows| rows.len() > 1).map(|mut rows| output::grid(rows.remove(0), rows))
}

pub fn describe(evaluation: &v1::EvaluateResponse) -> String {
    let all = [tables::metrics(evaluation), tables::slices(evaluation), tables::stresses(evaluation)]
        .into_iter()
        .chain(evaluation.data.as_ref().map(tables::data));
    drawn(all)
        .chain([tables::protocol(evaluation)])
        .chain(evaluation.diagnosis.iter().map(|sentence| format!("- {sentence}")))
        .join("\n")
}

pub async fn check(client: &Client, counts: MinCounts, event_filter: Option<String>, json: bool) -> anyhow::Result<()> {
    let MinCounts { min_user_events, min_item_events } = counts;
    let request = v1::CheckDataRequest {
        dataset: client.dataset.clone(),
        event_filter: event_filter.unwrap_or_default(),
        min_user_events,
        min_item_events,
    };
    let reply = client.evaluations().check_data(request).await?;
    output::reply(json, reply.get_ref(), |reply| {
        drawn(reply.data.as_ref().map(tables::data)).chain(reply.diagnosis.clone()).join("\n")
    })
}
