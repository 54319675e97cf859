//! `Job`: one job exactly as the JSON shows it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::advice::Advice;
use super::alert::{Alert, FiringAlert};
use super::category::Category;
use super::caveat::{self, Caveat};
use super::confidence::Confidence;
use super::decision::Decision;
use super::detail;
use super::efficiency::Efficiency;
use super::events::{CauseCount, Checkpoint, Interruption, Phase, Restore};
use super::gpus::{Amounts, GpuSource, OtherCost, whole_if_possible};
use super::times::Times;
use super::units::{Seconds, Timestamp, rounded_hours};
use crate::model::digest::TimeBasis;
use crate::util::enum_fallback::enum_fallback;
use crate::util::time::Time;

/// One job as users see it, in `goodput report --json` and at `/api/v1/jobs`.
///
/// The ledger computes a `Job` from scratch every time. It is also read back, from another agent's
/// JSON and from compacted history, so every field has a default. A figure that the logs cannot
/// show is `None`, never 0. If `times` is known, it adds up to `training_time`. Lists are oldest
/// first and may have lost their oldest entries to compaction, while the counts beside them are
/// complete.
///
/// The timeline and the agent's flags are in `AccountedJob`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Job {
    pub id: String,
    pub name: String,
    pub namespace: Option<String>,
    /// The highest-priority profile that identified the job's logs.
    pub profile: Option<String>,
    /// The name of the model being trained, if the log prints it.
    pub model: Option<String>,
    /// The cross-validation fold, if the log prints it.
    pub fold: Option<String>,
    pub nodes: Vec<String>,
    /// The Slurm job ids of its attempts.
    pub scheduler_ids: Vec<String>,
    /// The Slurm account.
    pub account: Option<String>,
    /// The kind of the Kubernetes object that owns the job's pods.
    pub kind: Option<String>,
    /// The name of the sweep that the job is a trial of.
    pub group: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub priority: Option<i32>,
    /// From an annotation on the job's pods, or from its Slurm comment.
    pub description: Option<String>,
    /// From the job's submission until it first held a GPU. This is not part of `training_time`.
    pub queue_time: Option<Seconds>,

    pub time_basis: TimeBasis,
    pub status: Status,
    /// The agent has not accounted for all of the job's logs yet, so every other field is as of an
    /// earlier moment. It is left out of the JSON when false.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub catching_up: bool,
    /// The exit code of a finished job. For a signal, it is 128 plus the signal's number.
    pub exit_code: Option<i32>,

    pub first_step: Option<u64>,
    pub current_step: Option<u64>,
    /// Above `current_step` while the job repeats steps after a rollback.
    pub highest_step: Option<u64>,
    pub total_steps: Option<u64>,
    /// The number of step lines.
    pub step_reports: u64,
    /// The mean over all steps that no pause or stall delayed.
    pub avg_step_time: Option<Seconds>,
    /// The typical time of the latest steps.
    pub usual_step_time: Option<Seconds>,
    pub avg_tflops_per_gpu: Option<f64>,
    pub loss: Option<f64>,
    /// The loss became NaN or infinite and stayed so, and the job has not gone back to a checkpoint
    /// from before that.
    pub diverged: bool,
    /// The first step whose line shows that, if the log numbers its steps.
    pub diverged_step: Option<u64>,
    /// The latest of each value that the profiles capture, and the totals of their counters.
    #[serde(deserialize_with = "detail::null_as_nan")]
    pub metrics: BTreeMap<String, f64>,

    /// Set if the times, costs, checkpoints and interruptions cover only a period of the job's
    /// life.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<Period>,
    /// The job's wall-clock time, including the waits between attempts.
    pub training_time: Option<Seconds>,
    #[serde(flatten)]
    pub times: Times,
    /// The productive share of `training_time`. `None` until the job has done a step.
    pub goodput: Option<f64>,
    /// `None` where `goodput` is, and in a job that an earlier version computed.
    pub confidence: Option<Confidence>,
    /// See `Times::runtime_goodput`.
    pub runtime_goodput: Option<f64>,
    /// The share of `training_time` that was not spent waiting to be rescheduled.
    pub scheduling_goodput: Option<f64>,
    pub efficiency: Efficiency,

    /// The number of GPUs in the latest attempt. A shared GPU counts as a fraction.
    #[serde(serialize_with = "whole_if_possible")]
    pub gpus: Option<f64>,
    pub gpu_source: Option<GpuSource>,
    pub gpu_model: Option<String>,
    pub gpus_shared: bool,
    pub gpu_seconds: Option<Amounts>,
    pub gpu_hours: Option<f64>,
    pub lost_gpu_hours: Option<f64>,
    /// The cost of the GPU time that was priced in `currency`. `set_bill` sets the fields from here
    /// to `other_costs`.
    pub gpu_costs: Option<Amounts>,
    pub gpu_cost: Option<f64>,
    pub lost_gpu_cost: Option<f64>,
    pub currency: Option<String>,
    /// The cost leaves out some GPU time, which the next two fields account for. All three are left
    /// out of the JSON unless they apply.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_cost_partial: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unpriced_gpu_hours: Option<f64>,
    /// The cost of the time that was priced in earlier currencies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_costs: Vec<OtherCost>,
    pub energy_joules: Option<f64>,

    pub checkpoint_count: usize,
    pub last_checkpoint_step: Option<u64>,
    pub last_checkpoint_time: Option<Timestamp>,
    pub last_checkpoint_duration: Option<Seconds>,
    pub avg_checkpoint_duration: Option<Seconds>,
    pub checkpoints: Vec<Checkpoint>,
    pub restores: Vec<Restore>,
    pub attempt_count: usize,
    pub interruption_count: usize,
    pub interruptions: Vec<Interruption>,
    /// All interruptions, including those no longer listed, counted by reason and node.
    pub causes: Vec<CauseCount>,
    /// The last interruption, while the job has not yet resumed from it.
    pub pending_interruption: Option<Interruption>,
    pub phases: BTreeMap<String, Phase>,
    pub alerts: Vec<Alert>,
    /// One entry for each of `alerts`. `raise` keeps the two lists in step.
    pub alert_details: Vec<FiringAlert>,
    pub advice: Vec<Advice>,
    /// For an estimate, the main reason comes first. See `estimate_reason`.
    #[serde(flatten, with = "caveat::fields")]
    pub caveats: Vec<Caveat>,
    pub training_start_time: Option<Timestamp>,
    pub last_updated: Option<Timestamp>,
    /// The time since the last step line. `None` once the job has ended.
    pub progress_age: Option<Seconds>,
    /// The estimated time until the last step, if the job keeps its pace and nothing fails.
    pub time_left: Option<Seconds>,
    /// Computed only on request, because it is large.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<Box<detail::Detail>>,
    /// Listed only by `goodput report --explain`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decisions: Option<Vec<Decision>>,
}

