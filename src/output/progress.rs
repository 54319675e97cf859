//! How far each job has been exported. It is stored, and handed to whoever exports the job next.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::metrics::jobs::{FINISHED_SERIES_TTL_SECS, JobSeries};
use super::traces::outbox::Outbox;
use super::traces::spans;
use crate::model::export_progress::ExportProgress;
use crate::model::redact::{HoldsLogText, Policy};
use crate::model::snapshot::Job;
use crate::util::sync::lock;
use crate::util::time::Time;

#[derive(Default)]
pub struct ExportTracker {
    pub series: Mutex<JobSeries>,
    pub outbox: Mutex<Outbox>,
}

impl ExportTracker {
    /// By `Job::key`.
    pub fn marks(&self) -> BTreeMap<String, ExportProgress> {
        let mut marks: BTreeMap<String, ExportProgress> = BTreeMap::new();
        for (key, spans) in lock(&self.outbox).marks() {
            marks.entry(key.clone()).or_default().spans = spans;
        }
        for (key, said) in &lock(&self.series).said {
            marks.entry(key.clone()).or_default().series = said.clone();
        }
        marks
    }

    pub fn marks_of(&self, key: &str) -> ExportProgress {
        let series = lock(&self.series).said.get(key).cloned().unwrap_or_default();
        ExportProgress { spans: lock(&self.outbox).marks_of(key), series }
    }

    /// Of those and its own, it keeps whichever are further.
    pub fn restore(&self, key: &str, mut marks: ExportProgress) {
        // Marks name the nodes that were blamed, and those names are exported again as labels.
        marks.redact(&Policy::Masked);
        lock(&self.outbox).restore(key, marks.spans);
        lock(&self.series).said.entry(key.to_owned()).or_default().merge(marks.series);
    }

    /// For a finished job that another agent has exported in full, and kept no marks of.
    pub fn restore_as_sent(&self, job: &Job) {
        let mut marks = ExportProgress::default();
        marks.series.finished_since = Some(0.0);
        self.restore(&job.key(), marks);
        let mut outbox = lock(&self.outbox);
        spans::ended(job).iter().for_each(|span| outbox.mark_sent(job, span));
    }

    /// Whether the job's final totals and all of its spans have been exported.
    pub fn has_sent_all(&self, job: &Job) -> bool {
        let has_sent_totals = lock(&self.series)
            .said
            .get(&job.key())
            .is_some_and(|said| said.finished_since.is_some());
        has_sent_totals && self.unsent_from(job).is_none()
    }

    /// The start of the job's first span that is still to be sent.
    pub fn unsent_from(&self, job: &Job) -> Option<Time> {
        lock(&self.outbox).unsent_from(job)
    }

    /// Whether all has been said of a job that has been over since then.
    pub fn is_done_with(&self, job: &Job, over_since: Time, now: Time) -> bool {
        let series = lock(&self.series);
        let taken = series.said.get(&job.key()).and_then(|said| said.finished_since);
        let since = taken.or((!series.are_pushed).then_some(over_since));
        since.is_some_and(|since| now - since > FINISHED_SERIES_TTL_SECS)
            && self.unsent_from(job).is_none()
    }

    /// One export to a collector that takes everything. Returns the job id of each point,
    /// and a description of each span.
    #[cfg(test)]
    pub fn push(
        &self,
        snapshot: &crate::model::snapshot::Snapshot,
        now: Time,
    ) -> (Vec<String>, Vec<String>) {
        let (mut series, mut outbox) = (lock(&self.series), lock(&self.outbox));
        (series.are_pushed, outbox.is_in_use) = (true, true);
        let points = series.points(snapshot, &BTreeMap::new(), now).0;
        series.taken(snapshot, now);
        let labels = points.into_iter().flat_map(|point| point.labels);
        let ids = labels.filter(|(name, _)| name == "goodput.job.id").map(|(_, id)| id);
        let due = outbox.due(snapshot, now, super::traces::outbox::SETTLING);
        due.iter().for_each(|(job, span)| outbox.mark_sent(job, span));
        let spans =
            due.iter().map(|(job, span)| format!("{} {} {}", job.id, span.name, span.start));
        (ids.collect(), spans.collect())
    }

    #[cfg(test)]
    pub fn series_in(&self, snapshot: &crate::model::snapshot::Snapshot, now: Time) -> usize {
        lock(&self.series).points(snapshot, &BTreeMap::new(), now).0.len()
    }
}
