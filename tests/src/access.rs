//! Keys, TLS, and pages from other origins.

use std::io::Write;

use futures::StreamExt;
use kindred_proto::v1::data_service_client::DataServiceClient;
use kindred_proto::v1::recommendation_service_client::RecommendationServiceClient;
use kindred_proto::v1::{self, GetStatsRequest};
use prost::Message;
use serde_json::json;
use tonic::Code;

use crate::harness::{Kindred, Server, eventually, framed, json_head, marketplace, methods, read_reply};
use crate::jobs::start_endless_job;

fn key(kindred: &Kindred, name: &str, flags: &[&str]) -> Option<String> {
    Some(kindred.run(&[&["key", "create", name], flags].concat()).trim().into())
}

#[test]
fn every_method_minds_the_keys_scope_and_datasets() {
    let kindred = Kindred::new();
    kindred.import("events", "user,item\nann,tea\n");
    kindred.run(&["import", "events", "input.csv", "--dataset", "shop"]);
    let [storefront, reader, writer, admin] = ["serve", "read", "write", "admin"]
        .map(|scope| key(&kindred, scope, &["--scope", scope, "--datasets", "shop"]));
    let mut server = kindred.serve();
    let mut refused = |key: &Option<String>, dataset: &str, code| -> Vec<&str> {
        server.key.clone_from(key);
        let request = |method: &str| match method {
            "ListDatasets" | "CreateKey" | "ListKeys" | "DeleteKey" => json!({}),
            "StreamRecommend" | "StreamRank" | "StreamPredict" => json!({"requests": [{"dataset": dataset}]}),
            "ExportRecommendations" => json!({"request": {"dataset": dataset}}),
            "Explain" => json!({"recommend": {"dataset": dataset}}),
            "Train" | "ImportFactors" => json!({"dataset": dataset, "model": "m"}),
            _ => json!({"dataset": dataset}),
        };
        let names = methods().keys().map(String::as_str);
        names.filter(|method| server.try_call(method, request(method)).is_err_and(|error| error.0 == code)).collect()
    };
    for key in [None, Some("kindred_wrong".into())] {
        assert_eq!(refused(&key, "shop", Code::Unauthenticated).len(), methods().len());
    }
    let elsewhere = refused(&admin, "default", Code::PermissionDenied);
    let open: Vec<_> = methods().keys().filter(|method| !elsewhere.contains(&method.as_str())).collect();
    assert_eq!(open, ["ListAlgorithms", "ListDatasets"]);
    assert_eq!(refused(&admin, "shop", Code::PermissionDenied), ["CreateKey", "DeleteKey", "ListKeys"]);
    let denied = refused(&storefront, "shop", Code::PermissionDenied);
    let served: Vec<_> = methods().keys().filter(|method| !denied.contains(&method.as_str())).collect();
    assert_eq!(
        served,
        ["Predict", "Rank", "Recommend", "RecordEvents", "StreamPredict", "StreamRank", "StreamRecommend"]
    );
    let for_admins = "Backup CreateKey DeleteKey DeleteModel DeletePlacement Erase ListKeys PromoteModel PruneModel Restore SetPlacement \
        SetSchedule StartExperiment StopExperiment UpdateSchema";
    assert_eq!(refused(&writer, "shop", Code::PermissionDenied).join(" "), for_admins);
    let for_writers: Vec<_> = refused(&reader, "shop", Code::PermissionDenied)
        .into_iter()
        .filter(|method| !for_admins.contains(method))
        .collect();
    assert_eq!(
        for_writers.join(" "),
        "CancelJob DeleteEvents DeleteItems DeleteUsers Import ImportFactors MergeGuest RecordEvents Train UpsertEvents UpsertItems UpsertUsers"
    );

    server.refuses("FindSegments", json!({"dataset": "shop", "saveAs": "s"}), Code::PermissionDenied, "scope write");
    assert_eq!(server.call("ListDatasets", json!({}))["datasets"], json!(["shop"]));
    assert_eq!(server.http("GET /metrics", "").unwrap().0, 403);
    kindred.run(&["key", "delete", "read"]);
    eventually(|| server.try_call("ListDatasets", json!({})).is_err());
    let secret = &admin.unwrap()[8..];
    let mut files = std::fs::read_dir(kindred.folder().join("data"))
        .into_iter()
        .flatten()
        .map(|file| std::fs::read(file.unwrap().path()).unwrap());
    assert!(
        !files.any(|bytes| String::from_utf8_lossy(&bytes).contains(secret))
            && !server.log.lock().unwrap().contains(secret)
    );
}

