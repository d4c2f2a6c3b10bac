//! What holds for every algorithm in the registry, by the capabilities that it states.

use std::sync::{Arc, LazyLock};

use kindred_feature_store::features::Measure;
use kindred_feature_store::records::{Edit, EntityRecord};
use kindred_feature_store::{Candidate, Error, ItemSet, Query, Side};
use kindred_models::registry::{self, Entry};
use kindred_models::{Bounds, Model, Progress, Report, Serving, Settings, Training};
use serde_json::json;

use crate::planted::{GENRES, Planted, event, genre, record, scorer};

static GENRE_DATA: LazyLock<Planted> = LazyLock::new(Planted::genres);
static RANKERS: LazyLock<Vec<(&Entry, Model)>> =
    LazyLock::new(|| rankers().map(|entry| (entry, GENRE_DATA.fit(entry, json!({})))).collect());

/// Those that never pad their lists are held to their own planted answers, in `baskets`. `outcomes` needs impressions.
fn rankers() -> impl Iterator<Item = &'static Entry> {
    registry::all()
        .filter(|entry| entry.capabilities.ranks && !entry.capabilities.selective && entry.name != "outcomes")
}

#[test]
fn settings_are_documented_and_unknown_ones_refused() {
    for entry in registry::all() {
        let refusal = entry.check(json!({"no_such_key": 1}).as_object().unwrap()).unwrap_err();
        assert!(refusal.to_string().contains("no_such_key"), "{}: {refusal}", entry.name);
        let settings = entry.settings();
        assert!(settings.iter().all(|setting| !setting.help.is_empty()), "{}", entry.name);
        let has = |key| settings.iter().any(|setting| setting.key == key);
        assert!(has("tolerance") || !has("iterations"), "{}", entry.name);
        entry.check(&settings.into_iter().map(|setting| (setting.key, setting.default)).collect()).unwrap();
    }
}

#[test]
fn lists_are_full_distinct_eligible_and_agree_with_scores() {
    let snapshot = GENRE_DATA.snapshot();
    for (entry, model) in RANKERS.iter() {
        for query in [GENRE_DATA.asker("u1"), Query::default()] {
            for (step, k) in [(1, 10), (9, 5), (9, 50)] {
                let eligible: ItemSet = snapshot.catalogue().iter().step_by(step).collect();
                let best = scorer(model).retrieve(&snapshot, &query, &eligible, k).unwrap();
                let distinct: ItemSet =
                    best.iter().map(|scored| scored.item).filter(|&item| eligible.contains(item)).collect();
                assert_eq!((best.len(), distinct.len()), (k.min(eligible.len()), best.len()), "{}", entry.name);
                assert!(best.is_sorted_by(|a, b| a.score >= b.score), "{}", entry.name);
                for scored in best {
                    let alone = scorer(model).score(&snapshot, &query, &[scored.item.into()]).unwrap()[0];
                    assert!((alone - scored.score).abs() <= 1e-5 * alone.abs().max(1.0), "{}", entry.name);
                    let why = &scorer(model).explain(&snapshot, &query, &[scored.item.into()]).unwrap()[0];
                    let sum = why.baseline + why.contributions.iter().map(|part| part.effect).sum::<f64>();
                    assert!((sum - f64::from(alone)).abs() < 1e-3 + 1e-6 * sum.abs(), "{}", entry.name);
                    assert!(!entry.capabilities.explains || !why.contributions.is_empty(), "{}", entry.name);
                }
            }
        }
    }
}

