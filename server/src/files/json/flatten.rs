//! A JSON object as a row of cells, written as it is parsed. A tree of its values would take forty times its size.

use std::fmt::{self, Display, Write};

use kindred_feature_store::{Error, Result, limits};
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value as Json;

use crate::files::chunk::Assembler;
use crate::files::escape::literal;
use crate::files::named::{NamedRow, nested, write_float};

pub(super) struct Flattener<'r, 'a> {
    pub rows: &'r mut Assembler<'a>,
    row: NamedRow,
    /// What is wrong with this row.
    pub fault: Option<String>,
    /// What stopped the parser, and must stop the reading.
    pub failure: Option<Error>,
}

impl<'r, 'a> Flattener<'r, 'a> {
    pub fn new(rows: &'r mut Assembler<'a>) -> Self {
        Self { rows, row: NamedRow::default(), fault: None, failure: None }
    }

    /// Parses the next row.
    pub fn object(&mut self) -> Member<'_, 'r, 'a> {
        Member { flattener: self, name: None }
    }

    /// Adds the row, or rejects its `text`.
    pub fn finish(&mut self, line: u32, text: &[u8]) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        let Some(fault) = self.fault.take() else { return self.row.finish(line, self.rows) };
        self.row.clear();
        self.rows.reject(line, fault, [text])
    }
}

/// A value, and the name of its column. The row itself has none.
pub(super) struct Member<'f, 'r, 'a> {
    flattener: &'f mut Flattener<'r, 'a>,
    name: Option<&'f str>,
}

impl Member<'_, '_, '_> {
    /// `None` once the row has a fault.
    fn cell<E: de::Error>(&mut self) -> Result<Option<&mut String>, E> {
        let Flattener { rows, row, fault, failure } = &mut *self.flattener;
        match (self.name, &fault) {
            (Some(name), None) => row.cell(name, rows).map(Some).map_err(|error| E::custom(failure.insert(error))),
            _ => {
                fault.get_or_insert_with(|| "is not a JSON object".into());
                Ok(None)
            }
        }
    }

    fn write<E: de::Error>(mut self, value: impl Display) -> Result<(), E> {
        self.cell()?.map_or(Ok(()), |cell| Compact(cell).write(value))
    }
}

impl<'de> DeserializeSeed<'de> for Member<'_, '_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Member<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.write("")
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<(), E> {
        self.write(flag)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<(), E> {
        self.write(number)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        self.write(number)
    }

    fn visit_f64<E: de::Error>(mut self, number: f64) -> Result<(), E> {
        if let Some(name) = self.name.filter(|_| number.abs() > limits::MAGNITUDE) {
            self.flattener.fault.get_or_insert_with(|| format!("{name:?} has too many digits for a number: quote it"));
        }
        self.cell().map(|cell| cell.into_iter().for_each(|cell| write_float(cell, number)))
    }

    fn visit_str<E: de::Error>(mut self, text: &str) -> Result<(), E> {
        self.cell().map(|cell| cell.into_iter().for_each(|cell| cell.push_str(&literal(text))))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, entries: A) -> Result<(), A::Error> {
        match self.cell()? {
            Some(cell) => Compact(cell).visit_seq(entries),
            None => IgnoredAny.visit_seq(entries).map(drop),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(mut name) = members.next_key::<String>()? {
            if let Some(parent) = self.name.filter(|parent| !parent.is_empty()) {
                let whole = nested(parent, &name, self.flattener.rows);
                name = whole.map_err(|error| de::Error::custom(self.flattener.failure.insert(error)))?;
            }
            members.next_value_seed(Member { flattener: &mut *self.flattener, name: Some(&name) })?;
        }
        Ok(())
    }
}

/// Writes a value out again, without spaces.
struct Compact<'c>(&'c mut String);

impl Compact<'_> {
    fn write<E: de::Error>(self, value: impl Display) -> Result<(), E> {
        write!(self.0, "{value}").map_err(E::custom)
    }

    /// Puts the bracket in place of the last entry's comma.
    fn close(self, bracket: char) {
        self.0.truncate(self.0.strip_suffix(',').unwrap_or(self.0).len());
        self.0.push(bracket);
    }
}

impl<'de> DeserializeSeed<'de> for Compact<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Compact<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.write("null")
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<(), E> {
        self.write(flag)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<(), E> {
        self.write(number)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        self.write(number)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        self.write(Json::from(number))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.write(Json::from(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        self.0.push('[');
        while entries.next_element_seed(Compact(self.0))?.is_some() {
            self.0.push(',');
        }
        self.close(']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        self.0.push('{');
        while members.next_key_seed(Compact(self.0))?.is_some() {
            self.0.push(':');
            members.next_value_seed(Compact(self.0))?;
            self.0.push(',');
        }
        self.close('}');
        Ok(())
    }
}
