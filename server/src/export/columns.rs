//! An export's columns: their headers, and the kinds that an import must be told.

use foldhash::HashSet;
use kindred_feature_store::schema::{Declared, Scope};
use kindred_feature_store::{Kind, Value};

use super::text;
use crate::files::{self, Field, Kinds};

pub(super) struct Column {
    pub header: String,
    pub kind: Kind,
    /// Whether an import would find its kind from its cells.
    pub is_evident: bool,
}

impl From<&Field> for Column {
    fn from(field: &Field) -> Self {
        let kind = match field {
            Field::Time => Kind::Time,
            Field::Value => Kind::Number,
            _ => Kind::Category,
        };
        Self { header: field.to_string(), kind, is_evident: true }
    }
}

impl Column {
    /// For a further field, of which `values` may have more than the export will.
    pub fn further<'a>(
        declared: &Declared,
        scope: Scope,
        name: &str,
        mut kind: Kind,
        values: impl Iterator<Item = &'a Value>,
    ) -> Self {
        let mut is_evident = None;
        let mut seen = HashSet::default();
        for value in values.filter(|value| !value.is_missing()) {
            match value {
                // A list keeps its entries when its field is made a category, and only a list can hold them.
                Value::List(_) if kind != Kind::List => {
                    kind = Kind::List;
                    is_evident = Some(false);
                }
                _ if is_evident == Some(false) => {}
                Value::Text(word) if !seen.insert(word.token()) => {}
                _ => is_evident = Some(files::is_evident(kind, name, &text::cell(value))),
            }
        }
        let has_twin = declared.fields_of(scope).any(|(other, _)| other != name && other.eq_ignore_ascii_case(name));
        let header = match scope {
            _ if !files::is_reserved(name) && !has_twin => name.into(),
            Scope::Event => format!("context.{name}"),
            Scope::User | Scope::Item => format!("attributes.{name}"),
        };
        Self { header, kind, is_evident: is_evident == Some(true) }
    }
}

/// The kinds that are not evident, as JSON, if there are any.
pub(super) fn declared_kinds(columns: &[Column]) -> Option<String> {
    let unclear = columns.iter().filter(|column| !column.is_evident);
    let kinds: Kinds = unclear.map(|column| (column.header.clone(), column.kind)).collect();
    serde_json::to_string(&kinds).ok().filter(|_| !kinds.is_empty())
}
