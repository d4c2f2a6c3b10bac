//! Prices with planted weekends, festivals and attributes.

use jiff::civil::date;
use kindred::samples::rentals::{FESTIVAL_FACTOR, Rentals, WEEKEND_FACTOR};
use serde_json::{Value, json};
use tonic::Code;

use crate::harness::{Kindred, parse_csv};

fn near(actual: &Value, expected: f64, tolerance: f64) -> bool {
    (actual.as_f64().unwrap() / expected - 1.0).abs() < tolerance
}

#[test]
fn prices_follow_the_past_the_calendar_and_attributes() {
    let (kindred, mut rentals) = (Kindred::new(), Rentals::new(600, 3));
    let festivals = [date(2025, 10, 14), date(2025, 11, 5), date(2025, 11, 27), date(2025, 12, 17)];
    kindred.import("users", rentals.users_csv());
    let unseen = rentals.listings.split_off(300);
    kindred.import("events", rentals.events_csv(120, date(2026, 1, 1), &festivals));
    let dates = festivals.map(|day| day.to_string()).join(",");
    kindred.run(&["schema", "--set", &format!("special_date.fair={dates},2026-01-14")]);
    kindred.run(&["train", "m"]);
    let server = kindred.serve();
    let flat = &rentals.listings[0];
    let price =
        |user: &str, day: &str| server.call("Predict", json!({"user": user, "time": format!("{day}T00:00:00Z")}));
    for (day, factor) in [("2026-01-06", 1.0), ("2026-01-10", WEEKEND_FACTOR), ("2026-01-14", FESTIVAL_FACTOR)] {
        let predicted = price(&flat.id, day);
        assert!(
            near(&predicted["value"], flat.price * factor, 0.07) && predicted["known"] == true,
            "{day}: {predicted} for {}",
            flat.price
        );
    }

    // Intervals hold about four in five later nights, for known and for new listings.
    for (listings, slice) in [(std::mem::take(&mut rentals.listings), "known"), (unseen, "new")] {
        rentals.listings = listings;
        let nights = parse_csv(&rentals.events_csv(10, date(2026, 1, 12), &[]));
        let rows = |cells: &dyn Fn(&crate::harness::Row) -> String| {
            nights.iter().enumerate().map(|(n, night)| format!("{n},{}\n", cells(night))).collect::<String>()
        };
        kindred.write("truth.csv", format!("query,value\n{}", rows(&|night| night["value"].clone())));
        let predicted = kindred.answer(
            &["predict"],
            &format!("query,user,time\n{}", rows(&|night| format!("{},{}", night["user"], night["time"]))),
        );
        assert!(
            predicted
                .iter()
                .all(|row| ["low", "value", "high"].map(|end| row[end].parse::<f64>().unwrap()).is_sorted())
        );
        let judged = kindred.json(&["evaluate", "--model", "m", "--queries", "queries.csv", "--truth", "truth.csv"]);
        let figure =
            |of: usize, name: &str| judged["results"][of]["metrics"][format!("{name}_{slice}")].as_f64().unwrap();
        assert!((0.73..0.88).contains(&figure(0, "coverage")), "{judged}");
        assert!(figure(0, "mae") < 0.5 * figure(1, "mae"), "{judged}");
    }

    let described = json!({"userAttributes": {"district": "harbour", "bedrooms": 2}, "time": "2026-01-06T00:00:00Z"});
    assert!(near(&server.call("Predict", described.clone())["value"], 120.0 * 1.35, 0.08));
    for request in
        [described, json!({"user": "flat-1", "time": "2026-01-10T00:00:00Z"}), json!({"user": "flat-1", "ceiling": 20})]
    {
        let why = &server.call("Explain", json!({"predict": request}))["explanations"][0];
        let effects: f64 =
            why["contributions"].as_array().unwrap().iter().map(|part| part["effect"].as_f64().unwrap()).sum();
        assert_eq!(why["total"], server.call("Predict", request)["value"]);
        assert!(near(&why["total"], why["baseline"].as_f64().unwrap() + effects, 1e-4), "{why}");
    }
    let bounded = server.call("Predict", json!({"user": "flat-1", "floor": 1000, "ceiling": 2000}));
    assert_eq!([&bounded["low"], &bounded["value"], &bounded["high"]], [1000.0; 3]);
    server.refuses("Predict", json!({"floor": 2, "ceiling": 1}), Code::InvalidArgument, "floor");
    server.refuses("Recommend", json!({"model": "m"}), Code::FailedPrecondition, "call Predict");
}

#[test]
fn a_restated_price_supersedes_the_old_one() {
    let prices = |factor: u32| {
        (1..=28).flat_map(move |day| {
            (1..=12).map(move |flat| (format!("flat-{flat}"), format!("2026-02-{day:02}"), 10 * flat * factor))
        })
    };
    let file = |factor| {
        format!(
            "user,time,value\n{}",
            prices(factor).map(|(user, day, price)| format!("{user},{day},{price}\n")).collect::<String>()
        )
    };
    let kindred = Kindred::new();
    kindred.import("events", file(1));
    kindred.import("events", file(3));
    kindred.run(&["train", "m"]);
    let server = kindred.serve();
    let seen = |server: &crate::harness::Server| {
        let features = server.call("GetFeatures", json!({"model": "m", "user": "flat-5"}))["user"].clone();
        (
            features["count"].clone(),
            features["mean_value"].clone(),
            server.call("Predict", json!({"user": "flat-5", "time": "2026-03-03T00:00:00Z"}))["value"].clone(),
        )
    };
    let (count, mean, predicted) = seen(&server);
    assert_eq!([count, mean, predicted], [28.0, 150.0, 150.0]);

    let restated =
        prices(2).map(|(user, day, value)| json!({"user": user, "time": format!("{day}T00:00:00Z"), "value": value}));
    server.call("RecordEvents", json!({"events": restated.collect::<Vec<_>>()}));
    let live = seen(&server);
    assert_eq!([&live.0, &live.1, &live.2], [28.0, 100.0, 100.0]);
    drop(server);
    assert_eq!(seen(&kindred.serve()), live);
}

#[test]
fn one_dataset_serves_ranking_and_pricing() {
    let (kindred, _) = crate::harness::marketplace(30, 300);
    let fees = (0..600).map(|n| {
        format!("quoted,freelancer-{},2025-{:02}-{:02},{}\n", n % 30 + 1, n % 12 + 1, n % 28 + 1, 100 * (n % 30 + 1))
    });
    kindred.import("events", format!("type,item,time,fee\n{}", fees.collect::<String>()));
    assert_eq!(
        kindred.json(&["train", "fees", "--target", "fee", "--event-filter", "type = 'quoted'"])["task"],
        "TASK_VALUE"
    );
    assert_eq!(kindred.json(&["train", "matches", "--event-filter", "type <> 'quoted'"])["task"], "TASK_RANKING");
    assert_eq!(kindred.answer(&["predict"], "query,item\nq,freelancer-7\n")[0]["value"], "700");
    assert_eq!(kindred.answer(&["recommend"], "query,work\nq,video\n").len(), 10);
    assert!(kindred.refusal(&["train", "x", "--target", "work"]).contains("not a number"));
    assert!(kindred.refusal(&["train", "x", "--event-filter", "type = 'nothing'"]).contains("passes the event filter"));
}
