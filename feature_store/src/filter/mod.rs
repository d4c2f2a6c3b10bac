//! SQL `WHERE` expressions over items and events, which mean what they mean in PostgreSQL.
//!
//! A [`Filter`] is parsed once. Binding it to a snapshot and a request turns each name into a column or a constant.

mod arrays;
mod bind;
mod calendar;
mod evaluate;
mod events;
mod items;
mod parse;
mod types;

use std::fmt;

use calendar::Interval;
pub(crate) use evaluate::distance_km;
pub(crate) use events::EventFilter;
pub use items::{FilterCache, ItemFilter};
use serde::{Deserialize, Serialize};

use crate::Value;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Filter {
    text: String,
    expression: Expression<Name>,
    origin: Origin,
}

impl Filter {
    /// A filter that a caller gives. Binding it checks its types.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::new(text, Origin::Caller)
    }

    /// The filter of a stored model or placement. It was accepted once, so it goes on answering whatever its types.
    pub fn stored(text: &str) -> Result<Self, String> {
        Self::new(text, Origin::Store)
    }

    fn new(text: &str, origin: Origin) -> Result<Self, String> {
        Ok(Self { text: text.into(), expression: parse::parse(text, origin)?, origin })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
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
        Self::stored(&text)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Origin {
    Caller,
    Store,
}

impl Origin {
    /// Refuses what can be evaluated but is probably a mistake, as long as someone is there to mend it.
    fn object(self, cause: String) -> Result<(), String> {
        if self == Self::Caller { Err(cause) } else { Ok(()) }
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

impl Comparison {
    fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual)
    }

    fn negated(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less => Self::GreaterOrEqual,
            Self::LessOrEqual => Self::Greater,
            Self::Greater => Self::LessOrEqual,
            Self::GreaterOrEqual => Self::Less,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Operator {
    And,
    Or,
    Not,
    IsNull,
    IsTrue,
    Compare(Comparison),
    /// The first operand compares so with some entry of the second.
    Any(Comparison),
    /// The first operand compares so with one of the others.
    AnyOf(Comparison),
    Between,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Shift(Interval),
    /// The same for a date or a time without a zone, whose hours are those of the wall clock.
    ShiftLocal(Interval),
    Overlaps,
    Contains,
    MakeList,
    /// An unquoted number. Its operand is its spelling, which tells the code `007` from `7`.
    Numeral,
    ToNumber,
    ToTime,
    ToLocalTime,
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
