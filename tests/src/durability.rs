//! Crashes, a full disk, many writers, and many datasets.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures::StreamExt;
use kindred_proto::v1::data_service_client::DataServiceClient;
use kindred_proto::v1::{ImportOptions, ImportRequest, Scope};
use serde_json::{Value, json};

use crate::harness::{Kindred, Server, eventually, marketplace};

pub fn batch(name: &str) -> Value {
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
fn deletions_and_merges_find_events_that_are_being_rewritten() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    for round in 0..30 {
        let (guest, id) = (format!("guest-{round}"), format!("event-{round}"));
        server.call("RecordEvents", json!({"events": [{"id": id, "user": guest, "item": "tea"}]}));
        let is_done = AtomicBool::new(false);
        let patch =
            |n: usize| server.try_call("UpsertEvents", json!({"patch": true, "events": [{"id": id, "value": n}]}));
        let found = std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..).take_while(|_| !is_done.load(Ordering::Relaxed)).for_each(|n| _ = patch(n)));
            }
            let found = match round % 2 {
                0 => server
                    .try_call("DeleteEvents", json!({"selectors": [{"user": guest}]}))
                    .map(|reply| reply["deleted"].clone()),
                _ => server
                    .try_call("MergeGuest", json!({"guestUser": guest, "user": "ann"}))
                    .map(|reply| reply["events"].clone()),
            };
            is_done.store(true, Ordering::Relaxed);
            found
        });
        assert_eq!(found.unwrap(), 1, "round {round}");
    }
    assert_eq!(kindred.run(&["export", "events"]).matches(",ann,").count(), 15);
    assert_eq!(kindred.events(), 15);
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

/// A server that starts under a shell's `ulimit`.
fn serve_within(kindred: &Kindred, limit: &str) -> Server {
    let plain = kindred.command(&[]);
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", &format!("trap '' XFSZ; ulimit {limit}; exec \"$0\" serve --listen 127.0.0.1:0")])
        .arg(plain.get_program())
        .current_dir(kindred.folder())
        .envs(plain.get_envs().map(|(name, value)| (name, value.unwrap())));
    Server::start(shell)
}

#[test]
fn hundreds_of_datasets_share_a_few_connections_and_follow_other_processes() {
    let kindred = Kindred::new();
    let server = serve_within(&kindred, "-n 256");
    let names = Vec::from_fn(120, |n| format!("shop-{n}"));
    for name in &names {
        server.call("RecordEvents", json!({"dataset": name, "events": [{"user": "ann", "item": name}]}));
        assert_eq!(server.recommended(json!({"dataset": name})), [name.as_str()]);
    }
    kindred.write("late.csv", "user,item\nbob,late\n");
    kindred.run(&["import", "events", "late.csv", "--dataset", "shop-0"]);
    eventually(|| server.recommended(json!({"dataset": "shop-0"})).len() == 2);
    for name in &names[1..] {
        assert_eq!(server.call("ListEvents", json!({"dataset": name}))["events"][0]["item"], name.as_str());
    }
}

#[cfg(target_os = "linux")]
fn limit_file_size(server: &Server, bytes: &str) {
    let words = [format!("--pid={}", server.child.id()), format!("--fsize={bytes}:")];
    assert!(std::process::Command::new("prlimit").args(words).status().unwrap().success());
}

/// A limit on the size of files stands in for the disk.
#[cfg(target_os = "linux")]
#[test]
fn a_restart_without_room_serves_reads_and_writes_again_with_room() {
    let kindred = Kindred::on_sqlite();
    // Killed, so that these events are in the log alone.
    kindred.serve().call("RecordEvents", batch("first"));
    let server = serve_within(&kindred, "-S -f 0");
    assert_eq!(server.recommended(json!({"k": 100})).len(), 20);
    server.refuses("RecordEvents", batch("second"), tonic::Code::ResourceExhausted, "the disk is full");
    limit_file_size(&server, "unlimited");
    eventually(|| server.try_call("RecordEvents", batch("second")).is_ok());
    assert_eq!(kindred.events(), 40);
}

#[cfg(target_os = "linux")]
#[test]
fn writes_fail_cleanly_without_room_and_work_again_with_it() {
    let kindred = Kindred::on_sqlite();
    let server = serve_within(&kindred, "-S -f unlimited");
    server.call("RecordEvents", batch("first"));
    limit_file_size(&server, "1500000");
    let stored = (0..1_000).take_while(|n| server.try_call("RecordEvents", batch(&format!("b{n}"))).is_ok()).count();
    assert!(stored < 1_000 && server.recommended(json!({})).len() == 10);
    limit_file_size(&server, "unlimited");
    assert_eq!(server.call("RecordEvents", batch(&format!("b{stored}")))["stored"], 20);
    assert_eq!(kindred.events(), 20 * (stored as u64 + 2));
}
