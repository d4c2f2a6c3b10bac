//! What a dataset's columns, values, event types and groups mean.
//!
//! [`Declared`] is stored: each field's kind, and whatever the user has set. [`Schema`] fills in the rest from the
//! data, and each model keeps the one that it was trained with.

mod conversions;
mod event_types;
mod inferred;
mod revenue;

pub use crate::declared::{
    Declared, EventTypeOverride, FieldDeclaration, GroupKind, Role, Scope, SpecialDate, ValueMeaning, Zone,
};
pub use conversions::Conversions;
pub use event_types::EventType;
pub use inferred::{FieldSchema, Schema};
pub use revenue::Revenue;
