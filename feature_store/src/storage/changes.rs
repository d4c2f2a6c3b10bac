//! The sequence of changes.

use std::hash::{BuildHasher, RandomState};

use super::{Store, params};
use crate::{Result, Time};

/// The kinds of mutation in the sequence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Change {
    Events,
    EventsDeleted,
    Attributes,
    /// Old attribute edits were dropped, so the attributes must be read again.
    AttributesExpired,
    Schema,
    Models,
    Documents,
    /// These two rewrite rows and models, so everything must be read again.
    Erased,
    Restored,
}

/// One state of a dataset. A failover or a point-in-time restore can lose commits, whose numbers are then given out
/// again, so each change also has a random stamp.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Revision {
    pub(crate) sequence: u64,
    pub(crate) stamp: i64,
}

/// How far the dataset has come.
#[derive(Debug, Clone, Copy, Default)]
pub struct Position {
    pub revision: Revision,
    pub written: Time,
    pub next_event: usize,
}

impl Store {
    pub fn position(&self) -> Result<Position> {
        let sql = "SELECT coalesce(seq, 0), coalesce(stamp, 0), coalesce(time, 0), next_event FROM state
                   LEFT JOIN (SELECT seq, stamp, time FROM changes ORDER BY seq DESC LIMIT 1) latest ON TRUE";
        self.select_one(sql, &[], |row| {
            Ok(Position {
                revision: Revision { sequence: row.get::<i64>(0)? as u64, stamp: row.get(1)? },
                written: Time(row.get(2)?),
                next_event: row.count(3)?,
            })
        })
    }

    /// Takes the next number in the sequence.
    pub fn log(&self, change: Change, time: Time) -> Result<Revision> {
        let (sequence, stamp) = (self.next_key("changes", "seq")?, RandomState::new().hash_one(time.0) as i64);
        self.execute(
            "INSERT INTO changes VALUES (?1, ?2, ?3, ?4)",
            params![sequence, time.0, <&str>::from(change), stamp],
        )?;
        Ok(Revision { sequence: sequence as u64, stamp })
    }

    /// The kinds of change that follow a revision. If the dataset no longer comes from it, that counts as a restore.
    /// Nothing has been read at the first revision, so none are given for it.
    pub fn changes_since(&self, revision: Revision) -> Result<Changes> {
        if revision.sequence == 0 {
            return Ok(Changes(Vec::new()));
        }
        let sql = "SELECT DISTINCT kind FROM changes WHERE seq > ?1
                   UNION SELECT 'restored' WHERE NOT EXISTS (SELECT 1 FROM changes WHERE seq = ?1 AND stamp = ?2)";
        self.select(sql, params![revision.sequence as i64, revision.stamp], |row| row.parsed(0, str::parse))
            .map(Changes)
    }
}

pub struct Changes(Vec<Change>);

impl Changes {
    pub fn has(&self, change: Change) -> bool {
        self.0.contains(&change)
    }

    /// Whether indices that were read before may stand for something else.
    pub fn rewrite_the_past(&self) -> bool {
        self.has(Change::Erased) || self.has(Change::Restored)
    }
}
