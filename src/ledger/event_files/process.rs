//! Joins the event files that one training process, with its replicas, has written.
//!
//! Keras opens one file for training and one for validation, each rank may open its own, and
//! Trainer opens another for its last evaluation. None of those is a restart.

use std::path::Path;
use std::sync::Arc;

use super::steps::Steps;
use crate::ledger::Source;
use crate::ledger::attempts::attempt::MAX_CLOCK_SKEW_SECS;
use crate::model::digest::{Digest, EventKind, StepSeries};
use crate::model::event_file::EventFileName;
use crate::model::origin::Origin;
use crate::util::time::Time;

/// The event files of one process, as one digest. Its series follow each other in time.
pub struct Process {
    /// That of its first file.
    origin: Arc<Origin>,
    /// The ids of its files' origins. There is at least one.
    pub file_ids: Vec<String>,
    pub digest: Digest,
}

/// One series of a process's steps, or the whole of a process that has none.
pub struct FilePart {
    /// An index into the list of processes.
    pub process: usize,
    /// An index into the series of that process.
    pub series: usize,
    pub steps: Option<Steps>,
    /// When the first file was opened or, after steps that went back, when the earlier ones ended.
    pub start: Time,
    pub end: Time,
}

/// Returns the processes that wrote `files`, oldest first.
pub fn join(files: &[Source]) -> Vec<Process> {
    let mut files: Vec<(&Source, (Time, Time))> =
        files.iter().filter_map(|file| Some((file, file.digest.span?))).collect();
    files.sort_by(|(a, (a_opened, _)), (b, (b_opened, _))| {
        a_opened.total_cmp(b_opened).then_with(|| a.origin.id.cmp(&b.origin.id))
    });

    let mut groups: Vec<Group<'_>> = Vec::new();
    for (file, (opened_at, last_record_at)) in files {
        match groups.last_mut().filter(|group| group.includes(file, opened_at)) {
            // An evaluator may outlive several training processes.
            Some(group) if has_only_evaluations(file) => group.files.push(file),
            Some(group) => {
                group.files.push(file);
                group.last_record_at = group.last_record_at.max(last_record_at);
                group.has_steps |= !file.digest.series.is_empty();
            }
            None => groups.push(Group {
                files: vec![file],
                opened_at,
                last_record_at,
                has_steps: !file.digest.series.is_empty(),
            }),
        }
    }
    groups.iter().map(Group::to_process).collect()
}

/// The files of one process, in the order in which they were opened.
struct Group<'a> {
    files: Vec<&'a Source>,
    opened_at: Time,
    last_record_at: Time,
    has_steps: bool,
}

impl Group<'_> {
    /// Whether a file that was opened after all of the group's belongs to the same process.
    fn includes(&self, file: &Source, opened_at: Time) -> bool {
        let names = self.files.last().and_then(|last| name(last)).zip(name(file));
        // A restarted container has the same host name and often the same process id, so only a
        // rising counter shows the same process.
        let has_same_writer = names.is_some_and(|(earlier, later)| {
            (earlier.host, earlier.pid) == (later.host, later.pid)
                && earlier.counter < later.counter
        });
        let is_another_rank = !self.has_steps && opened_at - self.opened_at < MAX_CLOCK_SKEW_SECS;
        has_same_writer
            || is_another_rank
            || opened_at <= self.last_record_at
            || has_only_evaluations(file)
    }

    fn to_process(&self) -> Process {
        let first = self.files[0];
        let mut digest = Digest::clone(&first.digest);
        if digest.original_start.is_none() {
            digest.add_event_file_opening(self.opened_at);
        }
        for file in &self.files[1..] {
            digest.add_concurrent(Digest::clone(&file.digest));
        }
        digest.series = one_at_a_time(std::mem::take(&mut digest.series));
        let file_ids = self.files.iter().map(|file| file.origin.id.clone()).collect();
        Process { origin: first.origin.clone(), file_ids, digest }
    }
}

fn has_only_evaluations(Source { digest, .. }: &Source) -> bool {
    digest.series.is_empty() && digest.events.iter().any(|event| event.kind == EventKind::EvalDone)
}

fn name(file: &Source) -> Option<EventFileName<'_>> {
    EventFileName::parse(Path::new(&file.origin.id))
}

/// Returns the series in order. Of those that ran at the same time, only the fullest stays. One
/// that carries on from the one before it, in a file that was reopened, becomes part of that.
fn one_at_a_time(mut all_series: Vec<StepSeries>) -> Vec<StepSeries> {
    all_series.retain(|series| !series.points.is_empty() && !series.is_likely_detour());
    all_series.sort_by(|a, b| a.points[0].at.total_cmp(&b.points[0].at));
    let mut kept: Vec<StepSeries> = Vec::new();
    for series in all_series {
        let last_point = kept.last().and_then(|last| last.points.last().copied());
        match kept.last_mut().zip(last_point) {
            Some((last, point)) if series.points[0].at <= point.at => {
                if series.step_line_count() > last.step_line_count() {
                    *last = series;
                }
            }
            Some((last, point)) if series.first_step > point.step => {
                let has_stride = last.step_line_count() > 1;
                last.stride = if has_stride { last.stride } else { series.first_step - point.step };
                last.extend_from(&series);
            }
            _ => kept.push(series),
        }
    }
    kept
}

/// Returns the parts of all processes, oldest first.
pub fn parts(processes: &[Process]) -> Vec<FilePart> {
    let mut parts = Vec::new();
    for (process, Process { digest, .. }) in processes.iter().enumerate() {
        let (mut start, last_record_at) = digest.span.unwrap_or_default();
        let count = digest.series.len().max(1);
        for series in 0..count {
            let steps = digest.series.get(series).and_then(|series| Steps::from_series([series]));
            let end = match &steps {
                Some(steps) if series + 1 < count => steps.last().at,
                _ => last_record_at,
            };
            parts.push(FilePart { process, series, steps, start, end });
            start = end;
        }
    }
    parts
}

impl Process {
    /// Returns the source for a process that no log shows. It is in a unit of its own, because
    /// sources of one unit start and stop together.
    pub fn into_source(self) -> Source {
        let origin = Origin {
            unit: self.origin.id.clone(),
            container: None,
            is_in_volume: self.origin.pod.is_some(),
            ..Origin::clone(&self.origin)
        };
        Source { origin: Arc::new(origin), digest: Arc::new(self.digest) }
    }
}
