//! The ledger's third stage: gives each second of a job a category, by the rules in
//! `docs/reference/accounting.md`.
//!
//! `passes` drives the stage, and explains why it goes over the attempts more than once. It returns
//! the job's [`Account`](account::Account), from which `summary` takes the figures.
//!
//! - `resolved_attempt` finds each attempt's pauses, the step that it continued from, and whether
//!   its model had diverged.
//! - `attempt_timeline` lays out one attempt up to its last step. `step_baseline` says how long its
//!   steps should have taken, and `excess` shares the rest between pauses and stalls.
//! - `open_ends` finds the cost of the pauses whose end is not logged.
//! - `recurring` finds the delays that are the job's routine, and so no stalls. `data_waits` finds
//!   those that are ordinary waits for data.
//! - `after_last_step` lays out the remainder, which depends on how the attempt ends.
//!   `flush_wait` says how much of it a buffer may hide.
//! - `evidence` records which rule decided each pause and stall, and the job's status.
//! - `rollback` joins the attempts, and turns the work that a restore discarded into lost work.
//! - `diverged_steps` does the same with the steps after the loss stayed NaN or infinite.
//! - `status` decides the job's status, with `stall_deadline` for a job that is running.
//! - `gpu_count` decides how many GPUs each attempt had, and `held_gpus` how many its pods held over
//!   time. `held_start` begins each attempt when it got them.

pub mod account;
mod after_last_step;
mod attempt_timeline;
mod data_waits;
mod diverged_steps;
pub mod evidence;
mod excess;
mod flush_wait;
pub mod gpu_count;
pub mod held_gpus;
pub mod held_start;
mod open_ends;
pub mod passes;
mod recurring;
pub mod resolved_attempt;
pub mod rollback;
mod stall_deadline;
pub mod status;
mod step_baseline;

pub use attempt_timeline::MIN_STARTUP_SECS;
