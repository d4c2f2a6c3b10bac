//! `recommend`, `predict` and `features`.

use std::io::Write;

use indexmap::IndexMap;
use itertools::Itertools;
use kindred_proto::v1::explain_request::Request;
use kindred_proto::v1::{self, PredictRequest, RecommendRequest, ReplyInfo};
use serde_json::json;

use super::queries::{Audience, Listing, OneQuery, Queries, Query, QueryReader};
use super::{Client, output};

const QUERIES_PER_MESSAGE: usize = 512;
const CONTRIBUTIONS_SHOWN: usize = 8;

/// Prints rows as CSV, or as one JSON array of objects, and each distinct notice once at the end.
struct Printer {
    header: &'static [&'static str],
    csv: Option<csv::Writer<std::io::Stdout>>,
    rows: usize,
    notices: IndexMap<String, usize>,
}

enum Cell<'a> {
    Text(&'a str),
    Number(String),
}

impl Printer {
    fn new(header: &'static [&'static str], json: bool) -> Self {
        Self { header, csv: (!json).then(output::csv), rows: 0, notices: IndexMap::new() }
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> anyhow::Result<()> {
        if let Some(csv) = &mut self.csv {
            if self.rows == 0 {
                csv.write_record(self.header)?;
            }
            for cell in cells {
                match cell {
                    Cell::Text(text) => csv.write_field(&*output::inert(text))?,
                    Cell::Number(digits) => csv.write_field(digits)?,
                }
            }
            csv.write_record(None::<&[u8]>)?;
        } else {
            let members = self.header.iter().zip(cells).map(|(name, cell)| match cell {
                Cell::Text(text) => format!("\"{name}\": {}", json!(text)),
                Cell::Number(digits) => format!("\"{name}\": {digits}"),
            });
            write!(std::io::stdout(), "{}{{{}}}", if self.rows == 0 { "[" } else { ",\n " }, members.format(", "))?;
        }
        self.rows += 1;
        Ok(())
    }

    fn list(&mut self, label: &str, items: &[v1::ScoredItem]) -> anyhow::Result<()> {
        items.iter().zip(1u32..).try_for_each(|(item, rank)| {
            self.row(&[
                Cell::Text(label),
                Cell::Number(rank.to_string()),
                Cell::Text(&item.id),
                Cell::Number(item.score.to_string()),
            ])
        })
    }

    fn note(&mut self, info: Option<ReplyInfo>) {
        info.into_iter().flat_map(|info| info.notices).for_each(|notice| *self.notices.entry(notice).or_default() += 1);
    }

    fn finish(self) -> anyhow::Result<()> {
        match self.csv {
            Some(mut csv) => {
                if self.rows == 0 {
                    csv.write_record(self.header)?;
                }
                csv.flush()?;
            }
            None => output::print(if self.rows == 0 { "[]" } else { "]" })?,
        }
        for (notice, count) in self.notices.into_iter().take(10) {
            eprintln!("note: {notice} ({count} {})", if count == 1 { "query" } else { "queries" });
        }
        Ok(())
    }
}

/// The queries' labels, and their requests.
async fn requests<R>(
    client: &Client,
    arguments: Queries,
    request: impl Fn(Query) -> R,
) -> anyhow::Result<(Vec<String>, Vec<R>)> {
    let reader = QueryReader::new(client).await?;
    let queries = match &arguments.queries {
        Some(path) => tokio::task::block_in_place(|| reader.file(path, &arguments.format))?,
        None => vec![reader.one(arguments.one)?],
    };
    Ok(queries.into_iter().map(|mut query| (std::mem::take(&mut query.label), request(query))).unzip())
}

fn batches<R: Send + 'static, B>(
    requests: Vec<R>,
    batch: fn(Vec<R>) -> B,
) -> impl futures::Stream<Item = B> + Send + 'static
where
    B: Send + 'static,
{
    let mut requests = requests.into_iter().peekable();
    futures::stream::iter(std::iter::from_fn(move || {
        requests.peek().is_some().then(|| batch(requests.by_ref().take(QUERIES_PER_MESSAGE).collect()))
    }))
}

/// Names a bad request by its query's label.
fn labelled(status: tonic::Status, labels: &[String]) -> anyhow::Error {
    let placed = status.message().strip_prefix("requests[").and_then(|rest| rest.split_once("]."));
    match placed.and_then(|(position, cause)| Some((labels.get(position.parse::<usize>().ok()?)?, cause))) {
        Some((label, cause)) => anyhow::anyhow!("query {label:?}: {cause}"),
        None => status.into(),
    }
}

