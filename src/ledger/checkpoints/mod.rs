//! Checkpoints, evaluations and restores (rules 4 and 5 of `docs/reference/accounting.md`).
//!
//! `timeline::resolved_attempt` calls this module for each attempt, before its time is laid out:
//!
//! - `collect` groups an attempt's lines into [`Pause`](pause::Pause)s, one for each checkpoint or
//!   evaluation, and `pause` tracks what those lines say about its cost.
//! - `completion` decides which checkpoints are complete.
//! - `delay_period` finds delays that recur at a fixed period, and `unlogged` decides whether they
//!   are checkpoints that the framework does not log.
//! - `index` finds the checkpoints of earlier attempts by step.
//! - `restore` decides which step an attempt continued from.

pub mod collect;
mod completion;
pub mod delay_period;
pub mod index;
pub mod pause;
pub mod restore;
pub mod unlogged;
