//! Online experiments: the arms' figures, with intervals that hold however often they are read.
//!
//! An interval is a confidence sequence from Robbins's normal mixture, self-normalised (de la Peña, Klass and Lai,
//! 2004; Howard et al., 2021). Its variance is estimated, so it is asymptotic (Waudby-Smith et al., 2024).
//!
//! A user's replies are not independent, so users are hashed into buckets and the variance is the jackknife's over
//! those. A robot or one huge order then widens the interval as far as it moves the figure, and an arm takes the same
//! room however many users it has.

use std::collections::BTreeMap;

use itertools::Itertools;
use kindred_feature_store::Token;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::Interval;

/// The chance that an interval ever misses, and that an experiment between equal arms ever names a winner.
const ALPHA: f64 = 0.05;
/// The mixture's parameter, as the variance of so many outcomes. Intervals are tightest at about ten times as many,
/// lose little after that, and are wide before there are a few dozen.
const PRIOR_OUTCOMES: f64 = 25.0;
/// No difference is named until each arm has so many users.
pub const USERS_TO_JUDGE: u64 = 30;

/// Sums over replies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub users: f64,
    pub replies: f64,
    pub sessions: f64,
    /// The replies that led to a positive event, and to a conversion.
    pub clicked: f64,
    pub converted: f64,
    pub revenue: f64,
    /// The conversions whose revenue is not known.
    pub unpriced: f64,
    /// For interleaving: the lists that this arm won, less those that it lost; and those that had a credited choice.
    pub lead: f64,
    pub contested: f64,
}

impl Counts {
    fn add(&mut self, other: &Self, times: f64) {
        self.users += times * other.users;
        self.replies += times * other.replies;
        self.sessions += times * other.sessions;
        self.clicked += times * other.clicked;
        self.converted += times * other.converted;
        self.revenue += times * other.revenue;
        self.unpriced += times * other.unpriced;
        self.lead += times * other.lead;
        self.contested += times * other.contested;
    }
}

/// One arm's counts, by bucket of users.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Buckets(BTreeMap<u8, Counts>);

impl Buckets {
    pub fn count(&mut self, user: Token, counts: &Counts) {
        self.0.entry(user.0 as u8).or_default().add(counts, 1.0);
    }

    /// Adds `other`, or with -1 `times` takes it away.
    pub fn add(&mut self, other: &Self, times: f64) {
        other.0.iter().for_each(|(bucket, counts)| self.0.entry(*bucket).or_default().add(counts, times));
    }

    pub fn total(&self) -> Counts {
        let mut total = Counts::default();
        self.0.values().for_each(|counts| total.add(counts, 1.0));
        total
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Rate {
    ClickThroughRate,
    ConversionRate,
    RevenuePerSession,
}

impl Rate {
    /// Its numerator and denominator.
    fn parts(self, counts: &Counts) -> (f64, f64) {
        match self {
            Self::ClickThroughRate => (counts.clicked, counts.replies),
            Self::ConversionRate => (counts.converted, counts.replies),
            Self::RevenuePerSession => (counts.revenue, counts.sessions),
        }
    }

    fn ceiling(self) -> f64 {
        if self == Self::RevenuePerSession { f64::INFINITY } else { 1.0 }
    }
}

struct Estimate {
    value: f64,
    variance: f64,
    /// The mixture's parameter, on the scale of `variance`.
    prior: f64,
    degrees_of_freedom: f64,
}

impl Estimate {
    /// The ratio of two sums. `outcome` is what one typical outcome adds to the numerator.
    fn ratio(arm: &Buckets, parts: impl Fn(&Counts) -> (f64, f64), outcome: f64) -> Option<Self> {
        let (numerator, denominator) = parts(&arm.total());
        if denominator <= 0.0 {
            return None;
        }
        let value = numerator / denominator;
        let shift_without = |(own, of): (f64, f64)| {
            if of < denominator { (numerator - own) / (denominator - of) - value } else { value }
        };
        let shifts = arm.0.values().map(parts).filter(|(_, of)| *of > 0.0).map(shift_without).collect_vec();
        Some(Self {
            value,
            variance: shifts.iter().map(|shift| shift * shift).sum(),
            prior: PRIOR_OUTCOMES * (outcome / denominator).powi(2),
            degrees_of_freedom: (shifts.len() as f64 - 1.0).max(1.0),
        })
    }

    fn less(&self, other: &Self) -> Self {
        Self {
            value: self.value - other.value,
            variance: self.variance + other.variance,
            prior: self.prior.midpoint(other.prior),
            degrees_of_freedom: 2.0 * self.degrees_of_freedom.min(other.degrees_of_freedom),
        }
    }

    /// Misses the truth at some time with a chance of `alpha` at most. The truth lies from `floor` to `ceiling`.
    fn interval(&self, alpha: f64, floor: f64, ceiling: f64) -> Interval {
        let prior = self.prior.max(f64::MIN_POSITIVE);
        let spread = self.variance + prior;
        let z_squared = spread.ln() - prior.ln() - 2.0 * alpha.ln();
        // The first term by which Student's t exceeds the normal, since the variance is itself estimated.
        let small_sample = 1.0 + (z_squared + 1.0) / (4.0 * self.degrees_of_freedom);
        let radius = ((self.variance + self.prior) * z_squared).sqrt() * small_sample;
        let Self { value, .. } = *self;
        Interval { value, low: (value - radius).max(floor.min(value)), high: (value + radius).min(ceiling) }
    }
}

/// A challenger that differs from the baseline beyond noise.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Difference {
    pub arm: usize,
    /// `None` is users' preference in interleaved lists.
    pub rate: Option<Rate>,
    pub is_better: bool,
}

pub struct Comparison<'a> {
    /// The baseline, and then the challengers.
    pub arms: &'a [Buckets],
    pub is_interleaved: bool,
}

