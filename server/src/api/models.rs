use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kindred_feature_store::records::{DocumentKind, JobId, JobRecord, JobState, ModelRecord, Version};
use kindred_feature_store::{Dictionary, Error, Index, Place, Result, Snapshot};
use kindred_models::registry::{self, Entry};
use kindred_models::{GivenFactors, Progress, Task, TrainingRows};
use kindred_proto::v1;
use kindred_proto::v1::model_service_server::ModelService;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Replies, Reply, status};
use crate::host::{Access, Card, Hosted, Order, Promotion, Recipe, body, check_name};
use crate::wire;

const LISTED_JOBS: usize = 100;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// Keeps a message of training rows within the 4 MiB that clients accept by default.
const VALUES_PER_MESSAGE: usize = 1 << 17;

fn job_message(record: JobRecord) -> v1::Job {
    let state = match record.state {
        JobState::Queued => v1::JobState::Queued,
        JobState::Running => v1::JobState::Running,
        JobState::Succeeded => v1::JobState::Succeeded,
        JobState::Failed => v1::JobState::Failed,
        JobState::Cancelled => v1::JobState::Cancelled,
    };
    v1::Job {
        id: record.id.0,
        model: record.model,
        state: state.into(),
        stage: if record.finished.is_some() { String::new() } else { record.stage },
        progress: record.progress as f32,
        error: record.error.unwrap_or_default(),
        version: record.version.map_or(0, |version| version.0),
        created: Some(wire::timestamp(record.created)),
        finished: record.finished.map(wire::timestamp),
    }
}

fn job(access: &Access, hosted: &Hosted, id: JobId) -> Result<JobRecord> {
    let stored = hosted.dataset.jobs(id, 1)?.pop().filter(|job| job.id == id);
    let job = freshest(access, hosted, stored.ok_or_else(|| Error::NotFound(format!("id: there is no job {}", id.0)))?);
    // Whoever hears of a new version may ask for it at once, even if another server made it.
    job.version.map_or(Ok(()), |_| hosted.dataset.catch_up()).map(|()| job)
}

/// This process knows its own jobs' progress sooner than the store does, and reports success once the model is loaded.
fn freshest(access: &Access, hosted: &Hosted, stored: JobRecord) -> JobRecord {
    let is_own = stored.finished.is_none() || stored.state == JobState::Succeeded;
    access.host.jobs.running(hosted, stored.id).filter(|_| is_own).map_or(stored, |running| running.view())
}

fn model_message(record: ModelRecord, catalog: &Snapshot) -> Result<v1::Model> {
    let Card { recipe, task, report, .. } = Card::of(&record)?;
    Ok(v1::Model {
        serving: catalog.serving.get(&record.name) == Some(&record.version),
        name: record.name,
        version: record.version.0,
        task: if task == Task::Ranking { v1::Task::Ranking } else { v1::Task::Value }.into(),
        recipe: Some(recipe.message()),
        created: Some(wire::timestamp(record.created)),
        figures: report.figures,
        notes: report.notes,
        importance: report.importance.into_iter().map(|(feature, share)| v1::Importance { feature, share }).collect(),
    })
}

fn algorithm_message(entry: &Entry) -> v1::Algorithm {
    let settings = entry.settings().into_iter().map(|s| v1::Setting {
        default: Some(wire::json_message(&s.default)),
        key: s.key,
        help: s.help,
    });
    let capabilities = entry.capabilities.names().map(String::from).collect();
    v1::Algorithm { name: entry.name.into(), summary: entry.summary.into(), capabilities, settings: settings.collect() }
}

fn row_messages(rows: TrainingRows, snapshot: Arc<Snapshot>) -> impl Iterator<Item = v1::ExportTrainingRowsResponse> {
    fn id<I: Index>(ids: &Dictionary<I>, index: Option<I>) -> String {
        index.map(|index| ids.name(index).into()).unwrap_or_default()
    }
    let (width, count) = (rows.features.len(), rows.origins.len());
    let step = VALUES_PER_MESSAGE.div_ceil(width + 32);
    (0..count.max(1)).step_by(step).map(move |first| {
        let row = |n: usize| {
            let origin = &rows.origins[n];
            v1::TrainingRow {
                request: origin.request as u32,
                user: id(&snapshot.users.ids, origin.user),
                item: id(&snapshot.items.ids, origin.item),
                group: id(&snapshot.groups, origin.group),
                time: origin.time.map(wire::timestamp),
                as_of: snapshot.history.is_timed().then(|| wire::timestamp(origin.cut)),
                altered: origin.altered,
                label: origin.label,
                values: rows.values[n * width..][..width].to_vec(),
            }
        };
        let features = if first == 0 { rows.features.clone() } else { Vec::new() };
        v1::ExportTrainingRowsResponse { features, rows: (first..count.min(first + step)).map(row).collect() }
    })
}

impl Api {
    async fn job(&self, hosted: &Arc<Hosted>, id: JobId) -> Result<JobRecord, Status> {
        let hosted = hosted.clone();
        self.blocking(move |access| job(access, &hosted, id)).await
    }

