//! The algorithms that train other models, and rank by trees over their scores.

mod auto;
mod ranker;

pub(crate) use auto::Auto;
pub(crate) use ranker::RANKER;
