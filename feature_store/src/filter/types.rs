//! The types of a filter's operands, and the conversions that SQL makes unasked.

use std::borrow::Cow;

use jiff::tz::TimeZone;

use super::evaluate::to_number;
use super::{Expression, Name, Operator, arrays, calendar};
use crate::{Kind, Value, parse_number};

/// Of two that are alike, the later is the more general.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Type {
    /// NULL, or an attribute that only a request's candidates have. It fits anywhere.
    #[strum(to_string = "value")]
    Unknown,
    /// Text in quotes or from the request, which is read as whatever its place needs.
    #[strum(to_string = "text")]
    Untyped,
    Number,
    Boolean,
    Category,
    Text,
    Date,
    #[strum(to_string = "time")]
    LocalTime,
    Time,
    List,
    Vector,
}

impl Type {
    pub fn of(value: &Value) -> Self {
        if let Value::Text(_) = value { Self::Untyped } else { Kind::of(value).into() }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::LocalTime | Self::Time)
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Category | Self::Text)
    }

    pub fn is_like(self, other: Self) -> bool {
        self == other || (self.is_time() && other.is_time()) || (self.is_text() && other.is_text())
    }
}

impl From<Option<Kind>> for Type {
    fn from(kind: Option<Kind>) -> Self {
        match kind {
            None => Self::Unknown,
            Some(Kind::Number) => Self::Number,
            Some(Kind::Boolean) => Self::Boolean,
            Some(Kind::Category) => Self::Category,
            Some(Kind::Text) => Self::Text,
            Some(Kind::Time) => Self::Time,
            Some(Kind::List) => Self::List,
            Some(Kind::Vector) => Self::Vector,
        }
    }
}

/// A part of a filter whose names are resolved.
pub(super) struct Operand<'a, L> {
    pub expression: Expression<L>,
    pub written: &'a Expression<Name>,
    pub of_type: Type,
    /// Whether it is a value of the request's context or user, whose type the filter's author could not see.
    pub is_parameter: bool,
}

impl<L> Operand<'_, L> {
    pub fn constant(&self) -> Option<&Value> {
        if let Expression::Constant(value) = &self.expression { Some(value) } else { None }
    }

    /// For messages.
    pub fn name(&self) -> String {
        match (self.written, self.constant()) {
            (Expression::Leaf(name), _) => name.to_string(),
            // Its value may come from a user's attributes, which the caller need not be allowed to read.
            (Expression::Apply(..), _) => "the operand".into(),
            (_, Some(Value::Text(word))) => format!("'{}'", word.as_str()),
            (_, Some(value @ (Value::Number(_) | Value::Boolean(_) | Value::Time(_)))) => value.to_string(),
            _ => "the operand".into(),
        }
    }

    /// Whether it has the wanted type, once a constant that can take that type has done so.
    pub fn conform(&mut self, wanted: Type, zone: &TimeZone) -> bool {
        if self.of_type == Type::Unknown || self.of_type.is_like(wanted) {
            return true;
        }
        let converted = match self.constant() {
            Some(value) if self.is_parameter => convert_parameter(value, wanted, zone),
            Some(value) if self.of_type == Type::Untyped => convert_literal(value, wanted, zone),
            _ => None,
        };
        let Some(value) = converted else { return false };
        self.expression = Expression::Constant(value);
        self.of_type = wanted;
        true
    }

    /// Turns a numeral back into text if it is a code, which as a number would lose a leading zero or its last digits.
    pub fn keep_code(&mut self) {
        if let Expression::Apply(Operator::Numeral, spelling) = self.written
            && let [Expression::Constant(code @ Value::Text(digits))] = &spelling[..]
            && parse_number(digits.as_str()).is_none()
        {
            self.expression = Expression::Constant(code.clone());
        }
    }
}

fn convert_literal(text: &Value, wanted: Type, zone: &TimeZone) -> Option<Value> {
    let coerced = |kind: Kind| kind.coerce(text.clone(), zone).ok();
    match wanted {
        Type::Unknown | Type::Untyped | Type::Category | Type::Text => Some(text.clone()),
        Type::Number => to_number(text).map(Value::Number),
        Type::Boolean => coerced(Kind::Boolean),
        Type::Date => match coerced(Kind::Time)? {
            Value::Time(time) => calendar::date(time, zone).map(Value::Time),
            _ => None,
        },
        Type::LocalTime | Type::Time => coerced(Kind::Time),
        Type::List => Some(arrays::list(arrays::parse(&text.to_string())?.into_iter().map(Cow::Owned), zone)),
        Type::Vector => None,
    }
}

/// A request's single value also serves as a list of one, and its time of day is never dropped.
fn convert_parameter(value: &Value, wanted: Type, zone: &TimeZone) -> Option<Value> {
    match (value, wanted) {
        (Value::Vector(_), Type::List) => Kind::List.coerce(value.clone(), zone).ok(),
        (Value::List(_) | Value::Vector(_), _) => None,
        (_, Type::List) => convert_literal(value, wanted, zone)
            .or_else(|| Some(arrays::list(std::iter::once(Cow::Borrowed(value)), zone))),
        (_, Type::Category | Type::Text) => Some(Value::text(&value.to_string())),
        (_, Type::Date) => convert_literal(value, Type::Time, zone),
        _ => convert_literal(value, wanted, zone),
    }
}
