//! What all of a column's cells could be.

use jiff::tz::TimeZone;
use kindred_feature_store::{Kind, Value};

use super::chunk::Column;
use super::escape::{is_missing, unguarded};
use super::lists;
use super::numbers::{self, Decimal};
use super::times::{self, Order, Spelling};

/// Two ways to read a cell, such as day first and month first.
#[derive(Debug, Clone, Default)]
pub(super) struct Readings {
    /// Whether some cell fits only the first way, and only the second.
    pub only: [bool; 2],
    /// Whether some cell fits neither.
    pub neither: bool,
    /// A cell that fits both with different results.
    pub ambiguous: Option<String>,
}

impl Readings {
    fn observe<T: PartialEq>(&mut self, cell: &str, readings: [Option<T>; 2]) {
        match readings {
            [None, None] => self.neither = true,
            [Some(_), None] => self.only[0] = true,
            [None, Some(_)] => self.only[1] = true,
            [first, second] if first != second => _ = self.ambiguous.get_or_insert_with(|| cell.into()),
            _ => {}
        }
    }

    pub fn fit(&self) -> bool {
        !self.neither && self.only != [true, true]
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Profile {
    /// Counted once in each chunk that has them, leaving out those that are missing.
    pub cells: usize,
    words: usize,
    with_bar: usize,
    embeddings: usize,
    arrays: usize,
    /// With a decimal point, and with a decimal comma.
    pub numbers: Readings,
    /// The least and greatest of the cells that are plain numbers.
    pub range: Option<(f64, f64)>,
    fractional: bool,
    plain_numbers: usize,
    /// Day first, and month first.
    pub times: Readings,
    not_boolean: bool,
    /// Some cell is marked as text, even if it reads `'NULL`.
    has_literal: bool,
    /// Some cell is not two capitals, so `NA` is not a country or a region here.
    pub not_two_capitals: bool,
}

impl Profile {
    pub fn observe(&mut self, column: &Column) {
        column.cells().for_each(|cell| self.observe_cell(cell));
    }

    #[inline]
    pub fn observe_cell(&mut self, cell: &str) {
        self.has_literal |= cell.starts_with('\'');
        let cell = unguarded(cell).trim();
        if is_missing(cell) {
            return;
        }
        self.cells += 1;
        self.not_two_capitals |= cell.len() != 2 || !cell.bytes().all(|byte| byte.is_ascii_uppercase());
        if !self.not_boolean {
            let is_flag =
                cell.parse::<f64>().is_err() && Kind::Boolean.coerce(Value::text(cell), &TimeZone::UTC).is_ok();
            self.not_boolean = !is_flag;
        }
        let is_whole = cell.bytes().all(|byte| byte.is_ascii_digit());
        if !is_whole {
            self.embeddings += usize::from(
                cell.len() > 24 && Value::numbers_in(cell).is_some_and(|numbers| Value::is_embedding(&numbers)),
            );
            self.arrays += usize::from(lists::array(cell).is_some());
            self.with_bar += usize::from(cell.contains('|'));
            self.words += cell.split('|').map(|entry| entry.split_whitespace().count()).max().unwrap_or(0);
        }
        if let Some(number) = cell.parse::<f64>().ok().filter(|number| number.is_finite()) {
            self.range = Some(self.range.map_or((number, number), |(low, high)| (low.min(number), high.max(number))));
            self.fractional |= number.fract() != 0.0;
            self.plain_numbers += 1;
        }
        // Digits alone read alike under both marks, unless they are a code.
        let is_plain = is_whole && cell.len() < 16 && !cell.starts_with('0');
        if !self.numbers.neither && !is_plain && !numbers::is_not_finite(cell) {
            self.numbers.observe(cell, [Decimal::Point, Decimal::Comma].map(|decimal| numbers::parse(cell, decimal)));
        }
        if is_whole {
            self.times.neither = true;
        } else if !self.times.neither && kindred_feature_store::Time::parse(cell, &TimeZone::UTC).is_err() {
            let read = |order| times::parse(cell, Spelling::Written(order), &TimeZone::UTC);
            self.times.observe(cell, [Order::DayFirst, Order::MonthFirst].map(read));
        }
    }

    /// `None` for a column without values.
    pub fn kind(&self, header: &str) -> Option<Kind> {
        let words = self.words as f64 / self.cells as f64;
        Some(match self.cells {
            0 => return self.has_literal.then_some(Kind::Category),
            _ if !self.not_boolean => Kind::Boolean,
            _ if self.numbers.fit() && self.is_numeric_code(header) => Kind::Category,
            _ if self.numbers.fit() => Kind::Number,
            // A few words among many decimals are bad cells, and do not make the numbers into categories.
            _ if self.fractional && 20 * self.plain_numbers >= 19 * self.cells => Kind::Number,
            _ if 2 * self.embeddings > self.cells => Kind::Vector,
            _ if 2 * self.arrays > self.cells => Kind::List,
            _ if !self.times.neither => Kind::Time,
            _ if words >= Kind::PROSE_WORDS as f64 || (is_title(header) && words > 1.0) => Kind::Text,
            // A stray bar among many phrases belongs to its phrase.
            _ if self.with_bar > 0 && (words < 3.0 || 10 * self.with_bar >= self.cells) => Kind::List,
            _ => Kind::Category,
        })
    }

    fn is_numeric_code(&self, header: &str) -> bool {
        let last_word = header.rsplit(['_', ' ', '-', '.']).next().unwrap_or(header).to_lowercase();
        let is_code =
            ["id", "code", "zip", "zipcode", "postcode", "postalcode", "sku", "barcode", "ean", "upc", "isbn", "phone"]
                .contains(&&*last_word)
                || header.ends_with("Id");
        is_code && !self.fractional
    }
}

fn is_title(header: &str) -> bool {
    ["title", "name", "description", "summary", "text", "bio"].contains(&&*header.to_lowercase())
}
