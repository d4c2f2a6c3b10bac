//! Training jobs, and the threads on which all long work runs, one piece at a time.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use kindred_feature_store::records::{JobId, JobRecord, JobState};
use kindred_feature_store::{Error, JobLease, Result};
use kindred_models::{Progress, Report};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};

use super::{Card, Host, Hosted, Lifetime, Promotion, Recipe};

const QUEUED_JOBS: usize = 100;

/// A job, with its stage and the fraction done.
pub struct JobView {
    pub record: JobRecord,
    pub stage: &'static str,
    pub fraction: f32,
}

impl From<JobRecord> for JobView {
    fn from(record: JobRecord) -> Self {
        Self { stage: "", fraction: f32::from(u8::from(record.state == JobState::Succeeded)), record }
    }
}

/// A job that this process has not finished.
pub struct Running {
    pub record: watch::Sender<JobRecord>,
    progress: Progress,
    cancelled: Notify,
}

impl Running {
    pub fn view(&self) -> JobView {
        let (record, (stage, fraction)) = (self.record.borrow().clone(), self.progress.state());
        if record.state.is_finished() { record.into() } else { JobView { record, stage, fraction } }
    }

    pub fn cancel(&self) {
        self.progress.cancel();
        self.cancelled.notify_one();
    }
}

pub struct Jobs {
    lifetime: Lifetime,
    running: Mutex<HashMap<(String, JobId), Arc<Running>>>,
    turn: Arc<Semaphore>,
    /// Apart from the pool that serves requests, so that they never queue behind training.
    pool: OnceLock<Result<Arc<rayon::ThreadPool>>>,
}

impl Jobs {
    pub(super) fn new(lifetime: Lifetime) -> Self {
        Self { lifetime, running: Mutex::default(), turn: Arc::new(Semaphore::new(1)), pool: OnceLock::new() }
    }

    pub fn running(&self, hosted: &Hosted, id: JobId) -> Option<Arc<Running>> {
        self.running.lock().get(&(hosted.name.clone(), id)).cloned()
    }

    pub(super) fn is_training(&self, hosted: &Hosted, model: &str) -> bool {
        self.running
            .lock()
            .iter()
            .any(|((dataset, _), job)| *dataset == hosted.name && job.record.borrow().model == model)
    }

    pub fn cancel_all(&self) {
        self.running.lock().values().for_each(|job| job.cancel());
    }

    /// Runs long work in its turn. Dropping the future cancels `progress`.
    pub async fn in_turn<T: Send + 'static>(
        &self,
        progress: Progress,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.turn.clone().acquire_owned().await.map_err(|_| Error::Cancelled)?;
        self.on_pool(progress, move || {
            let _turn = turn;
            work()
        })
        .await
    }

    async fn on_pool<T: Send + 'static>(
        &self,
        progress: Progress,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        struct CancelOnDrop(Progress);
        impl Drop for CancelOnDrop {
            fn drop(&mut self) {
                self.0.cancel();
            }
        }
        let _guard = CancelOnDrop(progress);
        let pool = self.pool.get_or_init(|| background_pool("train", self.lifetime).map(Arc::new)).clone()?;
        let done = tokio::task::spawn_blocking(move || pool.install(work)).await;
        done.map_err(|error| Error::Storage(format!("the work stopped unexpectedly: {error}")))?
    }
}

pub(super) fn background_pool(purpose: &'static str, lifetime: Lifetime) -> Result<rayon::ThreadPool> {
    let builder = rayon::ThreadPoolBuilder::new().thread_name(move |n| format!("kindred-{purpose}-{n}"));
    builder.start_handler(move |_| give_way(lifetime)).build().map_err(|error| Error::Storage(error.to_string()))
}

/// In a server, lets requests have the cores first. Only Linux has a priority for each thread.
fn give_way(lifetime: Lifetime) {
    if lifetime == Lifetime::Server {
        #[cfg(target_os = "linux")]
        rustix::process::nice(19).ok();
    }
}

