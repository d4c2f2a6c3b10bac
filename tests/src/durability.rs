//! Crashes, a full disk, many writers, and backups.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures::StreamExt;
use kindred_proto::v1::data_service_client::DataServiceClient;
use kindred_proto::v1::{ImportOptions, ImportRequest, Scope};
use serde_json::{Value, json};

use crate::harness::{Kindred, Server, eventually, marketplace, parse_csv};

fn batch(name: &str) -> Value {
    let event =
        |n| json!({"id": format!("{name}-{n}"), "user": name, "item": format!("i{n}"), "time": "2026-01-01T00:00:00Z"});
    json!({"events": (0..20).map(event).collect::<Vec<_>>()})
}

/// KINDRED_TEST_ROUNDS sets how many times.
#[test]
fn a_kill_loses_no_acknowledged_event_and_resending_doubles_none() {
    let (kindred, rounds) =
        (Kindred::new(), std::env::var("KINDRED_TEST_ROUNDS").map_or(4, |rounds| rounds.parse().unwrap()));
    let (mut sent, mut doubtful) = (0, Vec::new());
    for round in 0..=rounds {
        let (server, acknowledged) = (kindred.serve(), AtomicUsize::new(0));
        doubtful.drain(..).for_each(|batch| assert_eq!(server.call("RecordEvents", batch)["conflicts"], json!([])));
        assert_eq!(server.call("GetStats", json!({}))["events"], (20 * sent).to_string(), "round {round}");
        if round == rounds {
            assert!(server.recommended(json!({})).len() == 10);
            break;
        }
        server.try_call("Train", json!({"model": "m", "recipe": {"algorithm": "als"}})).ok();
        std::thread::scope(|scope| {
            let (server, acknowledged) = (&server, &acknowledged);
            let write = move |writer| {
                let mut batches = (0..).map(|n| batch(&format!("r{round}w{writer}b{n}")));
                batches.find(|batch| {
                    server
                        .try_call("RecordEvents", batch.clone())
                        .map(|_| acknowledged.fetch_add(1, Ordering::Relaxed))
                        .is_err()
                })
            };
            let writers: Vec<_> = (0..8).map(|writer| scope.spawn(move || write(writer))).collect();
            eventually(|| acknowledged.load(Ordering::Relaxed) > 10 + 7 * (round % 9));
            server.signal("KILL");
            doubtful.extend(writers.into_iter().map(|writer| writer.join().unwrap().unwrap()));
        });
        sent += acknowledged.into_inner() + doubtful.len();
    }
    println!("{} events over {rounds} kills", 20 * sent);
}

#[test]
fn writers_training_readers_and_a_backup_go_on_together() {
    let (kindred, _) = marketplace(30, 200);
    let (before, server, is_done) = (kindred.events(), kindred.serve(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let server = &server;
        let writers: Vec<_> = (0..32)
            .map(|writer| {
                scope.spawn(move || {
                    (0..15).for_each(|n| _ = server.call("RecordEvents", batch(&format!("w{writer}b{n}"))))
                })
            })
            .collect();
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                assert_eq!(server.recommended(json!({})).len(), 10)
            }
        });
        let backup = scope.spawn(|| kindred.run(&["backup", "live.backup", "--server", &server.address]));
        let job = server.train("m", json!({"algorithm": "ranker"}));
        let results: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        is_done.store(true, Ordering::Relaxed);
        assert!(job["state"] == "JOB_STATE_SUCCEEDED" && results.iter().all(Result::is_ok) && backup.join().is_ok());
    });
    assert_eq!(kindred.events(), before + 32 * 15 * 20);
    let restored = kindred.json(&["restore", "live.backup", "--dataset", "copy"])["events"].as_u64().unwrap();
    assert_eq!((restored - before) % 20, 0, "a batch was cut in two");
}

