//! Tests of the accounting. They start from log text, which goes through the real framer, profiles
//! and digests before it reaches the ledger.
//!
//! Most tests write their logs with `script::Script`. `simulated`, `following` and `noise` generate
//! random jobs, and `replay` uses recorded ones. Set `GOODPUT_TEST_SEEDS` to change the number of random
//! jobs.

mod advice;
mod alerts;
mod buffering;
mod clock;
mod compaction;
mod confidence;
mod cost;
mod detail;
mod divergence;
mod event_files;
mod following;
mod hangs;
mod held_start;
mod idle_runs;
mod live_signals;
mod mfu;
mod noise;
mod other_tools;
mod other_versions;
mod outlived;
mod pauses;
mod period;
mod plain_files;
mod plain_losses;
mod pod_logs;
mod replay;
mod restarts;
mod rollout;
mod rules;
pub mod script;
pub mod simulated;
mod slowdowns;
mod start_reasons;
mod stragglers;
mod throughput;
mod time_limit;
mod worked_example;
mod writers;
