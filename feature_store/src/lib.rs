//! Kindred's record of a dataset, and everything that is read from it.
//!
//! A [`Dataset`] is one SQLite file or PostgreSQL schema. Readers take a [`Snapshot`], an immutable in-memory view that follows every
//! write, and compute [`features`] and [`filter`]s from it without SQL.

mod dataset;
mod declared;
mod error;
pub mod features;
pub mod filter;
mod index;
pub mod limits;
pub mod records;
pub mod schema;
mod snapshot;
mod storage;
mod time;
mod top_k;
mod value;

pub use dataset::{
    Dataset, Erased, EventBatch, EventImport, EventRow, ImportPlan, NewModel, PendingReply, Recorded, Scrub,
};
pub use error::{Error, Place, Result};
pub use index::{ContextIx, EventIx, GroupIx, Index, ItemIx, ItemSet, Side, TypeIx, UserIx};
pub use snapshot::{Candidate, Column, Columns, Dictionary, Entities, Event, History, Query, Snapshot};
pub use storage::{Backup, IdentifiedEvent, Location, Postgres, Revision, Spool, Storage, StoredEvent};
pub use time::{Duration, Time};
pub use top_k::{Scored, TopK};
pub use value::{Kind, Record, Token, Value, Word, parse_number, widen};
