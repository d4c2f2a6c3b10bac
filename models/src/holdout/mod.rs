//! Holding events out, and judging a model's answers to them. Tuning, stacking and evaluation all rest on this.

mod cases;
pub mod judging;
pub mod metrics;
mod shape;
mod split;

pub use cases::{Answer, Case};
pub(crate) use shape::Shape;
pub use split::Split;
pub(crate) use split::{Cutting, Holdout, owner};
