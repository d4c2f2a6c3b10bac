use serde_json::{Value, json};
use tonic::Code;

use crate::harness::{Kindred, Server, sorted};

fn shop() -> (Kindred, Server) {
    let kindred = Kindred::new();
    let server = kindred.serve();
    server.call("UpsertItems", json!({"items": [
        {"id": "a", "attributes": {"price": 10, "stores": ["s1", "s2"], "booked": ["2026-07-04"], "lat": 48.86, "lon": 2.35, "added": "2026-01-05", "new": true}},
        {"id": "b", "attributes": {"price": 60, "stores": ["s2"], "booked": [], "lat": 48.80, "lon": 2.13, "added": "2025-03-01", "brand": "Acme"}},
        {"id": "c", "attributes": {"stores": [], "lat": 45.76, "lon": 4.84, "new": false, "brand": "other"}},
    ]}));
    server
        .call("UpsertUsers", json!({"users": [{"id": "ann", "attributes": {"lat": 48.85, "lon": 2.34, "limit": 50}}]}));
    (kindred, server)
}

#[test]
fn filters_follow_sql() {
    let (_kindred, server) = shop();
    let context = json!({"store": "s1", "budget": 30, "nights": ["2026-07-03", "2026-07-04"], "day": "2026-07-04"});
    for (filter, expected) in [
        ("price < 50", "a"),
        ("NOT price < 50", "b"),
        ("price IS NULL", "c"),
        ("price < 50 OR lat < 46", "ac"),
        ("price BETWEEN 10 AND 60 AND brand IS NOT NULL", "b"),
        ("price * 2 + 5 <= context.budget", "a"),
        ("price <= user.limit", "a"),
        ("price <= context.absent", ""),
        ("brand IN ('Acme', 'x')", "b"),
        ("brand NOT IN ('Acme')", "c"),
        ("lower(Brand) = 'acme'", "b"),
        ("context.store = ANY(stores)", "a"),
        ("stores && ARRAY['s2', 's9']", "ab"),
        ("stores @> ARRAY['s1', 's2']", "a"),
        ("booked IS NULL OR NOT booked && context.nights", "bc"),
        ("DATE '2026-07-04' = ANY(booked)", "a"),
        ("context.day <> ALL(booked)", "b"),
        ("distance_km(lat, lon, user.lat, user.lon) < 20", "ab"),
        ("distance_km(lat, lon, user.lat, user.lon) BETWEEN 385 AND 395", "c"),
        ("added > '2025-12-31'", "a"),
        ("added >= now() - INTERVAL '30 days'", "a"),
        ("new", "a"),
        ("new IS NOT TRUE", "bc"),
        ("price / 0 > 1", ""),
    ] {
        let request = json!({"user": "ann", "context": context, "time": "2026-01-20T00:00:00Z", "filter": filter});
        assert_eq!(sorted(server.recommended(request)).concat(), expected, "{filter}");
    }
}

#[test]
fn bad_filters_say_why() {
    let (_kindred, server) = shop();
    for (filter, cause) in [
        ("prise < 50".into(), "no attribute \"prise\""),
        ("price <".into(), "Expected"),
        ("price < 5; DROP TABLE events".into(), "unexpected ;"),
        ("price < 'cheap'".into(), "price is a number"),
        ("stores = 's1'".into(), "ANY(stores)"),
        ("brand".into(), "not a condition"),
        ("price IN (SELECT 1)".into(), "not supported"),
        (format!("{}price{}", "(".repeat(300), ")".repeat(300)), "nested"),
        (format!("price{} > 0", " + 1".repeat(10_000)), "limit"),
        (format!("price{} > 0", " + 1".repeat(900)), "nested"),
    ] {
        server.refuses("Recommend", json!({"filter": filter as String}), Code::InvalidArgument, cause);
    }
}

#[test]
fn a_filter_applies_before_the_top_k_and_follows_writes() {
    let (kindred, _) = crate::harness::marketplace(300, 200);
    let server = kindred.serve();
    server.train("m", json!({"settings": {"candidates": 10}}));
    let worst = server.recommended(json!({"k": 300})).split_off(297);
    let stock = |id: &str, count: u32| {
        server.call("UpsertItems", json!({"patch": true, "items": [{"id": id, "attributes": {"stock": count}}]}))
    };
    worst.iter().for_each(|id| _ = stock(id, 1));
    assert_eq!(server.recommended(json!({"filter": "stock > 0"})), worst);
    stock(&worst[0], 0);
    stock("newcomer", 2);
    assert_eq!(
        sorted(server.recommended(json!({"filter": "stock > 0"}))),
        sorted(vec![worst[1].clone(), worst[2].clone(), "newcomer".into()])
    );
}

#[test]
fn seen_items_follow_the_repeat_rate() {
    let list = |rows: &str, allow_seen: Value| {
        let kindred = Kindred::new();
        kindred.import(
            "events",
            format!("user,item,type\nann,shown,impression\nann,hated,dislike\nbob,other,buy\n{rows}"),
        );
        sorted(kindred.serve().recommended(json!({"user": "ann", "allowSeen": allow_seen})))
    };
    assert_eq!(list("ann,film,buy\n", Value::Null), ["other", "shown"]);
    assert_eq!(list("ann,film,buy\n", json!(true)), ["film", "other", "shown"]);
    assert_eq!(list("ann,milk,buy\nann,milk,buy\n", Value::Null), ["milk", "other", "shown"]);
    assert_eq!(list("ann,milk,buy\nann,milk,buy\n", json!(false)), ["other", "shown"]);
}
