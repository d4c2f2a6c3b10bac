//! Factors that another system trained.

use faer::Mat;
use faer::linalg::solvers::Solve;
use kindred_feature_store::records::EventRecord;
use kindred_models::{GivenFactors, Report, Settings, registry};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::planted::{Planted, event, scorer};

const FACTORS: usize = 5;
const ITEMS: usize = 30;

/// From a count, its confidence; and from the number of items in a history, its penalty.
type Objective = (fn(f64) -> f64, fn(f64) -> f64);

fn solved(items: &Mat<f64>, history: &[usize], (confidence, penalty): Objective) -> Vec<f32> {
    let counts: Vec<_> = (0..ITEMS).map(|item| history.iter().filter(|own| **own == item).count() as f64).collect();
    let weight = |item: usize| if counts[item] > 0.0 { confidence(counts[item]) } else { 1.0 };
    let weighted = Mat::from_fn(FACTORS, ITEMS, |factor, item| items[(item, factor)] * weight(item));
    let penalty = penalty(counts.iter().filter(|count| **count > 0.0).count() as f64);
    let normal = &weighted * items + Mat::<f64>::identity(FACTORS, FACTORS) * faer::Scale(penalty);
    let exact = normal.partial_piv_lu().solve(&weighted * Mat::from_fn(ITEMS, 1, |item, _| counts[item].min(1.0)));
    (0..FACTORS).map(|factor| exact[(factor, 0)] as f32).collect()
}

#[test]
fn fold_in_solves_the_objective_that_the_vectors_were_trained_for() {
    let spark: Objective = (|count| 1.0 + 7.0 * count, |items| 0.3 * items);
    let implicit: Objective = (|count| 12.0 * count, |_| 0.5);
    for (objective, kind, whose) in [(spark, Some("bought"), "Spark's"), (implicit, None, "Kindred's")] {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
        let items = Mat::from_fn(ITEMS, FACTORS, |_, _| random.random_range(-1.0..1.0));
        let mut histories: Vec<Vec<usize>> =
            (0..40).map(|user| (0..3 + user % 9).map(|_| random.random_range(0..ITEMS)).collect()).collect();
        let choice = |user: usize, item: &usize| EventRecord {
            kind: kind.map(Into::into),
            ..event(&format!("u{user}"), &format!("i{item}"), None)
        };
        let vector = |item: usize| (0..FACTORS).map(|factor| items[(item, factor)] as f32).collect();
        let given = GivenFactors {
            users: (0..40).map(|user| (format!("u{user}"), solved(&items, &histories[user], objective))).collect(),
            items: (0..ITEMS).map(|item| (format!("i{item}"), vector(item))).collect(),
        };
        // Some users have had events since the export.
        histories[..10].iter_mut().for_each(|history| history.push(0));
        let data = Planted::of((0..40).flat_map(|user| histories[user].iter().map(move |item| choice(user, item))));
        let mut report = Report::default();
        let model = registry::load(&given.model(&Settings::new(), &data.training(), &mut report).unwrap()).unwrap();
        assert!(report.notes.concat().contains(whose), "{:?}", report.notes);

        histories[20].extend([3, 4, 4]);
        data.dataset.record_events([3, 4, 4].iter().map(|item| choice(20, item)).collect()).unwrap();
        let expected = solved(&items, &histories[20], objective);
        for (id, item) in &given.items {
            let found = scorer(&model).score(&data.snapshot(), &data.asker("u20"), &[data.items(&[id])[0].into()]);
            let score: f32 = item.iter().zip(&expected).map(|(a, b)| a * b).sum();
            assert!((found.unwrap()[0] - score).abs() < 0.005, "{whose}: {:?}", report.notes);
        }
    }
}
