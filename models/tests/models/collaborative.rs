//! What is particular to the collaborative and cold-start models.

use kindred_feature_store::records::EventRecord;
use kindred_feature_store::{Candidate, Index, Query, Side};
use kindred_models::registry::{self, find};
use kindred_models::{Retrieval, Thing, ThingKind};
use serde_json::json;

use crate::planted::{GENRES, ITEMS, Planted, event, genre, noise, record, scorer};

fn collaborative() -> impl Iterator<Item = &'static kindred_models::registry::Entry> {
    let others = |entry: &kindred_models::registry::Entry| {
        entry.capabilities.explains || entry.capabilities.selective || entry.name == "segment"
    };
    registry::all().filter(move |entry| entry.capabilities.personal && !others(entry))
}

#[test]
fn every_variant_finds_the_planted_tastes() {
    let data = Planted::genres();
    for (name, settings) in [
        ("nmf", json!({"factors": 4, "solver": "als", "start": "random"})),
        ("nmf", json!({"factors": 4, "loss": "kl", "alpha": 0.1, "l1_ratio": 0.5})),
        ("nmf", json!({"factors": 4, "level": "genre", "values": "raw"})),
        ("knn", json!({"between": "users"})),
        ("knn", json!({"similarity": "bm25"})),
        ("knn", json!({"similarity": "cooccurrence"})),
        ("session-knn", json!({"variant": "stan"})),
        ("session-knn", json!({"variant": "vsknn"})),
        ("content", json!({"weighting": "tfidf"})),
        ("hybrid", json!({"loss": "bpr", "attributes": false})),
        ("hybrid", json!({"loss": "logistic"})),
    ] {
        let model = data.fit(find(name).unwrap(), settings.clone());
        let share = (0..40).map(|n| data.share_of_genre(&model, &data.asker(&format!("u{n}")), n)).sum::<f64>() / 40.0;
        assert!(share > 0.85, "{name} {settings}: {share}");
    }
}

#[test]
fn models_of_ratings_predict_the_unrated() {
    let rating = |user: usize, item: usize| if user % 2 == item % 2 { 5.0 } else { 1.0 + (item % 3 / 2) as f64 };
    let is_rated = |user: usize, item: usize| noise(user * 100 + item) % 11 < 7;
    let cells = || (0..120).flat_map(|user| (0..80).map(move |item| (user, item)));
    let rated = cells().filter(|&(user, item)| is_rated(user, item));
    let data = Planted::of(
        rated.map(|(user, item)| event(&format!("u{user}"), &format!("i{item}"), Some(rating(user, item)))),
    );
    let snapshot = data.snapshot();
    let score = |model: &kindred_models::Model, (user, item): (usize, usize)| {
        let item = snapshot.items.find(&format!("i{item}")).unwrap().into();
        f64::from(scorer(model).score(&snapshot, &data.asker(&format!("u{user}")), &[item]).unwrap()[0])
    };
    let unrated: Vec<_> = cells().filter(|&(user, item)| !is_rated(user, item)).step_by(7).collect();
    for (name, settings) in
        [("als", json!({"feedback": "explicit", "factors": 4})), ("nmf", json!({"values": "ratings", "factors": 4}))]
    {
        let model = data.fit(find(name).unwrap(), settings);
        let error = unrated.iter().map(|&cell| (score(&model, cell) - rating(cell.0, cell.1)).abs()).sum::<f64>()
            / unrated.len() as f64;
        assert!(error < 0.4, "{name}: {error}");
    }
    let pearson = data.fit(find("knn").unwrap(), json!({"similarity": "pearson"}));
    assert!(unrated.iter().all(|&cell| (score(&pearson, cell) > 0.0) == (rating(cell.0, cell.1) == 5.0)));
}

#[test]
fn new_events_histories_and_dislikes_count_without_retraining() {
    let data = Planted::genres();
    let models: Vec<_> = collaborative().map(|entry| (entry.name, data.fit(entry, json!({})))).collect();
    let items = |n: usize| (n..ITEMS).step_by(GENRES).take(6).map(|item| format!("i{item}"));
    let item = |id: &str| data.snapshot().items.find(id).unwrap();
    let score = |model, user: &str, id: &str| {
        scorer(model).score(&data.snapshot(), &data.asker(user), &[item(id).into()]).unwrap()[0]
    };
    let before: Vec<_> =
        models.iter().map(|(_, model)| [score(model, "u0", "i77"), score(model, "u2", "i78")]).collect();
    let dislikes = (2..ITEMS)
        .step_by(GENRES)
        .map(|n| EventRecord { kind: Some("dislike".into()), ..event("u2", &format!("i{n}"), None) });
    let chosen = items(1).flat_map(|id| [event("u0", &id, None), event("late", &id, None)]);
    data.dataset.record_events(chosen.chain(dislikes).collect()).unwrap();
    for ((name, model), [other_genre, disliked]) in models.iter().zip(before) {
        let visitor = Query { history: items(3).map(|id| item(&id)).collect(), ..Query::default() };
        assert!(data.share_of_genre(model, &visitor, 3) >= 0.8, "{name}");
        assert!(data.share_of_genre(model, &data.asker("late"), 1) >= 0.8, "{name}");
        assert!(score(model, "u0", "i77") > other_genre, "{name}");
        assert!(score(model, "u2", "i78") < disliked, "{name}");
    }
    let refusal = data.try_fit(find("nmf").unwrap(), json!({})).map(drop).unwrap_err();
    assert!(refusal.to_string().contains("non-negative"), "{refusal}");
}

