//! Erasing users and items.

use serde_json::json;
use tonic::Code;

use crate::harness::{Kindred, eventually};

const SECRETS: [&str; 8] = [
    "zelda-user",
    "zelda-guest",
    "zelda-basket",
    "zelda-event",
    "zelda@mail",
    "zelda-street",
    "zelda-item",
    "zelda-bio",
];

fn shop(kindred: &Kindred) {
    let row =
        |n: usize| format!("e{n},u{},i{},b{},2026-01-{:02},\n", n % 40, n * n % 31 + n % 3, n % 400, 1 + n % 400 / 20);
    let own = (0..30).map(|n| format!("zelda-event{n},zelda-user,i{n},zelda-basket{},2026-01-09,zelda@mail\nx{n},u{n},zelda-item,b{n},2026-01-02,\n", n / 5));
    let rows: String = (0..1_000).map(row).chain(own).chain((1_000..3_000).map(row)).collect();
    kindred.import("events", format!("id,user,item,group,time,note\n{rows},zelda-guest,i1,,2026-01-01,\n"));
    kindred.run(&["schema", "--set", "event.note=ignored"]);
    for street in ["zelda-street-1", "zelda-street-2"] {
        kindred.import("users", format!("id,street\nzelda-user,{street}\nzelda-guest,{street}b\n"));
    }
    kindred.import("items", "id,bio\nzelda-item,zelda-bio\n");
}

/// Those of the traces that some file of the data folder, or a backup, holds.
fn found(kindred: &Kindred, traces: &[Vec<u8>]) -> Vec<String> {
    std::fs::create_dir_all(kindred.folder().join("data")).unwrap();
    kindred.run(&["backup", "data/copy"]);
    let files = std::fs::read_dir(kindred.folder().join("data")).unwrap();
    let files: Vec<_> = files.map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    let is_held =
        |trace: &&Vec<u8>| files.iter().any(|bytes| bytes.windows(trace.len()).any(|window| window == *trace));
    traces.iter().filter(is_held).map(|trace| trace.escape_ascii().to_string()).collect()
}

#[test]
fn nothing_of_an_erased_user_or_item_is_left_in_the_folder() {
    let kindred = Kindred::new();
    shop(&kindred);
    let server = kindred.serve();
    assert_eq!(server.train("als", json!({"algorithm": "als"}))["error"], "");
    let pins = json!({"pins": [{"item": "zelda-item", "position": 1}]});
    server.call(
        "SetPlacement",
        json!({"placement": {"name": "home", "allowSeen": true, "sources": [{"model": "als"}], "policy": pins}}),
    );
    for user in ["zelda-user", "zelda-guest", "u1"] {
        assert_eq!(server.recommended(json!({"placement": "home", "user": user}))[0], "zelda-item");
    }
    server.call("MergeGuest", json!({"guestUser": "zelda-guest", "user": "zelda-user"}));
    let vector = |kind: &str, id: &str| -> Vec<u8> {
        let rows = kindred.run(&["vectors", kind, "--model", "als"]);
        let numbers = rows.lines().find_map(|row| row.strip_prefix(&format!("{id},"))).unwrap().split(',').take(4);
        numbers.flat_map(|number| number.parse::<f32>().unwrap().to_le_bytes()).collect()
    };
    let traces: Vec<_> = SECRETS.map(Vec::from).into_iter().chain([vector("items", "zelda-item")]).collect();
    let found = || found(&kindred, &traces);
    assert_eq!(found().len(), traces.len());
    let others = || server.recommended(json!({"model": "als", "user": "u35", "exclude": ["zelda-item"]}));
    let before = others();

    let erased = server.call("Erase", json!({"users": ["zelda-user", "nobody"], "items": ["zelda-item"]}));
    assert_eq!(erased, json!({"users": 2, "items": 1, "events": 61}));
    assert_eq!((found(), others(), kindred.events()), (vec![], before, 3_000));
    server.refuses("GetUser", json!({"id": "zelda-user"}), Code::NotFound, "zelda-user");
    assert_eq!(server.call("ListImpressions", json!({}))["impressions"].as_array().unwrap().len(), 9);
    server.call("RecordEvents", json!({"events": [{"user": "zelda-user", "item": "i1"}]}));
    assert_eq!(server.call("GetUser", json!({"id": "zelda-user"}))["user"]["attributes"], json!({}));
}

#[test]
fn a_users_vector_goes_too_and_a_running_server_sees_an_erasure_by_the_cli() {
    let kindred = Kindred::new();
    shop(&kindred);
    kindred.run(&["train", "m", "--algorithm", "als", "--set", "factors=8"]);
    let rows = kindred.run(&["vectors", "users"]);
    let numbers = rows.lines().find_map(|row| row.strip_prefix("zelda-user,")).unwrap().split(',');
    let vector: Vec<u8> = numbers.flat_map(|number| number.parse::<f32>().unwrap().to_le_bytes()).collect();
    let is_stored = || {
        kindred
            .database()
            .query_row("SELECT instr(data, ?) > 0 FROM model_chunks", [&vector], |row| row.get::<_, bool>(0))
            .unwrap()
    };
    let server = kindred.serve();
    let fallback = || server.call("Recommend", json!({"user": "zelda-user"}))["info"]["fallback"].clone();
    assert!(is_stored() && fallback() == "FALLBACK_UNSPECIFIED");
    kindred.run(&["erase", "--user", "zelda-user"]);
    assert!(!is_stored());
    eventually(|| fallback() == "FALLBACK_UNKNOWN_USER");
}

