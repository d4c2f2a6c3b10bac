//! Drives the real binary, through its command line and through a running server.

mod api;
mod evaluation;
mod features;
mod files;
mod filters;
mod harness;
mod import;
mod jobs;
mod manual;
mod marketplace;
mod rentals;
mod shop;
mod store;
mod vectors;
