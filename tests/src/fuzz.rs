//! Seeded mutations of good input, which may be refused but must cause no panic. KINDRED_FUZZ_SECONDS runs each longer.

use std::time::Instant;

use kindred_models::{StoredModel, registry};
use kindred_proto::v1::data_service_client::DataServiceClient;
use kindred_proto::v1::recommendation_service_client::RecommendationServiceClient;
use kindred_proto::v1::{self, ImportOptions, ImportRequest};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::harness::Kindred;

const SCRAPS: &str = "( ) ' \" , ; \n \t | - 1e400 NaN 0 99999999999999999999 9999-12-31 -009999-01-01 {\" [ ] } NULL NOT IN ANY / % é \u{feff} INTERVAL :: . $ \0";

fn mutants(samples: Vec<Vec<u8>>, quick: usize) -> impl Iterator<Item = Vec<u8>> {
    let seconds: Option<u64> = std::env::var("KINDRED_FUZZ_SECONDS").ok().map(|seconds| seconds.parse().unwrap());
    let (mut random, started, scraps) = (
        Xoshiro256PlusPlus::seed_from_u64(seconds.unwrap_or(0)),
        Instant::now(),
        SCRAPS.split(' ').collect::<Vec<_>>(),
    );
    let goes_on = move |n: &usize| {
        let goes_on = seconds.map_or(*n < quick, |seconds| started.elapsed().as_secs() < seconds);
        goes_on || {
            println!("{n} inputs");
            false
        }
    };
    (0..).take_while(goes_on).map(move |_| {
        let mut bytes = samples.choose(&mut random).unwrap().clone();
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(0..=bytes.len());
            let (end, other) = (bytes.len().min(at + random.random_range(0..12)), samples.choose(&mut random).unwrap());
            let new: Vec<u8> = match random.random_range(0..5) {
                0 => scraps.choose(&mut random).unwrap().bytes().collect(),
                1 => other[random.random_range(0..other.len())..]
                    .iter()
                    .copied()
                    .take(random.random_range(0..30))
                    .collect(),
                _ => bytes[at..end]
                    .iter()
                    .enumerate()
                    .map(
                        |(n, byte)| {
                            if n == 0 { byte ^ random.random::<u8>() >> random.random_range(0..8) } else { *byte }
                        },
                    )
                    .collect(),
            };
            bytes.splice(at..end, new);
        }
        bytes
    })
}

fn shop() -> Kindred {
    let kindred = Kindred::on_sqlite();
    kindred.import("items", "id,price,tags,added,new,lat,lon\na,\"$1,250.5\",x|y,25/01/2026 14:30,t,47.6,-122.3\nb,NA,\"[\"\"x\"\"]\",26/01/2026,f,1,2\n");
    kindred
}

#[tokio::test]
async fn filters() {
    let samples = [
        "price <= context.budget AND 'x' = ANY(tags) OR NOT new",
        "price * 2 / (lat - 1) % 3 BETWEEN -1 AND 1e3 AND id NOT IN ('a', 'b') AND tags IS NOT NULL",
        "added > now() - INTERVAL '30 days' AND added < DATE '2026-02-01' AND tags && ARRAY['x', 'y']",
        r#"id <> ALL('{a, "b\"",NULL}') AND date(added) + 1 - DATE '2026-03-08' > id::numeric OR tags @> '{x}'::text[]"#,
        "distance_km(lat, lon, 47, -122) < 50 AND lower(id) LIKE '%a_' AND coalesce(price, abs(-3)) <> user.age",
    ];
    let kindred = shop();
    let server = kindred.serve();
    let mut client = RecommendationServiceClient::new(server.channel().await);
    for filter in mutants(samples.map(Vec::from).into(), 3_000) {
        let request = v1::RecommendRequest {
            filter: String::from_utf8_lossy(&filter).into(),
            context: [("budget".into(), 5.into())].into(),
            ..Default::default()
        };
        let reply = client.recommend(request.clone()).await;
        assert!(
            reply.as_ref().err().is_none_or(|status| status.code() == tonic::Code::InvalidArgument),
            "{:?}: {reply:?}",
            request.filter
        );
    }
}

#[tokio::test]
async fn files() {
    let kindred = shop();
    let mut samples =
        vec![b"id;time;value\r\n\"a\";Jan 25, 2026 2:30 PM;1.250,5\r\nb;1769351400;(3)\r\nTotal;;4".to_vec()];
    samples.push(
        br#"[{"id": " a", "l": [1.5, {"b": null}], "n": {"m": true}, "kindred_kinds": "{\"l\":\"text\"}"}, 7]"#.into(),
    );
    for name in ["input.csv", "t.csv", "t.jsonl", "t.parquet", "t.csv.gz"] {
        name.starts_with('t').then(|| kindred.run(&["export", "items", name, "--history"]));
        samples.push(std::fs::read(kindred.folder().join(name)).unwrap());
    }
    let server = kindred.serve();
    let mut client = DataServiceClient::new(server.channel().await);
    for (n, file) in mutants(samples, 1_500).enumerate() {
        let (table, columns) =
            if n % 2 == 0 { (v1::Scope::Item, None) } else { (v1::Scope::Event, Some(("user".into(), "id".into()))) };
        let options = ImportOptions {
            table: table.into(),
            columns: columns.into_iter().collect(),
            dry_run: true,
            reject_bad_rows: n % 3 == 0,
            ..Default::default()
        };
        let request = ImportRequest { dataset: "new".into(), options: Some(options), data: file.clone().into() };
        let replies = async {
            futures::TryStreamExt::try_collect::<Vec<_>>(
                client.import(futures::stream::iter([request])).await?.into_inner(),
            )
            .await
        };
        let status = replies.await.err();
        assert!(
            status.as_ref().is_none_or(|status| status.code() == tonic::Code::InvalidArgument),
            "{}: {status:?}",
            file.escape_ascii()
        );
    }
    let log = server.log.lock().unwrap();
    assert!(!log.contains("panicked"), "{}", &log[..log.len().min(3_000)]);
}

#[test]
fn models() {
    let kindred = Kindred::on_sqlite();
    kindred.run(&["restore", concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/format-1/default.sqlite.gz")]);
    let database = kindred.database();
    let mut chunks = database.prepare("SELECT data FROM model_chunks").unwrap();
    let samples = chunks.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    let loaded = mutants(samples, 3_000)
        .filter(|bytes| StoredModel::from_bytes(bytes).and_then(|model| registry::load(&model)).is_ok());
    assert!(loaded.count() > 0);
}
