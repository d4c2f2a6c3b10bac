//! Shallow trees, evaluated without a branch for many rows at once.
//!
//! Every tree is padded to the same full shape. Each of its tests is put to a vector of rows, and the answers select
//! among the leaves. That is more work than one row's path, and several times less than a vector's paths.

use crate::maths::simd::{Simd, kernel};

const DEEPEST: usize = 6;
/// The vectors of rows that go through a tree together.
const VECTORS: usize = 2;

pub enum Node<'a> {
    Leaf(f32),
    Split { feature: usize, rule: Rule<'a>, missing_goes_left: bool, children: [usize; 2] },
}

/// What goes left.
#[derive(Clone, Copy)]
pub enum Rule<'a> {
    Below(f32),
    Among(&'a [u32]),
}

/// A row goes left if this word of it, masked, is below the threshold.
#[derive(Debug, Clone, Copy, Default)]
struct Test {
    word: u32,
    mask: u32,
    threshold: u32,
}

/// How one of a row's words comes from one of its features.
#[derive(Debug, Clone)]
enum Word {
    /// The number's [`key`], or this if it is missing.
    Number { missing: u32 },
    /// A bit for each of up to 32 tests, set where the category goes right.
    Category { tests: u32, missing: u32, of: Vec<u32> },
}

#[derive(Debug, Clone)]
pub struct Forest {
    width: usize,
    depth: usize,
    base: f32,
    words: Vec<(usize, Word)>,
    /// For each tree, 2^depth of each. The root's test is at 1, and the children of `n` at `2n` and `2n + 1`.
    tests: Vec<Test>,
    leaves: Vec<f32>,
}

/// An integer in the same order as the number.
#[inline(always)]
fn key(number: f32) -> u32 {
    let bits = (number + 0.0).to_bits();
    bits ^ (((bits as i32 >> 31) as u32) | 1 << 31)
}

impl Forest {
    /// `node` gives a tree's node by its number, the root's being 0. `None` if some tree is too deep, or
    /// reads beyond a row of `width` features.
    pub fn new<'a>(
        width: usize,
        depth: usize,
        base: f32,
        trees: usize,
        node: impl Fn(usize, usize) -> Option<Node<'a>>,
    ) -> Option<Self> {
        let (depth, words) = (depth.clamp(4, DEEPEST), Vec::new());
        let size = 1 << depth;
        let mut forest =
            Self { width, depth, base, words, tests: vec![Test::default(); trees * size], leaves: Vec::new() };
        for tree in 0..trees {
            let mut numbers = vec![0; 2 * size];
            for place in 1..2 * size {
                match node(tree, numbers[place])? {
                    Node::Leaf(value) if place >= size => forest.leaves.push(value),
                    Node::Leaf(_) => (numbers[2 * place], numbers[2 * place + 1]) = (numbers[place], numbers[place]),
                    Node::Split { feature, .. } if place >= size || feature >= width => return None,
                    Node::Split { feature, rule, missing_goes_left, children } => {
                        forest.tests[tree * size + place] = forest.test(feature, rule, missing_goes_left)?;
                        numbers[2 * place..][..2].copy_from_slice(&children);
                    }
                }
            }
        }
        // A padding test reads the first word.
        forest.words.extend(forest.words.is_empty().then_some((0, Word::Number { missing: 0 })));
        (width > 0).then_some(forest)
    }

    fn test(&mut self, feature: usize, rule: Rule<'_>, missing_goes_left: bool) -> Option<Test> {
        let if_missing = if missing_goes_left { 0 } else { u32::MAX };
        let fits = |(own, word): &(usize, Word)| match (word, rule) {
            (Word::Number { missing }, Rule::Below(_)) => *own == feature && *missing == if_missing,
            (Word::Category { tests, .. }, Rule::Among(_)) => *own == feature && *tests < u32::BITS,
            _ => false,
        };
        let word = self.words.iter().position(fits).unwrap_or_else(|| {
            self.words.push(match rule {
                Rule::Below(_) => (feature, Word::Number { missing: if_missing }),
                Rule::Among(_) => (feature, Word::Category { tests: 0, missing: 0, of: Vec::new() }),
            });
            self.words.len() - 1
        });
        let (mask, threshold) = match (&mut self.words[word].1, rule) {
            (Word::Category { tests, missing, of }, Rule::Among(left)) => {
                let (bit, end) = (1 << *tests, u16::try_from(*left.iter().max().unwrap_or(&0)).ok()? as usize + 1);
                of.resize(of.len().max(end), u32::MAX);
                left.iter().for_each(|&category| of[category as usize] &= !bit);
                (*tests, *missing) = (*tests + 1, *missing | (bit & if_missing));
                (bit, 1)
            }
            (_, Rule::Below(threshold)) => (u32::MAX, key(threshold)),
            _ => return None,
        };
        Some(Test { word: word as u32, mask, threshold })
    }

    /// One output for each row. A row's does not depend on the others.
    pub fn predict(&self, rows: &[f32]) -> Vec<f32> {
        predict(self, rows)
    }
}

