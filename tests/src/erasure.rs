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

#[test]
fn nothing_of_an_erased_user_or_item_is_left_in_the_folder() {
    let kindred = Kindred::new();
    shop(&kindred);
    let algorithms = [
        "als",
        "nmf",
        "svd",
        "knn",
        "hybrid",
        "fm",
        "item2vec",
        "session-knn",
        "repeat",
        "ease",
        "complements",
        "auto",
    ];
    let server = kindred.serve();
    for algorithm in algorithms {
        assert_eq!(server.train(algorithm, json!({"algorithm": algorithm}))["error"], "");
    }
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
    let found = || {
        kindred.run(&["backup", "data/copy"]);
        let files: Vec<_> = std::fs::read_dir(kindred.folder().join("data"))
            .unwrap()
            .map(|file| std::fs::read(file.unwrap().path()).unwrap())
            .collect();
        traces
            .iter()
            .filter(|trace| files.iter().any(|bytes| bytes.windows(trace.len()).any(|window| window == *trace)))
            .map(|trace| trace.escape_ascii().to_string())
            .collect::<Vec<_>>()
    };
    std::fs::create_dir_all(kindred.folder().join("data")).unwrap();
    assert_eq!(found().len(), traces.len());
    let others = || server.recommended(json!({"model": "als", "user": "u35", "exclude": ["zelda-item"]}));
    let before = others();

    let erased = server.call("Erase", json!({"users": ["zelda-user", "nobody"], "items": ["zelda-item"]}));
    assert_eq!(erased, json!({"users": 2, "items": 1, "events": 61}));
    assert_eq!((found(), others(), kindred.events()), (vec![], before, 3_000));
    server.refuses("GetUser", json!({"id": "zelda-user"}), Code::NotFound, "zelda-user");
    for algorithm in algorithms {
        let listed = server.recommended(json!({"model": algorithm, "user": "u1", "k": 100, "allowSeen": true}));
        assert!(listed.iter().all(|id| id.starts_with('i')), "{algorithm}: {listed:?}");
    }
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
