//! Kindred's algorithms and their evaluation. Nothing here knows of tokio, protobuf or SQL.
//!
//! The [`registry`] lists every algorithm. Fitting one to a snapshot gives a [`StoredModel`], which loads as a
//! [`Model`]: a [`Scorer`] of items or a [`Predictor`] of values.

mod algorithm;
mod algorithms;
mod attributes;
pub mod evaluation;
mod feedback;
mod interactions;
mod maths;
mod model;
mod progress;
pub mod registry;
mod replay;
mod scale;
mod scorers;
mod seed;
pub mod segments;
mod sequences;
mod trees;
pub mod tuning;
mod vocabulary;
pub mod worth;

pub use algorithm::{Capabilities, Report, RowOrigin, Settings, Task, Training, TrainingRows};
pub use algorithms::{Bundle, GivenFactors};
pub use attributes::labeller;
pub use model::{
    Bounds, Contribution, Estimate, Explanation, Model, Opinion, Predictor, Retrieval, Scorer, Serving, StoredModel,
};
pub use progress::Progress;
pub use scorers::{Embeddings, Thing, ThingKind};
