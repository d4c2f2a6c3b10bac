//! Drives the real binary, through its command line and through a running server.

#![allow(clippy::unwrap_used, reason = "the helpers of tests fail as tests do")]

mod access;
mod api;
mod attributes;
mod backups;
mod cluster;
mod durability;
mod erasure;
mod evaluation;
mod experiments;
mod export;
mod features;
mod file_limits;
mod files;
mod filters;
mod formats;
mod fuzz;
mod harness;
mod import;
mod jobs;
mod lifecycle;
mod manual;
mod marketplace;
mod operations;
mod placements;
mod postgres;
mod reimport;
mod rentals;
mod shop;
mod simulation;
mod stalls;
mod store;
mod vectors;
