//! Training jobs. A job belongs to whoever holds its latest attempt, and only that process can move it on, so it
//! ends once however many think that they run it.

use super::transaction::Transaction;
use super::{Dataset, Erased, Scrub};
use crate::records::{JobId, JobRecord, JobState};
use crate::storage::{Change, Revision, Store};
use crate::{Duration, Error, Result, Time};

/// A job that stops so many processes is likely to be what stops them.
const ATTEMPTS: u32 = 3;

pub struct NewModel {
    pub card: String,
    pub bytes: Vec<u8>,
    pub serves: bool,
    /// That of the snapshot that it was trained on.
    pub revision: Revision,
    /// For what has been erased since.
    pub scrub: Scrub,
}

impl Transaction<'_> {
    /// Fails as cancelled if the job has ended, or has been taken over.
    fn update_job(&self, mut job: JobRecord) -> Result<JobRecord> {
        let is_held = |stored: &JobRecord| {
            (stored.id, stored.created, stored.attempt, stored.finished) == (job.id, job.created, job.attempt, None)
        };
        if !self.store.jobs(job.id, 1)?.iter().any(is_held) {
            return Err(Error::Cancelled);
        }
        (job.heartbeat, job.finished) = (self.now, job.state.is_finished().then_some(self.now));
        self.store.set_job(&job).map(|()| job)
    }
}

fn failed(job: JobRecord) -> JobRecord {
    JobRecord {
        state: JobState::Failed,
        error: Some("the process that ran it stopped".into()),
        finished: Some(job.heartbeat),
        ..job
    }
}

fn is_lost(job: &JobRecord) -> bool {
    job.request.is_none() || job.attempt >= ATTEMPTS
}

impl Dataset {
    /// With a `pause`, gives `None` while the model's last job is unfinished, or was queued less than that ago.
    pub fn queue_job(
        &self,
        model: String,
        request: Option<String>,
        pause: Option<Duration>,
    ) -> Result<Option<JobRecord>> {
        self.writer.write(move |Transaction { store, now, .. }| {
            if pause
                .zip(store.last_job(&model)?)
                .is_some_and(|(pause, last)| last.finished.is_none() || *now - last.created < pause)
            {
                return Ok(None);
            }
            let (error, version, finished, stage, progress) = Default::default();
            let (id, state, created) = (store.next_job()?, JobState::Queued, *now);
            let job = JobRecord {
                id,
                model,
                state,
                error,
                version,
                created,
                finished,
                request,
                attempt: 1,
                heartbeat: created,
                stage,
                progress,
            };
            store.set_job(&job).map(|()| Some(job))
        })
    }

    /// Stores a job's state and progress, and that its process is alive.
    pub fn update_job(&self, job: JobRecord) -> Result<JobRecord> {
        self.writer.write(move |transaction| transaction.update_job(job))
    }

    /// Ends a job, whoever holds it. That process finds out at its next update.
    pub fn cancel_job(&self, id: JobId) -> Result<()> {
        self.writer.write(move |transaction| {
            let unfinished = transaction.store.unfinished_jobs()?.into_iter().filter(|job| job.id == id);
            unfinished
                .into_iter()
                .try_for_each(|job| transaction.update_job(JobRecord { state: JobState::Cancelled, ..job }).map(drop))
        })
    }

    /// Lets another server take a job over at once. It does not count as an attempt that failed.
    pub fn release_job(&self, job: JobRecord) -> Result<JobRecord> {
        self.writer.write(move |transaction| {
            let job = transaction.update_job(JobRecord {
                state: JobState::Queued,
                stage: String::new(),
                progress: 0.0,
                ..job
            })?;
            let job = JobRecord { heartbeat: Time(0), attempt: job.attempt - 1, ..job };
            transaction.store.set_job(&job).map(|()| job)
        })
    }

    /// Takes over the first job whose process has died, after ending those that cannot go on.
    pub fn claim_job(&self) -> Result<Option<JobRecord>> {
        let unfinished = self.location().cached(&self.unfinished_jobs, || self.read(Store::unfinished_jobs))?;
        if !unfinished.iter().any(|job| job.is_abandoned(Time::now())) {
            return Ok(None);
        }
        self.writer.write(|Transaction { store, now, .. }| {
            for job in store.unfinished_jobs()?.into_iter().filter(|job| job.is_abandoned(*now)) {
                if is_lost(&job) {
                    store.set_job(&failed(job))?;
                } else {
                    let job = JobRecord {
                        state: JobState::Queued,
                        attempt: job.attempt + 1,
                        heartbeat: *now,
                        progress: 0.0,
                        ..job
                    };
                    return store.set_job(&job).map(|()| Some(job));
                }
            }
            Ok(None)
        })
    }

    /// In one transaction: stores a job's model as the next version, and ends the job.
    pub fn complete_job(&self, job: JobRecord, mut model: NewModel) -> Result<JobRecord> {
        self.writer.write(move |transaction| {
            let store = transaction.store;
            let changes = store.changes_since(model.revision)?;
            if changes.has(Change::Restored) {
                return Err(Error::Precondition("the dataset was restored during training: train again".into()));
            }
            if changes.has(Change::Erased) {
                let erased = Erased::from_remaining(transaction.base.clone());
                model.bytes = (model.scrub.bytes)(&model.bytes, &erased)?;
                model.card = (model.scrub.card)(&model.card, &erased)?;
            }
            let version =
                Some(store.add_model(&job.model, transaction.now, &model.card, &model.bytes, model.serves)?);
            transaction.log(Change::Models)?;
            transaction.update_job(JobRecord {
                state: JobState::Succeeded,
                version,
                stage: String::new(),
                progress: 1.0,
                ..job
            })
        })
    }

    /// At most `limit` jobs, newest first, from `newest` down.
    pub fn jobs(&self, newest: JobId, limit: usize) -> Result<Vec<JobRecord>> {
        let shown = |job: JobRecord| match job.is_abandoned(Time::now()) {
            true if is_lost(&job) => failed(job),
            true => JobRecord { state: JobState::Queued, stage: "waiting for a server".into(), progress: 0.0, ..job },
            false => job,
        };
        Ok(self.read(|store| store.jobs(newest, limit))?.into_iter().map(shown).collect())
    }

    pub fn last_job(&self, model: &str) -> Result<Option<JobRecord>> {
        self.read(|store| store.last_job(model))
    }
}
