//! SQL's arrays as lists of text.

use std::borrow::Cow;
use std::iter::Peekable;
use std::str::Chars;
use std::sync::LazyLock;

use jiff::tz::TimeZone;

use super::{Expression, Operator};
use crate::{Value, Word};

/// Stands for NULL in a list that a filter makes. SQL's text cannot hold a NUL character.
static NULL: LazyLock<Word> = LazyLock::new(|| Word::new("\0NULL"));

#[inline]
pub(super) fn is_null(entry: &Word) -> bool {
    *entry == *NULL
}

/// A local midnight is written as its date, as in a list of dates.
pub(super) fn list<'a>(values: impl Iterator<Item = Cow<'a, Value>>, zone: &TimeZone) -> Value {
    let entries = |value: Cow<'_, Value>| match &*value {
        Value::Missing => vec![NULL.clone()],
        Value::Time(time) if time.local(zone).time() == jiff::civil::Time::midnight() => {
            vec![Word::new(&time.local(zone).date().to_string())]
        }
        other => other.words().into_owned(),
    };
    Value::List(values.flat_map(entries).collect())
}

/// `{a,b}` as `ARRAY['a', 'b']`.
pub(super) fn written_out<L>(text: &str) -> Option<Expression<L>> {
    Some(Expression::Apply(Operator::MakeList, parse(text)?.into_iter().map(Expression::Constant).collect()))
}

/// The entries of an array of one dimension, as PostgreSQL spells it: `{red, "navy blue", NULL}`.
pub(super) fn parse(text: &str) -> Option<Vec<Value>> {
    let inside = text.trim_ascii().strip_prefix('{')?.strip_suffix('}')?;
    if inside.trim_ascii().is_empty() {
        return Some(Vec::new());
    }
    let mut rest = inside.chars().peekable();
    let mut entries = Vec::new();
    loop {
        skip_spaces(&mut rest);
        entries.push(if rest.next_if_eq(&'"').is_some() { quoted(&mut rest) } else { unquoted(&mut rest) }?);
        skip_spaces(&mut rest);
        match rest.next() {
            None => return Some(entries),
            Some(',') => {}
            Some(_) => return None,
        }
    }
}

fn skip_spaces(rest: &mut Peekable<Chars<'_>>) {
    while rest.next_if(char::is_ascii_whitespace).is_some() {}
}

fn quoted(rest: &mut Peekable<Chars<'_>>) -> Option<Value> {
    let mut entry = String::new();
    loop {
        match rest.next()? {
            '"' => return Some(Value::text(&entry)),
            '\\' => entry.push(rest.next()?),
            other => entry.push(other),
        }
    }
}

fn unquoted(rest: &mut Peekable<Chars<'_>>) -> Option<Value> {
    let mut entry = String::new();
    // Spaces at the end are dropped, unless they are escaped.
    let mut escaped_until = 0;
    while let Some(next) = rest.next_if(|next| *next != ',') {
        match next {
            '"' | '{' | '}' => return None,
            '\\' => {
                entry.push(rest.next()?);
                escaped_until = entry.len();
            }
            other => entry.push(other),
        }
    }
    match &entry[..entry.trim_ascii_end().len().max(escaped_until)] {
        "" => None,
        entry if escaped_until == 0 && entry.eq_ignore_ascii_case("null") => Some(Value::Missing),
        entry => Some(Value::text(entry)),
    }
}