#[test]
fn newcomers_with_opposite_features_get_fitting_lists() {
    let data = Planted::genres();
    for (n, name) in ["hybrid", "fm"].into_iter().enumerate() {
        let model = data.fit(find(name).unwrap(), json!({}));
        for taste in 0..GENRES {
            let (user, item) = (format!("new-{n}-{taste}"), format!("i{}", 100 * (n + 1) + taste));
            data.describe(Side::User, &user, taste);
            data.describe(Side::Item, &item, taste);
            let inline = Query { user_attributes: record("genre", genre(taste)), ..Query::default() };
            assert_eq!(
                [data.share_of_genre(&model, &data.asker(&user), taste), data.share_of_genre(&model, &inline, taste)],
                [1.0; 2],
                "{name}"
            );
        }
        let snapshot = data.snapshot();
        let new = (0..GENRES).map(|taste| snapshot.items.find(&format!("i{}", 100 * (n + 1) + taste)).unwrap());
        let best = scorer(&model).retrieve(&snapshot, &data.asker("u2"), &new.clone().collect(), 1).unwrap();
        assert_eq!(Some(best[0].item), new.clone().nth(2), "{name}");
    }
}

#[test]
fn pruned_and_batched_searches_equal_a_plain_scan() {
    let item = |n: usize| ((n * 7_919 % 10_007) as f64 / 10_007.0).powi(3) * 3_000.0;
    let data =
        Planted::of((0..20_000).map(|n| event(&format!("u{}", n * n % 311), &format!("i{}", item(n) as usize), None)));
    let (snapshot, model) =
        (data.snapshot(), data.fit(find("als").unwrap(), json!({"factors": 20, "regularization": 1})));
    let queries: Vec<_> = (0..40).map(|n| data.asker(&format!("u{n}"))).collect();
    let eligible: Vec<_> =
        (1..=40).map(|n| snapshot.catalogue().iter().skip(n % 3 * 700).step_by(n).collect()).collect();
    let requests: Vec<_> =
        queries.iter().zip(&eligible).map(|(query, eligible)| Retrieval { query, eligible, k: 10 }).collect();
    for (request, batched) in requests.iter().zip(scorer(&model).retrieve_all(&snapshot, &requests).unwrap()) {
        let candidates: Vec<Candidate<'_>> = request.eligible.iter().map(Into::into).collect();
        let scores = scorer(&model).score(&snapshot, request.query, &candidates).unwrap();
        assert_eq!(batched, kindred_feature_store::TopK::of(10, request.eligible.iter().zip(scores)));
        assert_eq!(batched, scorer(&model).retrieve(&snapshot, request.query, request.eligible, 10).unwrap());
    }
}

#[test]
fn vectors_find_similar_things_and_analogies() {
    // Drinks have a flavour and a sweetness. Each user sticks to one of either, and has every drink with it.
    let drinks = || (0..4).flat_map(|flavour| (0..3).map(move |sweetness| (flavour, sweetness)));
    let likes = |user: usize, (flavour, sweetness): (usize, usize)| {
        if user % 7 < 4 { flavour == user % 7 } else { sweetness == user % 7 - 4 }
    };
    let chosen =
        (0..280).flat_map(|user| drinks().filter(move |&drink| likes(user, drink)).map(move |drink| (user, drink)));
    let data = Planted::of(
        chosen.map(|(user, (flavour, sweetness))| event(&format!("u{user}"), &format!("f{flavour}s{sweetness}"), None)),
    );
    let snapshot = data.snapshot();
    let drink = |id| Thing(ThingKind::Item, snapshot.items.find(id).unwrap().get());
    for entry in registry::all().filter(|entry| entry.capabilities.embeds && data.fit_if_able(entry).is_some()) {
        let model = data.fit(entry, json!({"factors": 8}));
        let nearest = |sum: &[(Thing, f32)], kind| {
            scorer(&model).embeddings().unwrap().nearest(&snapshot, sum, kind, &|_| true, 1).unwrap()[0].0
        };
        let analogy = [(drink("f0s1"), 1.0), (drink("f0s0"), -1.0), (drink("f2s0"), 1.0)];
        assert_eq!(nearest(&analogy, ThingKind::Item), drink("f2s1").1, "{}", entry.name);
        assert!(likes(nearest(&[(drink("f3s2"), 1.0)], ThingKind::User), (3, 2)), "{}", entry.name);
        assert_eq!(nearest(&[(Thing(ThingKind::User, 5), 1.0)], ThingKind::User) % 7, 5, "{}", entry.name);
    }
}

