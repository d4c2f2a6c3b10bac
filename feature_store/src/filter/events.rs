//! Filters over events, which choose what a model is trained on.

use std::borrow::Cow;

use super::bind::constant;
use super::{Expression, Filter, Name};
use crate::schema::Scope;
use crate::{Column, Dictionary, Event, Index, Kind, Place, Snapshot, Time, Value};

enum Leaf<'a> {
    /// Each type's name, by index.
    Type(Vec<Value>),
    User,
    Item,
    Group,
    Time,
    Value,
    Field(Scope, &'a Column),
}

pub(crate) struct EventFilter<'a> {
    snapshot: &'a Snapshot,
    expression: Expression<Leaf<'a>>,
    /// The fields that the filter reads.
    pub fields: Vec<(Scope, String)>,
}

impl Filter {
    /// Refuses names that events lack, and comparisons that cannot hold.
    pub fn check_for_events(&self, snapshot: &Snapshot) -> crate::Result<()> {
        self.for_events(snapshot).map(drop).at("event_filter")
    }

    pub(crate) fn for_events<'a>(&self, snapshot: &'a Snapshot) -> Result<EventFilter<'a>, String> {
        let mut fields = Vec::new();
        let expression = self.bind(snapshot.declared.zone(), &mut |name| {
            let leaf = |leaf, kind| Ok((Expression::Leaf(leaf), Some(kind)));
            let (scope, field) = match name {
                Name::Now => return Ok(constant(Value::Time(snapshot.present()))),
                Name::Bare(field) => match field.to_lowercase().as_str() {
                    "type" => {
                        return leaf(
                            Leaf::Type(snapshot.types.iter().map(|(_, name)| Value::text(name)).collect()),
                            Kind::Category,
                        );
                    }
                    "user" => return leaf(Leaf::User, Kind::Category),
                    "item" => return leaf(Leaf::Item, Kind::Category),
                    "group" => return leaf(Leaf::Group, Kind::Category),
                    "time" => return leaf(Leaf::Time, Kind::Time),
                    "value" => return leaf(Leaf::Value, Kind::Number),
                    _ => (Scope::Event, field),
                },
                Name::Context(field) => (Scope::Event, field),
                Name::User(field) => (Scope::User, field),
                Name::Item(field) => (Scope::Item, field),
            };
            let field = snapshot.declared.spelling(scope, field).unwrap_or(field);
            let kind =
                snapshot.declared.kind(scope, field).ok_or_else(|| format!("{scope}s have no field {field:?}"))?;
            fields.push((scope, field.to_owned()));
            leaf(Leaf::Field(scope, snapshot.columns(scope).get(field)), kind)
        })?;
        Ok(EventFilter { snapshot, expression, fields })
    }
}

impl EventFilter<'_> {
    /// Attributes are read as they were at `time`.
    pub fn passes(&self, event: &Event, time: Time) -> bool {
        fn id<I: Index>(ids: &Dictionary<I>, index: Option<I>) -> Value {
            index.map(|index| Value::text(ids.name(index))).unwrap_or_default()
        }
        let snapshot = self.snapshot;
        self.expression.passes(snapshot.declared.zone(), &|leaf| {
            Cow::Owned(match leaf {
                Leaf::Field(scope, column) => return Cow::Borrowed(column.at(event.row(*scope), time)),
                Leaf::Type(names) => {
                    return event.kind.map(|kind| Cow::Borrowed(&names[kind.get()])).unwrap_or_default();
                }
                Leaf::User => id(&snapshot.users.ids, event.user),
                Leaf::Item => id(&snapshot.items.ids, event.item),
                Leaf::Group => id(&snapshot.groups, event.group),
                Leaf::Time => Value::Time(event.time),
                Leaf::Value if event.value.is_nan() => Value::Missing,
                Leaf::Value => Value::Number(event.value),
            })
        })
    }
}
