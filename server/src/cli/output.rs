//! Results go to standard output, and progress to standard error.

use std::io::Write;

use comfy_table::{ContentArrangement, Table, presets};
use indicatif::{ProgressBar, ProgressStyle};

pub use crate::files::escape::inert;
pub use crate::reports::number;
pub use crate::wire::word;

pub fn print(text: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// Prints a reply as JSON, or else through `readable`.
pub fn reply<M: prost::Message + prost::Name>(
    json: bool,
    message: &M,
    readable: impl FnOnce(&M) -> String,
) -> anyhow::Result<()> {
    if json { print(format_args!("{:#}", crate::messages::to_json(message)?)) } else { print(readable(message)) }
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    grid(header.map(String::from).into(), rows.into_iter().map(Vec::from))
}

pub fn grid(header: Vec<String>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::UTF8_FULL_CONDENSED.with_rounded_corners())
        .set_content_arrangement(ContentArrangement::Dynamic);
    // Control characters in users' text must not drive the terminal.
    table
        .set_header(header)
        .add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| cell.replace(char::is_control, " "))));
    table.to_string()
}

pub fn time(time: Option<prost_types::Timestamp>) -> String {
    let known = time.and_then(|time| jiff::Timestamp::from_second(time.seconds).ok());
    known.map(|time| time.to_string()).unwrap_or_default()
}

pub fn csv() -> csv::Writer<std::io::Stdout> {
    csv::WriterBuilder::new().buffer_capacity(1 << 16).from_writer(std::io::stdout())
}

/// Drawn only on a terminal, and cleared when it is dropped.
pub fn bar(label: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {bar:30} {percent:>3}% {elapsed} {msg}");
    let bar = ProgressBar::new(1_000).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.with_prefix(label.to_owned()).with_finish(indicatif::ProgressFinish::AndClear)
}

/// As [`bar`], for work that does not report its progress.
pub fn spinner(label: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(label).with_finish(indicatif::ProgressFinish::AndClear);
    spinner.enable_steady_tick(std::time::Duration::from_millis(100));
    spinner
}
