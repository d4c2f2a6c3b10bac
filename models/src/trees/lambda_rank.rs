//! LambdaRank's gradients on NDCG, as XGBoost defines them, for a vector of pairs at a time.
//!
//! The library's own sort each request twice in every round and go pair by pair, which takes as long as the trees do.

use hessboost::data::{GroupInfo, MetaInfo};
use hessboost::metric::Cutoff;
use hessboost::objective::{GradPair, Loss};
use hessboost::prelude::*;
use itertools::{Itertools, izip};
use rayon::prelude::*;

use crate::holdout::metrics::discount;
use crate::maths::simd::{LANES, Simd, kernel};

/// A pair counts if one of its rows is above this rank, and so does a hit in the held-out score.
const DEPTH: usize = 20;
const REQUESTS_PER_PART: usize = 64;

/// For the requests of one matrix, whose labels do not change between rounds.
pub(super) struct LambdaRank {
    discounts: Vec<f32>,
    /// Each row's gain, over its request's ideal DCG.
    gains: Vec<f32>,
}

impl LambdaRank {
    pub fn new(labels: &[f32], requests: &GroupInfo) -> Self {
        let longest = requests.iter_ranges().map(|(start, end)| end - start).max().unwrap_or(0);
        let discounts = (0..longest).map(|place| discount(place) as f32).collect_vec();
        let mut gains = labels.iter().map(|level| level.exp2() - 1.0).collect_vec();
        for (start, end) in requests.iter_ranges() {
            let best = gains[start..end].iter().k_largest_by(DEPTH, |a, b| a.total_cmp(b));
            let ideal =
                best.zip(&discounts).map(|(gain, discount)| gain * discount).sum::<f32>().max(f32::MIN_POSITIVE);
            gains[start..end].iter_mut().for_each(|gain| *gain /= ideal);
        }
        Self { discounts, gains }
    }

    /// XGBoost's format has no place for another loss, so this gives the model the name of the one that it equals.
    pub fn renamed(model: &BoostedModel) -> Result<BoostedModel> {
        let mut json: serde_json::Value = serde_json::from_slice(&model.encode(ModelFormat::Json)?)?;
        json["objective"] = "rank:ndcg".into();
        BoostedModel::decode(json.to_string(), ModelFormat::Json)
    }
}

/// A vector of a request's rows.
#[derive(Clone, Copy, Default)]
struct Rows {
    scores: [f32; LANES],
    /// Infinite in the padding, which then outranks no row and is in no pair.
    gains: [f32; LANES],
    /// The exponential of the score, from which a pair's logistic is one division.
    odds: [f32; LANES],
    ranks: [u32; LANES],
    discounts: [f32; LANES],
    slopes: [f32; LANES],
    curvatures: [f32; LANES],
}

/// How many of `all` come before each of `scores`, which are those from `first` on. Ties go by position.
#[inline(always)]
fn ranks<S: Simd>(simd: S, scores: &[f32; LANES], first: u32, all: &[f32]) -> [u32; LANES] {
    let (mut ranks, positions) = ([0; LANES], std::array::from_fn::<_, LANES, _>(|lane| first + lane as u32));
    let (zero, one) = (simd.splat_u32s(0), simd.splat_u32s(1));
    for (rank, &score, &position) in
        izip!(S::as_mut_simd_u32s(&mut ranks).0, S::as_simd_f32s(scores).0, S::as_simd_u32s(&positions).0)
    {
        for (n, &other) in (0u32..).zip(all) {
            let (other, is_earlier) = (simd.splat_f32s(other), simd.less_than_u32s(simd.splat_u32s(n), position));
            let if_tied =
                simd.select_u32s(simd.equal_f32s(score, other), simd.select_u32s(is_earlier, one, zero), zero);
            *rank = simd.add_u32s(*rank, simd.select_u32s(simd.less_than_f32s(score, other), one, if_tied));
        }
    }
    ranks
}

