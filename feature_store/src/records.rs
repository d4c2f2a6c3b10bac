//! What is written to a dataset and read back from it, with ids as text.

use serde::{Deserialize, Serialize};

use crate::{Index, ItemIx, Record, Time};

/// The further column in which an event echoes the id of the reply that led to it.
pub const REQUEST_ID: &str = "request_id";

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
    /// JSON, with which another server can take the job over. Without it, the job ends with its process.
    pub request: Option<String>,
    /// Counts up at each takeover. Only the holder of the latest may change the job.
    pub attempt: u32,
    /// When its process last said that it is alive.
    pub heartbeat: Time,
    pub stage: String,
    pub progress: f64,
}

impl JobRecord {
    /// A job's process says this often that it is alive, and after ten times as long is taken to have died.
    pub const PULSE: crate::Duration = crate::Duration::SECOND;

    pub fn is_abandoned(&self, now: Time) -> bool {
        !self.state.is_finished() && now - self.heartbeat > Self::PULSE.times(10.0)
    }
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::IntoStaticStr, strum::EnumString,
)]
#[strum(serialize_all = "snake_case")]
pub enum DocumentKind {
    Placement,
    Experiment,
    /// The sums of an experiment's replies that have left the log.
    ExperimentCounts,
    Schedule,
    Key,
}

/// JSON, by kind and name.
pub type Documents = std::collections::BTreeMap<(DocumentKind, String), String>;

/// A list that a placement gave.
#[derive(Debug, Clone, PartialEq)]
pub struct Reply {
    pub id: String,
    pub time: Time,
    pub expires: Time,
    /// Tells apart the processes that log.
    pub writer: u32,
    pub user: Option<String>,
    pub group: Option<String>,
    pub placement: String,
    pub experiment: Option<String>,
    pub arm: u32,
    pub model: String,
    pub version: Version,
    pub context: Record,
    /// Items' indices.
    pub history: Vec<u32>,
    pub cart: Vec<u32>,
    pub items: Vec<Shown>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Shown {
    /// Its index.
    pub item: u32,
    /// From 1, and on through later pages.
    pub position: u32,
    /// The chance that it came there, given the items above it.
    pub propensity: f32,
    /// In an interleaved list, the arm that picked it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<u32>,
}

impl Shown {
    pub fn item(&self) -> ItemIx {
        ItemIx::new(self.item as usize)
    }
}

#[derive(Debug, Clone, Default)]
pub struct ReplySelector {
    /// Selects its expired replies too, which wait to be archived.
    pub experiment: Option<String>,
    pub other_than_writer: Option<u32>,
}
