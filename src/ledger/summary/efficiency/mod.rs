//! Looks inside a job's productive time, and fills in its `Efficiency`.
//!
//! | File | Does |
//! |---|---|
//! | `step_clock` | says how long any of an attempt's steps took, and what interrupted them |
//! | `histories` | finds the readings of an attempt in its sources, and gives them its step numbers |
//! | `pieces` | turns one history into values for ranges of steps, without warm-up and pauses |
//! | `amounts` | chooses among the readings of one figure, and sums them over any steps |
//! | `readings` | gives the data wait and the work per step, for any period of an attempt |
//! | `work` | adds up the kept and the lost steps of all attempts, for `Sums` |
//! | `throughput` | fills in the totals, the rates and the data wait from those sums |
//! | `peak` | finds the peak TFLOP/s of each attempt's GPUs |
//! | `mfu` | fills in MFU, from printed figures or from the GPUs' counters |
//! | `slowdown` | finds the steps that exceeded the job's best pace |
//!
//! `docs/reference/efficiency.md` states the rules.

mod amounts;
mod histories;
mod mfu;
pub mod peak;
mod pieces;
pub mod readings;
pub mod slowdown;
mod step_clock;
mod throughput;
pub mod work;

use super::clock::JobClock;
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::sums::Sums;
use crate::model::snapshot::Job;

/// The job must have its times, its steps and its cost.
pub(super) fn add(job: &mut Job, account: &Account<'_>, sums: &Sums, clock: JobClock) {
    throughput::add(job, account, sums, clock);
    mfu::add(job, account, sums);
}
