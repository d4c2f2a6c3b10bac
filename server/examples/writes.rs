//! Records events with ids over gRPC, in batches of 1,000 from several writers, and prints the rate as JSON.
//!
//! `writes ADDRESS WRITERS BATCHES`

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kindred_proto::v1::data_service_client::DataServiceClient;
use kindred_proto::v1::{Event, RecordEventsRequest};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const BATCH: u32 = 1_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [address, writers, batches] =
        [1, 2, 3].map(|n| std::env::args().nth(n).context("usage: writes ADDRESS WRITERS BATCHES"));
    let (client, writers, batches): (_, u32, u32) =
        (DataServiceClient::connect(format!("http://{}", address?)).await?, writers?.parse()?, batches?.parse()?);
    let (started, run) = (Instant::now(), kindred_feature_store::Time::now().0);
    let write = async |writer: u32| {
        let (mut client, mut random) = (client.clone(), Xoshiro256PlusPlus::seed_from_u64(writer.into()));
        for batch in (writer..batches).step_by(writers as usize) {
            let event = |n| Event {
                id: format!("{run}-{}", batch * BATCH + n),
                r#type: "view".into(),
                user: format!("u{}", random.random_range(0..50_000)),
                item: format!("i{}", random.random_range(0..20_000)),
                ..Default::default()
            };
            let reply = client
                .record_events(RecordEventsRequest { events: (0..BATCH).map(event).collect(), ..Default::default() })
                .await?;
            ensure!(reply.get_ref().stored == BATCH, "a batch was not stored whole");
        }
        Ok(())
    };
    futures::future::try_join_all((0..writers).map(&write)).await?;
    println!(
        r#"{{"writers": {writers}, "events_per_second": {:.0}}}"#,
        f64::from(batches * BATCH) / started.elapsed().as_secs_f64()
    );
    Ok(())
}
