//! The command line's grammar and help.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use kindred_models::registry;
use kindred_proto::v1;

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
        which: crate::demo::Sample,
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

#[derive(Args)]
pub struct Import {
    pub table: Table,
    /// CSV, TSV, JSON Lines or Parquet, gzipped or not; - is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The column of ids: of users or items, or of events
    #[arg(long, value_name = "COLUMN")]
    pub id: Option<String>,
    /// The column of event types
    #[arg(long = "type", value_name = "COLUMN")]
    pub kind: Option<String>,
    /// The column of users
    #[arg(long, value_name = "COLUMN")]
    pub user: Option<String>,
    /// The column of items
    #[arg(long, value_name = "COLUMN")]
    pub item: Option<String>,
    /// The column of times: of events, or from which attributes hold
    #[arg(long, value_name = "COLUMN")]
    pub time: Option<String>,
    /// The column of ratings, quantities or amounts
    #[arg(long, value_name = "COLUMN")]
    pub value: Option<String>,
    /// The column of requests, baskets or sessions
    #[arg(long, value_name = "COLUMN")]
    pub group: Option<String>,
    /// The file is a SQLite database, and this selects the rows
    #[arg(long, value_name = "SQL")]
    pub query: Option<String>,
    /// Show how the file would be read, and store nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Write bad rows to this file, with their causes, and store the others
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
#[command(next_help_heading = "For files that are ambiguous")]
pub struct Format {
    /// The text's encoding, such as windows-1252 [default: UTF-8]
    #[arg(long)]
    encoding: Option<String>,
    /// How times are written
    #[arg(long)]
    time_format: Option<TimeFormat>,
    /// The decimal mark
    #[arg(long)]
    decimal: Option<Decimal>,
    /// The columns' names, for a file without a header
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum TimeFormat {
    DayFirst,
    MonthFirst,
    Seconds,
    Milliseconds,
    Spreadsheet,
}

#[derive(Clone, Copy, ValueEnum)]
enum Decimal {
    Point,
    Comma,
}

impl Format {
    pub fn message(&self) -> v1::FileFormat {
        let time_format = match self.time_format {
            None => v1::TimeFormat::Unspecified,
            Some(TimeFormat::DayFirst) => v1::TimeFormat::DayFirst,
            Some(TimeFormat::MonthFirst) => v1::TimeFormat::MonthFirst,
            Some(TimeFormat::Seconds) => v1::TimeFormat::Seconds,
            Some(TimeFormat::Milliseconds) => v1::TimeFormat::Milliseconds,
            Some(TimeFormat::Spreadsheet) => v1::TimeFormat::Spreadsheet,
        };
        let decimal = match self.decimal {
            None => v1::DecimalMark::Unspecified,
            Some(Decimal::Point) => v1::DecimalMark::Point,
            Some(Decimal::Comma) => v1::DecimalMark::Comma,
        };
        v1::FileFormat {
            encoding: self.encoding.clone().unwrap_or_default(),
            time_format: time_format.into(),
            decimal: decimal.into(),
            headers: self.columns.iter().map(|name| name.trim().into()).collect(),
        }
    }
}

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

#[derive(Args)]
pub struct Audience {
    /// In place of a model: a placement, whose impressions are not logged here
    #[arg(long, conflicts_with = "model")]
    pub placement: Option<String>,
    /// In place of queries: every user
    #[arg(long, conflicts_with_all = ["queries", "user", "explain"])]
    pub all_users: bool,
}

#[derive(Args)]
pub struct Queries {
    /// The model [default: the only one of its kind]
    #[arg(long)]
    pub model: Option<String>,
    /// CSV with a `query` label, and any of user, item, time, history, cart, group and context columns
    #[arg(long, value_name = "FILE", conflicts_with = "OneQuery")]
    pub queries: Option<PathBuf>,
    /// Print the features behind each answer instead
    #[arg(long)]
    pub explain: bool,
    #[command(flatten)]
    pub one: OneQuery,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct OneQuery {
    /// The user of a single query
    #[arg(long)]
    pub user: Option<String>,
    /// Its item
    #[arg(long)]
    pub item: Option<String>,
    /// Its time
    #[arg(long)]
    pub time: Option<String>,
    /// Items that follow the user's stored history, oldest first
    #[arg(long, value_name = "A|B", value_delimiter = '|')]
    pub history: Vec<String>,
    /// The items in its cart
    #[arg(long, value_name = "A|B", value_delimiter = '|')]
    pub cart: Vec<String>,
    /// Its session or basket in progress
    #[arg(long)]
    pub group: Option<String>,
    /// A part of its context; a|b is a list
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub context: Vec<(String, String)>,
}

#[derive(Args)]
#[command(next_help_heading = "For rankings")]
pub struct Listing {
    /// The length of each list [default: 10]
    #[arg(short, value_parser = clap::value_parser!(u32).range(1..))]
    pub k: Option<u32>,
    /// Recommend items that the user has had
    #[arg(long)]
    allow_seen: bool,
    /// Leave those items out
    #[arg(long, conflicts_with = "allow_seen")]
    exclude_seen: bool,
    /// A SQL condition on item attributes, such as "price <= context.budget"
    #[arg(long, value_name = "EXPRESSION")]
    pub filter: Option<String>,
}

impl Listing {
    pub fn allow_seen(&self) -> Option<bool> {
        (self.allow_seen || self.exclude_seen).then_some(self.allow_seen)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Things {
    Items,
    Users,
    Features,
}

impl From<Things> for v1::ThingKind {
    fn from(things: Things) -> Self {
        match things {
            Things::Items => Self::Item,
            Things::Users => Self::User,
            Things::Features => Self::Feature,
        }
    }
}

#[derive(Args)]
pub struct Similar {
    /// item:ID, user:ID or feature:NAME
    #[arg(required = true, value_parser = thing)]
    pub like: Vec<v1::Thing>,
    /// Taken away from the others
    #[arg(long, value_name = "THING", value_parser = thing)]
    pub unlike: Vec<v1::Thing>,
    /// What to find [default: the kind of the first]
    #[arg(long)]
    pub find: Option<Things>,
    /// The model [default: the only one that ranks]
    #[arg(long)]
    pub model: Option<String>,
    /// How many to find
    #[arg(short, default_value_t = 10)]
    pub k: u32,
    /// A SQL condition on items, or the start of features' names
    #[arg(long)]
    pub filter: Option<String>,
}

fn thing(text: &str) -> Result<v1::Thing, &'static str> {
    let parsed = text.split_once(':').and_then(|(kind, id)| {
        Some((v1::ThingKind::from_str_name(&format!("THING_KIND_{}", kind.to_uppercase()))?, id))
    });
    parsed
        .map(|(kind, id)| v1::Thing { kind: kind.into(), id: id.into() })
        .ok_or("write it as item:ID, user:ID or feature:NAME")
}

pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.trim().into(), value.trim().into())).ok_or("write it as KEY=VALUE")
}

fn algorithms() -> String {
    let lines = registry::ALGORITHMS.iter().map(|entry| format!("  {:<12} {}\n", entry.name, entry.summary));
    format!(
        "Algorithms:\n{}\nExample: kindred train prices --algorithm value --set horizon=60d",
        lines.collect::<String>()
    )
}
