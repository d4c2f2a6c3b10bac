//! `repeat`, `complements` and `session-knn`, on shops with planted habits.

use std::sync::LazyLock;

use kindred_feature_store::records::EventRecord;
use kindred_feature_store::{Duration, Query, Time, Value};
use kindred_models::registry::find;
use serde_json::json;

use crate::planted::{Planted, event, noise, record, scorer};

/// Days after the start of 2021.
fn day(n: usize) -> Time {
    Time(1_609_459_200_000_000) + Duration(n as i64 * Duration::DAY.0)
}

fn basket(user: usize, on: usize, items: Vec<String>) -> impl Iterator<Item = EventRecord> {
    items.into_iter().map(move |item| EventRecord {
        time: Some(day(on)),
        group: Some(format!("{user}/{on}")),
        ..event(&format!("u{user}"), &item, None)
    })
}

/// For two years, each of 80 households shops weekly. It buys milk every week, coffee every fourth, a turkey in late
/// December, and odds and ends. A television brings a cable; cables are also bought alone. Pasta brings one of two
/// sauces and often cheese, and those who buy one cola often take the other.
pub static SHOP: LazyLock<Planted> = LazyLock::new(|| {
    let trip = |(user, week): (usize, usize)| {
        let chance = |salt: usize, one_in: usize| noise(salt + 20 * (week + 200 * user)).is_multiple_of(one_in);
        let sauce = if chance(0, 2) { "sauce-red" } else { "sauce-green" };
        let wanted: [(bool, &[&str]); 8] = [
            (true, &["milk"]),
            ((week + user) % 4 == 0, &["coffee"]),
            (week % 52 == 50, &["turkey"]),
            (chance(1, 60), &["tv", "cable"]),
            (chance(2, 15), &["cable"]),
            (chance(3, 10), &["pasta", sauce]),
            (chance(3, 10) && !chance(4, 4), &["cheese"]),
            (chance(5, 12), &["cola-a", "cola-b"]),
        ];
        let planted = wanted
            .into_iter()
            .filter(|(happens, _)| *happens)
            .flat_map(|(_, items)| items.iter().map(|item| item.to_string()).collect::<Vec<_>>());
        let odds = (0..3).map(|n| format!("odd{}", noise(n + 7 + 20 * (week + 200 * user)) % 60));
        basket(user, 7 * week, planted.chain(odds).collect())
    };
    let shop = Planted::of((0..104).flat_map(|week| (0..80).map(move |user| (user, week))).flat_map(trip));
    let ids: Vec<String> = shop.snapshot().items.ids.iter().map(|(_, id)| id.into()).collect();
    shop.describe_items(
        ids.into_iter().map(|id| (id.clone(), record("product_type", Value::text(id.split('-').next().unwrap())))),
    );
    shop
});

fn on(user: usize, n: usize) -> Query {
    Query { time: Some(day(n)), ..SHOP.asker(&format!("u{user}")) }
}

#[test]
fn an_item_is_listed_when_its_interval_has_passed() {
    let model = SHOP.fit(find("repeat").unwrap(), json!({}));
    for user in 0..20 {
        let top = SHOP.list(&model, &on(user, 7 * 104), 2);
        let is_due = (104 + user) % 4 == 0;
        assert!(top.contains(&"milk".into()) && top.contains(&"coffee".into()) == is_due, "u{user}: {top:?}");
    }
}

#[test]
fn with_too_little_to_learn_from_what_is_due_still_comes_first() {
    let items = |week: usize| {
        [(week.is_multiple_of(4), "due"), (week % 4 == 3, "fresh"), (true, "always")]
            .into_iter()
            .filter(|item| item.0)
            .map(|item| item.1.into())
            .collect()
    };
    let data = Planted::of((0..16).flat_map(|week| basket(0, 7 * week, items(week))));
    let model = data.fit(find("repeat").unwrap(), json!({}));
    assert_eq!(
        data.list(&model, &Query { time: Some(day(7 * 16)), ..data.asker("u0") }, 9),
        ["always", "due", "fresh"]
    );
}

