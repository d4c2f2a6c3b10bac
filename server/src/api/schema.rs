//! The schema as a message, and changes to it.

use jiff::civil::Date;
use kindred_feature_store::features::Aggregate;
use kindred_feature_store::schema::{Declared, GroupKind, Role, Schema, Scope, SpecialDate, ValueMeaning, Zone};
use kindred_feature_store::{Error, Place, Result, Snapshot, limits, widen};
use kindred_proto::v1;

use crate::wire::{self, enum_pair};

enum_pair!(role, role_message, Role, Role: Context, Outcome, Ignored);
enum_pair!(value, value_message, ValueMeaning, ValueMeaning: Rating, Quantity, Amount);
enum_pair!(group, group_message, GroupKind, GroupKind: Request, Basket, Session);

const SPECIAL_DATES: usize = 10_000;
const AGGREGATES: usize = 200;

pub fn describe(snapshot: &Snapshot) -> v1::Schema {
    let (schema, declared) = (Schema::infer(snapshot), &snapshot.declared);
    let fields = schema.fields.into_iter().map(|field| v1::Field {
        scope: wire::scope_message(field.scope).into(),
        name: field.name,
        kind: wire::kind_message(field.kind).into(),
        role: role_message(field.role).into(),
    });
    let types = schema.event_types.into_iter().map(|(name, t)| v1::EventType {
        name,
        weight: Some(t.weight),
        consumes: Some(t.consumes),
    });
    let dates = declared.special_dates.iter();
    v1::Schema {
        fields: fields.collect(),
        event_types: types.collect(),
        value: schema.value.map_or(0, |meaning| value_message(meaning).into()),
        group: schema.group.map_or(0, |kind| group_message(kind).into()),
        allow_seen: Some(schema.allow_seen),
        time_zone: declared.time_zone.clone().into(),
        special_dates: dates
            .map(|d| v1::SpecialDate { name: d.name.clone(), first: d.first.to_string(), last: d.last.to_string() })
            .collect(),
        aggregates: declared.aggregates.clone(),
        repeat_rate: widen(schema.repeat_rate),
        timed: schema.timed,
        attribute_history: declared.attribute_history.map_or_default(String::from),
    }
}

pub fn update(declared: &mut Declared, resets: &[String], change: v1::Schema) -> Result<()> {
    resets.iter().try_for_each(|key| reset(declared, key))?;
    declared.value = value(change.value()).or(declared.value);
    declared.group = group(change.group()).or(declared.group);
    declared.allow_seen = change.allow_seen.or(declared.allow_seen);
    if let Some(name) = wire::given(change.time_zone) {
        declared.time_zone = Zone::try_from(name).at("schema.time_zone")?;
    }
    if let Some(retention) = wire::given(change.attribute_history) {
        declared.attribute_history = Some(retention.parse().at("schema.attribute_history")?);
    }
    change.fields.iter().try_for_each(|field| set_field(declared, field))?;
    for event_type in change.event_types {
        let place = format!("schema.event_types[{}]", event_type.name);
        limits::check_id(&place, &event_type.name)?;
        if event_type.weight.is_some_and(|weight| !(-1e6..=1e6).contains(&weight)) {
            return Err(Error::invalid(place, "a weight must be finite, and at most a million"));
        }
        let set = declared.event_types.entry(event_type.name).or_default();
        (set.weight, set.consumes) = (event_type.weight.or(set.weight), event_type.consumes.or(set.consumes));
    }
    for date in change.special_dates {
        let date = special_date(date).at("schema.special_dates")?;
        if !declared.special_dates.contains(&date) {
            declared.special_dates.push(date);
        }
        check_length("schema.special_dates", declared.special_dates.len(), SPECIAL_DATES)?;
    }
    for name in change.aggregates {
        let aggregate =
            name.parse::<Aggregate>().and_then(|aggregate| aggregate.check(declared).map(|()| aggregate.to_string()));
        let name = aggregate.at(format_args!("schema.aggregates[{name}]"))?;
        if !declared.aggregates.contains(&name) {
            declared.aggregates.push(name);
        }
        check_length("schema.aggregates", declared.aggregates.len(), AGGREGATES)?;
    }
    Ok(())
}

fn check_length(place: &str, length: usize, limit: usize) -> Result<()> {
    (length <= limit).ok_or_else(|| Error::invalid(place, format!("the limit is {limit}")))
}

fn set_field(declared: &mut Declared, change: &v1::Field) -> Result<()> {
    let scope =
        wire::scope(change.scope()).ok_or("scope is required").at(format_args!("schema.fields[{}]", change.name))?;
    let name = declared.spelling(scope, &change.name).unwrap_or(&change.name).to_owned();
    let kind = wire::kind(change.kind());
    if let Some(kind) = kind {
        declared.declare(scope, &name, kind)?;
    }
    let unknown = || Error::NotFound(format!("{scope}s have no field {name:?}; give its kind to declare it"));
    let field = declared.fields.entry(scope).or_default().get_mut(&name).ok_or_else(unknown)?;
    (field.kind, field.role) = (kind.unwrap_or(field.kind), role(change.role()).or(field.role));
    Ok(())
}

fn special_date(date: v1::SpecialDate) -> Result<SpecialDate, String> {
    let day = |text: &str| text.parse::<Date>().map_err(|_| format!("{text:?} is not a date such as 2026-12-24"));
    let (first, last) = (day(&date.first)?, day(wire::given(&date.last).unwrap_or(&date.first))?);
    match date.name.len() {
        _ if last < first => Err(format!("{last} is before {first}")),
        1..=limits::ID_BYTES => Ok(SpecialDate { name: date.name, first, last }),
        _ => Err(format!("{first} needs a name of at most {} bytes", limits::ID_BYTES)),
    }
}

fn reset(declared: &mut Declared, key: &str) -> Result<()> {
    fn remove<T>(list: &mut Vec<T>, matches: impl Fn(&T) -> bool) -> bool {
        list.extract_if(.., |entry| matches(entry)).count() > 0
    }
    let mut field = |scope, name| {
        declared.fields.get_mut(&scope).and_then(|fields| fields.get_mut(name)).map(|f| f.role = None).is_some()
    };
    let found = match key.split_once('.').unwrap_or((key, "")) {
        ("event", name) => field(Scope::Event, name),
        ("user", name) => field(Scope::User, name),
        ("item", name) => field(Scope::Item, name),
        ("type", name) => declared.event_types.remove(name).is_some(),
        ("special_date", name) => remove(&mut declared.special_dates, |date| date.name == name),
        ("aggregate", name) => {
            remove(&mut declared.aggregates, |held| name.parse().is_ok_and(|a: Aggregate| a.to_string() == *held))
        }
        (setting, _) => {
            match setting {
                "value" => declared.value = None,
                "group" => declared.group = None,
                "allow_seen" => declared.allow_seen = None,
                "attribute_history" => declared.attribute_history = None,
                "time_zone" => declared.time_zone = Zone::default(),
                _ => return Err(Error::invalid("reset", format!("{key:?} is not a part of the schema"))),
            }
            true
        }
    };
    found.ok_or_else(|| Error::NotFound(format!("reset: {key:?} is not set")))
}
