//! Training jobs that this process holds.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use kindred_feature_store::records::{JobId, JobRecord, JobState};
use kindred_feature_store::{Duration, Error, NewModel, Result};
use kindred_models::{GivenFactors, Progress, Report, registry};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use super::{Card, Host, Hosted, Lifetime, Promotion, Recipe, blocking};

const QUEUED_JOBS: usize = 100;

/// What a job is to do.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub recipe: Recipe,
    pub promotion: Promotion,
    /// In place of training. They are not stored with the job, so no other server can take it over.
    #[serde(skip)]
    pub factors: Option<GivenFactors>,
}

pub struct Running {
    pub record: watch::Sender<JobRecord>,
    progress: Progress,
    cancelled: Notify,
}

impl Running {
    pub fn view(&self) -> JobRecord {
        let (record, (stage, progress)) = (self.record.borrow().clone(), self.progress.state());
        if record.state.is_finished() {
            record
        } else {
            JobRecord { stage: stage.into(), progress: progress.into(), ..record }
        }
    }

    pub fn cancel(&self) {
        self.progress.cancel();
        self.cancelled.notify_one();
    }
}

#[derive(Default)]
pub struct Jobs {
    running: Mutex<HashMap<(String, JobId), Arc<Running>>>,
    is_stopping: AtomicBool,
}

impl Jobs {
    pub fn running(&self, hosted: &Hosted, id: JobId) -> Option<Arc<Running>> {
        self.running.lock().get(&(hosted.name.clone(), id)).cloned()
    }

    pub fn count(&self) -> usize {
        self.running.lock().len()
    }

    /// Stops every job, and leaves it for another server, or for this one when it starts again.
    pub fn release_all(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.running.lock().values().for_each(|job| job.cancel());
    }
}

/// Says that the job is alive, until it is cancelled, or proves to have ended or been taken over elsewhere.
async fn keep_alive(hosted: &Arc<Hosted>, job: &Running) {
    let pulse = std::time::Duration::from_micros(JobRecord::PULSE.0 as u64);
    while tokio::time::timeout(pulse, job.cancelled.notified()).await.is_err() {
        let (hosted, view) = (hosted.clone(), job.view());
        if blocking(move || hosted.dataset.update_job(view)).await == Err(Error::Cancelled) {
            break;
        }
    }
}

impl Host {
    /// Stores a job and starts it in the background. Blocks, and needs a tokio runtime. For `pause`, see
    /// [`kindred_feature_store::Dataset::queue_job`].
    pub fn train(
        self: &Arc<Self>,
        hosted: Arc<Hosted>,
        model: String,
        order: Order,
        pause: Option<Duration>,
    ) -> Result<Option<JobRecord>> {
        if self.jobs.count() >= QUEUED_JOBS {
            return Err(Error::Exhausted(format!("{QUEUED_JOBS} jobs are waiting, which is the limit")));
        }
        let can_move = self.lifetime == Lifetime::Server && order.factors.is_none();
        let request = serde_json::to_string(&order).ok().filter(|_| can_move);
        Ok(hosted
            .dataset
            .queue_job(model, request, pause)?
            .inspect(|record| self.start(hosted, record.clone(), Ok(order))))
    }

    /// Takes over a job whose server has died, if this one has none.
    pub(super) fn take_over(self: &Arc<Self>, hosted: &Arc<Hosted>) -> Result<()> {
        let is_free = self.jobs.count() == 0 && !self.jobs.is_stopping.load(Ordering::Relaxed);
        if let Some(record) = is_free.then(|| hosted.dataset.claim_job()).transpose()?.flatten() {
            tracing::info!(dataset = hosted.name, model = record.model, job = record.id.0, "taking over a job");
            let order = serde_json::from_str(record.request.as_deref().unwrap_or_default());
            self.start(
                hosted.clone(),
                record,
                order.map_err(|error| Error::Damaged(format!("the job cannot be read: {error}"))),
            );
        }
        Ok(())
    }

