//! Lists in a cell: `a|b`, or an array as JSON or Python writes it.

use std::fmt;

use kindred_feature_store::{Value, Word, limits};
use serde::de::{Deserialize, Deserializer, SeqAccess, Visitor};
use serde_json::Value as Json;

/// Entries beyond the limit are only counted, since each takes many times the room of its text.
#[derive(Default)]
pub(super) struct List {
    entries: Vec<Word>,
    count: usize,
}

impl List {
    fn push(&mut self, entry: &str) {
        self.count += usize::from(!entry.is_empty());
        if !entry.is_empty() && self.count <= limits::LIST_ENTRIES {
            self.entries.push(Word::new(entry));
        }
    }
}

pub(super) fn array(cell: &str) -> Option<List> {
    if !(cell.starts_with('[') && cell.ends_with(']')) {
        return None;
    }
    serde_json::from_str(cell).or_else(|_| serde_json::from_str(&cell.replace('\'', "\""))).ok()
}

pub(super) fn parse(cell: &str) -> Result<Value, String> {
    let list = array(cell).unwrap_or_else(|| {
        let mut list = List::default();
        Value::entries_in(cell).for_each(|entry| list.push(entry));
        list
    });
    Value::check_length(list.count).map(|()| Value::List(list.entries.into()))
}

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for List {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(Entry(entry)) = entries.next_element()? {
            self.push(&entry);
        }
        Ok(self)
    }
}

/// Anything but an array or an object, as text.
struct Entry(String);

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(EntryVisitor).map(Self)
    }
}

struct EntryVisitor;

impl Visitor<'_> for EntryVisitor {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a single value")
    }

    fn visit_unit<E>(self) -> Result<String, E> {
        Ok(String::new())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<String, E> {
        Ok(flag.to_string())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_u64<E>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E>(self, number: f64) -> Result<String, E> {
        Ok(Json::from(number).to_string())
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.into())
    }
}
