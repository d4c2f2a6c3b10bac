//! Drives the real binary, through its command line and through a running server.

mod api;
mod evaluation;
mod features;
mod files;
mod filters;
mod harness;
mod import;
mod jobs;
mod lifecycle;
mod manual;
mod marketplace;
mod placements;
mod rentals;
mod shop;
mod simulation;
mod store;
mod vectors;
