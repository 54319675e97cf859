//! Says how long any range of an attempt's steps took, and what interrupted them.

use std::ops::Range;

use crate::ledger::normalize::lookup::between;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::model::snapshot::{Category, Segment};
use crate::util::time::Time;

/// The seconds of work up to a step.
#[derive(Clone, Copy)]
struct Reached {
    step: f64,
    secs: f64,
}

/// The pauses, stalls and warm-up among some steps.
#[derive(Clone, Copy)]
pub struct Interruptions {
    pub count: usize,
    pub secs: f64,
    /// The end of one of them is not logged, so `secs` is only an estimate.
    pub has_open_end: bool,
}

/// The time of an attempt's steps, kept and lost alike.
///
/// A range of steps such as `10.0..20.0` means the steps after step 10, up to and including 20.
pub struct StepClock {
    /// Never empty. Steps rise strictly, and those between two entries took equally long.
    work: Vec<Reached>,
    /// For each interruption, the step before it, and the seconds of it and all earlier ones.
    interruptions: Vec<Reached>,
    /// The steps before the pauses whose end is not logged, in order. Those may have no segment.
    open_ends: Vec<f64>,
}

impl StepClock {
    /// Reads the timeline of an attempt that did these `steps`.
    pub fn new(attempt: &ResolvedAttempt<'_>, steps: &Range<f64>) -> Self {
        let mut work = vec![Reached { step: steps.start, secs: 0.0 }];
        let mut interruptions = Vec::new();
        let (mut work_secs, mut interrupted_secs) = (0.0, 0.0);
        let mut reach = |step: f64, secs: f64| {
            if work.last().is_some_and(|last| step > last.step) {
                work.push(Reached { step, secs });
            }
        };
        for segment in &attempt.timeline.segments {
            let (from_step, to_step) = segment.steps;
            reach(from_step, work_secs);
            if !is_work(segment) {
                interrupted_secs += segment.length();
                interruptions.push(Reached { step: from_step, secs: interrupted_secs });
            } else if to_step > steps.start {
                work_secs += segment.length();
                reach(to_step, work_secs);
            }
        }
        reach(steps.end, work_secs);
        let open_ends = attempt.pauses.iter().filter(|pause| pause.has_open_end());
        Self { work, interruptions, open_ends: open_ends.filter_map(|pause| pause.step).collect() }
    }

    /// Returns a clock for a job with no durations, on which each step takes one second.
    pub fn even(steps: &Range<f64>) -> Self {
        let ends = [steps.start, steps.end].map(|step| Reached { step, secs: step - steps.start });
        Self { work: ends.to_vec(), interruptions: Vec::new(), open_ends: Vec::new() }
    }

    /// Returns the seconds of work in these steps.
    pub fn secs(&self, steps: &Range<f64>) -> f64 {
        self.secs_until(steps.end) - self.secs_until(steps.start)
    }

    fn secs_until(&self, step: f64) -> f64 {
        let next = self.work.partition_point(|reached| reached.step <= step);
        let from = self.work[next.saturating_sub(1)];
        match self.work.get(next).filter(|_| next > 0) {
            Some(to) => {
                from.secs + (to.secs - from.secs) * (step - from.step) / (to.step - from.step)
            }
            None => from.secs,
        }
    }

    pub fn interruptions(&self, steps: &Range<f64>) -> Interruptions {
        let all = &self.interruptions;
        let [first, end] =
            [steps.start, steps.end].map(|step| all.partition_point(|one| one.step < step));
        let secs_before = |index: usize| all[..index].last().map_or(0.0, |one| one.secs);
        let open_ends = between(&self.open_ends, steps.clone(), |step| *step).len();
        Interruptions {
            count: end.saturating_sub(first).max(open_ends),
            secs: secs_before(end) - secs_before(first),
            has_open_end: open_ends > 0,
        }
    }

    /// Cuts a range of steps wherever the pace changes.
    pub fn split(&self, steps: &Range<f64>) -> impl Iterator<Item = Range<f64>> {
        let first = self.work.partition_point(|reached| reached.step <= steps.start);
        let inner = self.work[first..].iter().map(|reached| reached.step);
        let (mut start, end) = (steps.start, steps.end);
        let ends = inner.take_while(move |step| *step < end).chain([end]);
        ends.map(move |end| std::mem::replace(&mut start, end)..end)
    }
}

fn is_work(segment: &Segment) -> bool {
    matches!(segment.category, Category::Productive | Category::LostWork)
}

/// Returns how far an attempt with these segments had got `at` a time, in fractions of a step.
pub fn step_at(segments: &[Segment], at: Time) -> f64 {
    let Some(segment) = segments.get(segments.partition_point(|segment| segment.end <= at)) else {
        return segments.last().map_or(0.0, |last| last.steps.1);
    };
    let (from_step, to_step) = segment.steps;
    from_step + (to_step - from_step) * ((at - segment.start) / segment.length()).max(0.0)
}
