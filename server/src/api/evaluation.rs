//! Turning a request into a study, and its findings into a reply.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::filter::Filter;
use kindred_feature_store::{Error, Place, Query, Result, Snapshot};
use kindred_models::evaluation::{Contender, Control, MinCounts, Propensity, Split, Study, Threshold, Truth};
use kindred_models::{Model, Progress, Task, Training, registry};
use kindred_proto::v1::evaluate_request::Relevance;
use kindred_proto::v1::evaluation_service_server::EvaluationService;
use kindred_proto::v1::{self, EvaluateRequest, EvaluateResponse};
use tonic::{Request, Response};

use super::{Api, Reply, status};
use crate::host::{Access, Card, Hosted, Recipe, Served};
use crate::limits::list_length;
use crate::messages::from_fields;
use crate::pipeline;
use crate::{reports, wire};

const DEFAULT_CLIP: f64 = 100.0;

wire::enum_pair!(split, _split_message, Split, Split: Time, UserTime, LastItem, LastGroup, Random, Users, Items);

/// A recipe, with its stored model if that is to answer.
struct Entrant {
    name: String,
    recipe: Recipe,
    served: Option<Arc<Served>>,
}

impl Entrant {
    fn check_trainable(&self) -> Result<()> {
        self.recipe.check_trainable().map_err(|why| {
            Error::Precondition(format!(
                "model {:?} cannot be judged on a split or under stress: {why}. Judge it as it is, on queries and \
                 truth that it has not seen (--queries, --truth)",
                self.name
            ))
        })
    }
}

struct Entrants<'a> {
    hosted: &'a Hosted,
    snapshot: &'a Arc<Snapshot>,
    loads: bool,
}

impl Entrants<'_> {
    fn stored(&self, label: &str, name: &str, version: u32) -> Result<Entrant> {
        let record = self.hosted.model_record(name, version)?;
        let served = self.loads.then(|| self.hosted.model(self.snapshot, name, record.version.0)).transpose()?;
        Ok(Entrant { name: label.into(), recipe: Card::of(&record)?.recipe, served })
    }

    fn unstored(&self, recipe: v1::Recipe) -> Result<Entrant> {
        let recipe = Recipe::new(recipe, self.snapshot)?;
        Ok(Entrant { name: recipe.algorithm()?.name.into(), recipe, served: None })
    }

    fn subject(&self, request: &EvaluateRequest) -> Result<Entrant> {
        match (wire::given(&request.model), &request.recipe, &self.snapshot.serving.keys().collect_vec()[..]) {
            (Some(name), ..) | (None, None, &[name]) => self.stored(name, name, request.version),
            (None, Some(_), _) | (None, None, []) => self.unstored(request.recipe.clone().unwrap_or_default()),
            (None, None, names) => Err(Error::invalid("model", format!("name one of {}", names.iter().join(", ")))),
        }
    }

    /// An algorithm gets the subject's target and event filter.
    fn rival(&self, label: &str, subject: &Recipe) -> Result<Entrant> {
        match label.split_once('@') {
            Some((name, version)) => self.stored(label, name, version.parse().at("against")?),
            None if !self.snapshot.serving.contains_key(label) && registry::find(label).is_ok() => {
                self.unstored(v1::Recipe {
                    algorithm: label.into(),
                    settings: Default::default(),
                    tune: String::new(),
                    ..subject.message()
                })
            }
            None => self.stored(label, label, 0),
        }
    }
}

fn check(request: &EvaluateRequest) -> Result<()> {
    let is_given = !request.cases.is_empty();
    let is_finite = |(Relevance::Threshold(value) | Relevance::RelativeThreshold(value)): Relevance| value.is_finite();
    let faults = [
        (
            "test_share",
            request.test_share.is_some_and(|share| !(share > 0.0 && share < 1.0)),
            "must be between 0 and 1",
        ),
        ("clip", request.clip.is_some_and(|clip| clip.is_nan() || clip < 1.0), "must be at least 1"),
        ("threshold", !request.relevance.is_none_or(is_finite), "must be a finite number"),
        ("weights", !request.weights.values().all(|weight| (0.0..=1e9).contains(weight)), "must be from 0 to 1e9"),
        ("against", request.against.len() > 10, "has more than 10 entries"),
        ("further_k", request.further_k.len() > 20, "has more than 20 entries"),
        ("slices", request.slices.len() > 100, "has more than 100 entries"),
        (
            "cases",
            is_given && (!request.splits.is_empty() || request.min_user_events.max(request.min_item_events) > 0),
            "cannot go with splits or minimum counts",
        ),
    ];
    faults
        .into_iter()
        .find(|(_, is_wrong, _)| *is_wrong)
        .map_or(Ok(()), |(place, _, cause)| Err(Error::invalid(place, cause)))
}

fn min_counts(user: u32, item: u32) -> MinCounts {
    MinCounts { user: user as usize, item: item as usize }
}

