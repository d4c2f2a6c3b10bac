//! Record purchases, train and recommend, from Rust: `cargo run --example client -- 127.0.0.1:50051`.
//!
//! It needs only the crates `kindred-proto`, `tonic`, `tokio` and `anyhow`.

use anyhow::{Context, Result, ensure};
use kindred_proto::v1::data_service_client::DataServiceClient;
use kindred_proto::v1::model_service_client::ModelServiceClient;
use kindred_proto::v1::recommendation_service_client::RecommendationServiceClient;
use kindred_proto::v1::{Event, Recipe, RecommendRequest, RecordEventsRequest, TrainRequest, WatchJobRequest};

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).context("give the server's address")?;
    let channel = tonic::transport::Channel::from_shared(format!("http://{address}"))?.connect().await?;
    let dataset = || String::from("rust-example");

    let purchases = [("ann", "tea"), ("ann", "scones"), ("cy", "beer"), ("cy", "crisps"), ("dee", "tea")];
    let event = |(user, item): (&str, &str)| Event {
        id: format!("{user}-{item}"),
        user: user.into(),
        item: item.into(),
        ..Default::default()
    };
    let request = RecordEventsRequest { dataset: dataset(), events: purchases.map(event).into() };
    DataServiceClient::new(channel.clone()).record_events(request).await?;

    let mut models = ModelServiceClient::new(channel.clone());
    let recipe = Some(Recipe { algorithm: "knn".into(), ..Default::default() });
    let queued =
        models.train(TrainRequest { dataset: dataset(), model: "shop".into(), recipe, ..Default::default() }).await?;
    let id = queued.into_inner().job.context("no job was queued")?.id;
    let mut updates = models.watch_job(WatchJobRequest { dataset: dataset(), id }).await?.into_inner();
    while let Some(job) = updates.message().await?.and_then(|update| update.job) {
        ensure!(job.error.is_empty(), "training failed: {}", job.error);
    }

    let request =
        RecommendRequest { dataset: dataset(), model: "shop".into(), user: "dee".into(), k: 1, ..Default::default() };
    let reply = RecommendationServiceClient::new(channel).recommend(request).await?.into_inner();
    println!("For dee: {}", reply.items.first().context("nothing was recommended")?.id);
    Ok(())
}
