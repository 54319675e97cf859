//! The accounting, tested from log text through the real framer, profiles and digests.

mod advice;
mod alerts;
mod compaction;
mod cost;
mod detail;
mod following;
mod other_tools;
mod period;
mod plain_files;
mod replay;
mod restarts;
mod rules;
pub mod script;
pub mod simulated;
mod start_reasons;
mod worked_example;
