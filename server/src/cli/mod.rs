//! The command line. Every command is a client of the gRPC services, in this process or in a server.

pub(crate) mod answers;
mod arguments;
mod client;
pub(crate) mod evaluate;
mod export;
pub(crate) mod import;
mod lifecycle;
pub(crate) mod output;
mod placements;
mod queries;
mod schema;
mod segments;
mod sqlite;
pub(crate) mod training;
mod vectors;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
pub use arguments::Arguments;
use arguments::{Command, Global};
use clap::{CommandFactory, Parser};
pub(crate) use client::Client;

use crate::api;
use crate::host::{Host, Lifetime};

const DEFAULT_FOLDER: &str = "kindred-data";

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let Err(error) = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(arguments))) else {
        return ExitCode::SUCCESS;
    };
    if is_closed_pipe(&error) {
        return ExitCode::SUCCESS;
    }
    match error.downcast_ref::<tonic::Status>() {
        Some(status) => eprintln!("error: {}", status.message()),
        None => eprintln!("error: {error:#}"),
    }
    ExitCode::FAILURE
}

/// Whether whatever read the output, such as `head`, has had enough.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let in_csv = error
        .downcast_ref::<csv::Error>()
        .and_then(|error| if let csv::ErrorKind::Io(io) = error.kind() { Some(io) } else { None });
    error.downcast_ref::<std::io::Error>().or(in_csv).is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

async fn run(Arguments { global, command }: Arguments) -> anyhow::Result<()> {
    let Global { data, server, dataset, json } = global;
    let folder = data.clone().unwrap_or_else(|| DEFAULT_FOLDER.into());
    let client = async || match &server {
        Some(url) => Client::remote(url, &dataset).await,
        None => Ok(Client::in_process(api::services(Host::new(folder.clone(), Lifetime::Command)?), &dataset)),
    };
    match command {
        Command::Demo { .. } | Command::Serve { .. } if server.is_some() => {
            bail!("--server does not apply: this command starts a server")
        }
        Command::Demo { console } => crate::demo::run(data, console).await,
        Command::Sample { which, folder } => which.save(&folder),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "kindred", &mut script);
            output::print(String::from_utf8(script)?)
        }
        Command::Export(arguments) => export::export(&client().await?, arguments, json).await,
        Command::Serve { listen } => serve(folder, listen).await,
        Command::Import(arguments) => import::import(&client().await?, *arguments, json).await,
        Command::Schema { set, reset } => schema::schema(&client().await?, set, reset, json).await,
        Command::Stats => schema::stats(&client().await?, json).await,
        Command::Train { name, recipe, promote } => output::reply(
            json,
            &training::train(&client().await?, name, recipe.into(), promote.into()).await?,
            training::describe_model,
        ),
        Command::Recommend { queries, listing, audience } => {
            answers::recommend(&client().await?, queries, listing, audience, json).await
        }
        Command::Predict { queries, floor, ceiling } => {
            answers::predict(&client().await?, queries, floor, ceiling, json).await
        }
        Command::Similar(arguments) => vectors::similar(&client().await?, arguments, json).await,
        Command::Vectors { kind, model } => vectors::export(&client().await?, model, kind.into(), json).await,
        Command::Placement(command) => placements::placement(&client().await?, command, json).await,
        Command::Experiment(command) => placements::experiment(&client().await?, command, json).await,
        Command::Lifecycle(command) => lifecycle::run(&client().await?, command, json).await,
        Command::Segments(command) => segments::run(&client().await?, command, json).await,
        Command::Evaluate(arguments) => evaluate::evaluate(&client().await?, *arguments, json).await,
        Command::Check { min_counts, event_filter } => {
            evaluate::check(&client().await?, min_counts, event_filter, json).await
        }
        Command::Features { model, query, as_of } => {
            answers::features(&client().await?, model, query, as_of, json).await
        }
        Command::Rows { model, recipe } => training::rows(&client().await?, model, recipe, json).await,
        Command::Models { name: Some(name) } => {
            output::reply(json, &training::model(&client().await?, name, 0).await?, training::describe_model)
        }
        Command::Models { name: None } => training::list_models(&client().await?, json).await,
        Command::Jobs { cancel } => training::list_jobs(&client().await?, cancel, json).await,
        Command::Algorithms => training::list_algorithms(&client().await?, json).await,
    }
}

async fn serve(folder: PathBuf, address: SocketAddr) -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let listener =
        tokio::net::TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    if !address.ip().is_loopback() {
        tracing::warn!("there is no authentication: whoever can reach {address} can read and change every dataset");
    }
    let host = tokio::task::block_in_place(|| Host::new(folder, Lifetime::Server))?;
    let stop = stop_signal()?;
    eprintln!("listening on {0}\nthe console is at http://{0}/", listener.local_addr()?);
    api::serve(host, listener, stop).await
}

pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_shutdown()?;
    Ok(async move {
        tokio::select! {
            _ = tokio::signal::ctrl_c() => {}
            _ = terminate.recv() => {}
        }
    })
}
