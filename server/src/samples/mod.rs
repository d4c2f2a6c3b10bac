//! Generated data with known answers, for the demo and the tests.

pub mod marketplace;
pub mod rentals;
