//! Promoting, rolling back, pruning and scheduling.

use serde_json::json;

use crate::harness::{Kindred, Server, eventually};

/// `count` more events, in which each of 60 users keeps to one of three kinds of item.
fn record(server: &Server, first: usize, count: usize) {
    let event = |n: usize| json!({"user": format!("u{}", n % 60), "item": format!("i{}", n % 3 + 3 * (n * n / 7 % 25)), "time": kindred_feature_store::Time(n as i64 * 60_000_000).to_string()});
    server.call("RecordEvents", json!({"events": (first..first + count).map(event).collect::<Vec<_>>()}));
}

fn versions(server: &Server) -> Vec<(u64, bool)> {
    let models = server.call("ListModels", json!({}))["models"].clone();
    models
        .as_array()
        .unwrap()
        .iter()
        .map(|model| (model["version"].as_u64().unwrap(), model["serving"] == true))
        .collect()
}

#[test]
fn a_worse_version_is_kept_back_and_any_can_be_promoted_or_pruned() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    let run = |words: &str| {
        kindred.run(&[&words.split(' ').collect::<Vec<_>>()[..], &["--server", &server.address]].concat())
    };
    let serving = || server.call("Recommend", json!({"model": "m"}))["info"]["version"].clone();
    record(&server, 0, 2_000);
    run("train m --algorithm popular --promote never");
    assert!(run("train m --algorithm als --promote if-not-worse").contains("It was promoted"));
    record(&server, 2_000, 600);
    assert!(run("train m --algorithm random --promote if-not-worse").contains("not promoted"));
    run("train m --algorithm knn --promote never");
    assert_eq!((serving(), versions(&server)), (json!(2), vec![(1, false), (2, true), (3, false), (4, false)]));
    run("promote m 4");
    assert_eq!(serving(), 4);
    run("rollback m");
    assert_eq!(serving(), 3);

    server.call("SetPlacement", json!({"placement": {"name": "old", "sources": [{"model": "m", "version": 1}]}}));
    run("prune m --keep 0");
    assert_eq!(versions(&server), [(1, false), (3, true)]);
    server.refuses("PromoteModel", json!({"model": "m", "version": 4}), tonic::Code::NotFound, "version 4");
    assert_eq!(server.train("m", json!({"algorithm": "popular"}))["version"], 5);
}

#[test]
fn a_schedule_trains_again_when_there_are_new_events() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    record(&server, 0, 2_000);
    server.train("m", json!({"algorithm": "knn"}));
    server.call("SetSchedule", json!({"schedule": {"model": "m", "every": "1s"}}));
    record(&server, 2_000, 600);
    let waits = std::iter::repeat_with(|| std::thread::sleep(std::time::Duration::from_millis(50))).take(1_200);
    assert!(waits.into_iter().any(|()| versions(&server).len() == 2));
    assert!(
        server.call("GetModel", json!({"model": "m", "version": 2}))["model"]["notes"]
            .to_string()
            .contains("serving version")
    );
}

#[test]
fn imported_factors_are_never_passed_off_as_a_fresh_als() {
    let kindred = Kindred::on_sqlite();
    let server = kindred.serve();
    record(&server, 0, 2_000);
    for name in ["m", "other"] {
        server.train(name, json!({"algorithm": "knn"}));
        server.call("SetSchedule", json!({"schedule": {"model": name, "every": "1s"}}));
    }
    kindred.write("users.csv", "id,a,b\nu0,1,0\n");
    kindred.write("items.csv", "id,a,b\ni1,2,0\ni2,1,0\n");
    kindred.run(&["import-factors", "m", "--users", "users.csv", "--items", "items.csv", "--server", &server.address]);
    record(&server, 2_000, 10);
    eventually(|| server.try_call("GetModel", json!({"model": "other", "version": 2})).is_ok());
    let jobs = server.call("ListJobs", json!({}))["jobs"].clone();
    assert_eq!(jobs.as_array().unwrap().iter().filter(|job| job["model"] == "m").count(), 2, "{jobs}");
    drop(server);

    kindred.write("queries.csv", "query,user\nq,u0\n");
    kindred.write("truth.csv", "query,item\nq,i1\n");
    let given = "evaluate --model m --queries queries.csv --truth truth.csv";
    let words = |line: &'static str| line.split(' ').collect::<Vec<_>>();
    // Cards that the first release stored lack the flag.
    let unflag =
        r#"UPDATE models SET card = replace(card, ',"is_imported":true', '') WHERE card LIKE '%"is_imported":true%'"#;
    for flagged in [1, 0] {
        for line in ["evaluate --model m", "evaluate --algorithm knn --against m", "schedule m --every 1d"] {
            assert!(kindred.refusal(&words(line)).contains("were imported"), "{line}");
        }
        assert!(kindred.refusal(&[&words(given)[..], &["--robustness"]].concat()).contains("were imported"));
        assert_eq!(kindred.json(&words(given))["metrics"]["ndcg"], 1.0);
        assert_eq!(kindred.database().execute(unflag, []).unwrap(), flagged);
    }
    let challenged = kindred.run(&words("train m --algorithm knn --promote if-not-worse"));
    assert!(challenged.contains("were imported") && challenged.contains("not promoted"), "{challenged}");
}
