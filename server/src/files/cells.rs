//! Turning a column's cells into ids, times and values.

use std::cell::RefCell;
use std::collections::BTreeMap;

use compact_str::CompactString;
use jiff::tz::TimeZone;
use kindred_feature_store::{Duration, Error, Kind, Result, Time, Value, limits};
use kindred_proto::v1::{DecimalMark, TimeFormat};

use super::escape::{is_missing, unguarded};
use super::numbers::{self, Decimal};

use super::times::{self, Order, Spelling};
use super::{Chunk, Field, Reject, Sheet, lists};

/// One chunk of a column, read.
pub struct Coded<'a, T> {
    /// For each distinct cell. `None` is missing.
    pub values: Vec<Option<T>>,
    codes: &'a [u32],
}

impl<T> Coded<'_, T> {
    /// The row's position in `values`, unless its cell is missing.
    #[inline]
    pub fn code(&self, row: usize) -> Option<u32> {
        self.codes.get(row).copied().filter(|&code| self.values[code as usize].is_some())
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<&T> {
        self.values[*self.codes.get(row)? as usize].as_ref()
    }
}

/// Reads one chunk's columns. A column that the file lacks reads as missing, and so does a bad cell, which spoils its
/// row. An error is for what is wrong with a whole column.
pub struct Cells<'a> {
    sheet: &'a Sheet,
    chunk: &'a Chunk,
    zone: &'a TimeZone,
    /// The first fault of each spoiled row.
    faults: RefCell<BTreeMap<usize, Error>>,
}

impl<'a> Cells<'a> {
    pub fn new(sheet: &'a Sheet, chunk: &'a Chunk, zone: &'a TimeZone) -> Self {
        Self { sheet, chunk, zone, faults: RefCell::default() }
    }