impl Host {
    /// Stores a job and starts it in the background. Blocks, and needs a tokio runtime.
    pub fn train(
        self: &Arc<Self>,
        hosted: Arc<Hosted>,
        model: String,
        recipe: Recipe,
        promotion: Promotion,
    ) -> Result<JobRecord> {
        if self.jobs.running.lock().len() >= QUEUED_JOBS {
            return Err(Error::Precondition(format!("{QUEUED_JOBS} jobs are waiting, which is the limit")));
        }
        let (record, lease) = hosted.dataset.queue_job(model)?;
        let job = Arc::new(Running {
            record: watch::Sender::new(record.clone()),
            progress: Progress::default(),
            cancelled: Notify::new(),
        });
        self.jobs.running.lock().insert((hosted.name.clone(), record.id), job.clone());
        tokio::spawn(self.clone().run(hosted, job, (recipe, promotion), lease));
        Ok(record)
    }

    async fn run(
        self: Arc<Self>,
        hosted: Arc<Hosted>,
        job: Arc<Running>,
        order: (Recipe, Promotion),
        _lease: JobLease,
    ) {
        let trained = tokio::select! {
            () = job.cancelled.notified() => Err(Error::Cancelled),
            turn = self.jobs.turn.acquire() => Ok(turn),
        };
        let trained = match trained {
            Ok(_turn) => {
                let (hosted, running, lifetime) = (hosted.clone(), job.clone(), self.jobs.lifetime);
                self.jobs.on_pool(job.progress.clone(), move || train(&hosted, &running, order, lifetime)).await
            }
            Err(error) => Err(error),
        };
        let record = match trained {
            Ok(record) => record,
            Err(error) => {
                let (state, error) = if error == Error::Cancelled {
                    (JobState::Cancelled, None)
                } else {
                    (JobState::Failed, Some(error.to_string()))
                };
                let (record, hosted) = (JobRecord { state, error, ..job.record.borrow().clone() }, hosted.clone());
                let unstored = record.clone();
                tokio::task::spawn_blocking(move || hosted.dataset.update_job(record))
                    .await
                    .ok()
                    .and_then(Result::ok)
                    .unwrap_or(unstored)
            }
        };
        tracing::info!(dataset = hosted.name, model = record.model, state = ?record.state, error = record.error, "training ended");
        self.jobs.running.lock().remove(&(hosted.name.clone(), record.id));
        job.record.send_replace(record);
    }
}

fn train(
    hosted: &Hosted,
    job: &Running,
    (recipe, promotion): (Recipe, Promotion),
    lifetime: Lifetime,
) -> Result<JobRecord> {
    let started = Instant::now();
    let queued = job.record.borrow().clone();
    let record = hosted.dataset.update_job(JobRecord { state: JobState::Running, ..queued })?;
    job.record.send_replace(record.clone());
    job.progress.report("loading", 0.0)?;
    let (training, mut report) = (recipe.current_training(hosted, job.progress.part(0.0, 0.98))?, Report::default());
    let (promotes, compared) = match promotion {
        Promotion::IfNotWorse => {
            (hosted.deserves_promotion(&record.model, &recipe, &training.part(0.0, 0.5), &mut report)?, 0.5)
        }
        other => (other == Promotion::Always, 0.0),
    };
    let stored = recipe.fit(&training.part(compared, 1.0), &mut report)?;
    job.progress.report("storing", 0.98)?;
    // Loaded from its stored form, which proves that form whole before it replaces the model that serves.
    let (model, bytes) = rayon::join(|| stored.load(), || stored.to_bytes());
    let model = model?;
    if lifetime == Lifetime::Server {
        model.prepare(&hosted.dataset.snapshot()?)?;
    }
    report.figures.insert("seconds".into(), started.elapsed().as_secs_f64());
    let card = Card { recipe, task: model.task(), report, events_end: training.snapshot.history.end() }.to_json()?;
    job.progress.check()?;
    let record = hosted.dataset.complete_job(record, card, bytes?, promotes)?;
    if let Some(version) = record.version.filter(|_| lifetime == Lifetime::Server) {
        hosted.adopt(&record.model, version, model)?;
    }
    Ok(record)
}
