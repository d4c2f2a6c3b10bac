//! Bounds on input, set well above real use.

use crate::{Error, Result};

/// Bytes in an id, an event type or a field's name.
pub const ID_BYTES: usize = 512;
/// Distinct fields of events, of users or of items.
pub const FIELDS: usize = 1_000;
/// Events, users, items or selectors in one call.
pub const BATCH: usize = 100_000;
/// Events of one user that a request's features and fold-in read.
pub const OWN_EVENTS: usize = 10_000;
/// Distinct event types.
pub const EVENT_TYPES: usize = 1_000;
/// Entries in one list value.
pub const LIST_ENTRIES: usize = 10_000;
pub const FILTER_BYTES: usize = 64 * 1024;
pub const FILTER_DEPTH: usize = 64;
/// Numbers are held as `f32` in features, where squares of anything larger would overflow.
pub const MAGNITUDE: f64 = 1e19;

pub fn check_id(place: &str, id: &str) -> Result<()> {
    match id.len() {
        0 => Err(Error::invalid(place, "must not be empty")),
        1..=ID_BYTES if id.contains('\0') => Err(Error::invalid(place, "must not hold a NUL character")),
        1..=ID_BYTES => Ok(()),
        length => Err(Error::invalid(place, format!("is {length} bytes long; the limit is {ID_BYTES}"))),
    }
}

pub fn check_batch(place: &str, length: usize) -> Result<()> {
    (length <= BATCH).ok_or_else(|| Error::invalid(place, format!("has {length} entries; the limit is {BATCH}")))
}

pub fn check_number(number: f64) -> Result<f64, String> {
    if number.abs() <= MAGNITUDE {
        Ok(number)
    } else if number.is_finite() {
        Err(format!("{number:e} is too large; the limit is {MAGNITUDE:e}"))
    } else {
        Err(format!("{number} is not a finite number"))
    }
}
