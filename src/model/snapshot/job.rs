//! One job, as users see it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::advice::Advice;
use super::alert::{Alert, Firing};
use super::caveat::Caveat;
use super::detail;
use super::events::{Blame, Checkpoint, Interruption, Phase, Restore};
use super::gpus::{Amounts, GpuSource, whole_if_possible};
use super::times::Times;
use super::units::{Seconds, Timestamp};
use crate::model::digest::TimeBasis;
use crate::util::enum_fallback::enum_fallback;
use crate::util::time::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Job {
    pub id: String,
    pub name: String,
    pub namespace: Option<String>,
    pub profile: Option<String>,
    pub model: Option<String>,
    pub fold: Option<String>,
    pub nodes: Vec<String>,
    pub scheduler_ids: Vec<String>,
    pub account: Option<String>,
    /// Of the Kubernetes object that owns its pods.
    pub kind: Option<String>,
    /// The sweep that it is a trial of.
    pub group: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub priority: Option<i32>,
    /// Its pods' annotation, or its Slurm comment.
    pub description: Option<String>,
    /// From its submission to its first line, which is no part of `training_time`.
    pub queue_time: Option<Seconds>,

    pub time_basis: TimeBasis,
    pub status: Status,
    /// The agent has not accounted for all of the job's logs yet, so every other field is as of an
    /// earlier moment. It is left out of the JSON when false.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub catching_up: bool,
    /// Of a finished job, as its scheduler tells it. A signal is 128 and its number.
    pub exit_code: Option<i32>,

    pub first_step: Option<u64>,
    pub current_step: Option<u64>,
    pub highest_step: Option<u64>,
    pub total_steps: Option<u64>,
    pub step_reports: u64,
    pub avg_step_time: Option<Seconds>,
    pub usual_step_time: Option<Seconds>,
    pub avg_tflops_per_gpu: Option<f64>,
    pub loss: Option<f64>,
    #[serde(deserialize_with = "detail::null_as_nan")]
    pub metrics: BTreeMap<String, f64>,

    /// The part of its life that the times, costs, checkpoints and interruptions are of, if not all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<Period>,
    pub training_time: Option<Seconds>,
    #[serde(flatten)]
    pub times: Times,
    pub goodput: Option<f64>,
    pub runtime_goodput: Option<f64>,
    pub scheduling_goodput: Option<f64>,

    #[serde(serialize_with = "whole_if_possible")]
    pub gpus: Option<f64>,
    pub gpu_source: Option<GpuSource>,
    pub gpu_model: Option<String>,
    pub gpus_shared: bool,
    pub gpu_seconds: Option<Amounts>,
    pub gpu_hours: Option<f64>,
    pub lost_gpu_hours: Option<f64>,
    pub gpu_costs: Option<Amounts>,
    pub gpu_cost: Option<f64>,
    pub lost_gpu_cost: Option<f64>,
    pub currency: Option<String>,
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
    pub causes: Vec<Blame>,
    pub pending_interruption: Option<Interruption>,
    pub phases: BTreeMap<String, Phase>,
    pub alerts: Vec<Alert>,
    pub alert_details: Vec<Firing>,
    pub advice: Vec<Advice>,
    pub caveats: Vec<Caveat>,
    pub training_start_time: Option<Timestamp>,
    pub last_updated: Option<Timestamp>,
    /// Since the last step, for a job that has not ended.
    pub progress_age: Option<Seconds>,
    /// Until its last step, if it goes on as it has and nothing fails.
    pub time_left: Option<Seconds>,
    /// Only where it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<Box<detail::Detail>>,
}

impl Job {
    /// Empties the lists that grow with its history. Their counts stay.
    pub fn shorten(&mut self) {
        (self.checkpoints, self.restores, self.interruptions) = Default::default();
    }

    /// A pod may claim any id, but only within its own namespace.
    pub fn key(&self) -> String {
        match self.namespace.as_ref().filter(|_| self.kind.is_some()) {
            Some(namespace) => format!("{namespace}/{}", self.id),
            None => self.id.clone(),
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

    /// Whether it is known to have finished. The unread part of a log may hold a restart.
    pub fn has_finished(&self) -> bool {
        self.status.is_final() && !self.catching_up
    }

    pub fn mark_catching_up(&mut self) {
        if !std::mem::replace(&mut self.catching_up, true) {
            self.caveats.insert(0, Caveat::CatchingUp);
        }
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

    pub fn raise(&mut self, firing: Firing) {
        self.clear(firing.alert);
        self.alerts.push(firing.alert);
        self.alert_details.push(firing);
    }

    pub fn clear(&mut self, alert: Alert) {
        self.alerts.retain(|own| *own != alert);
        self.alert_details.retain(|own| own.alert != alert);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum Status {
    Queued,
    Initializing,
    Training,
    Stalled,
    PendingRestart,
    Succeeded,
    Failed,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Period {
    pub since: Timestamp,
    pub until: Timestamp,
    /// The most by which a category may be off, where an end lies in settled history.
    pub error_bound: Seconds,
}

impl Job {
    /// Sets its GPU-seconds and their cost, with the sums of both.
    pub fn set_spending(&mut self, seconds: Option<Amounts>, money: Option<Amounts>) {
        let hours = |seconds: f64| Seconds(seconds / 3600.0).rounded();
        self.gpu_hours = seconds.map(|own| hours(own.total()));
        self.lost_gpu_hours = seconds.map(|own| hours(own.lost()));
        self.gpu_cost = money.map(|own| Seconds(own.total()).rounded());
        self.lost_gpu_cost = money.map(|own| Seconds(own.lost()).rounded());
        (self.gpu_seconds, self.gpu_costs) = (seconds, money);
    }
}