impl Job {
    /// Empties the lists that grow with the job's history, and keeps their counts.
    pub fn shorten(&mut self) {
        self.checkpoints = Vec::new();
        self.restores = Vec::new();
        self.interruptions = Vec::new();
    }

    /// Returns a key that is unique across namespaces. A pod may claim any id, but cannot leave its
    /// namespace.
    pub fn key(&self) -> String {
        match &self.namespace {
            Some(namespace) if self.kind.is_some() => format!("{namespace}/{}", self.id),
            _ => self.id.clone(),
        }
    }

    /// Returns when each listed checkpoint was completed.
    pub fn checkpoint_times(&self) -> impl Iterator<Item = Time> + Clone {
        self.checkpoints.iter().filter_map(|checkpoint| Some(checkpoint.timestamp?.0))
    }

    /// Returns when each listed interruption happened.
    pub fn interruption_times(&self) -> impl Iterator<Item = Time> + Clone {
        self.interruptions.iter().filter_map(|interruption| Some(interruption.t_interrupt?.0))
    }

    /// Returns whether the job is known to have finished. The unread part of a log may hold a
    /// restart.
    pub fn has_finished(&self) -> bool {
        self.status.is_final() && !self.catching_up
    }

    /// Returns whether this is only a workload that has yet to train, and so has no figures. See
    /// `model::unstarted`.
    pub fn has_not_started(&self) -> bool {
        matches!(self.status, Status::Queued | Status::Initializing)
            && self.attempt_count == 0
            && !self.catching_up
    }

    pub fn mark_catching_up(&mut self) {
        if !self.catching_up {
            self.catching_up = true;
            self.caveats.insert(0, Caveat::CatchingUp);
        }
    }

    /// Returns whether the job has spent time, but only on starting. It then has times, so that its
    /// counters never go back, but no goodput.
    pub fn is_only_starting(&self) -> bool {
        self.goodput.is_none() && self.times.total() > Some(0.0)
    }

    /// Returns whether the job has neither trained nor failed. Its time is then not lost, since it
    /// may be doing other work, such as an evaluation.
    pub fn may_not_be_training(&self) -> bool {
        let has_failed = self.attempt_count > 1
            || matches!(self.status, Status::Failed | Status::PendingRestart);
        self.is_only_starting() && !has_failed
    }

    pub fn is_estimate(&self) -> bool {
        self.confidence == Some(Confidence::Estimated)
    }

