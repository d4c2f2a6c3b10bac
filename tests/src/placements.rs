//! Placements, their policies, and freshness.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tonic::Code;

use crate::harness::{Kindred, Server, ids, parse_csv};

/// Item `iN` is the Nth most popular of 120, from 0. The first 60 are of kind a, and then 30 each of b and c.
fn shop() -> (Kindred, Server) {
    let kindred = Kindred::new();
    let events: String =
        (0..120).flat_map(|item| (0..130 - item).map(move |user| format!("u{user},i{item},2026-01-01\n"))).collect();
    kindred.import("events", format!("user,item,time\n{events}"));
    let item = |n: usize| format!("i{n},{},{},{}\n", ["a", "a", "b", "c"][n / 30], n % 2, u8::from(n == 0));
    kindred.import("items", format!("id,kind,vendor,toxicity\n{}", (0..120).map(item).collect::<String>()));
    kindred.run(&["train", "top", "--algorithm", "popular"]);
    kindred.run(&["train", "again", "--algorithm", "repeat", "--set", "order=frequency"]);
    let server = kindred.serve();
    (kindred, server)
}

fn set(server: &Server, mut placement: Value) {
    placement["name"] = json!("home");
    if placement["sources"].is_null() {
        placement["sources"] = json!([{"model": "top"}]);
    }
    server.call("SetPlacement", json!({"placement": placement}));
}

fn numbers(server: &Server, mut request: Value) -> Vec<usize> {
    request["placement"] = json!("home");
    server.recommended(request).iter().map(|id| id[1..].parse().unwrap()).collect()
}

#[test]
fn boosts_pins_caps_and_diversity_shape_a_list() {
    let (_kindred, server) = shop();
    for (policy, expected) in [
        (json!({}), vec![0, 1, 2, 3]),
        (json!({"boosts": [{"attribute": "toxicity", "amount": -2}]}), vec![1, 2, 3, 4]),
        (json!({"boosts": [{"condition": "id = 'i119'", "amount": 2}]}), vec![119, 0, 1, 2]),
        (
            json!({"pins": [{"item": "i2", "position": 1}, {"item": "i77", "position": 3}, {"item": "i9", "position": 50}]}),
            vec![2, 0, 77, 1],
        ),
        (json!({"caps": [{"attribute": "kind", "most": 2}]}), vec![0, 1, 60, 61]),
        (json!({"caps": [{"attribute": "kind", "most": 1}]}), vec![0, 60, 90]),
        (json!({"caps": [{"attribute": "kind", "most": 1}], "pins": [{"item": "i5", "position": 4}]}), vec![60, 90, 5]),
        (
            json!({"diversity": 2, "alike_by": ["toxicity"], "boosts": [{"attribute": "toxicity", "amount": -1}]}),
            vec![1, 0, 2, 3],
        ),
    ] {
        set(&server, json!({"k": 4, "policy": policy}));
        assert_eq!(numbers(&server, json!({})), expected, "{policy}");
    }
    set(&server, json!({"filter": "vendor = 1", "policy": {"pins": [{"item": "i2", "position": 1}]}}));
    assert_eq!(numbers(&server, json!({"filter": "kind = 'c'", "k": 3})), [91, 93, 95]);
}

#[test]
fn a_pinned_item_waits_for_its_page() {
    let (_kindred, server) = shop();
    let pins = json!([{"item": "i0", "position": 15}]);
    for exploration in [json!(null), json!({"share": 1, "enough": 1_000})] {
        set(
            &server,
            json!({"k": 10, "filter": "kind = 'b' OR id = 'i0'", "policy": {"pins": pins, "exploration": exploration}}),
        );
        let first = server.call("Recommend", json!({"placement": "home"}));
        let second = numbers(&server, json!({"page_token": first["nextPageToken"]}));
        assert!(ids(&first["items"]).len() == 10 && !ids(&first["items"]).contains(&"i0".into()), "{first}");
        assert_eq!((second.len(), second[4]), (10, 0));
    }
    // With too few items to reach its place, it is the last of them.
    assert_eq!(numbers(&server, json!({"filter": "id IN ('i0', 'i60')"})), [60, 0]);
    set(&server, json!({"k": 10, "policy": {"pins": pins, "caps": [{"attribute": "kind", "most": 1}]}}));
    assert_eq!(numbers(&server, json!({})), [1, 60, 90]);
}

