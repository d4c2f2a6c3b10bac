//! Evaluation does not leak, and its estimates are right where the truth is known.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::records::EventRecord;
use kindred_feature_store::{Duration, Snapshot, Value};
use kindred_models::evaluation::{
    Contender, Control, Evaluation, MinCounts, Propensity, Split, Study, Threshold, Truth,
};
use kindred_models::registry::{self, find};
use kindred_models::{Progress, Report, Settings, Task, Training, tuning};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use strum::IntoEnumIterator;

use crate::planted::{GENRES, Planted, event, genre, noise, record};

/// Judges the algorithms, which have their default settings, after `adjust` has had its say.
fn evaluate(data: &Planted, algorithms: &[&str], splits: &[Split], adjust: impl FnOnce(&mut Study<'_>)) -> Evaluation {
    let fit = |name| {
        move |view: Arc<Snapshot>, progress: Progress| {
            find(name)?.ready(&Settings::new(), &Training::new(view, None, None, progress)?)
        }
    };
    let fits = algorithms.iter().map(|name| fit(name)).collect_vec();
    let mut study = Study {
        whole: data.training(),
        task: Task::Ranking,
        contenders: algorithms
            .iter()
            .zip(&fits)
            .map(|(name, fit)| Contender { name: name.to_string(), fit, stored: None })
            .collect(),
        k: 10,
        further_k: Vec::new(),
        allow_seen: None,
        among: None,
        threshold: None,
        propensity: None,
        clip: 100.0,
        min_counts: MinCounts::default(),
        slices: Vec::new(),
        weights: Default::default(),
        robustness: false,
        control: Control::IfNeeded,
        seed: 0,
    };
    adjust(&mut study);
    study.run(Truth::Splits(splits.into(), None)).unwrap()
}

/// 250 users each fill five baskets from their own genre. With `shuffled`, the items are then dealt out at random.
fn shop(shuffled: bool) -> Planted {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let user = |n: usize| n / 3 % 250;
    let mut items =
        (0..3_750).map(|n| GENRES * (60.0 * random.random::<f64>().powi(2)) as usize + user(n) % GENRES).collect_vec();
    if shuffled {
        items.shuffle(&mut random);
    }
    let start = kindred_feature_store::Time(1_700_000_000_000_000);
    let data = Planted::of(items.iter().enumerate().map(|(n, item)| EventRecord {
        group: Some(format!("b{}", n / 3)),
        time: Some(start + Duration::HOUR.times((n / 3) as f64)),
        ..event(&format!("u{}", user(n)), &format!("i{item}"), None)
    }));
    data.describe_items((0..240).map(|n| (format!("i{n}"), record("genre", genre(n)))));
    data
}

#[test]
fn with_items_shuffled_no_model_beats_popular_under_any_split() {
    let (shuffled, real) = (shop(true), shop(false));
    let rivals = registry::all().filter(|entry| {
        entry.capabilities.ranks && !["segment", "random", "popular", "outcomes"].contains(&entry.name)
    });
    let names = ["popular"].into_iter().chain(rivals.map(|entry| entry.name)).collect_vec();
    for split in Split::iter() {
        for rival in &evaluate(&shuffled, &names, &[split], |_| {}).results[1..] {
            // About 3.5 standard errors, as there are a hundred comparisons.
            let lead = rival.leads["ndcg"];
            assert!(-lead.value <= 0.9 * (lead.high - lead.low), "{} under {split}: {lead:?}", rival.name);
        }
        let honest = evaluate(&real, &[if split == Split::Items { "content" } else { "als" }], &[split], |_| {});
        assert!(honest.results[1].leads["ndcg"].low > 0.0, "{split} cannot tell a good model: {:?}", honest.results[1]);
    }
}

#[test]
fn a_control_run_tells_bad_data_from_a_bad_model() {
    let says = |found: Evaluation, words: [&str; 2]| {
        assert!(words.iter().all(|words| found.diagnosis.concat().contains(words)), "{:?}", found.diagnosis)
    };
    says(evaluate(&shop(true), &["als"], &[], |_| {}), ["no better than `popular`", "the fault lies in the data"]);
    says(evaluate(&shop(false), &["random"], &[], |_| {}), ["no better than `popular`", "suspect the algorithm"]);
}

#[test]
fn weighting_by_propensity_recovers_what_a_biased_log_hides() {
    // Everyone likes each of 40 items with one chance, so any ten items hold a quarter of what is liked. But the first
    // ten are logged nine times as often.
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let chance = |item: usize| if item < 10 { 0.9 } else { 0.1 };
    let logged = (0..8_000).cartesian_product(0..40).filter(|(_, item)| random.random_bool(0.5 * chance(*item)));
    let data = Planted::of(logged.map(|(user, item)| EventRecord {
        context: record("chance", Value::Number(chance(item))),
        ..event(&format!("u{user}"), &format!("i{item}"), None)
    }));
    let metrics = |clip| {
        let adjust = |study: &mut Study<'_>| {
            (study.propensity, study.allow_seen, study.clip) =
                (Some(Propensity::Column("chance".into())), Some(true), clip)
        };
        evaluate(&data, &["popular"], &[Split::Random], adjust).results.swap_remove(0).metrics
    };
    let (weighted, clipped) = (metrics(100.0), metrics(3.0));
    assert!((weighted["recall_snips"] - 0.25).abs() < 0.015 && weighted["recall"] > 0.7, "{weighted:?}");
    assert!(
        (0.4..0.6).contains(&clipped["recall_snips"]) && clipped["effective_answers"] > weighted["effective_answers"]
    );
}

