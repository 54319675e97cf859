//! goodput tells how much of each training job's time became progress, from the logs that the job
//! already writes. Its interfaces are the command line, JSON and OTLP; `docs/architecture.md` is
//! the map of this crate.

mod cluster;
mod collect;
mod commands;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod ledger;
mod model;
mod output;
mod parse;
mod platform;
mod state;
mod util;

pub use commands::main;