#[test]
fn exploration_gives_true_propensities_under_filters_and_caps_and_sees_new_items_at_once() {
    // Large enough that the index of new items is kept between requests. Shelf 0 is small, and so is vendor 0.
    const ITEMS: usize = 20_000;
    let kindred = Kindred::new();
    let shelf = |n: usize| usize::from(n >= 100);
    let vendor = |n: usize| if n % 1_000 < 3 { 0 } else { 1 + n % 4 };
    let item = |n: usize| format!("i{n},s{},v{},{n}\n", shelf(n), vendor(n));
    kindred.import("items", format!("id,shelf,vendor,rank\n{}", (0..ITEMS).map(item).collect::<String>()));
    let server = kindred.serve();
    let policy =
        json!({"caps": [{"attribute": "vendor", "most": 1}], "exploration": {"share": 1, "category": "shelf"}});
    server.call("SetPlacement", json!({"placement": {"name": "home", "k": 4, "policy": policy}}));
    let list = |filter: &str| server.call("Recommend", json!({"placement": "home", "filter": filter}))["items"].clone();
    for range in [0..ITEMS, 0..12, 90..110, 995..1_005, 5_000..ITEMS].into_iter().cycle().take(50) {
        let items = list(&format!("rank >= {} AND rank < {}", range.start, range.end));
        let mut open: Vec<_> = range.collect();
        assert_eq!(ids(&items).len(), 4);
        for (id, item) in ids(&items).iter().zip(items.as_array().unwrap()) {
            let chosen: usize = id[1..].parse().unwrap();
            let rivals = open.iter().filter(|other| shelf(**other) == shelf(chosen)).count();
            assert!(open.contains(&chosen), "{items}");
            assert!((item["propensity"].as_f64().unwrap() * rivals as f64 - 1.0).abs() < 1e-4, "{rivals}: {items}");
            open.retain(|other| vendor(*other) != vendor(chosen));
        }
    }
    let put = |shelf: &str| json!({"items": [{"id": "late", "attributes": {"shelf": shelf, "vendor": "v1"}}]});
    for (shelf, propensity) in [("s1", 0.5), ("s0", 1.0), ("s1", 0.5)] {
        server.call("UpsertItems", put(shelf));
        assert_eq!(list("id IN ('i104', 'late')")[0]["propensity"], propensity);
    }
}

#[test]
fn a_list_has_as_many_distinct_items_as_are_eligible_under_any_policy() {
    let (_kindred, server) = shop();
    let policy = json!({
        "boosts": [{"condition": "kind = 'a'", "amount": 5}], "pins": [{"item": "i118", "position": 2}], "diversity": 1,
        "unexpectedness": 1, "fatigue": {"penalty": 1}, "exploration": {"share": 0.5, "enough": 40},
    });
    set(
        &server,
        json!({"sources": [{"model": "top", "filter": "vendor = 0"}, {"model": "again", "weight": 2}], "policy": policy}),
    );
    for (round, k) in (0..30).flat_map(|round| [1, 7, 30, 200].map(|k| (round, k))) {
        let listed = numbers(&server, json!({"user": format!("u{}", 100 + round), "filter": "kind = 'c'", "k": k}));
        assert!(
            listed.len() == k.min(30)
                && listed.iter().filter(|n| **n >= 90).collect::<BTreeSet<_>>().len() == listed.len(),
            "{listed:?}"
        );
    }
}