#[test]
fn a_restore_brings_back_the_data_and_the_models_of_a_running_server() {
    let (kindred, _) = marketplace(30, 200);
    let server = kindred.serve();
    let state = || (server.recommended(json!({"model": "m", "user": "client-1"})), kindred.run(&["export", "events"]));
    server.train("m", json!({"algorithm": "als"}));
    let before = state();
    kindred.run(&["backup", "shop.gz"]);
    server.call("DeleteItems", json!({"ids": [before.0[0]]}));
    server.call("RecordEvents", batch("late"));
    server.train("m", json!({"algorithm": "random"}));
    assert!(kindred.refusal(&["restore", "shop.gz"]).contains("it has data"));
    kindred.run(&["backup", "cut"]);
    let whole = std::fs::read(kindred.folder().join("cut")).unwrap();
    kindred.write("cut", &whole[..whole.len() / 2]);
    assert!(kindred.refusal(&["restore", "cut", "--replace"]).contains("damaged"));

    kindred.run(&["restore", "shop.gz", "--replace"]);
    eventually(|| state() == before);
    server.call("RecordEvents", batch("later"));
    server.train("m", json!({"algorithm": "popular"}));
    assert_eq!(server.call("Recommend", json!({"model": "m", "k": 100}))["items"].as_array().unwrap().len(), 50);
    let ids: BTreeSet<_> = parse_csv(&state().1).into_iter().map(|row| row["user"].clone()).collect();
    assert!(ids.contains("later") && !ids.contains("late"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_that_is_broken_off_stores_nothing() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    let options = Some(ImportOptions { table: Scope::Event.into(), ..Default::default() });
    let half = ImportRequest { options, data: "user,item\nann,tea\nbob,cof".into(), ..Default::default() };
    let (sender, connection) = relayed(&server).await;
    let replies = sender.clone().import(futures::stream::iter([half]).chain(futures::stream::pending())).await.unwrap();
    connection.abort();
    drop((replies, sender));
    eventually(|| server.http("GET /metrics", "").unwrap().2.contains("kindred_requests_in_flight 0"));
    kindred.import("events", "user,item\ncy,milk\n");
    assert_eq!(kindred.events(), 1);
}

/// A client whose connection passes through a task that can be ended.
async fn relayed(server: &Server) -> (DataServiceClient<tonic::transport::Channel>, tokio::task::JoinHandle<()>) {
    let (listener, address) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), server.address.clone());
    let url = format!("http://{}", listener.local_addr().unwrap());
    let relay = tokio::spawn(async move {
        let (mut near, mut far) =
            (listener.accept().await.unwrap().0, tokio::net::TcpStream::connect(address).await.unwrap());
        tokio::io::copy_bidirectional(&mut near, &mut far).await.ok();
    });
    (DataServiceClient::connect(url).await.unwrap(), relay)
}

/// A limit on the size of files stands in for the disk.
#[cfg(target_os = "linux")]
#[test]
fn writes_fail_cleanly_without_room_and_work_again_with_it() {
    let kindred = Kindred::on_sqlite();
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", "trap '' XFSZ; exec \"$0\" serve --listen 127.0.0.1:0"])
        .arg(crate::harness::binary())
        .current_dir(kindred.folder())
        .env("KINDRED_DATA", "data");
    let server = Server::start(shell);
    let limit = |bytes: &str| {
        let words = [format!("--pid={}", server.child.id()), format!("--fsize={bytes}:")];
        assert!(std::process::Command::new("prlimit").args(words).status().unwrap().success());
    };
    server.call("RecordEvents", batch("first"));
    limit("1500000");
    let stored = (0..1_000).take_while(|n| server.try_call("RecordEvents", batch(&format!("b{n}"))).is_ok()).count();
    assert!(stored < 1_000 && server.recommended(json!({})).len() == 10);
    limit("unlimited");
    assert_eq!(server.call("RecordEvents", batch(&format!("b{stored}")))["stored"], 20);
    assert_eq!(kindred.events(), 20 * (stored as u64 + 2));
}
