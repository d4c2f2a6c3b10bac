//! What an experiment counts, and that its result outlives the log.

use serde_json::{Value, json};

use crate::harness::{Kindred, Server, eventually};

/// Experiment `x` sets two placements against each other that both show item `a`.
fn start(kindred: &Kindred, item: &Value, retention: &str) -> Server {
    let server = kindred.serve();
    server.call("UpsertItems", json!({"items": [{"id": "a", "attributes": item}]}));
    for name in ["old", "new"] {
        server.call("SetPlacement", json!({"placement": {"name": name, "allow_seen": true, "retention": retention}}));
    }
    server.call("StartExperiment", json!({"experiment": {"name": "x", "placement": "old", "challengers": ["new"]}}));
    server
}

/// Returns whether the user has the challenger.
fn visit(server: &Server, user: usize, request: &str) -> bool {
    let reply =
        server.call("Recommend", json!({"placement": "old", "user": format!("u{user}"), "request_id": request}));
    reply["info"]["placement"] == "new"
}

fn results(server: &Server) -> Value {
    server.call("GetExperiment", json!({"name": "x"}))
}

fn total(results: &Value, count: &str) -> u32 {
    results["arms"].as_array().unwrap().iter().map(|arm| arm[count].as_str().unwrap().parse::<u32>().unwrap()).sum()
}

/// The reply, and the conversion rate and revenue of one user's one session with these events.
fn one_session(kindred: &Kindred, item: &Value, events: &Value) -> (Value, [Option<f64>; 2]) {
    let server = start(kindred, item, "");
    let arm = usize::from(visit(&server, 0, "r"));
    let mut events = events.clone();
    for event in events.as_array_mut().unwrap() {
        (event["user"], event["item"], event["request_id"]) = (json!("u0"), json!("a"), json!("r"));
    }
    server.call("RecordEvents", json!({"events": events}));
    // A later price is not what was paid.
    if item["price"].is_number() {
        server.call("UpsertItems", json!({"items": [{"id": "a", "attributes": {"price": 999}}]}));
    }
    let results = results(&server);
    let figures =
        ["conversion_rate", "revenue_per_session"].map(|name| results["arms"][arm]["metrics"][name]["value"].as_f64());
    (results, figures)
}

#[test]
fn revenue_is_a_column_or_quantity_times_price_or_absent_and_says_which() {
    let bought = |values: &[f64]| values.iter().map(|value| json!({"type": "purchase", "value": value})).collect();
    let with = |value: Option<f64>, context| json!([{"type": "purchase", "value": value, "context": context}]);
    let (priced, plain) = (&json!({"price": 2.5}), &json!({}));
    let rated = json!([{"type": "hired", "value": 300}, {"type": "rated", "value": 5}, {"type": "rated", "value": 1}]);
    for (item, events, revenue, source) in [
        (priced, bought(&[1.0, 1.0, 2.0]), Some(10.0), "`value` times the item's `price`"),
        (priced, bought(&[2.0, 3.0, 4.0]), Some(22.5), "`value` times the item's `price`"),
        (&json!({"price": 80}), bought(&[12.0, 24.0]), Some(2_880.0), "`value` times the item's `price`"),
        (priced, with(Some(2.0), json!({"UnitPrice": 3})), Some(6.0), "`value` times the event's `UnitPrice`"),
        (priced, with(None, json!({"qty": 3})), Some(7.5), "`qty` times the item's `price`"),
        (priced, with(Some(2.0), json!({"Revenue": 47})), Some(47.0), "is the event's `Revenue`"),
        (priced, json!([{"type": "Order Completed"}]), Some(2.5), "once for each conversion"),
        (priced, json!([{"context": {"sales_value": 4.5}}, {}]), Some(4.5), "add nothing, and there are 1"),
        (priced, bought(&[19.5, 30.0]), Some(49.5), "is the event's `value`."),
        (plain, bought(&[4.25]), Some(4.25), "is the event's `value`."),
        (plain, rated, Some(300.0), "is the event's `value`."),
        (plain, bought(&[1.0, 1.0, 2.0]), None, "There is no revenue"),
        (plain, json!([{"type": "hired"}]), None, "There is no revenue"),
        (priced, bought(&[5.0, 4.0, 5.0]), None, "--set value=amount"),
        (plain, with(Some(19.5), json!({"quantity": 3})), None, "--set value=amount"),
    ] {
        let (results, figures) = one_session(&Kindred::new(), item, &events);
        assert_eq!(figures, [Some(1.0), revenue], "{events}: {results}");
        assert!(results["revenueSource"].as_str().unwrap().contains(source), "{events}: {results}");
    }
}

