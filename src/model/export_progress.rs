//! The stored record of how far one job has been exported. `output::progress` maintains it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::event::Reason;
use super::redact::{HoldsLogText, Redactor, TextForm, redact_optional};
use super::snapshot::{Alert, FiringAlert};
use crate::model::snapshot::AccountedJob;
use crate::util::time::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExportProgress {
    pub spans: SpanProgress,
    pub series: SeriesProgress,
}

impl HoldsLogText for ExportProgress {
    fn redact(&mut self, gate: &dyn Redactor) {
        self.series.redact(gate);
    }
}

/// The start and the end of the last span sent, for each lane: roots, timeline and phases.
pub type LastSentSpans = [(Time, Time); 3];

/// Bounds the stored progress of a job whose alerts keep starting and stopping.
const MAX_RAISED_ALERTS: usize = 64;

/// How far a job's spans have been sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SpanProgress {
    #[serde(rename = "marks")]
    pub last_sent: LastSentSpans,
    /// The alerts that started to fire since the last root span that was sent, each with its time.
    /// They become events of their root span.
    #[serde(rename = "raised")]
    pub raised_alerts: Vec<(Time, FiringAlert)>,
    /// The alerts that were firing at the last call of `record_new_alerts`.
    firing: Vec<Alert>,
}

impl SpanProgress {
    /// Adds the job's newly firing alerts to `raised_alerts`, dated at the end of its timeline.
    pub fn record_new_alerts(&mut self, job: &AccountedJob, now: Time) {
        let new = job.alert_details.iter().filter(|firing| !self.firing.contains(&firing.alert));
        let raised_at = job.timeline.last().map_or(now, |last| last.end);
        self.raised_alerts.extend(
            new.take(MAX_RAISED_ALERTS.saturating_sub(self.raised_alerts.len()))
                .map(|firing| (raised_at, firing.clone())),
        );
        self.firing.clone_from(&job.alerts);
    }
}

/// What has been exported of a job's metrics.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SeriesProgress {
    /// When the finished job's final totals were first delivered. Its series expire a while after
    /// that.
    pub finished_since: Option<Time>,
    /// Every reason and node for which a series of interruptions has been exported. If a later log
    /// line changes an interruption's cause, the old series must fall to 0. If it simply ended,
    /// Prometheus would count both causes for five minutes.
    #[serde(rename = "blames")]
    pub interruption_causes: BTreeSet<(Reason, Option<String>)>,
}

impl SeriesProgress {
    pub fn merge(&mut self, other: Self) {
        self.finished_since = other.finished_since.or(self.finished_since);
        self.interruption_causes.extend(other.interruption_causes);
    }
}

impl HoldsLogText for SeriesProgress {
    fn redact(&mut self, gate: &dyn Redactor) {
        for (reason, mut node) in std::mem::take(&mut self.interruption_causes) {
            redact_optional(gate, TextForm::Name, &mut node);
            self.interruption_causes.insert((reason, node));
        }
    }
}
