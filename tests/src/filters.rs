mod generated;

use std::process::Command;

use itertools::Itertools;
use serde_json::{Value, json};
use tonic::Code;

use crate::harness::{Kindred, Server, ids, sorted};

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
        ("brand <> ALL('{Acme,x}')", "c"),
        ("brand <> ALL(ARRAY['Acme', NULL])", ""),
        ("brand <> ALL('{}')", "abc"),
        ("NOT stores && '{s1,s9}'", "bc"),
        ("stores @> ARRAY['s2', NULL]", ""),
        ("price > ALL(ARRAY[5, 10])", "b"),
        ("stores && context.store", "a"),
        ("context.store = 330 OR price = 010", "a"),
        ("added > coalesce(context.absent, '2026-01-01')", "a"),
        ("price = 10 AND 7 / 2 = 3.5 AND new = 1", "a"),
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
        ("price".into(), "price is a number, which is not a condition"),
        ("brand > 5".into(), "write brand::numeric"),
        ("brand + 1 > 5".into(), "brand is a category, not a number"),
        ("added > price".into(), "added is a time, and price is not"),
        ("'x' = ANY(brand)".into(), "brand is a category, not a list"),
        ("stores && 's1'".into(), "'s1' is not a list"),
        ("brand = ANY('{a,{b}}')".into(), "is not a list"),
        ("1 < price < 5".into(), "chain of comparisons"),
        ("added > now() - INTERVAL '1.5' HOUR".into(), "inside the quotes"),
        ("price IN (SELECT 1)".into(), "not supported"),
        (format!("{}price{}", "(".repeat(300), ")".repeat(300)), "nested"),
        (format!("price{} > 0", " + 1".repeat(10_000)), "limit"),
        (format!("price{} > 0", " + 1".repeat(900)), "nested"),
    ] {
        server.refuses("Recommend", json!({"filter": filter as String}), Code::InvalidArgument, cause);
    }
}

#[test]
fn a_day_is_a_day_of_the_calendar() {
    let kindred = Kindred::new();
    kindred.run(&["schema", "--set", "time_zone=America/New_York"]);
    kindred.import("items", "id,added\na,2026-03-07 12:00\n");
    let server = kindred.serve();
    for filter in [
        "added + INTERVAL '1 day' = '2026-03-08 12:00'",
        "added + INTERVAL '24 hours' = '2026-03-08 13:00'",
        "added + 1 = '2026-03-08 12:00'",
        "date(added) + 2 = DATE '2026-03-09'",
        "DATE '2026-03-09' - date(added) = 2",
        "date(added) + INTERVAL '36 hours' = '2026-03-08 12:00'",
    ] {
        assert_eq!(server.recommended(json!({"filter": filter})), ["a"], "{filter}");
    }
}

#[test]
fn a_stored_model_outlives_the_checks_on_its_filter() {
    let kindred = Kindred::new();
    kindred.import("events", "user,item,store\nann,a,3\nbob,b,10\ncy,a,4\n");
    let train = ["train", "m", "--algorithm", "popular", "--event-filter", "store > 5"];
    kindred.run(&train);
    kindred.run(&["schema", "--set", "event.store=category"]);
    assert!(kindred.refusal(&train).contains("store is a category"));
    assert_eq!(kindred.serve().recommended(json!({"model": "m"}))[0], "b");
}

#[test]
fn a_stored_placement_outlives_the_checks_on_its_filter() {
    let kindred = Kindred::new();
    kindred.import("items", "id,year\na,999\nb,2026\n");
    kindred.import("events", "user,item\nann,a\nann,b\n");
    kindred.run(&["train", "m", "--algorithm", "popular"]);
    let placement = json!({"placement": {"name": "home", "sources": [{"model": "m"}], "filter": "year > 2000"}});
    kindred.serve().call("SetPlacement", placement.clone());
    kindred.run(&["schema", "--set", "item.year=category"]);
    let server = kindred.serve();
    server.refuses("SetPlacement", placement, Code::InvalidArgument, "year is a category");
    assert_eq!(server.recommended(json!({"placement": "home"})), ["b"]);
}

/// The times lie around the changes of New York's clocks.
const ITEMS: &str = r#"[
    {"id": "a", "price": 10, "stock": 0, "cat": "red", "code": "007", "title": "The first of the things we sell", "new": true,
     "tags": ["x", "red"], "sizes": [4, 10], "added": "2026-03-07T17:00:00Z"},
    {"id": "b", "price": 2.5, "stock": 4, "cat": "Blue", "code": "10", "new": false, "tags": [], "sizes": [], "added": "2026-03-08T16:00:00Z"},
    {"id": "c", "price": -4, "cat": "navy blue", "title": "x", "tags": ["NULL", "a,b"], "sizes": [2.5], "added": "2026-03-07T07:30:00Z"},
    {"id": "d", "stock": 10, "cat": "x", "code": "4", "tags": ["z"], "added": "2026-10-31T05:30:00Z"},
    {"id": "e", "price": 0, "cat": "NULL", "new": true, "tags": ["blue", "red", "red"], "added": "2026-11-01T17:00:00Z"},
    {"id": "f", "price": 4, "stock": 1, "cat": "a,b", "added": "2026-03-09T04:00:00Z"},
    {"id": "g"}
]"#;

