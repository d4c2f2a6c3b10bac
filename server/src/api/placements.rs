use std::sync::Arc;

use kindred_feature_store::records::{DocumentKind, ReplySelector};
use kindred_feature_store::{Error, Result, Time};
use kindred_models::{Progress, Training, worth};
use kindred_proto::v1;
use kindred_proto::v1::placement_service_server::PlacementService;
use tonic::Request;

use super::entities::Page;
use super::{Api, Reply};
use crate::host::{Access, Configuration, Hosted, body};
use crate::{placements, wire};

pub(super) fn configured(access: &Access, dataset: &str) -> Result<(Arc<Hosted>, Arc<Configuration>)> {
    let hosted = access.dataset(dataset)?;
    let configuration = hosted.configuration(&*hosted.dataset.catalog()?)?;
    Ok((hosted, configuration))
}

#[tonic::async_trait]
impl PlacementService for Api {
    async fn set_placement(&self, request: Request<v1::SetPlacementRequest>) -> Reply<v1::SetPlacementResponse> {
        self.unary(request, |access, r| {
            let (hosted, placement) = (access.dataset(&r.dataset)?, Arc::new(r.placement.unwrap_or_default()));
            placements::check_placement(&hosted, &hosted.dataset.snapshot()?, &placement)?;
            hosted.dataset.set_document(DocumentKind::Placement, placement.name.clone(), move |_| body(&*placement))?;
            Ok(v1::SetPlacementResponse {})
        })
        .await
    }

    async fn list_placements(&self, request: Request<v1::ListPlacementsRequest>) -> Reply<v1::ListPlacementsResponse> {
        self.unary(request, |access, r| {
            Ok(v1::ListPlacementsResponse {
                placements: configured(access, &r.dataset)?.1.placements.values().map(|one| (**one).clone()).collect(),
            })
        })
        .await
    }

    async fn delete_placement(
        &self,
        request: Request<v1::DeletePlacementRequest>,
    ) -> Reply<v1::DeletePlacementResponse> {
        self.unary(request, |access, r| {
            access.dataset(&r.dataset)?.dataset.set_document(
                DocumentKind::Placement,
                r.name.clone(),
                move |snapshot| {
                    let uses = |one: &&Arc<v1::Experiment>| {
                        one.stopped.is_none() && (one.placement == r.name || one.challengers.contains(&r.name))
                    };
                    match Configuration::of(snapshot)?.experiments.values().find(uses) {
                        Some(experiment) => {
                            Err(Error::Precondition(format!("name: stop experiment {:?} first", experiment.name)))
                        }
                        None => Ok(None),
                    }
                },
            )?;
            Ok(v1::DeletePlacementResponse {})
        })
        .await
    }

    async fn list_impressions(
        &self,
        request: Request<v1::ListImpressionsRequest>,
    ) -> Reply<v1::ListImpressionsResponse> {
        self.unary(request, |access, r| {
            let (hosted, page) = (access.dataset(&r.dataset)?, Page::new(r.page_size, &r.page_token)?);
            hosted.flush_log()?;
            let (replies, catalog) = (
                hosted.dataset.replies(&ReplySelector::default(), page.from as u64, page.size)?,
                hosted.dataset.catalog()?,
            );
            let impressions = replies.iter().flat_map(|(_, reply)| {
                reply.items.iter().map(|shown| v1::Impression {
                    request_id: reply.id.clone(),
                    time: Some(wire::timestamp(reply.time)),
                    user: reply.user.clone().unwrap_or_default(),
                    placement: reply.placement.clone(),
                    experiment: reply.experiment.clone().unwrap_or_default(),
                    model: reply.model.clone(),
                    version: reply.version.0,
                    item: catalog.items.ids.name(shown.item()).into(),
                    position: shown.position,
                    propensity: shown.propensity,
                })
            });
            let next_page_token = replies.get(page.size - 1).map(|(row, _)| row.to_string()).unwrap_or_default();
            Ok(v1::ListImpressionsResponse { impressions: impressions.collect(), next_page_token })
        })
        .await
    }

    async fn suggest_values(&self, request: Request<v1::SuggestValuesRequest>) -> Reply<v1::SuggestValuesResponse> {
        self.unary(request, |access, r| {
            let training =
                Training::new(access.dataset(&r.dataset)?.dataset.snapshot()?, None, None, Progress::default())?;
            let (values, users) = worth::suggest(&training, &r.kpi)?;
            Ok(v1::SuggestValuesResponse {
                values: values.into_iter().map(|(name, value)| (name, wire::interval(value))).collect(),
                users: users as u32,
            })
        })
        .await
    }

    async fn start_experiment(
        &self,
        request: Request<v1::StartExperimentRequest>,
    ) -> Reply<v1::StartExperimentResponse> {
        self.unary(request, |access, r| {
            let experiment = v1::Experiment {
                started: Some(wire::timestamp(Time::now())),
                stopped: None,
                ..r.experiment.unwrap_or_default()
            };
            access.dataset(&r.dataset)?.dataset.set_document(
                DocumentKind::Experiment,
                experiment.name.clone(),
                move |snapshot| {
                    placements::check_experiment(&experiment, &Configuration::of(snapshot)?)?;
                    body(&experiment)
                },
            )?;
            Ok(v1::StartExperimentResponse {})
        })
        .await
    }

    async fn stop_experiment(&self, request: Request<v1::StopExperimentRequest>) -> Reply<v1::StopExperimentResponse> {
        self.unary(request, |access, r| {
            access.dataset(&r.dataset)?.dataset.set_document(
                DocumentKind::Experiment,
                r.name.clone(),
                move |snapshot| {
                    let mut experiment = (**Configuration::of(snapshot)?.experiment(&r.name)?).clone();
                    experiment.stopped.get_or_insert(wire::timestamp(Time::now()));
                    body(&experiment)
                },
            )?;
            Ok(v1::StopExperimentResponse {})
        })
        .await
    }

    async fn list_experiments(
        &self,
        request: Request<v1::ListExperimentsRequest>,
    ) -> Reply<v1::ListExperimentsResponse> {
        self.unary(request, |access, r| {
            Ok(v1::ListExperimentsResponse {
                experiments: configured(access, &r.dataset)?
                    .1
                    .experiments
                    .values()
                    .map(|one| (**one).clone())
                    .collect(),
            })
        })
        .await
    }

    async fn get_experiment(&self, request: Request<v1::GetExperimentRequest>) -> Reply<v1::GetExperimentResponse> {
        self.unary(request, |access, r| {
            let (hosted, configuration) = configured(access, &r.dataset)?;
            placements::results(&hosted, configuration.experiment(&r.name)?)
        })
        .await
    }
}
