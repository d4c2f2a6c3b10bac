//! `content`: text, supplied vectors and crowded regions.

use kindred_feature_store::{Query, Value};
use kindred_models::registry::find;
use serde_json::json;

use crate::planted::{Planted, noise, record};

fn like(data: &Planted, id: &str) -> Query {
    Query { history: data.items(&[id]), ..Query::default() }
}

#[test]
fn supplied_vectors_are_compared_and_followed_as_they_change() {
    // Every vector has a large part in common, as those of real text models do.
    let vector = |n: usize| {
        Value::vector(
            (0..12).map(|axis| 3.0 + f64::from(u8::from(axis == n % 4)) + (noise(12 * n + axis) % 100) as f64 / 999.0),
        )
    };
    let data = Planted::of([]);
    data.describe_items((0..40).map(|n| (format!("i{n}"), record("embedding", vector(n)))));
    let model = data.fit(find("content").unwrap(), json!({}));
    let alike = |id| {
        data.list(&model, &like(&data, id), 9).iter().map(|id| id[1..].parse::<usize>().unwrap()).collect::<Vec<_>>()
    };
    assert!(alike("i1").iter().all(|n| n % 4 == 1));
    data.describe_items([
        ("i1".into(), record("embedding", vector(2))),
        ("i43".into(), record("embedding", vector(3))),
    ]);
    assert!(alike("i1").iter().all(|n| n % 4 == 2) && !alike("i5").contains(&1));
    assert!(data.list(&model, &like(&data, "i3"), 10).contains(&"i43".into()));

    data.describe_items([("short".into(), record("embedding", Value::vector([1.0, 2.0])))]);
    let refusal = data.try_fit(find("content").unwrap(), json!({})).map(drop).unwrap_err();
    assert!(refusal.to_string().contains("2 for item \"short\""), "{refusal}");
}

#[test]
fn an_item_in_a_crowd_gives_way_to_one_that_matches_as_well() {
    let data = Planted::of([]);
    let tagged = |id: String, tags| (id, record("tags", Value::split(tags)));
    data.describe_items((0..30).map(|n| tagged(format!("crowd{n}"), "common")));
    data.describe_items(
        [("crowded", "shared|common"), ("lonely", "shared|rare"), ("other", "rare"), ("seed", "shared")]
            .map(|(id, tags)| tagged(id.into(), tags)),
    );
    for (density, first) in [(0.0, "crowded"), (1.0, "lonely")] {
        let model = data.fit(find("content").unwrap(), json!({"density": density}));
        assert_eq!(data.list(&model, &like(&data, "seed"), 1), [first]);
    }
}