/// Adds every tree's output to `$sums`. There is a `_` for each level.
macro_rules! add_trees {
    ($simd:ident, $forest:ident, $words:ident, $sums:ident, $size:literal, $($levels:tt)*) => {
        for (tests, leaves) in $forest.tests.as_chunks::<$size>().0.iter().zip($forest.leaves.as_chunks::<$size>().0) {
            let outputs = subtree!($simd, tests, leaves, $words, $size, 1, $($levels)*);
            $sums = [$simd.add_f32s($sums[0], outputs[0]), $simd.add_f32s($sums[1], outputs[1])];
        }
    };
}

macro_rules! subtree {
    ($simd:ident, $tests:ident, $leaves:ident, $words:ident, $size:literal, $place:expr,) => {
        [$simd.splat_f32s($leaves[$place - $size]); VECTORS]
    };
    ($simd:ident, $tests:ident, $leaves:ident, $words:ident, $size:literal, $place:expr, _ $($levels:tt)*) => {{
        let left = subtree!($simd, $tests, $leaves, $words, $size, 2 * $place, $($levels)*);
        let right = subtree!($simd, $tests, $leaves, $words, $size, 2 * $place + 1, $($levels)*);
        choose($simd, &$tests[$place], $words, left, right)
    }};
}

#[inline(always)]
fn choose<S: Simd>(
    simd: S,
    test: &Test,
    words: &[[S::u32s; VECTORS]],
    left: [S::f32s; VECTORS],
    mut right: [S::f32s; VECTORS],
) -> [S::f32s; VECTORS] {
    let (mask, threshold, word) =
        (simd.splat_u32s(test.mask), simd.splat_u32s(test.threshold), &words[test.word as usize]);
    for n in 0..VECTORS {
        right[n] = simd.select_f32s(simd.less_than_u32s(simd.and_u32s(word[n], mask), threshold), left[n], right[n]);
    }
    right
}

#[inline(always)]
fn predict_with<S: Simd>(simd: S, forest: &Forest, rows: &[f32]) -> Vec<f32> {
    let (lanes, width) = (VECTORS * S::F32_LANES, forest.width);
    let (mut block, mut outputs) =
        (vec![[simd.splat_u32s(0); VECTORS]; forest.words.len()], Vec::with_capacity(rows.len() / width + lanes));
    for rows in rows.chunks(lanes * width) {
        for ((feature, word), vectors) in forest.words.iter().zip(&mut block) {
            for (cell, row) in bytemuck::cast_slice_mut::<_, u32>(vectors).iter_mut().zip(rows.chunks_exact(width)) {
                let value = row[*feature];
                *cell = match word {
                    Word::Number { missing } | Word::Category { missing, .. } if value.is_nan() => *missing,
                    Word::Number { .. } => key(value),
                    Word::Category { of, .. } => of.get(value as u32 as usize).copied().unwrap_or(u32::MAX),
                };
            }
        }
        let (words, mut sums) = (&block[..], [simd.splat_f32s(0.0); VECTORS]);
        match forest.depth {
            4 => add_trees!(simd, forest, words, sums, 16, _ _ _ _),
            5 => add_trees!(simd, forest, words, sums, 32, _ _ _ _ _),
            _ => add_trees!(simd, forest, words, sums, 64, _ _ _ _ _ _),
        }
        outputs.extend(bytemuck::cast_slice::<_, f32>(&sums)[..rows.len() / width].iter().map(|sum| forest.base + sum));
    }
    outputs
}

kernel! {
    fn predict<'a>(simd, forest: &'a Forest, rows: &'a [f32]) -> Vec<f32> {
        predict_with(simd, forest, rows)
    }
}
