//! Intervals for means over queries. A user's queries are drawn together, since they are not independent.

use itertools::Itertools;
use rand::RngExt;
use rayon::prelude::*;

use super::findings::Interval;
use crate::holdout::metrics::quantile;
use crate::seed::random;

const DRAWS: usize = 1_000;

/// For each series, which has a figure for each query, its mean with a 95% interval. All get the same draws.
/// `units` numbers each query's user.
pub(super) fn intervals(series: &[Vec<f64>], units: &[usize], seed: u64) -> Vec<Interval> {
    let (count, width) = (units.iter().max().map_or(0, |last| last + 1), series.len() + 1);
    // For each unit: its sum in each series, and then its number of queries.
    let mut sums = vec![0.0; count * width];
    for (query, unit) in units.iter().enumerate() {
        let figures = series.iter().map(|figures| figures[query]).chain([1.0]);
        sums[unit * width..].iter_mut().zip(figures).for_each(|(sum, figure)| *sum += figure);
    }
    let means = |drawn: &mut dyn Iterator<Item = usize>| {
        let mut totals = vec![0.0; width];
        drawn.for_each(|unit| totals.iter_mut().zip(&sums[unit * width..]).for_each(|(total, sum)| *total += sum));
        totals.iter().map(|total| total / totals[width - 1].max(1.0)).collect_vec()
    };
    let draw = |stream| {
        let mut random = random(seed, stream);
        means(&mut (0..count).map(|_| random.random_range(0..count)))
    };
    let (whole, draws): (_, Vec<_>) = (means(&mut (0..count)), (0..DRAWS).into_par_iter().map(draw).collect());
    let interval = |n: usize| {
        let sorted = draws.iter().map(|means| means[n]).sorted_by(f64::total_cmp).collect_vec();
        let [low, high] = [0.025, 0.975].map(|share| quantile(&sorted, share).unwrap_or(whole[n]));
        Interval { value: whole[n], low, high }
    };
    (0..series.len()).map(interval).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_hold_the_true_mean_as_often_as_they_say_though_users_repeat() {
        let holds = |seed: &u64| {
            let mut random = random(*seed, usize::MAX);
            let figures = (0..80).flat_map(|_| [random.random::<f64>(); 5]).collect_vec();
            let Interval { low, high, .. } =
                intervals(&[figures], &(0..400).map(|query| query / 5).collect_vec(), *seed)[0];
            (low..=high).contains(&0.5)
        };
        assert!((182..=197).contains(&(0..200).filter(holds).count()));
    }
}