pub async fn recommend(
    client: &Client,
    arguments: Queries,
    listing: Listing,
    audience: Audience,
    json: bool,
) -> anyhow::Result<()> {
    let base = RecommendRequest {
        dataset: client.dataset.clone(),
        model: arguments.model.clone().unwrap_or_default(),
        k: listing.k.unwrap_or(0),
        placement: audience.placement.unwrap_or_default(),
        dry_run: true,
        allow_seen: listing.allow_seen(),
        filter: listing.filter.unwrap_or_default(),
        ..RecommendRequest::default()
    };
    let explains = arguments.explain;
    let (labels, requests) = requests(client, arguments, |query| query.recommend(&base)).await?;
    if explains {
        return explain(client, labels, requests.into_iter().map(Request::Recommend), json).await;
    }
    let (mut printer, mut labelling) = (Printer::new(&["query", "rank", "item", "score"], json), labels.iter());
    if audience.all_users {
        let request = v1::ExportRecommendationsRequest { request: requests.into_iter().next() };
        let mut pages = client.recommendations().export_recommendations(request).await?.into_inner();
        while let Some(page) = pages.message().await? {
            page.users.iter().try_for_each(|one| printer.list(&one.user, &one.items))?;
        }
        return printer.finish();
    }
    let batches = batches(requests, |requests| v1::StreamRecommendRequest { requests });
    let mut replies = client.recommendations().stream_recommend(batches).await?.into_inner();
    while let Some(batch) = replies.message().await.map_err(|status| labelled(status, &labels))? {
        for (reply, label) in batch.responses.into_iter().zip(&mut labelling) {
            printer.list(label, &reply.items)?;
            printer.note(reply.info);
        }
    }
    printer.finish()
}

pub async fn predict(
    client: &Client,
    arguments: Queries,
    floor: Option<f64>,
    ceiling: Option<f64>,
    json: bool,
) -> anyhow::Result<()> {
    let model = arguments.model.clone().unwrap_or_default();
    let base = PredictRequest { dataset: client.dataset.clone(), model, floor, ceiling, ..PredictRequest::default() };
    let explains = arguments.explain;
    let (labels, requests) = requests(client, arguments, |query| query.predict(&base)).await?;
    if explains {
        return explain(client, labels, requests.into_iter().map(Request::Predict), json).await;
    }
    let (mut printer, mut labelling) = (Printer::new(&["query", "value", "low", "high"], json), labels.iter());
    let batches = batches(requests, |requests| v1::StreamPredictRequest { requests });
    let mut replies = client.recommendations().stream_predict(batches).await?.into_inner();
    while let Some(batch) = replies.message().await.map_err(|status| labelled(status, &labels))? {
        for (reply, label) in batch.responses.into_iter().zip(&mut labelling) {
            let [value, low, high] =
                [reply.value, reply.low, reply.high].map(|number| Cell::Number(number.to_string()));
            printer.row(&[Cell::Text(label), value, low, high])?;
            printer.note(reply.info);
        }
    }
    printer.finish()
}

async fn explain(
    client: &Client,
    labels: Vec<String>,
    requests: impl Iterator<Item = Request>,
    json: bool,
) -> anyhow::Result<()> {
    for (label, request) in labels.iter().zip(requests) {
        let request = v1::ExplainRequest { dataset: client.dataset.clone(), request: Some(request) };
        output::reply(json, client.recommendations().explain(request).await?.get_ref(), |reply| {
            let title = |item: &str| {
                if item.is_empty() { format!("Query {label:?}") } else { format!("Query {label:?}, item {item:?}") }
            };
            reply.explanations.iter().map(|one| format!("{}\n{}", title(&one.item), explanation(one))).join("\n")
        })?;
    }
    Ok(())
}

pub fn explanation(explanation: &v1::Explanation) -> String {
    let (shown, rest) = explanation.contributions.split_at(explanation.contributions.len().min(CONTRIBUTIONS_SHOWN));
    let signed = |effect: f64| format!("{}{}", if effect < 0.0 { "" } else { "+" }, output::number(effect));
    let rows = shown
        .iter()
        .map(|part| [part.feature.clone(), part.value.map_or("missing".into(), output::number), signed(part.effect)]);
    let others = (!rest.is_empty())
        .then(|| [format!("{} others", rest.len()), String::new(), signed(rest.iter().map(|part| part.effect).sum())]);
    let total = |name: &str, value| [name.into(), String::new(), output::number(value)];
    let rows = [total("baseline", explanation.baseline)]
        .into_iter()
        .chain(rows)
        .chain(others)
        .chain([total("total", explanation.total)]);
    output::table(["Feature", "Value", "Effect"], rows)
}

pub async fn features(
    client: &Client,
    model: Option<String>,
    flags: OneQuery,
    as_of: Option<String>,
    json: bool,
) -> anyhow::Result<()> {
    let reader = QueryReader::new(client).await?;
    let (Query { user, item, time, context, .. }, as_of) =
        (reader.one(flags)?, reader.time("--as-of", as_of.as_deref())?);
    let request = v1::GetFeaturesRequest {
        dataset: client.dataset.clone(),
        user,
        item,
        context,
        time,
        as_of,
        model: model.unwrap_or_default(),
    };
    output::reply(json, client.data().get_features(request).await?.get_ref(), |reply| {
        let rows = [
            ("The item's wide row", &reply.item),
            ("The user's wide row", &reply.user),
            ("The pair's wide row", &reply.pair),
            ("The row in this context", &reply.row),
        ];
        let tables = rows.into_iter().filter(|(_, row)| !row.is_empty());
        tables
            .map(|(title, row)| {
                output::table([title, "Value"], row.iter().map(|(name, value)| [name.clone(), output::number(*value)]))
            })
            .join("\n")
    })
}