#[test]
fn stated_capabilities_find_the_planted_answer() {
    let (data, snapshot) = (&*GENRE_DATA, GENRE_DATA.snapshot());
    for (entry, model) in RANKERS.iter() {
        let mean = |query: &dyn Fn(usize) -> Query| {
            (0..40).map(|n| data.share_of_genre(model, &query(n), n)).sum::<f64>() / 40.0
        };
        let personal = mean(&|n| data.asker(&format!("u{n}")));
        assert_eq!(personal > 0.8, entry.capabilities.personal, "{}: {personal}", entry.name);
        let contextual = mean(&|n| Query { context: record("mood", genre(n)), ..Query::default() });
        assert_eq!(contextual > 0.8, entry.capabilities.contextual, "{}: {contextual}", entry.name);
        if entry.capabilities.cold_start {
            let described: Vec<_> = (0..GENRES).map(|n| record("genre", genre(n))).collect();
            let new: Vec<_> = described
                .iter()
                .map(|attributes| Candidate { attributes: Some(attributes), ..Default::default() })
                .collect();
            for n in 0..GENRES {
                let query = Query { context: record("mood", genre(n)), ..data.asker(&format!("u{n}")) };
                let scores = scorer(model).score(&snapshot, &query, &new).unwrap();
                assert!((0..GENRES).all(|other| other == n || scores[other] < scores[n]), "{}: {scores:?}", entry.name);
            }
        }
    }
}

#[test]
fn later_users_and_items_are_cold_and_not_errors() {
    let data = Planted::of((0..60).map(|n| event(&format!("u{}", n % 7), &format!("i{}", n % 11), None)));
    (0..11).for_each(|n| data.describe(Side::Item, &format!("i{n}"), n));
    data.describe(Side::User, "u1", 1);
    let models: Vec<_> = rankers().map(|entry| (entry, data.fit(entry, json!({})))).collect();
    data.dataset.record_events(vec![event("late", "i99", None), event("u1", "i98", None)]).unwrap();
    data.describe(Side::Item, "i97", 0);
    let snapshot = data.snapshot();
    for ((entry, model), user) in models.iter().flat_map(|model| [(model, "late"), (model, "u1")]) {
        let best = scorer(model).retrieve(&snapshot, &data.asker(user), &snapshot.catalogue(), 100).unwrap();
        assert!(best.len() == 14 && best.iter().all(|scored| scored.score.is_finite()), "{}", entry.name);
        assert!(scorer(model).score(&snapshot, &data.asker(user), &[Candidate::default()]).unwrap()[0].is_finite());
    }
}

#[test]
fn the_same_seed_gives_the_same_model_on_any_number_of_threads() {
    for entry in registry::all() {
        let [one, three] = [1, 3].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let data = match entry.name {
                "outcomes" => &*crate::outcomes::FEED,
                _ if entry.capabilities.selective => &*crate::baskets::SHOP,
                _ => &*GENRE_DATA,
            };
            pool.install(|| data.try_fit(entry, json!({"seed": 5})).unwrap().0.to_bytes().unwrap())
        });
        assert!(one == three, "{}", entry.name);
    }
}

#[test]
fn tiny_datasets_give_finite_answers() {
    let one_user = (0..5).map(|n| event("u", &format!("i{n}"), Some(2.0))).collect();
    let one_item = (0..5).map(|n| event(&format!("u{n}"), "i0", Some(0.0))).collect();
    for events in [vec![event("u", "i0", Some(3.0))], one_user, one_item] {
        let data = Planted::of(events);
        let (snapshot, query) = (data.snapshot(), data.asker("u"));
        for entry in registry::all() {
            let Some(model) = data.fit_if_able(entry) else { continue };
            let answers = match model.serving {
                Serving::Scorer(scorer) => scorer
                    .retrieve(&snapshot, &query, &snapshot.catalogue(), 3)
                    .unwrap()
                    .iter()
                    .map(|s| s.score.into())
                    .collect(),
                Serving::Predictor(predictor) => {
                    vec![predictor.predict(&snapshot, &query, &Candidate::default(), Bounds::default()).unwrap().value]
                }
            };
            assert!(
                (!answers.is_empty() || entry.capabilities.selective)
                    && answers.iter().all(|answer: &f64| answer.is_finite()),
                "{}",
                entry.name
            );
        }
    }
}

