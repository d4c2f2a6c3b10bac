//! Skip-gram with negative sampling, on all cores without locks and with the same result on any number of them.
//!
//! Items are dealt into blocks, and pairs are sorted by their two blocks. Cells that share no block are trained at
//! once, as in distributed SGD (Gemulla et al., 2011), each drawing its negatives from its own block.

use itertools::Itertools;
use kindred_feature_store::Result;
use rand::seq::SliceRandom;
use rand::{Rng, RngExt};
use rayon::prelude::*;

use super::Item2Vec;
use crate::Progress;
use crate::maths::Dense;
use crate::maths::simd::{self, kernel};
use crate::seed::{Random, random};

/// Sentences are turned into pairs in pieces of about this many words. A few pieces make a round of all cells.
const PIECE: usize = 8_192;
/// Pairs that share one draw of negatives, whose rows then stay in the cache.
const SHARING: usize = 4;
const AHEAD: usize = 6;
/// A negative table has about this many entries for each item.
const TABLE: f64 = 8.0;

/// The items of a basket or session, each by its rank in popularity.
pub(super) struct Sentence {
    pub words: Vec<u32>,
    pub is_ordered: bool,
}

pub(super) struct Corpus {
    pub sentences: Vec<Sentence>,
    /// For each word. Largest first.
    pub counts: Vec<u32>,
}

/// The two words' rows within their blocks.
type Pair = [u32; 2];

pub(super) struct Trainer<'a> {
    config: &'a Item2Vec,
    /// A power of two.
    blocks: usize,
    /// The chance that an occurrence of each word is kept.
    kept: Vec<f32>,
    /// For each block, its rows, each as often as it should be drawn.
    tables: Vec<Vec<u32>>,
}

impl<'a> Trainer<'a> {
    pub fn new(config: &'a Item2Vec, counts: &[u32]) -> Self {
        let total: f64 = counts.iter().map(|&count| f64::from(count)).sum();
        let blocks = (counts.len() / 16_384).next_power_of_two().clamp(2, 16);
        // Only a large catalogue has items that are common enough to say little.
        let common = f64::from(config.subsample).max(10.0 / counts.len() as f64) * total;
        let keep = |&count: &u32| if config.subsample == 0.0 { 1.0 } else { (common / f64::from(count)).sqrt() as f32 };
        let table = |block: usize| {
            let weights = counts
                .iter()
                .skip(block)
                .step_by(blocks)
                .map(|&count| f64::from(count).powf(config.exponent.into()))
                .collect_vec();
            let (scale, mut due, mut table) =
                (TABLE * weights.len() as f64 / weights.iter().sum::<f64>(), 0.0, Vec::new());
            for (row, weight) in (0..).zip(&weights) {
                due += weight * scale;
                table.resize(due.round() as usize, row);
            }
            table
        };
        Self { config, blocks, kept: counts.iter().map(keep).collect(), tables: (0..blocks).map(table).collect() }
    }

    /// The pairs of each cell.
    fn pairs(&self, sentences: &[&Sentence], mut random: Random) -> Vec<Vec<Pair>> {
        let (mut cells, mut words) = (vec![Vec::new(); self.blocks * self.blocks], Vec::new());
        let (mask, shift) = (self.blocks as u32 - 1, self.blocks.trailing_zeros());
        for sentence in sentences {
            words.clear();
            words.extend(
                sentence.words.iter().filter(|&&word| {
                    self.kept[word as usize] >= 1.0 || random.random::<f32>() < self.kept[word as usize]
                }),
            );
            if !sentence.is_ordered {
                words.shuffle(&mut random);
            }
            for (n, &centre) in words.iter().enumerate() {
                let (reach, centre): (usize, u32) = (random.random_range(1..=self.config.window), centre);
                for &other in words[n.saturating_sub(reach)..words.len().min(n + reach + 1)]
                    .iter()
                    .filter(|other| **other != centre)
                {
                    cells[((centre & mask) << shift | other & mask) as usize].push([centre >> shift, other >> shift]);
                }
            }
        }
        cells
    }

