//! Lists every second of a job in a bounded number of entries: old history in slices that mix
//! categories, and recent history segment by segment.

use std::collections::BTreeMap;

use super::Context;
use crate::ledger::summary::clock::round_to_millis;
use crate::model::snapshot::coarse_timeline::{MIN_ROLLBACK_SECS, Slice};
use crate::model::snapshot::detail::TimelineEntry;
use crate::model::snapshot::{Category, Job, PerCategory, Seconds, Segment, Times};
use crate::util::time::Time;

/// The newest segments are listed exactly, and all older ones are merged into about `OLDER_SLICES`.
/// The two limits trade the size of the JSON against how far the page can zoom in.
const MAX_EXACT_SEGMENTS: usize = 4096;
const OLDER_SLICES: f64 = 256.0;

/// A point in a job's life.
#[derive(Clone, Copy)]
struct JobPosition {
    offset_secs: f64,
    step: u64,
}

impl JobPosition {
    fn at_start(job: &Job) -> Self {
        Self { offset_secs: 0.0, step: job.first_step.unwrap_or(0).saturating_sub(1) }
    }
}

pub fn from_account(context: &Context<'_>, job: &Job) -> Vec<TimelineEntry> {
    let Some(totals) = job.times.0 else { return Vec::new() };
    let account = context.account;
    let mut slices =
        account.compacted.map(|compacted| compacted.timeline.clone()).unwrap_or_default();
    let since_cut = Times::between(&account.timeline, f64::MIN, f64::MAX);
    roll_back_to(&mut slices, totals[Category::Productive] - since_cut[Category::Productive]);
    let first_exact = account.timeline.len().saturating_sub(MAX_EXACT_SEGMENTS);
    let (older, exact) = account.timeline.split_at(first_exact);
    slices.extend(merge_into_slices(older));

    let offset_of = |at: Time| round_to_millis(at - account.start()).max(0.0);
    let mut entries: Vec<TimelineEntry> = Vec::new();
    let mut position = JobPosition::at_start(job);
    for slice in &slices {
        let end =
            JobPosition { offset_secs: offset_of(slice.end), step: slice.step.round() as u64 };
        entries.push(mixed_entry(position, end, slice.times));
        position = end;
    }
    let mut offset_secs = position.offset_secs;
    for segment in exact {
        let end_offset_secs = offset_of(segment.end);
        if end_offset_secs > offset_secs {
            let (from_step, to_step) = segment.steps;
            entries.push(TimelineEntry {
                offset: Seconds(offset_secs),
                duration: Seconds(round_to_millis(end_offset_secs - offset_secs)),
                category: Some(segment.category),
                times: BTreeMap::new(),
                attempt: Some(context.attempt_number(segment.attempt)),
                from_step: from_step.round() as u64,
                to_step: to_step.round() as u64,
            });
            offset_secs = end_offset_secs;
        }
    }
    entries
}

/// Returns one entry for the whole job.
pub fn from_totals(job: &Job) -> Vec<TimelineEntry> {
    let Some(times) = job.times.0 else { return Vec::new() };
    let end = JobPosition {
        offset_secs: round_to_millis(times.total()),
        step: job.current_step.unwrap_or(0),
    };
    vec![mixed_entry(JobPosition::at_start(job), end, times)]
}

fn mixed_entry(start: JobPosition, end: JobPosition, times: PerCategory) -> TimelineEntry {
    let times = times.map(round_to_millis).iter().filter(|(_, seconds)| *seconds > 0.0);
    TimelineEntry {
        offset: Seconds(start.offset_secs),
        duration: Seconds(round_to_millis(end.offset_secs - start.offset_secs)),
        category: None,
        times: times.map(|(category, seconds)| (category, Seconds(seconds))).collect(),
        attempt: None,
        from_step: start.step,
        to_step: end.step,
    }
}

/// Turns the newest productive time of compacted slices into lost work, until `productive_secs` are
/// left. The slices were made at the cut, and a rollback may have reached them since.
fn roll_back_to(slices: &mut [Slice], productive_secs: f64) {
    let at_cut: f64 = slices.iter().map(|slice| slice.times[Category::Productive]).sum();
    let mut excess = at_cut - productive_secs;
    for slice in slices.iter_mut().rev() {
        if excess < MIN_ROLLBACK_SECS {
            break;
        }
        let lost = excess.min(slice.times[Category::Productive]);
        slice.times[Category::Productive] -= lost;
        slice.times[Category::LostWork] += lost;
        excess -= lost;
    }
}

/// Merges segments into slices of about equal length.
fn merge_into_slices(segments: &[Segment]) -> Vec<Slice> {
    let Some((first, last)) = segments.first().zip(segments.last()) else { return Vec::new() };
    let slice_index = |segment: &Segment| {
        ((segment.start - first.start) / (last.end - first.start) * OLDER_SLICES) as usize
    };
    let merge = |segments: &[Segment]| {
        let Segment { end, steps: (_, step), .. } = segments[segments.len() - 1];
        Slice { end, step, times: Times::between(segments, f64::MIN, f64::MAX), ..Slice::default() }
    };
    segments.chunk_by(|a, b| slice_index(a) == slice_index(b)).map(merge).collect()
}