#[test]
fn events_that_were_edited_or_deleted_earlier_leave_nothing() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    let event = |id: &str, street: &str| json!({"id": id, "user": "ann", "item": "tea", "group": format!("{street}-visit"), "context": {"street": street}});
    let kept = json!({"user": "bob", "item": "tea", "context": {"street": "Shared"}});
    server.call("RecordEvents", json!({"events": [event("1", "Patched"), event("2", "Replaced"), event("3", "Deleted"), event("4", "Shared"), kept]}));
    server.call("UpsertEvents", json!({"patch": true, "events": [{"id": "1", "context": {"status": "sent"}}]}));
    server.call("UpsertEvents", json!({"events": [{"id": "2", "user": "ann", "item": "tea"}]}));
    server.call("DeleteEvents", json!({"selectors": [{"id": "3"}]}));
    let traces = ["Patched", "Replaced", "Deleted", "Shared-visit", "Shared"].map(Vec::from);
    assert_eq!(found(&kindred, &traces).len(), 5);
    server.call("Erase", json!({"users": ["ann"]}));
    assert_eq!(found(&kindred, &traces), ["Shared"]);
}

/// Two users and two items share each secret, so that it recurs enough for any model to keep it.
#[test]
fn no_algorithm_stores_or_serves_what_only_the_erased_had() {
    let kindred = Kindred::new();
    let user = |n: usize| if n < 2 { format!("gone-{n}") } else { format!("u{n}") };
    let item = |n: usize| if n < 2 { format!("gone-{n}") } else { format!("i{n}") };
    let event = |n: usize| {
        let (basket, kind) = (n / 5, ["purchase", "purchase", "shown"][n % 3]);
        let (who, what) = (basket % 30, (basket % 30 * 3 + n % 5 + basket / 30 % 3) % 24);
        let (store, price) =
            if who < 2 { ("secretstore", 90) } else { (["north", "south"][basket % 7 % 2], 20 + n % 9) };
        format!(
            "{},{},{kind},b{basket},{price},{store},2026-01-{:02}T10:00:00Z\n",
            user(who),
            item(what),
            1 + basket / 30
        )
    };
    kindred.import(
        "events",
        format!("user,item,type,group,value,store,time\n{}", String::from_iter((0..3_000).map(event))),
    );
    let segment = |n: usize| format!("{},{}\n", user(n), if n < 2 { "secretclub" } else { ["young", "old"][n % 2] });
    kindred.import("users", format!("id,segment\n{}", String::from_iter((0..30).map(segment))));
    let described = |n: usize| {
        let (kind, word) =
            if n < 2 { ("secretkind", "secretword") } else { (["tea", "cake", "jam"][n % 3], ["hot", "sweet"][n % 2]) };
        format!("{},{kind},a fine and very {word} thing to have\n", item(n))
    };
    kindred.import("items", format!("id,category,text\n{}", String::from_iter((0..24).map(described))));

    let server = kindred.serve();
    for algorithm in kindred_models::registry::all() {
        let target = if algorithm.capabilities.ranks { "" } else { "value" };
        let job = server.train(algorithm.name, json!({"algorithm": algorithm.name, "target": target}));
        assert_eq!(job["error"], "", "{}", algorithm.name);
    }
    assert_eq!(server.train("fm-values", json!({"algorithm": "fm", "target": "value"}))["error"], "");
    let categories = ["secretstore", "secretclub", "secretkind"];
    let hashed = categories.into_iter().chain(["user.segment=secretclub", "item.text=secretword"]);
    let hashes = hashed.map(|text| kindred_feature_store::Token::of(text).0.to_be_bytes().to_vec());
    let traces: Vec<_> = categories.into_iter().chain(["secretword", "gone-"]).map(Vec::from).chain(hashes).collect();
    assert_eq!(found(&kindred, &traces).len(), traces.len());

    server.call("Erase", json!({"users": ["gone-0", "gone-1"], "items": ["gone-0", "gone-1"]}));
    assert_eq!(found(&kindred, &traces), [""; 0]);
    for algorithm in kindred_models::registry::all().filter(|algorithm| algorithm.capabilities.ranks) {
        let listed = |user: &str| {
            server.recommended(
                json!({"model": algorithm.name, "user": user, "k": 100, "allowSeen": true, "requestId": "r"}),
            )
        };
        assert!(listed("u5").iter().all(|id| id.starts_with('i')), "{}", algorithm.name);
        assert!(algorithm.name == "random" || listed("gone-0") == listed("stranger"), "{}", algorithm.name);
    }
    let features = kindred.run(&["vectors", "features", "--model", "fm"]);
    assert!(features.contains("user.segment=young") && !features.contains("secret") && !features.contains("\n,"));
    assert!(
        server.call("Predict", json!({"model": "value", "user": "u5", "item": "i5"}))["value"].as_f64().unwrap() < 40.0
    );
}
