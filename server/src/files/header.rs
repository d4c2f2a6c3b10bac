//! Finding the header row and the separator, by looking for the columns that the file should have.

use itertools::Itertools;
use kindred_feature_store::{Error, Result};

use super::Expected;
use super::escape::unguarded;
use super::kinds::DECLARED_KINDS;
use super::limits::COLUMNS;
use super::rejects::REJECTED_BECAUSE;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header may follow this many rows of title.
const TITLE_ROWS: usize = 30;
/// A column named `context.time` is a further column `time`, and not the event's own.
pub(super) const WRAPPERS: [&str; 2] = ["context", "attributes"];
/// Columns that Kindred adds to the files that it writes, and that hold no data.
const NOTES: [&str; 2] = [REJECTED_BECAUSE, DECLARED_KINDS];

/// A part of an event, an entity or a query that a column can fill.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Field {
    Id,
    Type,
    User,
    Item,
    Time,
    Value,
    Group,
    Query,
    History,
    Cart,
}

/// Whether a further column of this name would be taken for something else, unless it has a wrapper.
pub fn is_reserved(name: &str) -> bool {
    let is_field = <Field as strum::VariantArray>::VARIANTS.iter().any(|field| field.names().contains(&&*plain(name)));
    is_field || name.contains('.') || NOTES.contains(&name)
}

impl Field {
    /// Headers that mean this field, best first, without case or punctuation.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Id => &["id", "eventid"],
            Self::Type => &["type", "eventtype", "eventname", "event"],
            Self::User => &["user", "userid", "customerid", "visitorid"],
            Self::Item => &["item", "itemid", "productid", "movieid"],
            Self::Time => &["time", "timestamp", "datetime", "eventtime"],
            Self::Value => &["value", "rating"],
            Self::Group => &["group", "groupid", "basketid", "sessionid"],
            Self::Query => &["query", "queryid"],
            Self::History => &["history"],
            Self::Cart => &["cart"],
        }
    }
}

#[derive(Debug, Clone)]
pub struct Layout {
    pub(super) separator: u8,
    /// The records up to and including the header.
    pub(super) skipped: usize,
    /// A column without a header has an empty one.
    pub headers: Vec<String>,
    /// For each column, the field that it fills.
    pub fields: Vec<Option<Field>>,
}

pub(super) fn reader<R: std::io::Read>(separator: u8, text: R) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(1 << 16)
        .from_reader(text)
}

/// A cell without the spaces around it, or the quotes that a space after the separator hides from the CSV reader.
pub(super) fn trim(cell: &str) -> &str {
    let trimmed = cell.trim();
    let unquoted = trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    unquoted.filter(|_| cell.starts_with(' ')).unwrap_or(trimmed)
}

/// Whether the first row is surely the header, even if a later one holds more words such as `item` and `time`.
fn starts_like_export(sample: &[u8]) -> bool {
    let mut rows = reader(b',', sample).into_byte_records().map_while(Result::ok).take(2).peekable();
    let is_header = rows.peek().is_some_and(|row| &row[0] == b"id" && !row.iter().any(<[u8]>::is_empty));
    is_header && rows.map(|row| row.len()).all_equal()
}

