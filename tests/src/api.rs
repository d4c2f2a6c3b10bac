//! The recommendation calls, and gRPC itself.

use std::io::{BufRead, BufReader, Read, Write};

use futures::StreamExt;
use kindred_proto::v1::recommendation_service_client::RecommendationServiceClient;
use kindred_proto::v1::{RecommendRequest, StreamRecommendRequest};
use prost::Message;
use serde_json::{Value, json};
use tonic::Code;
use tonic::codec::CompressionEncoding;

use crate::harness::{Kindred, ids, json_head, marketplace, sorted};

#[tokio::test]
async fn health_and_both_reflections_answer() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    let mut health = tonic_health::pb::health_client::HealthClient::new(server.channel().await);
    for service in ["", "kindred.v1.RecommendationService"] {
        let reply = health.check(tonic_health::pb::HealthCheckRequest { service: service.into() }).await.unwrap();
        assert_eq!(reply.get_ref().status(), tonic_health::pb::health_check_response::ServingStatus::Serving);
    }
    macro_rules! lists_services {
        ($version:ident) => {{
            use tonic_reflection::pb::$version::{self as pb, server_reflection_request::MessageRequest};
            let mut client = pb::server_reflection_client::ServerReflectionClient::new(server.channel().await);
            let request = pb::ServerReflectionRequest {
                host: String::new(),
                message_request: Some(MessageRequest::ListServices(String::new())),
            };
            let reply = client
                .server_reflection_info(futures::stream::iter([request]))
                .await
                .unwrap()
                .into_inner()
                .message()
                .await;
            assert!(format!("{reply:?}").contains("kindred.v1.ModelService"));
        }};
    }
    lists_services!(v1);
    lists_services!(v1alpha);
}

