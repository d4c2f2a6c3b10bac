//! Every algorithm, fitted to real SQLite datasets with planted answers.

#![allow(clippy::unwrap_used, reason = "tests")]

mod collaborative;
mod contract;
mod planted;
