//! Simulated visitors with known preferences, against a real server.

use std::collections::BTreeMap;

use kindred_proto::v1::data_service_client::DataServiceClient;
use kindred_proto::v1::recommendation_service_client::RecommendationServiceClient;
use kindred_proto::v1::{self, RecommendRequest};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::harness::{Kindred, Server};

struct World {
    server: Server,
    _kindred: Kindred,
    random: Xoshiro256PlusPlus,
    asked: usize,
}

impl World {
    /// Items `i0` to `i19` have fewer and fewer events. `i20` to `i29` have none. Odd ones have the style "good".
    fn new() -> Self {
        let kindred = Kindred::new();
        let events: String = (0..20)
            .flat_map(|item| (0..300 - 5 * item).map(move |n| format!("old{n},i{item},view,2026-01-01\n")))
            .collect();
        kindred.import("events", format!("user,item,type,time\n{events}"));
        let item = |n: usize| format!("i{n},{},{}\n", ["dull", "good"][n % 2], ["a", "b"][usize::from(n >= 28)]);
        kindred.import("items", format!("id,style,shelf\n{}", (0..30).map(item).collect::<String>()));
        kindred.run(&["train", "top", "--algorithm", "popular", "--event-filter", "time < '2026-06-01'"]);
        Self { server: kindred.serve(), _kindred: kindred, random: Xoshiro256PlusPlus::seed_from_u64(0), asked: 0 }
    }

    fn place(&self, name: &str, policy: Value) {
        self.server.call("SetPlacement", json!({"placement": {"name": name, "k": 4, "sources": [{"model": "top"}], "allow_seen": true, "policy": policy}}));
    }

    /// Each visitor asks once, and clicks an item with the chance that `appeal` gives it for that user, place and item.
    /// A third of the clicks become purchases of 30. Returns every item that was shown.
    async fn visit(
        &mut self,
        visits: impl Iterator<Item = (String, usize)>,
        appeal: impl Fn(usize, usize, usize) -> f64,
    ) -> Vec<v1::ScoredItem> {
        let (channel, visits) = (self.server.channel().await, visits.collect::<Vec<_>>());
        let (mut shown, mut events) = (Vec::new(), Vec::new());
        let request = |(n, (placement, user)): (usize, &(String, usize))| RecommendRequest {
            placement: placement.clone(),
            user: format!("u{user}"),
            request_id: format!("r{n}"),
            ..Default::default()
        };
        let requests: Vec<_> = (self.asked..).zip(&visits).map(request).collect();
        self.asked += visits.len();
        // Exploration follows each reply, so a small round is asked in order.
        let (mut client, mut replies) = (RecommendationServiceClient::new(channel.clone()), Vec::new());
        for batch in requests.chunks(if visits.len() <= 50 { 1 } else { 2_000 }) {
            let batch = futures::stream::iter([v1::StreamRecommendRequest { requests: batch.into() }]);
            replies.extend(
                client.stream_recommend(batch).await.unwrap().into_inner().message().await.unwrap().unwrap().responses,
            );
        }
        for (reply, (_, user)) in replies.into_iter().zip(visits) {
            for (place, item) in reply.items.iter().enumerate() {
                let event = |kind: &str, value| v1::Event {
                    r#type: kind.into(),
                    user: format!("u{user}"),
                    item: item.id.clone(),
                    value,
                    request_id: reply.info.clone().unwrap().request_id,
                    ..Default::default()
                };
                if self.random.random_bool(appeal(user, place, item.id[1..].parse().unwrap())) {
                    events.push(event("click", None));
                    events.extend(self.random.random_bool(1.0 / 3.0).then(|| event("purchase", Some(30.0))));
                }
            }
            shown.extend(reply.items);
        }
        DataServiceClient::new(channel)
            .record_events(v1::RecordEventsRequest { events, ..Default::default() })
            .await
            .unwrap();
        shown
    }

    fn start(&self, name: &str, placement: &str, challenger: &str, interleave: bool) {
        self.server.call("StartExperiment", json!({"experiment": {"name": name, "placement": placement, "challengers": [challenger], "interleave": interleave}}));
    }

    fn results(&self, name: &str) -> Value {
        self.server.call("GetExperiment", json!({"name": name}))
    }
}

fn visitors(placement: &str, users: std::ops::Range<usize>) -> impl Iterator<Item = (String, usize)> {
    users.map(move |user| (placement.into(), user))
}

fn count(shown: &[v1::ScoredItem], id: &str) -> usize {
    shown.iter().filter(|item| item.id == id).count()
}

#[tokio::test]
async fn exploration_finds_a_good_new_item_that_greedy_ranking_never_shows() {
    let mut world = World::new();
    let appeal = |_, place: usize, item| (if item == 25 { 0.5 } else { 0.05 }) / (place as f64 + 2.0).log2();
    world.place("greedy", json!({}));
    world.place("curious", json!({"exploration": {"share": 0.25, "category": "shelf", "enough": 30}}));
    assert_eq!(count(&world.visit(visitors("greedy", 0..600), appeal).await, "i25"), 0);
    let mut rounds = Vec::new();
    for round in 0..24 {
        rounds.push(world.visit(visitors("curious", 50 * round..50 * (round + 1)), appeal).await);
    }
    // At first the eight new items of the shelf are shown alike, as their propensities say, and the other shelf's not.
    let (early, late) = (rounds[..4].concat(), rounds[18..].concat());
    let new: Vec<_> = (20..28).map(|n| count(&early, &format!("i{n}"))).collect();
    assert!(new.iter().all(|count| (5..30).contains(count)) && count(&early, "i28") == 0, "{new:?}");
    let weighted: f32 = early
        .iter()
        .filter(|item| item.id.len() == 3 && item.id.starts_with("i2"))
        .map(|item| 1.0 / item.propensity)
        .sum();
    assert!((weighted / (8.0 * early.len() as f32) - 1.0).abs() < 0.25, "{weighted}");
    assert!(
        count(&late, "i25") > 150 && count(&late, "i24") < 30,
        "{} and {}",
        count(&late, "i25"),
        count(&late, "i24")
    );
}

