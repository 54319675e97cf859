//! Decides which spans are due to be sent.

use std::collections::BTreeMap;

use super::spans::{self, Span, SpanLane};
use crate::model::export_progress::{LastSentSpans, SpanProgress};
use crate::model::snapshot::{AccountedJob, Snapshot};
use crate::util::fair_share;
use crate::util::time::Time;

/// A span is sent once it has ended and stayed the same for this long. A later log line can still
/// move its bounds, and a span that has been sent cannot be corrected.
pub const MIN_STABLE_SECS: f64 = 10.0;
/// A span whose bounds move by less than this counts as unchanged. Estimates such as the typical
/// step time shift a little with each new step.
const TIME_TOLERANCE_SECS: f64 = 0.5;

/// Tracks how far each job's spans have been sent.
///
/// The exporter calls `due` with each snapshot, and `mark_sent` for each span that is done, in the
/// order given. The outbox is not a queue: `due` derives the spans from the snapshot again, so a
/// failed export needs no cleanup. For each lane of a job, only the last sent span is remembered,
/// and a correction to an earlier span is never sent.
///
/// `ExportTracker` holds the outbox behind a mutex.
#[derive(Default)]
pub struct Outbox {
    /// Whether traces are exported. If not, no span counts as unsent.
    pub is_in_use: bool,
    /// By `Job::key`.
    jobs: BTreeMap<String, JobOutbox>,
}

#[derive(Default)]
struct JobOutbox {
    sent: SpanProgress,
    /// The spans that were unsent at the last update, ordered by their ends, each with the time at
    /// which it last changed.
    waiting: Vec<(Span, Time)>,
    /// The end of a finished job whose spans have all been sent. While the job still ends there,
    /// its spans are not derived again.
    finished_at: Option<Time>,
}

impl Outbox {
    /// Returns the unsent spans that have not changed for `min_stable_secs`, each lane in order,
    /// and forgets the jobs that are not in `snapshot`.
    ///
    /// Namespaces take turns, so that if the collector throttles, one namespace's backlog does not
    /// hold up the others.
    pub fn due<'a>(
        &mut self,
        snapshot: &'a Snapshot,
        now: Time,
        min_stable_secs: f64,
    ) -> Vec<(&'a AccountedJob, Span)> {
        let mut previous_jobs = std::mem::take(&mut self.jobs);
        let mut due = Vec::new();
        for job in &snapshot.jobs {
            let progress = self
                .jobs
                .entry(job.key())
                .or_insert(previous_jobs.remove(&job.key()).unwrap_or_default());
            if !job.is_exportable() {
                continue;
            }
            progress.sent.record_new_alerts(job, now);
            let finished_at =
                if job.status.is_final() { job.timeline.last().map(|last| last.end) } else { None };
            if finished_at.is_none() || finished_at != progress.finished_at {
                progress.update(job, now);
                progress.finished_at = if progress.waiting.is_empty() { finished_at } else { None };
            }
            // A span that is still changing holds back the rest of its lane.
            let mut blocked = [false; 3];
            for (span, since) in &progress.waiting {
                blocked[span.lane as usize] |= now - since < min_stable_secs;
                if !blocked[span.lane as usize] {
                    due.push((job, span.clone().with_alerts(&progress.sent.raised_alerts)));
                }
            }
        }
        fair_share::interleave(due, |&(job, _)| job.namespace.as_deref())
    }

    pub fn mark_sent(&mut self, job: &AccountedJob, span: &Span) {
        if let Some(progress) = self.jobs.get_mut(&job.key()) {
            progress.sent.last_sent[span.lane as usize] = (span.start, span.end);
            progress
                .sent
                .raised_alerts
                .retain(|(at, _)| span.lane != SpanLane::Attempt || *at > span.end);
        }
    }

    /// Returns the progress to store, for each job's key.
    pub fn all_progress(&self) -> impl Iterator<Item = (&String, SpanProgress)> {
        self.jobs.iter().map(|(key, progress)| (key, progress.sent.clone()))
    }

    pub fn progress_of(&self, key: &str) -> SpanProgress {
        self.jobs.get(key).map(|progress| progress.sent.clone()).unwrap_or_default()
    }

    /// Merges stored progress into the outbox, keeping the later position of each lane.
    pub fn restore(&mut self, key: &str, mut sent: SpanProgress) {
        let progress = self.jobs.entry(key.to_owned()).or_default();
        for (theirs, ours) in sent.last_sent.iter_mut().zip(progress.sent.last_sent) {
            if ours.1 > theirs.1 {
                *theirs = ours;
            }
        }
        if sent.last_sent != progress.sent.last_sent || progress.sent == SpanProgress::default() {
            *progress = JobOutbox { sent, ..JobOutbox::default() };
        }
    }

    /// Returns the earliest start of the job's unsent spans.
    pub fn unsent_from(&self, job: &AccountedJob) -> Option<Time> {
        let sent =
            self.jobs.get(&job.key()).map(|progress| progress.sent.last_sent).unwrap_or_default();
        let spans = if self.is_in_use { unsent_spans(job, sent) } else { Vec::new() };
        spans.iter().map(|span| span.start).reduce(f64::min)
    }
}

