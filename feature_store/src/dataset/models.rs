//! Stored model versions and the jobs that make them.

use std::fs::File;

use super::Dataset;
use crate::records::{JobId, JobRecord, JobState, ModelRecord, Version};
use crate::storage::Change;
use crate::{Error, Result, Time};

/// Held while a job is queued or running. The system releases it if the process dies, which is how an unfinished job
/// is known to be abandoned.
pub struct JobLease(#[expect(dead_code, reason = "held for its lock")] File);

impl Dataset {
    pub fn models(&self) -> Result<Vec<ModelRecord>> {
        self.reader.lock().models()
    }

    pub fn model_bytes(&self, name: &str, version: Version) -> Result<Vec<u8>> {
        let store = self.reader.lock();
        store.read(|| store.model_bytes(name, version))
    }

    /// Deletes every version of a model, and returns how many there were.
    pub fn delete_model(&self, name: String) -> Result<usize> {
        self.writer.write(move |transaction| match transaction.store.delete_model(&name)? {
            0 => Err(Error::NotFound(format!("there is no model {name:?}"))),
            versions => transaction.log(Change::Models).map(|_| versions),
        })
    }

    pub fn promote(&self, name: String, version: Version) -> Result<()> {
        self.writer.write(move |transaction| match transaction.store.promote(&name, version)? {
            true => transaction.log(Change::Models).map(drop),
            false => Err(Error::NotFound(format!("version: model {name:?} has no version {}", version.0))),
        })
    }

    /// Deletes those of the versions that do not serve, and returns them.
    pub fn delete_versions(&self, name: String, versions: Vec<Version>) -> Result<Vec<Version>> {
        self.writer.write(move |transaction| {
            let mut deleted = Vec::new();
            for version in versions {
                deleted.extend(transaction.store.delete_version(&name, version)?.then_some(version));
            }
            transaction.log(Change::Models).map(|_| deleted)
        })
    }

    pub fn last_job(&self, model: &str) -> Result<Option<Time>> {
        self.reader.lock().last_job(model)
    }

    pub fn queue_job(&self, model: String) -> Result<(JobRecord, JobLease)> {
        self.fail_abandoned_jobs()?;
        let lease = self.lock_file("jobs")?;
        lease.lock_shared()?;
        let job = self.writer.write(move |transaction| transaction.store.add_job(&model, transaction.now))?;
        Ok((job, JobLease(lease)))
    }

    /// Moves a job to another state.
    pub fn update_job(&self, mut job: JobRecord) -> Result<JobRecord> {
        self.writer.write(move |transaction| {
            job.finished = job.state.is_finished().then_some(transaction.now);
            transaction.store.update_job(&job).map(|()| job)
        })
    }

    /// In one transaction: stores a job's model as the next version, makes it serve if `promote`, and ends the job.
    pub fn complete_job(&self, mut job: JobRecord, card: String, bytes: Vec<u8>, promote: bool) -> Result<JobRecord> {
        self.writer.write(move |transaction| {
            job.version = Some(transaction.store.add_model(&job.model, transaction.now, &card, &bytes, promote)?);
            (job.state, job.finished) = (JobState::Succeeded, Some(transaction.now));
            transaction.log(Change::Models)?;
            transaction.store.update_job(&job).map(|()| job)
        })
    }

    /// At most `limit` jobs, newest first, from `newest` down.
    pub fn jobs(&self, newest: JobId, limit: usize) -> Result<Vec<JobRecord>> {
        self.fail_abandoned_jobs()?;
        self.reader.lock().jobs(newest, limit)
    }

    fn fail_abandoned_jobs(&self) -> Result<()> {
        let leases = self.lock_file("jobs")?;
        if leases.try_lock().is_err() {
            return Ok(());
        }
        let recent = self.reader.lock().jobs(JobId(u32::MAX), 1_000)?;
        for job in recent.into_iter().filter(|job| !job.state.is_finished()) {
            let error = Some("the process that ran it stopped".into());
            self.update_job(JobRecord { state: JobState::Failed, error, ..job })?;
        }
        Ok(())
    }
}