#[test]
fn the_schema_settles_what_names_and_values_do_not() {
    let events = json!([{"type": "order_viewed"}, {"type": "signed", "value": 3}]);
    let kindred = Kindred::new();
    let (undeclared, figures) = one_session(&kindred, &json!({}), &events);
    assert!(figures == [None; 2] && undeclared["conversionSource"].as_str().unwrap().contains("type.NAME=4"));
    kindred.run(&["schema", "--set", "type.signed=4", "--set", "value=amount"]);
    let shown = kindred.run(&["experiment", "show", "x"]);
    assert!(shown.contains("of type `signed`.") && shown.contains("Revenue is the event's `value`."), "{shown}");
}

#[test]
fn a_result_outlives_the_log_and_takes_outcomes_that_follow_the_stop() {
    let kindred = Kindred::on_sqlite();
    let server = start(&kindred, &json!({}), "");
    let database = kindred.database();
    database.busy_timeout(std::time::Duration::from_secs(60)).unwrap();
    let logged = || database.query_row("SELECT count(*) FROM replies", [], |row| row.get::<_, u32>(0)).unwrap();
    let expire = |round: &str| database.execute("UPDATE replies SET expires = time WHERE id LIKE ?1", [round]).unwrap();
    let purchases = |round: &str| -> Vec<_> {
        let buyers = (0..120).filter(|&user| visit(&server, user, &format!("{round}{user}")) || user % 10 == 0);
        let purchase =
            |user| json!({"type": "purchase", "item": "a", "value": 20 + user, "request_id": format!("{round}{user}")});
        buyers.map(purchase).collect()
    };
    for round in ["first", "second"] {
        server.call("RecordEvents", json!({"events": purchases(round)}));
    }
    let running = results(&server);
    assert!(running["verdict"].as_str().unwrap().contains("`new` is better"), "{running}");
    expire("first%");
    eventually(|| logged() == 120);
    assert_eq!(results(&server), running);

    let late = purchases("third");
    server.call("StopExperiment", json!({"name": "x"}));
    let at_the_stop = results(&server);
    server.call("RecordEvents", json!({"events": late}));
    let stopped = results(&server);
    let rate = |results: &Value| results["arms"][1]["metrics"]["conversion_rate"]["value"].as_f64().unwrap();
    assert_eq!((rate(&at_the_stop), rate(&stopped)), (2.0 / 3.0, 1.0));
    assert_eq!((total(&stopped, "users"), total(&stopped, "replies")), (120, 360));

    // They expire while no server runs, as those of a dataset that is upgraded may have.
    drop(server);
    expire("%");
    assert_eq!(kindred.run(&["placement", "impressions"]).lines().count(), 1);
    assert_eq!((logged(), results(&kindred.serve())), (0, stopped));
    database.execute("DELETE FROM documents WHERE kind = 'experiment_counts'", []).unwrap();
    assert!(kindred.run(&["experiment", "show", "x"]).contains("There is no result"));
}

#[test]
fn servers_that_archive_at_once_count_each_reply_once() {
    let kindred = Kindred::new();
    let servers = [start(&kindred, &json!({}), "1us"), kindred.serve()];
    std::thread::scope(|scope| {
        for (n, server) in servers.iter().enumerate() {
            scope.spawn(move || {
                for user in 0..20 {
                    visit(server, 2 * user + n, "");
                    assert!((user as u32 + 1..=40).contains(&total(&results(server), "replies")));
                }
            });
        }
    });
    assert_eq!(total(&results(&servers[0]), "replies"), 40);
}