/// For each filter, the ids that pass in PostgreSQL, unless it is refused.
fn postgres_answers(kindred: &Kindred, filters: &[&String]) -> Vec<Option<String>> {
    let server = std::env::var("KINDRED_TEST_POSTGRES").expect("run this under scripts/with_postgres.sh");
    let mut script = format!(
        r#"CREATE DATABASE filters TEMPLATE template0 LOCALE 'C';
        \connect filters
        SET TIME ZONE 'America/New_York';
        CREATE TABLE items AS SELECT * FROM json_to_recordset('{ITEMS}') AS (id text, price numeric, stock numeric,
            cat text, code text, title text, new boolean, tags text[], sizes numeric[], added timestamptz);
        CREATE TABLE context AS SELECT 4.0 AS budget, 'red' AS colour, ARRAY['x', 'z'] AS wanted, NULL::text AS absent;
        CREATE FUNCTION passing(filter text, OUT ids text) LANGUAGE plpgsql AS $$ BEGIN
            EXECUTE $q$SELECT coalesce(string_agg(id, '' ORDER BY id), '') FROM items, context WHERE $q$ || filter INTO ids;
        EXCEPTION WHEN OTHERS THEN ids = 'refused'; END $$;
        "#
    );
    for filter in filters {
        let filter =
            filter.replace("now()", "TIMESTAMPTZ '2026-03-09 12:00'").replace("current_date", "DATE '2026-03-09'");
        script += &format!("SELECT passing($${filter}$$);\n");
    }
    kindred.write("script.sql", script);
    let mut psql = Command::new("psql");
    psql.args([&format!("{server}/postgres"), "-XAtq", "-v", "ON_ERROR_STOP=1", "-f", "script.sql"]);
    let output = psql.current_dir(kindred.folder()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(|ids| (ids != "refused").then(|| ids.into())).collect()
}

fn is_list(operand: &str) -> bool {
    matches!(operand, "tags" | "ARRAY['x']")
}

/// What the manual says that only a filter accepts: days as numbers, untyped entries, and casts that give NULL.
fn only_kindred_accepts(filter: &str, operands: [&str; 2]) -> bool {
    let has = |some: [&str; 2]| operands.iter().any(|operand| some.contains(operand));
    let is_sum = filter.contains(" + ") || filter.contains(" - ");
    let adds_days = is_sum && has(["added", "DATE '2026-03-08'"]) && has(["5", "price"]);
    let reads_entries = (filter.contains(" = ANY(") || filter.contains(" <> ALL(")) && is_list(operands[1]);
    adds_days || reads_entries || filter == "date(title) IS NULL"
}

/// Comparing or nesting whole lists.
fn only_postgres_accepts(filter: &str, operands: [&str; 2]) -> bool {
    is_list(operands[1]) && (is_list(operands[0]) || filter.contains("> ANY(ARRAY["))
}

#[test]
#[ignore = "needs scripts/with_postgres.sh"]
fn filters_pass_what_they_pass_in_postgres() {
    let kindred = Kindred::on_sqlite();
    let kinds = ["time_zone=America/New_York", "item.title=text", "item.sizes=list"];
    kinds.iter().for_each(|kind| _ = kindred.run(&["schema", "--set", kind]));
    kindred.import("items", ITEMS);
    let server = kindred.serve();
    let answer = |filter: &str| {
        let context = json!({"budget": 4, "colour": "red", "wanted": ["x", "z"]});
        let request = json!({"filter": filter, "context": context, "time": "2026-03-09T16:00:00Z"});
        let reply =
            server.try_call("Recommend", request).inspect_err(|(code, _)| assert_eq!(*code, Code::InvalidArgument));
        reply.map(|reply| sorted(ids(&reply["items"])).concat())
    };
    let mut differences = Vec::new();
    let valid = generated::valid(5_000);
    let mixed = generated::of_all_types().collect_vec();
    let expected =
        postgres_answers(&kindred, &valid.iter().chain(mixed.iter().map(|(filter, _)| filter)).collect_vec());
    let (of_valid, of_mixed) = expected.split_at(valid.len());
    for (filter, expected) in valid.iter().zip_eq(of_valid) {
        let actual = answer(filter);
        if expected.is_none() || actual.as_ref().ok() != expected.as_ref() {
            differences.push(format!("{filter}: {actual:?}, and in PostgreSQL {expected:?}"));
        }
    }
    for ((filter, operands), expected) in mixed.iter().zip_eq(of_mixed) {
        let actual = answer(filter);
        let is_excused = match (&actual, expected) {
            (Ok(_), None) => only_kindred_accepts(filter, *operands),
            (Err(_), Some(_)) => only_postgres_accepts(filter, *operands),
            _ => false,
        };
        if actual.as_ref().ok() != expected.as_ref() && !is_excused {
            differences.push(format!("{filter}: {actual:?}, and in PostgreSQL {expected:?}"));
        }
    }
    differences.sort_by_key(String::len);
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.iter().take(50).join("\n"));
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

#[test]
fn an_error_does_not_repeat_a_users_attribute() {
    let kindred = Kindred::new();
    kindred.import("items", "id,price\na,5\n");
    kindred.import("users", "id,email,salary\nann,secret@example.com,98765\n");
    let server = kindred.serve();
    for filter in ["lower(user.email) > price", "coalesce(user.email, 'x') > price", "user.salary + 0", "user.email"] {
        let (_, message) = server.try_call("Recommend", json!({"user": "ann", "filter": filter})).unwrap_err();
        assert!(!message.contains("secret") && !message.contains("98765"), "{message}");
    }
}
