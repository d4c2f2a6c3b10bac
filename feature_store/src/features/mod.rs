//! Contextual features: one-hot by aggregate, filtered by a request's context, and correct as of any time.
//!
//! A [`FeatureSet`] lists the features and is stored with a model. Its [`Plan`] lays them out as tables of running
//! totals. [`Tallies`] are those tables at one moment: training moves them forward through history, serving keeps them
//! at the present, and both read rows from them through the same [`Reader`].

mod aggregate;
mod defaults;
mod dimension;
mod direct;
mod erasure;
mod lens;
mod live;
mod past;
mod plan;
mod reader;
mod retrieval;
mod survey;
mod table;
mod tallies;
mod wide;

pub use aggregate::{Aggregate, Entity, Measure, Span, Statistic};
pub use dimension::{Calendar, Dimension};
pub use direct::Direct;
pub use lens::{Fact, Lens, Selection};
pub use live::LiveTallies;
pub use plan::{Feature, FeatureSet, Plan};
pub use reader::Reader;
pub use survey::Survey;
pub use tallies::Tallies;
