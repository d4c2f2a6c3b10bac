//! A synthetic freelancer marketplace, whose clients' true preferences are known.

use std::fmt::Write;

use itertools::Itertools;
use kindred_feature_store::{Duration, Time};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

pub const WORKS: [&str; 6] = ["photography", "writing", "design", "video", "translation", "programming"];
pub const SCOPES: [&str; 3] = ["small", "medium", "large"];
pub const BUDGETS: [&str; 3] = ["low", "medium", "high"];
const SHOWN: usize = 20;
const MESSAGED: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Job {
    pub work: &'static str,
    pub scope: &'static str,
    pub budget: &'static str,
}

pub struct Freelancer {
    pub id: String,
    pub experience_years: u32,
    /// Hidden from the data. One for each of [`WORKS`].
    skills: [f64; WORKS.len()],
}

impl Freelancer {
    /// Skill in the work, and a planted interaction: high budgets want experience, and low budgets avoid it.
    pub fn suitability(&self, job: &Job) -> f64 {
        let skill = WORKS.iter().zip(self.skills).find(|(work, _)| **work == job.work).map_or(0.0, |(_, skill)| skill);
        let budget = BUDGETS.iter().position(|budget| *budget == job.budget).map_or(0.0, |level| level as f64 - 1.0);
        skill + 0.9 * budget * (f64::from(self.experience_years) - 8.0) / 7.0
    }
}

pub struct Marketplace {
    pub freelancers: Vec<Freelancer>,
    random: Xoshiro256PlusPlus,
}

impl Marketplace {
    pub fn new(freelancers: usize, seed: u64) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let freelancer = |n| {
            let (talent, trade): (f64, _) = (random.sample(StandardNormal), random.random_range(0..WORKS.len()));
            let skill = |work| {
                0.3 * talent + 0.5 * random.sample::<f64, _>(StandardNormal) + if work == trade { 2.0 } else { 0.0 }
            };
            let skills = std::array::from_fn(skill);
            Freelancer { id: format!("freelancer-{n}"), experience_years: random.random_range(1..=15), skills }
        };
        Self { freelancers: (1..=freelancers).map(freelancer).collect(), random }
    }

    pub fn job(&mut self) -> Job {
        let mut pick = |options: &[&'static str]| options[self.random.random_range(0..options.len())];
        Job { work: pick(&WORKS), scope: pick(&SCOPES), budget: pick(&BUDGETS) }
    }

    pub fn items_csv(&self) -> String {
        let rows = self
            .freelancers
            .iter()
            .map(|one| format!("{},{},{}\n", one.id, one.experience_years, 25 + 5 * one.experience_years));
        std::iter::once("id,experience_years,hourly_rate\n".into()).chain(rows).collect()
    }

    /// A year of jobs up to `end`. Each shows some freelancers at random; the client messages the few who seem best,
    /// hires the first of those, and rates the work two days later.
    pub fn events_csv(&mut self, jobs: usize, end: Time) -> String {
        let mut csv = String::from("type,user,item,time,value,group,work,scope,budget\n");
        for n in 0..jobs {
            let (job, client) = (self.job(), self.random.random_range(0..jobs / 3 + 1));
            let posted =
                end - Duration::DAY.times(3.0) - Duration::MINUTE.times((362 * 24 * 60 * (jobs - n) / jobs) as f64);
            let shown = self.freelancers.sample(&mut self.random, SHOWN).collect_vec();
            let mut noise = |scale: f64| scale * self.random.sample::<f64, _>(StandardNormal);
            let seeming = shown.iter().map(|&one| (one.suitability(&job) + noise(0.6), one));
            let messaged =
                seeming.sorted_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, one)| one).take(MESSAGED).collect_vec();
            let mut event = |kind: &str, one: &Freelancer, after: Duration, value: String| {
                let Job { work, scope, budget } = job;
                writeln!(
                    csv,
                    "{kind},client-{client},{},{},{value},job-{n},{work},{scope},{budget}",
                    one.id,
                    posted + after
                )
                .ok();
            };
            shown.iter().for_each(|one| event("shown", one, Duration(0), String::new()));
            messaged.iter().for_each(|one| event("messaged", one, Duration::HOUR, String::new()));
            if let Some(hired) = messaged.first() {
                event("hired", hired, Duration::HOUR.times(6.0), String::new());
                let stars = (1.8 + 0.9 * hired.suitability(&job) + noise(0.5)).round().clamp(1.0, 5.0);
                event("rated", hired, Duration::DAY.times(2.0), stars.to_string());
            }
        }
        csv
    }
}
