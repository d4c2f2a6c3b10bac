//! Times calls to a running server, one at a time over one connection.
//!
//! `latency ADDRESS MODEL QUERIES.csv.gz`, where the queries have plain ISO times if any.

use std::time::Instant;

use anyhow::{Context, Result};
use kindred_proto::v1::data_service_client::DataServiceClient;
use kindred_proto::v1::model_service_client::ModelServiceClient;
use kindred_proto::v1::recommendation_service_client::RecommendationServiceClient;
use kindred_proto::v1::{self, Candidate, PredictRequest, RankRequest, RecommendRequest};

const CALLS: usize = 3_000;
const CANDIDATES: u32 = 100;

fn read_queries(path: &str, model: &str) -> Result<Vec<RecommendRequest>> {
    let mut reader = csv::Reader::from_reader(flate2::read::GzDecoder::new(std::fs::File::open(path)?));
    let request = |row: csv::Result<std::collections::BTreeMap<String, String>>| {
        let mut request = RecommendRequest { model: model.into(), ..Default::default() };
        for (name, cell) in row?.into_iter().filter(|(name, cell)| name != "query" && !cell.is_empty()) {
            match name.as_str() {
                "user" => request.user = cell,
                "history" => request.history = cell.split('|').map(String::from).collect(),
                "time" => {
                    let time = jiff::tz::TimeZone::UTC.to_timestamp(cell.parse()?)?;
                    request.time = Some(prost_types::Timestamp { seconds: time.as_second(), nanos: 0 });
                }
                _ => _ = request.context.insert(name, cell.into()),
            }
        }
        Ok(request)
    };
    reader.deserialize().take(CALLS).map(request).collect()
}

async fn time<R: Clone, T>(
    name: &str,
    requests: &[R],
    mut call: impl AsyncFnMut(R) -> Result<T, tonic::Status>,
) -> Result<()> {
    let mut micros = Vec::new();
    for request in requests.iter().cycle().take(CALLS).cloned() {
        let started = Instant::now();
        call(request).await?;
        micros.push(started.elapsed().as_micros());
    }
    micros.sort_unstable();
    println!(r#"{{"call": "{name}", "median_us": {}, "p99_us": {}}}"#, micros[CALLS / 2], micros[CALLS * 99 / 100]);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [address, model, path] =
        [1, 2, 3].map(|n| std::env::args().nth(n).context("usage: latency ADDRESS MODEL QUERIES"));
    let (model, channel) =
        (model?, tonic::transport::Channel::from_shared(format!("http://{}", address?))?.connect().await?);
    let queries = read_queries(&path?, &model)?;
    let mut client = RecommendationServiceClient::new(channel.clone());
    let mut data = DataServiceClient::new(channel.clone());
    time("ListDatasets", &[v1::ListDatasetsRequest {}], async |request| data.list_datasets(request).await).await?;

    let described =
        ModelServiceClient::new(channel).get_model(v1::GetModelRequest { model, ..Default::default() }).await?;
    if described.into_inner().model.is_some_and(|model| model.task() == v1::Task::Value) {
        let predict = |q: RecommendRequest| PredictRequest {
            model: q.model,
            user: q.user,
            time: q.time,
            context: q.context,
            ..Default::default()
        };
        return time("Predict", &queries.into_iter().map(predict).collect::<Vec<_>>(), async |request| {
            client.predict(request).await
        })
        .await;
    }
    time("Recommend", &queries, async |request| client.recommend(request).await).await?;
    // Each query's own best items, which have the most history and so cost the most.
    let mut ranks = Vec::new();
    for query in queries {
        let best = client.recommend(RecommendRequest { k: CANDIDATES, ..query.clone() }).await?.into_inner().items;
        let candidates = best.into_iter().map(|item| Candidate { id: item.id, ..Default::default() }).collect();
        let RecommendRequest { model, user, time, context, history, .. } = query;
        ranks.push(RankRequest { model, user, time, context, history, candidates, ..Default::default() });
    }
    time("Rank", &ranks, async |request| client.rank(request).await).await
}