#[test]
fn each_can_be_a_source_for_the_ranker() {
    // Without attributes or context, only a source can know a user's genre.
    let pick = |n: usize| (n * 37 % 200, GENRES * (noise(n) % 40) + n * 37 % 200 % GENRES);
    let data =
        Planted::of((0..3_000).map(pick).map(|(user, item)| event(&format!("u{user}"), &format!("i{item}"), None)));
    let share = |sources: &[&str]| {
        let model = data.fit(find("ranker").unwrap(), json!({"sources": sources, "iterations": 30}));
        (0..40).map(|n| data.share_of_genre(&model, &data.asker(&format!("u{n}")), n)).sum::<f64>() / 40.0
    };
    assert!(share(&[]) < 0.5);
    for entry in collaborative().filter(|entry| data.fit_if_able(entry).is_some()) {
        let share = share(&[entry.name]);
        assert!(share > 0.7, "{}: {share}", entry.name);
    }
}

#[test]
fn work_that_cannot_fit_in_memory_is_refused_with_the_setting() {
    let data = Planted::of((0..400_000).map(|n| event(&format!("u{}", n / 2), &format!("i{n}"), None)));
    for (name, setting) in [("ease", "max_items"), ("knn", "neighbours")] {
        let refusal = data.try_fit(find(name).unwrap(), json!({setting: 1_000_000})).map(drop).unwrap_err();
        assert!(refusal.to_string().contains(&format!("lower `{setting}`")), "{refusal}");
    }
}

#[test]
fn a_diverging_run_fails() {
    let huge = (0..400).map(|n| EventRecord {
        kind: Some("big".into()),
        ..event(&format!("u{}", n % 20), &format!("i{}", n % 23), Some(1e19))
    });
    let data = Planted::of(huge);
    data.dataset
        .declare(|declared| {
            declared.value = Some(kindred_feature_store::schema::ValueMeaning::Quantity);
            declared.event_types.entry("big".into()).or_default().weight = Some(1e6);
            Ok(())
        })
        .unwrap();
    let refusal = data.try_fit(find("nmf").unwrap(), json!({"values": "raw"})).map(drop).unwrap_err();
    assert!(refusal.to_string().contains("not finite"), "{refusal}");
}

/// Vectors of one length defeat the exact search's pruning, so this model gets a graph.
#[test]
fn shortcuts_in_a_large_catalogue_find_what_a_plain_scan_does() {
    use kindred_feature_store::{Index, ItemIx, ItemSet, TopK};
    use rand::{RngExt, SeedableRng};
    const ITEMS: usize = 70_000;
    let planted =
        Planted::of((0..ITEMS).map(|n| crate::planted::event(&format!("u{}", n % 50), &format!("i{n}"), None)));
    let mut random = rand::rngs::Xoshiro256PlusPlus::seed_from_u64(0);
    let mut vector = |id: String| {
        let raw: [f32; 6] = std::array::from_fn(|_| random.random::<f32>() - 0.5);
        let length = raw.iter().map(|value| value * value).sum::<f32>().sqrt();
        (id, (0..64).map(|n| raw[n % 6] / length).collect())
    };
    let users = (0..50).map(|n| vector(format!("u{n}"))).collect();
    let given = kindred_models::GivenFactors { users, items: (0..ITEMS).map(|n| vector(format!("i{n}"))).collect() };
    let (snapshot, progress) = (planted.snapshot(), kindred_models::Progress::default());
    let training = kindred_models::Training::new(snapshot.clone(), None, None, progress.clone()).unwrap();
    let model = registry::load(&given.model(&Default::default(), &training, &mut Default::default()).unwrap()).unwrap();
    let recall = |step: usize| {
        let eligible: ItemSet = (0..ITEMS).step_by(step).map(ItemIx::new).collect();
        let found = (0..50).map(|user| {
            let query = planted.asker(&format!("u{user}"));
            let scores =
                scorer(&model).score(&snapshot, &query, &eligible.iter().map(Into::into).collect::<Vec<_>>()).unwrap();
            let (exact, fast) = (
                TopK::of(10, eligible.iter().zip(scores)),
                scorer(&model).retrieve(&snapshot, &query, &eligible, 10).unwrap(),
            );
            assert!(fast.len() == 10 && fast.iter().all(|one| eligible.contains(one.item)));
            exact.iter().filter(|one| fast.contains(one)).count()
        });
        found.sum::<usize>()
    };
    assert_eq!([1, 2, 100].map(recall), [500; 3]);
    assert!(scorer(&model).accelerate(&progress).unwrap());
    assert!(recall(1) >= 485 && recall(2) >= 485 && recall(100) == 500);
}
