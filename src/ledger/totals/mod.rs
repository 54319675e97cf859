//! The data that outlives compaction: a job's running totals and its compacted history.
//!
//! These types are stored in the agent's state and shared through the exchange, so their serde
//! names must not change. They are plain data. `summary` computes them from an account, and
//! `compaction` decides what is kept.
//!
//! - `compacted` has `CompactedHistory`, the stored record, which contains all the others.
//! - `sums` has every figure that adds up over a job's life. `failure_stats` has those that only
//!   advice needs. Both are built from `mean` and `histogram`.
//! - `checkpoint_cost`, `evaluation_cost` and `gpu_count` describe one checkpoint, one evaluation,
//!   and one attempt's GPUs.
//! - `work` has the part of `sums` that says what the steps did, and `peak_sums` on which GPUs.
//! - `pace_history` has the step times that slowdowns are found in.
//! - `divergence` says where the loss stopped being finite.

pub mod checkpoint_cost;
pub mod compacted;
pub mod divergence;
pub mod evaluation_cost;
pub mod failure_stats;
pub mod gpu_count;
pub mod histogram;
mod mean;
pub mod pace_history;
pub mod peak_sums;
pub mod sums;
pub mod work;
