//! Decides which spans are due. It holds no spans for sending: they are derived again from the
//! snapshot, so a failed export is simply tried again.

use std::collections::BTreeMap;

use super::spans::{self, Lane, Span};
use crate::model::export_progress::{SpanMarks, SpanProgress};
use crate::model::snapshot::{Job, Snapshot};
use crate::util::fair_share;
use crate::util::time::Time;

/// A span is sent once it has ended and stayed the same for this long.
pub const SETTLING: f64 = 10.0;
/// Estimates such as the usual step time move a little with each new step. That is no change.
const NUDGE: f64 = 0.5;

#[derive(Default)]
pub struct Outbox {
    /// Otherwise no span will ever be sent.
    pub is_in_use: bool,
    jobs: BTreeMap<String, Progress>,
}

#[derive(Default)]
struct Progress {
    sent: SpanProgress,
    /// The spans after those marks, and since when each has looked as it does.
    waiting: Vec<(Span, Time)>,
    /// Nothing is waiting, and nothing will be unless the job changes from this.
    finished_at: Option<Time>,
}

impl Outbox {
    /// The spans that have not changed for `settling` seconds, each lane in order. Namespaces take
    /// turns, so that when a collector throttles, one's backlog does not hold up the others' spans.
    pub fn due<'a>(
        &mut self,
        snapshot: &'a Snapshot,
        now: Time,
        settling: f64,
    ) -> Vec<(&'a Job, Span)> {
        let (mut before, mut due) = (std::mem::take(&mut self.jobs), Vec::new());
        for job in &snapshot.jobs {
            let progress =
                self.jobs.entry(job.key()).or_insert(before.remove(&job.key()).unwrap_or_default());
            if !job.is_exportable() {
                continue;
            }
            progress.sent.note_alerts(job, now);
            let finished_at =
                job.timeline.last().map(|last| last.end).filter(|_| job.status.is_final());
            if finished_at.is_none() || finished_at != progress.finished_at {
                progress.update(job, now);
                progress.finished_at = finished_at.filter(|_| progress.waiting.is_empty());
            }
            let mut blocked = [false; 3];
            for (span, since) in &progress.waiting {
                blocked[span.lane as usize] |= now - since < settling;
                if !blocked[span.lane as usize] {
                    due.push((job, span.clone().with_alerts(&progress.sent.raised)));
                }
            }
        }
        fair_share::interleave(due, |&(job, _)| job.namespace.as_deref())
    }

    pub fn mark_sent(&mut self, job: &Job, span: &Span) {
        if let Some(progress) = self.jobs.get_mut(&job.key()) {
            progress.sent.marks[span.lane as usize] = (span.start, span.end);
            progress.sent.raised.retain(|(at, _)| span.lane != Lane::Attempt || *at > span.end);
        }
    }

    pub fn marks(&self) -> impl Iterator<Item = (&String, SpanProgress)> {
        self.jobs.iter().map(|(id, progress)| (id, progress.sent.clone()))
    }

    pub fn marks_of(&self, key: &str) -> SpanProgress {
        self.jobs.get(key).map(|progress| progress.sent.clone()).unwrap_or_default()
    }

    pub fn restore(&mut self, key: &str, mut sent: SpanProgress) {
        let own = self.jobs.entry(key.to_owned()).or_default();
        let lanes = sent.marks.iter_mut().zip(own.sent.marks);
        lanes.filter(|(theirs, ours)| ours.1 > theirs.1).for_each(|(theirs, ours)| *theirs = ours);
        if sent.marks != own.sent.marks || own.sent == SpanProgress::default() {
            *own = Progress { sent, ..Progress::default() };
        }
    }

    pub fn unsent_from(&self, job: &Job) -> Option<Time> {
        let sent =
            self.jobs.get(&job.key()).map(|progress| progress.sent.marks).unwrap_or_default();
        let spans = if self.is_in_use { unsent(job, sent) } else { Vec::new() };
        spans.iter().map(|span| span.start).reduce(f64::min)
    }
}

fn unsent(job: &Job, sent: SpanMarks) -> Vec<Span> {
    // A fault with one job's spans must not end the export of all.
    let mut spans = std::panic::catch_unwind(|| spans::ended(job)).unwrap_or_default();
    // A span whose end a correction has moved past the mark is still the one that was sent.
    spans.retain(|span| match (span.lane, sent[span.lane as usize]) {
        (Lane::Phase, (_, end)) => span.end > end,
        (_, (start, end)) => span.start > start.midpoint(end) && span.end > end,
    });
    spans
}

impl Progress {
    fn update(&mut self, job: &Job, now: Time) {
        let since = |span: &Span| {
            let from = self.waiting.partition_point(|(known, _)| known.end < span.end - NUDGE);
            let mut near =
                self.waiting[from..].iter().take_while(|(known, _)| known.end < span.end + NUDGE);
            near.find(|(known, _)| {
                known.name == span.name && (known.start - span.start).abs() < NUDGE
            })
            .map_or(now, |(_, since)| *since)
        };
        self.waiting = unsent(job, self.sent.marks)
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
    use crate::model::snapshot::{Category, Segment, Status, Timestamp};

    fn snapshot(status: Status, parts: &[(Category, f64)]) -> Snapshot {
        let mut start = 1000.0;
        let segment = |&(category, length): &(Category, f64)| {
            start += length;
            Segment { category, start: start - length, end: start, attempt: 0, steps: (0.0, 0.0) }
        };
        let timeline = parts.iter().map(segment).collect();
        Snapshot {
            jobs: vec![Job {
                status,
                timeline,
                training_start_time: Some(Timestamp(1000.0)),
                certain_until: f64::MAX,
                ..Job::default()
            }],
            ..Snapshot::default()
        }
    }

    fn send(outbox: &mut Outbox, snapshot: &Snapshot, now: Time) -> Vec<String> {
        let due = outbox.due(snapshot, now, SETTLING);
        due.iter().for_each(|(job, span)| outbox.mark_sent(job, span));
        due.iter().map(|(_, span)| format!("{} {}", span.name, span.end - span.start)).collect()
    }

    #[test]
    fn a_span_goes_once_after_it_has_ended_and_settled() {
        let mut outbox = Outbox::default();
        let training = |startup| {
            snapshot(
                Status::Training,
                &[(Category::Startup, startup), (Category::Productive, 100.0)],
            )
        };
        assert!(send(&mut outbox, &training(50.0), 0.0).is_empty());
        assert!(send(&mut outbox, &training(60.0), 10.0).is_empty(), "it changed");
        assert_eq!(outbox.due(&training(60.0), 20.0, SETTLING).len(), 1, "this export fails");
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
            Job { id: namespace.to_owned(), namespace: Some(namespace.to_owned()), ..job }
        };
        let snapshot =
            Snapshot { jobs: vec![job("a", 50.0), job("z", 0.1)], ..Snapshot::default() };
        let due = Outbox::default().due(&snapshot, 0.0, 0.0);
        let namespaces: Vec<&str> = due.iter().map(|(job, _)| job.id.as_str()).collect();
        assert!(namespaces.len() > 100 && namespaces.starts_with(&["a", "z", "a"]));
    }

    #[test]
    fn a_long_attempt_goes_on_in_a_new_trace_each_hour() {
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
