//! The flags that settle what a file leaves ambiguous.

use clap::{Args, ValueEnum};
use kindred_proto::v1;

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