#[tokio::test]
async fn the_better_arm_wins_and_sooner_with_interleaving() {
    let mut world = World::new();
    // Users differ much more than the arms do.
    let appeal = |user: usize, place: usize, item: usize| {
        [0.02, 0.1, 0.5][user % 3] * [0.6, 1.0][item % 2] / (place as f64 + 2.0).log2()
    };
    world.place("better", json!({"boosts": [{"condition": "style = 'good'", "amount": 2}]}));
    let mut wins = BTreeMap::new();
    for (trial, interleave) in (0..10).flat_map(|trial| [(trial, false), (trial, true)]) {
        let name = format!("t{trial}-{interleave}");
        world.place(&name, json!({}));
        world.start(&name, &name, "better", interleave);
        world.visit((0..4).flat_map(|_| visitors(&name, 0..700)), appeal).await;
        *wins.entry(interleave).or_insert(0) +=
            usize::from(world.results(&name)["verdict"].as_str().unwrap().contains("`better` is better"));
    }
    println!("wins of 10, by whether interleaved: {wins:?}");
    assert!(wins[&true] >= 8 && wins[&false] <= 4);

    world.visit((0..4).flat_map(|_| visitors("t0-false", 700..8_000)), appeal).await;
    let results = world.results("t0-false");
    let users = |arm: usize| results["arms"][arm]["users"].as_str().unwrap().parse::<u32>().unwrap();
    assert!(users(0) + users(1) == 8_000 && users(0).abs_diff(users(1)) < 400, "each user keeps one arm: {results}");
    assert!(
        results["arms"][1]["lifts"].as_object().unwrap().values().all(|lift| lift["low"].as_f64().unwrap() > 0.0),
        "{results}"
    );
    // Four replies make a session, and each place of the challenger has a good item.
    let revenue = 4.0 * 10.0 * (0.62 / 3.0) * (0..4).map(|place| 1.0 / f64::from(place + 2).log2()).sum::<f64>();
    let measured = &results["arms"][1]["metrics"]["revenue_per_session"];
    assert!((measured["value"].as_f64().unwrap() / revenue - 1.0).abs() < 0.08, "{measured} and {revenue}");
    world.server.refuses(
        "DeletePlacement",
        json!({"name": "better"}),
        tonic::Code::FailedPrecondition,
        "stop experiment",
    );
}

#[tokio::test]
async fn identical_arms_that_are_read_again_and_again_seldom_have_a_winner() {
    let mut world = World::new();
    let mut named = 0;
    for name in (0..40).map(|n| format!("aa{n}")) {
        world.place(&name, json!({}));
        world.start(&name, &name, &name, false);
        let mut verdicts = String::new();
        for day in 0..6 {
            world.visit(visitors(&name, 40 * day..40 * day + 100), |user, _, _| [0.01, 0.2][user % 2]).await;
            verdicts += world.results(&name)["verdict"].as_str().unwrap();
        }
        assert!(verdicts.contains("beyond noise") || verdicts.contains(" than "), "{verdicts}");
        named += usize::from(verdicts.contains(" than "));
    }
    assert!(named <= 2, "{named}");
}

#[tokio::test]
async fn the_ranker_sees_through_position_bias() {
    let mut world = World::new();
    // Good items are twice as appealing, but nearly always sit below the dull ones, where few look.
    let appeal = |_, place: usize, item: usize| [1.0, 0.8, 0.15, 0.1][place] * [0.15, 0.3][item % 2];
    for (name, order) in [("usual", [0, 2, 1, 3]), ("swapped", [1, 3, 0, 2])] {
        world.place(name, json!({"pins": order.iter().zip(1..).map(|(item, position)| json!({"item": format!("i{item}"), "position": position})).collect::<Vec<_>>()}));
    }
    for round in 0..20 {
        world
            .visit(
                (300 * round..300 * (round + 1))
                    .map(|user| (if user % 10 == 0 { "swapped" } else { "usual" }.into(), user)),
                appeal,
            )
            .await;
    }
    let lead_of_the_good = |algorithm: &str| {
        world.server.train("learnt", json!({"algorithm": algorithm, "event_filter": "type = 'click'"}));
        let score = |id: &str| {
            world.server.call("Rank", json!({"model": "learnt", "candidates": [{"id": id}]}))["items"][0]["score"]
                .as_f64()
                .unwrap()
        };
        score("i1") + score("i3") - score("i0") - score("i2")
    };
    let leads = ["popular", "ranker"].map(lead_of_the_good);
    assert!(leads[0] < 0.0 && leads[1] > 0.0, "{leads:?}");
}
