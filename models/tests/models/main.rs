//! Every algorithm, fitted to real SQLite datasets with planted answers.

#![allow(clippy::unwrap_used, reason = "tests")]

mod baskets;
mod collaborative;
mod content;
mod contract;
mod evaluation;
mod imported;
mod online;
mod outcomes;
mod planted;
mod segments;
