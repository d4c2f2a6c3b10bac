//! Features against plain SQL, and training rows against serving.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::harness::{Kindred, Row, Server, parse_csv, time};

const DAY: &str = "86400e6";
const CLOCK: &str = "(SELECT max(time) FROM log)";

fn random_events(count: usize, random: &mut Xoshiro256PlusPlus) -> Vec<Value> {
    let event = |n: usize| {
        let tags: Vec<_> = ["x", "y", "z"].into_iter().filter(|_| random.random_bool(0.5)).collect();
        let mut pick = |options: &[&'static str]| options[random.random_range(0..options.len())];
        let context =
            json!({"work": pick(&["photo", "text", "video"]), "budget": pick(&["low", "high"]), "tags": tags});
        let (kind, user, item) =
            (pick(&["shown", "shown", "hired"]), pick(&["ann", "bob", "cy"]), pick(&["a", "b", "c", "d"]));
        let value = (kind == "hired" && random.random_bool(0.7)).then(|| random.random_range(1..=5));
        let time =
            time("2025-01-01") + kindred_feature_store::Duration::HOUR.times(random.random_range(0..5_000).into());
        json!({"id": n.to_string(), "type": kind, "user": user, "item": item, "time": time.to_string(), "value": value, "context": context})
    };
    (0..count).map(event).collect()
}

/// Each case is an aggregate, and the SQL for its column's label and its value.
fn assert_equal_to_sql(kindred: &Kindred, server: &Server, cases: &[(&str, &str, String)], as_of: &str) {
    let database = kindred.database();
    let features =
        server.call("GetFeatures", json!({"user": "ann", "item": "a", "asOf": format!("{as_of}T00:00:00Z")}));
    for (aggregate, label, value) in cases {
        let (entity, name) = aggregate.split_once('.').unwrap();
        let whose =
            BTreeMap::from([("item", "item = 'a'"), ("user", "user = 'ann'"), ("pair", "item = 'a' AND user = 'ann'")])
                [entity];
        let from = if label.contains("tag.") { "log, json_each(context -> 'tags') AS tag" } else { "log" };
        let sql = format!(
            "WITH log AS (SELECT *, context ->> 'work' AS work, context ->> 'budget' AS budget FROM event_log WHERE time < {})
             SELECT {label}, 1.0 * {value} AS result FROM {from} WHERE {whose} GROUP BY 1 HAVING result IS NOT NULL",
            time(as_of).0
        );
        let mut statement = database.prepare(&sql).unwrap();
        let expected: Vec<(String, f64)> =
            statement.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect();
        assert!(!expected.is_empty());
        for (label, expected) in expected {
            let column = format!("{}{label}", name.split(':').next().unwrap());
            let actual = features[entity][&column].as_f64().unwrap_or_else(|| panic!("no {entity} column {column}"));
            assert!(
                (actual - expected).abs() < 1e-9 * expected.abs().max(1.0),
                "{entity} {column}: {actual} is not {expected}"
            );
        }
    }
}

#[test]
fn aggregates_equal_sql_whatever_the_order_of_arrival() {
    let cases = [
        ("item.count", "''", "count(*)".into()),
        ("item.count:work", "':work=' || work", "count(*)".into()),
        ("item.mean_value:work", "':work=' || work", "avg(log.value)".into()),
        ("item.sum_value:tags", "':tags=' || tag.value", "total(log.value)".into()),
        (
            "item.count[type=hired]:work*budget",
            "':work=' || work || '*budget=' || budget",
            "sum(log.type = 'hired')".into(),
        ),
        ("item.count[window=30d]:budget", "':budget=' || budget", format!("sum(time > {CLOCK} - 30 * {DAY})")),
        ("item.since_last:work", "':work=' || work", format!("({CLOCK} - max(time)) / {DAY}")),
        ("user.mean_value:work", "':work=' || work", "avg(log.value)".into()),
        ("pair.count:tags", "':tags=' || tag.value", "count(*)".into()),
    ];
    for seed in 0..3 {
        let kindred = Kindred::new();
        let server = kindred.serve();
        let mut events = random_events(600, &mut Xoshiro256PlusPlus::seed_from_u64(1));
        events.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
        events.chunks(97).for_each(|batch| _ = server.call("RecordEvents", json!({"events": batch})));
        server.call("DeleteEvents", json!({"selectors": [{"user": "cy", "item": "a"}]}));
        server.call(
            "UpdateSchema",
            json!({"schema": {"aggregates": cases.iter().map(|case| case.0).collect::<Vec<_>>()}}),
        );
        assert_equal_to_sql(&kindred, &server, &cases, "2026-01-01");
        assert_equal_to_sql(&kindred, &server, &cases, "2025-04-01");

        // A request's context keeps the matching columns, under the name of their dimension.
        let features = server
            .call("GetFeatures", json!({"item": "a", "context": {"work": "photo", "tags": ["x", "z", "unseen"]}}));
        let wide = |name: &str| features["item"][name].as_f64().unwrap();
        let kept = |name: &str| features["row"][name].as_f64().unwrap();
        assert!((kept("item.mean_value:work") - wide("mean_value:work=photo")).abs() < 1e-6);
        assert_eq!(kept("sum(item.sum_value:tags)"), wide("sum_value:tags=x") + wide("sum_value:tags=z"));
        assert_eq!(kept("min(item.sum_value:tags)"), wide("sum_value:tags=x").min(wide("sum_value:tags=z")));
        assert!(features["row"].get("item.count[window=30d]:budget").is_none());
    }
}

/// Checks rows that training built against serving's, as of each row's cut.
fn assert_rows_are_servings(server: &Server, rows: &[Row], context_of: impl Fn(&Row) -> Value) {
    let plain: Vec<_> = rows.iter().filter(|row| row["altered"] == "false").collect();
    assert!(plain.len() > 100);
    for row in plain.iter().step_by(plain.len() / 40) {
        let request = json!({"model": "m", "user": row["user"], "item": row["item"], "context": context_of(row), "time": row["time"], "asOf": row["as_of"]});
        let served = server.call("GetFeatures", request)["row"].clone();
        let fixed = ["request", "user", "item", "group", "time", "as_of", "altered", "label"];
        for (name, trained) in row.iter().filter(|(name, _)| !fixed.contains(&name.as_str())) {
            assert_eq!(served[name].as_f64(), trained.parse().ok(), "{name} as of {}", row["as_of"]);
        }
    }
}

#[test]
fn a_ranking_row_is_the_one_that_serving_built_then_whatever_came_later() {
    let (kindred, _) = crate::harness::marketplace(40, 400);
    let server = kindred.serve();
    server.call("UpsertItems", json!({"patch": true, "items": [{"id": "freelancer-1", "time": "2025-07-01T00:00:00Z", "attributes": {"hourly_rate": 500}}]}));
    server.train("m", json!({"algorithm": "ranker", "settings": {"iterations": 5}}));
    let rows = parse_csv(&kindred.run(&["rows", "--model", "m"]));
    let context_of = |row: &Row| {
        server.call("ListEvents", json!({"selector": {"group": row["group"]}}))["events"][0]["context"].clone()
    };
    let contexts: BTreeMap<_, _> = rows
        .iter()
        .map(|row| &row["group"])
        .zip(&rows)
        .collect::<BTreeMap<_, _>>()
        .into_iter()
        .map(|(g, row)| (g, context_of(row)))
        .collect();
    for row in rows.iter().filter(|row| row["item"] == "freelancer-1") {
        assert_eq!(row["item.hourly_rate"] == "500", row["as_of"].as_str() > "2025-07-01");
    }
    assert_rows_are_servings(&server, &rows, |row| contexts[&row["group"]].clone());

    // Take away everything from the middle of the year on, outcomes of the rows below included, and change the rest.
    let database = kindred.database();
    let mut later =
        database.prepare("SELECT DISTINCT \"group\" FROM event_log GROUP BY 1 HAVING min(time) >= ?").unwrap();
    let later: Vec<Value> = later
        .query_map([time("2025-06-01").0], |row| Ok(json!({"group": row.get::<_, String>(0)?})))
        .unwrap()
        .map(Result::unwrap)
        .collect();
    server.call("DeleteEvents", json!({"selectors": later}));
    let items: Vec<_> =
        (1..=40).map(|n| json!({"id": format!("freelancer-{n}"), "attributes": {"experience_years": 99}})).collect();
    server.call("UpsertItems", json!({"items": items}));
    let events: Vec<_> = (1..=40)
        .map(
            |n| json!({"type": "rated", "item": format!("freelancer-{n}"), "value": 1, "time": "2025-06-01T00:00:00Z"}),
        )
        .collect();
    server.call("RecordEvents", json!({"events": events}));
    let earlier: Vec<Row> = rows.iter().filter(|row| row["as_of"].as_str() < "2025-06-01").cloned().collect();
    assert!(earlier.iter().any(|row| row["time"].as_str() > "2025-06-01"));
    assert_rows_are_servings(&server, &earlier, |row| contexts[&row["group"]].clone());
}

#[test]
fn a_price_row_is_the_one_that_serving_built_then() {
    let (kindred, mut rentals) = (Kindred::new(), kindred::samples::rentals::Rentals::new(20, 1));
    kindred.import("users", rentals.users_csv());
    kindred.import("events", rentals.events_csv(60, jiff::civil::date(2026, 1, 1), &[]));
    let server = kindred.serve();
    server.train("m", json!({"settings": {"iterations": 5}}));
    assert_rows_are_servings(&server, &parse_csv(&kindred.run(&["rows", "--model", "m"])), |_| json!({}));
}

#[test]
fn scores_after_live_writes_equal_those_after_a_restart() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    let mut random = Xoshiro256PlusPlus::seed_from_u64(2);
    let events = random_events(1_500, &mut random);
    let country = |user: &str, country: &str| json!({"users": [{"id": user, "attributes": {"country": country}}]});
    server.call("UpsertUsers", country("ann", "fr"));
    server.call("RecordEvents", json!({"events": events[..1_000]}));
    server.train("m", json!({}));
    let candidates = json!([{"id": "a"}, {"id": "b"}, {"id": "c"}, {"id": "d"}, {"id": "unknown"}]);
    let ranked = |server: &Server, candidates: &Value| {
        server.call("Rank", json!({"user": "bob", "context": {"work": "photo", "budget": "never seen", "tags": ["x"]}, "candidates": candidates}))["items"].clone()
    };
    let trained = ranked(&server, &candidates);
    for batch in events[1_000..].chunks(50) {
        server.call("RecordEvents", json!({"events": batch}));
        server.call("DeleteEvents", json!({"selectors": [{"id": random.random_range(0..1_000).to_string()}]}));
        ranked(&server, &candidates);
    }
    server.call("UpsertUsers", country("bob", "de"));
    let live = ranked(&server, &candidates);
    assert_ne!(live, trained);
    for item in live.as_array().unwrap() {
        assert_eq!(&ranked(&server, &json!([{"id": item["id"]}]))[0], item);
    }
    drop(server);
    assert_eq!(ranked(&kindred.serve(), &candidates), live);
}
