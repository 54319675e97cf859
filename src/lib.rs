//! goodput tells how much of each training job's time became progress, from the logs that the job
//! already writes. Its interfaces are the command line, JSON and OTLP; `docs/architecture.md` is
//! the map of this crate.

mod cli;
mod demo;
mod digest;
mod frame;
mod ledger;
mod logs;
mod profile;
mod reader;
mod report;
mod search;
mod snapshot;
mod text;
mod time;
mod yaml;

pub use cli::main;
