//! What divides an aggregate, and how a value becomes the keys of its cells.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use strum::IntoEnumIterator;

use super::{Fact, FeatureSet};
use crate::schema::{Declared, Scope};
use crate::{Candidate, Column, Query, Snapshot, Time, Token, Value};

/// An event or request falls in at most this many cells of one table, however long its lists are.
const KEYS: usize = 256;

pub(super) type Keys = SmallVec<Token, 4>;

/// A part of the date, in the dataset's time zone.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString, strum::EnumIter,
)]
#[strum(serialize_all = "snake_case")]
pub enum Calendar {
    /// Monday is 1.
    Weekday,
    Hour,
    /// Four hours, named by the first.
    Daypart,
    Month,
    DayOfYear,
    /// The name of the special date, if it is one.
    Special,
}

impl Calendar {
    #[inline]
    pub(super) fn read(self, time: Time, declared: &Declared) -> Value {
        let local = time.local(declared.zone());
        Value::Number(match self {
            Self::Weekday => local.weekday().to_monday_one_offset().into(),
            Self::Hour => local.hour().into(),
            Self::Daypart => (local.hour() / 4 * 4).into(),
            Self::Month => local.month().into(),
            Self::DayOfYear => local.day_of_year().into(),
            Self::Special => {
                let special = declared.special_dates.iter().find(|s| (s.first..=s.last).contains(&local.date()));
                return special.map(|special| Value::text(&special.name)).unwrap_or_default();
            }
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dimension {
    Field(Scope, String),
    Calendar(Calendar),
}

impl Dimension {
    pub fn field(&self) -> Option<(Scope, &str)> {
        match self {
            Self::Field(scope, name) => Some((*scope, name)),
            Self::Calendar(_) => None,
        }
    }

    /// Whether it differs between the candidates of one request.
    pub fn is_of_item(&self) -> bool {
        matches!(self, Self::Field(Scope::Item, _))
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field(Scope::Event, name) => f.write_str(name),
            Self::Field(scope, name) => write!(f, "{scope}.{name}"),
            Self::Calendar(part) => write!(f, "time.{part}"),
        }
    }
}

impl FromStr for Dimension {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if let Some((scope, field)) = Scope::of_field(name) {
            return Ok(Self::Field(scope, field.into()));
        }
        Ok(match name.split_once('.') {
            Some(("event", field)) => Self::Field(Scope::Event, field.into()),
            Some(("time", part)) => Self::Calendar(part.parse().map_err(|_| {
                format!("{name:?} is not one of time.{}", itertools::join(Calendar::iter(), ", time."))
            })?),
            _ => Self::Field(Scope::Event, name.into()),
        })
    }
}

/// A dimension with its column and bins looked up.
pub(super) struct Source<'a> {
    pub dimension: &'a Dimension,
    column: &'a Column,
    /// Where each bin after the first begins. Without any, each number is its own category.
    edges: &'a [f64],
    snapshot: &'a Snapshot,
}

impl<'a> Source<'a> {
    pub fn new(dimension: &'a Dimension, set: &'a FeatureSet, snapshot: &'a Snapshot) -> Self {
        let (scope, name) = dimension.field().unwrap_or((Scope::Event, ""));
        let edges = set.bins.iter().find(|(binned, _)| binned == dimension).map_or(&[][..], |(_, edges)| edges);
        Self { dimension, column: snapshot.columns(scope).get(name), edges, snapshot }
    }

    /// Reads the value that an event had, with attributes as of `attributes_at`.
    #[inline]
    pub fn with_event<T>(&self, fact: &Fact, attributes_at: Time, read: impl FnOnce(&Value) -> T) -> T {
        match self.dimension {
            Dimension::Field(scope, _) => read(self.column.at(fact.event.row(*scope), attributes_at)),
            Dimension::Calendar(part) => read(&part.read(fact.event.time, &self.snapshot.declared)),
        }
    }

    /// Reads the value that a request has for a candidate.
    #[inline]
    pub fn with_request<T>(
        &self,
        query: &Query,
        candidate: &Candidate<'_>,
        attributes_at: Time,
        read: impl FnOnce(&Value) -> T,
    ) -> T {
        match self.dimension {
            Dimension::Field(Scope::Item, name) => read(candidate.attribute(name, self.column, attributes_at)),
            Dimension::Field(Scope::User, name) => read(query.user_attribute(name, self.column, attributes_at)),
            Dimension::Field(Scope::Event, name) => read(query.context.get(name).unwrap_or(&Value::Missing)),
            Dimension::Calendar(part) => {
                read(&query.time.map(|time| part.read(time, &self.snapshot.declared)).unwrap_or_default())
            }
        }
    }

    fn bin(&self, number: f64) -> usize {
        self.edges.partition_point(|edge| *edge <= number)
    }

    /// One key for each distinct category in the value.
    #[inline]
    pub fn keys(&self, value: &Value) -> Keys {
        match value {
            Value::Missing | Value::Vector(_) => Keys::new(),
            Value::Text(word) => SmallVec::from([word.token()]),
            Value::List(words) => {
                let mut keys: Keys = words.iter().map(crate::Word::token).collect();
                keys.sort_unstable();
                keys.dedup();
                keys.truncate(KEYS);
                keys
            }
            Value::Number(number) if !self.edges.is_empty() => SmallVec::from([Token(self.bin(*number) as u64)]),
            Value::Number(number) => SmallVec::from([Token((number + 0.0).to_bits())]),
            Value::Boolean(flag) => SmallVec::from([Token(u64::from(*flag))]),
            Value::Time(time) => SmallVec::from([Token(time.0 as u64)]),
        }
    }

    /// Each category in the value as a value of its own, with its name.
    pub fn categories(&self, value: &Value) -> Vec<(Value, String)> {
        match value {
            Value::Missing | Value::Vector(_) => Vec::new(),
            Value::List(words) => words.iter().map(|word| (Value::Text(word.clone()), word.as_str().into())).collect(),
            Value::Number(number) if !self.edges.is_empty() => {
                let bin = self.bin(*number);
                let edge = |n: Option<usize>| n.and_then(|n| self.edges.get(n)).map(f64::to_string).unwrap_or_default();
                vec![(value.clone(), format!("{}..{}", edge(bin.checked_sub(1)), edge(Some(bin))))]
            }
            other => vec![(other.clone(), other.to_string())],
        }
    }
}

/// The keys of every combination of one category from each dimension. No dimensions make one key.
#[inline]
pub(super) fn product(mut dimensions: impl Iterator<Item = Keys>) -> Keys {
    let first = dimensions.next().unwrap_or_else(|| SmallVec::from([Token::default()]));
    dimensions.fold(first, |combined, next| {
        combined.iter().flat_map(|left| next.iter().map(|right| left.with(*right))).take(KEYS).collect()
    })
}