#[test]
fn predictors_find_the_planted_value_within_ordered_intervals() {
    let snapshot = GENRE_DATA.snapshot();
    for entry in registry::all().filter(|entry| entry.capabilities.predicts) {
        let training = Training::new(snapshot.clone(), Some(Measure::Value), None, Progress::default()).unwrap();
        let model = registry::load(&entry.fit(&Settings::new(), &training, &mut Report::default()).unwrap()).unwrap();
        let Serving::Predictor(predictor) = model.serving else { panic!("{} does not predict", entry.name) };
        for (n, user) in (0..GENRES).flat_map(|n| [(n, format!("u{n}")), (n, "stranger".into())]) {
            let query = Query {
                context: record("mood", genre(n)),
                user_attributes: record("genre", genre(n)),
                ..GENRE_DATA.asker(&user)
            };
            let item = snapshot.items.find(&format!("i{n}")).unwrap().into();
            let estimate = predictor.predict(&snapshot, &query, &item, Bounds::default()).unwrap();
            assert!((estimate.value - 10.0 * (n + 1) as f64).abs() < 2.0, "{}: {estimate:?}", entry.name);
            assert!(
                0.0 < estimate.low && estimate.low <= estimate.value && estimate.value <= estimate.high,
                "{}",
                entry.name
            );
        }
    }
}

#[test]
fn iterative_training_can_be_cancelled() {
    for entry in registry::all().filter(|entry| entry.settings().iter().any(|setting| setting.key == "iterations")) {
        let training = GENRE_DATA.training();
        training.progress.cancel();
        assert_eq!(
            entry.fit(&Settings::new(), &training, &mut Report::default()).err(),
            Some(Error::Cancelled),
            "{}",
            entry.name
        );
    }
}

/// A ranker asks its sources about the past while the labels are in the snapshot, so any that read on would leak them.
#[test]
fn a_replayed_request_knows_nothing_from_its_cut_on() {
    let genres = Planted::genres();
    for entry in registry::all().filter(|entry| entry.capabilities.ranks) {
        let data = match entry.name {
            "outcomes" => &*crate::outcomes::FEED,
            _ if entry.capabilities.selective => &*crate::baskets::SHOP,
            _ => &genres,
        };
        let mut times: Vec<_> = data.snapshot().history.iter().map(|(_, event)| event.time).collect();
        times.sort();
        let moment = |percent: usize| times[times.len() * percent / 100];
        let moved = EntityRecord { id: "u1".into(), time: Some(moment(95)), attributes: record("genre", genre(2)) };
        if std::ptr::eq(data, &genres) {
            data.dataset.edit_entities(Side::User, Edit::Patch, vec![moved]).unwrap();
        }
        let whole = data.snapshot();
        let training = Training::new(whole.before(moment(60)).into(), None, None, Progress::default()).unwrap();
        let settings = if entry.name == "segment" { json!({"attribute": "genre"}) } else { json!({}) };
        let stored = entry.fit(settings.as_object().unwrap(), &training, &mut Report::default()).unwrap();
        let [replayed, at_the_time] = [(); 2].map(|()| registry::load(&stored).unwrap());
        let items = training.snapshot.catalogue();
        let candidates: Vec<Candidate<'_>> = items.iter().map(Into::into).collect();
        // Cuts come in any order.
        for cut in [70, 90, 80].map(moment) {
            let past = Arc::new(whole.before(cut));
            for user in [whole.users.find("u1"), whole.users.find("u2"), None] {
                let query = Query { user, time: Some(cut), ..Query::default() };
                let cut_off = Query { until: Some(cut), ..query.clone() };
                let found = scorer(&replayed).score(&whole, &cut_off, &candidates).unwrap();
                // Without a cut, latent models tell new events by their indices, which views share.
                let query = if entry.capabilities.embeds { &cut_off } else { &query };
                let expected = scorer(&at_the_time).score(&past, query, &candidates).unwrap();
                let is_close = |(a, b): (&f32, &f32)| a == b || (a - b).abs() <= 1e-3 * b.abs() + 1e-4;
                assert!(found.iter().zip(&expected).all(is_close), "{}: {found:?} for {expected:?}", entry.name);
            }
        }
    }
}
