//! Similarity and the export of vectors, through the CLI.

use crate::harness::{Kindred, parse_csv};

#[test]
fn similar_things_are_found_and_exported_vectors_give_the_scores() {
    let kindred = Kindred::new();
    let tags = ["cats|pets", "cars|engines"];
    kindred.import(
        "items",
        format!("id,tags\n{}", (0..20).map(|n| format!("i{n},{}\n", tags[n % 2])).collect::<String>()),
    );
    let events =
        (0..60).flat_map(|user| (0..5).map(move |n| format!("u{user},i{}\n", (user + 2 * n * (1 + user / 20)) % 20)));
    kindred.import("events", format!("user,item\n{}", events.collect::<String>()));
    kindred.run(&["train", "vectors", "--algorithm", "hybrid", "--set", "factors=8"]);
    kindred.run(&["train", "weights", "--algorithm", "ease"]);
    let found = |words: &[&str]| -> Vec<String> {
        parse_csv(&kindred.run(&[&["similar", "-k", "3", "--model"], words].concat()))
            .into_iter()
            .map(|row| row["id"].clone())
            .collect()
    };
    let are_odd = |ids: Vec<String>| {
        ids.len() == 3 && ids.iter().all(|id| id[1..].parse::<u32>().unwrap() % 2 == 1 && id != "i1")
    };
    assert!(are_odd(found(&["vectors", "item:i1"])) && are_odd(found(&["weights", "item:i1"])));
    assert!(are_odd(found(&["vectors", "item:i1", "--find", "users"])) && are_odd(found(&["vectors", "user:u3"])));
    assert_eq!(found(&["vectors", "feature:item.tags=cats"])[0], "item.tags=pets");
    assert_eq!(found(&["vectors", "item:i1", "--filter", "id = 'i4'"]), ["i4"]);
    assert!(kindred.refusal(&["similar", "--model", "weights", "user:u1"]).contains("no vectors"));
    assert!(kindred.refusal(&["similar", "--model", "vectors", "item:nope"]).contains("no item \"nope\""));

    let vector = |kind, id: &str| {
        let mut row = parse_csv(&kindred.run(&["vectors", kind, "--model", "vectors"]))
            .into_iter()
            .find(|row| row["id"] == id)
            .unwrap();
        row.remove("id");
        row.into_values().map(|value| value.parse::<f64>().unwrap())
    };
    let best = &kindred.answer(&["recommend", "--model", "vectors"], "query,user\nq,u7\n")[0];
    let product: f64 = vector("users", "u7").zip(vector("items", &best["item"])).map(|(a, b)| a * b).sum();
    assert!((product - best["score"].parse::<f64>().unwrap()).abs() < 1e-4);
}