fn plain(header: &str) -> String {
    header.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Layout {
    pub(super) fn find(sample: &[u8], expected: &Expected<'_>) -> Result<Self> {
        if !expected.format.headers.is_empty() {
            return Self::given(sample, expected);
        }
        let (separators, rows) =
            if starts_like_export(sample) { (&b","[..], 1) } else { (&SEPARATORS[..], TITLE_ROWS) };
        let candidates = separators.iter().flat_map(|&separator| {
            let records = reader(separator, sample).into_byte_records().map_while(Result::ok).take(rows);
            records.zip(1..).map(move |(record, skipped)| {
                let headers =
                    record.iter().map(|cell| unguarded(trim(&String::from_utf8_lossy(cell))).to_owned()).collect_vec();
                Self { separator, skipped, fields: assign(&headers, expected), headers }
            })
        });
        let merit = |layout: &Self| {
            let named = layout.headers.iter().filter(|header| !header.is_empty()).count();
            (layout.fields.iter().flatten().count(), named, usize::MAX - layout.skipped)
        };
        // Of equals, the first separator wins.
        let best = candidates.collect_vec().into_iter().rev().max_by_key(merit);
        best.ok_or_else(|| Error::invalid(expected.name, "the file is empty"))?.checked(expected)
    }

    /// For a file without a header: the separator is the one that gives most rows a cell for each name.
    fn given(sample: &[u8], expected: &Expected<'_>) -> Result<Self> {
        let headers = &expected.format.headers;
        let fitting = |&separator: &u8| {
            let records = reader(separator, sample).into_byte_records().map_while(Result::ok).take(TITLE_ROWS);
            records
                .map(|record| if record.len() == headers.len() { TITLE_ROWS } else { usize::from(record.len() > 1) })
                .sum::<usize>()
        };
        let separator = SEPARATORS.into_iter().rev().max_by_key(fitting).unwrap_or(b',');
        Ok(Self { separator, ..Self::of(headers.clone(), expected)? })
    }

    /// For columns whose names are known.
    pub(super) fn of(headers: Vec<String>, expected: &Expected<'_>) -> Result<Self> {
        if headers.is_empty() {
            return Err(Error::invalid(expected.name, "has no rows"));
        }
        Self { separator: b',', skipped: 0, fields: assign(&headers, expected), headers }.checked(expected)
    }

    /// The name under which a further column is stored.
    pub fn name(&self, column: usize) -> &str {
        let header = &self.headers[column];
        header.split_once('.').filter(|(wrapper, _)| WRAPPERS.contains(wrapper)).map_or(header, |(_, name)| name)
    }

    fn checked(self, expected: &Expected<'_>) -> Result<Self> {
        let named = || self.headers.iter().filter(|header| !header.is_empty());
        let columns =
            || named().take(30).map(|header| format!("{:?}", header.chars().take(40).collect::<String>())).join(", ");
        let cause = if named().any(|header| header.contains([char::REPLACEMENT_CHARACTER, '\0'])) {
            format!("the header {}", super::chunk::NOT_UTF8)
        } else if let Some((field, name)) = expected.named.iter().find(|(field, _)| self.column(*field).is_none()) {
            format!("there is no column {name:?} for --{field}; the columns are {}", columns())
        } else if !expected.needed.iter().any(|&field| self.column(field).is_some()) {
            let (names, first) = (expected.needed.iter().join(" or "), expected.needed[0]);
            let remedy = if first == Field::Query {
                String::new()
            } else {
                format!(". Name one with a flag such as --{first} COLUMN or, if there is no header, all with --columns")
            };
            format!("no header has a column named {names}; the columns seem to be {}{remedy}", columns())
        } else if let Some(name) = self.repeated_name() {
            format!("two columns are named {name:?}")
        } else {
            return Ok(self);
        };
        Err(Error::invalid(expected.name, cause))
    }

    fn repeated_name(&self) -> Option<&str> {
        let is_repeat = |&[first, second]: &[usize; 2]| {
            let is_alike = self.name(first).eq_ignore_ascii_case(self.name(second));
            match [first, second].map(|column| self.name(column) != self.headers[column]) {
                // An export gives a wrapper to fields that differ only in letter case.
                [true, true] => self.name(first) == self.name(second),
                [false, false] => is_alike,
                _ => is_alike && self.is_further(first) && self.is_further(second),
            }
        };
        let named = (0..self.headers.len()).filter(|&column| !self.name(column).is_empty());
        named.take(COLUMNS).array_combinations().find(is_repeat).map(|[_, second]| self.name(second))
    }

    pub fn column(&self, field: Field) -> Option<usize> {
        self.fields.iter().position(|filled| *filled == Some(field))
    }

    /// The named columns that fill no field.
    pub fn others(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.headers.len()).filter(|&column| self.is_further(column))
    }

    fn is_further(&self, column: usize) -> bool {
        self.fields[column].is_none() && !self.name(column).is_empty() && !NOTES.contains(&&*self.headers[column])
    }
}

/// A column that the user named wins over one that is named like the field.
fn assign(headers: &[String], expected: &Expected<'_>) -> Vec<Option<Field>> {
    let mut fields = vec![None; headers.len()];
    let plain_headers = headers.iter().map(|header| plain(header)).collect_vec();
    for (field, name) in expected.named {
        let exact = headers.iter().position(|header| header == name);
        if let Some(column) = exact.or_else(|| plain_headers.iter().position(|header| *header == plain(name))) {
            fields[column] = Some(*field);
        }
    }
    for &field in expected.fields.iter().filter(|field| expected.named.iter().all(|(named, _)| named != *field)) {
        let free =
            |name: &&str| (0..headers.len()).find(|&column| fields[column].is_none() && plain_headers[column] == *name);
        if let Some(column) = field.names().iter().find_map(free) {
            fields[column] = Some(field);
        }
    }
    fields
}
