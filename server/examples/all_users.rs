//! Prints the seconds that a running server takes to stream every user's ten best unseen items: `all_users ADDRESS MODEL`.

use anyhow::{Context, Result};
use kindred_proto::v1::data_service_client::DataServiceClient;
use kindred_proto::v1::recommendation_service_client::RecommendationServiceClient;
use kindred_proto::v1::{ListUsersRequest, RecommendRequest, StreamRecommendRequest};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [address, model] = [1, 2].map(|n| std::env::args().nth(n).context("usage: all_users ADDRESS MODEL"));
    let channel = tonic::transport::Channel::from_shared(format!("http://{}", address?))?.connect().await?;
    let base = RecommendRequest { model: model?, allow_seen: Some(false), ..Default::default() };
    let (mut requests, mut page) = (Vec::new(), Some(String::new()));
    while let Some(page_token) = page {
        let request = ListUsersRequest { page_size: 10_000, page_token, ..Default::default() };
        let listed = DataServiceClient::new(channel.clone()).list_users(request).await?.into_inner();
        requests.extend(listed.users.into_iter().map(|user| RecommendRequest { user: user.id, ..base.clone() }));
        page = Some(listed.next_page_token).filter(|token| !token.is_empty());
    }
    let batches: Vec<_> =
        requests.chunks(512).map(|batch| StreamRecommendRequest { requests: batch.to_vec() }).collect();
    let (started, mut answered) = (std::time::Instant::now(), 0);
    let mut replies =
        RecommendationServiceClient::new(channel).stream_recommend(futures::stream::iter(batches)).await?.into_inner();
    while let Some(batch) = replies.message().await? {
        answered += batch.responses.len();
    }
    anyhow::ensure!(answered == requests.len(), "only {answered} were answered");
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}
