//! `placement` and `experiment`.

use std::path::PathBuf;

use anyhow::Context;
use clap::Subcommand;
use itertools::Itertools;
use kindred_proto::v1;

use super::{Client, import, output};
use crate::messages::{from_fields, to_json};

#[derive(Subcommand)]
pub enum Placement {
    /// Store or replace one, from JSON or from a model's name
    #[command(
        after_help = r#"Example: echo '{"sources": [{"model": "m"}], "policy": {"diversity": 0.3}}' | kindred placement set home -"#
    )]
    Set {
        name: String,
        /// A Placement message as JSON; - is standard input
        #[arg(required_unless_present = "model")]
        file: Option<PathBuf>,
        /// Its only source
        #[arg(long, conflicts_with = "file")]
        model: Option<String>,
    },
    /// Print all, or one, as JSON
    Show { name: Option<String> },
    /// Delete one
    Delete { name: String },
    /// Print what all have shown, as CSV
    Impressions,
    /// Suggest what each outcome is worth, from a numeric user attribute
    Values { kpi: String },
}

#[derive(Subcommand)]
pub enum Experiment {
    /// Set other placements against the one that callers name
    #[command(after_help = "Example: kindred experiment start variety --placement home --against home-varied")]
    Start {
        name: String,
        /// The baseline
        #[arg(long)]
        placement: String,
        /// The challengers
        #[arg(long, required = true, value_delimiter = ',', value_name = "PLACEMENT")]
        against: Vec<String>,
        /// Mix the two lists for every user, which finds a winner sooner
        #[arg(long)]
        interleave: bool,
        /// The share of users that take part [default: 1]
        #[arg(long)]
        share: Option<f64>,
    },
    /// List them, or give one's results
    Show { name: Option<String> },
    /// Give everyone the baseline again
    Stop { name: String },
}

fn range(interval: &v1::Interval) -> String {
    format!(
        "{} ({} to {})",
        output::number(interval.value),
        output::number(interval.low),
        output::number(interval.high)
    )
}

pub async fn placement(client: &Client, command: Placement, json: bool) -> anyhow::Result<()> {
    let (mut service, dataset) = (client.placements(), client.dataset.clone());
    match command {
        Placement::Set { name, file, model } => {
            let read = |path: PathBuf| -> anyhow::Result<v1::Placement> {
                let text = std::io::read_to_string(encoding_rs_io::DecodeReaderBytes::new(import::open(&path)?.0));
                let parse = || anyhow::Ok(from_fields(&serde_json::from_str::<serde_json::Value>(&text?)?)?);
                parse().with_context(|| import::file_name(&path))
            };
            let mut placement = file.map(read).transpose()?.unwrap_or_default();
            placement.sources.extend(model.map(|model| v1::Source { model, ..Default::default() }));
            let reply = service
                .set_placement(v1::SetPlacementRequest {
                    dataset,
                    placement: Some(v1::Placement { name: name.clone(), ..placement }),
                })
                .await?;
            output::reply(json, reply.get_ref(), |_| format!("Stored placement {name}."))
        }
        Placement::Show { name } => {
            let all = service.list_placements(v1::ListPlacementsRequest { dataset }).await?.into_inner();
            let Some(name) = name else { return output::print(format_args!("{:#}", to_json(&all)?)) };
            let found = all
                .placements
                .iter()
                .find(|one| one.name == name)
                .with_context(|| format!("there is no placement {name:?}"))?;
            output::print(format_args!("{:#}", to_json(found)?))
        }
        Placement::Delete { name } => {
            let reply = service.delete_placement(v1::DeletePlacementRequest { dataset, name: name.clone() }).await?;
            output::reply(json, reply.get_ref(), |_| format!("Deleted placement {name}."))
        }
        Placement::Impressions => {
            let (mut csv, mut token) = (output::csv(), Some(String::new()));
            if !json {
                csv.write_record([
                    "request_id",
                    "time",
                    "user",
                    "placement",
                    "experiment",
                    "model",
                    "version",
                    "item",
                    "position",
                    "propensity",
                ])?;
            }
            while let Some(page_token) = token {
                let page = service
                    .list_impressions(v1::ListImpressionsRequest {
                        dataset: dataset.clone(),
                        page_size: 1_000,
                        page_token,
                    })
                    .await?
                    .into_inner();
                for one in page.impressions {
                    if json {
                        output::print(to_json(&one)?)?;
                        continue;
                    }
                    let cells = [
                        one.request_id,
                        output::time(one.time),
                        one.user,
                        one.placement,
                        one.experiment,
                        one.model,
                        one.version.to_string(),
                        one.item,
                        one.position.to_string(),
                        one.propensity.to_string(),
                    ];
                    csv.write_record(cells.iter().map(|cell| output::inert(cell).into_owned()))?;
                }
                token = crate::wire::given(page.next_page_token);
            }
            Ok(csv.flush()?)
        }
        Placement::Values { kpi } => output::reply(
            json,
            service.suggest_values(v1::SuggestValuesRequest { dataset, kpi }).await?.get_ref(),
            |reply| {
                let table = output::table(
                    ["Outcome", "Worth (95% interval)"],
                    reply.values.iter().map(|(name, value)| [name.clone(), range(value)]),
                );
                format!(
                    "{table}\nFrom {} users. This shows what goes with the figure, not what causes it: test it in an experiment.",
                    reply.users
                )
            },
        ),
    }
}

