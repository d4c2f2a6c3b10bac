//! Clusters of users: a Gaussian mixture over item vectors, each user's mean membership of its components, and HDBSCAN.
//!
//! Both are fitted to samples, since the one costs dimensions squared for each item and the other users squared. Other
//! users join the cluster of the nearest sampled one.

use faer::Mat;
use hdbscan::{Hdbscan, HdbscanHyperParams, NnAlgorithm};
use itertools::Itertools;
use kindred_feature_store::{Error, Result, Side};
use rand::seq::SliceRandom;
use rayon::prelude::*;
use serde_json::json;

use super::{MOST, Member, Noun, Segmentation, by_size, fitted, no_members, portrait, vectors};
use crate::algorithm::check_range;
use crate::algorithms::Item2Vec;
use crate::interactions::{Cell, Interactions};
use crate::maths::simd::{self, kernel, normalise};
use crate::maths::{Dense, Entry, GaussianMixture, eigen};
use crate::seed::random;
use crate::{Model, ThingKind, Training, entry};

const DIMENSIONS: usize = 12;
const SAMPLED_ITEMS: usize = 8_000;
const SAMPLED_USERS: usize = 8_000;

pub struct Clusters<'a> {
    /// Whose item vectors to use. Without it, `item2vec` is fitted.
    pub model: Option<&'a Model>,
    pub components: usize,
    /// Whether users' probabilities are logged, and then standardised, before they are clustered.
    pub log: bool,
    pub standardise: bool,
    /// How many of the most popular items to leave out.
    pub drop_popular: usize,
    /// The fewest users in a cluster. By default 2% of them, or fewer if that finds none.
    pub min_size: Option<usize>,
    pub seed: u64,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Precondition(format!("clustering failed: {error}"))
}

fn standardise(matrix: &mut Dense, scale: bool) {
    let (rows, width) = (matrix.rows() as f32, matrix.width());
    matrix.centre();
    if scale {
        let gram = matrix.gram();
        let spreads = (0..width).map(|n| (gram.row(n)[n] / rows).sqrt().max(1e-6)).collect_vec();
        matrix
            .values_mut()
            .chunks_mut(width)
            .for_each(|row| row.iter_mut().zip(&spreads).for_each(|(value, spread)| *value /= spread));
    }
}

kernel! {
    /// `halves` has half the squared length of each row of `among`.
    fn nearest<'a>(simd, point: &'a [f32], among: &'a Dense, halves: &'a [f32]) -> usize {
        let mut best = (0, f32::NEG_INFINITY);
        for (n, half) in halves.iter().enumerate() {
            let closeness = simd::dot(simd, point, among.row(n)) - half;
            if closeness > best.1 {
                best = (n, closeness);
            }
        }
        best.0
    }
}

