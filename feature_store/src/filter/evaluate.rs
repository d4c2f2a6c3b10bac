//! Evaluating, with SQL's three-valued logic: `Value::Missing` is NULL.

use std::borrow::Cow;
use std::cmp::Ordering;

use jiff::tz::TimeZone;

use super::{Comparison, Expression, Operator, arrays, calendar};
use crate::{Time, Value, Word, parse_number};

const EARTH_RADIUS_KM: f64 = 6371.0088;

impl<L> Expression<L> {
    pub(super) fn passes<'a>(&'a self, zone: &TimeZone, read: &impl Fn(&'a L) -> Cow<'a, Value>) -> bool {
        truth(&self.evaluate(zone, read)) == Some(true)
    }

    #[inline]
    pub(super) fn evaluate<'a>(&'a self, zone: &TimeZone, read: &impl Fn(&'a L) -> Cow<'a, Value>) -> Cow<'a, Value> {
        match self {
            Self::Constant(value) => Cow::Borrowed(value),
            Self::Leaf(leaf) => read(leaf),
            Self::Apply(operator, operands) => {
                Cow::Owned(Self::apply(*operator, operands, zone, read).unwrap_or_default())
            }
        }
    }

    /// The parser gives each operator its number of operands.
    fn apply<'a>(
        operator: Operator,
        operands: &'a [Self],
        zone: &TimeZone,
        read: &impl Fn(&'a L) -> Cow<'a, Value>,
    ) -> Option<Value> {
        let value = |n: usize| operands[n].evaluate(zone, read);
        let values = || operands.iter().map(|operand| operand.evaluate(zone, read));
        let present = |n| Some(value(n)).filter(|value| !value.is_missing());
        let number = |n| as_number(&value(n));
        let time = |n| as_time(&value(n), zone);
        let finite = |number: f64| number.is_finite().then_some(Value::Number(number));
        let condition = match operator {
            Operator::Or => any(values().map(|value| truth(&value))),
            Operator::And => any(values().map(|value| truth(&value).map(|flag| !flag))).map(|flag| !flag),
            Operator::Not => truth(&value(0)).map(|flag| !flag),
            Operator::IsNull => Some(value(0).is_missing()),
            Operator::IsTrue => Some(truth(&value(0)) == Some(true)),
            Operator::Compare(comparison) => comparison.holds(&value(0), &value(1), zone),
            Operator::AnyOf(comparison) => {
                let needle = value(0);
                any(values().skip(1).map(|entry| comparison.holds(&needle, &entry, zone)))
            }
            Operator::Between => {
                let middle = value(0);
                let is_below = Comparison::Less.holds(&middle, &value(1), zone);
                let is_above = Comparison::Greater.holds(&middle, &value(2), zone);
                any([is_below, is_above].into_iter()).map(|flag| !flag)
            }
            Operator::Any(comparison) => {
                let needle = value(0);
                any(present(1)?.words().iter().map(|entry| comparison.holds_for_entry(&needle, entry, zone)))
            }
            Operator::Overlaps | Operator::Contains => {
                let (held, wanted) = (present(0)?, present(1)?);
                let (held, wanted) = (held.words(), wanted.words());
                let mut found = wanted.iter().map(|word| held.contains(word) && !arrays::is_null(word));
                Some(if operator == Operator::Overlaps { found.any(|found| found) } else { found.all(|found| found) })
            }
            Operator::Add | Operator::Subtract => {
                let sign = if operator == Operator::Add { 1.0 } else { -1.0 };
                // As with SQL's dates, times differ by days and move by days.
                return match (number(0), number(1)) {
                    (Some(left), Some(right)) => finite(left + sign * right),
                    (None, Some(days)) => calendar::add_days(time(0)?, sign * days, zone).map(Value::Time),
                    (Some(days), None) if sign > 0.0 => calendar::add_days(time(1)?, days, zone).map(Value::Time),
                    (None, None) if sign < 0.0 => finite(calendar::days_between(time(1)?, time(0)?, zone)),
                    _ => None,
                };
            }
            Operator::Multiply => return finite(number(0)? * number(1)?),
            Operator::Divide => return finite(number(0)? / number(1)?),
            Operator::Remainder => return finite(number(0)? % number(1)?),
            Operator::Abs => return finite(number(0)?.abs()),
            Operator::Shift(interval) => return interval.after(time(0)?, zone).map(Value::Time),
            Operator::ShiftLocal(interval) => return interval.after_local(time(0)?, zone).map(Value::Time),
            Operator::Numeral | Operator::ToNumber => return to_number(&value(0)).map(Value::Number),
            Operator::ToTime | Operator::ToLocalTime => return time(0).map(Value::Time),
            Operator::ToDate => return calendar::date(time(0)?, zone).map(Value::Time),
            Operator::DistanceKm => return finite(distance_km([number(0)?, number(1)?, number(2)?, number(3)?])),
            Operator::Lower => return Some(Value::text(&present(0)?.to_string().to_lowercase())),
            Operator::Cardinality => return finite(present(0)?.words().len() as f64),
            Operator::Coalesce => return values().find(|value| !value.is_missing()).map(Cow::into_owned),
            Operator::MakeList => return Some(arrays::list(values(), zone)),
        };
        condition.map(Value::Boolean)
    }
}

