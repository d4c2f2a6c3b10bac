//! What each outcome is worth, by a regression of a figure for each user on how much of each outcome the user had.

use faer::Mat;
use faer::linalg::solvers::DenseSolveCore;
use itertools::Itertools;
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Error, Index, Result};

use crate::algorithms::VALUE_SUFFIX;
use crate::evaluation::Interval;
use crate::{Training, attributes};

const MOST_TYPES: usize = 50;

/// Each outcome's coefficient with its 95% interval, and the number of users. It shows association, not cause.
pub fn suggest(training: &Training, kpi: &str) -> Result<(Vec<(String, Interval)>, usize)> {
    let (snapshot, field) = (&training.snapshot, attributes::named(&training.schema, Scope::User, kpi, "kpi")?);
    let (column, present, meanings) =
        (snapshot.users.attributes.get(&field.name), snapshot.present(), training.schema.meanings(snapshot));
    let users = (0..snapshot.users.ids.len())
        .filter_map(|user| Some((user, column.at(Some(user), present).number()?)))
        .collect_vec();
    let types =
        snapshot.types.iter().filter(|(kind, _)| meanings[kind.get()].weight != 0.0).take(MOST_TYPES).collect_vec();
    // For each type, its count and then the sum of its values.
    let mut totals = Mat::<f64>::zeros(users.len(), 2 * types.len());
    for (row, (user, _)) in users.iter().enumerate() {
        for event in snapshot.history.of_user(Index::new(*user)).filter_map(|index| snapshot.history.get(index)) {
            if let Some(n) = types.iter().position(|(kind, _)| Some(*kind) == event.kind) {
                totals[(row, 2 * n)] += 1.0;
                totals[(row, 2 * n + 1)] += if event.value.is_nan() { 0.0 } else { event.value };
            }
        }
    }
    let varying = (0..totals.ncols()).filter(|&n| !totals.col(n).iter().all_equal()).collect_vec();
    if varying.is_empty() || users.len() < varying.len() + 10 {
        return Err(Error::Precondition(format!(
            "{} users have a number as `{}`, and they differ in {} outcomes: too few for a regression",
            users.len(),
            field.name,
            varying.len()
        )));
    }
    let x = Mat::from_fn(users.len(), varying.len() + 1, |row, n| {
        varying.get(n).map_or(1.0, |&column| totals[(row, column)])
    });
    let y = Mat::from_fn(users.len(), 1, |row, _| users[row].1);
    let mut gram = x.transpose() * &x;
    // Outcomes that always come together then get a wide interval, and not a failure.
    (0..gram.nrows()).for_each(|n| gram[(n, n)] *= 1.0 + 1e-9);
    let inverse = gram.partial_piv_lu().inverse();
    let coefficients = &inverse * (x.transpose() * &y);
    let noise = (&y - &x * &coefficients).squared_norm_l2() / (users.len() - x.ncols()) as f64;
    let worth = |(n, column): (usize, &usize)| {
        let name = format!("{}{}", types[column / 2].1, if column % 2 == 1 { VALUE_SUFFIX } else { "" });
        (name, Interval::normal(coefficients[(n, 0)], noise * inverse[(n, n)]))
    };
    Ok((varying.iter().enumerate().map(worth).collect(), users.len()))
}
