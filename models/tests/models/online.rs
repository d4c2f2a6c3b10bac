//! Simulated experiments that are read every day. `--nocapture` prints the figures that the manual quotes.

use kindred_feature_store::Token;
use kindred_models::evaluation::online::{Buckets, Comparison, Counts, Difference, Rate};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

#[derive(Debug, Clone, Copy)]
struct Traffic {
    arms: usize,
    is_interleaved: bool,
    visits_a_day: usize,
    /// Visitors come from so many users, of whom the first come and click far more. Without it, each is new.
    regulars: Option<usize>,
    /// The share of visits that one robot makes, which never clicks.
    robot: f64,
    click_rate: f64,
    /// How much more the challengers are clicked.
    lift: f64,
    /// The index of orders' Pareto distribution. Under 2, their variance is infinite.
    tail: f64,
}

const SHOP: Traffic = Traffic {
    arms: 2,
    is_interleaved: false,
    visits_a_day: 60,
    regulars: None,
    robot: 0.0,
    click_rate: 0.3,
    lift: 0.0,
    tail: 5.0,
};
const CONVERSIONS_PER_CLICK: f64 = 0.3;

struct Experiment {
    traffic: Traffic,
    random: Xoshiro256PlusPlus,
    salt: Token,
    has_come: Vec<bool>,
    arms: Vec<Buckets>,
}

impl Experiment {
    fn new(traffic: Traffic, seed: u64) -> Self {
        Self {
            traffic,
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            salt: Token(seed),
            has_come: vec![false; traffic.regulars.unwrap_or(1)],
            arms: vec![Buckets::default(); traffic.arms],
        }
    }

    fn visit(&mut self) {
        let Self { traffic, random, .. } = self;
        let (user, keenness) = match traffic.regulars {
            _ if random.random_bool(traffic.robot) => (0, 0.0),
            Some(regulars) => {
                let rank = random.random::<f64>().powi(3);
                ((rank * regulars as f64) as usize, 2.0 * (1.0 - rank))
            }
            None => (random.random::<u64>() as usize, 1.0),
        };
        let is_new = self.has_come.get_mut(user).is_none_or(|has_come| !std::mem::replace(has_come, true));
        let user = self.salt.with(Token(user as u64));
        let arm = (user.0 >> 32) as usize % traffic.arms;
        let lift = if arm > 0 { 1.0 + traffic.lift } else { 1.0 };
        let clicked = random.random_bool(traffic.click_rate * keenness * lift);
        let converted = clicked && random.random_bool(CONVERSIONS_PER_CLICK);
        let counts = Counts {
            users: is_new.into(),
            replies: 1.0,
            sessions: 1.0,
            clicked: clicked.into(),
            converted: converted.into(),
            revenue: if converted { 20.0 / (1.0 - random.random::<f64>()).powf(1.0 / traffic.tail) } else { 0.0 },
            ..Counts::default()
        };
        if !traffic.is_interleaved {
            return self.arms[arm].count(user, &counts);
        }
        let lead = counts.clicked * if random.random() { 1.0 } else { -1.0 };
        for (arm, lead) in self.arms.iter_mut().zip([-lead, lead]) {
            arm.count(user, &Counts { lead, contested: counts.clicked, ..counts });
        }
    }

    fn next_day(&mut self) -> Comparison<'_> {
        (0..self.traffic.visits_a_day).for_each(|_| self.visit());
        Comparison { arms: &self.arms, is_interleaved: self.traffic.is_interleaved }
    }

    /// The first day on which a difference is named, and that difference.
    fn first_verdict(mut self, days: usize) -> Option<(usize, Difference)> {
        (1..=days).find_map(|day| Some((day, *self.next_day().differences()?.first()?)))
    }
}

#[test]
fn at_most_one_in_twenty_experiments_between_equal_arms_ever_names_a_winner() {
    let regulars = Traffic { regulars: Some(100), ..SHOP };
    for (name, traffic) in [
        ("new visitors", SHOP),
        ("little traffic", Traffic { visits_a_day: 6, ..SHOP }),
        ("huge orders", Traffic { tail: 1.1, ..SHOP }),
        ("a robot", Traffic { robot: 0.7, ..SHOP }),
        ("a few regulars", Traffic { visits_a_day: 100, ..regulars }),
        ("four challengers", Traffic { arms: 5, regulars: Some(400), visits_a_day: 100, tail: 1.5, ..SHOP }),
        ("interleaving", Traffic { is_interleaved: true, ..SHOP }),
        ("interleaving for a few regulars", Traffic { is_interleaved: true, ..regulars }),
    ] {
        let named = (0..1_000).into_par_iter().filter_map(|seed| Experiment::new(traffic, seed).first_verdict(28));
        let named = named.count();
        println!("{name}: {named} of 1,000");
        assert!(named <= 50, "{name}: {named}");
    }
}

#[test]
fn a_true_lift_is_found_and_its_interval_holds_it_on_every_day() {
    let traffic = Traffic { visits_a_day: 2_000, click_rate: 0.1, lift: 0.1, ..SHOP };
    let users_needed = |seed| match Experiment::new(traffic, seed).first_verdict(200) {
        Some((day, Difference { is_better: true, .. })) => day * traffic.visits_a_day / 2,
        _ => usize::MAX,
    };
    let mut users: Vec<_> = (0..200).into_par_iter().map(users_needed).collect();
    users.sort_unstable();
    println!("users in each arm: {} find it half of the time, and {} four times in five", users[99], users[159]);
    // A test of one rate that is read once needs 14,750.
    assert!((14_750..=40_000).contains(&users[159]), "{}", users[159]);

    let ever_misses = |seed: &u64| {
        let mut experiment = Experiment::new(Traffic { visits_a_day: 300, lift: 0.5, ..SHOP }, *seed);
        (0..28).any(|_| {
            let comparison = experiment.next_day();
            let lift = comparison.lift(1, Rate::ClickThroughRate).unwrap();
            let rate = comparison.rate(1, Rate::ClickThroughRate).unwrap();
            !(lift.low..lift.high).contains(&0.15) || !(rate.low..rate.high).contains(&0.45)
        })
    };
    assert!((0..200).into_par_iter().filter(ever_misses).count() <= 13);
}
