//! Several objectives, on a feed whose chances are known.

use std::sync::LazyLock;

use itertools::Itertools;
use kindred_feature_store::records::{Edit, EntityRecord, EventRecord};
use kindred_feature_store::{Query, Side, Value};
use kindred_models::registry::find;
use kindred_models::worth;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::planted::{Planted, event, record, scorer};

/// The chances of a like and of a play, and a play's seconds. Even items are jokes, and odd ones are films.
fn truth(item: usize) -> (f64, f64, f64) {
    if item.is_multiple_of(2) { (0.3, 0.1, 10.0) } else { (0.05, 0.4, 100.0) }
}

pub static FEED: LazyLock<Planted> = LazyLock::new(|| {
    let (mut random, mut events) = (Xoshiro256PlusPlus::seed_from_u64(0), Vec::new());
    for request in 0..3_000 {
        let first = random.random_range(0..40);
        for item in (first..first + 5).map(|item| item % 40) {
            let (like, play, seconds) = truth(item);
            let happened = [("shown", None, 1.0), ("like", None, like), ("play", Some(seconds), play)]
                .into_iter()
                .filter(|(.., chance)| random.random_bool(*chance));
            let user = format!("u{}", request % 200);
            events.extend(happened.map(|(kind, value, _)| EventRecord {
                kind: Some(kind.into()),
                group: Some(format!("r{request}")),
                ..event(&user, &format!("i{item}"), value)
            }));
        }
    }
    let feed = Planted::of(events);
    feed.describe_items(
        (0..40).map(|item| (format!("i{item}"), record("followers", Value::Number((item % 2 * 1_000) as f64)))),
    );
    feed
});

#[test]
fn predictions_are_calibrated_and_values_change_the_order_without_retraining() {
    let model = FEED.fit(find("outcomes").unwrap(), json!({}));
    let asking = |name: &str| Query { values: [(name.into(), 1.0)].into(), ..Query::default() };
    for parity in 0..2 {
        let items = (parity..40).step_by(2).map(|item| FEED.items(&[&format!("i{item}")])[0].into()).collect_vec();
        let sum = |name, user: usize| {
            scorer(&model)
                .score(&FEED.snapshot(), &Query { user: FEED.asker(&format!("u{user}")).user, ..asking(name) }, &items)
                .unwrap()
                .iter()
                .sum::<f32>()
        };
        let mean = |name| f64::from((0..50).map(|user| sum(name, user)).sum::<f32>()) / 1_000.0;
        let (like, play, seconds) = truth(parity);
        let (means, truths) = (["like", "play", "play.value"].map(mean), [like, play, play * seconds]);
        assert!(means.iter().zip(truths).all(|(mean, truth)| (mean / truth - 1.0).abs() < 0.25), "{means:?}");
    }
    let films = |name| {
        FEED.list(&model, &asking(name), 10).iter().filter(|id| id[1..].parse::<usize>().unwrap() % 2 == 1).count()
    };
    assert_eq!([films("like"), films("play.value")], [0, 10]);
}

#[test]
fn an_excluded_field_is_read_by_nothing() {
    let reads = |name, settings| {
        FEED.fit(find(name).unwrap(), settings)
            .features()
            .unwrap()
            .plan()
            .features
            .iter()
            .any(|feature| feature.name.contains("followers"))
    };
    for name in ["outcomes", "ranker"] {
        assert!(
            reads(name, json!({"iterations": 2}))
                && !reads(name, json!({"iterations": 2, "exclude": ["item.Followers"]}))
        );
        assert!(
            FEED.try_fit(find(name).unwrap(), json!({"exclude": ["item.folowers"]}))
                .map(drop)
                .unwrap_err()
                .to_string()
                .contains("settings.exclude")
        );
    }
}

#[test]
fn a_regression_on_a_kpi_recovers_what_outcomes_are_worth() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let counts = (0..300).map(|_| [random.random_range(0..9), random.random_range(0..4)]).collect_vec();
    let of_user = |(user, counts): (usize, &[usize; 2])| {
        let kinds = std::iter::repeat_n("like", counts[0]).chain(std::iter::repeat_n("comment", counts[1]));
        kinds.map(move |kind| EventRecord { kind: Some(kind.into()), ..event(&format!("u{user}"), "i", None) })
    };
    let data = Planted::of(counts.iter().enumerate().flat_map(of_user));
    let mut kpi = |[likes, comments]: [usize; 2]| {
        record("days", Value::Number(3.0 + 0.5 * likes as f64 + 4.0 * comments as f64 + random.random_range(-2.0..2.0)))
    };
    let users = counts.iter().enumerate().map(|(user, counts)| EntityRecord {
        id: format!("u{user}"),
        time: None,
        attributes: kpi(*counts),
    });
    data.dataset.edit_entities(Side::User, Edit::Upsert, users.collect()).unwrap();
    let (values, users) = worth::suggest(&data.training(), "days").unwrap();
    assert_eq!((values.len(), users), (2, 300));
    for (name, value) in values {
        assert!(
            (value.low..value.high).contains(if name == "like" { &0.5 } else { &4.0 }) && value.high - value.low < 0.3,
            "{name}: {value:?}"
        );
    }
}
