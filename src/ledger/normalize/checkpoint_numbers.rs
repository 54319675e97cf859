//! A number in a checkpoint's name may be a step, an epoch, a count of optimizer updates or a date.
//! It is believed where it, or a multiple of it, fits the steps around it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::lookup::DISORDER;
use super::precedence::ProfilePrecedence;
use crate::ledger::Source;
use crate::model::digest::{EventKind, LifecycleEvent, StepSeries};

pub fn resolve(sources: &mut [Source], authority: &ProfilePrecedence) {
    let mut runs: Vec<&StepSeries> = Vec::new();
    for digest in sources.iter().map(|source| &source.digest) {
        runs.extend(digest.runs.iter().filter(|run| {
            run.numbered && !run.knots.is_empty() && authority.counts_steps(run.lane(), digest)
        }));
    }
    runs.sort_by(|a, b| a.knots[0].at.total_cmp(&b.knots[0].at));

    let (mut resolved, mut saved) = (Vec::new(), BTreeMap::new());
    for (source, Source { digest, .. }) in sources.iter().enumerate() {
        for (index, mark) in digest.marks.iter().enumerate().filter(|(_, mark)| mark.step.is_none())
        {
            let can_be_checked = !runs.is_empty()
                && (mark.what == EventKind::Restore
                    || (!mark.after.is_empty() && mark.just_before.is_empty()));
            let in_path = || only_number(mark.path.as_ref()?).filter(|_| can_be_checked);
            let Some(hint) = mark.step_hint.or_else(in_path) else { continue };
            let next = runs.partition_point(|run| {
                run.knots[0].at
                    < mark.at
                        - if mark.what == EventKind::Restore {
                            DISORDER * run.resolution
                        } else {
                            -1e-9
                        }
            });
            let step = match mark.what {
                // In a file of its own, with no times, nothing shows what it should fit.
                _ if !mark.timed && digest.runs.is_empty() && !runs.is_empty() => None,
                _ if runs.is_empty() => Some(hint).filter(|_| authority.stepper().is_none()),
                EventKind::Restore => {
                    runs.get(next).map_or(saved.get(&hint).copied(), |run| before(run, hint))
                }
                _ => during(
                    runs[next.saturating_sub(1)],
                    mark,
                    authority.step_before(mark, digest),
                    hint,
                ),
            };
            saved.extend(step.map(|step| (hint, step)));
            resolved.extend(step.map(|step| (source, index, step)));
        }
    }
    for (source, index, step) in resolved {
        Arc::make_mut(&mut sources[source].digest).marks[index].step = Some(step);
    }
}

/// In the last part of a path, less its extension. Several numbers are more likely a date.
fn only_number(path: &str) -> Option<u64> {
    let name = path.trim_end_matches('/').rsplit('/').next()?.split('.').next()?;
    let mut numbers = name.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
    numbers.next()?.parse().ok().filter(|number| *number < 1 << 50 && numbers.next().is_none())
}

/// The step that the run went on from.
fn before(run: &StepSeries, hint: u64) -> Option<u64> {
    let done = run.first_step.saturating_sub(run.stride);
    fit(hint, done, (done.saturating_sub(u64::from(run.bar.is_some())), run.first_step), 0)
}

/// The step of a line that came during the run, `after` a step of its own stream if there is one.
fn during(run: &StepSeries, mark: &LifecycleEvent, after: Option<u64>, hint: u64) -> Option<u64> {
    if let Some(after) = after {
        return fit(hint, after, (after, after + run.stride), 0);
    }
    let next = run.knots.partition_point(|knot| knot.at <= mark.at);
    let (from, to) = (run.knots[next.saturating_sub(1)], run.knots[next.min(run.knots.len() - 1)]);
    let share = if to.intervals > 1 && to.at > from.at {
        (mark.at - from.at) / (to.at - from.at)
    } else {
        0.0
    };
    let near = from.step + (share * (to.step - from.step) as f64) as u64;
    // Two streams agree only as well as their clocks.
    let per_second = run
        .knots
        .array_windows()
        .skip(next.saturating_sub(3))
        .take(4)
        .map(|[a, b]| (b.step - a.step) as f64 / (b.at - a.at).max(1e-3));
    let slack = 1 + (DISORDER * per_second.fold(0.0, f64::max)).min(1e6) as u64;
    fit(hint, near, (near.saturating_sub(slack), near + run.stride + slack), slack)
}

/// The hint if it lies in `range`, or else its multiple that is within `slack` of `near`.
fn fit(hint: u64, near: u64, range: (u64, u64), slack: u64) -> Option<u64> {
    if (range.0..=range.1).contains(&hint) {
        return Some(hint);
    }
    let multiple = (near + hint / 2).checked_div(hint)? * hint;
    (multiple > 0 && multiple.abs_diff(near) <= slack).then_some(multiple)
}