#[test]
fn a_serve_key_reads_no_past_and_no_metrics_and_makes_no_dataset_at_will() {
    let kindred = Kindred::new();
    let anywhere = key(&kindred, "anywhere", &["--scope", "serve"]);
    let shop = key(&kindred, "shop", &["--scope", "serve", "--datasets", "shop"]);
    let mut server = kindred.serve();
    let record = |dataset: &str| json!({"dataset": dataset, "events": [{"user": "ann", "item": "tea"}]});
    server.key = anywhere;
    server.call("RecordEvents", record(""));
    assert_eq!(server.recommended(json!({})), ["tea"]);
    server.refuses("RecordEvents", record("shop"), Code::PermissionDenied, "no dataset");
    server.refuses("Recommend", json!({"asOf": "2026-01-01T00:00:00Z"}), Code::PermissionDenied, "as_of");
    assert_eq!(server.http("GET /metrics", "").unwrap().0, 403);
    server.key = shop;
    assert_eq!(server.call("RecordEvents", record("shop"))["stored"], 1);
}

/// A stream that sends one message and stays open.
fn held_open<M: Send + 'static>(
    message: M,
    key: &str,
) -> tonic::Request<impl futures::Stream<Item = M> + Send + use<M>> {
    let mut request = tonic::Request::new(futures::stream::iter([message]).chain(futures::stream::pending()));
    request.metadata_mut().insert("authorization", format!("Bearer {key}").parse().unwrap());
    request
}