impl Comparison<'_> {
    fn estimate(&self, arm: usize, rate: Rate) -> Option<Estimate> {
        let outcome = if rate == Rate::RevenuePerSession { self.mean_order() } else { 1.0 };
        Estimate::ratio(self.arms.get(arm)?, |counts| rate.parts(counts), outcome)
    }

    fn mean_order(&self) -> f64 {
        let buckets = || self.arms.iter().flat_map(|arm| arm.0.values());
        let revenue: f64 = buckets().map(|counts| counts.revenue.abs()).sum();
        revenue / buckets().map(|counts| counts.converted).sum::<f64>().max(1.0)
    }

    pub fn rate(&self, arm: usize, rate: Rate) -> Option<Interval> {
        Some(self.estimate(arm, rate)?.interval(ALPHA, 0.0, rate.ceiling()))
    }

    /// A challenger's rate less the baseline's. All of an experiment's lifts share one chance of error (Bonferroni),
    /// even those of rates that have had no outcome yet, since they may still have one.
    pub fn lift(&self, arm: usize, rate: Rate) -> Option<Interval> {
        if arm == 0 || self.is_interleaved {
            return None;
        }
        let lift = self.estimate(arm, rate)?.less(&self.estimate(0, rate)?);
        let comparisons = Rate::iter().len() * (self.arms.len() - 1);
        Some(lift.interval(ALPHA / comparisons as f64, -rate.ceiling(), rate.ceiling()))
    }

    /// Under interleaving, the challenger's wins less its losses, as a share of the lists that had a credited choice.
    pub fn preference(&self) -> Option<Interval> {
        let estimate = Estimate::ratio(self.arms.get(1)?, |counts| (counts.lead, counts.contested), 1.0)?;
        Some(estimate.interval(ALPHA, -1.0, 1.0))
    }

    /// The lifts, or the preference, whose intervals exclude zero. `None` while an arm has too few users.
    pub fn differences(&self) -> Option<Vec<Difference>> {
        if self.arms.iter().any(|arm| arm.total().users < USERS_TO_JUDGE as f64) {
            return None;
        }
        let lifts = (1..self.arms.len()).cartesian_product(Rate::iter());
        let lifts = lifts.map(|(arm, rate)| (arm, Some(rate), self.lift(arm, rate)));
        let clear = lifts.chain([(1, None, self.preference())]).filter_map(|(arm, rate, interval)| {
            let Interval { low, high, .. } = interval?;
            (low > 0.0 || high < 0.0).then_some(Difference { arm, rate, is_better: low > 0.0 })
        });
        Some(clear.collect())
    }
}
