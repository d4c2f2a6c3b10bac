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
pub(crate) use votes::{VoteScorer, Voting};
pub(crate) use weights::{Spreading, WeightScorer, best_of, popularity};
