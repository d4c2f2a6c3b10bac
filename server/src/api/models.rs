use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kindred_feature_store::records::{DocumentKind, JobId, JobState, ModelRecord, Version};
use kindred_feature_store::{Dictionary, Error, Index, Place, Result, Snapshot};
use kindred_models::registry::{self, Entry};
use kindred_models::{Progress, Task, TrainingRows};
use kindred_proto::v1;
use kindred_proto::v1::model_service_server::ModelService;
use tonic::{Request, Response, Status};

use super::{Api, Replies, Reply, status};
use crate::host::{Card, Host, Hosted, JobView, Promotion, Recipe, body, check_name};
use crate::wire;

const LISTED_JOBS: usize = 100;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// Keeps a message of training rows within the 4 MiB that clients accept by default.
const VALUES_PER_MESSAGE: usize = 1 << 17;

fn job_message(JobView { record, stage, fraction }: JobView) -> v1::Job {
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
        stage: stage.into(),
        progress: fraction,
        error: record.error.unwrap_or_default(),
        version: record.version.map_or(0, |version| version.0),
        created: Some(wire::timestamp(record.created)),
        finished: record.finished.map(wire::timestamp),
    }
}

fn job(host: &Host, hosted: &Hosted, id: JobId) -> Result<JobView> {
    if let Some(running) = host.jobs.running(hosted, id) {
        return Ok(running.view());
    }
    let stored = hosted.dataset.jobs(id, 1)?.pop().filter(|job| job.id == id);
    stored.map(JobView::from).ok_or_else(|| Error::NotFound(format!("id: there is no job {}", id.0)))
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
    async fn job(&self, hosted: &Arc<Hosted>, id: JobId) -> Result<JobView, Status> {
        let hosted = hosted.clone();
        self.blocking(move |host| job(host, &hosted, id)).await
    }

    /// Waits until a job may have moved on. One that another process runs can only be polled.
    async fn job_changed(&self, hosted: &Hosted, id: JobId) {
        match self.host.jobs.running(hosted, id) {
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
        self.unary(request, |host, r| {
            check_name("model", &r.model)?;
            let promotion = match r.promotion() {
                v1::Promotion::Unspecified => Promotion::Always,
                v1::Promotion::IfNotWorse => Promotion::IfNotWorse,
                v1::Promotion::Never => Promotion::Never,
            };
            let hosted = host.dataset(&r.dataset)?;
            let snapshot = hosted.dataset.snapshot()?;
            let recipe = Recipe::new(r.recipe.unwrap_or_default(), &snapshot)?;
            if snapshot.history.is_empty() && recipe.algorithm()?.needs_events {
                return Err(Error::Precondition("the dataset has no events to train on: import some first".into()));
            }
            Ok(v1::TrainResponse { job: Some(job_message(host.train(hosted, r.model, recipe, promotion)?.into())) })
        })
        .await
    }

    async fn get_job(&self, request: Request<v1::GetJobRequest>) -> Reply<v1::GetJobResponse> {
        self.unary(request, |host, r| {
            Ok(v1::GetJobResponse { job: Some(job_message(job(host, &*host.dataset(&r.dataset)?, JobId(r.id))?)) })
        })
        .await
    }

    type WatchJobStream = Replies<v1::WatchJobResponse>;

    async fn watch_job(&self, request: Request<v1::WatchJobRequest>) -> Reply<Self::WatchJobStream> {
        let v1::WatchJobRequest { dataset, id } = request.into_inner();
        let (api, hosted, id) = (self.clone(), self.blocking(move |host| host.dataset(&dataset)).await?, JobId(id));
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
                let finished = view.record.state.is_finished();
                Ok(Some((v1::WatchJobResponse { job: Some(job_message(view)) }, Some(finished))))
            }
        });
        Ok(Response::new(jobs.boxed()))
    }

    async fn cancel_job(&self, request: Request<v1::CancelJobRequest>) -> Reply<v1::CancelJobResponse> {
        let v1::CancelJobRequest { dataset, id } = request.into_inner();
        let (hosted, id) = (self.blocking(move |host| host.dataset(&dataset)).await?, JobId(id));
        if let Some(running) = self.host.jobs.running(&hosted, id) {
            running.cancel();
            running.record.subscribe().wait_for(|job| job.state.is_finished()).await.ok();
        }
        match self.job(&hosted, id).await? {
            view if view.record.state.is_finished() => {
                Ok(Response::new(v1::CancelJobResponse { job: Some(job_message(view)) }))
            }
            _ => Err(Status::failed_precondition("id: another process runs this job; cancel it there")),
        }
    }

    async fn list_jobs(&self, request: Request<v1::ListJobsRequest>) -> Reply<v1::ListJobsResponse> {
        self.unary(request, |host, r| {
            let hosted = host.dataset(&r.dataset)?;
            let stored = hosted.dataset.jobs(JobId(u32::MAX), LISTED_JOBS)?.into_iter();
            let views = stored
                .map(|job| host.jobs.running(&hosted, job.id).map_or_else(|| job.into(), |running| running.view()));
            Ok(v1::ListJobsResponse { jobs: views.map(job_message).collect() })
        })
        .await
    }

    async fn list_models(&self, request: Request<v1::ListModelsRequest>) -> Reply<v1::ListModelsResponse> {
        self.unary(request, |host, r| {
            let dataset = &host.dataset(&r.dataset)?.dataset;
            let catalog = dataset.catalog()?;
            let models = dataset.models()?.into_iter().map(|record| model_message(record, &catalog));
            Ok(v1::ListModelsResponse { models: models.collect::<Result<_>>()? })
        })
        .await
    }

    async fn get_model(&self, request: Request<v1::GetModelRequest>) -> Reply<v1::GetModelResponse> {
        self.unary(request, |host, r| {
            let hosted = host.dataset(&r.dataset)?;
            Ok(v1::GetModelResponse {
                model: Some(model_message(hosted.model_record(&r.model, r.version)?, &*hosted.dataset.catalog()?)?),
            })
        })
        .await
    }

    async fn delete_model(&self, request: Request<v1::DeleteModelRequest>) -> Reply<v1::DeleteModelResponse> {
        self.unary(request, |host, r| {
            Ok(v1::DeleteModelResponse { versions: host.dataset(&r.dataset)?.dataset.delete_model(r.model)? as u32 })
        })
        .await
    }

    async fn promote_model(&self, request: Request<v1::PromoteModelRequest>) -> Reply<v1::PromoteModelResponse> {
        self.unary(request, |host, r| {
            let version = host.dataset(&r.dataset)?.promote(&r.model, (r.version > 0).then_some(Version(r.version)))?;
            Ok(v1::PromoteModelResponse { version: version.0 })
        })
        .await
    }

    async fn prune_model(&self, request: Request<v1::PruneModelRequest>) -> Reply<v1::PruneModelResponse> {
        self.unary(request, |host, r| {
            let deleted = host.dataset(&r.dataset)?.prune(&r.model, r.keep.unwrap_or(3) as usize)?;
            Ok(v1::PruneModelResponse { deleted: deleted.into_iter().map(|version| version.0).collect() })
        })
        .await
    }

    async fn set_schedule(&self, request: Request<v1::SetScheduleRequest>) -> Reply<v1::SetScheduleResponse> {
        self.unary(request, |host, r| {
            let (hosted, schedule) = (host.dataset(&r.dataset)?, r.schedule.unwrap_or_default());
            let ends = schedule.every.is_empty();
            if !ends {
                schedule.every.parse::<kindred_feature_store::Duration>().at("every")?;
                hosted.model_record(&schedule.model, 0)?;
            }
            hosted.dataset.set_document(DocumentKind::Schedule, schedule.model.clone(), move |_| {
                if ends { Ok(None) } else { body(&schedule) }
            })?;
            Ok(v1::SetScheduleResponse {})
        })
        .await
    }

    async fn list_schedules(&self, request: Request<v1::ListSchedulesRequest>) -> Reply<v1::ListSchedulesResponse> {
        self.unary(request, |host, r| {
            Ok(v1::ListSchedulesResponse {
                schedules: super::placements::configured(host, &r.dataset)?.1.schedules.values().cloned().collect(),
            })
        })
        .await
    }

    async fn list_algorithms(&self, _: Request<v1::ListAlgorithmsRequest>) -> Reply<v1::ListAlgorithmsResponse> {
        Ok(Response::new(v1::ListAlgorithmsResponse {
            algorithms: registry::ALGORITHMS.iter().map(algorithm_message).collect(),
        }))
    }

    type ExportTrainingRowsStream = Replies<v1::ExportTrainingRowsResponse>;

    async fn export_training_rows(
        &self,
        request: Request<v1::ExportTrainingRowsRequest>,
    ) -> Reply<Self::ExportTrainingRowsStream> {
        let found = self.blocking(|host| {
            let r = request.into_inner();
            let hosted = host.dataset(&r.dataset)?;
            let snapshot = hosted.dataset.snapshot()?;
            let recipe = match wire::given(&r.model) {
                Some(name) => Card::of(&hosted.model_record(name, 0)?)?.recipe,
                None => Recipe::new(r.recipe.unwrap_or_default(), &snapshot)?,
            };
            Ok((recipe, hosted))
        });
        let ((recipe, hosted), progress) = (found.await?, Progress::default());
        let messages = self.host.jobs.in_turn(progress.clone(), move || {
            let training = recipe.current_training(&hosted, progress)?;
            Ok(row_messages(recipe.algorithm()?.training_rows(&recipe.settings, &training)?, training.snapshot))
        });
        Ok(Response::new(futures::stream::iter(messages.await.map_err(status)?.map(Ok)).boxed()))
    }
}