#[tokio::test]
async fn a_stream_answers_as_single_calls_do_and_names_a_bad_request() {
    let (kindred, _) = marketplace(40, 300);
    kindred.run(&["train", "m"]);
    let server = kindred.serve();
    let mut client = RecommendationServiceClient::new(server.channel().await);
    let request = |n: usize| RecommendRequest {
        user: format!("client-{n}"),
        context: [("work".into(), kindred::samples::marketplace::WORKS[n % 6].into())].into(),
        request_id: format!("r{n}"),
        ..Default::default()
    };
    let mut batches: Vec<_> = (0..3)
        .map(|batch| StreamRecommendRequest { requests: (20 * batch..20 * batch + 20).map(request).collect() })
        .collect();
    batches[2].requests[5].k = 1_000_000;
    let mut replies: Vec<_> =
        client.stream_recommend(futures::stream::iter(batches)).await.unwrap().into_inner().collect().await;
    assert!(replies.pop().unwrap().unwrap_err().message().starts_with("requests[45].k"));
    let answers: Vec<_> = replies.into_iter().flat_map(|batch| batch.unwrap().responses).collect();
    assert_eq!(answers.len(), 40);
    for (n, answer) in answers.iter().enumerate() {
        assert_eq!(client.recommend(request(n)).await.unwrap().get_ref(), answer);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn long_replies_come_in_order_in_messages_that_a_client_accepts_and_in_bounded_memory() {
    let kindred = Kindred::on_sqlite();
    kindred.import_wordy_items(1_000);
    let server = kindred.serve_within("ulimit -d 2500000");
    let mut client = RecommendationServiceClient::new(server.channel().await);
    let request = |n: u32| RecommendRequest {
        k: 1 + n * 37 % 400,
        return_attributes: (n % 5 < 2).then(|| "*".into()).into_iter().collect(),
        request_id: n.to_string(),
        ..Default::default()
    };
    let batches =
        [0..200, 200..200, 200..203].map(|batch| StreamRecommendRequest { requests: batch.map(request).collect() });
    let replies = client.stream_recommend(futures::stream::iter(batches)).await.unwrap().into_inner();
    let messages: Vec<_> = replies.map(|message| message.unwrap().responses).collect().await;
    let lengths: Vec<_> = messages.iter().map(Vec::len).collect();
    assert!(lengths.len() > 4 && lengths.ends_with(&[0, 3]) && lengths.iter().sum::<usize>() == 203, "{lengths:?}");
    for (n, answer) in (0..).zip(messages.into_iter().flatten()) {
        assert!(client.recommend(request(n)).await.unwrap().into_inner() == answer, "{n}");
    }

    // Either reply would take 10 GB.
    let wordy = json!({"k": 1_000, "returnAttributes": ["*"]});
    server.call("UpsertUsers", json!({"users": Vec::from_fn(10_000, |n| json!({"id": format!("u{n}")}))}));
    for (method, request, list) in [
        ("StreamRecommend", json!({"requests": vec![&wordy; 10_000]}), "responses"),
        ("ExportRecommendations", json!({"request": wordy}), "users"),
    ] {
        let lines = BufReader::new(server.send(&json_head(method), request.to_string()).unwrap()).lines();
        let first = lines.map(Result::unwrap).find(|line| line.starts_with('{')).unwrap();
        assert_eq!(ids(&serde_json::from_str::<Value>(&first).unwrap()[list][0]["items"]).len(), 1_000);
    }
}

#[tokio::test]
async fn gzipped_requests_are_unpacked_up_to_the_limit() {
    let kindred = Kindred::new();
    kindred.import("events", "user,item\nann,tea\n");
    let server = kindred.serve();
    let mut client =
        RecommendationServiceClient::new(server.channel().await).send_compressed(CompressionEncoding::Gzip);
    assert_eq!(client.recommend(RecommendRequest::default()).await.unwrap().get_ref().items[0].id, "tea");
    let huge = RecommendRequest { user: " ".repeat(65 << 20), ..Default::default() };
    assert!(client.recommend(huge).await.unwrap_err().message().contains("limit"));

    let gzip = |text: &str| {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(text.as_bytes()).unwrap();
        packer.finish().unwrap()
    };
    for (encoding, body, status, naming) in [
        ("gzip", gzip(r#"{"k": 1}"#), 200, "tea"),
        ("gzip", gzip(&" ".repeat(1 << 20)).repeat(3_000), 400, "64 MiB"),
        ("gzip", b"{}".into(), 400, "not gzip"),
        ("br", b"{}".into(), 400, "use gzip"),
    ] {
        let reply = server.http(&format!("{}\ncontent-encoding: {encoding}", json_head("Recommend")), body).unwrap();
        assert!(reply.0 == status && reply.2.contains(naming), "{reply:?}");
    }
}

#[tokio::test]
async fn a_long_error_keeps_its_code_and_both_its_ends() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    let request = RecommendRequest { return_attributes: vec!["é".repeat(20_000) + "end"], ..Default::default() };
    let status = RecommendationServiceClient::new(server.channel().await).recommend(request).await.unwrap_err();
    assert_eq!(status.code(), Code::InvalidArgument);
    assert!(status.message().starts_with("return_attributes") && status.message().ends_with("end\""));
    assert!(3 * status.message().len() < 8 << 10);
}

#[test]
fn rank_accounts_for_every_candidate_and_explanations_add_up() {
    let (kindred, _) = marketplace(40, 1_000);
    let server = kindred.serve();
    server.train("m", json!({}));
    server.call("DeleteItems", json!({"ids": ["freelancer-3"]}));
    let newcomer = |id: &str, years: u32| json!({"id": id, "attributes": {"experience_years": years, "hourly_rate": 25 + 5 * years}});
    let candidates = json!([{"id": "freelancer-1"}, {"id": "freelancer-2"}, {"id": "freelancer-3"}, {"id": "freelancer-1"}, newcomer("junior", 1), newcomer("senior", 15), {"id": "bare"}]);
    let request = json!({"context": {"work": "video", "scope": "small", "budget": "high"}, "candidates": candidates, "exclude": ["freelancer-2"], "filter": "hourly_rate > 0"});
    let reply = server.call("Rank", request.clone());
    let ranked = ids(&reply["items"]);
    assert_eq!(sorted(ranked.clone()), ["freelancer-1", "junior", "senior"]);
    assert!(ranked.iter().position(|id| id == "senior") < ranked.iter().position(|id| id == "junior"));
    let reasons: Vec<_> =
        reply["excluded"].as_array().unwrap().iter().map(|one| &one["reason"].as_str().unwrap()[10..]).collect();
    assert_eq!(reasons, ["REQUESTED", "DELETED", "DUPLICATE", "FILTER"]);

    let explained = server.call("Explain", json!({"rank": request}));
    for (why, item) in explained["explanations"].as_array().unwrap().iter().zip(reply["items"].as_array().unwrap()) {
        let effects: f64 =
            why["contributions"].as_array().unwrap().iter().map(|part| part["effect"].as_f64().unwrap()).sum();
        assert_eq!((&why["item"], item["unknown"] == true), (&item["id"], item["id"] != "freelancer-1"));
        assert!((why["baseline"].as_f64().unwrap() + effects - item["score"].as_f64().unwrap()).abs() < 1e-4);
    }
}

#[test]
fn fallbacks_and_gaps_are_named() {
    let kindred = Kindred::new();
    assert_eq!(kindred.serve().call("Recommend", json!({}))["items"], json!([]));
    let (kindred, _) = marketplace(40, 300);
    let server = kindred.serve();
    let untrained = server.call("Recommend", json!({"model": "m"}));
    assert_eq!((ids(&untrained["items"]).len(), &untrained["info"]["fallback"]), (10, &json!("FALLBACK_NO_MODEL")));
    assert_eq!(server.call("Predict", json!({}))["info"]["fallback"], "FALLBACK_NO_MODEL");
    server.train("m", json!({}));
    let stranger = server.call(
        "Recommend",
        json!({"user": "stranger", "context": {"work": "unheard of", "scope": "small", "colour": "red"}}),
    );
    assert_eq!((ids(&stranger["items"]).len(), &stranger["info"]["fallback"]), (10, &json!("FALLBACK_UNKNOWN_USER")));
    assert_eq!(
        (&stranger["info"]["missingContext"], &stranger["info"]["unknownContext"]),
        (&json!(["budget"]), &json!(["colour"]))
    );
    server.refuses("Recommend", json!({"model": "other"}), Code::NotFound, "\"other\"");
    server.refuses("Predict", json!({"model": "m"}), Code::FailedPrecondition, "ranks items");
}

#[test]
fn grpc_web_answers_over_http_1() {
    let kindred = Kindred::new();
    kindred.import("events", "user,item\nann,tea\n");
    let server = kindred.serve();
    let mut socket = std::net::TcpStream::connect(&server.address).unwrap();
    let head = "POST /kindred.v1.DataService/GetStats HTTP/1.0\r\ncontent-type: application/grpc-web+proto\r\ncontent-length: 5\r\n\r\n";
    socket.write_all(&[head.as_bytes(), &[0; 5]].concat()).unwrap();
    let mut reply = Vec::new();
    socket.read_to_end(&mut reply).unwrap();
    let body = &reply[reply.windows(4).position(|four| four == b"\r\n\r\n").unwrap() + 4..];
    let (message, trailers) = body[5..].split_at(body[4].into());
    assert_eq!(kindred_proto::v1::GetStatsResponse::decode(message).unwrap().events, 1);
    assert!(String::from_utf8_lossy(trailers).contains("grpc-status:0"));
}
