//! Items as words, and baskets or sessions as sentences (Barkan and Koenigstein, 2016).
//!
//! As Caselles-Dupré et al. (2018) found, recommendation wants other settings than text: more passes, and negatives
//! drawn with little regard to popularity. A request is the mean of its items' vectors, and a score is a cosine.
//! Cost of a pass: events x window x negatives x factors.

mod skip_gram;

use std::borrow::Cow;

use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::{Index, Query, Result, Snapshot};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skip_gram::{Corpus, Sentence, Trainer};

use crate::algorithm::{Algorithm, Ladders, check_iterations, check_range};
use crate::maths::simd::normalise;
use crate::maths::{Dense, Entry, check_memory};
use crate::scorers::{Embedder, FactorScorer, Factors};
use crate::sequences::{Run, Sequences};
use crate::{Capabilities, Report, Serving, Training};

/// The most that popularity adds to a cosine. It orders the items for a request without a history.
const POPULARITY: f32 = 1e-4;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Item2Vec {
    /// The length of each vector.
    factors: usize,
    /// The most passes over the events.
    iterations: usize,
    /// Stop when a pass changes the error by less than this share. 0 runs every pass.
    tolerance: f32,
    /// The most items on each side that count as an item's company. A basket is shuffled for each pass.
    window: usize,
    /// How many random items each pair is told apart from.
    negatives: usize,
    /// Those are drawn by their popularity to this power.
    exponent: f32,
    /// An item with more than this share of the events is often skipped. 0 skips none.
    subsample: f32,
    /// The size of the first steps, which falls to nothing by the last pass. By default up to 0.3, and less where items have many events.
    learning_rate: Option<f32>,
    /// The half-life, in steps, of a request's own items. 0 weighs all alike. By default 1 in sessions, and otherwise 0.
    recency: Option<f32>,
    /// Seeds the start, the order and the negatives.
    seed: u64,
}

impl Default for Item2Vec {
    fn default() -> Self {
        Self {
            factors: 64,
            iterations: 15,
            tolerance: 0.0,
            window: 8,
            negatives: 8,
            exponent: -0.5,
            subsample: 1e-3,
            learning_rate: None,
            recency: None,
            seed: 0,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    sequences: Sequences,
    /// An item's row ends in its popularity, and a request's in a one.
    factors: Factors,
    recency: f32,
}

impl Algorithm for Item2Vec {
    const NAME: &'static str = "item2vec";
    const SUMMARY: &'static str =
        "Item vectors by skip-gram over baskets and sessions. A user is the mean of its items.";
    const CAPABILITIES: Capabilities = Capabilities::FACTORS;
    const TUNED: Ladders = &[("recency", &[0.0, 2.0, 8.0]), ("exponent", &[0.0, 0.5]), ("window", &[3.0, 16.0])];
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_range("factors", self.factors, 1..=4_096)?;
        check_iterations(self.iterations, self.tolerance)?;
        check_range("window", self.window, 1..=100)?;
        check_range("negatives", self.negatives, 1..=100)?;
        check_range("exponent", self.exponent, -1.0..=1.0)?;
        check_range("subsample", self.subsample, 0.0..=1.0)?;
        check_range("learning_rate", self.learning_rate.unwrap_or(1.0), 1e-4..=1.0)?;
        check_range("recency", self.recency.unwrap_or(0.0), 0.0..=1e9)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let (sequences, items) = (Sequences::new(training)?, training.snapshot.items.ids.len());
        check_memory(items as f64 * self.factors as f64, 4.0 * items as f64 * self.factors as f64, "factors")?;
        let runs = sequences.together(training, Self::NAME)?;
        let mut counts = vec![0u32; items];
        runs.iter().flat_map(|run| &run.steps).for_each(|step| counts[step.item.get()] += 1);
        let ranked = (0..items).filter(|&item| counts[item] > 0).sorted_by_key(|&item| !counts[item]).collect_vec();
        let mut words = vec![u32::MAX; items];
        (0..).zip(&ranked).for_each(|(word, &item)| words[item] = word);
        let sentence = |run: &Run| Sentence {
            words: run.steps.iter().map(|step| words[step.item.get()]).collect(),
            is_ordered: sequences.moments(&run.steps).nth(1).is_some(),
        };
        let corpus = Corpus {
            sentences: runs.par_iter().map(sentence).collect(),
            counts: ranked.iter().map(|&item| counts[item]).collect(),
        };
        // An item with few events has few steps in which to get anywhere.
        let rate = self.learning_rate.unwrap_or((2.0 / corpus.counts[ranked.len() / 2] as f32).clamp(0.025, 0.3));
        report.figure("learning_rate", rate.into());
        let ([inputs, outputs], passes) =
            Trainer::new(self, &corpus.counts).train(&corpus, rate, &training.progress)?;

        // The sum makes items alike that come together, and not only those that keep the same company.
        let mut sums = Dense::from_rows(inputs.rows(), self.factors, |word, row| {
            itertools::izip!(row, inputs.row(word), outputs.row(word))
                .for_each(|(sum, input, output)| *sum = input + output);
        });
        sums.centre();
        let vectors = Dense::from_rows(items, self.factors + 1, |item, row| {
            if let Some(sum) = sums.get(words[item] as usize) {
                row[..self.factors].copy_from_slice(&sum[..self.factors]);
                normalise(row);
                row[self.factors] = POPULARITY * counts[item] as f32 / corpus.counts[0] as f32;
            }
        });
        let stranger = Dense::from_rows(1, self.factors + 1, |_, row| row[self.factors] = 1.0);
        report.figure("sequences", runs.len() as f64);
        report.figure("items", ranked.len() as f64);
        report.figure("iterations", passes as f64);
        let in_sessions = training.schema.group == Some(kindred_feature_store::schema::GroupKind::Session);
        let recency = self.recency.unwrap_or(if in_sessions { 1.0 } else { 0.0 });
        Ok(Fitted { sequences, factors: Factors::new(&stranger, 0, vectors, self.factors)?, recency })
    }

    fn forget(fitted: &mut Fitted, erased: &Erased) -> Result<()> {
        fitted.factors.forget(erased);
        Ok(())
    }

    fn serve(fitted: Fitted) -> Result<Serving> {
        Ok(FactorScorer::serving(fitted))
    }
}

impl Embedder for Fitted {
    fn factors(&self) -> &Factors {
        &self.factors
    }

    fn request(&self, snapshot: &Snapshot, query: &Query) -> Result<Cow<'_, [f32]>> {
        let (steps, Factors { items, latent, .. }) = (self.sequences.recent(snapshot, query)?, &self.factors);
        let weighted = self.sequences.moments(&steps).rev().zip(0u32..).flat_map(|(moment, age)| {
            let weight = if self.recency > 0.0 { (-(age as f32) / self.recency).exp2() } else { 1.0 };
            moment.iter().map(move |step| Entry::new(step.item.get(), weight * step.amount))
        });
        let mut vector = items.weighted_sum(&weighted.filter(|entry| entry.at() < items.rows()).collect_vec());
        normalise(&mut vector[..*latent]);
        vector[*latent] = 1.0;
        Ok(Cow::Owned(vector))
    }
}
