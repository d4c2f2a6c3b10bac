//! Truncated singular value decomposition by subspace iteration (Halko, Martinsson and Tropp, 2011).

use faer::Mat;
use kindred_feature_store::Result;

use super::{Dense, Sparse, eigen};
use crate::Progress;

/// Further directions that are carried along, which hastens the last wanted ones.
const OVERSAMPLING: usize = 10;

pub struct Decomposition {
    /// Largest first. Zero past the matrix's rank.
    pub values: Vec<f32>,
    /// Orthonormal columns, with a row for each column of the matrix. There may be more columns than were asked for.
    pub right: Dense,
}

#[derive(Clone, Copy)]
pub struct Subspace {
    pub factors: usize,
    pub iterations: usize,
    /// Stop when no singular value changes by this share of the largest.
    pub tolerance: f32,
    pub seed: u64,
}

impl Subspace {
    pub fn decompose(self, matrix: &Sparse, transposed: &Sparse, progress: &Progress) -> Result<Decomposition> {
        let columns = (self.factors + OVERSAMPLING).next_multiple_of(super::simd::LANES);
        let mut left = Dense::random(matrix.rows(), columns, (-1.0, 1.0), self.seed);
        let mut values = Vec::new();
        for iteration in 0..self.iterations {
            progress.report("decomposing", iteration as f32 / self.iterations as f32)?;
            let mut right = transposed.times(&left);
            orthonormalise(&mut right)?;
            left = matrix.times(&right);
            let previous = std::mem::replace(&mut values, orthonormalise(&mut left)?);
            let is_settled = |(old, new): (&f32, &f32)| (old - new).abs() < self.tolerance * values[0];
            if !previous.is_empty() && previous.iter().zip(&values).take(self.factors).all(is_settled) {
                break;
            }
        }
        let mut right = transposed.times(&left);
        Ok(Decomposition { values: orthonormalise(&mut right)?, right })
    }
}

/// Turns the columns into their principal directions, and returns the length along each.
fn orthonormalise(vectors: &mut Dense) -> Result<Vec<f32>> {
    let (squares, directions) = eigen(&vectors.gram())?;
    // Below this, a direction is rounding error.
    let lengths: Vec<f32> =
        squares.iter().map(|&square| if square > 1e-6 * squares[0] { square.sqrt() } else { 0.0 }).collect();
    let width = vectors.width();
    vectors.transform(
        Mat::from_fn(width, width, |i, j| if lengths[j] > 0.0 { directions[(i, j)] / lengths[j] } else { 0.0 })
            .as_ref(),
    );
    Ok(lengths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_leading_values_and_vectors_match_a_dense_decomposition() {
        for (seed, (rows, columns)) in [(90, 50), (40, 120), (3, 30)].into_iter().enumerate() {
            let (matrix, dense) = crate::maths::random_sparse(rows, columns, seed as u64);
            let subspace = Subspace { factors: 5, iterations: 60, tolerance: 0.0, seed: 0 };
            let found = subspace.decompose(&matrix, &matrix.transpose(), &Progress::default()).unwrap();
            let exact = dense.svd().unwrap();
            for n in 0..rows.min(5) {
                let cosine: f32 = (0..columns).map(|j| found.right.row(j)[n] * exact.V()[(j, n)] as f32).sum();
                assert!(
                    (found.values[n] / exact.S()[n] as f32 - 1.0).abs() < 1e-3 && cosine.abs() > 0.999,
                    "{rows}x{columns}, {n}"
                );
            }
            assert!(rows >= 5 || found.values[4] == 0.0);
        }
    }
}
