//! Bounds on files, whatever their format. They bound the memory that reading one takes.

use std::fmt::Display;

use kindred_feature_store::{Error, limits};

/// Of one row, unpacked.
pub const ROW_BYTES: usize = 16 << 20;
/// An export of events has their seven own fields, their further ones, and perhaps a column of kinds.
pub(super) const COLUMNS: usize = limits::FIELDS + 8;
/// Of a column's name that nesting has put together. It leaves room for a prefix such as `attributes.`.
pub(super) const NAME_BYTES: usize = 2 * limits::ID_BYTES;

pub fn row_too_long(place: impl Display) -> Error {
    Error::invalid(place, format!("is over {} MiB long, which is the limit for a row", ROW_BYTES >> 20))
}

pub(super) fn too_many_columns(file: &str) -> Error {
    Error::invalid(file, format!("has too many columns; the limit is {} further fields", limits::FIELDS))
}
