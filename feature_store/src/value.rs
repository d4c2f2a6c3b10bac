//! The values of attributes and of events' further columns.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arcstr::ArcStr;
use itertools::Itertools;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Time, limits};

/// Named values: a request's context, or an entity's attributes.
pub type Record = BTreeMap<String, Value>;

/// A hash of a category's text that is the same in every process, so models store tokens and need no dictionary.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Token(pub u64);

impl Token {
    pub fn of(text: &str) -> Self {
        Self(xxh3_64(text.as_bytes()))
    }

    /// The token of the ordered pair.
    #[inline]
    pub fn with(self, next: Self) -> Self {
        Self(xxh3_64_with_seed(&next.0.to_le_bytes(), self.0))
    }
}

/// Text with its token.
#[derive(Debug, Clone)]
pub struct Word {
    token: Token,
    text: ArcStr,
}

impl Word {
    pub fn new(text: &str) -> Self {
        Self { token: Token::of(text), text: text.into() }
    }

    pub fn token(&self) -> Token {
        self.token
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl PartialEq for Word {
    fn eq(&self, other: &Self) -> bool {
        self.token == other.token
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Value {
    #[default]
    Missing,
    Number(f64),
    Boolean(bool),
    Time(Time),
    /// A category, or prose.
    Text(Word),
    List(Arc<[Word]>),
    /// An embedding, as from a text or image model.
    Vector(Arc<[f32]>),
}

impl Value {
    pub fn text(text: &str) -> Self {
        Self::Text(Word::new(text))
    }

    pub fn list<'a>(entries: impl IntoIterator<Item = &'a str>) -> Self {
        Self::List(entries.into_iter().map(Word::new).collect())
    }

    /// Reads `a|b`.
    pub fn split(text: &str) -> Self {
        Self::list(Self::entries_in(text))
    }

    /// The entries of `a|b`.
    pub fn entries_in(text: &str) -> impl Iterator<Item = &str> {
        text.split('|').map(str::trim).filter(|entry| !entry.is_empty())
    }

    /// Whether numbers read as an embedding, and not as a list of codes or sizes: there are many, and few are round.
    pub fn is_embedding(numbers: &[f64]) -> bool {
        numbers.len() >= 8
            && 2 * numbers.iter().filter(|number| (4.0 * **number).fract() != 0.0).count() > numbers.len()
    }

    /// Reads numbers written as `[1, 2]`, `1|2` or `1 2`.
    pub fn numbers_in(text: &str) -> Option<Vec<f64>> {
        let entries = text.trim_matches(['[', ']', '{', '}', '(', ')']).split([',', '|', ';', ' ', '\r', '\n']);
        entries.filter(|entry| !entry.is_empty()).map(|entry| entry.parse().ok()).collect()
    }

    pub fn vector(numbers: impl IntoIterator<Item = f64>) -> Self {
        Self::Vector(numbers.into_iter().map(|number| number as f32).collect())
    }

    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Missing)
    }

    #[inline]
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Boolean(flag) => Some(f64::from(u8::from(*flag))),
            _ => None,
        }
    }

    /// The value as categories: a list's entries, or anything else as its text. A vector has none.
    #[inline]
    pub fn words(&self) -> Cow<'_, [Word]> {
        match self {
            Self::Missing | Self::Vector(_) => Cow::Borrowed(&[]),
            Self::Text(word) => Cow::Borrowed(std::slice::from_ref(word)),
            Self::List(words) => Cow::Borrowed(words),
            other => Cow::Owned(vec![Word::new(&other.to_string())]),
        }
    }

    pub fn check(&self) -> Result<(), String> {
        let (entries, numbers) = match self {
            Self::Number(number) => return limits::check_number(*number).map(drop),
            Self::List(words) => (words.len(), &[][..]),
            Self::Vector(numbers) => (numbers.len(), &numbers[..]),
            _ => return Ok(()),
        };
        Self::check_length(entries)?;
        numbers.iter().try_for_each(|&number| limits::check_number(number.into()).map(drop))
    }

    /// Of a list or a vector.
    pub fn check_length(entries: usize) -> Result<(), String> {
        let limit = limits::LIST_ENTRIES;
        (entries <= limit).ok_or_else(|| format!("has {entries} entries; the limit is {limit}"))
    }

    pub fn to_json(&self) -> Json {
        match self {
            Self::Missing => Json::Null,
            Self::Number(number) if number.fract() == 0.0 && number.abs() < 1e15 => Json::from(*number as i64),
            Self::Number(number) => Json::from(*number),
            Self::Boolean(flag) => Json::from(*flag),
            Self::Time(_) | Self::Text(_) => Json::from(self.to_string()),
            Self::List(words) => words.iter().map(Word::as_str).collect(),
            Self::Vector(numbers) => numbers.iter().map(|&number| widen(number)).collect(),
        }
    }

    pub fn from_json(json: &Json) -> Self {
        match json {
            Json::Null | Json::Object(_) => Self::Missing,
            Json::Bool(flag) => Self::Boolean(*flag),
            Json::Number(number) => number.as_f64().map_or(Self::Missing, Self::Number),
            Json::String(text) => Self::text(text),
            Json::Array(entries) if entries.first().is_some_and(Json::is_number) => {
                Self::vector(entries.iter().filter_map(Json::as_f64))
            }
            Json::Array(entries) => Self::list(entries.iter().filter_map(Json::as_str)),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => Ok(()),
            Self::Number(number) => number.fmt(f),
            Self::Boolean(flag) => flag.fmt(f),
            Self::Time(time) => time.fmt(f),
            Self::Text(word) => f.write_str(word.as_str()),
            Self::List(words) => words.iter().map(Word::as_str).format("|").fmt(f),
            Self::Vector(numbers) => numbers.iter().format("|").fmt(f),
        }
    }
}

