//! Arithmetic on times. A day is a day of the calendar, which has 23 or 25 hours when the clocks change.

use std::ops::Neg;
use std::str::FromStr;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span};

use crate::{Duration, Time};

const DAY_SECONDS: f64 = 86_400.0;

/// PostgreSQL's interval, whose three parts are added in this order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Interval {
    months: i32,
    days: i32,
    elapsed: Duration,
}

impl Interval {
    pub fn after(self, mut time: Time, zone: &TimeZone) -> Option<Time> {
        for step in self.calendar_steps()?.into_iter().filter(|step| !step.is_zero()) {
            let local = time.local(zone).checked_add(step).ok()?;
            time = zone.to_ambiguous_timestamp(local).later().ok()?.into();
        }
        Some(time + self.elapsed)
    }

    /// Counts hours on the wall clock too.
    pub fn after_local(self, time: Time, zone: &TimeZone) -> Option<Time> {
        let mut steps = self.calendar_steps()?.into_iter();
        let local = steps.try_fold(wall_clock(time, zone), DateTime::checked_add).ok()?;
        Time::from_local(local.checked_add(SignedDuration::from_micros(self.elapsed.0)).ok()?, zone)
    }

    fn calendar_steps(self) -> Option<[Span; 2]> {
        Some([Span::new().try_months(self.months).ok()?, Span::new().try_days(self.days).ok()?])
    }
}

impl Neg for Interval {
    type Output = Self;
    fn neg(self) -> Self {
        Self { months: -self.months, days: -self.days, elapsed: Duration(-self.elapsed.0) }
    }
}

impl FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unreadable = || format!("{text:?} is not a positive interval such as '30 days' or '1 month 12 hours'");
        // A sign would be that of the whole here, and in PostgreSQL that of the first part.
        let span =
            text.to_lowercase().parse::<Span>().ok().filter(|span| !span.is_negative()).ok_or_else(unreadable)?;
        let elapsed = SignedDuration::try_from(span.years(0).months(0).weeks(0).days(0)).map_err(|_| unreadable())?;
        Ok(Self {
            months: 12 * i32::from(span.get_years()) + span.get_months(),
            days: 7 * span.get_weeks() + span.get_days(),
            elapsed: Duration(elapsed.as_micros().try_into().map_err(|_| unreadable())?),
        })
    }
}

/// A date is held as the first moment of its day.
pub(super) fn date(time: Time, zone: &TimeZone) -> Option<Time> {
    Time::from_local(time.local(zone).start_of_day(), zone)
}

pub(super) fn add_days(time: Time, days: f64, zone: &TimeZone) -> Option<Time> {
    let length = SignedDuration::try_from_secs_f64(days * DAY_SECONDS).ok()?;
    Time::from_local(wall_clock(time, zone).checked_add(length).ok()?, zone)
}

pub(super) fn days_between(first: Time, last: Time, zone: &TimeZone) -> f64 {
    wall_clock(last, zone).duration_since(wall_clock(first, zone)).as_secs_f64() / DAY_SECONDS
}

/// A date reads as midnight, even where a change of the clocks skips that hour.
fn wall_clock(time: Time, zone: &TimeZone) -> DateTime {
    let local = time.local(zone);
    if local.hour() == 1 && date(time, zone) == Some(time) { local.start_of_day() } else { local }
}
