//! What is written to a dataset and read back from it, with ids as text.

use serde::{Deserialize, Serialize};

use crate::{Record, Time};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct EventRecord {
    pub id: Option<String>,
    pub kind: Option<String>,
    pub user: Option<String>,
    pub item: Option<String>,
    pub group: Option<String>,
    pub time: Option<Time>,
    pub value: Option<f64>,
    pub context: Record,
}

/// Selects the events that have every field given here.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct EventSelector {
    pub id: Option<String>,
    pub user: Option<String>,
    pub item: Option<String>,
    pub group: Option<String>,
}

/// A user or an item.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct EntityRecord {
    pub id: String,
    /// When the attributes took effect. Without it, a first value holds from the start and a change from its arrival.
    pub time: Option<Time>,
    pub attributes: Record,
}

/// What a write does to the fields that it does not mention.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Edit {
    /// Clears them.
    Upsert,
    /// Keeps them.
    Patch,
    /// Clears them, and hides the entity until it is written again.
    Delete,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub events: u64,
    pub users: u64,
    pub items: u64,
    pub groups: u64,
    pub sequence: u64,
    pub first_event: Option<Time>,
    pub last_event: Option<Time>,
}

/// A model's versions count from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub u32);

/// A stored version of a model, without its bytes.
#[derive(Debug, Clone, PartialEq)]
pub struct ModelRecord {
    pub name: String,
    pub version: Version,
    pub created: Time,
    /// JSON: what was asked for and what training found.
    pub card: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum JobState {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl JobState {
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct JobRecord {
    pub id: JobId,
    pub model: String,
    pub state: JobState,
    pub error: Option<String>,
    pub version: Option<Version>,
    pub created: Time,
    pub finished: Option<Time>,
}
