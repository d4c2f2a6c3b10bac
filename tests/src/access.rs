//! Keys, TLS, and pages from other origins.

use kindred_proto::v1::GetStatsRequest;
use kindred_proto::v1::data_service_client::DataServiceClient;
use serde_json::json;
use tonic::Code;

use crate::harness::{Kindred, eventually, methods};

fn key(kindred: &Kindred, name: &str, flags: &[&str]) -> Option<String> {
    Some(kindred.run(&[&["key", "create", name], flags].concat()).trim().into())
}

#[test]
fn every_method_minds_the_keys_scope_and_datasets() {
    let kindred = Kindred::new();
    kindred.import("events", "user,item\nann,tea\n");
    kindred.run(&["import", "events", "input.csv", "--dataset", "shop"]);
    let [reader, writer, admin] =
        ["read", "write", "admin"].map(|scope| key(&kindred, scope, &["--scope", scope, "--datasets", "shop"]));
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