#[test]
fn cold_users_and_items_are_slices_and_thresholds_choose_what_is_relevant() {
    let rating = |user: usize, item: usize| {
        event(&format!("u{user}"), &format!("i{item}"), Some(if user < 10 { 2.0 } else { 4.0 } + (item % 2) as f64))
    };
    let earlier = (0..20).cartesian_product(0..18).map(|(user, item)| rating(user, item));
    // Each known user then rates an odd item a little above its mean, and as many strangers rate a known one highly.
    let data =
        Planted::of(earlier.chain((0..20).map(|user| rating(user, 19))).chain((20..40).map(|user| rating(user, 1))));
    let counts = |threshold| {
        let found = evaluate(&data, &["popular"], &[], |study| study.threshold = Some(threshold));
        let size = |dimension: &str| {
            found
                .slices
                .iter()
                .find(|slice| slice.dimension == dimension && slice.value == "cold")
                .map_or(0, |slice| slice.queries)
        };
        [found.queries, found.skipped, size("users"), size("items")]
    };
    assert_eq!(counts(Threshold::Fixed(4.0)), [30, 10, 20, 10]);
    assert_eq!(counts(Threshold::Relative(0.25)), [40, 0, 20, 20]);
}

#[test]
fn minimum_counts_are_applied_until_nothing_changes() {
    // Dropping d, which has one event, leaves u3 with one, and dropping that leaves c with one.
    let pairs =
        [("u1", "a"), ("u1", "b"), ("u2", "a"), ("u2", "b"), ("u2", "b"), ("u2", "c"), ("u3", "c"), ("u3", "d")];
    let (check, _) = MinCounts { user: 2, item: 2 }
        .check(&Planted::of(pairs.map(|(user, item)| event(user, item, None))).training(), Task::Ranking)
        .unwrap();
    let left = check.filtered.unwrap();
    assert_eq!((check.whole.sparsity, &check.whole.user_events.histogram), (1.0 - 7.0 / 12.0, &vec![0, 2, 1]));
    assert_eq!((left.users, left.items, left.events, left.sparsity), (2, 2, 5, 0.0));
}

#[test]
fn stresses_hurt_the_models_that_depend_on_what_they_spoil() {
    let data = shop(false);
    let change = |algorithm, name| {
        let found = evaluate(&data, &[algorithm], &[Split::Random], |study| study.robustness = true);
        found.stresses.iter().find(|stress| stress.name == name).map(|stress| stress.after - stress.before).unwrap()
    };
    assert!(change("knn", "sparser") < -0.01 && change("popular", "promoted") > 0.5);
    assert!(change("content", "perturbed") < -0.005 && change("knn", "perturbed") == 0.0);
}

#[test]
fn only_a_model_of_complements_keeps_their_direction() {
    let found = evaluate(&crate::baskets::SHOP, &["complements", "knn"], &[Split::LastGroup], |_| {});
    assert!(found.results[0].metrics["direction_kept"] == 1.0 && found.results[1].metrics["direction_kept"] < 0.5);
}

#[test]
fn tuning_improves_open_settings_and_keeps_given_ones() {
    // Four genres need few factors, and the default of 64 fits noise.
    let (training, mut report) = (shop(false).training(), Report::default());
    let given = json!({"iterations": 4}).as_object().unwrap().clone();
    let mut tune = |budget| tuning::tune(find("svd").unwrap(), &given, &training, budget, &mut report).unwrap();
    assert_eq!(serde_json::Value::Object(tune(Duration::HOUR)), json!({"iterations": 4, "factors": 16}));
    assert_eq!(tune(Duration(0)), given);
}

#[test]
fn auto_says_what_it_chose_and_is_as_good_as_its_best_source() {
    // Without attributes or context, only a source can know a user's genre.
    let data =
        Planted::of((0..6_000).map(|n| {
            event(&format!("u{}", n / 20), &format!("i{}", GENRES * (noise(n) % 100) + n / 20 % GENRES), None)
        }));
    let (stored, report) = data.try_fit(find("auto").unwrap(), json!({})).unwrap();
    let (model, notes) = (registry::load(&stored).unwrap(), report.notes.concat());
    assert!(notes.contains("NDCG@10 alone, on a user-time split: ") && notes.contains("Chose `"), "{notes}");
    assert!((0..40).map(|n| data.share_of_genre(&model, &data.asker(&format!("u{n}")), n)).sum::<f64>() > 38.0);
    // One tree of one split cannot match a source.
    let (_, report) = shop(false)
        .try_fit(find("auto").unwrap(), json!({"iterations": 1, "depth": 1, "regularization": 1e9}))
        .unwrap();
    assert!(report.notes.concat().contains("did not beat"), "{:?}", report.notes);
    assert!(report.figures["held_out_ndcg"] >= report.figures["best_source_ndcg"]);
}
