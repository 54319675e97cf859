//! What happened inside a job's productive time: how fast its steps were, and what held them back.
//!
//! These figures change none of the nine categories. `docs/reference/efficiency.md` says how each
//! is worked out.

use serde::{Deserialize, Serialize};

use super::units::{Seconds, Timestamp};
use crate::util::enum_fallback::enum_fallback;

/// A job's `efficiency`. Rates are means over its productive time, and a figure that the job does
/// not show is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Efficiency {
    /// Model FLOPs utilisation: the share of the GPUs' peak that the steps used.
    pub mfu: Option<f64>,
    pub mfu_source: Option<MfuSource>,
    /// Goodput times `mfu`: the share of the peak that became progress over the job's whole time.
    pub overall: Option<f64>,
    pub tflops_per_gpu: Option<f64>,
    /// The dense BF16 peak of one of the job's GPUs.
    pub peak_tflops_per_gpu: Option<f64>,

    /// For the whole job, and not for one GPU.
    pub tokens_per_second: Option<f64>,
    pub samples_per_second: Option<f64>,
    /// The work of the steps that the job has kept. Steps that a rollback discarded do not count.
    pub tokens: Option<f64>,
    pub samples: Option<f64>,
    pub steps: Option<f64>,
    /// The part of `steps` that ran before the log began, so that no category has its time.
    pub untimed_steps: Option<f64>,
    /// All of the job's GPU cost over `tokens`, in the job's currency.
    pub cost_per_million_tokens: Option<f64>,

    /// The part of the productive time that was spent waiting for input.
    pub data_wait_time: Option<Seconds>,
    /// The part of the productive time by which steps exceeded `best_step_time`, less what is in
    /// `data_wait_time`.
    pub slowdown_time: Option<Seconds>,
    /// The job's best sustained pace, for steps like its latest ones.
    pub best_step_time: Option<Seconds>,
    /// Oldest first. A long job lists only its largest, while `slowdown_time` is complete.
    pub slowdowns: Vec<Slowdown>,
    /// The worst comes first.
    pub stragglers: Vec<Straggler>,
}

impl Efficiency {
    /// Returns the part of the job's `tokens`, `samples` or `steps` that its time and cost paid for.
    pub fn with_known_time(&self, kept: Option<f64>) -> Option<f64> {
        match self.steps.zip(self.untimed_steps).filter(|(steps, _)| *steps > 0.0) {
            Some((steps, untimed)) => Some(kept? * (steps - untimed) / steps),
            None => kept,
        }
    }
}

/// Where a job's MFU comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum MfuSource {
    /// The TFLOP/s that the job printed, over the peak of its GPUs.
    Tflops,
    /// The MFU that the job printed, which rests on the peak that its framework assumed.
    Printed,
    /// An estimate from the GPUs' tensor activity and clock.
    Counters,
    /// Written by a later version of goodput.
    Other,
}
enum_fallback!(MfuSource::Other);

/// A run of steps that took longer than the job's best sustained pace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slowdown {
    /// The first and the last slow step. `None` if the log does not number its steps.
    pub from_step: Option<u64>,
    pub to_step: Option<u64>,
    pub start: Option<Timestamp>,
    /// When it began, in seconds from the job's first line, and how long it lasted.
    pub offset: Option<Seconds>,
    pub duration: Option<Seconds>,
    /// It lasted until the job's latest step.
    pub is_ongoing: bool,
    /// The mean time of its steps, and what they would have taken at the best pace.
    pub step_time: Option<Seconds>,
    pub best_step_time: Option<Seconds>,
    /// Its part of `Efficiency::slowdown_time`.
    pub lost_time: Option<Seconds>,
    pub coincided_with: Vec<Coincidence>,
}

/// Something that changed when a slowdown began, and so may be its cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coincidence {
    pub kind: CoincidenceKind,
    /// A sentence that goodput writes. It never quotes the log, so it needs no redaction.
    pub evidence: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum CoincidenceKind {
    /// Heat or the hardware slowed one of the job's GPUs.
    Throttling,
    /// The job restarted on nodes that it did not have before.
    OtherNodes,
    /// The job restarted, on the same nodes or on unknown ones.
    Restart,
    /// Steps waited longer for their input.
    DataWait,
    /// Written by a later version of goodput.
    Other,
}
enum_fallback!(CoincidenceKind::Other);

/// A rank, node or GPU that is slower than the job's others, which then wait for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Straggler {
    pub source: StragglerSource,
    /// The global rank.
    pub rank: Option<u32>,
    pub node: Option<String>,
    /// The GPU's UUID.
    pub gpu: Option<String>,
    /// A sentence that goodput writes. It never quotes the log, so it needs no redaction.
    pub evidence: String,
}

/// What shows that a rank, node or GPU is a straggler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum StragglerSource {
    /// The timers that the job prints for each rank.
    Timers,
    /// The framework's own straggler report.
    Report,
    /// The samples of the job's GPUs, compared across its nodes.
    Gpus,
    /// Written by a later version of goodput.
    Other,
}
enum_fallback!(StragglerSource::Other);
