//! Limits, overload, metrics, settings and shutdown.

use futures::StreamExt;
use kindred_proto::v1::evaluation_service_client::EvaluationServiceClient;
use kindred_proto::v1::recommendation_service_client::RecommendationServiceClient;
use kindred_proto::v1::{self, StreamRecommendRequest};
use serde_json::{Map, Value, json};
use tonic::Code;

use crate::harness::{Kindred, eventually, framed, json_head, marketplace};
use crate::jobs::start_endless_job;

#[test]
fn each_limit_is_refused_by_name_within_a_cap_on_memory_and_processor_time() {
    let kindred = Kindred::on_sqlite();
    kindred.import("events", "user,item\nann,tea\n");
    let server = kindred.serve_within("ulimit -d 2500000; ulimit -t 30");
    let fields: Map<String, Value> = (0..1_001).map(|n| (format!("f{n}"), n.into())).collect();
    let many = |count, one: Value| Value::Array(vec![one; count]);
    for (method, request, limit) in [
        ("RecordEvents", json!({"events": many(100_001, json!({"item": "a"}))}), "100000"),
        ("RecordEvents", json!({"events": [{"item": "a".repeat(513)}]}), "512"),
        ("UpsertItems", json!({"items": [{"id": "a", "attributes": fields}]}), "1000"),
        ("UpsertItems", json!({"items": [{"id": "a", "attributes": {"tags": many(10_001, json!("t"))}}]}), "10000"),
        ("Erase", json!({"users": many(100_001, json!("a"))}), "100000"),
        ("Recommend", json!({"k": 10_001}), "10000"),
        ("Recommend", json!({"context": fields}), "1000"),
        ("Recommend", json!({"filter": "id = 'a' OR ".repeat(6_000) + "true"}), "limit"),
        ("Recommend", json!({"filter": format!("{}true{}", "(".repeat(100), ")".repeat(100))}), "64"),
        ("Rank", json!({"candidates": many(10_001, json!({"id": "a"}))}), "10000"),
        ("StreamRecommend", json!({"requests": many(10_001, json!({}))}), "10000"),
    ] {
        server.refuses(method, request, Code::InvalidArgument, limit);
    }
    let reply = server.http(&json_head("Recommend"), " ".repeat((64 << 20) + 1));
    assert!(reply.map_or(true, |reply| reply.2.contains("64 MiB")));
    let web_head = format!("POST {}\ncontent-type: application/grpc-web", crate::harness::methods()["StreamRecommend"]);
    let empty_requests = [0x0a, 0].repeat(16 << 20);
    assert!(server.http(&web_head, framed(&empty_requests)).unwrap().2.contains("grpc-status:3"));
    let endless = json!({"model": "m", "recipe": {"algorithm": "als", "settings": {"iterations": 100_000, "tolerance": 0, "factors": 256}}});
    (0..100).for_each(|_| _ = server.call("Train", endless.clone()));
    server.refuses("Train", endless, Code::ResourceExhausted, "100 jobs");
    assert_eq!(server.recommended(json!({})), ["tea"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn overload_is_shed_while_health_answers_and_shutdown_waits_for_no_stream() {
    let (kindred, _) = marketplace(40, 300);
    let mut server = kindred.serve_with(&["--listen", "127.0.0.1:0", "--max-in-flight", "2", "--grace", "1s"]);
    let job = start_endless_job(&server);
    let (mut client, mut streams) = (RecommendationServiceClient::new(server.channel().await), Vec::new());
    for _ in 0..2 {
        streams.push(
            client
                .stream_recommend(
                    futures::stream::iter([StreamRecommendRequest::default()]).chain(futures::stream::pending()),
                )
                .await
                .unwrap(),
        );
    }
    server.refuses("Recommend", json!({}), Code::ResourceExhausted, "2 requests are in flight");
    assert_eq!(client.recommend(v1::RecommendRequest::default()).await.unwrap_err().code(), Code::ResourceExhausted);
    let mut health = tonic_health::pb::health_client::HealthClient::new(server.channel().await);
    assert_eq!(health.check(tonic_health::pb::HealthCheckRequest::default()).await.unwrap().into_inner().status, 1);
    assert_eq!(server.http("GET /readyz", "").unwrap().0, 200);

    let _idle = std::net::TcpStream::connect(&server.address).unwrap();
    server.signal("TERM");
    eventually(|| server.child.try_wait().unwrap().is_some_and(|status| status.success()));
    let server = kindred.serve();
    eventually(|| server.call("GetJob", json!({"id": job}))["job"]["stage"] == "growing trees");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deadline_stops_the_work() {
    let (kindred, _) = marketplace(40, 300);
    let server = kindred.serve();
    let settings = [("iterations".into(), 100_000.into()), ("tolerance".into(), 0.into())].into();
    let recipe = Some(v1::Recipe { algorithm: "ranker".into(), settings, ..Default::default() });
    let mut request = tonic::Request::new(v1::EvaluateRequest { recipe, ..Default::default() });
    request.set_timeout(std::time::Duration::from_millis(300));
    EvaluationServiceClient::new(server.channel().await).evaluate(request).await.unwrap_err();
    // Long work takes turns, so this waits for as long as the evaluation goes on.
    let id = server.call("Train", json!({"model": "m", "recipe": {"algorithm": "popular"}}))["job"]["id"].clone();
    eventually(|| server.call("GetJob", json!({"id": id}))["job"]["version"] == 1);
}

#[test]
fn a_deadline_is_named_and_counted_in_every_form() {
    let (kindred, _) = marketplace(40, 300);
    let server = kindred.serve();
    let job = start_endless_job(&server);
    let hurried = |head: &str, body: &[u8]| server.http(&format!("{head}\ngrpc-timeout: 500m"), body).unwrap();
    // An evaluation waits for its turn behind the job.
    let recipe = Some(v1::Recipe { algorithm: "popular".into(), ..Default::default() });
    let request = prost::Message::encode_to_vec(&v1::EvaluateRequest { recipe, ..Default::default() });
    let web_head = format!("POST {}\ncontent-type: application/grpc-web", crate::harness::methods()["Evaluate"]);
    assert!(hurried(&web_head, &framed(&request)).1.contains("grpc-status: 4"));
    let (status, _, body) = hurried(&json_head("Evaluate"), br#"{"recipe": {"algorithm": "popular"}}"#);
    assert!(status == 504 && body.contains(r#""code":4"#), "{status} {body}");
    let (_, _, lines) = hurried(&json_head("WatchJob"), json!({"id": job}).to_string().as_bytes());
    assert!(lines.lines().last().unwrap().contains(r#""code":4"#), "{lines}");
    assert!(server.reports(r#"requests_total{method="Evaluate",code="DeadlineExceeded"} 2"#));
    assert!(server.reports(r#"requests_total{method="WatchJob",code="DeadlineExceeded"} 1"#));
}

#[cfg(target_os = "linux")]
#[test]
fn training_gives_way_but_is_not_in_the_idle_class() {
    let (kindred, _) = marketplace(40, 300);
    let server = kindred.serve();
    start_endless_job(&server);
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.child.id())).unwrap();
    let mut stats = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("stat")).ok());
    let stat = stats.find(|stat| stat.contains("(kindred-train")).unwrap();
    let fields: Vec<_> = stat.split(' ').collect();
    // By proc_pid_stat(5), these are the nice value and the policy, of which 3 is SCHED_BATCH.
    assert!(fields[18].parse::<i32>().unwrap() >= 10 && fields[40] == "3", "{stat}");
}

#[test]
fn a_value_in_the_file_of_settings_is_taken_as_it_is_written() {
    let kindred = Kindred::new();
    for (written, meant) in [
        ("pa$word${HOME}$", "pa$word${HOME}$"),
        (r#"a\b'c"d#e f\"#, r#"a\b'c"d#e f\"#),
        (r#""$HOME # kept" # dropped"#, "$HOME # kept"),
        ("'it's $5'", "it's $5"),
        ("plain # dropped", "plain"),
    ] {
        kindred.write("kindred.env", format!("KINDRED_DATA={written}\r\n"));
        let output = kindred.command(&["algorithms", "--config", "kindred.env"]).env_clear().output().unwrap();
        assert!(kindred.folder().join(meant).is_dir(), "{written}: {output:?}");
    }
}

#[test]
fn settings_come_from_flags_the_environment_and_a_file_and_metrics_count() {
    let kindred = Kindred::new();
    kindred.write("kindred.env", "# Settings\nKINDRED_LISTEN=127.0.0.1:0\nKINDRED_LOG_FORMAT=json\nKINDRED_DATA=elsewhere\nKINDRED_DATASET=filed\n");
    kindred.write("wrong.env", "KINDRED_LISTN=1");
    assert!(kindred.refusal(&["serve", "--config", "wrong.env"]).contains("no setting KINDRED_LISTN"));
    assert!(kindred.refusal(&["stats", "--config", "kindred.env"]).contains("no dataset \"filed\""));
    kindred.run(&["stats", "--config", "kindred.env", "--dataset", "default"]);
    let server = kindred.serve_with(&["--config", "kindred.env"]);
    server.call("RecordEvents", json!({"events": [{"user": "ann", "item": "a"}, {"user": "bob", "item": "b"}]}));
    server.recommended(json!({}));
    server.train("m", json!({"algorithm": "popular"}));
    server.recommended(json!({"user": "ann"}));
    server.try_call("Recommend", json!({"k": 99_999})).unwrap_err();
    let metrics = server.http("GET /metrics", "").unwrap().2;
    for line in [
        r#"kindred_requests_total{method="Recommend",code="Ok"} 2"#,
        r#"kindred_requests_total{method="Recommend",code="InvalidArgument"} 1"#,
        r#"kindred_stage_seconds_count{stage="retrieve"} 2"#,
        r#"kindred_lists_total{dataset="default",fallback="no_model"} 1"#,
        r#"kindred_events_stored_total{dataset="default"} 2"#,
        r#"kindred_model_age_seconds{dataset="default",model="m"}"#,
    ] {
        assert!(metrics.contains(line), "{line} is not in\n{metrics}");
    }
    eventually(|| server.log.lock().unwrap().contains("training ended"));
    assert!(
        server.log.lock().unwrap().lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["level"] == "INFO")
    );
    assert!(!kindred.folder().join("elsewhere").exists());
}
