//! Model versions and training jobs.

use std::collections::BTreeMap;

use rusqlite::params;
use xxhash_rust::xxh3::xxh3_64;

use super::{Store, parsed};
use crate::records::{JobId, JobRecord, JobState, ModelRecord, Version};
use crate::{Error, Result, Time};

const CHUNK_BYTES: usize = 4 << 20;

impl Store {
    /// Stores the next version of a model. It serves if `promote`, or if no other does.
    pub fn add_model(&self, name: &str, created: Time, card: &str, bytes: &[u8], promote: bool) -> Result<Version> {
        let sql = "INSERT INTO model_names VALUES (?1, 1, 1)
                   ON CONFLICT DO UPDATE SET last_version = last_version + 1, serving = iif(?2 OR serving IS NULL, last_version + 1, serving)
                   RETURNING last_version";
        let version: u32 = self.select_one(sql, params![name, promote], |row| row.get(0))?;
        let model = params![name, version, created.0, card, bytes.len() as i64];
        self.execute("INSERT INTO models VALUES (?, ?, ?, ?, ?)", model)?;
        for (part, data) in bytes.chunks(CHUNK_BYTES).enumerate() {
            let chunk = params![name, version, part as i64, xxh3_64(data) as i64, data];
            self.execute("INSERT INTO model_chunks VALUES (?, ?, ?, ?, ?)", chunk)?;
        }
        Ok(Version(version))
    }

    /// Deletes every version, and returns how many there were. Their numbers are not used again.
    pub fn delete_model(&self, name: &str) -> Result<usize> {
        self.execute("UPDATE model_names SET serving = NULL WHERE name = ?", [name])?;
        self.execute("DELETE FROM model_chunks WHERE name = ?", [name])?;
        self.execute("DELETE FROM models WHERE name = ?", [name])
    }

    /// Returns whether there is such a version.
    pub fn promote(&self, name: &str, Version(version): Version) -> Result<bool> {
        let sql = "UPDATE model_names SET serving = ?2 WHERE name = ?1 AND EXISTS (SELECT 1 FROM models WHERE name = ?1 AND version = ?2)";
        Ok(self.execute(sql, params![name, version])? > 0)
    }

    /// Returns whether it was deleted, which the one that serves never is.
    pub fn delete_version(&self, name: &str, Version(version): Version) -> Result<bool> {
        let idle = "name = ?1 AND version = ?2 AND version IS NOT (SELECT serving FROM model_names WHERE name = ?1)";
        self.execute(&format!("DELETE FROM model_chunks WHERE {idle}"), params![name, version])?;
        Ok(self.execute(&format!("DELETE FROM models WHERE {idle}"), params![name, version])? > 0)
    }

    /// When the model's latest job was queued.
    pub fn last_job(&self, model: &str) -> Result<Option<Time>> {
        self.select_one("SELECT max(created) FROM jobs WHERE model = ?", [model], |row| {
            Ok(row.get::<_, Option<i64>>(0)?.map(Time))
        })
    }

    pub fn serving(&self) -> Result<BTreeMap<String, Version>> {
        let sql = "SELECT name, serving FROM model_names WHERE serving IS NOT NULL";
        Ok(self.select(sql, [], |row| Ok((row.get(0)?, Version(row.get(1)?))))?.into_iter().collect())
    }

    pub fn models(&self) -> Result<Vec<ModelRecord>> {
        self.select("SELECT name, version, created, card FROM models ORDER BY name, version", [], |row| {
            Ok(ModelRecord {
                name: row.get(0)?,
                version: Version(row.get(1)?),
                created: Time(row.get(2)?),
                card: row.get(3)?,
            })
        })
    }

    pub fn model_bytes(&self, name: &str, Version(version): Version) -> Result<Vec<u8>> {
        let key = params![name, version];
        let length =
            self.select("SELECT bytes FROM models WHERE name = ? AND version = ?", key, |row| row.get(0))?.pop();
        let length: i64 = length.ok_or_else(|| Error::NotFound(format!("model {name:?} has no version {version}")))?;
        let mut bytes = Vec::new();
        let sql = "SELECT checksum, data FROM model_chunks WHERE name = ? AND version = ? ORDER BY part";
        let intact = self.select(sql, key, |row| {
            let data = row.get_ref(1)?.as_bytes()?;
            bytes.extend_from_slice(data);
            Ok(row.get::<_, i64>(0)? == xxh3_64(data) as i64)
        })?;
        if intact.contains(&false) || bytes.len() as i64 != length {
            return Err(Error::Damaged(format!("version {version} of model {name:?} is damaged: train it again")));
        }
        Ok(bytes)
    }

    pub fn add_job(&self, model: &str, created: Time) -> Result<JobRecord> {
        let state = JobState::Queued;
        let sql = "INSERT INTO jobs (model, state, created) VALUES (?, ?, ?) RETURNING id";
        let id = self.select_one(sql, params![model, <&str>::from(state), created.0], |row| row.get(0))?;
        Ok(JobRecord { id: JobId(id), model: model.into(), state, error: None, version: None, created, finished: None })
    }

    pub fn update_job(&self, job: &JobRecord) -> Result<()> {
        let (version, finished) = (job.version.map(|version| version.0), job.finished.map(|time| time.0));
        let values = params![<&str>::from(job.state), job.error, version, finished, job.id.0];
        self.execute("UPDATE jobs SET state = ?, error = ?, version = ?, finished = ? WHERE id = ?", values).map(drop)
    }

    /// At most `limit` jobs, newest first, from `newest` down.
    pub fn jobs(&self, newest: JobId, limit: usize) -> Result<Vec<JobRecord>> {
        let sql = "SELECT id, model, state, error, version, created, finished FROM jobs WHERE id <= ? ORDER BY id DESC LIMIT ?";
        self.select(sql, params![newest.0, limit as i64], |row| {
            Ok(JobRecord {
                id: JobId(row.get(0)?),
                model: row.get(1)?,
                state: parsed(row, 2, str::parse)?,
                error: row.get(3)?,
                version: row.get::<_, Option<u32>>(4)?.map(Version),
                created: Time(row.get(5)?),
                finished: row.get::<_, Option<i64>>(6)?.map(Time),
            })
        })
    }
}
