//! Instants and durations, in microseconds.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{SpanRelativeTo, Timestamp};
use serde::{Deserialize, Serialize};

/// Microseconds since 1970-01-01T00:00:00Z.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub i64);

impl Time {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub fn now() -> Self {
        Timestamp::now().into()
    }

    /// Reads ISO 8601. A date or time without an offset is local to `zone`.
    pub fn parse(text: &str, zone: &TimeZone) -> Result<Self, String> {
        let unreadable = || format!("{text:?} is not a time such as 2026-01-05 or 2026-01-05T10:00:00Z");
        let pieces = Pieces::parse(text).map_err(|_| unreadable())?;
        let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        match pieces.to_numeric_offset() {
            Some(offset) => offset.to_timestamp(local).map(Self::from).map_err(|_| unreadable()),
            None => Self::from_local(local, zone).ok_or_else(unreadable),
        }
    }

    pub fn from_local(local: DateTime, zone: &TimeZone) -> Option<Self> {
        zone.to_timestamp(local).ok().map(Self::from)
    }

    pub fn local(self, zone: &TimeZone) -> DateTime {
        zone.to_datetime(self.timestamp())
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0).unwrap_or(if self.0 < 0 { Timestamp::MIN } else { Timestamp::MAX })
    }

    /// The last instant strictly before this one.
    pub fn previous(self) -> Self {
        self - Duration(1)
    }

    pub fn next(self) -> Self {
        self + Duration(1)
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_microsecond())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(f)
    }
}

impl Sub for Time {
    type Output = Duration;
    fn sub(self, earlier: Self) -> Duration {
        Duration(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.0))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.0))
    }
}

/// A length of time, written like `90m`, `12h` or `30d`.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String")]
pub struct Duration(pub i64);

impl Duration {
    pub const SECOND: Self = Self(1_000_000);
    pub const MINUTE: Self = Self(60 * Self::SECOND.0);
    pub const HOUR: Self = Self(60 * Self::MINUTE.0);
    pub const DAY: Self = Self(24 * Self::HOUR.0);
    const UNITS: [(Self, &str); 5] =
        [(Self::DAY, "d"), (Self::HOUR, "h"), (Self::MINUTE, "m"), (Self::SECOND, "s"), (Self(1), "us")];

    pub fn days(self) -> f64 {
        self.0 as f64 / Self::DAY.0 as f64
    }

    pub fn times(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as i64)
    }

    /// The nearest whole number of the largest unit that fits twice, and at least a second.
    pub fn rounded(self) -> Self {
        let unit = Self::UNITS[..4].iter().map(|(unit, _)| unit.0).find(|unit| self.0 >= 2 * unit);
        unit.map_or(Self::SECOND, |unit| Self((self.0.saturating_add(unit / 2)) / unit * unit))
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, suffix) = Self::UNITS.into_iter().find(|(unit, _)| self.0 % unit.0 == 0).unwrap_or(Self::UNITS[4]);
        write!(f, "{}{suffix}", self.0 / unit.0)
    }
}

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let exact = text.parse::<jiff::Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        match exact.map(|duration| i64::try_from(duration.as_micros())) {
            Ok(Ok(micros)) if micros > 0 => Ok(Self(micros)),
            _ => Err(format!("{text:?} is not a positive duration in weeks or smaller units, such as 12h or 30d")),
        }
    }
}

impl From<Duration> for String {
    fn from(duration: Duration) -> Self {
        duration.to_string()
    }
}

impl TryFrom<String> for Duration {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