    /// Waits until a job may have moved on. One that another process runs can only be polled.
    async fn job_changed(&self, hosted: &Hosted, id: JobId) {
        match self.host().jobs.running(hosted, id) {
            Some(running) => {
                _ = tokio::time::timeout(
                    PROGRESS_INTERVAL,
                    running.record.subscribe().wait_for(|job| job.state.is_finished()),
                )
                .await
            }
            None => tokio::time::sleep(PROGRESS_INTERVAL).await,
        }
    }
}

#[tonic::async_trait]
impl ModelService for Api {
    async fn train(&self, request: Request<v1::TrainRequest>) -> Reply<v1::TrainResponse> {
        self.unary(request, |access, r| {
            check_name("model", &r.model)?;
            let promotion = match r.promotion() {
                v1::Promotion::Unspecified => Promotion::Always,
                v1::Promotion::IfNotWorse => Promotion::IfNotWorse,
                v1::Promotion::Never => Promotion::Never,
            };
            let hosted = access.dataset(&r.dataset)?;
            let snapshot = hosted.dataset.snapshot()?;
            let recipe = Recipe::new(r.recipe.unwrap_or_default(), &snapshot)?;
            if snapshot.history.is_empty() && recipe.algorithm()?.needs_events {
                return Err(Error::Precondition("the dataset has no events to train on: import some first".into()));
            }
            let job = access.host.train(hosted, r.model, Order { recipe, promotion, factors: None }, None)?;
            Ok(v1::TrainResponse { job: job.map(job_message) })
        })
        .await
    }

    async fn import_factors(
        &self,
        request: Request<Streaming<v1::ImportFactorsRequest>>,
    ) -> Reply<v1::ImportFactorsResponse> {
        let ((api, mut messages), mut factors) = (self.open(request), GivenFactors::default());
        let mut next = messages.message().await?;
        let v1::ImportFactorsRequest { dataset, model, settings, .. } = next.clone().unwrap_or_default();
        check_name("model", &model).map_err(status)?;
        let hosted = api.blocking(move |access| access.dataset(&dataset)).await?;
        while let Some(message) = next {
            factors.users.extend(message.users.into_iter().map(|vector| (vector.id, vector.values)));
            factors.items.extend(message.items.into_iter().map(|vector| (vector.id, vector.values)));
            next = messages.message().await?;
        }
        let job = api.blocking(move |access| {
            let recipe = v1::Recipe { algorithm: GivenFactors::ALGORITHM.into(), settings, ..Default::default() };
            let mut recipe = Recipe::new(recipe, &*hosted.dataset.catalog()?)?;
            recipe.is_imported = true;
            access.host.train(
                hosted,
                model,
                Order { recipe, promotion: Promotion::Always, factors: Some(factors) },
                None,
            )
        });
        Ok(Response::new(v1::ImportFactorsResponse { job: job.await?.map(job_message) }))
    }

    async fn get_job(&self, request: Request<v1::GetJobRequest>) -> Reply<v1::GetJobResponse> {
        self.unary(request, |access, r| {
            Ok(v1::GetJobResponse { job: Some(job_message(job(access, &*access.dataset(&r.dataset)?, JobId(r.id))?)) })
        })
        .await
    }

    type WatchJobStream = Replies<v1::WatchJobResponse>;

    async fn watch_job(&self, request: Request<v1::WatchJobRequest>) -> Reply<Self::WatchJobStream> {
        let (api, v1::WatchJobRequest { dataset, id }) = self.open(request);
        let (hosted, id) = (api.blocking(move |access| access.dataset(&dataset)).await?, JobId(id));
        // The state is whether the last job that was sent had finished.
        let jobs = futures::stream::try_unfold(None, move |finished: Option<bool>| {
            let (api, hosted) = (api.clone(), hosted.clone());
            async move {
                match finished {
                    Some(true) => return Ok(None),
                    Some(false) => api.job_changed(&hosted, id).await,
                    None => {}
                }
                let view = api.job(&hosted, id).await?;
                let finished = view.state.is_finished();
                Ok(Some((v1::WatchJobResponse { job: Some(job_message(view)) }, Some(finished))))
            }
        });
        Ok(Response::new(jobs.boxed()))
    }

    async fn cancel_job(&self, request: Request<v1::CancelJobRequest>) -> Reply<v1::CancelJobResponse> {
        self.unary(request, |access, r| {
            let (hosted, id) = (access.dataset(&r.dataset)?, JobId(r.id));
            hosted.dataset.cancel_job(id)?;
            access.host.jobs.running(&hosted, id).inspect(|running| running.cancel());
            Ok(v1::CancelJobResponse { job: Some(job_message(job(access, &hosted, id)?)) })
        })
        .await
    }

    async fn list_jobs(&self, request: Request<v1::ListJobsRequest>) -> Reply<v1::ListJobsResponse> {
        self.unary(request, |access, r| {
            let hosted = access.dataset(&r.dataset)?;
            let stored = hosted.dataset.jobs(JobId(u32::MAX), LISTED_JOBS)?.into_iter();
            Ok(v1::ListJobsResponse { jobs: stored.map(|job| job_message(freshest(access, &hosted, job))).collect() })
        })
        .await
    }

