//! What every algorithm provides.

use std::fmt::Display;
use std::ops::RangeBounds;

use kindred_feature_store::Erased;
use kindred_feature_store::{Error, Result};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Report, Serving, Training, TrainingRows};

/// An algorithm's settings as the user gave them.
pub type Settings = serde_json::Map<String, serde_json::Value>;

/// What an algorithm's models can do. The contract tests hold each to what it states.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capabilities {
    pub ranks: bool,
    pub predicts: bool,
    /// Answers differ by user.
    pub personal: bool,
    /// Answers differ by the request's context.
    pub contextual: bool,
    /// Scores items or users without events from their attributes.
    pub cold_start: bool,
    /// Names the features behind an answer, and exports its training rows.
    pub explains: bool,
    /// Has vectors for users and items.
    pub embeds: bool,
    /// Lists only the items that it has a reason for, however few.
    pub selective: bool,
}

impl Capabilities {
    pub(crate) const RANKS: Self = Self {
        ranks: true,
        predicts: false,
        personal: false,
        contextual: false,
        cold_start: false,
        explains: false,
        embeds: false,
        selective: false,
    };
    pub(crate) const SELECTIVE: Self = Self { selective: true, ..Self::NEIGHBOURS };
    pub(crate) const NEIGHBOURS: Self = Self { personal: true, ..Self::RANKS };
    pub(crate) const FACTORS: Self = Self { embeds: true, ..Self::NEIGHBOURS };
    pub(crate) const TREES: Self =
        Self { predicts: true, contextual: true, cold_start: true, explains: true, ..Self::NEIGHBOURS };

    /// Those that hold, in words.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let all = [
            (self.ranks, "ranks"),
            (self.predicts, "predicts values"),
            (self.personal, "personal"),
            (self.contextual, "contextual"),
            (self.cold_start, "cold start"),
            (self.explains, "explains"),
            (self.embeds, "vectors"),
            (self.selective, "never pads"),
        ];
        all.into_iter().filter_map(|(holds, name)| holds.then_some(name))
    }
}

pub(crate) type Ladders = &'static [(&'static str, &'static [f64])];

/// A config type that knows how to fit itself. Its doc comments are the settings' help.
pub(crate) trait Algorithm: Default + Serialize + DeserializeOwned + JsonSchema {
    const NAME: &'static str;
    const SUMMARY: &'static str;
    const CAPABILITIES: Capabilities;
    const NEEDS_EVENTS: bool = true;
    /// The settings that tuning tries, most telling first, each with its values in order.
    const TUNED: Ladders = &[];

    /// What is stored.
    type Fitted: Serialize + DeserializeOwned;

    /// Refuses settings that are out of range, before any work is queued.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Self::Fitted>;

    fn serve(fitted: Self::Fitted) -> Result<Serving>;

    /// Clears what a model holds about single users and items: their vectors and weights, copies of their histories,
    /// and values that only they had.
    fn forget(fitted: &mut Self::Fitted, erased: &Erased) -> Result<()>;

    fn training_rows(&self, _training: &Training) -> Result<TrainingRows> {
        Err(Error::invalid("algorithm", format!("{} does not train on feature rows", Self::NAME)))
    }
}

pub(crate) fn check_range<T: PartialOrd + Display>(
    key: &str,
    value: T,
    range: std::ops::RangeInclusive<T>,
) -> Result<()> {
    match RangeBounds::contains(&range, &value) {
        true => Ok(()),
        false => Err(Error::invalid(key, format!("must be from {} to {}, not {value}", range.start(), range.end()))),
    }
}

/// The settings that every iterative algorithm has.
pub(crate) fn check_iterations(iterations: usize, tolerance: impl Into<f64>) -> Result<()> {
    check_range("iterations", iterations, 1..=100_000)?;
    check_range("tolerance", tolerance.into(), 0.0..=1.0)
}

/// The error of an algorithm whose data lacks a column.
pub(crate) fn lacking(algorithm: &str, purpose: &str, column: &str) -> Error {
    Error::Precondition(format!("{algorithm} needs {purpose}, and the events have no `{column}` column"))
}