impl Comparison {
    #[inline]
    fn holds(self, left: &Value, right: &Value, zone: &TimeZone) -> Option<bool> {
        match (left, right) {
            (Value::Text(left), Value::Text(right)) if self.is_equality() => {
                Some((left == right) == (self == Self::Equal))
            }
            _ => compare(left, right, zone).map(|order| self.accepts(order)),
        }
    }

    /// A list's entries are text, read as what they are compared with. One that cannot be so read is merely unequal.
    #[inline]
    fn holds_for_entry(self, needle: &Value, entry: &Word, zone: &TimeZone) -> Option<bool> {
        let order = match needle {
            _ if arrays::is_null(entry) => return None,
            Value::Missing | Value::List(_) => return None,
            Value::Text(word) if self == Self::Equal => return Some(word == entry),
            Value::Number(number) => parse_number(entry.as_str()).and_then(|entry| number.partial_cmp(&entry)),
            other => compare(other, &Value::Text(entry.clone()), zone),
        };
        order.map(|order| self.accepts(order)).or(self.is_equality().then_some(self == Self::NotEqual))
    }

    fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }
    }
}

/// SQL's OR.
fn any(conditions: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(false);
    for condition in conditions {
        match condition {
            Some(true) => return condition,
            Some(false) => {}
            None => result = None,
        }
    }
    result
}

fn truth(value: &Value) -> Option<bool> {
    value.number().map(|number| number != 0.0)
}

fn as_number(value: &Value) -> Option<f64> {
    if let Value::Text(word) = value { parse_number(word.as_str()) } else { value.number() }
}

/// Reads codes such as `007` too, as a cast does.
pub(super) fn to_number(value: &Value) -> Option<f64> {
    match value {
        Value::Text(word) => word.as_str().trim().parse().ok().filter(|number: &f64| number.is_finite()),
        other => other.number(),
    }
}

fn as_time(value: &Value, zone: &TimeZone) -> Option<Time> {
    match value {
        Value::Time(time) => Some(*time),
        Value::Text(word) => Time::parse(word.as_str(), zone).ok(),
        _ => None,
    }
}

#[inline]
fn compare(left: &Value, right: &Value, zone: &TimeZone) -> Option<Ordering> {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => left.partial_cmp(right),
        (Value::Missing | Value::List(_), _) | (_, Value::Missing | Value::List(_)) => None,
        (Value::Text(left), Value::Text(right)) if left == right => Some(Ordering::Equal),
        (Value::Text(left), Value::Text(right)) => Some(left.as_str().cmp(right.as_str())),
        (Value::Time(_), _) | (_, Value::Time(_)) => Some(as_time(left, zone)?.cmp(&as_time(right, zone)?)),
        _ => match (as_number(left), as_number(right)) {
            (Some(left), Some(right)) => left.partial_cmp(&right),
            _ => Some(left.to_string().cmp(&right.to_string())),
        },
    }
}

/// The haversine formula, from degrees.
pub(crate) fn distance_km(degrees: [f64; 4]) -> f64 {
    let [lat1, lon1, lat2, lon2] = degrees.map(f64::to_radians);
    let chord = ((lat2 - lat1) / 2.0).sin().powi(2) + lat1.cos() * lat2.cos() * ((lon2 - lon1) / 2.0).sin().powi(2);
    2.0 * EARTH_RADIUS_KM * chord.sqrt().min(1.0).asin()
}