    async fn list_models(&self, request: Request<v1::ListModelsRequest>) -> Reply<v1::ListModelsResponse> {
        self.unary(request, |access, r| {
            let dataset = &access.dataset(&r.dataset)?.dataset;
            let catalog = dataset.catalog()?;
            let models = dataset.models()?.into_iter().map(|record| model_message(record, &catalog));
            Ok(v1::ListModelsResponse { models: models.collect::<Result<_>>()? })
        })
        .await
    }

    async fn get_model(&self, request: Request<v1::GetModelRequest>) -> Reply<v1::GetModelResponse> {
        self.unary(request, |access, r| {
            let hosted = access.dataset(&r.dataset)?;
            Ok(v1::GetModelResponse {
                model: Some(model_message(hosted.model_record(&r.model, r.version)?, &*hosted.dataset.catalog()?)?),
            })
        })
        .await
    }

    async fn delete_model(&self, request: Request<v1::DeleteModelRequest>) -> Reply<v1::DeleteModelResponse> {
        self.unary(request, |access, r| {
            Ok(v1::DeleteModelResponse { versions: access.dataset(&r.dataset)?.dataset.delete_model(r.model)? as u32 })
        })
        .await
    }

    async fn promote_model(&self, request: Request<v1::PromoteModelRequest>) -> Reply<v1::PromoteModelResponse> {
        self.unary(request, |access, r| {
            let version =
                access.dataset(&r.dataset)?.promote(&r.model, (r.version > 0).then_some(Version(r.version)))?;
            Ok(v1::PromoteModelResponse { version: version.0 })
        })
        .await
    }

    async fn prune_model(&self, request: Request<v1::PruneModelRequest>) -> Reply<v1::PruneModelResponse> {
        self.unary(request, |access, r| {
            let deleted = access.dataset(&r.dataset)?.prune(&r.model, r.keep.unwrap_or(3) as usize)?;
            Ok(v1::PruneModelResponse { deleted: deleted.into_iter().map(|version| version.0).collect() })
        })
        .await
    }

    async fn set_schedule(&self, request: Request<v1::SetScheduleRequest>) -> Reply<v1::SetScheduleResponse> {
        self.unary(request, |access, r| {
            let (hosted, schedule) = (access.dataset(&r.dataset)?, r.schedule.unwrap_or_default());
            let ends = schedule.every.is_empty();
            if !ends {
                schedule.every.parse::<kindred_feature_store::Duration>().at("every")?;
                let serving = Card::of(&hosted.model_record(&schedule.model, 0)?)?;
                let unfit =
                    |why| Error::Precondition(format!("model: {:?} can have no schedule: {why}", schedule.model));
                serving.recipe.check_trainable().map_err(unfit)?;
            }
            hosted.dataset.set_document(DocumentKind::Schedule, schedule.model.clone(), move |_| {
                if ends { Ok(None) } else { body(&schedule) }
            })?;
            Ok(v1::SetScheduleResponse {})
        })
        .await
    }

    async fn list_schedules(&self, request: Request<v1::ListSchedulesRequest>) -> Reply<v1::ListSchedulesResponse> {
        self.unary(request, |access, r| {
            Ok(v1::ListSchedulesResponse {
                schedules: super::placements::configured(access, &r.dataset)?.1.schedules.values().cloned().collect(),
            })
        })
        .await
    }

    async fn list_algorithms(&self, _: Request<v1::ListAlgorithmsRequest>) -> Reply<v1::ListAlgorithmsResponse> {
        Ok(Response::new(v1::ListAlgorithmsResponse { algorithms: registry::all().map(algorithm_message).collect() }))
    }

    type ExportTrainingRowsStream = Replies<v1::ExportTrainingRowsResponse>;

    async fn export_training_rows(
        &self,
        request: Request<v1::ExportTrainingRowsRequest>,
    ) -> Reply<Self::ExportTrainingRowsStream> {
        let (api, r) = self.open(request);
        let found = api.blocking(move |access| {
            let hosted = access.dataset(&r.dataset)?;
            let snapshot = hosted.dataset.snapshot()?;
            let recipe = match wire::given(&r.model) {
                Some(name) => Card::of(&hosted.model_record(name, 0)?)?.recipe,
                None => Recipe::new(r.recipe.unwrap_or_default(), &snapshot)?,
            };
            Ok((recipe, hosted))
        });
        let ((recipe, hosted), progress) = (found.await?, Progress::default());
        let messages = self.host().workers.in_turn(progress.clone(), move || {
            let training = recipe.current_training(&hosted, progress)?;
            Ok(row_messages(recipe.algorithm()?.training_rows(&recipe.settings, &training)?, training.snapshot))
        });
        Ok(Response::new(futures::stream::iter(messages.await.map_err(status)?.map(Ok)).boxed()))
    }
}
