//! Finding the attribute that a setting names, or that suits where none is named.

use itertools::Itertools;
use kindred_feature_store::schema::{FieldSchema, Schema, Scope};
use kindred_feature_store::{Error, Index, ItemIx, Kind, Result, Snapshot, Word};

/// Parts of the names of attributes that say what kind of thing an item is.
const CATEGORY_NAMES: [&str; 8] = ["type", "categor", "class", "kind", "aisle", "department", "genre", "commodity"];

/// The field that the setting at `place` names, in any letter case.
pub(crate) fn named<'a>(schema: &'a Schema, scope: Scope, name: &str, place: &str) -> Result<&'a FieldSchema> {
    let fields = || schema.fields.iter().filter(|field| field.scope == scope);
    let found = schema.field(scope, name).or_else(|| fields().find(|field| field.name.eq_ignore_ascii_case(name)));
    found.ok_or_else(|| {
        let known = fields().map(|field| &field.name).join(", ");
        let known = if known.is_empty() { "none".into() } else { known };
        Error::invalid(place, format!("{scope}s have no attribute {name:?}; they have {known}"))
    })
}

/// The fields that `names` lists or, if it is empty, all of the items' that models may read.
pub(crate) fn item_fields<'a>(schema: &'a Schema, names: &[String], algorithm: &str) -> Result<Vec<&'a FieldSchema>> {
    let mut fields: Vec<_> =
        names.iter().map(|name| named(schema, Scope::Item, name, "settings.fields")).try_collect()?;
    if names.is_empty() {
        fields.extend(schema.usable(Scope::Item));
    }
    if fields.is_empty() {
        return Err(Error::Precondition(format!(
            "{algorithm} needs item attributes, and there are none: import items with a column such as `title` or `tags`"
        )));
    }
    Ok(fields.into_iter().unique_by(|field| &field.name).collect())
}

/// Of the item attributes that are named like categories, the one with the most values, and how many it has.
pub(crate) fn finest_category<'a>(schema: &'a Schema, snapshot: &Snapshot) -> Option<(&'a FieldSchema, usize)> {
    let is_category = |field: &&FieldSchema| {
        matches!(field.kind, Kind::Category | Kind::List)
            && CATEGORY_NAMES.iter().any(|part| field.name.to_lowercase().contains(part))
    };
    let values = |field: &FieldSchema| {
        let values = snapshot.items.attributes.get(&field.name).values(snapshot.present());
        values.filter_map(|value| value.words().first().map(Word::token)).unique().count()
    };
    schema.usable(Scope::Item).filter(is_category).map(|field| (field, values(field))).max_by_key(|(_, values)| *values)
}

/// Gives an item's value of an attribute: of a list, the first.
pub(crate) fn category_of<'a>(snapshot: &'a Snapshot, attribute: &str) -> impl Fn(ItemIx) -> Option<Word> + use<'a> {
    let (column, present) = (snapshot.items.attributes.get(attribute), snapshot.present());
    move |item| column.at(Some(item.get()), present).words().first().cloned()
}

/// Gives words by which a person would know an item: its title or name, or else its finest category.
pub fn labeller<'a>(schema: &Schema, snapshot: &'a Snapshot) -> impl Fn(ItemIx) -> String + use<'a> {
    const LONGEST: usize = 80;
    let fields = || schema.fields.iter().filter(|field| field.scope == Scope::Item);
    let title = fields().find(|field| ["title", "name"].contains(&&*field.name.to_lowercase()));
    let field = title.or(finest_category(schema, snapshot).map(|(field, _)| field));
    let field = field.or(fields().find(|field| matches!(field.kind, Kind::Text | Kind::List)));
    let column = snapshot.items.attributes.get(field.map_or("", |field| &field.name));
    move |item| column.at(Some(item.get()), snapshot.present()).to_string().chars().take(LONGEST).collect()
}
