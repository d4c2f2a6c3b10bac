//! Baskets, segments and supplied vectors, through the command line and a server.

use serde_json::json;
use tonic::Code;

use crate::harness::{Kindred, ids, parse_csv};

/// Even households buy pasta with sauce, and odd ones tea with lemon.
fn shop() -> Kindred {
    let kindred = Kindred::new();
    let basket = |n: usize| {
        let pair = if n.is_multiple_of(2) { ["pasta", "sauce"] } else { ["tea", "lemon"] };
        let items = [pair[0].into(), pair[1].into(), format!("odd{}", n * 7 % 23)];
        items.map(|item: String| format!("=u{},{item},b{n}\n", n % 60)).concat()
    };
    kindred.import("events", format!("user,item,group\n{}", (0..300).map(basket).collect::<String>()));
    kindred.import("items", "id,name\npasta,<script>long</script> pasta\nsauce,red sauce\n");
    kindred.import("users", "id,age\n=u0,30\n");
    kindred
}

#[test]
fn a_cart_gets_complements_and_bundles() {
    let kindred = shop();
    kindred.run(&["train", "with", "--algorithm", "complements", "--set", "min_lift=1.5"]);
    assert_eq!(parse_csv(&kindred.run(&["recommend", "--cart", "pasta|odd1"]))[0]["item"], "sauce");
    assert!(kindred.run(&["bundles", "--item", "sauce"]).contains("sauce red sauce"));
    let bundles = kindred.serve().call("ListBundles", json!({"filter": "id <> 'pasta'"}));
    assert_eq!(
        (ids(&bundles["bundles"][0]["items"]), &bundles["bundles"][0]["baskets"]),
        (vec!["tea".into(), "lemon".into()], &json!(150))
    );
    let refusal = kindred.refusal(&["train", "x", "--algorithm", "repeat", "--set", "list=seasonal"]);
    assert!(refusal.contains("`time`"), "{refusal}");
}

#[test]
fn segments_are_drawn_listed_saved_and_recommended_by() {
    let kindred = shop();
    let found = kindred.json(&[
        "segments",
        "--count",
        "2",
        "--save-as",
        "segment",
        "--members",
        "members.csv",
        "--heat-maps",
        "maps",
    ]);
    assert_eq!([&found["segments"][0]["size"], &found["segments"][1]["size"]], [30, 30]);
    let read = |name| std::fs::read_to_string(kindred.folder().join(name)).unwrap();
    let members = parse_csv(&read("members.csv"));
    assert!(members[0]["id"] == "'=u0" && members[0]["segment"] != members[1]["segment"] && members.len() == 60);
    assert!(read("maps/items.svg").contains("&lt;script&gt;") && read("maps/members.svg").contains("segment-2 (30)"));

    kindred.run(&["train", "by-segment", "--algorithm", "segment"]);
    let server = kindred.serve();
    assert_eq!(server.recommended(json!({"user": "=u1", "k": 2})), ["tea", "lemon"]);
    let newcomer = json!({"user_attributes": {"segment": members[0]["segment"]}, "k": 2});
    assert_eq!(server.recommended(newcomer), ["pasta", "sauce"]);
    server.call("FindSegments", json!({"parts": {"count": 1}, "save_as": "Segment"}));
    server.refuses("FindSegments", json!({"save_as": "age"}), Code::InvalidArgument, "already have `age`");
    server.refuses("FindSegments", json!({"parts": {"model": "by-segment"}}), Code::FailedPrecondition, "no vectors");
    server.refuses("FindSegments", json!({"topics": {"language": "xx"}}), Code::InvalidArgument, "language");
}

#[test]
fn vectors_arrive_in_a_file_or_a_call_and_survive_a_restart() {
    let kindred = Kindred::new();
    let vector =
        |n: usize| (0..8).map(|axis| if axis == n % 3 { 0.91 } else { 0.01 * (n + 1) as f64 }).collect::<Vec<_>>();
    let rows: String = (0..9).map(|n| format!("i{n},\"{:?}\",7.5|8|8.5\n", vector(n))).collect();
    kindred.import("items", format!("id,embedding,sizes\n{rows}"));
    kindred.run(&["train", "alike", "--algorithm", "content"]);
    kindred.serve().call("UpsertItems", json!({"items": [{"id": "new", "attributes": {"embedding": vector(1)}}]}));
    let request = json!({"history": ["i1"], "k": 1, "return_attributes": ["embedding"]});
    let best = &kindred.serve().call("Recommend", request)["items"][0];
    assert_eq!((&best["id"], &best["attributes"]["embedding"]), (&json!("new"), &json!(vector(1))));
    assert!(kindred.refusal(&["recommend", "--filter", "embedding > 1"]).contains("is a vector"));
    assert_eq!(parse_csv(&kindred.run(&["recommend", "--filter", "'8' = ANY(sizes)"])).len(), 9);
}
