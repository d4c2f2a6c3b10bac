//! `train`, `rows`, and the lists of models, jobs and algorithms.

use anyhow::{anyhow, bail};
use clap::{Args, ValueEnum};
use itertools::Itertools;
use kindred_proto::v1::{self, JobState};
use serde_json::Value as Json;

use super::arguments::pair;
use super::{Client, output};
use crate::wire;

const FEATURES_SHOWN: usize = 8;

#[derive(Args)]
pub struct Recipe {
    /// One of the algorithms [default: auto]
    #[arg(long)]
    pub algorithm: Option<String>,
    /// A setting of the algorithm; `kindred algorithms` lists them
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    /// What to predict or rank by: value, weight or a column of events
    #[arg(long)]
    pub target: Option<String>,
    /// The events that the model sees, such as "type = 'price'"
    #[arg(long, value_name = "EXPRESSION")]
    pub event_filter: Option<String>,
    /// Try other values for the settings that are not set, for up to this long
    #[arg(long, value_name = "TIME", num_args = 0..=1, default_missing_value = "2m")]
    pub tune: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Promote {
    Always,
    IfNotWorse,
    Never,
}

impl From<Promote> for v1::Promotion {
    fn from(promote: Promote) -> Self {
        match promote {
            Promote::Always => Self::Unspecified,
            Promote::IfNotWorse => Self::IfNotWorse,
            Promote::Never => Self::Never,
        }
    }
}

impl From<Recipe> for v1::Recipe {
    fn from(recipe: Recipe) -> Self {
        // `3` is a number and `["a"]` a list; anything that is not JSON is text.
        let value = |text: String| wire::json_message(&serde_json::from_str(&text).unwrap_or(Json::String(text)));
        Self {
            algorithm: recipe.algorithm.unwrap_or_default(),
            settings: recipe.set.into_iter().map(|(key, text)| (key, value(text))).collect(),
            target: recipe.target.unwrap_or_default(),
            event_filter: recipe.event_filter.unwrap_or_default(),
            tune: recipe.tune.unwrap_or_default(),
        }
    }
}

pub async fn train(
    client: &Client,
    name: String,
    recipe: v1::Recipe,
    promotion: v1::Promotion,
) -> anyhow::Result<v1::Model> {
    let request = v1::TrainRequest {
        dataset: client.dataset.clone(),
        model: name.clone(),
        recipe: Some(recipe),
        promotion: promotion.into(),
    };
    finish(client, name, client.models().train(request).await?.into_inner().job.unwrap_or_default()).await
}

/// Waits for the job, and cancels it on Ctrl-C.
pub async fn finish(client: &Client, name: String, mut job: v1::Job) -> anyhow::Result<v1::Model> {
    let (mut models, dataset, bar) = (client.models(), || client.dataset.clone(), output::bar(&name));
    let mut updates = models.watch_job(v1::WatchJobRequest { dataset: dataset(), id: job.id }).await?.into_inner();
    let mut interrupted = std::pin::pin!(tokio::signal::ctrl_c());
    while matches!(job.state(), JobState::Queued | JobState::Running) {
        bar.set_position((job.progress * 1_000.0) as u64);
        bar.set_message(job.stage.clone());
        let update = tokio::select! {
            update = updates.message() => update?.and_then(|update| update.job),
            _ = &mut interrupted => models.cancel_job(v1::CancelJobRequest { dataset: dataset(), id: job.id }).await?.into_inner().job,
        };
        job = update.ok_or_else(|| anyhow!("the server stopped reporting on job {}", job.id))?;
    }
    match job.state() {
        JobState::Succeeded => model(client, name, job.version).await,
        JobState::Cancelled => bail!("training was cancelled"),
        _ => bail!("training failed: {}", job.error),
    }
}

pub async fn model(client: &Client, model: String, version: u32) -> anyhow::Result<v1::Model> {
    let request = v1::GetModelRequest { dataset: client.dataset.clone(), model, version };
    Ok(client.models().get_model(request).await?.into_inner().model.unwrap_or_default())
}

pub fn describe_model(model: &v1::Model) -> String {
    let algorithm = model.recipe.as_ref().map_or("", |recipe| &recipe.algorithm);
    let mut parts = vec![format!(
        "Model {}, version {} ({algorithm}){}.",
        model.name,
        model.version,
        if model.serving { "" } else { ", which does not serve" }
    )];
    parts.push(output::table(
        ["Figure", "Value"],
        model.figures.iter().map(|(name, value)| [name.replace('_', " "), output::number(*value)]),
    ));
    if !model.importance.is_empty() {
        let top = model
            .importance
            .iter()
            .take(FEATURES_SHOWN)
            .map(|one| [one.feature.clone(), format!("{:.1}%", 100.0 * one.share)]);
        parts.push(output::table(["Feature", "Share of gain"], top));
    }
    parts.iter().chain(&model.notes).join("\n")
}

pub async fn list_models(client: &Client, json: bool) -> anyhow::Result<()> {
    let reply = client.models().list_models(v1::ListModelsRequest { dataset: client.dataset.clone() }).await?;
    output::reply(json, reply.get_ref(), |reply| {
        let rows = reply.models.iter().map(|model| {
            let algorithm = model.recipe.clone().unwrap_or_default().algorithm;
            let version = format!("{}{}", model.version, if model.serving { " (serving)" } else { "" });
            [
                model.name.clone(),
                version,
                algorithm,
                output::word(model.task().as_str_name()),
                output::time(model.created),
            ]
        });
        output::table(["Model", "Version", "Algorithm", "Task", "Trained"], rows)
    })
}

pub async fn list_jobs(client: &Client, cancel: Option<u32>, json: bool) -> anyhow::Result<()> {
    if let Some(id) = cancel {
        client.models().cancel_job(v1::CancelJobRequest { dataset: client.dataset.clone(), id }).await?;
    }
    let reply = client.models().list_jobs(v1::ListJobsRequest { dataset: client.dataset.clone() }).await?;
    output::reply(json, reply.get_ref(), |reply| {
        let rows = reply.jobs.iter().map(|job| {
            let detail = match job.state() {
                JobState::Running => format!("{:.0}% {}", 100.0 * job.progress, job.stage),
                JobState::Succeeded => format!("version {}", job.version),
                _ => job.error.clone(),
            };
            [
                job.id.to_string(),
                job.model.clone(),
                output::word(job.state().as_str_name()),
                output::time(job.created),
                detail,
            ]
        });
        output::table(["Job", "Model", "State", "Started", ""], rows)
    })
}

pub async fn list_algorithms(client: &Client, json: bool) -> anyhow::Result<()> {
    output::reply(
        json,
        client.models().list_algorithms(v1::ListAlgorithmsRequest::default()).await?.get_ref(),
        |reply| {
            let describe = |algorithm: &v1::Algorithm| {
                let default = |setting: &v1::Setting| match setting.default.clone().map(wire::json) {
                    Some(Ok(Json::String(text))) => text,
                    Some(Ok(json)) if !json.is_null() => json.to_string(),
                    _ => String::new(),
                };
                let settings = algorithm
                    .settings
                    .iter()
                    .map(|setting| [setting.key.clone(), default(setting), setting.help.clone()]);
                let table = if algorithm.settings.is_empty() {
                    String::new()
                } else {
                    output::table(["Setting", "Default", ""], settings) + "\n"
                };
                format!("{} ({})\n{}\n{table}", algorithm.name, algorithm.capabilities.join(", "), algorithm.summary)
            };
            reply.algorithms.iter().map(describe).join("\n")
        },
    )
}

pub async fn rows(client: &Client, model: Option<String>, recipe: Recipe, json: bool) -> anyhow::Result<()> {
    let request = v1::ExportTrainingRowsRequest {
        dataset: client.dataset.clone(),
        model: model.unwrap_or_default(),
        recipe: Some(recipe.into()),
    };
    let mut batches = client.models().export_training_rows(request).await?.into_inner();
    let mut csv = output::csv();
    while let Some(batch) = batches.message().await? {
        if json {
            output::print(crate::messages::to_json(&batch)?)?;
            continue;
        }
        if !batch.features.is_empty() {
            let fixed = ["request", "user", "item", "group", "time", "as_of", "altered", "label"];
            csv.write_record(
                fixed
                    .into_iter()
                    .chain(batch.features.iter().map(String::as_str))
                    .map(|name| output::inert(name).into_owned()),
            )?;
        }
        for row in batch.rows {
            let exact = |time| wire::time("time", time).ok().flatten().map(|time| time.to_string()).unwrap_or_default();
            let [user, item, group] = [&row.user, &row.item, &row.group].map(|id| output::inert(id).into_owned());
            let fixed = [
                row.request.to_string(),
                user,
                item,
                group,
                exact(row.time),
                exact(row.as_of),
                row.altered.to_string(),
                row.label.to_string(),
            ];
            csv.write_record(
                fixed.into_iter().chain(
                    row.values.iter().map(|value| if value.is_nan() { String::new() } else { value.to_string() }),
                ),
            )?;
        }
    }
    Ok(csv.flush()?)
}
