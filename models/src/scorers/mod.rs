//! The scorers that most algorithms end in.

mod factors;
mod following;
mod graph;
mod search;
mod similarity;
mod votes;
mod weights;

pub(crate) use factors::{Embedder, FactorScorer, Factors};
pub(crate) use following::{Following, Overlay};
pub use similarity::{Embeddings, Thing, ThingKind};
pub(crate) use votes::{VoteScorer, Voting};
pub(crate) use weights::best_of;
pub(crate) use weights::{Spreading, WeightScorer, popularity};
