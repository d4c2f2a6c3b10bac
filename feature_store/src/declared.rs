//! The stored part of a schema.

use std::collections::BTreeMap;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::{Duration, Error, Kind, Place, Record, Result, Value, limits};

/// Whose field it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Scope {
    Event,
    User,
    Item,
}

impl Scope {
    /// Reads a field's name as requests write it: `user.NAME`, `item.NAME` or `context.NAME`.
    pub fn of_field(text: &str) -> Option<(Self, &str)> {
        match text.split_once('.')? {
            ("user", name) => Some((Self::User, name)),
            ("item", name) => Some((Self::Item, name)),
            ("context", name) => Some((Self::Event, name)),
            _ => None,
        }
    }
}

impl From<crate::Side> for Scope {
    fn from(side: crate::Side) -> Self {
        match side {
            crate::Side::User => Self::User,
            crate::Side::Item => Self::Item,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Known when a request is made.
    Context,
    /// Known only afterwards, so it feeds later rows' aggregates and nothing else.
    Outcome,
    /// Stored and usable in filters, but never a feature.
    Ignored,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ValueMeaning {
    Rating,
    Quantity,
    Amount,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupKind {
    Request,
    Basket,
    Session,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FieldDeclaration {
    pub kind: Kind,
    pub role: Option<Role>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct EventTypeOverride {
    pub weight: Option<f32>,
    pub consumes: Option<bool>,
}

/// A holiday or an occasion. Dates that share a name share what is learnt about them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SpecialDate {
    pub name: String,
    pub first: Date,
    pub last: Date,
}

/// An IANA time zone, stored by name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Zone(pub TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.0.iana_name().unwrap_or("UTC").into()
    }
}

impl TryFrom<String> for Zone {
    type Error = String;
    fn try_from(name: String) -> Result<Self, String> {
        let known = TimeZone::get(&name).ok().filter(|zone| zone.iana_name().is_some());
        known.map(Self).ok_or_else(|| format!("{name:?} is not a time zone such as Europe/Paris"))
    }
}

/// A time zone that a dataset has had. Files that were imported then were read in it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FormerZone {
    pub zone: Zone,
    /// One past the index of the last event that was stored under it.
    pub events_end: usize,
}

/// The stored part of the schema. `None` leaves a choice to inference.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Declared {
    pub fields: BTreeMap<Scope, BTreeMap<String, FieldDeclaration>>,
    pub event_types: BTreeMap<String, EventTypeOverride>,
    pub value: Option<ValueMeaning>,
    pub group: Option<GroupKind>,
    pub allow_seen: Option<bool>,
    pub time_zone: Zone,
    pub former_zones: Vec<FormerZone>,
    /// How long a replaced attribute value is kept. Without it, for ever.
    pub attribute_history: Option<Duration>,
    pub special_dates: Vec<SpecialDate>,
    /// The user's own aggregates, by name.
    pub aggregates: Vec<String>,
}

impl Declared {
    pub fn zone(&self) -> &TimeZone {
        &self.time_zone.0
    }

    pub fn field(&self, scope: Scope, name: &str) -> Option<&FieldDeclaration> {
        self.fields.get(&scope)?.get(name)
    }

    pub fn kind(&self, scope: Scope, name: &str) -> Option<Kind> {
        self.field(scope, name).map(|field| field.kind)
    }

    /// How the schema spells a field's name, whatever the letter case of `name`.
    pub fn spelling(&self, scope: Scope, name: &str) -> Option<&str> {
        let fields = self.fields.get(&scope)?;
        let exact = fields.get_key_value(name).map(|(known, _)| known);
        exact.or_else(|| fields.keys().find(|known| known.eq_ignore_ascii_case(name))).map(String::as_str)
    }

    pub fn fields_of(&self, scope: Scope) -> impl Iterator<Item = (&str, &FieldDeclaration)> {
        self.fields.get(&scope).into_iter().flatten().map(|(name, field)| (name.as_str(), field))
    }

    /// Does nothing if there is no such field, in any letter case.
    pub fn set_role(&mut self, scope: Scope, name: &str, role: Role) {
        let fields = self.fields.get_mut(&scope).into_iter().flatten();
        fields.filter(|(own, _)| own.eq_ignore_ascii_case(name)).for_each(|(_, field)| field.role = Some(role));
    }

    /// Gives a new field its kind, and widens a category that turns out to be a list. Returns the field's kind.
    pub fn declare(&mut self, scope: Scope, name: &str, kind: Kind) -> Result<Kind> {
        let fields = self.fields.entry(scope).or_default();
        if let Some(field) = fields.get_mut(name) {
            if (field.kind, kind) == (Kind::Category, Kind::List) {
                field.kind = Kind::List;
            }
            return Ok(field.kind);
        }
        limits::check_id("(a field's name)", name)?;
        // An id is text, whatever the first one looks like.
        let kind = if scope == Scope::Event && name.eq_ignore_ascii_case(crate::records::REQUEST_ID) {
            Kind::Category
        } else {
            kind
        };
        if fields.len() >= limits::FIELDS {
            return Err(Error::invalid(name, format!("{scope}s already have the limit of {} fields", limits::FIELDS)));
        }
        fields.insert(name.into(), FieldDeclaration { kind, role: None });
        Ok(kind)
    }

    /// Checks values that are about to be stored, declares their new fields, and gives each its field's kind.
    pub(crate) fn admit(&mut self, scope: Scope, record: &mut Record) -> Result<()> {
        self.respell(scope, record);
        for (name, value) in record.iter() {
            let is_settled = self.kind(scope, name).is_some() && !matches!(value, Value::List(_));
            if !is_settled && let Some(kind) = Kind::of(value) {
                self.declare(scope, name, kind)?;
            }
        }
        self.conform(scope, record)
    }

    /// Checks values, and gives those of known fields their field's kind.
    pub fn conform(&self, scope: Scope, record: &mut Record) -> Result<()> {
        self.respell(scope, record);
        for (name, value) in record {
            if let Some(kind) = self.kind(scope, name) {
                *value = kind.coerce(std::mem::take(value), self.zone()).at(name)?;
            }
            value.check().at(name)?;
        }
        Ok(())
    }

    fn respell(&self, scope: Scope, record: &mut Record) {
        if record.keys().any(|name| self.spelling(scope, name).is_some_and(|known| known != name)) {
            let respelt =
                |(name, value): (String, Value)| (self.spelling(scope, &name).unwrap_or(&name).to_owned(), value);
            *record = std::mem::take(record).into_iter().map(respelt).collect();
        }
    }

    /// Whether values that were read under `earlier` would be read differently now.
    pub(crate) fn rereads(&self, earlier: &Self) -> bool {
        let changed = |scope, name, field: &FieldDeclaration| self.kind(scope, name) != Some(field.kind);
        self.time_zone != earlier.time_zone
            || self.special_dates != earlier.special_dates
            || earlier.fields.keys().any(|&scope| earlier.fields_of(scope).any(|(name, f)| changed(scope, name, f)))
    }
}
