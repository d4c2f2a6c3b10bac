//! Times as people write them.

use jiff::civil::{self, Date};
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use kindred_feature_store::{Duration, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    DayFirst,
    MonthFirst,
}

/// How a column's times are spelled.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Spelling {
    Written(Order),
    /// A count of this unit since 1970, or of nanoseconds where the unit is zero.
    Epoch(Duration),
    /// Days since 1899-12-30.
    Spreadsheet,
    /// As 20260105100000.
    Compact,
}

/// Tried on a date whose punctuation has become spaces.
const NAMED_MONTHS: [&str; 7] =
    ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%a %d %b %Y", "%A %B %d %Y"];
const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
const OFFSETS: [&str; 5] = ["", " %:z", " %z", " %:::z", " Z"];

pub fn parse(cell: &str, spelling: Spelling, zone: &TimeZone) -> Option<Time> {
    let count = || cell.parse::<f64>().ok().filter(|count| count.is_finite());
    let time = match (spelling, count()) {
        (Spelling::Epoch(Duration(0)), Some(_)) => Time(cell.parse::<i64>().ok()? / 1_000),
        (Spelling::Epoch(unit), Some(count)) => Time((count * unit.0 as f64).round() as i64),
        (Spelling::Spreadsheet, Some(days)) => {
            let seconds = jiff::SignedDuration::try_from_secs_f64((days * 86_400.0).round()).ok()?;
            Time::from_local(civil::date(1899, 12, 30).at(0, 0, 0, 0).checked_add(seconds).ok()?, zone)?
        }
        (Spelling::Compact, _) => Time::from_local(civil::DateTime::strptime("%Y%m%d%H%M%S", cell).ok()?, zone)?,
        (Spelling::Written(order), _) => return Time::parse(cell, zone).ok().or_else(|| written(cell, order, zone)),
        (_, None) => return Time::parse(cell, zone).ok(),
    };
    jiff::Timestamp::from_microsecond(time.0).is_ok().then_some(time)
}

fn written(cell: &str, order: Order, zone: &TimeZone) -> Option<Time> {
    let Some(colon) = cell.find(':') else { return Time::from_local(date(cell, order)?.at(0, 0, 0, 0), zone) };
    let (day, clock) = cell.split_at(cell[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let day = date(day.trim_end_matches(['T', ' ', ',']).trim_end_matches(" at"), order)?;
    let clock = clock.to_uppercase().replace("UTC", "Z").replace("GMT", "Z").replace('\u{202f}', " ");
    let formats = CLOCKS.iter().flat_map(|time| OFFSETS.iter().map(move |offset| (time, offset)));
    let (parsed, offset) = formats
        .filter_map(|(time, offset)| Some((strtime::parse([*time, offset].concat(), &clock).ok()?, offset)))
        .next()?;
    let local = day.to_datetime(parsed.to_time().ok()?);
    match parsed.offset().or(offset.ends_with('Z').then_some(jiff::tz::Offset::UTC)) {
        Some(offset) => offset.to_timestamp(local).ok().map(Time::from),
        None => Time::from_local(local, zone),
    }
}

fn date(text: &str, order: Order) -> Option<Date> {
    // A fifth part is enough to show that it is no date.
    let parts: Vec<&str> = text.split(['/', '-', '.', ' ', ',']).filter(|part| !part.is_empty()).take(5).collect();
    let numeric = parts.iter().all(|part| part.bytes().all(|byte| byte.is_ascii_digit()));
    let short_year = parts.last()?.len() == 2;
    let formats: &[&str] = match (&parts[..], order) {
        ([_, _, _] | [_, _, _, _], _) if !numeric => &NAMED_MONTHS,
        ([year, _, _], _) if year.len() == 4 => return Date::strptime("%Y %m %d", parts.join(" ")).ok(),
        // Without slashes, three short numbers are more likely a version or a code.
        ([_, _, year], _) if year.len() != 4 && !(short_year && text.contains('/')) => return None,
        ([_, _, _], Order::MonthFirst) if !text.contains('.') => &["%m %d %Y"],
        ([_, _, _], _) => &["%d %m %Y"],
        _ => return None,
    };
    let is_short = short_year && parts[0].len() != 4;
    let read = |format: &&str| {
        Date::strptime(if is_short { format.replace("%Y", "%y") } else { (*format).into() }, parts.join(" ")).ok()
    };
    formats.iter().find_map(read)
}
