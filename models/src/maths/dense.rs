use bytemuck::{Pod, Zeroable};
use faer::linalg::matmul::triangular::BlockStructure::{Rectangular, TriangularLower};
use faer::linalg::matmul::{matmul, triangular};
use faer::{Accum, Mat, MatMut, MatRef, Par};
use kindred_feature_store::{Error, Result};
use rand::RngExt;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::simd::LANES;
use crate::seed::random;

/// Rows that one thread works on at a time. So many rows of factors stay in its cache.
pub const BLOCK_ROWS: usize = 128;
const GRAM_ROWS: usize = 2_048;

/// One cache line.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([f32; LANES]);

/// A row-major matrix whose rows are padded with zeros to whole cache lines.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Dense {
    columns: usize,
    #[serde(with = "super::bytes")]
    lines: Vec<Line>,
}

pub fn as_matrix(rows: &[f32], width: usize) -> MatRef<'_, f32> {
    MatRef::from_row_major_slice(rows, rows.len() / width, width)
}

pub fn as_matrix_mut(rows: &mut [f32], width: usize) -> MatMut<'_, f32> {
    let count = rows.len() / width;
    MatMut::from_row_major_slice_mut(rows, count, width)
}

super::checked_when_read!(Dense);

impl Dense {
    fn is_whole(&self) -> bool {
        u32::try_from(self.columns).is_ok() && self.values().len().is_multiple_of(self.width())
    }

    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self { columns, lines: bytemuck::zeroed_vec(rows * columns.max(1).div_ceil(LANES)) }
    }

    /// `fill` gets each row's position and its columns.
    pub fn from_rows(rows: usize, columns: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> Self {
        let mut matrix = Self::zeros(rows, columns);
        let width = matrix.width();
        matrix
            .values_mut()
            .par_chunks_mut(width)
            .with_min_len(BLOCK_ROWS)
            .enumerate()
            .for_each(|(n, row)| fill(n, &mut row[..columns]));
        matrix
    }

    /// Uniform between `low` and `high`.
    pub fn random(rows: usize, columns: usize, (low, high): (f32, f32), seed: u64) -> Self {
        Self::from_rows(rows, columns, |n, row| {
            let mut random = random(seed, n);
            row.fill_with(|| low + (high - low) * random.random::<f32>());
        })
    }

    pub fn rows(&self) -> usize {
        self.values().len() / self.width()
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The length of a row with its padding.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.columns.max(1).next_multiple_of(LANES)
    }

    #[inline(always)]
    pub fn values(&self) -> &[f32] {
        bytemuck::cast_slice(&self.lines)
    }

    #[inline(always)]
    pub fn values_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.lines)
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values()[row * self.width()..][..self.width()]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let width = self.width();
        &mut self.values_mut()[row * width..][..width]
    }

    /// Whether it is small enough to stay near the core, and so needs no prefetching.
    #[inline(always)]
    pub fn is_cached(&self) -> bool {
        self.values().len() <= 1 << 19
    }

    pub fn get(&self, row: usize) -> Option<&[f32]> {
        self.values().get(row * self.width()..(row + 1) * self.width())
    }

    /// Zeroes those of the rows that it has.
    pub fn clear(&mut self, rows: &[usize]) {
        let count = self.rows();
        rows.iter().filter(|&&row| row < count).for_each(|&row| self.row_mut(row).fill(0.0));
    }

    /// Each block of rows, with the position of its first.
    pub fn blocks_mut(&mut self) -> impl IndexedParallelIterator<Item = (usize, &mut [f32])> {
        let length = BLOCK_ROWS * self.width();
        self.values_mut().par_chunks_mut(length).with_max_len(4).enumerate().map(|(n, block)| (n * BLOCK_ROWS, block))
    }

    /// The transpose times the matrix.
    pub fn gram(&self) -> Self {
        let width = self.width();
        let of_part = |part: &[f32]| {
            let (mut gram, part) = (Mat::<f32>::zeros(width, width), as_matrix(part, width));
            triangular::matmul(
                &mut gram,
                TriangularLower,
                Accum::Replace,
                part.transpose(),
                Rectangular,
                part,
                Rectangular,
                1.0,
                Par::Seq,
            );
            gram
        };
        let part_rows = GRAM_ROWS.max(self.rows().div_ceil(64));
        let parts: Vec<_> = self.values().par_chunks(part_rows * width).map(of_part).collect();
        let sum = parts.into_iter().fold(Mat::zeros(width, width), |sum, part| sum + part);
        Self::from_rows(width, self.columns, |i, row| {
            row.iter_mut().enumerate().for_each(|(j, cell)| *cell = sum[(i.max(j), i.min(j))])
        })
    }

    /// The Gram matrix, with `penalty` added to its diagonal.
    pub fn penalised_gram(&self, penalty: f32) -> Self {
        self.gram().plus_diagonal(penalty)
    }

    /// Of a square matrix.
    pub fn plus_diagonal(&self, amount: f32) -> Self {
        let mut sum = self.clone();
        (0..sum.rows()).for_each(|n| sum.row_mut(n)[n] += amount);
        sum
    }

    /// The sum of each column, padding included.
    pub fn column_sums(&self) -> Vec<f32> {
        let mut sums = vec![0.0f64; self.width()];
        for row in self.values().chunks(self.width()) {
            sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += f64::from(*value));
        }
        sums.into_iter().map(|sum| sum as f32).collect()
    }

    /// Takes each column's mean from it.
    pub fn centre(&mut self) {
        let means: Vec<f32> = self.column_sums().into_iter().map(|sum| sum / self.rows() as f32).collect();
        self.values_mut()
            .chunks_mut(means.len())
            .for_each(|row| row.iter_mut().zip(&means).for_each(|(value, mean)| *value -= mean));
    }

    /// The sum of the rows that `weights` name, each times its weight.
    pub fn weighted_sum(&self, weights: &[super::Entry]) -> Vec<f32> {
        let mut sum = vec![0.0; self.width()];
        super::Sparse::from_rows(self.rows(), [weights]).add_product(0, self, &mut sum);
        sum
    }

    /// Multiplies by a square matrix as wide as a padded row.
    pub fn transform(&mut self, by: MatRef<'_, f32>) {
        self.blocks_mut()
            .for_each_init(Vec::new, |scratch, (_, block)| Self::transform_block(block, by, |_| true, scratch));
    }

    /// The same for the rows of a block that `is_kept` picks by position. The others become zero.
    pub fn transform_block(
        block: &mut [f32],
        by: MatRef<'_, f32>,
        is_kept: impl Fn(usize) -> bool,
        scratch: &mut Vec<f32>,
    ) {
        let (width, rows) = (by.nrows(), 0..block.len() / by.nrows());
        scratch.clear();
        rows.clone().filter(|&n| is_kept(n)).for_each(|n| scratch.extend_from_slice(&block[n * width..][..width]));
        let mut end = scratch.len();
        matmul(as_matrix_mut(&mut block[..end], width), Accum::Replace, as_matrix(scratch, width), by, 1.0, Par::Seq);
        for n in rows.rev() {
            if end == (n + 1) * width {
                break;
            } else if is_kept(n) {
                end -= width;
                block.copy_within(end..end + width, n * width);
            } else {
                block[n * width..][..width].fill(0.0);
            }
        }
    }

    pub fn check_finite(&self) -> Result<()> {
        let is_finite = |part: &[f32]| part.iter().fold(true, |all, value| all & value.is_finite());
        self.values().par_chunks(1 << 16).all(is_finite).ok_or_else(diverged)
    }
}