#[test]
fn fallbacks_fill_only_where_they_should_and_are_marked() {
    let (_kindred, server) = shop();
    let origins = || {
        let reply = server.call("Recommend", json!({"placement": "home", "user": "u128", "k": 3}));
        reply["items"].as_array().unwrap().iter().map(|item| item["origin"] == "ORIGIN_FALLBACK").collect::<Vec<_>>()
    };
    set(&server, json!({"sources": [{"model": "again"}]}));
    assert_eq!(origins(), [false, false]);
    set(&server, json!({"sources": [{"model": "again"}], "fallbacks": ["popular"]}));
    assert_eq!(origins(), [false, false, true]);
    server.call("DeleteModel", json!({"model": "again"}));
    assert_eq!(origins(), [true; 3]);
    server.call("UpsertItems", json!({"items": [{"id": "i2", "attributes": {"hidden": true}}], "patch": true}));
    server.call("DeleteItems", json!({"ids": ["i0"]}));
    assert_eq!(numbers(&server, json!({"k": 2})), [1, 3]);
    assert_eq!(server.recommended(json!({"model": "top", "k": 2})), ["i1", "i3"]);
    server.call("UpsertItems", json!({"items": [{"id": "i2", "attributes": {"hidden": false}}], "patch": true}));
    assert_eq!(numbers(&server, json!({"k": 2})), [1, 2]);
}

#[test]
fn ignored_items_tire_on_every_server_until_they_are_chosen() {
    let (kindred, server) = shop();
    set(&server, json!({"k": 1, "allow_seen": true, "policy": {"fatigue": {"after": 1, "penalty": 1}}}));
    let first = |server: &Server, dry_run: bool| numbers(server, json!({"user": "ann", "dry_run": dry_run}))[0];
    assert_eq!([true, true, false, false, false].map(|dry_run| first(&server, dry_run)), [0, 0, 0, 0, 1]);
    let logged = server.call("ListImpressions", json!({}))["impressions"].clone();
    assert_eq!(
        (logged.as_array().unwrap().len(), &logged[2]["item"], &logged[2]["position"], &logged[2]["model"]),
        (3, &json!("i1"), &json!(1), &json!("top"))
    );
    assert_eq!((first(&kindred.serve(), true), numbers(&server, json!({"user": "bob"}))[0]), (1, 0));
    server.call("RecordEvents", json!({"events": [{"user": "ann", "item": "i0"}]}));
    assert!(numbers(&server, json!({"user": "ann", "k": 2})).contains(&0));

    set(&server, json!({"retention": "1us"}));
    numbers(&server, json!({}));
    server.call("ListImpressions", json!({}));
    let stored: u32 = kindred
        .database()
        .query_row("SELECT count(DISTINCT request_id) FROM impression_log", [], |row| row.get(0))
        .unwrap();
    assert_eq!(stored, 5);
}

#[test]
fn one_episode_brings_the_next_and_a_binge_brings_a_change() {
    let (_kindred, server) = shop();
    set(
        &server,
        json!({"k": 1, "filter": "id IN ('i59', 'i60')", "policy": {"unexpectedness": 3, "alike_by": ["kind"]}}),
    );
    let after = |history: &[&str]| numbers(&server, json!({"history": history}))[0];
    assert_eq!([after(&["i61"]), after(&["i61", "i62", "i63", "i64", "i65", "i66"])], [60, 59]);
    assert_eq!([after(&["i1"]), after(&["i1", "i2", "i3", "i4", "i5", "i6"])], [59, 60]);
    // Two of a kind are enough for someone who otherwise never repeats one.
    let restless = ["i1", "i61", "i91"].repeat(6);
    assert_eq!([after(&["i1", "i2", "i3"][1..]), after(&[&restless[..], &["i2", "i3", "i4"]].concat())], [59, 60]);
}

