//! `hidden`, the retention of attribute history, and values that keep their digits.

use kindred_feature_store::{Duration, Time};
use serde_json::{Value, json};

use crate::harness::{Kindred, eventually, parse_csv, sorted};

#[test]
fn hidden_acts_from_its_own_time_and_whatever_kind_the_field_has() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    let hide = |dataset: &str, id: &str, hidden: Value, time: Option<Time>| {
        let item = json!({"id": id, "time": time.map(|time| time.to_string()), "attributes": {"hidden": hidden}});
        server.call("UpsertItems", json!({"dataset": dataset, "patch": true, "items": [item]}));
    };
    let listed = |dataset: &str| sorted(server.recommended(json!({"dataset": dataset})));
    let next_week = Some(Time::now() + Duration::DAY.times(7.0));
    for (id, hidden) in [("launch", true), ("sale", false)] {
        hide("dated", id, hidden.into(), None);
        hide("dated", id, (!hidden).into(), next_week);
    }
    assert_eq!(listed("dated"), ["sale"]);
    let soon = Some(Time::now() + Duration::SECOND);
    hide("dated", "launch", false.into(), soon);
    hide("dated", "sale", true.into(), soon);
    eventually(|| listed("dated") == ["launch"]);

    for (n, first) in
        [json!("false"), json!(0), json!(["no"]), json!("not at all, this one is on sale")].into_iter().enumerate()
    {
        let dataset = format!("kind-{n}");
        hide(&dataset, "shown", first, None);
        hide(&dataset, "recalled", true.into(), None);
        hide(&dataset, "withdrawn", 1.into(), None);
        assert_eq!(listed(&dataset), ["shown"], "{dataset}");
    }
}

#[test]
fn attribute_history_is_kept_whole_until_a_retention_is_set_and_then_stays_bounded() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    let now = Time::now();
    let ago = |days: i64| (now - Duration(days * Duration::DAY.0)).to_string();
    let restock = |days: i64| {
        let items =
            Vec::from_fn(5, |n| json!({"id": format!("i{n}"), "time": ago(days), "attributes": {"stock": days}}));
        server.call("UpsertItems", json!({"patch": true, "items": items}));
    };
    let rows = || parse_csv(&kindred.run(&["export", "items", "--history"])).len() / 5;
    let stock = |days: i64| {
        server.call("GetItem", json!({"id": "i3", "asOf": ago(days)}))["item"]["attributes"]["stock"].clone()
    };
    (200..300).rev().for_each(restock);
    assert_eq!((rows(), stock(250)), (100, json!(250.0)));

    assert!(kindred.run(&["schema", "--set", "attribute_history=30d"]).contains("30d"));
    eventually(|| stock(250) == 299.0);
    assert_eq!((rows(), stock(0)), (2, json!(200.0)));
    (0..200).rev().for_each(restock);
    assert!((31..45).contains(&rows()), "{}", rows());
    assert_eq!([stock(20), stock(0)], [20.0, 0.0]);
}

#[test]
fn event_values_keep_their_digits() {
    let kindred = Kindred::new();
    // Enough to fill a packed block.
    let small = String::from_iter((0..5_000).map(|n| format!("u{n},cheap,25000000\n")));
    kindred.import("events", format!("user,item,value\nann,dear,25000001\n{small}"));
    kindred.run(&["train", "m", "--algorithm", "popular", "--event-filter", "value > 25000000"]);
    assert_eq!(parse_csv(&kindred.run(&["recommend", "-k", "1"]))[0]["item"], "dear");

    let kindred = Kindred::new();
    let price = |n: usize| format!("house-{},2026-01-{:02},{}234567.89\n", n % 9, 1 + n / 9, 1 + n % 9);
    kindred.import("events", format!("user,time,value\n{}", String::from_iter((0..270).map(price))));
    let server = kindred.serve();
    assert_eq!(server.call("Predict", json!({"user": "house-0"}))["value"], 1234567.89);
    server.train("m", json!({"algorithm": "value"}));
    assert_eq!(server.call("Predict", json!({"user": "house-0"}))["value"], 1234567.89);
}
