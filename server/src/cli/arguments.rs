//! The command line's grammar and help.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use kindred_models::registry;
use kindred_proto::v1;

use super::import::Import;
use super::queries::{Audience, Listing, OneQuery, Queries};
use super::training::{Promote, Recipe};
use super::vectors::{Similar, Things};
use crate::serve::{Settings, address};

/// A recommendation server: contextual ranking and price prediction.
#[derive(Parser)]
#[command(name = "kindred", version, after_help = "Start with `kindred demo`.")]
pub struct Arguments {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// The data folder, made if it is missing [default: kindred-data]
    #[arg(long, global = true, env = "KINDRED_DATA", value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Keep the data in PostgreSQL instead, as postgres://user:password@host/database
    #[arg(long, global = true, env = "KINDRED_STORE", hide_env_values = true, value_name = "URL")]
    pub store: Option<String>,
    /// Call a running server instead of opening the data
    #[arg(long, global = true, env = "KINDRED_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// That server's API key
    #[arg(long, global = true, env = "KINDRED_KEY", hide_env_values = true)]
    pub key: Option<String>,
    /// Trust this certificate authority, as PEM, in place of the system's
    #[arg(long, global = true, env = "KINDRED_CA", value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// A file of KINDRED_NAME=value lines, for what neither a flag nor the environment sets
    #[arg(long, global = true, env = "KINDRED_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The dataset within the folder or the server
    #[arg(long, global = true, env = "KINDRED_DATASET", default_value = "default", value_name = "NAME")]
    pub dataset: String,
    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Tour a generated marketplace and rental platform, on a real server
    #[command(after_help = "Example: kindred demo --console")]
    Demo {
        /// Afterwards, keep the server and its web console open
        #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "127.0.0.1:50051", value_parser = address)]
        console: Option<SocketAddr>,
    },
    /// Write the demo's generated data as CSV files
    #[command(after_help = "Example: kindred sample marketplace")]
    Sample {
        which: crate::cli::demo::Sample,
        /// Where to put them
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Answer gRPC, gRPC-Web and JSON over HTTP, and show the web console
    #[command(after_help = "Example: kindred serve --listen 0.0.0.0:50051 --tls-cert cert.pem --tls-key key.pem")]
    Serve(Settings),
    /// Store files of events, users or items
    #[command(after_help = "Examples:
  kindred import events orders.csv.gz --user customer_no --item sku --dry-run
  kindred import events ratings.tsv --columns user,item,rating,timestamp --rejects bad.csv
  kindred import items shop.db --query 'SELECT sku AS id, title, price FROM products'")]
    Import(Box<Import>),
    /// Write events, users or items as CSV, JSON Lines or Parquet
    #[command(after_help = "Example: kindred export events events.parquet")]
    Export(super::export::Export),
    /// Show the schema, or set parts of it
    #[command(after_help = super::schema::KEYS)]
    Schema {
        /// Set a part of the schema
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        set: Vec<(String, String)>,
        /// Return a part to inference, or remove it
        #[arg(long, value_name = "KEY")]
        reset: Vec<String>,
    },
    /// Count events, users and items
    Stats,
    /// Train the next version of a model
    #[command(after_help = algorithms())]
    Train {
        /// The model's name
        name: String,
        /// Whether the new version serves
        #[arg(long, default_value = "always")]
        promote: Promote,
        #[command(flatten)]
        recipe: Recipe,
    },
    /// Print the best items for each query, as CSV
    #[command(
        after_help = "Example: kindred recommend --model experts --context work=photography --filter 'rate < 80'"
    )]
    Recommend {
        #[command(flatten)]
        queries: Queries,
        #[command(flatten)]
        listing: Listing,
        #[command(flatten)]
        audience: Audience,
    },
    /// Print a value and its 80% interval for each query, as CSV
    #[command(after_help = "Example: kindred predict --model prices --user flat-7 --time 2026-07-04")]
    Predict {
        #[command(flatten)]
        queries: Queries,
        /// Predict nothing below this
        #[arg(long, allow_negative_numbers = true)]
        floor: Option<f64>,
        /// Predict nothing above this
        #[arg(long, allow_negative_numbers = true)]
        ceiling: Option<f64>,
    },
    /// Print similar items, users or features, the users for an item, or an analogy, as CSV
    #[command(
        after_help = "Examples:\n  kindred similar item:cola\n  kindred similar item:cola --find users\n  kindred similar item:diet-cola item:lemonade --unlike item:cola"
    )]
    Similar(Similar),
    /// Print a model's vectors, as CSV
    Vectors {
        kind: Things,
        /// The model [default: the only one that ranks]
        #[arg(long)]
        model: Option<String>,
    },
    #[command(flatten)]
    Segments(super::segments::Command),
    /// Judge a model beside baselines, on held-out events or on given queries
    #[command(
        after_help = "Example: kindred evaluate --model matches --against ease --split time,random --html report.html"
    )]
    Evaluate(Box<super::evaluate::Evaluate>),
    /// Show how sparse the events are, and what minimum counts would leave
    Check {
        #[command(flatten)]
        min_counts: super::evaluate::MinCounts,
        /// The events that count, such as "type = 'purchase'"
        #[arg(long, value_name = "EXPRESSION")]
        event_filter: Option<String>,
    },
    /// Show the features of a user, an item or the pair
    Features {
        /// Whose features to show; by default, those that a new model would get
        #[arg(long)]
        model: Option<String>,
        #[command(flatten)]
        query: OneQuery,
        /// Use only what happened before this time
        #[arg(long, value_name = "TIME")]
        as_of: Option<String>,
    },
    /// Print the rows that a model trains on, as CSV
    Rows {
        /// Use this model's recipe
        #[arg(long, conflicts_with = "Recipe")]
        model: Option<String>,
        #[command(flatten)]
        recipe: Recipe,
    },
    /// List the stored models, or describe one
    Models { name: Option<String> },
    #[command(flatten)]
    Lifecycle(super::lifecycle::Command),
    /// Set what each place on a page shows
    #[command(subcommand)]
    Placement(super::placements::Placement),
    /// Find out whether a change to a placement helps
    #[command(subcommand)]
    Experiment(super::placements::Experiment),
    #[command(flatten)]
    Admin(super::admin::Command),
    /// Serve vectors that were trained elsewhere, as an als model
    #[command(
        after_help = "Example: kindred import-factors spark --users factors/users/*.parquet --items factors/items/*.parquet"
    )]
    ImportFactors(super::factors::ImportFactors),
    /// List training jobs
    Jobs {
        /// Stop this job first
        #[arg(long, value_name = "ID")]
        cancel: Option<u32>,
    },
    /// List the algorithms and their settings
    Algorithms,
    /// Print a script that completes commands in a shell
    #[command(after_help = "Example: kindred completions bash > ~/.local/share/bash-completion/completions/kindred")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, ValueEnum, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Table {
    Events,
    Users,
    Items,
}

impl From<Table> for v1::Scope {
    fn from(table: Table) -> Self {
        match table {
            Table::Events => Self::Event,
            Table::Users => Self::User,
            Table::Items => Self::Item,
        }
    }
}

pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.trim().into(), value.trim().into())).ok_or("write it as KEY=VALUE")
}

fn algorithms() -> String {
    let lines = registry::all().map(|entry| format!("  {:<12} {}\n", entry.name, entry.summary));
    format!(
        "Algorithms:\n{}\nExample: kindred train prices --algorithm value --set horizon=60d",
        lines.collect::<String>()
    )
}
