//! Segments, topics and clusters recover what was planted.

use itertools::Itertools;
use kindred_feature_store::{Index, UserIx, Value};
use kindred_models::segments::{Clusters, Parts, Segmentation, Topics};

use crate::planted::{GENRES, Planted, event, noise, record};

/// The share of members that are in the segment where most of their kind are, if each kind has its own.
fn purity(found: &Segmentation, kind: impl Fn(usize) -> usize) -> f64 {
    let kinds = found.members.iter().into_group_map_by(|member| kind(member.index));
    let homes = kinds
        .values()
        .map(|members| {
            members.iter().filter_map(|member| member.segment).counts().into_iter().max_by_key(|home| home.1).unwrap()
        })
        .collect_vec();
    assert!(homes.iter().map(|home| home.0).all_unique());
    assert!(found.members.iter().all(|member| (member.scores.iter().sum::<f32>() - 1.0).abs() < 1e-4));
    homes.iter().map(|home| home.1).sum::<usize>() as f64 / found.members.len() as f64
}

fn genre_of(data: &Planted) -> impl Fn(usize) -> usize {
    let snapshot = data.snapshot();
    move |user| snapshot.users.ids.name(UserIx::new(user))[1..].parse::<usize>().unwrap() % GENRES
}

#[test]
fn segments_are_the_planted_tastes_and_are_described_by_them() {
    let data = Planted::genres();
    let found = Parts { model: None, count: GENRES, seed: 0 }.find(&data.training()).unwrap();
    assert!(purity(&found, genre_of(&data)) > 0.98);
    for segment in &found.segments {
        assert_eq!(segment.item_attributes[0].what, segment.user_attributes[0].what);
        assert!(segment.user_attributes[0].lift > 3.0 && (45..56).contains(&segment.size));
    }
}

#[test]
fn topics_have_their_words_and_no_stop_words() {
    let words = [
        ["piano", "violin", "cello", "sonata"],
        ["goal", "striker", "league", "referee"],
        ["flour", "oven", "butter", "dough"],
    ];
    let text = |n: usize| {
        format!(
            "The Acme {} is of the {} and a {} in 2020",
            words[n % 3][noise(n) % 4],
            words[n % 3][noise(n + 500) % 4],
            words[n % 3][n % 4]
        )
    };
    let data = Planted::of([]);
    data.describe_items((0..120).map(|n| {
        (
            format!("i{n}"),
            record("about", Value::text(&if n % 7 == 0 { words[n % 3].join(" ").repeat(2) } else { text(n) })),
        )
    }));
    let found = Topics { attribute: None, count: 3, language: "en", stop_words: &["ACME".into()], seed: 0 }
        .find(&data.training())
        .unwrap();
    assert_eq!(purity(&found, |item| item % 3), 1.0);
    for topic in &found.segments {
        assert!(
            words.iter().any(|own| topic.words.iter().take(4).all(|word| own.contains(&&*word.what))),
            "{:?}",
            topic.words
        );
        assert!(topic.words.iter().all(|word| !["the", "acme", "2020"].contains(&&*word.what)));
    }
}

#[test]
fn clusters_are_the_planted_groups_with_any_options() {
    // Everyone also buys the same two things.
    let item = |user: usize, n: usize| {
        if n < 2 { format!("staple{n}") } else { format!("i{}", GENRES * (noise(50 * user + n) % 30) + user % GENRES) }
    };
    let data =
        Planted::of((0..400).flat_map(|user| (0..25).map(move |n| event(&format!("u{user}"), &item(user, n), None))));
    for options in [false, true] {
        let clusters = Clusters {
            model: None,
            components: 8,
            log: options,
            standardise: options,
            drop_popular: 2 * usize::from(options),
            min_size: Some(40),
            seed: 0,
        };
        let found = clusters.find(&data.training()).unwrap();
        assert!(found.segments.len() == GENRES && purity(&found, genre_of(&data)) > 0.95, "{:?}", found.notes);
    }
}