fn unsent_spans(job: &AccountedJob, sent: LastSentSpans) -> Vec<Span> {
    // A panic on one job must not stop the export of all jobs.
    let mut spans = std::panic::catch_unwind(|| spans::ended_spans(job)).unwrap_or_default();
    // A correction may move a sent span's end later. Its start shows that it is the same span.
    // Phases may overlap, so only their ends count.
    spans.retain(|span| match (span.lane, sent[span.lane as usize]) {
        (SpanLane::Phase, (_, end)) => span.end > end,
        (_, (start, end)) => span.start > start.midpoint(end) && span.end > end,
    });
    spans
}

impl JobOutbox {
    /// Derives the unsent spans again. A span that has not changed keeps its time in `waiting`.
    fn update(&mut self, job: &AccountedJob, now: Time) {
        let since = |span: &Span| {
            let from = self
                .waiting
                .partition_point(|(known, _)| known.end < span.end - TIME_TOLERANCE_SECS);
            let mut near = self.waiting[from..]
                .iter()
                .take_while(|(known, _)| known.end < span.end + TIME_TOLERANCE_SECS);
            near.find(|(known, _)| {
                known.name == span.name && (known.start - span.start).abs() < TIME_TOLERANCE_SECS
            })
            .map_or(now, |(_, since)| *since)
        };
        self.waiting = unsent_spans(job, self.sent.last_sent)
            .into_iter()
            .map(|span| {
                let since = since(&span);
                (span, since)
            })
            .collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::Job;
    use crate::model::snapshot::{Category, Segment, Status, Timestamp};

    fn snapshot(status: Status, parts: &[(Category, f64)]) -> Snapshot {
        let mut start = 1000.0;
        let segment = |&(category, length): &(Category, f64)| {
            start += length;
            Segment { category, start: start - length, end: start, attempt: 0, steps: (0.0, 0.0) }
        };
        let timeline = parts.iter().map(segment).collect();
        Snapshot {
            jobs: vec![AccountedJob {
                job: Job { status, training_start_time: Some(Timestamp(1000.0)), ..Job::default() },
                timeline,
                certain_until: f64::MAX,
                ..AccountedJob::default()
            }],
            ..Snapshot::default()
        }
    }

    fn send(outbox: &mut Outbox, snapshot: &Snapshot, now: Time) -> Vec<String> {
        let due = outbox.due(snapshot, now, MIN_STABLE_SECS);
        due.iter().for_each(|(job, span)| outbox.mark_sent(job, span));
        due.iter().map(|(_, span)| format!("{} {}", span.name, span.end - span.start)).collect()
    }

    #[test]
    fn a_span_is_sent_once_after_it_has_ended_and_stopped_changing() {
        let mut outbox = Outbox::default();
        let training = |startup| {
            snapshot(
                Status::Training,
                &[(Category::Startup, startup), (Category::Productive, 100.0)],
            )
        };
        assert!(send(&mut outbox, &training(50.0), 0.0).is_empty());
        assert!(send(&mut outbox, &training(60.0), 10.0).is_empty(), "it changed");
        assert_eq!(
            outbox.due(&training(60.0), 20.0, MIN_STABLE_SECS).len(),
            1,
            "this export fails"
        );
        assert_eq!(send(&mut outbox, &training(60.0), 21.0), ["startup 60"]);
        for now in [22.0, 40.0] {
            assert!(
                send(&mut outbox, &training(160.0), now).is_empty(),
                "a later correction is not sent"
            );
        }
    }

    #[test]
    fn a_backlog_in_one_namespace_does_not_go_ahead_of_anothers_spans() {
        let job = |namespace: &str, hours: f64| {
            let parts = [(Category::Startup, 600.0), (Category::Productive, hours * 3600.0)];
            let job = snapshot(Status::Training, &parts).jobs.remove(0);
            AccountedJob {
                job: Job {
                    id: namespace.to_owned(),
                    namespace: Some(namespace.to_owned()),
                    ..job.job
                },
                ..job
            }
        };
        let snapshot =
            Snapshot { jobs: vec![job("a", 50.0), job("z", 0.1)], ..Snapshot::default() };
        let due = Outbox::default().due(&snapshot, 0.0, 0.0);
        let namespaces: Vec<&str> = due.iter().map(|(job, _)| job.id.as_str()).collect();
        assert!(namespaces.len() > 100 && namespaces.starts_with(&["a", "z", "a"]));
    }

    #[test]
    fn a_long_attempt_continues_in_a_new_trace_each_hour() {
        let mut outbox = Outbox::default();
        let job = snapshot(
            Status::Training,
            &[(Category::Startup, 600.0), (Category::Productive, 7000.0)],
        );
        send(&mut outbox, &job, 0.0);
        assert_eq!(
            send(&mut outbox, &job, 10.0),
            ["startup 600", "attempt 3600", "train 3000", "attempt 3600", "train 3600"]
        );
    }
}
