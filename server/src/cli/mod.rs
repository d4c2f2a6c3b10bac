//! The command line. Every command is a client of the gRPC services, in this process or in a server.

mod admin;
mod answers;
mod arguments;
mod client;
mod config;
mod demo;
mod evaluate;
mod export;
mod factors;
mod format;
mod import;
mod lifecycle;
mod output;
mod placements;
mod queries;
mod schema;
mod segments;
mod sqlite;
mod training;
mod vectors;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::bail;
pub use arguments::Arguments;
use arguments::{Command, Global};
use clap::{CommandFactory, Parser};
use client::{Client, Credentials};
use kindred_feature_store::{Postgres, Storage};

use crate::api;
use crate::host::{Grant, Host, Lifetime};
use crate::serve::{LogFormat, Server, Settings};

const DEFAULT_FOLDER: &str = "kindred-data";

/// Flags win over the environment, and that over the file of settings.
fn arguments() -> anyhow::Result<Arguments> {
    let given = Arguments::command().ignore_errors(true).try_get_matches().ok();
    if let Some(path) = given.as_ref().and_then(|given| given.get_one::<std::path::PathBuf>("config")) {
        config::load(path, &Arguments::command())?;
    }
    Ok(Arguments::parse())
}

fn run_to_the_end() -> anyhow::Result<()> {
    let arguments = arguments()?;
    let is_server = matches!(arguments.command, Command::Serve(_));
    // A streaming call holds a thread, and the limit on calls in flight bounds their number.
    let runtime = tokio::runtime::Builder::new_multi_thread().max_blocking_threads(1 << 17).enable_all().build()?;
    let result = runtime.block_on(run(arguments));
    // A server's grace period is over, whatever is still at work.
    if is_server || result.is_err() {
        runtime.shutdown_background();
    }
    result
}

pub fn main() -> ExitCode {
    let Err(error) = run_to_the_end() else {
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
    let Global { data, store, server, key, ca, dataset, json, .. } = global;
    let storage = || match &store {
        Some(url) => Postgres::new(url).map(Storage::Postgres),
        None => Ok(Storage::Folder(data.clone().unwrap_or_else(|| DEFAULT_FOLDER.into()))),
    };
    let credentials = Credentials { key, ca };
    let client = async || match &server {
        Some(url) => Client::remote(url, &dataset, &credentials).await,
        None => Ok(Client::in_process(
            api::services(Host::new(storage()?, Lifetime::Command)?, Grant::EVERYTHING),
            &dataset,
        )),
    };
    match command {
        Command::Demo { .. } | Command::Serve(_) if server.is_some() => {
            bail!("--server and KINDRED_SERVER do not apply: this command starts a server")
        }
        Command::Demo { console } => demo::run(data, console).await,
        Command::Admin(command) => admin::run(&client().await?, command, json).await,
        Command::ImportFactors(arguments) => factors::import(&client().await?, arguments, json).await,
        Command::Sample { which, folder } => which.save(&folder),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "kindred", &mut script);
            output::print(String::from_utf8(script)?)
        }
        Command::Export(arguments) => export::export(&client().await?, arguments, json).await,
        Command::Serve(settings) => serve(storage()?, settings).await,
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

async fn serve(storage: Storage, settings: Settings) -> anyhow::Result<()> {
    let (logs, format) =
        (tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false), settings.log_format);
    let scheme = if settings.tls_cert.is_some() { "https" } else { "http" };
    match format {
        LogFormat::Text => logs.init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    let (server, stop) = (Server::bind(Host::new(storage, Lifetime::Server)?, settings).await?, stop_signal()?);
    match (format, server.address()?) {
        (LogFormat::Text, address) => eprintln!("listening on {address}\nthe console is at {scheme}://{address}/"),
        (LogFormat::Json, address) => tracing::info!(%address, "listening"),
    }
    server.run(stop).await
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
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
