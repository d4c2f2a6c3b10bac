//! `evaluate` and `check`, through the command line and a server.

use serde_json::json;
use tonic::Code;

use crate::harness::marketplace;

#[test]
fn evaluation_stands_beside_baselines_and_matches_the_lists() {
    let (kindred, _) = marketplace(60, 1_000);
    kindred.run(&["train", "m"]);
    let split = kindred.json(&["evaluate", "--slice", "context.work", "--weight", "context.work=video:1e9"]);
    let names: Vec<_> = split["results"].as_array().unwrap().iter().map(|result| &result["name"]).collect();
    assert_eq!(names, ["m", "popular", "random"]);
    assert!(split["metrics"]["ndcg"].as_f64() > split["results"][1]["metrics"]["ndcg"].as_f64().map(|ndcg| 1.5 * ndcg));
    let slice = |value: &str| {
        split["slices"].as_array().unwrap().iter().find(|slice| slice["value"] == value).unwrap()["scores"][0]
            .as_f64()
            .unwrap()
    };
    assert!((slice("video") - slice("(weighted)")).abs() < 1e-6 && slice("video") != slice("design"));

    let listed = kindred.answer(&["recommend", "-k", "5"], "query,work\na,video\nb,design\nunjudged,video\n");
    kindred.write("truth.csv", format!("query,item\na,{}\na,nobody\nb,nobody\n", listed[1]["item"]));
    let judged =
        kindred.json(&["evaluate", "--model", "m", "-k", "5", "--queries", "queries.csv", "--truth", "truth.csv"]);
    let second = 1.0 / 3f64.log2();
    assert_eq!(
        ["ndcg", "recall", "mrr"].map(|name| &judged["metrics"][name]),
        [second / (1.0 + second) / 2.0, 0.25, 0.25]
    );
    assert_eq!([&judged["queries"], &judged["skipped"]], [2, 1]);
}

#[test]
fn pages_stand_alone_and_keep_users_text_as_text() {
    let kindred = crate::harness::Kindred::new();
    let rows: String =
        (0..900).map(|n| format!("u{},<img src=x>{}\n", n % 60, n % 60 % 3 + 3 * (n * n % 17))).collect();
    kindred.import("events", format!("user,item\n{rows}"));
    kindred.import("users", "id,tier\nu1,<script>alert(1)</script>\n");
    let words = [
        "evaluate",
        "--algorithm",
        "knn",
        "--against",
        "als",
        "--slice",
        "user.tier",
        "--html",
        "report.html",
        "--blind-sheet",
        "sheet.html",
    ];
    assert!(kindred.run(&words).contains("Split random"));
    let [report, sheet] =
        ["report.html", "sheet.html"].map(|name| std::fs::read_to_string(kindred.folder().join(name)).unwrap());
    assert!(
        report.contains("<svg")
            && report.contains("&lt;script&gt;")
            && !report.contains("<script")
            && !report.contains("http")
    );
    assert!(sheet.contains("&lt;img") && !sheet.contains("<img") && !sheet.contains(">knn"));
    assert!(sheet.contains("value=\"0\"> Left") && sheet.contains("value=\"1\"> Left"));
    assert!(kindred.run(&["check", "--min-user-events", "99"]).contains("leave only 0 of 60 users"));
}

#[test]
fn a_bad_request_is_refused_with_its_field() {
    let (kindred, _) = marketplace(20, 100);
    let server = kindred.serve();
    for (mut request, place) in [
        (json!({"testShare": 1}), "test_share"),
        (json!({"against": ["m@x"]}), "against"),
        (json!({"slices": ["work"]}), "slices"),
        (json!({"weights": {"context.work=nothing": 2}}), "weights"),
        (json!({"propensity": "nothing"}), "propensity"),
        (json!({"filter": "id = user.id"}), "filter"),
        (json!({"cases": [{"predict": {}}]}), "cases[0].recommend"),
    ] {
        request["recipe"] = json!({"algorithm": "popular"});
        server.refuses("Evaluate", request, Code::InvalidArgument, place);
    }
}