    /// Those that no column read so far has spoiled.
    pub fn rows(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.chunk.lines.len()).filter(|row| !self.faults.borrow().contains_key(row))
    }

    pub fn spoil(&self, row: usize, cause: &str) {
        self.faults.borrow_mut().insert(row, Error::invalid(self.sheet.row_place(self.chunk, row), cause));
    }

    /// The spoiled rows, in order.
    pub fn rejects(self) -> impl Iterator<Item = Reject> + 'a {
        let chunk = self.chunk;
        self.faults.into_inner().into_iter().map(move |(row, cause)| Reject {
            line: chunk.lines[row],
            cause,
            cells: chunk.columns.iter().map(|column| column.cell(row)).collect(),
        })
    }

    /// Fails at the first spoiled row.
    pub fn check(self) -> Result<()> {
        self.rejects().next().map_or(Ok(()), |reject| Err(reject.cause))
    }

    fn read<T>(&self, column: Option<usize>, read: impl Fn(&str) -> Result<T, String>) -> Result<Coded<'a, T>> {
        let Some(column) = column else { return Ok(Coded { values: Vec::new(), codes: &[] }) };
        let (cells, profile) = (&self.chunk.columns[column], &self.sheet.profiles[column]);
        let (keeps_na, mut causes) = (profile.cells > 0 && !profile.not_two_capitals, BTreeMap::new());
        let read = |(cell, code): (&str, u32)| match unguarded(cell) {
            _ if is_missing(cell) && !(keeps_na && cell == "NA") => None,
            text => read(text)
                .map_err(|cause| (!is_missing(text.trim())).then(|| causes.insert(code, abridged(cause))))
                .ok(),
        };
        let values = cells.cells().zip(0..).map(read).collect();
        for (row, cause) in cells
            .codes
            .iter()
            .take_while(|_| !causes.is_empty())
            .enumerate()
            .filter_map(|(row, code)| Some((row, causes.get(code)?)))
        {
            let place =
                || format!("{}, column {:?}", self.sheet.row_place(self.chunk, row), self.sheet.layout.headers[column]);
            self.faults.borrow_mut().entry(row).or_insert_with(|| Error::invalid(place(), cause));
        }
        Ok(Coded { values, codes: &cells.codes })
    }

    pub fn ids(&self, field: Field) -> Result<Coded<'a, CompactString>> {
        self.read(self.sheet.layout.column(field), |cell| match cell.len() {
            ..=limits::ID_BYTES if cell.contains('\0') => Err("holds a NUL character".into()),
            ..=limits::ID_BYTES => Ok(cell.into()),
            length => Err(format!("is {length} bytes long; the limit is {}", limits::ID_BYTES)),
        })
    }

    pub fn id_lists(&self, field: Field) -> Result<Coded<'a, Vec<String>>> {
        let ids = |list: Value| list.words().iter().map(|id| id.as_str().into()).collect();
        self.read(self.sheet.layout.column(field), |cell| lists::parse(cell.trim()).map(ids))
    }

    pub fn times(&self, column: Option<usize>) -> Result<Coded<'a, Time>> {
        let spelling = column.map_or(Ok(Spelling::Spreadsheet), |column| self.sheet.spelling(column))?;
        let unreadable =
            |cell: &str| format!("{cell:?} is not a time such as 2026-01-05 10:00:00, or not spelled like the others");
        self.read(column, |cell| times::parse(cell.trim(), spelling, self.zone).ok_or_else(|| unreadable(cell)))
    }

    pub fn numbers(&self, column: Option<usize>) -> Result<Coded<'a, f64>> {
        let decimal = column.map_or(Ok(Decimal::Point), |column| self.sheet.decimal(column))?;
        self.read(column, |cell| match numbers::parse(cell.trim(), decimal) {
            Some(number) => limits::check_number(number),
            None if numbers::is_not_finite(cell) => {
                Err(format!("{cell} is not a finite number; leave the cell empty if it has none"))
            }
            None => match Kind::Boolean.coerce(Value::text(cell.trim()), self.zone) {
                Ok(flag) => Ok(flag.number().unwrap_or_default()),
                Err(_) => Err(format!("{cell:?} is not a number")),
            },
        })
    }

    pub fn values(&self, column: usize, kind: Kind) -> Result<Coded<'a, Value>> {
        fn wrap<T>(Coded { values, codes }: Coded<'_, T>, wrap: fn(T) -> Value) -> Coded<'_, Value> {
            Coded { values: values.into_iter().map(|value| value.map(wrap)).collect(), codes }
        }
        match kind {
            Kind::Number => Ok(wrap(self.numbers(Some(column))?, Value::Number)),
            Kind::Time => Ok(wrap(self.times(Some(column))?, Value::Time)),
            Kind::Category | Kind::Text => self.read(Some(column), |cell| Ok(Value::text(cell))),
            Kind::List => self.read(Some(column), |cell| lists::parse(cell.trim())),
            Kind::Boolean | Kind::Vector => self.read(Some(column), |cell| {
                let value = kind.coerce(Value::text(cell.trim()), self.zone)?;
                value.check().map(|()| value)
            }),
        }
    }
}

/// A cause may quote a cell of any length.
fn abridged(cause: String) -> String {
    const KEPT_BYTES: usize = 120;
    if cause.len() <= 3 * KEPT_BYTES {
        return cause;
    }
    let start = &cause[..cause.floor_char_boundary(KEPT_BYTES)];
    let end = &cause[cause.floor_char_boundary(cause.len() - KEPT_BYTES)..];
    format!("{start}...{end}")
}

impl Sheet {
    /// The kind that the file declares for a column, or else that its cells suggest. `None` if it has no values.
    pub fn kind(&self, column: usize) -> Option<Kind> {
        self.declared_kind(column).or_else(|| self.profiles[column].kind(self.layout.name(column)))
    }

    fn declared_kind(&self, column: usize) -> Option<Kind> {
        self.kinds.get(&self.layout.headers[column]).copied()
    }

    /// Whether a column is not known to hold something other than numbers, as ids are.
    fn may_be_numbers(&self, column: usize) -> bool {
        matches!(self.layout.fields[column], None | Some(Field::Value | Field::Time))
            && matches!(self.declared_kind(column), None | Some(Kind::Number))
    }