#[test]
fn the_repeat_list_has_only_past_purchases_that_are_not_in_the_cart() {
    let snapshot = SHOP.snapshot();
    let bought = |user| {
        snapshot.own_events(&on(user, 0)).filter_map(|index| snapshot.history.get(index)?.item).collect::<Vec<_>>()
    };
    let lacks_tv = (0..80).find(|&user| !bought(user).contains(&SHOP.items(&["tv"])[0])).unwrap();
    for order in ["likelihood", "recency", "frequency"] {
        let model = SHOP.fit(find("repeat").unwrap(), json!({"order": order}));
        let list = SHOP.list(&model, &Query { cart: SHOP.items(&["milk"]), ..on(lacks_tv, 730) }, 1_000);
        assert!(
            list.len() > 50 && !list.iter().any(|item| ["tv", "milk", "turkey"].contains(&&**item)),
            "{order}: {list:?}"
        );
        assert!(SHOP.list(&model, &Query::default(), 5).is_empty());
        let in_progress = Query { group: snapshot.groups.find("0/721"), ..on(0, 721) };
        assert!(!SHOP.list(&model, &in_progress, 1_000).contains(&"milk".into()));
        let last: Vec<_> = snapshot
            .history
            .of_group(in_progress.group.unwrap())
            .filter_map(|index| snapshot.history.get(index)?.item)
            .collect();
        let top = SHOP.list(&model, &on(0, 728), 2);
        match order {
            "frequency" => assert_eq!(top, ["milk", "coffee"]),
            "recency" => assert!(top.iter().all(|id| last.contains(&SHOP.items(&[id])[0]))),
            _ => {}
        }
    }
}

#[test]
fn a_holiday_item_has_its_own_list_near_its_date() {
    let model = SHOP.fit(find("repeat").unwrap(), json!({"list": "seasonal"}));
    assert_eq!(SHOP.list(&model, &on(3, 730 + 335), 5), ["turkey"]);
    assert!(SHOP.list(&model, &on(3, 730 + 180), 5).is_empty());
}

#[test]
fn complements_have_a_direction_and_leave_out_substitutes_and_staples() {
    let model = SHOP.fit(find("complements").unwrap(), json!({}));
    let with = |cart: &[&str]| SHOP.list(&model, &Query { cart: SHOP.items(cart), ..Query::default() }, 10);
    assert_eq!(with(&["tv"]), ["cable"]);
    assert!(with(&["cable"]).is_empty() && with(&["cola-a"]).is_empty() && with(&["milk"]).is_empty());
    assert_eq!(with(&["pasta", "sauce-red"]), ["cheese"]);
    assert!(with(&["pasta"]).iter().any(|item| item.starts_with("sauce")));
    let mut meal = SHOP.items(&["pasta", "sauce-red", "cheese"]);
    meal.sort();
    assert!(scorer(&model).bundles().unwrap().iter().any(|bundle| bundle.items == meal && bundle.lift > 10.0));
}

#[test]
fn a_session_is_continued_from_its_history_or_its_live_events() {
    let click = |session: usize, item: usize| EventRecord {
        user: None,
        group: Some(format!("s{session}")),
        ..event("", &format!("i{item}"), None)
    };
    let data =
        Planted::of((0..400).flat_map(|session| (0..3).map(move |step| click(session, session % 20 * 3 + step))));
    let models =
        ["vsknn", "stan", "vstan"].map(|variant| data.fit(find("session-knn").unwrap(), json!({"variant": variant})));
    data.dataset.record_events([4, 30, 31].map(|item| click(999, item)).into()).unwrap();
    for model in &models {
        assert_eq!(
            data.list(model, &Query { history: data.items(&["i4", "i30", "i31"]), ..Query::default() }, 1),
            ["i32"]
        );
        assert_eq!(
            data.list(model, &Query { group: data.snapshot().groups.find("s999"), ..Query::default() }, 1),
            ["i32"]
        );
    }
}

#[test]
fn basket_models_are_sources_for_the_ranker() {
    let (_, report) = SHOP
        .try_fit(
            find("ranker").unwrap(),
            json!({"sources": ["repeat", "complements"], "iterations": 10, "rows": 30_000}),
        )
        .unwrap();
    assert!(report.importance.iter().any(|(feature, _)| feature.starts_with("repeat.")), "{:?}", report.importance);
}

#[test]
fn what_the_data_lacks_is_named() {
    let anonymous = Planted::of((0..9).map(|n| EventRecord { user: None, ..event("", &format!("i{n}"), None) }));
    for (name, column) in [
        ("repeat", "`user`"),
        ("complements", "`group`"),
        ("session-knn", "`group`"),
        ("item2vec", "`group`"),
        ("content", "`title`"),
        ("ctr", "`tags`"),
        ("segment", "\"genre\""),
    ] {
        let refusal = anonymous.try_fit(find(name).unwrap(), json!({})).map(drop).unwrap_err();
        assert!(refusal.to_string().contains(column), "{name}: {refusal}");
    }
}