/// Reads a plain number. Codes, which would lose a leading zero or their last digits, are not numbers.
pub fn parse_number(text: &str) -> Option<f64> {
    let digits = text.trim_start_matches(['-', '+']);
    let is_code = digits.bytes().all(|byte| byte.is_ascii_digit())
        && (digits.len() > 15 || (digits.len() > 1 && digits.starts_with('0')));
    text.parse().ok().filter(|number: &f64| number.is_finite() && !is_code)
}

/// How a field's values are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Number,
    Category,
    List,
    Text,
    Boolean,
    Time,
    Vector,
}

impl Kind {
    /// Text with this many words reads as prose.
    pub const PROSE_WORDS: usize = 6;

    /// The kind that a field takes from its first value.
    pub fn of(value: &Value) -> Option<Self> {
        Some(match value {
            Value::Missing => return None,
            Value::Number(_) => Self::Number,
            Value::Boolean(_) => Self::Boolean,
            Value::Time(_) => Self::Time,
            Value::List(_) => Self::List,
            Value::Vector(_) => Self::Vector,
            Value::Text(word) => match word.as_str() {
                text if text.contains('-') && Time::parse(text, &TimeZone::UTC).is_ok() => Self::Time,
                text if text.split_whitespace().count() >= Self::PROSE_WORDS => Self::Text,
                _ => Self::Category,
            },
        })
    }

    /// The value as this kind, or why it cannot be.
    pub fn coerce(self, value: Value, zone: &TimeZone) -> Result<Value, String> {
        let coerced = match (self, &value) {
            (_, Value::Missing)
            | (Self::Number, Value::Number(_))
            | (Self::Boolean, Value::Boolean(_))
            | (Self::Time, Value::Time(_))
            | (Self::Vector, Value::Vector(_))
            | (Self::Category | Self::Text, Value::Text(_))
            | (Self::Category | Self::List, Value::List(_)) => return Ok(value),
            (Self::Category | Self::Text, other) => Some(Value::text(&other.to_string())),
            (Self::List, other) => Some(Value::split(&other.to_string())),
            (Self::Number, Value::Text(word)) => parse_number(word.as_str()).map(Value::Number),
            (Self::Number, other) => other.number().map(Value::Number),
            (Self::Boolean, other) => match other.to_string().to_ascii_lowercase().as_str() {
                "true" | "t" | "yes" | "y" | "1" => Some(Value::Boolean(true)),
                "false" | "f" | "no" | "n" | "0" => Some(Value::Boolean(false)),
                _ => None,
            },
            (Self::Time, Value::Text(word)) => return Time::parse(word.as_str(), zone).map(Value::Time),
            (Self::Time, _) => None,
            (Self::Vector, other) => Value::numbers_in(&other.to_string())
                .map(|numbers| if numbers.is_empty() { Value::Missing } else { Value::vector(numbers) }),
        };
        coerced
            .ok_or_else(|| format!("{:?} is not a {self}, which is this field's kind in the schema", value.to_string()))
    }
}

/// The shortest decimal that rounds to `number`, so that a value written as 19.99 comes back as 19.99.
pub fn widen(number: f32) -> f64 {
    if number.fract() == 0.0 { f64::from(number) } else { number.to_string().parse().unwrap_or(f64::NAN) }
}
