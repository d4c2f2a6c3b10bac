//! Loads a running server with `Recommend` calls for varied users, and prints the rate and the latencies as JSON.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use kindred_proto::v1::RecommendRequest;
use kindred_proto::v1::recommendation_service_client::RecommendationServiceClient;
use tonic::transport::Channel;

const IN_FLIGHT: usize = 16;

#[derive(Parser)]
struct Arguments {
    address: String,
    model: String,
    /// A file with one user's id on each line
    users: std::path::PathBuf,
    /// Calls a second, whether or not the server keeps up. Without it, as many as it can answer.
    #[arg(long)]
    rate: Option<f64>,
    #[arg(long, default_value_t = 5.0)]
    seconds: f64,
    #[arg(long, default_value = "")]
    filter: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { address, model, users, rate, seconds, filter } = Arguments::parse();
    let client = RecommendationServiceClient::new(Channel::from_shared(format!("http://{address}"))?.connect().await?);
    let request = |user: &str| RecommendRequest {
        model: model.clone(),
        user: user.into(),
        filter: filter.clone(),
        ..Default::default()
    };
    let requests: Arc<[_]> = std::fs::read_to_string(users)?.lines().map(request).collect();
    let next = Arc::new(AtomicUsize::new(0));
    let call = move |since: Instant| {
        let (mut client, request) =
            (client.clone(), requests[next.fetch_add(1, Ordering::Relaxed) % requests.len()].clone());
        async move { client.recommend(request).await.map(|_| since.elapsed()) }
    };
    call(Instant::now()).await?;

    let (started, mut latencies) = (Instant::now(), Vec::new());
    if let Some(rate) = rate {
        // A thread keeps the pace, because tokio's timers tick only once a millisecond.
        let (sender, mut due) = tokio::sync::mpsc::unbounded_channel();
        std::thread::spawn(move || {
            (0..(rate * seconds) as u32).try_for_each(|n| {
                let moment = started + Duration::from_secs_f64(f64::from(n) / rate);
                std::thread::sleep(moment.saturating_duration_since(Instant::now()));
                // Latency counts from when a call was due, so a stall is charged to every call that it holds up.
                sender.send(moment)
            })
        });
        let mut calls = Vec::new();
        while let Some(moment) = due.recv().await {
            calls.push(tokio::spawn(call(moment)));
        }
        for call in calls {
            latencies.push(call.await??);
        }
    } else {
        let caller = async |_| {
            let mut latencies = Vec::new();
            while started.elapsed().as_secs_f64() < seconds {
                latencies.push(call(Instant::now()).await?);
            }
            Ok::<_, tonic::Status>(latencies)
        };
        latencies = futures::future::try_join_all((0..IN_FLIGHT).map(&caller)).await?.concat();
    }
    latencies.sort_unstable();
    let [median, p99] = [50, 99].map(|percent| 1e3 * latencies[latencies.len() * percent / 100].as_secs_f64());
    let rate = latencies.len() as f64 / started.elapsed().as_secs_f64();
    println!(r#"{{"per_second": {rate:.0}, "median_ms": {median:.3}, "p99_ms": {p99:.3}}}"#);
    Ok(())
}