    /// The same for a field that may have a kind already, which it keeps unless a category turns out to be a list.
    pub fn kind_given(&self, column: usize, stored: Option<Kind>) -> Option<Kind> {
        match (stored, self.kind(column)) {
            (Some(Kind::Category), Some(Kind::List)) => Some(Kind::List),
            (stored, suggested) => stored.or(suggested),
        }
    }

    fn ambiguous(&self, column: usize, cause: String) -> Error {
        Error::invalid(format!("{}, column {:?}", self.name, self.layout.headers[column]), cause)
    }

    /// A column that does not settle its decimal mark takes the one that the file's other columns have.
    fn decimal(&self, column: usize) -> Result<Decimal> {
        let readings = &self.profiles[column].numbers;
        let others = || (0..self.profiles.len()).filter(|&other| self.may_be_numbers(other));
        let numeric = || others().map(|other| &self.profiles[other].numbers).filter(|numbers| numbers.fit());
        let elsewhere = [0, 1].map(|mark| numeric().any(|numbers| numbers.only[mark]));
        Ok(match (self.format.decimal(), readings.only, &readings.ambiguous) {
            (DecimalMark::Point, ..) => Decimal::Point,
            (DecimalMark::Comma, ..) | (_, [false, true], _) => Decimal::Comma,
            (_, [true, _], _) | (.., None) => Decimal::Point,
            _ if elsewhere == [false, true] => Decimal::Comma,
            (.., Some(cell))
                if elsewhere == [true, false] || (self.layout.separator != b';' && !cell.contains(',')) =>
            {
                Decimal::Point
            }
            (.., Some(cell)) => {
                let cause = format!(
                    "in {cell:?}, the mark may be of decimals or of thousands: say --decimal point or --decimal comma"
                );
                return Err(self.ambiguous(column, cause));
            }
        })
    }

    fn spelling(&self, column: usize) -> Result<Spelling> {
        let profile = &self.profiles[column];
        let dated = || self.profiles.iter().map(|profile| &profile.times).filter(|times| times.fit());
        let elsewhere = [0, 1].map(|order| dated().any(|times| times.only[order]));
        let micros = |count| Spelling::Epoch(Duration(count));
        Ok(match (self.format.time_format(), profile.range) {
            (TimeFormat::DayFirst, None) => Spelling::Written(Order::DayFirst),
            (TimeFormat::MonthFirst, None) => Spelling::Written(Order::MonthFirst),
            (TimeFormat::Seconds, Some(_)) => micros(1_000_000),
            (TimeFormat::Milliseconds, Some(_)) => micros(1_000),
            (TimeFormat::Spreadsheet, Some(_)) => Spelling::Spreadsheet,
            // As 20260105, or 20260105100000.
            (_, Some((19e6..21e6, 19e6..21e6))) => Spelling::Written(Order::DayFirst),
            (_, Some((19e12..21e12, 19e12..21e12))) => Spelling::Compact,
            (_, Some((20_000.0..80_000.0, high @ 20_000.0..80_000.0))) => {
                let cause =
                    format!("{high} may be days or seconds: say --time-format spreadsheet or --time-format seconds");
                return Err(self.ambiguous(column, cause));
            }
            (_, Some((_, ..1e11))) => micros(1_000_000),
            (_, Some((_, ..1e14))) => micros(1_000),
            (_, Some((_, ..1e17))) => micros(1),
            (_, Some(_)) => micros(0),
            (_, None) => match (profile.times.only, &profile.times.ambiguous) {
                ([false, true], _) => Spelling::Written(Order::MonthFirst),
                ([true, _], _) | (_, None) => Spelling::Written(Order::DayFirst),
                _ if elsewhere == [true, false] => Spelling::Written(Order::DayFirst),
                _ if elsewhere == [false, true] => Spelling::Written(Order::MonthFirst),
                (_, Some(cell)) => {
                    let cause = format!(
                        "{cell:?} may have the day or the month first: say --time-format day-first or --time-format month-first"
                    );
                    return Err(self.ambiguous(column, cause));
                }
            },
        })
    }
}