    /// Returns the main reason why the job's goodput is an estimate, if it is one.
    pub fn estimate_reason(&self) -> Option<&Caveat> {
        let first = self.caveats.iter().find(|caveat| **caveat != Caveat::CatchingUp);
        if self.is_estimate() { first } else { None }
    }

    /// Adds a caveat that alone makes the job's goodput an estimate.
    pub fn mark_estimate(&mut self, reason: Caveat) {
        if self.goodput.is_some() && !self.is_estimate() {
            self.confidence = Some(Confidence::Estimated);
            self.caveats.insert(usize::from(self.catching_up).min(self.caveats.len()), reason);
        } else {
            self.caveats.push(reason);
        }
    }

    /// Returns the sentence that tells users of a divergence, if the job has diverged.
    pub fn divergence_text(&self) -> Option<String> {
        let by_step = self.diverged_step.map(|step| format!(" by step {step}")).unwrap_or_default();
        self.diverged.then(|| {
            format!(
                "The loss became NaN or infinite{by_step}, and stayed so. The steps since then are \
                 lost work, and their checkpoints are unusable. Resume from an earlier one."
            )
        })
    }

    /// Returns the texts of all caveats as one paragraph.
    pub fn caveats_text(&self) -> String {
        self.caveats.iter().map(Caveat::to_string).collect::<Vec<_>>().join(" ")
    }

    /// Returns whether the job lists this caveat, possibly with other details.
    pub fn has_caveat(&self, caveat: &Caveat) -> bool {
        self.caveats.iter().any(|listed| listed.is_same_as(caveat))
    }

    /// Appends a caveat, unless the job already lists it.
    pub fn add_caveat(&mut self, caveat: Caveat) {
        if !self.has_caveat(&caveat) {
            self.caveats.push(caveat);
        }
    }

    /// Sets the job's GPU-seconds, and the two totals that follow from them.
    pub fn set_gpu_time(&mut self, seconds: Option<Amounts>) {
        let lost =
            if self.may_not_be_training() { None } else { seconds.as_ref().map(Amounts::lost) };
        self.gpu_seconds = seconds;
        self.gpu_hours = seconds.map(|seconds| rounded_hours(seconds.total()));
        self.lost_gpu_hours = lost.map(rounded_hours);
    }

    /// Sets the job's times, and the three goodputs that follow from them unless the job
    /// `is_only_starting`.
    pub fn set_times(&mut self, times: Times, is_only_starting: bool) {
        self.times = times;
        let rated = if is_only_starting { Times(None) } else { times };
        self.goodput = rated.share(Category::Productive);
        self.runtime_goodput = rated.runtime_goodput();
        self.scheduling_goodput = rated.share(Category::Reschedule).map(|share| 1.0 - share);
        self.confidence = self.goodput.and(self.confidence);
    }

    /// Adds an alert, in place of any earlier one of the same kind.
    pub fn raise(&mut self, firing: FiringAlert) {
        self.alerts.retain(|alert| *alert != firing.alert);
        self.alert_details.retain(|earlier| earlier.alert != firing.alert);
        self.alerts.push(firing.alert);
        self.alert_details.push(firing);
    }
}

/// Where a job is in its life. `ledger::timeline::status` decides it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum Status {
    /// Its scheduler has suspended it, or has not started it yet.
    Queued,
    /// The current attempt has not done a step yet.
    Initializing,
    Training,
    /// It has shown no progress for longer than its stall deadline allows.
    Stalled,
    /// Its last attempt has died, and it may still be restarted.
    PendingRestart,
    Succeeded,
    Failed,
    /// No profile identifies its log.
    #[default]
    Unrecognized,
}
enum_fallback!(Status::Unrecognized);

impl Status {
    pub const ALL: [Self; 8] = [
        Self::Queued,
        Self::Initializing,
        Self::Training,
        Self::Stalled,
        Self::PendingRestart,
        Self::Succeeded,
        Self::Failed,
        Self::Unrecognized,
    ];

    pub fn can_alert(self) -> bool {
        !self.is_final() && self != Self::Queued
    }

    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

/// The part of a job's life that lies in the period that was asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Period {
    pub since: Timestamp,
    pub until: Timestamp,
    /// The most by which a category may be off, because the period begins or ends in compacted
    /// history.
    pub error_bound: Seconds,
}

impl Period {
    /// An error this small would change no decision, so it gets no caveat.
    const MAX_NEGLIGIBLE_ERROR_SECS: f64 = 0.5;

    pub fn is_approximate(&self) -> bool {
        self.error_bound.0 > Self::MAX_NEGLIGIBLE_ERROR_SECS
    }
}
