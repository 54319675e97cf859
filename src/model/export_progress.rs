use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::event::Reason;
use super::redact::{Form, Gate, HoldsLogText, redact_optional};
use super::snapshot::{Alert, Firing, Job};
use crate::util::time::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExportProgress {
    pub spans: SpanProgress,
    pub series: SeriesProgress,
}

impl HoldsLogText for ExportProgress {
    fn redact(&mut self, gate: &dyn Gate) {
        self.series.redact(gate);
    }
}

/// For each lane, the start and the end of the last span sent.
pub type SpanMarks = [(Time, Time); 3];

const MAX_ALERTS: usize = 64;

/// What is stored of a job's spans.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SpanProgress {
    pub marks: SpanMarks,
    /// The alerts that began to fire since the last root that was sent, and when.
    pub raised: Vec<(Time, Firing)>,
    firing: Vec<Alert>,
}

impl SpanProgress {
    pub fn note_alerts(&mut self, job: &Job, now: Time) {
        let new = job.alert_details.iter().filter(|own| !self.firing.contains(&own.alert));
        let until = job.timeline.last().map_or(now, |last| last.end);
        self.raised.extend(
            new.take(MAX_ALERTS.saturating_sub(self.raised.len())).map(|own| (until, own.clone())),
        );
        self.firing.clone_from(&job.alerts);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SeriesProgress {
    pub finished_since: Option<Time>,
    /// A reason that late evidence changes falls to 0. If it just ended, Prometheus would count
    /// both for five minutes.
    pub blames: BTreeSet<(Reason, Option<String>)>,
}

impl SeriesProgress {
    pub fn merge(&mut self, other: Self) {
        self.finished_since = other.finished_since.or(self.finished_since);
        self.blames.extend(other.blames);
    }
}

impl HoldsLogText for SeriesProgress {
    fn redact(&mut self, gate: &dyn Gate) {
        for (reason, mut node) in std::mem::take(&mut self.blames) {
            redact_optional(gate, Form::Name, &mut node);
            self.blames.insert((reason, node));
        }
    }
}
