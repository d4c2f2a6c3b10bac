//! Lists in a cell: `a|b`, or an array as JSON or Python writes it.

use kindred_feature_store::Value;
use serde_json::Value as Json;

pub(super) fn array(cell: &str) -> Option<Value> {
    if !(cell.starts_with('[') && cell.ends_with(']')) {
        return None;
    }
    let entries: Vec<Json> =
        serde_json::from_str(cell).or_else(|_| serde_json::from_str(&cell.replace('\'', "\""))).ok()?;
    let word = |entry: Json| match entry {
        Json::String(text) => Some(text),
        Json::Null => Some(String::new()),
        Json::Array(_) | Json::Object(_) => None,
        other => Some(other.to_string()),
    };
    let words: Vec<String> = entries.into_iter().map(word).collect::<Option<_>>()?;
    Some(Value::list(words.iter().map(String::as_str).filter(|word| !word.is_empty())))
}

pub(super) fn parse(cell: &str) -> Value {
    array(cell).unwrap_or_else(|| Value::split(cell))
}
