//! Tracks how far each job has been exported.
//!
//! This progress is stored with the agent's state, and passed to the agent that exports the job
//! next, so that neither a restart nor a handover repeats or skips anything.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::metrics::jobs::{FINISHED_SERIES_TTL_SECS, JobSeries};
#[cfg(test)]
use super::traces::outbox::MIN_STABLE_SECS;
use super::traces::outbox::Outbox;
use super::traces::spans;
use crate::model::export_progress::ExportProgress;
use crate::model::redact::{HoldsLogText, Policy};
use crate::model::snapshot::AccountedJob;
#[cfg(test)]
use crate::model::snapshot::Snapshot;
use crate::util::sync::lock;
use crate::util::time::Time;

/// The export progress of all jobs, for both signals.
///
/// The exporters advance it. The agent's state and the exchange save it with `all_progress` or
/// `progress_of`, load it with `restore`, and ask it whether a job may be compacted or forgotten.
/// Code that needs both locks takes `series` first.
#[derive(Default)]
pub struct ExportTracker {
    pub series: Mutex<JobSeries>,
    pub outbox: Mutex<Outbox>,
}

impl ExportTracker {
    /// Returns every job's progress, by `Job::key`.
    pub fn all_progress(&self) -> BTreeMap<String, ExportProgress> {
        let mut progress: BTreeMap<String, ExportProgress> = BTreeMap::new();
        for (key, spans) in lock(&self.outbox).all_progress() {
            progress.entry(key.clone()).or_default().spans = spans;
        }
        for (key, series) in &lock(&self.series).progress {
            progress.entry(key.clone()).or_default().series = series.clone();
        }
        progress
    }

    pub fn progress_of(&self, key: &str) -> ExportProgress {
        let series = lock(&self.series).progress.get(key).cloned().unwrap_or_default();
        ExportProgress { spans: lock(&self.outbox).progress_of(key), series }
    }

    /// Merges a job's stored progress into the tracker, keeping the later position of each lane.
    pub fn restore(&self, key: &str, mut progress: ExportProgress) {
        // The progress names the nodes that were blamed, and those names are exported again as
        // labels.
        progress.redact(&Policy::Masked);
        lock(&self.outbox).restore(key, progress.spans);
        lock(&self.series).progress.entry(key.to_owned()).or_default().merge(progress.series);
    }

    /// Marks a finished job as fully exported. Another agent has exported it, and kept no progress
    /// for it.
    pub fn restore_as_sent(&self, job: &AccountedJob) {
        let mut progress = ExportProgress::default();
        progress.series.finished_since = Some(0.0);
        self.restore(&job.key(), progress);
        let mut outbox = lock(&self.outbox);
        spans::ended_spans(job).iter().for_each(|span| outbox.mark_sent(job, span));
    }

    /// Returns whether the job's final totals and all of its spans have been exported.
    pub fn has_sent_all(&self, job: &AccountedJob) -> bool {
        let has_sent_totals = lock(&self.series)
            .progress
            .get(&job.key())
            .is_some_and(|series| series.finished_since.is_some());
        has_sent_totals && self.unsent_from(job).is_none()
    }

    /// Returns the earliest start of the job's unsent spans.
    pub fn unsent_from(&self, job: &AccountedJob) -> Option<Time> {
        lock(&self.outbox).unsent_from(job)
    }

    /// Returns whether a finished job's series have expired and all of its spans have been sent. If
    /// metrics are not pushed, the series' lifetime may count from `over_since`, when the job
    /// ended.
    pub fn is_done_with(&self, job: &AccountedJob, over_since: Time, now: Time) -> bool {
        let series = lock(&self.series);
        let delivered_at =
            series.progress.get(&job.key()).and_then(|progress| progress.finished_since);
        let since = delivered_at.or((!series.is_pushed).then_some(over_since));
        since.is_some_and(|since| now - since > FINISHED_SERIES_TTL_SECS)
            && self.unsent_from(job).is_none()
    }

    /// Simulates one export to a collector that accepts everything. Returns the job id of each
    /// point, and a description of each span.
    #[cfg(test)]
    pub fn simulate_export(&self, snapshot: &Snapshot, now: Time) -> (Vec<String>, Vec<String>) {
        let mut series = lock(&self.series);
        let mut outbox = lock(&self.outbox);
        series.is_pushed = true;
        outbox.is_in_use = true;
        let points = series.points(snapshot, &BTreeMap::new(), now).0;
        series.mark_delivered(snapshot, now);
        let labels = points.into_iter().flat_map(|point| point.labels);
        let ids = labels.filter(|(name, _)| name == "goodput.job.id").map(|(_, id)| id);
        let due = outbox.due(snapshot, now, MIN_STABLE_SECS);
        due.iter().for_each(|(job, span)| outbox.mark_sent(job, span));
        let spans =
            due.iter().map(|(job, span)| format!("{} {} {}", job.id, span.name, span.start));
        (ids.collect(), spans.collect())
    }

    #[cfg(test)]
    pub fn count_series(&self, snapshot: &Snapshot, now: Time) -> usize {
        lock(&self.series).points(snapshot, &BTreeMap::new(), now).0.len()
    }
}