#[test]
fn pages_never_repeat_across_events_models_and_servers() {
    let (kindred, server) = shop();
    let (other, mut seen, mut token) = (kindred.serve(), Vec::new(), json!(""));
    for page in 0.. {
        let reply =
            [&server, &other][page % 2].call("Recommend", json!({"model": "top", "k": 25, "page_token": token}));
        seen.extend(ids(&reply["items"]));
        token = reply["next_page_token"].as_str().or(reply["nextPageToken"].as_str()).unwrap_or_default().into();
        if token == "" {
            break;
        }
        server.call("DeleteItems", json!({"ids": ["i119"]}));
        server.train("top", json!({"algorithm": "random", "settings": {"seed": page}}));
        other.call("RecordEvents", json!({"events": [{"user": "u1", "item": "i100"}]}));
    }
    assert!(seen.len() == 119 && seen.iter().collect::<BTreeSet<_>>().len() == 119 && !seen.contains(&"i119".into()));
    server.refuses(
        "Recommend",
        json!({"model": "top", "page_token": "AAAAAAAAAAA"}),
        Code::InvalidArgument,
        "page_token",
    );
}

#[test]
fn a_refund_retracts_its_purchase_in_any_order_and_a_guest_is_merged() {
    let (kindred, server) = shop();
    let event = |id: &str, kind: &str, item: &str, day: u8| json!({"id": id, "type": kind, "user": "guest", "item": item, "time": format!("2026-02-0{day}T00:00:00Z")});
    let had = |server: &Server, user: &str| {
        crate::harness::sorted(server.recommended(json!({"model": "again", "user": user})))
    };
    for event in [
        event("1", "purchase", "i1", 1),
        event("2", "refund", "i2", 3),
        event("3", "purchase", "i2", 2),
        event("4", "purchase", "i3", 1),
        event("5", "Refund", "i3", 2),
    ] {
        server.call("RecordEvents", json!({"events": [event]}));
    }
    assert_eq!([had(&server, "guest"), had(&kindred.serve(), "guest")], [["i1"]; 2]);
    server.call("DeleteEvents", json!({"selectors": [{"id": "5"}]}));
    assert_eq!(had(&server, "guest"), ["i1", "i3"]);

    server.call(
        "RecordEvents",
        json!({"events": [{"group": "visit", "item": "i7"}, {"group": "visit", "user": "bob", "item": "i8"}]}),
    );
    assert_eq!(server.call("MergeGuest", json!({"guest_user": "guest", "user": "ann"}))["events"], 4);
    assert_eq!(kindred.json(&["merge", "visit", "ann", "--group", "--server", &server.address])["events"], 1);
    assert!(had(&server, "ann") == ["i1", "i3", "i7"] && had(&server, "guest").is_empty());
    assert_eq!(server.call("DeleteEvents", json!({"selectors": [{"user": "ann"}]}))["deleted"], 5);
}

#[test]
fn the_command_line_sets_a_placement_and_lists_for_everyone() {
    let (kindred, server) = shop();
    kindred.write("home.json", "\u{feff}{\"sources\": [{\"model\": \"top\"}], \"k\": 2, \"allowSeen\": false}");
    kindred.run(&["placement", "set", "home", "home.json"]);
    let rows = parse_csv(&kindred.run(&["recommend", "--placement", "home", "--all-users"]));
    let of =
        |user: &str| rows.iter().filter(|row| row["query"] == user).map(|row| row["item"].clone()).collect::<Vec<_>>();
    assert!(of("u129") == ["i1", "i2"] && of("u11") == ["i119"] && rows.len() == 2 * 118 + 1);
    assert_eq!(kindred.run(&["placement", "impressions"]).lines().count(), 1);
    kindred.write("home.json", "{\"polcy\": {}}");
    assert!(kindred.refusal(&["placement", "set", "home", "home.json"]).contains("polcy"));
    for (placement, place) in [
        (json!({"name": "x", "sources": [{"model": "nothing"}]}), "sources"),
        (json!({"name": "x", "filter": "colour = 1"}), "filter"),
        (json!({"name": "x", "policy": {"boosts": [{"attribute": "kind"}]}}), "must be a number"),
        (json!({"name": "x", "policy": {"exploration": {"share": 2}}}), "share"),
        (json!({"name": "x", "values": {"like": 1}}), "values"),
    ] {
        server.refuses("SetPlacement", json!({"placement": placement}), Code::InvalidArgument, place);
    }
    server.refuses("Recommend", json!({"placement": "away"}), Code::NotFound, "away");
}
