//! Between protobuf's values and the feature store's.

use std::collections::BTreeMap;

use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Error, Kind, Place, Record, Result, Time, Value, Word, widen};
use kindred_proto::v1;
use prost_types::value::Kind as Variant;
use prost_types::{ListValue, Timestamp};
use serde_json::Value as Json;

pub type Fields = BTreeMap<String, prost_types::Value>;

/// Declares a pair of conversions between an enum and its message, whose unspecified value is `None`.
macro_rules! enum_pair {
    ($from_message:ident, $to_message:ident, $ours:ident, $message:ident: $($variant:ident),*) => {
        pub fn $from_message(message: v1::$message) -> Option<$ours> {
            match message {
                v1::$message::Unspecified => None,
                $(v1::$message::$variant => Some($ours::$variant),)*
            }
        }

        pub fn $to_message(ours: $ours) -> v1::$message {
            match ours {
                $($ours::$variant => v1::$message::$variant,)*
            }
        }
    };
}
pub(crate) use enum_pair;

enum_pair!(scope, scope_message, Scope, Scope: Event, User, Item);
enum_pair!(kind, kind_message, Kind, Kind: Number, Category, List, Text, Boolean, Time, Vector);

/// `KIND_NUMBER` as `number`, and an unspecified value as nothing.
pub fn word(variant: &str) -> String {
    variant.rsplit('_').next().filter(|last| *last != "UNSPECIFIED").unwrap_or_default().to_lowercase()
}

/// Protobuf's empty string is no string.
pub fn given<T: AsRef<str>>(text: T) -> Option<T> {
    (!text.as_ref().is_empty()).then_some(text)
}

pub fn time(place: &str, message: Option<Timestamp>) -> Result<Option<Time>> {
    let convert = |message: Timestamp| jiff::Timestamp::new(message.seconds, message.nanos).map(Time::from);
    message.map(convert).transpose().at(place)
}

pub fn timestamp(time: Time) -> Timestamp {
    Timestamp { seconds: time.0.div_euclid(1_000_000), nanos: time.0.rem_euclid(1_000_000) as i32 * 1_000 }
}

pub fn record(place: &str, fields: Fields) -> Result<Record> {
    let convert = |(name, message): (String, _)| match value(message) {
        Ok(value) => Ok((name, value)),
        Err(cause) => Err(Error::invalid(format_args!("{place}.{name}"), cause)),
    };
    fields.into_iter().map(convert).collect()
}

fn value(message: prost_types::Value) -> Result<Value, String> {
    let value = match message.kind {
        None | Some(Variant::NullValue(_)) => Value::Missing,
        Some(Variant::NumberValue(number)) => Value::Number(number),
        Some(Variant::BoolValue(flag)) => Value::Boolean(flag),
        Some(Variant::StringValue(text)) => given(&text).map(|text| Value::text(text)).unwrap_or_default(),
        Some(Variant::StructValue(_)) => {
            return Err("must be a number, text, a boolean or a list, not an object".into());
        }
        Some(Variant::ListValue(list)) => {
            let number = |entry: &prost_types::Value| {
                if let Some(Variant::NumberValue(number)) = entry.kind { Some(number) } else { None }
            };
            match list.values.iter().map(number).collect::<Option<Vec<f64>>>() {
                Some(numbers) if Value::is_embedding(&numbers) => Value::vector(numbers),
                _ => words(list)?,
            }
        }
    };
    value.check().map(|()| value)
}

fn words(list: ListValue) -> Result<Value, String> {
    let mut words = Vec::with_capacity(list.values.len());
    for entry in list.values {
        match value(entry)? {
            Value::List(_) | Value::Vector(_) => return Err("a list cannot hold lists".into()),
            entry => words.extend_from_slice(&entry.words()),
        }
    }
    Ok(Value::List(words.into()))
}

pub fn value_message(value: &Value) -> prost_types::Value {
    match value {
        Value::Missing => Variant::NullValue(0).into(),
        Value::Number(number) => (*number).into(),
        Value::Boolean(flag) => (*flag).into(),
        Value::Time(_) | Value::Text(_) => value.to_string().into(),
        Value::Vector(numbers) => {
            numbers.iter().map(|&number| widen(number).into()).collect::<Vec<prost_types::Value>>().into()
        }
        Value::List(words) => {
            Variant::ListValue(ListValue { values: words.iter().map(Word::as_str).map(Into::into).collect() }).into()
        }
    }
}

pub fn fields(record: Record) -> Fields {
    record.into_iter().map(|(name, value)| (name, value_message(&value))).collect()
}

/// Protobuf has one kind of number, so whole ones become JSON integers.
pub fn json(message: prost_types::Value) -> Result<Json, String> {
    value(message).map(|value| value.to_json())
}

pub fn json_message(json: &Json) -> prost_types::Value {
    value_message(&Value::from_json(json))
}

pub fn interval(
    kindred_models::evaluation::Interval { value, low, high }: kindred_models::evaluation::Interval,
) -> v1::Interval {
    v1::Interval { value, low, high }
}
