//! The `kindred` binary: the gRPC services, and the CLI that calls them.

mod api;
pub mod cli;
mod console;
mod export;
mod files;
mod host;
mod import;
mod limits;
mod messages;
mod metrics;
mod pipeline;
mod placements;
mod reports;
pub mod samples;
mod serve;
mod wire;
