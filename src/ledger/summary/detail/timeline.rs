//! Every second of a job in a list of bounded length: old history in slices, the rest whole.

use super::{Teller, to_the_millisecond};
use crate::model::snapshot::coarse_timeline::Slice;
use crate::model::snapshot::detail::Span;
use crate::model::snapshot::{Category, Job, PerCategory, Seconds, Segment, Times};
use crate::util::time::Time;

const MAX_WHOLE: usize = 4096;
/// What comes before those is joined into about this many slices.
const SLICES: f64 = 256.0;

pub fn of(teller: Teller<'_>, job: &Job) -> Vec<Span> {
    let Some(totals) = job.times.0 else { return Vec::new() };
    let segments = &teller.account.timeline;
    let mut slices = teller.account.past.map(|past| past.timeline.clone()).unwrap_or_default();
    let productive = Category::Productive;
    let since = Times::between(segments, f64::MIN, f64::MAX)[productive];
    take_back(&mut slices, totals[productive] - since);

    let (old, whole) = segments.split_at(segments.len().saturating_sub(MAX_WHOLE));
    slices.extend(joined(old));

    let offset = |at: Time| to_the_millisecond(at - teller.start).max(0.0);
    let mut spans: Vec<Span> = Vec::new();
    let mut from = (0.0, job.first_step.unwrap_or(0).saturating_sub(1));
    for slice in &slices {
        let to = (offset(slice.end), slice.step.round() as u64);
        spans.push(mixed(from, to, slice.times));
        from = to;
    }
    for part in whole {
        let end = offset(part.end);
        spans.extend((end > from.0).then(|| Span {
            offset: Seconds(from.0),
            duration: Seconds(to_the_millisecond(end - from.0)),
            category: Some(part.category),
            times: Default::default(),
            attempt: Some(teller.number(part.attempt)),
            from_step: part.steps.0.round() as u64,
            to_step: part.steps.1.round() as u64,
        }));
        from.0 = end.max(from.0);
    }
    spans
}

pub fn of_settled(job: &Job) -> Vec<Span> {
    let from = (0.0, job.first_step.unwrap_or(0).saturating_sub(1));
    let whole = |times: PerCategory| {
        mixed(from, (to_the_millisecond(times.total()), job.current_step.unwrap_or(0)), times)
    };
    job.times.0.map(whole).into_iter().collect()
}

fn mixed(from: (f64, u64), to: (f64, u64), times: PerCategory) -> Span {
    let times = times.map(to_the_millisecond).iter();
    Span {
        offset: Seconds(from.0),
        duration: Seconds(to_the_millisecond(to.0 - from.0)),
        category: None,
        times: times
            .filter(|(_, time)| *time > 0.0)
            .map(|(of, time)| (of, Seconds(time)))
            .collect(),
        attempt: None,
        from_step: from.1,
        to_step: to.1,
    }
}

/// A base's slices are as they were at its cut. A rollback since then has taken the newest of
/// their work, and left only `standing` seconds.
fn take_back(slices: &mut [Slice], standing: f64) {
    let [productive, lost] = [Category::Productive, Category::LostWork];
    let mut excess = slices.iter().map(|slice| slice.times[productive]).sum::<f64>() - standing;
    for slice in slices.iter_mut().rev() {
        if excess < 1.0 {
            break;
        }
        let taken = excess.min(slice.times[productive]);
        slice.times[productive] -= taken;
        slice.times[lost] += taken;
        excess -= taken;
    }
}

fn joined(segments: &[Segment]) -> Vec<Slice> {
    let Some((first, last)) = segments.first().zip(segments.last()) else { return Vec::new() };
    let place =
        |part: &Segment| ((part.start - first.start) / (last.end - first.start) * SLICES) as usize;
    let slice = |parts: &[Segment]| {
        let last = parts[parts.len() - 1];
        Slice {
            end: last.end,
            step: last.steps.1,
            times: Times::between(parts, f64::MIN, f64::MAX),
            ..Slice::default()
        }
    };
    segments.chunk_by(|a, b| place(a) == place(b)).map(slice).collect()
}
