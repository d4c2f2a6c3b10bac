//! The ranker on a marketplace whose true preferences are known.

use kindred::samples::marketplace::{BUDGETS, Job, Marketplace, WORKS};

use crate::harness::{Kindred, marketplace};

/// The top ten for each job, as positions among the freelancers.
fn lists(kindred: &Kindred, market: &Marketplace, jobs: &[Job], with_context: bool) -> Vec<Vec<usize>> {
    let row = |(n, job): (usize, &Job)| {
        if with_context { format!("{n},{},{},{}\n", job.work, job.scope, job.budget) } else { format!("{n},,,\n") }
    };
    let queries = format!("query,work,scope,budget\n{}", jobs.iter().enumerate().map(row).collect::<String>());
    let position = |row: &crate::harness::Row| market.freelancers.iter().position(|one| one.id == row["item"]).unwrap();
    kindred.answer(&["recommend"], &queries).chunks(10).map(|rows| rows.iter().map(position).collect()).collect()
}

/// NDCG@10 against the oracle's ten best, graded by how much better than its eleventh each truly is. The oracle gets 1.
fn ndcg(market: &Marketplace, jobs: &[Job], lists: &[Vec<usize>]) -> f64 {
    let one = |(job, list): (&Job, &Vec<usize>)| {
        let suitability: Vec<f64> = market.freelancers.iter().map(|one| one.suitability(job)).collect();
        let mut ideal = suitability.clone();
        ideal.sort_by(|a, b| b.total_cmp(a));
        let dcg = |values: &mut dyn Iterator<Item = f64>| {
            values.zip(2..12).map(|(s, rank)| (s - ideal[10]).max(0.0) / f64::from(rank).log2()).sum::<f64>()
        };
        dcg(&mut list.iter().map(|&n| suitability[n])) / dcg(&mut ideal.iter().copied())
    };
    jobs.iter().zip(lists).map(one).sum::<f64>() / jobs.len() as f64
}

#[test]
fn the_ranker_nears_the_oracle_needs_context_and_finds_the_interaction() {
    let (kindred, mut market) = marketplace(200, 6_000);
    kindred.run(&["train", "m", "--algorithm", "ranker"]);
    let jobs: Vec<Job> = (0..200).map(|_| market.job()).collect();
    let [with, without] = [true, false].map(|context| ndcg(&market, &jobs, &lists(&kindred, &market, &jobs, context)));
    let [low, medium, high] = BUDGETS.map(|budget| {
        let listed = lists(&kindred, &market, &WORKS.map(|work| Job { work, scope: "medium", budget }), true).concat();
        listed.iter().map(|&n| f64::from(market.freelancers[n].experience_years)).sum::<f64>() / listed.len() as f64
    });
    println!("NDCG {with:.3}, without context {without:.3}; years by budget {low:.1}, {medium:.1}, {high:.1}");
    assert!(with >= 0.9 && without < 0.5 * with, "{with} and {without}");
    assert!(low + 1.5 < medium && medium + 1.5 < high, "{low}, {medium}, {high}");
}
