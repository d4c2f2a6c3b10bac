//! Binding names and evaluating, with SQL's three-valued logic: `Value::Missing` is NULL.

use std::borrow::Cow;
use std::cmp::Ordering;

use jiff::tz::TimeZone;

use super::{Comparison, Expression, Name, Operator};
use crate::{Duration, Kind, Time, Value, Word, parse_number};

const EARTH_RADIUS_KM: f64 = 6371.0088;

/// What a name stands for: a constant, or a leaf with its kind where that is known.
pub(super) type Bound<L> = (Expression<L>, Option<Kind>);

pub(super) fn constant<L>(value: Value) -> Bound<L> {
    let kind = Kind::of(&value);
    (Expression::Constant(value), kind)
}

impl Expression<Name> {
    /// Resolves names, refuses what could never be true for want of the right kinds, and folds constants.
    pub(super) fn bind<L>(
        &self,
        zone: &TimeZone,
        resolve: &mut dyn FnMut(&Name) -> Result<Bound<L>, String>,
    ) -> Result<Expression<L>, String> {
        let (expression, kind) = self.typed(zone, resolve)?;
        expect_condition(kind).map(|()| expression)
    }

    fn typed<L>(
        &self,
        zone: &TimeZone,
        resolve: &mut dyn FnMut(&Name) -> Result<Bound<L>, String>,
    ) -> Result<Bound<L>, String> {
        let (operator, operands) = match self {
            Self::Constant(value) => return Ok(constant(value.clone())),
            Self::Leaf(name) => return resolve(name),
            Self::Apply(operator, operands) => (*operator, operands),
        };
        let mut bound = operands.iter().map(|operand| operand.typed(zone, resolve)).collect::<Result<Vec<_>, _>>()?;
        let kind = match operator {
            Operator::And | Operator::Or | Operator::Not => {
                bound.iter().try_for_each(|(_, kind)| expect_condition(*kind))?;
                Some(Kind::Boolean)
            }
            Operator::Compare(_) | Operator::In | Operator::Between => {
                align(operands, &mut bound, zone)?;
                Some(Kind::Boolean)
            }
            Operator::IsNull | Operator::Any(_) | Operator::Overlaps | Operator::Contains => Some(Kind::Boolean),
            Operator::Shift(_) | Operator::ToTime | Operator::ToDate => {
                if let [(Expression::Constant(value), _)] = &bound[..] {
                    Kind::Time.coerce(value.clone(), zone)?;
                }
                Some(Kind::Time)
            }
            Operator::MakeList => Some(Kind::List),
            Operator::Lower => Some(Kind::Category),
            Operator::Coalesce => bound.iter().find_map(|(_, kind)| *kind),
            Operator::Add | Operator::Subtract => None,
            _ => Some(Kind::Number),
        };
        let is_constant = bound.iter().all(|(operand, _)| matches!(operand, Expression::Constant(_)));
        let applied = Expression::Apply(operator, bound.into_iter().map(|(operand, _)| operand).collect());
        if is_constant {
            let value = applied.evaluate(zone, &|_| Cow::Owned(Value::Missing)).into_owned();
            return Ok(constant(value));
        }
        Ok((applied, kind))
    }
}

fn expect_condition(kind: Option<Kind>) -> Result<(), String> {
    match kind {
        None | Some(Kind::Boolean | Kind::Number) => Ok(()),
        Some(kind) => Err(format!("a {kind} is not a condition: compare it with something")),
    }
}

/// Gives constants the kind of the field that they are compared with.
fn align<L>(written: &[Expression<Name>], operands: &mut [Bound<L>], zone: &TimeZone) -> Result<(), String> {
    let field = operands.iter().position(|(operand, _)| !matches!(operand, Expression::Constant(_)));
    let Some((field, Some(kind))) = field.map(|field| (field, operands[field].1)) else { return Ok(()) };
    let name = if let Expression::Leaf(name) = &written[field] { name.to_string() } else { "the operand".into() };
    if kind == Kind::Vector {
        return Err(format!("{name} is a vector, which cannot be compared"));
    }
    if kind == Kind::List {
        return Err(format!("{name} is a list: use 'x' = ANY({name}) or {name} && ARRAY['x', 'y']"));
    }
    for (operand, _) in operands {
        match operand {
            Expression::Constant(Value::List(_)) => {
                return Err(format!("{name} is compared with a list: use {name} = ANY(...)"));
            }
            Expression::Constant(value) if matches!(kind, Kind::Number | Kind::Boolean | Kind::Time) => {
                let mismatch = format!("{name} is a {kind}, and {:?} is not", value.to_string());
                *value = kind.coerce(std::mem::take(value), zone).map_err(|_| mismatch)?;
            }
            _ => {}
        }
    }
    Ok(())
}

