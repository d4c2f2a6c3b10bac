//! The linear algebra that algorithms share. Work is cut into pieces of fixed size, so results do not depend on the
//! number of threads.

mod dense;
pub(crate) mod least_squares;
mod memory;
mod mixture;
pub(crate) mod neighbours;
mod packed;
pub(crate) mod simd;
mod sparse;
pub(crate) mod svd;

pub(crate) use dense::{Dense, as_matrix, as_matrix_mut, diverged, eigen};
pub(crate) use memory::check_memory;
pub(crate) use mixture::GaussianMixture;
pub(crate) use packed::Packed;
pub(crate) use sparse::{Entry, Sparse};

/// The chance that has these log odds.
#[inline(always)]
pub(crate) fn logistic(log_odds: f32) -> f32 {
    1.0 / (1.0 + (-log_odds).exp())
}

/// Resets those of the positions that it has.
pub(crate) fn clear<T: Default>(values: &mut [T], positions: &[usize]) {
    positions.iter().for_each(|&position| values.get_mut(position).into_iter().for_each(|value| *value = T::default()));
}

/// For a type that derives serde's traits with `remote = "Self"`: refuses a stored one that is not `is_whole`.
macro_rules! checked_when_read {
    ($type:ident) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                Self::serialize(self, serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                Some(Self::deserialize(deserializer)?)
                    .filter(Self::is_whole)
                    .ok_or_else(|| serde::de::Error::custom("a matrix has the wrong shape"))
            }
        }
    };
}
use checked_when_read;

/// Stores a vector of plain numbers as its little-endian bytes, which is many times faster than one by one.
pub(crate) mod bytes {
    use serde::{Deserialize, Deserializer, Serializer};

    const _: () = assert!(cfg!(target_endian = "little"), "stored models are little-endian");

    pub fn serialize<T: bytemuck::Pod, S: Serializer>(values: &[T], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(values))
    }

    pub fn deserialize<'de, T: bytemuck::Pod, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
        Ok(bytemuck::pod_collect_to_vec(<&[u8]>::deserialize(deserializer)?))
    }
}

/// A matrix in which a fifth of the cells are between 0 and 3, as sparse and as dense.
#[cfg(test)]
pub(crate) fn random_sparse(rows: usize, columns: usize, seed: u64) -> (Sparse, faer::Mat<f64>) {
    use rand::RngExt;
    let mut random = crate::seed::random(seed, 0);
    let dense = faer::Mat::from_fn(rows, columns, |_, _| {
        if random.random_bool(0.2) { f64::from(3.0 * random.random::<f32>()) } else { 0.0 }
    });
    let row = |i| {
        (0..columns).map(|j| Entry::new(j, dense[(i, j)] as f32)).filter(|entry| entry.value > 0.0).collect::<Vec<_>>()
    };
    (Sparse::from_rows(columns, (0..rows).map(row)), dense)
}
