//! A Gaussian mixture with full covariances, fitted by expectation maximisation (Dempster, Laird and Rubin 1977).
//!
//! The means start from k-means++ (Arthur and Vassilvitskii 2007). A step costs points x components x dimensions squared.

use faer::linalg::solvers::Llt;
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Col, Mat, MatRef, Par, Side};
use kindred_feature_store::Result;
use rand::RngExt;
use rand::distr::weighted::WeightedIndex;
use rayon::prelude::*;

use super::diverged;

const MAX_STEPS: usize = 300;
const K_MEANS_STEPS: usize = 10;
/// Fitting ends when a step gains less mean log likelihood than this.
const TOLERANCE: f64 = 5e-3;
/// Added to each variance, so that a component cannot collapse onto a few points.
const VARIANCE_FLOOR: f64 = 2e-3;

/// Points are columns, here and in what follows.
struct Component {
    log_weight: f64,
    mean: Col<f64>,
    covariance: Llt<f64>,
}

impl Component {
    /// `shares` says how much of each point belongs to it.
    fn fit(points: MatRef<'_, f64>, shares: &[f64]) -> Result<Self> {
        let (dimensions, total) = (points.nrows(), shares.iter().sum::<f64>());
        let mean = Col::from_fn(dimensions, |i| {
            points.row(i).iter().zip(shares).map(|(x, share)| x * share).sum::<f64>() / total
        });
        let spread =
            Mat::from_fn(dimensions, shares.len(), |i, n| (points[(i, n)] - mean[i]) * (shares[n] / total).sqrt());
        let mut covariance = Mat::from_fn(dimensions, dimensions, |i, j| if i == j { VARIANCE_FLOOR } else { 0.0 });
        faer::linalg::matmul::matmul(&mut covariance, faer::Accum::Add, &spread, spread.transpose(), 1.0, Par::Seq);
        let covariance = covariance.llt(Side::Lower).map_err(|_| diverged())?;
        Ok(Self { log_weight: (total / shares.len() as f64).ln(), mean, covariance })
    }

    /// For each point, the log of weight times density, less a constant that all components share.
    fn log_densities(&self, points: MatRef<'_, f64>) -> Vec<f64> {
        let factor = self.covariance.L();
        let mut whitened = Mat::from_fn(points.nrows(), points.ncols(), |i, n| points[(i, n)] - self.mean[i]);
        solve_lower_triangular_in_place(factor, whitened.as_mut(), Par::Seq);
        let log_scale: f64 = factor.diagonal().column_vector().iter().map(|value| value.ln()).sum();
        whitened.col_iter().map(|point| self.log_weight - log_scale - point.squared_norm_l2() / 2.0).collect()
    }
}

pub struct GaussianMixture(Vec<Component>);

impl GaussianMixture {
    /// A component that is left with no points is dropped, so there may be fewer than `count`.
    pub fn fit(points: MatRef<'_, f64>, count: usize, seed: u64) -> Result<Self> {
        let mut shares = k_means(points, count, seed);
        let (mut mixture, mut likelihood) = (Self(Vec::new()), f64::NEG_INFINITY);
        for _ in 0..MAX_STEPS {
            shares.retain(|shares| shares.iter().sum::<f64>() > 1e-6);
            mixture.0 = shares.par_iter().map(|shares| Component::fit(points, shares)).collect::<Result<_>>()?;
            let previous = likelihood;
            (shares, likelihood) = mixture.memberships(points);
            if likelihood - previous < TOLERANCE {
                break;
            }
        }
        Ok(mixture)
    }

    /// For each component, each point's probability of coming from it; and the points' mean log likelihood.
    pub fn memberships(&self, points: MatRef<'_, f64>) -> (Vec<Vec<f64>>, f64) {
        let mut shares: Vec<_> = self.0.par_iter().map(|component| component.log_densities(points)).collect();
        let mut likelihood = 0.0;
        for n in 0..points.ncols() {
            let greatest = shares.iter().map(|shares| shares[n]).fold(f64::NEG_INFINITY, f64::max);
            shares.iter_mut().for_each(|shares| shares[n] = (shares[n] - greatest).exp());
            let total: f64 = shares.iter().map(|shares| shares[n]).sum();
            shares.iter_mut().for_each(|shares| shares[n] /= total);
            likelihood += greatest + total.ln();
        }
        (shares, likelihood / points.ncols() as f64)
    }
}

/// For each cluster, 1 for the points in it and 0 for the others. There must be a point.
fn k_means(points: MatRef<'_, f64>, count: usize, seed: u64) -> Vec<Vec<f64>> {
    let mut random = crate::seed::random(seed, 0);
    let distance = |n: usize, centre: &Col<f64>| {
        points.col(n).iter().zip(centre.iter()).map(|(a, b)| (a - b).powi(2)).sum::<f64>()
    };
    let mut centres = vec![points.col(random.random_range(0..points.ncols())).to_owned()];
    let mut gaps = vec![f64::INFINITY; points.ncols()];
    for newest in 0..count - 1 {
        gaps.iter_mut().enumerate().for_each(|(n, gap)| *gap = gap.min(distance(n, &centres[newest])));
        // This fails when every point is a centre already.
        let Ok(by_gap) = WeightedIndex::new(&gaps) else { break };
        centres.push(points.col(random.sample(by_gap)).to_owned());
    }
    let mut nearest = Vec::new();
    for _ in 0..K_MEANS_STEPS {
        let nearest_to = |n| {
            let distances = centres.iter().map(|centre| distance(n, centre)).enumerate();
            distances.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(cluster, _)| cluster)
        };
        nearest = (0..points.ncols()).into_par_iter().map(nearest_to).collect();
        let mut sums = vec![(Col::<f64>::zeros(points.nrows()), 0.0); centres.len()];
        for (point, &cluster) in points.col_iter().zip(&nearest) {
            sums[cluster].0 += point;
            sums[cluster].1 += 1.0;
        }
        for (centre, (sum, size)) in centres.iter_mut().zip(sums).filter(|(_, (_, size))| *size > 0.0) {
            *centre = sum / size;
        }
    }
    Vec::from_fn(centres.len(), |cluster| nearest.iter().map(|&own| f64::from(own == cluster)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_long_parallel_clouds_are_told_apart_and_equal_points_make_one_component() {
        let mut random = crate::seed::random(0, 0);
        let points = Mat::from_fn(2, 600, |axis, n| match axis {
            0 => random.random_range(-1.0..1.0),
            _ => (n % 2) as f64 * 1.5 + random.random_range(-0.05..0.05),
        });
        let (shares, _) = GaussianMixture::fit(points.as_ref(), 2, 0).unwrap().memberships(points.as_ref());
        let first = usize::from(shares[0][0] < 0.5);
        assert!((0..600).all(|n| shares[(first + n) % 2][n] > 0.99));

        let equal = Mat::<f64>::zeros(3, 20);
        let (shares, _) = GaussianMixture::fit(equal.as_ref(), 5, 0).unwrap().memberships(equal.as_ref());
        assert_eq!(shares, [[1.0; 20]]);
    }
}