    /// Each word's input vector and output vector, and how many passes were made.
    pub fn train(&self, corpus: &Corpus, learning_rate: f32, progress: &Progress) -> Result<([Dense; 2], usize)> {
        let Item2Vec { factors, iterations, tolerance, negatives, seed, .. } = *self.config;
        let (rows, range) = (corpus.counts.len().div_ceil(self.blocks), 0.5 / factors as f32);
        let mut inputs = (0..self.blocks)
            .map(|block| {
                Dense::random(rows, factors, (-range, range), seed.wrapping_mul(64).wrapping_add(block as u64))
            })
            .collect_vec();
        let mut outputs = vec![Dense::zeros(rows, factors); self.blocks];
        let mut order = corpus.sentences.iter().collect_vec();
        let words: usize = order.iter().map(|sentence| sentence.words.len()).sum();
        // A small corpus is cut finer, so that the cells still take many turns in a pass.
        let piece = (order.len() * PIECE.min(words / 64) / words.max(1)).max(1);
        let (mut streams, mut previous, mut passes) = (random(seed, 0), f32::INFINITY, 0);
        while passes < iterations {
            order.shuffle(&mut streams);
            let (mut error, rounds) = (0.0, order.chunks(piece * self.blocks));
            for (n, sentences) in rounds.clone().enumerate() {
                let done = (passes as f32 + n as f32 / rounds.len() as f32) / iterations as f32;
                progress.report("embedding", done)?;
                let (rate, stream) = (learning_rate * (1.0 - done).max(0.01), streams.next_u64());
                let pieces: Vec<_> = sentences
                    .par_chunks(piece)
                    .enumerate()
                    .map(|(n, piece)| self.pairs(piece, random(stream, n)))
                    .collect();
                for turn in 0..self.blocks {
                    let cells =
                        inputs.par_iter_mut().zip(&mut outputs).enumerate().map(|(block, (inputs, outputs))| {
                            let other = (block + turn) % self.blocks;
                            let (cell, table) = (block * self.blocks + other, &self.tables[other]);
                            let mut random = random(!stream, cell);
                            pieces
                                .iter()
                                .map(|cells| {
                                    descend(&cells[cell], inputs, outputs, (table, negatives, rate), &mut random)
                                })
                                .sum::<f32>()
                        });
                    error += cells.collect::<Vec<_>>().into_iter().sum::<f32>();
                    outputs.rotate_left(1);
                }
            }
            passes += 1;
            if (std::mem::replace(&mut previous, error) - error).abs() < tolerance * error {
                break;
            }
        }
        let whole = |blocks: Vec<Dense>| {
            Dense::from_rows(corpus.counts.len(), factors, |word, row| {
                row.copy_from_slice(&blocks[word % self.blocks].row(word / self.blocks)[..factors])
            })
        };
        Ok(([inputs, outputs].map(whole), passes))
    }
}

/// The logistic function to within 0.012, from a rational approximation of tanh.
#[inline(always)]
fn logistic(x: f32) -> f32 {
    let half = (0.5 * x).clamp(-3.0, 3.0);
    0.5 + 0.5 * half * (27.0 + half * half) / (27.0 + 9.0 * half * half)
}

kernel! {
    /// One gradient step for each pair. Returns the sum of the absolute errors.
    fn descend<'a>(simd, pairs: &'a [Pair], inputs: &'a mut Dense, outputs: &'a mut Dense, drawing: (&'a [u32], usize, f32), random: &'a mut Random) -> f32 {
        let ((table, negatives, rate), mut error) = (drawing, 0.0);
        if pairs.is_empty() {
            return error;
        }
        let mut draw = |rows: &mut [u32]| rows.fill_with(|| table[((u64::from(random.next_u32()) * table.len() as u64) >> 32) as usize]);
        // The first target is the pair's own other word.
        let (mut targets, mut upcoming, mut steps) = (vec![0; negatives + 1], vec![0; negatives + 1], vec![0.0; negatives + 1]);
        let mut before = Dense::zeros(1, inputs.columns());
        let before = before.values_mut();
        draw(&mut upcoming);
        for (n, &[centre, other]) in pairs.iter().enumerate() {
            if n % SHARING == 0 {
                std::mem::swap(&mut targets, &mut upcoming);
                draw(&mut upcoming[1..]);
                for &row in &upcoming[1..] {
                    simd::prefetch(outputs.row(row as usize));
                }
            }
            if let Some(&[centre, other]) = pairs.get(n + AHEAD) {
                simd::prefetch(inputs.row(centre as usize));
                simd::prefetch(outputs.row(other as usize));
            }
            targets[0] = other;
            let input = inputs.row_mut(centre as usize);
            for (place, (step, &target)) in steps.iter_mut().zip(&targets).enumerate() {
                let miss = f32::from(u8::from(place == 0)) - logistic(simd::dot(simd, input, outputs.row(target as usize)));
                *step = if place > 0 && target == other { 0.0 } else { rate * miss };
                error += miss.abs();
            }
            simd::blend(simd, before, 0.0, 1.0, input);
            for (&step, &target) in steps.iter().zip(&targets) {
                let output = outputs.row_mut(target as usize);
                simd::add(simd, input, step, output);
                simd::add(simd, output, step, before);
            }
        }
        error
    }
}