impl Clusters<'_> {
    /// For each of `kept`, which are in order of popularity, its probability of coming from each component.
    fn mixture(&self, items: &Dense, kept: &[usize]) -> Result<Dense> {
        let mut points = Dense::from_rows(kept.len(), items.columns(), |n, row| {
            row.copy_from_slice(&items.row(kept[n])[..row.len()]);
            normalise(row);
        });
        standardise(&mut points, false);
        points.transform(eigen(&points.gram())?.1.as_ref());
        let all = Mat::from_fn(DIMENSIONS.min(items.columns()), kept.len(), |axis, n| f64::from(points.row(n)[axis]));
        let sample = all.subcols(0, SAMPLED_ITEMS.min(kept.len()));
        let mixture = GaussianMixture::fit(sample, self.components.min(kept.len().div_ceil(4)), self.seed)?;
        let (chances, _) = mixture.memberships(all.as_ref());
        Ok(Dense::from_rows(kept.len(), chances.len(), |n, row| {
            row.iter_mut().zip(&chances).for_each(|(cell, chances)| *cell = chances[n] as f32);
        }))
    }

    fn cluster(&self, members: &mut [Member], training: &Training) -> Result<usize> {
        let components = members[0].scores.len();
        let mut points = Dense::from_rows(members.len(), components, |n, row| {
            // The floor keeps a component that a user never touched from outweighing the ones that it did.
            let read = |chance: f32| if self.log { (chance + 1.0 / components as f32).ln() } else { chance };
            row.iter_mut().zip(&members[n].scores).for_each(|(cell, chance)| *cell = read(*chance));
        });
        standardise(&mut points, self.standardise);
        let mut order = (0..members.len()).collect_vec();
        order.shuffle(&mut random(self.seed, 0));
        order.truncate(SAMPLED_USERS);
        let sample = Dense::from_rows(order.len(), components, |n, row| {
            row.copy_from_slice(&points.row(order[n])[..components])
        });
        let rows = (0..order.len()).map(|n| sample.row(n)[..components].to_vec()).collect_vec();
        let sizes = match self.min_size {
            Some(size) => vec![(size * order.len()).div_ceil(members.len()).max(2)],
            None => [50, 150, 450].into_iter().map(|parts| (order.len() / parts).max(5)).dedup().collect(),
        };
        let mut labels = vec![-1; order.len()];
        for smallest in sizes.into_iter().filter(|smallest| 2 * smallest <= order.len()) {
            let parameters = HdbscanHyperParams::builder().min_cluster_size(smallest).min_samples(smallest.min(3));
            labels = Hdbscan::new(&rows, parameters.nn_algorithm(NnAlgorithm::KdTree).build())
                .cluster_par()
                .map_err(failed)?;
            training.progress.report("clustering", 0.9)?;
            if labels.iter().any(|label| *label >= 0) {
                break;
            }
        }
        let halves = rows.iter().map(|row| row.iter().map(|value| value * value / 2.0).sum()).collect_vec();
        members.par_iter_mut().enumerate().for_each(|(n, member)| {
            member.segment = usize::try_from(labels[nearest(points.row(n), &sample, &halves)]).ok()
        });
        Ok(members.iter().filter_map(|member| member.segment).max().map_or(0, |last| last + 1))
    }

    pub fn find(&self, training: &Training) -> Result<Segmentation> {
        check_range("components", self.components, 2..=MOST)?;
        check_range("min_size", self.min_size.unwrap_or(2), 2..=1 << 30)?;
        let (snapshot, Interactions { matrix, .. }) =
            (&training.snapshot, Interactions::new(training, Cell::Preference)?);
        if snapshot.users.count() == 0 {
            return Err(no_members("a cluster"));
        }
        // Small steps keep the broad kinds of items, where ranking wants each item's nearest few.
        let settings = json!({"factors": 32, "iterations": 8, "learning_rate": 0.05, "exponent": 0.75, "negatives": 5, "seed": self.seed});
        let fit = || fitted(&entry::Entry::of::<Item2Vec>(), settings, training, 0.5);
        let own = self.model.is_none().then(fit).transpose()?;
        let items =
            vectors(self.model.or(own.as_ref()).ok_or_else(|| no_members("a cluster"))?, snapshot, ThingKind::Item)?;
        let counts = matrix.column_counts();
        let known =
            (0..counts.len()).filter(|&item| counts[item] > 0 && items.row(item).iter().any(|value| *value != 0.0));
        let kept = known.sorted_by_key(|&item| !counts[item]).skip(self.drop_popular).collect_vec();
        if kept.len() < 8 {
            return Err(Error::Precondition(format!(
                "clusters need at least 8 items with events, and {} are left",
                kept.len()
            )));
        }
        training.progress.report("fitting the mixture", 0.5)?;
        let chances = self.mixture(&items, &kept)?;
        let mut places = vec![None; counts.len()];
        kept.iter().enumerate().for_each(|(place, &item)| places[item] = Some(place));
        let chosen = |user: usize| matrix.row(user).iter().filter(|cell| cell.value > 0.0);
        let member = |index: usize| {
            let own = chosen(index).filter_map(|cell| Some(Entry::new(places[cell.at()]?, cell.value))).collect_vec();
            let mut scores = chances.weighted_sum(&own);
            scores.truncate(chances.columns());
            let total: f32 = scores.iter().sum();
            (total > 0.0).then(|| Member {
                index,
                segment: None,
                scores: scores.iter().map(|score| score / total).collect(),
            })
        };
        let mut members: Vec<Member> = (0..snapshot.users.ids.len()).into_par_iter().filter_map(member).collect();
        if members.is_empty() {
            return Err(no_members("a cluster"));
        }
        training.progress.report("clustering", 0.6)?;
        let count = self.cluster(&mut members, training)?;
        let segments =
            by_size(&mut members, count, Noun::Cluster).into_iter().map(|(_, segment)| segment).collect_vec();

        let mut weights = Dense::zeros(counts.len(), count);
        for (user, cluster) in members.iter().filter_map(|member| Some((member.index, member.segment?))) {
            chosen(user).for_each(|cell| weights.row_mut(cell.at())[cluster] += cell.value);
        }
        let outside = members.iter().filter(|member| member.segment.is_none()).count();
        let mut notes = vec![format!("{outside} of {} users are in no cluster.", members.len())];
        if 2 * outside > members.len() {
            notes.push("Most users' tastes shade into each other, with no gaps between groups. Try a lower min_size, the log option or dropping popular items; or use segments, which place everyone.".into());
        }
        let columns = (1..=chances.columns()).map(|n| format!("component-{n}")).collect();
        let mut found = Segmentation { side: Side::User, segments, columns, members, notes };
        portrait::draw(&mut found, &weights, training);
        Ok(found)
    }
}
