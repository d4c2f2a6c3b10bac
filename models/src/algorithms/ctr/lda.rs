//! Latent Dirichlet allocation by batch variational Bayes (Blei, Ng and Jordan, 2003).

use itertools::Itertools;
use kindred_feature_store::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::Progress;
use crate::algorithms::nmf::Loss;
use crate::algorithms::nmf::solver::{Fixed, Objective};
use crate::maths::{Dense, Entry, Sparse};

/// The Dirichlet priors, of a document's topics and of a topic's words.
const DOCUMENT_PRIOR: f32 = 0.3;
const WORD_PRIOR: f32 = 0.3;
const PASSES: usize = 40;
const INFERENCE_PASSES: usize = 12;

#[derive(Serialize, Deserialize)]
pub(super) struct Lda {
    /// For each word, the exponential of its expected log-probability in each topic.
    words: Dense,
}

/// exp(digamma(x)), by a rational function that is right for large `x` and, like it, falls fast below one.
fn geometric_mean(x: f32) -> f32 {
    x * x * x / (x * x + 0.5 * x + 0.25)
}

/// Turns each row of `block`, which holds weights by topic, into how many of its words' occurrences each topic takes.
/// That is NMF's multiplicative update for Kullback-Leibler loss, with costs of one.
fn share_out(counts: &Sparse, first: usize, block: &mut [f32], other: &Dense) {
    let objective = Objective { loss: Loss::Kl, observed_only: false, l1: 0.0, l2: 0.0 };
    let summary = &Dense::from_rows(1, other.columns(), |_, row| row.fill(1.0));
    Fixed { objective, rows: other, summary, sweeps: 1 }.update(counts, first, block);
}

impl Lda {
    pub fn forget(&mut self, words: &[usize]) {
        self.words.clear(words);
    }

    pub fn fit(documents: &Sparse, topics: usize, seed: u64, progress: &Progress) -> Result<Self> {
        let occurrences = documents.transpose();
        let mut model = Self { words: Dense::random(documents.columns(), topics, (0.01, 1.0), seed) };
        let mut weights = Dense::from_rows(documents.rows(), topics, |_, row| row.fill(1.0));
        for pass in 0..PASSES {
            progress.report("finding topics", pass as f32 / PASSES as f32)?;
            weights.blocks_mut().for_each(|(first, block)| model.reweigh(documents, first, block));
            let words = &mut model.words;
            words.blocks_mut().for_each(|(first, block)| share_out(&occurrences, first, block, &weights));
            let totals =
                words.column_sums().into_iter().map(|sum| sum + WORD_PRIOR * words.rows() as f32).collect_vec();
            *words = Dense::from_rows(words.rows(), topics, |word, row| {
                for (weight, count, total) in itertools::izip!(row, words.row(word), &totals) {
                    *weight = geometric_mean(count + WORD_PRIOR) / total;
                }
            });
        }
        Ok(model)
    }

    fn reweigh(&self, documents: &Sparse, first: usize, block: &mut [f32]) {
        share_out(documents, first, block, &self.words);
        for row in block.chunks_mut(self.words.width()) {
            row[..self.words.columns()].iter_mut().for_each(|count| *count = geometric_mean(*count + DOCUMENT_PRIOR));
        }
    }

    /// The share of a document that each topic has, with padding. All zeros if it has no known word.
    pub fn proportions(&self, counts: &[Entry]) -> Vec<f32> {
        let (document, mut weights) = (Sparse::from_rows(self.words.rows(), [counts]), vec![0.0; self.words.width()]);
        weights[..self.words.columns()].fill(1.0);
        (0..INFERENCE_PASSES).for_each(|_| self.reweigh(&document, 0, &mut weights));
        share_out(&document, 0, &mut weights, &self.words);
        let total = weights.iter().sum::<f32>().max(1e-12);
        weights.into_iter().map(|count| count / total).collect()
    }
}
