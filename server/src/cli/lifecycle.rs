//! `promote`, `rollback`, `prune`, `schedule` and `merge`.

use clap::Subcommand;
use itertools::Itertools;
use kindred_proto::v1;

use super::{Client, output};

#[derive(Subcommand)]
pub enum Command {
    /// Make a version of a model serve
    Promote {
        model: String,
        #[arg(value_parser = clap::value_parser!(u32).range(1..))]
        version: u32,
    },
    /// Go back to the version before the one that serves
    Rollback { model: String },
    /// Delete old versions, but never one that is in use
    Prune {
        model: String,
        /// How many of the newest to keep
        #[arg(long, default_value_t = 3)]
        keep: u32,
    },
    /// Have a server train a model again at intervals, and promote it if it is not worse; or list the schedules
    Schedule {
        #[arg(requires = "every")]
        model: Option<String>,
        /// Such as 6h or 1d; `never` ends it
        #[arg(long, requires = "model", value_name = "TIME")]
        every: Option<String>,
        /// How many versions to keep [default: all]
        #[arg(long, requires = "model")]
        keep: Option<u32>,
    },
    /// Give a guest's events to the user that it has logged in as
    Merge {
        /// The guest's user id
        guest: String,
        user: String,
        /// The guest is a group, such as a session
        #[arg(long)]
        group: bool,
    },
}

pub async fn run(client: &Client, command: Command, json: bool) -> anyhow::Result<()> {
    let (mut models, dataset) = (client.models(), client.dataset.clone());
    let promote = async |model: String, version| {
        let reply = client
            .models()
            .promote_model(v1::PromoteModelRequest { dataset: dataset.clone(), model: model.clone(), version })
            .await?;
        output::reply(json, reply.get_ref(), |reply| format!("Version {} of {model} serves.", reply.version))
    };
    match command {
        Command::Promote { model, version } => promote(model, version).await,
        Command::Rollback { model } => promote(model, 0).await,
        Command::Prune { model, keep } => output::reply(
            json,
            models.prune_model(v1::PruneModelRequest { dataset, model, keep: Some(keep) }).await?.get_ref(),
            |reply| {
                if reply.deleted.is_empty() {
                    "Nothing was deleted.".into()
                } else {
                    format!("Deleted versions: {}.", reply.deleted.iter().join(", "))
                }
            },
        ),
        Command::Schedule { model, every, keep } => {
            if let Some((model, every)) = model.zip(every) {
                let schedule = Some(v1::Schedule {
                    model,
                    every: if every == "never" { String::new() } else { every },
                    keep: keep.unwrap_or(0),
                });
                models.set_schedule(v1::SetScheduleRequest { dataset: dataset.clone(), schedule }).await?;
            }
            output::reply(json, models.list_schedules(v1::ListSchedulesRequest { dataset }).await?.get_ref(), |reply| {
                let row = |one: &v1::Schedule| {
                    [
                        one.model.clone(),
                        one.every.clone(),
                        if one.keep == 0 { "all".into() } else { one.keep.to_string() },
                    ]
                };
                output::table(["Model", "Every", "Versions kept"], reply.schedules.iter().map(row))
            })
        }
        Command::Merge { guest, user, group } => {
            let guest = Some(if group {
                v1::merge_guest_request::Guest::GuestGroup(guest)
            } else {
                v1::merge_guest_request::Guest::GuestUser(guest)
            });
            output::reply(
                json,
                client.data().merge_guest(v1::MergeGuestRequest { dataset, guest, user }).await?.get_ref(),
                |reply| format!("Moved {} events.", reply.events),
            )
        }
    }
}