fn describe(results: &v1::GetExperimentResponse) -> String {
    let row = |name: String, cell: &dyn Fn(&v1::Arm) -> Option<String>| {
        std::iter::once(name).chain(results.arms.iter().map(|arm| cell(arm).unwrap_or_default())).collect_vec()
    };
    let mut rows = vec![
        row("users".into(), &|arm| Some(arm.users.to_string())),
        row("replies".into(), &|arm| Some(arm.replies.to_string())),
    ];
    for name in results.arms.iter().flat_map(|arm| arm.metrics.keys()).unique() {
        rows.push(row(name.replace('_', " "), &|arm| arm.metrics.get(name).map(range)));
        rows.extend(
            results
                .preference
                .is_none()
                .then(|| row("… less the baseline's".into(), &|arm| arm.lifts.get(name).map(range))),
        );
    }
    let preference =
        results.preference.iter().map(|preference| format!("Preference for the challenger: {}.", range(preference)));
    std::iter::once(output::grid(row(String::new(), &|arm| Some(arm.placement.clone())), rows))
        .chain(preference)
        .chain([&results.conversion_source, &results.revenue_source, &results.verdict].map(String::clone))
        .filter(|line| !line.is_empty())
        .join("\n")
}

pub async fn experiment(client: &Client, command: Experiment, json: bool) -> anyhow::Result<()> {
    let (mut service, dataset) = (client.placements(), client.dataset.clone());
    match command {
        Experiment::Start { name, placement, against, interleave, share } => {
            let experiment = Some(v1::Experiment {
                name: name.clone(),
                placement,
                challengers: against,
                interleave,
                share,
                ..Default::default()
            });
            output::reply(
                json,
                service.start_experiment(v1::StartExperimentRequest { dataset, experiment }).await?.get_ref(),
                |_| format!("Started experiment {name}."),
            )
        }
        Experiment::Stop { name } => {
            let reply = service.stop_experiment(v1::StopExperimentRequest { dataset, name: name.clone() }).await?;
            output::reply(json, reply.get_ref(), |_| format!("Stopped experiment {name}."))
        }
        Experiment::Show { name: Some(name) } => output::reply(
            json,
            service.get_experiment(v1::GetExperimentRequest { dataset, name }).await?.get_ref(),
            describe,
        ),
        Experiment::Show { name: None } => output::reply(
            json,
            service.list_experiments(v1::ListExperimentsRequest { dataset }).await?.get_ref(),
            |reply| {
                let row = |one: &v1::Experiment| {
                    [
                        one.name.clone(),
                        one.placement.clone(),
                        one.challengers.join(", "),
                        output::time(one.started),
                        output::time(one.stopped),
                    ]
                };
                output::table(
                    ["Experiment", "Placement", "Against", "Started", "Stopped"],
                    reply.experiments.iter().map(row),
                )
            },
        ),
    }
}