    fn start(self: &Arc<Self>, hosted: Arc<Hosted>, record: JobRecord, order: Result<Order>) {
        let key = (hosted.name.clone(), record.id);
        let job = Arc::new(Running {
            record: watch::Sender::new(record),
            progress: Progress::default(),
            cancelled: Notify::new(),
        });
        self.jobs.running.lock().insert(key.clone(), job.clone());
        let host = self.clone();
        tokio::spawn(async move {
            let record = host.run(hosted, &job, order).await;
            tracing::info!(dataset = key.0, model = record.model, state = ?record.state, error = record.error, "training ended");
            host.jobs.running.lock().remove(&key);
            job.record.send_replace(record);
        });
    }

    async fn run(&self, hosted: Arc<Hosted>, job: &Arc<Running>, order: Result<Order>) -> JobRecord {
        let (training, running, lifetime) = (hosted.clone(), job.clone(), self.lifetime);
        let trained = tokio::select! {
            trained = self.workers.in_turn(job.progress.clone(), move || train(&training, &running, order?, lifetime)) => trained,
            () = keep_alive(&hosted, job) => Err(Error::Cancelled),
        };
        let (record, is_stopping) = (job.record.borrow().clone(), self.jobs.is_stopping.load(Ordering::Relaxed));
        let (is_released, ended) = match trained {
            Ok(record) => return record,
            Err(Error::Cancelled) => (is_stopping, JobRecord { state: JobState::Cancelled, ..record }),
            Err(error) => (
                matches!(error, Error::Unavailable(_)),
                JobRecord { state: JobState::Failed, error: Some(error.to_string()), ..record },
            ),
        };
        let unstored = ended.clone();
        let stored = blocking(move || {
            let (dataset, id) = (&hosted.dataset, ended.id);
            let stored = if is_released && ended.request.is_some() {
                dataset.release_job(JobRecord { error: None, ..ended })
            } else {
                dataset.update_job(ended)
            };
            // It may have succeeded at the last moment, or have gone to another server.
            stored.or_else(|error| dataset.jobs(id, 1)?.pop().filter(|_| error == Error::Cancelled).ok_or(error))
        });
        stored.await.unwrap_or(unstored)
    }
}

fn train(
    hosted: &Hosted,
    job: &Running,
    Order { recipe, promotion, factors }: Order,
    lifetime: Lifetime,
) -> Result<JobRecord> {
    let started = Instant::now();
    job.record.send_modify(|record| record.state = JobState::Running);
    let record = hosted.dataset.update_job(job.view())?;
    job.progress.report("loading", 0.0)?;
    let (training, mut report) = (recipe.current_training(hosted, job.progress.part(0.0, 0.98))?, Report::default());
    let (serves, compared) = match promotion {
        Promotion::IfNotWorse => {
            (hosted.deserves_promotion(&record.model, &recipe, &training.part(0.0, 0.5), &mut report)?, 0.5)
        }
        other => (other == Promotion::Always, 0.0),
    };
    let stored = match factors {
        Some(factors) => factors.model(&recipe.settings, &training, &mut report),
        None => recipe.fit(&training.part(compared, 1.0), &mut report),
    }?;
    job.progress.report("storing", 0.98)?;
    // Loaded from its stored form, which proves that form whole before it replaces the model that serves.
    let (model, bytes) = rayon::join(|| registry::load(&stored), || stored.to_bytes());
    let (model, snapshot) = (model?, &training.snapshot);
    drop(stored);
    if lifetime == Lifetime::Server {
        model.prepare(&hosted.dataset.snapshot()?)?;
    }
    report.figures.insert("seconds".into(), started.elapsed().as_secs_f64());
    let card = Card { recipe, task: model.task(), report, events_end: snapshot.history.end() }.to_json()?;
    job.progress.check()?;
    let new = NewModel { card, bytes: bytes?, serves, revision: snapshot.revision(), scrub: super::SCRUB };
    let record = hosted.dataset.complete_job(record, new)?;
    if let Some(version) = record.version.filter(|_| lifetime == Lifetime::Server) {
        hosted.adopt(snapshot.epoch, &record.model, version, model)?;
    }
    Ok(record)
}