impl<L> Expression<L> {
    pub(super) fn passes<'a>(&'a self, zone: &TimeZone, read: &impl Fn(&'a L) -> Cow<'a, Value>) -> bool {
        truth(&self.evaluate(zone, read)) == Some(true)
    }

    #[inline]
    fn evaluate<'a>(&'a self, zone: &TimeZone, read: &impl Fn(&'a L) -> Cow<'a, Value>) -> Cow<'a, Value> {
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
        let holds =
            |comparison: Comparison, left: &Value, right: &Value| Some(comparison.holds(compare(left, right, zone)?));
        let finite = |number: f64| number.is_finite().then_some(Value::Number(number));
        let condition = match operator {
            Operator::Or => any(values().map(|value| truth(&value))),
            Operator::And => any(values().map(|value| truth(&value).map(|flag| !flag))).map(|flag| !flag),
            Operator::Not => truth(&value(0)).map(|flag| !flag),
            Operator::IsNull => Some(value(0).is_missing()),
            Operator::Compare(comparison) => holds(comparison, &value(0), &value(1)),
            Operator::In => {
                let needle = present(0)?;
                any(values().skip(1).map(|entry| holds(Comparison::Equal, &needle, &entry)))
            }
            Operator::Between => {
                let middle = value(0);
                let outside =
                    [holds(Comparison::Less, &middle, &value(1)), holds(Comparison::Greater, &middle, &value(2))];
                any(outside.into_iter()).map(|flag| !flag)
            }
            Operator::Any(comparison) => {
                let needle = present(0)?;
                let matches = |word: &Word| match (comparison, &*needle) {
                    (Comparison::Equal, Value::Text(needle)) => needle == word,
                    _ => holds(comparison, &needle, &Value::Text(word.clone())) == Some(true),
                };
                Some(present(1)?.words().iter().any(matches))
            }
            Operator::Overlaps | Operator::Contains => {
                let (held, wanted) = (present(0)?, present(1)?);
                let (held, wanted) = (held.words(), wanted.words());
                let mut found = wanted.iter().map(|word| held.contains(word));
                Some(if operator == Operator::Overlaps { found.any(|found| found) } else { found.all(|found| found) })
            }
            Operator::Add | Operator::Subtract => {
                let sign = if operator == Operator::Add { 1.0 } else { -1.0 };
                // As with SQL's dates, times differ by days and move by days.
                return match (number(0), number(1)) {
                    (Some(left), Some(right)) => finite(left + sign * right),
                    (None, Some(days)) => Some(Value::Time(time(0)? + Duration::DAY.times(sign * days))),
                    (None, None) if sign < 0.0 => finite((time(0)? - time(1)?).days()),
                    _ => None,
                };
            }
            Operator::Multiply => return finite(number(0)? * number(1)?),
            Operator::Divide => return finite(number(0)? / number(1)?),
            Operator::Remainder => return finite(number(0)? % number(1)?),
            Operator::Abs => return finite(number(0)?.abs()),
            Operator::Shift(by) => return Some(Value::Time(time(0)? + by)),
            Operator::ToTime => return time(0).map(Value::Time),
            Operator::ToDate => return Time::from_local(time(0)?.local(zone).start_of_day(), zone).map(Value::Time),
            Operator::DistanceKm => return finite(distance_km([number(0)?, number(1)?, number(2)?, number(3)?])),
            Operator::Lower => return Some(Value::text(&present(0)?.to_string().to_lowercase())),
            Operator::Cardinality => return finite(present(0)?.words().len() as f64),
            Operator::Coalesce => return values().find(|value| !value.is_missing()).map(Cow::into_owned),
            Operator::MakeList => return Some(Value::List(values().flat_map(|entry| entries(&entry, zone)).collect())),
        };
        condition.map(Value::Boolean)
    }
}

impl Comparison {
    fn holds(self, order: Ordering) -> bool {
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

/// Lists hold text, in which a local midnight is written as its date.
fn entries(value: &Value, zone: &TimeZone) -> Vec<Word> {
    match value {
        Value::Time(time) if time.local(zone).time() == jiff::civil::Time::midnight() => {
            vec![Word::new(&time.local(zone).date().to_string())]
        }
        other => other.words().into_owned(),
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
