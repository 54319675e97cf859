//! Alerts: conditions of a running job that someone should look at. An alert is computed with the
//! job each time, so it clears as soon as its cause is gone.

use serde::{Deserialize, Serialize};

use super::units::Timestamp;
use crate::util::enum_fallback::enum_fallback;

/// A kind of alert. To add one:
///
/// 1. Add a variant here and in [`Alert::ALL`]. The JSON, the metric `goodput.job.alert`, span
///    events and the `Goodput` resource then carry it. A variant that is missing from `ALL` still
///    compiles, but has no metric.
/// 2. If it follows from the logs and the status, write its function in `ledger::summary::alerts`
///    and list that in `raise`. If it follows from one node's GPU samples, as `IdleGpu` does,
///    raise it in `state::gpu_health`. `NoCheckpoint` needs the job's time left, so
///    `ledger::summary::time_limit` raises it later.
/// 3. Give it a label in `output::terminal::report`, and in `output/page/labels.js` if its name is
///    not clear enough. Describe it in `docs/operate/alerts.md`.
/// 4. Test it in `ledger/tests/alerts.rs`, or in `tests/it/alerts.rs` if it needs GPUs. The
///    Prometheus rule `GoodputJobInTrouble` fires for it without any change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Alert {
    /// The job's status is `Stalled`.
    Stalled,
    /// The agent cannot see the job's progress, so it would miss a stall.
    Blind,
    /// Steps have been taking longer than they used to, so throughput has fallen.
    Slow,
    /// Attempts keep dying without writing a new checkpoint.
    CrashLoop,
    /// The job shows no checkpoint, and its time limit will end it before its last step.
    NoCheckpoint,
    /// The loss is NaN or infinite.
    Nan,
    /// The job holds a GPU and does not use it.
    IdleGpu,
    /// One of the job's GPUs is throttled, or behaves unlike the others.
    Straggler,
    /// A pod holds GPUs, and cannot start or hangs before its first known line. Only that pod's
    /// node knows, and it may not export the job. So this is not in [`Alert::ALL`], and
    /// `goodput.workload.unstarted_gpus` is its metric.
    NotStarting,
    /// Written by a later version of goodput.
    Other,
}
enum_fallback!(Alert::Other);

impl Alert {
    /// Every alert that a job's leader raises, with its name in JSON and metrics.
    pub const ALL: [(Self, &str); 8] = [
        (Self::Stalled, "stalled"),
        (Self::Blind, "blind"),
        (Self::Slow, "slow"),
        (Self::CrashLoop, "crash_loop"),
        (Self::NoCheckpoint, "no_checkpoint"),
        (Self::Nan, "nan"),
        (Self::IdleGpu, "idle_gpu"),
        (Self::Straggler, "straggler"),
    ];

    pub fn name(self) -> &'static str {
        let unlisted = if self == Self::NotStarting { "not_starting" } else { "other" };
        Self::ALL.iter().find(|(alert, _)| *alert == self).map_or(unlisted, |(_, name)| name)
    }
}

/// An alert that is active now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FiringAlert {
    pub alert: Alert,
    pub since: Option<Timestamp>,
    /// A sentence that goodput writes. It never quotes the log, so it needs no redaction.
    pub evidence: String,
}
