//! Several servers on one store, and factors from another system.

use serde_json::json;

use crate::harness::{Kindred, Server, eventually, marketplace, parse_csv};
use crate::jobs::start_endless_job;

fn agree(servers: &[&Server], version: u64) {
    eventually(|| {
        let replies: Vec<_> = servers
            .iter()
            .map(|server| {
                server.call("Recommend", json!({"model": "m", "user": "client-1", "k": 1_000, "requestId": "r"}))
            })
            .collect();
        replies.iter().all(|reply| *reply == replies[0] && reply["info"]["version"] == version)
    });
}

#[test]
fn three_servers_follow_each_other_and_survive_the_loss_of_one_and_of_the_database() {
    let (kindred, _) = marketplace(40, 300);
    let [first, second, third] = [(); 3].map(|()| kindred.serve());
    first.train("m", json!({"algorithm": "ranker"}));
    std::thread::scope(|scope| {
        for (n, server) in [&first, &second, &third].into_iter().enumerate() {
            let event = move |m| json!({"events": [{"user": format!("u{m}"), "item": format!("new-{n}-{m}"), "type": "hired"}]});
            scope.spawn(move || (0..40).for_each(|m| _ = server.call("RecordEvents", event(m))));
        }
    });
    agree(&[&first, &second, &third], 1);
    assert_eq!(third.recommended(json!({"model": "m", "k": 1_000})).len(), 160);
    second.train("m", json!({"algorithm": "als"}));
    agree(&[&first, &second, &third], 2);
    let id = second.call("Train", json!({"model": "other", "recipe": {"algorithm": "knn"}}))["job"]["id"].clone();
    eventually(|| third.call("GetJob", json!({"id": id}))["job"]["version"] == 1);
    assert_eq!(third.call("GetModel", json!({"model": "other"}))["model"]["serving"], true);
    third.call("PromoteModel", json!({"model": "m"}));
    agree(&[&first, &second, &third], 1);

    let job = start_endless_job(&first);
    let running = |server: &Server| server.http("GET /metrics", "").unwrap().2.contains("kindred_jobs 1");
    eventually(|| second.call("GetJob", json!({"id": job}))["job"]["stage"] == "growing trees");
    assert!(!running(&second) && !running(&third));
    drop(first);
    eventually(|| running(&second) || running(&third));
    let (holder, other) = if running(&second) { (&second, &third) } else { (&third, &second) };
    assert!(!running(other));
    other.call("CancelJob", json!({"id": job}));
    eventually(|| !running(holder));

    if let Ok(control) = std::env::var("KINDRED_TEST_PG_CTL") {
        let database = |verb: &str| {
            assert!(
                std::process::Command::new("sh").args(["-c", &format!("{control} {verb}")]).status().unwrap().success()
            )
        };
        let late = json!({"events": [{"id": "late", "item": "late"}]});
        database("stop --mode immediate");
        let (refusal, listed) =
            (second.try_call("RecordEvents", late.clone()), third.try_call("Recommend", json!({"model": "m"})));
        database("start");
        assert!(refusal.is_err_and(|error| error.0 == tonic::Code::Unavailable) && listed.is_ok());
        eventually(|| second.try_call("RecordEvents", late.clone()).is_ok());
        eventually(|| third.recommended(json!({"model": "m", "filter": "id = 'late'"})) == ["late"]);
    }
    assert_eq!(third.train("m", json!({"algorithm": "knn"}))["version"], 3);
    agree(&[&second, &third], 3);
}

#[test]
fn imported_factors_serve_and_fold_in() {
    let kindred = Kindred::new();
    kindred.import("events", "user,item\nann,tea\nbob,beer\ncy,scones\ndee,crisps\n");
    kindred.write("users.csv", "id,a,b\nann,1,0\nbob,0,2\nstranger,1,1\n");
    kindred.write("items.csv", "id,features\ntea,\"[1,0]\"\nscones,\"[0.5,0]\"\nbeer,\"[0,1]\"\ncrisps,\"[0,0.75]\"\n");
    let import = ["import-factors", "m", "--users", "users.csv", "--items", "items.csv"];
    assert!(kindred.run(&import).contains("1 users are not in the dataset"));
    let best = kindred.answer(&["recommend", "-k", "1"], "query,user\n1,ann\n2,bob\n3,cy\n");
    assert_eq!(best.iter().map(|row| &row["item"]).collect::<Vec<_>>(), ["scones", "crisps", "tea"]);
    assert_eq!(parse_csv(&kindred.run(&["recommend", "--user", "bob"]))[0]["score"], "1.5");
    kindred.write("users.csv", "id,a,b,c\nann,1,0,0\n");
    assert!(kindred.refusal(&import).contains("must be 2 finite numbers"));
}
