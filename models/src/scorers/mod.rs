//! The scorers that most algorithms end in.

mod factors;
mod similarity;
mod weights;

pub(crate) use factors::{Embedder, FactorScorer, Factors};
pub use similarity::{Embeddings, Thing, ThingKind};
pub(crate) use weights::{Spreading, WeightScorer, popularity};
