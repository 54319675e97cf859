//! Checkpoints, evaluations and restores (rules 4 and 5 of `docs/reference/accounting.md`).
//!
//! `timeline::resolved_attempt` calls this module for each attempt, before its time is laid out:
//!
//! - `collect` groups an attempt's lines into [`Pause`](pause::Pause)s, one for each checkpoint or
//!   evaluation, and `pause` tracks what those lines say about its cost.
//! - `unlogged` infers checkpoints from delays that recur, for frameworks that log none.
//! - `index` finds the checkpoints of earlier attempts by step.
//! - `restore` decides which step an attempt continued from.

pub mod collect;
pub mod index;
pub mod pause;
pub mod restore;
pub mod unlogged;