fn evaluate(access: &Access, mut request: EvaluateRequest, progress: Progress) -> Result<EvaluateResponse> {
    check(&request)?;
    let hosted = access.dataset(&request.dataset)?;
    let (snapshot, cases) = (hosted.dataset.snapshot()?, std::mem::take(&mut request.cases));
    let finder = Entrants { hosted: &hosted, snapshot: &snapshot, loads: !cases.is_empty() };
    let mut entrants = vec![finder.subject(&request)?];
    for label in &request.against {
        entrants.push(finder.rival(label, &entrants[0].recipe)?);
    }
    // A split trains every entrant again, and the stresses the first.
    let refitted = if cases.is_empty() { entrants.len() } else { request.robustness.into() };
    entrants[..refitted].iter().try_for_each(Entrant::check_trainable)?;
    let replies = &hosted.latest_replies()?;
    let whole = entrants[0].recipe.training(snapshot.clone(), replies, progress)?;
    let task = entrants[0].recipe.algorithm()?.task(&whole)?;
    if request.blind_sheet && task == Task::Value {
        return Err(Error::invalid("blind_sheet", "needs models that rank"));
    }
    let fits = entrants
        .iter()
        .map(|entrant| move |view, progress| -> Result<Model> { entrant.recipe.ready(view, replies, progress) })
        .collect_vec();
    let contenders = entrants.iter().zip(&fits).map(|(entrant, fit)| Contender {
        name: entrant.name.clone(),
        fit,
        stored: entrant.served.as_ref().map(|served| &served.model),
    });

    let (truth, among) = if cases.is_empty() {
        let bind = |text| Filter::parse(text)?.for_items(&snapshot, &Query::default(), None, &|_| false);
        let filter = wire::given(&*request.filter).map(bind).transpose().at("filter")?;
        if let Some((name, _)) = filter.iter().flat_map(|filter| &filter.parameters).next() {
            return Err(Error::invalid(
                "filter",
                format!("a split has one filter for all queries, so it cannot read {name}"),
            ));
        }
        (
            Truth::Splits(request.splits().filter_map(split).unique().collect(), request.test_share),
            filter.map(|filter| hosted.filters.passing(&filter)),
        )
    } else {
        (Truth::Given(pipeline::cases(&hosted, &snapshot, task, cases, &request.filter)?), None)
    };
    let weighted = request
        .weights
        .keys()
        .filter_map(|key| Some(key.split_once('=')?.0))
        .filter(|dimension| dimension.contains('.'));
    let study = Study {
        whole,
        task,
        contenders: contenders.collect(),
        k: list_length(request.k)?,
        further_k: request.further_k.iter().map(|&k| list_length(k)).try_collect()?,
        allow_seen: request.allow_seen,
        among,
        threshold: request.relevance.map(|relevance| match relevance {
            Relevance::Threshold(least) => Threshold::Fixed(least),
            Relevance::RelativeThreshold(above) => Threshold::Relative(above),
        }),
        propensity: wire::given(&*request.propensity)
            .map(|name| if name == "popularity" { Propensity::Popularity } else { Propensity::Column(name.into()) }),
        clip: request.clip.unwrap_or(DEFAULT_CLIP),
        min_counts: min_counts(request.min_user_events, request.min_item_events),
        slices: request.slices.iter().map(String::as_str).chain(weighted).unique().map(String::from).collect(),
        weights: request.weights.clone(),
        robustness: request.robustness,
        control: match &*request.control {
            "" => Control::IfNeeded,
            "generated" => Control::Generated,
            name => Control::Dataset(name.into(), access.dataset(name)?.dataset.snapshot()?),
        },
        seed: request.seed.into(),
    };
    let found = study.run(truth)?;
    let mut reply: EvaluateResponse = from_fields(&found)?;
    reply.metrics = found.results[0].metrics.clone();
    if request.html {
        reply.html = reports::evaluation_page(&reply);
    }
    if request.blind_sheet {
        reply.blind_sheet = reports::blind_sheet(&found.samples, [0, 1].map(|n| &*found.results[n].name), study.seed);
    }
    Ok(reply)
}

#[tonic::async_trait]
impl EvaluationService for Api {
    async fn evaluate(&self, request: Request<EvaluateRequest>) -> Reply<EvaluateResponse> {
        let ((Api { access, .. }, request), progress) = (self.open(request), Progress::default());
        let evaluated = self.host().workers.in_turn(progress.clone(), move || evaluate(&access, request, progress));
        evaluated.await.map(Response::new).map_err(status)
    }

    async fn check_data(&self, request: Request<v1::CheckDataRequest>) -> Reply<v1::CheckDataResponse> {
        self.unary(request, |access, r| {
            let filter = wire::given(&*r.event_filter).map(Filter::parse).transpose().at("event_filter")?;
            let whole =
                Training::new(access.dataset(&r.dataset)?.dataset.snapshot()?, None, filter, Progress::default())?;
            let (data, _) =
                min_counts(r.min_user_events, r.min_item_events).check(&whole, registry::DEFAULT.task(&whole)?)?;
            Ok(v1::CheckDataResponse {
                data: Some(from_fields(&data)?),
                diagnosis: data.diagnosis(),
                ..pipeline::health(&whole.snapshot)
            })
        })
        .await
    }
}