pub fn diverged() -> Error {
    Error::Precondition("training diverged, leaving numbers that are not finite: raise the regularization".into())
}

/// A Gram matrix's eigenvalues, largest first, and its eigenvectors as columns. Padding stays where it is.
pub fn eigen(gram: &Dense) -> Result<(Vec<f32>, Mat<f32>)> {
    gram.check_finite()?;
    let (size, width) = (gram.columns(), gram.width());
    let exact = Mat::<f64>::from_fn(size, size, |i, j| gram.row(i)[j].into());
    let (mut values, mut vectors) = (faer::diag::Diag::<f64>::zeros(size), Mat::<f64>::zeros(size, size));
    use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
    let scratch = self_adjoint_evd_scratch::<f64>(size, ComputeEigenvectors::Yes, Par::Seq, Default::default());
    let mut scratch = faer::dyn_stack::MemBuffer::new(scratch);
    let stack = faer::dyn_stack::MemStack::new(&mut scratch);
    self_adjoint_evd(exact.as_ref(), values.as_mut(), Some(vectors.as_mut()), Par::Seq, stack, Default::default())
        .map_err(|_| diverged())?;
    let values = (0..width).map(|j| if j < size { values[size - 1 - j].max(0.0) as f32 } else { 0.0 }).collect();
    Ok((
        values,
        Mat::from_fn(width, width, |i, j| if i < size && j < size { vectors[(i, size - 1 - j)] as f32 } else { 0.0 }),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_choice_of_rows_is_transformed_in_place_and_the_rest_are_cleared() {
        let (rows, by) = (Dense::random(6, LANES, (-1.0, 1.0), 0), Dense::random(LANES, LANES, (-1.0, 1.0), 1));
        let by = as_matrix(by.values(), LANES);
        let whole = as_matrix(rows.values(), LANES) * by;
        for choice in 0..1 << 6 {
            let (mut block, is_kept) = (rows.clone(), |n: usize| choice >> n & 1 == 1);
            Dense::transform_block(block.values_mut(), by, is_kept, &mut Vec::new());
            let is_right = |(i, j)| (block.row(i)[j] - if is_kept(i) { whole[(i, j)] } else { 0.0 }).abs() < 1e-5;
            assert!(itertools::iproduct!(0..6, 0..LANES).all(is_right), "{choice:b}");
        }
    }
}
