//! What the README promises.

use crate::harness::Kindred;

#[test]
fn the_demo_runs_and_its_advice_works() {
    let kindred = Kindred::new();
    let tour = kindred.run(&["demo"]);
    for part in ["synthetic", "medium-scope, medium-budget photography", "kept for this job", "Saturday", "ndcg", "mae"]
    {
        assert!(tour.contains(part), "{part} is not in\n{tour}");
    }
    let advice = tour.lines().find_map(|line| line.trim().strip_prefix("kindred recommend ")).unwrap();
    assert_eq!(kindred.run(&[vec!["recommend"], advice.split(' ').collect()].concat()).lines().count(), 11);
}

#[test]
fn the_readme_lists_every_algorithm_as_the_registry_does() {
    let readme = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../README.md")).unwrap();
    for algorithm in Kindred::new().json(&["algorithms"])["algorithms"].as_array().unwrap() {
        let row = format!("| `{}` | {} |", algorithm["name"].as_str().unwrap(), algorithm["summary"].as_str().unwrap());
        assert!(readme.contains(&row), "the README lacks {row}");
    }
}
