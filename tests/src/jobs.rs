//! Training jobs and model versions.

use serde_json::{Value, json};
use tonic::Code;

use crate::harness::{Server, marketplace};

pub fn start_endless_job(server: &Server) -> Value {
    let id = server.call("Train", json!({"model": "m", "recipe": {"settings": {"iterations": 100_000, "tolerance": 0}}}))["job"]["id"].clone();
    while server.call("GetJob", json!({"id": id}))["job"]["stage"] != "growing trees" {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    id
}

#[test]
fn the_old_version_serves_through_a_cancelled_a_failed_and_a_killed_job() {
    let (kindred, _) = marketplace(40, 300);
    let server = kindred.serve();
    assert_eq!(server.train("m", json!({}))["version"], 1);
    let request = json!({"model": "m", "context": {"work": "video"}, "request_id": "r"});
    let first = server.call("Recommend", request.clone());

    let running = start_endless_job(&server);
    let queued = server.call("Train", json!({"model": "m"}))["job"]["id"].clone();
    assert_eq!(server.call("Recommend", request.clone()), first);
    for id in [queued, running] {
        assert_eq!(server.call("CancelJob", json!({"id": id}))["job"]["state"], "JOB_STATE_CANCELLED");
    }
    let failed = server.train("m", json!({"eventFilter": "type = 'nothing'"}));
    assert!(
        failed["state"] == "JOB_STATE_FAILED" && failed["error"].as_str().unwrap().contains("event filter"),
        "{failed}"
    );
    let killed = start_endless_job(&server);
    drop(server);

    let server = kindred.serve();
    assert_eq!(server.call("CancelJob", json!({"id": killed}))["job"]["state"], "JOB_STATE_CANCELLED");
    assert_eq!(server.call("Recommend", request.clone()), first);
    assert_eq!(server.train("m", json!({"algorithm": "popular"}))["version"], 2);
    assert_eq!(server.call("Recommend", request)["info"]["version"], 2);
    assert_eq!(
        server.call("Recommend", json!({"model": "m", "version": 1, "context": {"work": "video"}, "request_id": "r"})),
        first
    );
    assert_eq!(server.call("DeleteModel", json!({"model": "m"}))["versions"], 2);
    assert_eq!(server.train("m", json!({"algorithm": "random"}))["version"], 3);
}

#[test]
fn a_bad_recipe_is_refused_before_it_is_queued() {
    let (kindred, _) = marketplace(20, 20);
    let server = kindred.serve();
    for (recipe, place) in [
        (json!({"algorithm": "magic"}), "algorithm: \"magic\" is not one of"),
        (json!({"algorithm": "ranker", "settings": {"dept": 3}}), "settings.dept"),
        (json!({"settings": {"depth": 0}}), "settings.depth"),
        (json!({"settings": {"horizon": "soon"}}), "settings.horizon"),
        (json!({"target": "tip"}), "target"),
        (json!({"eventFilter": "colour = 1"}), "event_filter"),
    ] {
        server.refuses("Train", json!({"model": "m", "recipe": recipe}), Code::InvalidArgument, place);
    }
    assert_eq!(server.call("ListJobs", json!({}))["jobs"], json!([]));
    server.call("UpsertItems", json!({"dataset": "empty", "items": [{"id": "a"}]}));
    server.refuses("Train", json!({"dataset": "empty", "model": "m"}), Code::FailedPrecondition, "no events");
}
