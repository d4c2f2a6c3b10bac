//! Kindred's algorithms and their evaluation. Nothing here knows of tokio, protobuf or SQL.
//!
//! The [`registry`] lists every algorithm. Fitting one to a snapshot gives a [`StoredModel`], which loads as a
//! [`Model`]: a [`Scorer`] of items or a [`Predictor`] of values.

mod algorithm;
mod algorithms;
mod attributes;
mod embeddings;
mod entry;
pub mod evaluation;
mod exclusion;
mod feedback;
mod holdout;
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
mod stacking;
mod stored;
mod training;
mod trees;
pub mod tuning;
mod vocabulary;
pub mod worth;

pub use algorithm::{Capabilities, Settings};
pub use algorithms::GivenFactors;
pub use attributes::labeller;
pub use embeddings::{Embeddings, Thing, ThingKind};
pub use model::{
    Bounds, Bundle, Contribution, Estimate, Explanation, Model, Opinion, Predictor, Retrieval, Scorer, Serving, Task,
};
pub use progress::Progress;
pub use stored::StoredModel;
pub use training::{Report, RowOrigin, Training, TrainingRows};
