//! goodput tells how much of each training job's time became progress, from the logs that the job
//! already writes. Its interfaces are the command line, JSON and OTLP; `docs/architecture.md` is
//! the map of this crate.

mod agent;
mod authoring;
mod cli;
mod codec;
mod demo;
mod digest;
mod exchange;
mod export;
mod frame;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod gpu;
mod kubernetes;
mod ledger;
mod logs;
mod output_file;
#[path = "output/page/mod.rs"]
mod page;
mod profile;
mod reader;
mod redact;
mod report;
mod run;
mod scope;
mod search;
mod snapshot;
mod store;
mod tail;
mod text;
mod time;
mod views;
mod yaml;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cli::main;

/// A panic while one job was being accounted for must not take all the others with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