kernel! {
    fn gradients<'a>(simd, discounts: &'a [f32], request: (&'a [f32], &'a [f32], f32), vectors: &'a mut Vec<Rows>, out: &'a mut [GradPair]) -> () {
        let (scores, gains, weight) = request;
        let best = scores.iter().fold(f32::NEG_INFINITY, |best, &score| if score > best { score } else { best });
        let [by_gap, least_gap] = if scores.iter().all(|score| *score == best) { [0.0, 1.0] } else { [1.0, 0.01] };
        vectors.clear();
        for (first, own, gains) in izip!((0u32..).step_by(LANES), scores.chunks(LANES), gains.chunks(LANES)) {
            let mut rows = Rows { gains: [f32::INFINITY; LANES], ..Rows::default() };
            rows.scores[..own.len()].copy_from_slice(own);
            rows.gains[..own.len()].copy_from_slice(gains);
            rows.ranks = ranks(simd, &rows.scores, first, scores);
            for (lane, score) in own.iter().enumerate() {
                (rows.odds[lane], rows.discounts[lane]) = ((score - best).max(-60.0).exp(), discounts[rows.ranks[lane] as usize]);
            }
            vectors.push(rows);
        }
        let mut total = 0.0;
        for (row, &gain) in gains.iter().enumerate().filter(|(_, gain)| **gain > 0.0) {
            let (own, at) = (&vectors[row / LANES], row % LANES);
            let (score, odds, rank, discount) = (own.scores[at], own.odds[at], own.ranks[at], own.discounts[at]);
            let [mut slopes, mut curvatures] = [[0.0; LANES]; 2];
            for rows in vectors.iter_mut() {
                for lane in 0..LANES {
                    let counts = f32::from(u8::from(rank.min(rows.ranks[lane]) < DEPTH as u32));
                    let swap = counts * (gain - rows.gains[lane]).max(0.0) * (discount - rows.discounts[lane]).abs();
                    let wrong = rows.odds[lane] / (odds + rows.odds[lane]);
                    let slope = wrong * swap / (by_gap * (score - rows.scores[lane]).abs() + least_gap);
                    let curvature = 2.0 * slope * (1.0 - wrong);
                    (slopes[lane], curvatures[lane]) = (slopes[lane] + slope, curvatures[lane] + curvature);
                    rows.slopes[lane] += slope;
                    rows.curvatures[lane] += curvature;
                }
            }
            let (own, slope) = (&mut vectors[row / LANES], slopes.iter().sum::<f32>());
            own.slopes[at] -= slope;
            own.curvatures[at] += curvatures.iter().sum::<f32>();
            total += 2.0 * slope;
        }
        let scale = weight * if total > 0.0 { total.ln_1p() / (total * std::f32::consts::LN_2) } else { 1.0 };
        for (out, rows) in out.chunks_mut(LANES).zip(&*vectors) {
            izip!(out, rows.slopes, rows.curvatures).for_each(|(out, slope, curvature)| *out = GradPair::new(scale * slope, scale * curvature));
        }
    }
}

impl Loss for LambdaRank {
    fn name(&self) -> &str {
        "kindred:ndcg"
    }

    fn gradient(&self, scores: &[f32], labels: &[f32], weights: Option<&[f32]>, out: &mut [GradPair]) {
        self.gradient_grouped(scores, labels, weights, None, out);
    }

    /// A request's weight is that of its first row, and counts beside the mean of them.
    fn gradient_grouped(
        &self,
        scores: &[f32],
        _: &[f32],
        weights: Option<&[f32]>,
        requests: Option<&GroupInfo>,
        mut out: &mut [GradPair],
    ) {
        let requests = requests.into_iter().flat_map(GroupInfo::iter_ranges).collect_vec();
        let weight = |start: usize| weights.map_or(1.0, |weights| weights[start]);
        let usual =
            (requests.iter().map(|(start, _)| f64::from(weight(*start))).sum::<f64>() / requests.len() as f64) as f32;
        let parts = requests
            .chunks(REQUESTS_PER_PART)
            .filter_map(|part| Some((part, out.split_off_mut(..part.last()?.1 - part[0].0)?)));
        parts.collect_vec().into_par_iter().for_each_init(Vec::new, |vectors, (part, out)| {
            for &(start, end) in part {
                let request = (&scores[start..end], &self.gains[start..end], weight(start) / usual);
                gradients(&self.discounts, request, vectors, &mut out[start - part[0].0..end - part[0].0]);
            }
        });
    }

    fn base_margins_info(&self, _: &MetaInfo) -> Vec<f32> {
        vec![0.0]
    }

    fn default_metric(&self) -> EvalMetric {
        EvalMetric::Ndcg(std::num::NonZeroUsize::new(DEPTH).map_or_else(Cutoff::all, Cutoff::from))
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;

    #[test]
    fn the_gradients_are_the_library_s_own() {
        let objective = Objective::RankNdcg(hessboost::objective::LambdaRank::new(DEPTH).unwrap());
        let theirs = TrainingParams::builder().objective(objective).build().unwrap().loss(1).unwrap();
        // The narrower the scores' range, the more ties there are.
        for (seed, distinct) in [1, 3, 50, 100_000].into_iter().enumerate() {
            let mut random = crate::seed::random(0, seed);
            let sizes = (1..150).map(|size| 1 + size % 70).collect_vec();
            let weights = sizes.iter().flat_map(|&size| vec![random.random_range(0.1..3.0); size]).collect_vec();
            let mut row = || {
                (
                    random.random_range(0..distinct) as f32 * 6.0 / distinct as f32,
                    random.random_range(-9..5).max(0) as f32,
                )
            };
            let (scores, labels): (Vec<_>, Vec<_>) = weights.iter().map(|_| row()).unzip();
            let requests = GroupInfo::from_sizes(&sizes);
            let [ours, theirs] = [&LambdaRank::new(&labels, &requests) as &dyn Loss, &*theirs].map(|loss| {
                let mut out = vec![GradPair::default(); scores.len()];
                loss.gradient_grouped(&scores, &labels, Some(&weights), Some(&requests), &mut out);
                out.into_iter().flat_map(|pair| [pair.grad, pair.hess]).collect_vec()
            });
            assert!(theirs.iter().any(|value| *value > 0.1));
            assert!(
                ours.iter().zip(theirs).all(|(ours, theirs)| (ours - theirs).abs() < 1e-5 + 1e-4 * theirs.abs()),
                "{distinct}"
            );
        }
    }
}
