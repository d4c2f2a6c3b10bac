//! Features that are read straight from the request and from attributes.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Dimension, Fact, Reader};
use crate::{Candidate, Time, Token, Value};

/// Farther than this many days, a special date has no bearing.
const SPECIAL_DAYS: i32 = 14;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Direct {
    Number(Dimension),
    /// Days from the field's time to the request's.
    Age(Dimension),
    /// The category's position in a vocabulary. One that is not there is missing.
    Category(Dimension, Vec<Token>),
    /// Whether the field has a category.
    Has(Dimension, String, Token),
    /// The entries of a list, or the bytes of a text.
    Length(Dimension),
    /// The share of the first field's categories that the second has too.
    Overlap(Dimension, Dimension),
    /// The first number over the second.
    Ratio(Dimension, Dimension),
    /// Kilometres between two pairs of latitude and longitude.
    Distance([Dimension; 4]),
    /// Days from the history clock to the request's time.
    Horizon,
    /// Days from the plan's origin to the request's time, or else to the history clock.
    Date,
    DaysUntilSpecial,
    DaysSinceSpecial,
}

impl Direct {
    pub fn dimensions(&self) -> Vec<&Dimension> {
        match self {
            Self::Number(one) | Self::Age(one) | Self::Category(one, _) | Self::Has(one, ..) | Self::Length(one) => {
                vec![one]
            }
            Self::Overlap(first, second) | Self::Ratio(first, second) => vec![first, second],
            Self::Distance(coordinates) => coordinates.iter().collect(),
            Self::Horizon | Self::Date | Self::DaysUntilSpecial | Self::DaysSinceSpecial => Vec::new(),
        }
    }

    /// Gives `write` each candidate's position and value, leaving out those that are missing.
    pub(super) fn read(&self, reader: &Reader<'_>, candidates: &[Candidate<'_>], mut write: impl FnMut(usize, f64)) {
        let dimensions = self.dimensions();
        let varies = dimensions.iter().any(|dimension| dimension.is_of_item());
        let sources = reader.sources(dimensions);
        let (query, at) = (reader.query, reader.attributes_at);
        let value = |candidate: &Candidate<'_>| {
            let with =
                |n: usize, read: &dyn Fn(&Value) -> Option<f64>| sources[n].with_request(query, candidate, at, read);
            let number = |n| with(n, &Value::number);
            let now = || query.time.or(reader.clock()).filter(|_| reader.lens.schema.timed);
            match self {
                Self::Number(_) => number(0),
                Self::Age(_) => with(0, &|value| match value {
                    Value::Time(time) => Some((now().unwrap_or(reader.tallies.plan.set.origin) - *time).days()),
                    _ => None,
                }),
                Self::Category(_, vocabulary) => with(0, &|value| {
                    let token = value.words().first()?.token();
                    vocabulary.binary_search(&token).ok().map(|code| code as f64)
                }),
                Self::Has(_, _, token) => with(0, &|value| {
                    let has = value.words().iter().any(|word| word.token() == *token);
                    (!value.is_missing()).then_some(f64::from(u8::from(has)))
                }),
                Self::Length(_) => with(0, &|value| match value {
                    Value::List(words) => Some(words.len() as f64),
                    Value::Text(word) => Some(word.as_str().len() as f64),
                    _ => None,
                }),
                Self::Overlap(..) => with(0, &|wanted| {
                    with(1, &|held| {
                        let shared = wanted.words().iter().filter(|word| held.words().contains(word)).count();
                        (!held.is_missing()).then(|| shared as f64 / wanted.words().len() as f64)
                    })
                }),
                Self::Ratio(..) => Some(number(0)? / number(1)?),
                Self::Distance(_) => Some(crate::filter::distance_km([number(0)?, number(1)?, number(2)?, number(3)?])),
                Self::Date => Some((now()? - reader.tallies.plan.set.origin).days()),
                Self::Horizon => {
                    let known: Time = reader.clock().max(reader.history.last().map(Fact::time))?;
                    // In whole hours, or trees would use the seconds to learn single requests by heart.
                    Some(((query.time? - known).days().max(0.0) * 24.0).floor() / 24.0)
                }
                Self::DaysUntilSpecial | Self::DaysSinceSpecial => {
                    let declared = &reader.lens.snapshot.declared;
                    let today = query.time?.local(declared.zone()).date();
                    let days = declared.special_dates.iter().map(|special| match self {
                        _ if (special.first..=special.last).contains(&today) => 0,
                        Self::DaysUntilSpecial => (special.first - today).get_days(),
                        _ => (today - special.last).get_days(),
                    });
                    Some(days.filter(|days| *days >= 0).fold(SPECIAL_DAYS, i32::min).into())
                }
            }
            .filter(|value| (*value as f32).is_finite())
        };
        let shared = (!varies).then(|| value(&Candidate::default()));
        for (position, candidate) in candidates.iter().enumerate() {
            if let Some(value) = shared.unwrap_or_else(|| value(candidate)) {
                write(position, value);
            }
        }
    }
}

impl fmt::Display for Direct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(field) | Self::Category(field, _) => field.fmt(f),
            Self::Age(field) => write!(f, "days_since({field})"),
            Self::Has(field, category, _) => write!(f, "{field}={category}"),
            Self::Length(field) => write!(f, "length({field})"),
            Self::Overlap(first, second) => write!(f, "overlap({first},{second})"),
            Self::Ratio(first, second) => write!(f, "{first}/{second}"),
            Self::Distance([first, _, second, _]) => write!(f, "distance_km({first},{second})"),
            Self::Horizon => f.write_str("horizon_days"),
            Self::Date => f.write_str("time.days"),
            Self::DaysUntilSpecial => f.write_str("days_until_special"),
            Self::DaysSinceSpecial => f.write_str("days_since_special"),
        }
    }
}
