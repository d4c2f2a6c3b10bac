//! SQL `WHERE` expressions over items and events.
//!
//! A [`Filter`] is parsed once. Binding it to a snapshot and a request turns each name into a column or a constant.

mod evaluate;
mod events;
mod items;
mod parse;

use std::fmt;

pub(crate) use evaluate::distance_km;
pub(crate) use events::EventFilter;
pub use items::{FilterCache, ItemFilter};
use serde::{Deserialize, Serialize};

use crate::{Duration, Value};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Filter {
    text: String,
    expression: Expression<Name>,
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self, String> {
        Ok(Self { text: text.into(), expression: parse::parse(text)? })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl From<Filter> for String {
    fn from(filter: Filter) -> Self {
        filter.text
    }
}

impl TryFrom<String> for Filter {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
    }
}

/// A name as written: `price`, `user.country` or `context.budget`.
#[derive(Debug, Clone, PartialEq)]
enum Name {
    Bare(String),
    Item(String),
    User(String),
    Context(String),
    Now,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bare(name) => f.write_str(name),
            Self::Item(name) => write!(f, "item.{name}"),
            Self::User(name) => write!(f, "user.{name}"),
            Self::Context(name) => write!(f, "context.{name}"),
            Self::Now => f.write_str("now()"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Operator {
    And,
    Or,
    Not,
    IsNull,
    Compare(Comparison),
    /// The first operand compares so with some entry of the second.
    Any(Comparison),
    /// The first operand is one of the others.
    In,
    Between,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Shift(Duration),
    Overlaps,
    Contains,
    MakeList,
    ToTime,
    ToDate,
    DistanceKm,
    Abs,
    Lower,
    Coalesce,
    Cardinality,
}

/// An expression whose leaves are read from `L`.
#[derive(Debug, Clone, PartialEq)]
enum Expression<L> {
    Constant(Value),
    Leaf(L),
    Apply(Operator, Vec<Self>),
}
