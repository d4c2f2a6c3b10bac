//! Training jobs.

use super::{Parameters, Store, params};
use crate::records::{JobId, JobRecord, Version};
use crate::{Result, Time};

impl Store {
    pub fn next_job(&self) -> Result<JobId> {
        Ok(JobId(self.next_key("jobs", "id")? as u32))
    }

    pub fn set_job(&self, job: &JobRecord) -> Result<()> {
        let sql = "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12) ON CONFLICT (id) DO UPDATE
            SET state = ?3, error = ?4, version = ?5, finished = ?7, attempt = ?9, heartbeat = ?10, stage = ?11, progress = ?12";
        let JobRecord { id, model, error, created, request, attempt, heartbeat, stage, progress, .. } = job;
        let (state, version, finished) =
            (<&str>::from(job.state), job.version.map(|version| version.0), job.finished.map(|time| time.0));
        self.execute(
            sql,
            params![
                id.0,
                model,
                state,
                error,
                version,
                created.0,
                finished,
                request,
                attempt,
                heartbeat.0,
                stage,
                progress
            ],
        )
        .map(drop)
    }

    /// At most `limit` jobs, newest first, from `newest` down.
    pub fn jobs(&self, newest: JobId, limit: usize) -> Result<Vec<JobRecord>> {
        self.select_jobs("SELECT * FROM jobs WHERE id <= ?1 ORDER BY id DESC LIMIT ?2", params![newest.0, limit as i64])
    }

    pub fn unfinished_jobs(&self) -> Result<Vec<JobRecord>> {
        self.select_jobs("SELECT * FROM jobs WHERE finished IS NULL ORDER BY id", &[])
    }

    pub fn last_job(&self, model: &str) -> Result<Option<JobRecord>> {
        Ok(self.select_jobs("SELECT * FROM jobs WHERE model = ?1 ORDER BY id DESC LIMIT 1", params![model])?.pop())
    }

    fn select_jobs(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<JobRecord>> {
        self.select(sql, parameters, |row| {
            Ok(JobRecord {
                id: JobId(row.get(0)?),
                model: row.get(1)?,
                state: row.parsed(2, str::parse)?,
                error: row.get(3)?,
                version: row.get::<Option<u32>>(4)?.map(Version),
                created: Time(row.get(5)?),
                finished: row.get::<Option<i64>>(6)?.map(Time),
                request: row.get(7)?,
                attempt: row.get(8)?,
                heartbeat: Time(row.get(9)?),
                stage: row.get(10)?,
                progress: row.get(11)?,
            })
        })
    }
}
