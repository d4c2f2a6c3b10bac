//! The `kindred` binary: the gRPC services, and the CLI that calls them.

mod api;
pub mod cli;
mod console;
pub mod demo;
mod export;
mod files;
mod host;
mod import;
mod metrics;
mod pipeline;
mod placements;
mod reports;
mod serve;
mod wire;