#[tokio::test(flavor = "multi_thread")]
async fn deleting_a_key_ends_every_kind_of_call_that_is_open_under_it() {
    let (kindred, _) = marketplace(40, 300);
    let events = kindred.events();
    let operator = key(&kindred, "operator", &["--scope", "admin"]);
    let old = key(&kindred, "old", &["--scope", "write"]).unwrap();
    let mut server = kindred.serve();
    server.key = Some(old.clone());
    let job = start_endless_job(&server);

    let mut recommendations = RecommendationServiceClient::new(server.channel().await);
    let batch = held_open(v1::StreamRecommendRequest::default(), &old);
    let mut answers = recommendations.stream_recommend(batch).await.unwrap().into_inner();
    assert!(answers.message().await.unwrap().is_some());
    let options = Some(v1::ImportOptions { table: v1::Scope::Event.into(), ..Default::default() });
    let piece = v1::ImportRequest { options, data: "user,item\nann,tea\n".into(), ..Default::default() };
    let import = DataServiceClient::new(server.channel().await).import(held_open(piece, &old)).await.unwrap();
    let json_watch = server.send(&json_head("WatchJob"), json!({"id": job}).to_string()).unwrap();
    let watch = v1::WatchJobRequest { id: job.as_u64().unwrap() as u32, ..Default::default() };
    let web_head = format!("POST {}\ncontent-type: application/grpc-web", methods()["WatchJob"]);
    let web_watch = server.send(&web_head, framed(&watch.encode_to_vec())).unwrap();
    let body = br#"{"events": [{"item": "tea"}]}"#;
    let mut late = server.begin(&json_head("RecordEvents"), body.len()).unwrap();
    server.key = operator;
    let kept = server.send(&json_head("WatchJob"), json!({"id": job}).to_string()).unwrap();
    eventually(|| server.reports("requests_in_flight 6"));

    server.call("DeleteKey", json!({"name": "old"}));
    late.write_all(body).ok();
    assert_eq!(answers.message().await.unwrap_err().code(), Code::Unauthenticated);
    let imported: Vec<_> = import.into_inner().collect().await;
    assert_eq!(imported.last().unwrap().as_ref().unwrap_err().code(), Code::Unauthenticated);
    assert!(read_reply(json_watch).unwrap().2.lines().last().unwrap().contains(r#""code":16"#));
    assert!(read_reply(web_watch).unwrap().2.contains("grpc-status:16"));
    eventually(|| server.reports(r#"requests_total{method="RecordEvents",code="Unauthenticated"} 1"#));
    assert_eq!(kindred.events(), events);
    server.call("CancelJob", json!({"id": job}));
    assert!(read_reply(kept).unwrap().2.lines().last().unwrap().contains("JOB_STATE_CANCELLED"));
}

#[track_caller]
fn assert_closed(server: &Server) {
    server.refuses("GetStats", json!({}), Code::Unauthenticated, "--keyless");
    assert_eq!(server.http("GET /metrics", "").unwrap().0, 401);
}

#[test]
fn a_server_that_has_had_keys_stays_closed_until_it_is_told_otherwise() {
    let kindred = Kindred::new();
    let close = |mut server: Server| {
        let created = server.call("CreateKey", json!({"key": {"name": "only", "scope": "KEY_SCOPE_ADMIN"}}));
        server.key = created["secret"].as_str().map(String::from);
        server.call("DeleteKey", json!({"name": "only"}));
        server.key = None;
        assert_closed(&server);
    };
    close(kindred.serve());
    close(kindred.serve_with(&["--listen", "127.0.0.1:0", "--keyless"]));
    let mut server = kindred.serve();
    assert_closed(&server);
    server.key = key(&kindred, "new", &["--scope", "admin"]);
    eventually(|| server.try_call("GetStats", json!({})).is_ok());
    assert!(kindred.refusal(&["serve", "--listen", "127.0.0.1:0", "--keyless"]).contains("there are keys"));
}

#[test]
fn losing_the_keys_file_does_not_open_the_server() {
    let kindred = Kindred::on_sqlite();
    key(&kindred, "only", &["--scope", "admin"]);
    for file in std::fs::read_dir(kindred.folder().join("data")).unwrap().map(Result::unwrap) {
        if file.file_name().to_string_lossy().starts_with("api.keys") {
            std::fs::remove_file(file.path()).unwrap();
        }
    }
    assert_closed(&kindred.serve());
}

#[test]
fn an_allowed_origin_matches_however_it_is_written() {
    let kindred = Kindred::new();
    let allowed = "https://b.example/, HTTPS://C.example:443,http://d.example:8080/";
    let server = kindred.serve_with(&["--listen", "127.0.0.1:0", "--allow-origin", allowed]);
    let status = |origin| server.http(&format!("{}\norigin: {origin}", json_head("GetStats")), "").unwrap().0;
    let origins = ["https://b.example", "https://c.example", "http://d.example:8080", "http://d.example"];
    assert_eq!(origins.map(status), [200, 200, 200, 403]);
    for wrong in ["b.example", "https://b.example/shop", "*", "https://*.example"] {
        let output = kindred.output(&["serve", "--listen", "127.0.0.1:0", "--allow-origin", wrong]);
        assert!(String::from_utf8_lossy(&output.stderr).contains("like https://shop.example"), "{wrong}");
    }
}

#[tokio::test]
async fn beyond_loopback_it_needs_a_key_even_after_the_last_is_deleted() {
    let kindred = Kindred::new();
    assert!(kindred.refusal(&["serve", "--listen", "0.0.0.0:0"]).contains("kindred key create"));
    let secret = key(&kindred, "only", &["--scope", "admin"]).unwrap();
    let server = kindred.serve_with(&["--listen", "0.0.0.0:0"]);
    kindred.run(&["key", "delete", "only", "--server", &server.address, "--key", &secret]);
    let refusal =
        DataServiceClient::new(server.channel().await).get_stats(GetStatsRequest::default()).await.unwrap_err();
    assert_eq!((refusal.code(), server.http("GET /healthz", "").unwrap().0), (Code::Unauthenticated, 200));
}

#[test]
fn tls_carries_grpc_and_json() {
    let kindred = Kindred::new();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    kindred.write("cert.pem", made.cert.pem());
    kindred.write("key.pem", made.signing_key.serialize_pem());
    let server = kindred.serve_with(&["--listen", "127.0.0.1:0", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    let (url, _idle) = (format!("https://{}", server.address), std::net::TcpStream::connect(&server.address).unwrap());
    assert_eq!(kindred.json(&["stats", "--server", &url, "--ca", "cert.pem"])["events"], 0);
    kindred.refusal(&["stats", "--server", &url]);
    kindred.refusal(&["stats", "--server", &server.address]);
    for version in ["--http1.1", "--http2"] {
        let words = [version, "--cacert", "cert.pem", "--json", "{}", &format!("{url}{}", methods()["GetStats"])];
        let output = std::process::Command::new("curl").args(words).current_dir(kindred.folder()).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(r#""events":"0""#), "{output:?}");
    }
}

#[test]
fn a_page_from_elsewhere_cannot_call_a_server_without_keys() {
    let kindred = Kindred::new();
    let server = kindred.serve_with(&["--listen", "127.0.0.1:0", "--allow-origin", "https://shop.example"]);
    let path = &methods()["RecordEvents"];
    let post =
        |headers: &str| server.http(&format!("POST {path}\n{headers}"), r#"{"events": [{"item": "a"}]}"#).unwrap();
    let json = "content-type: application/json";
    for headers in [
        "host: localhost:1\norigin: https://other.example\ncontent-type: text/plain".to_owned(),
        format!("host: localhost:1\norigin: null\n{json}"),
        format!("host: localhost:1\norigin: http://localhost:2\n{json}"),
        format!("host: rebound.example:1\norigin: http://rebound.example:1\n{json}"),
        format!("host: 127.0.0.1.rebound.example\n{json}"),
    ] {
        assert_eq!(post(&headers).0, 403, "{headers}");
    }
    assert_eq!(server.http("GET /metrics\nhost: rebound.example", "").unwrap().0, 403);
    assert_eq!((post("content-type: text/plain").0, kindred.events()), (400, 0));
    assert_eq!(post(&format!("host: [::1]:1\norigin: http://[::1]:1\n{json}")).0, 200);
    let asked = server.http(&format!("OPTIONS {path}\norigin: https://shop.example"), "").unwrap();
    for (status, head, _) in [asked, post(&format!("host: localhost\norigin: https://shop.example\n{json}"))] {
        assert!(status < 300 && head.contains("access-control-allow-origin: https://shop.example"), "{head}");
    }
}
