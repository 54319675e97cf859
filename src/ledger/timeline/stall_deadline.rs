//! How long a running job may go without a sign of progress before it is stalled.

use super::resolved_attempt::{ResolvedAttempt, find_unlogged_checkpoints, typical_cost};
use crate::ledger::checkpoints::pause::Pause;
use crate::model::digest::TimeBasis;
use crate::model::event::ProfileFlags;
use crate::model::settings::Deadlines;
use crate::model::snapshot::StallDeadline;
use crate::util::time::Time;

/// A job is `Stalled` this long after its silence has become a stall.
const GRACE: f64 = 10.0;
/// A bar stands still through whatever else the job does.
const BAR_GRACE: f64 = 25.0;
/// A pause that does not say when it ends gets this many times its usual length.
const LENIENCE: f64 = 3.0;

/// `None` where silence shows nothing.
pub fn of(
    chapters: &[ResolvedAttempt<'_>],
    profiles: &[&ProfileFlags],
    deadlines: &Deadlines,
) -> Option<StallDeadline> {
    let chapter = chapters.last()?;
    let (attempt, layout) = (chapter.attempt, &chapter.layout);
    let by_deadline = |since: Time, deadline: f64, what: &str| StallDeadline {
        since,
        due: since + deadline,
        evidence: format!("{what} has outlasted its deadline of {deadline:.0} s."),
        is_withheld: false,
    };
    let Some(track) = &chapter.track else {
        let vigil = match chapters.len() {
            1 if chapter.restored.is_none() => {
                by_deadline(attempt.start, deadlines.startup, "Start-up")
            }
            _ => by_deadline(attempt.start, deadlines.restore, "The restore"),
        };
        let is_runtimes =
            attempt.sources.iter().any(|each| each.source.digest.basis == TimeBasis::Runtime);
        let may_draw = is_runtimes
            && attempt.loop_began().is_some()
            && profiles.iter().any(|own| own.draws_bars);
        let is_withheld = may_draw
            || profiles.first().is_some_and(|own| own.silent_steps)
            || layout.last_step_at.is_some();
        return Some(StallDeadline {
            due: if is_withheld { f64::MAX } else { vigil.due },
            is_withheld,
            ..vigil
        });
    };
    let deadline = |is_save: bool| if is_save { deadlines.save } else { deadlines.evaluation };
    let allowance = |is_save: bool| {
        typical_cost(chapters, is_save).map(|usual| (LENIENCE * usual).min(deadline(is_save)))
    };
    let is_open = |pause: &&Pause| {
        !pause.closed
            && !pause.background
            && pause.done.is_none()
            && Some(pause.seen) > attempt.last_unnumbered
    };
    let open = chapter.pauses[layout.next_pause..].last().filter(is_open);
    let is_waited_for =
        |pause: &&Pause| pause.needs_done || !pause.is_save || allowance(true).is_none();
    if let Some(pause) = open.filter(is_waited_for) {
        let since = pause.through.unwrap_or(pause.seen).max(pause.seen).min(attempt.end);
        let vigil = by_deadline(
            since,
            deadline(pause.is_save),
            if pause.is_save { "A save" } else { "An evaluation" },
        );
        return Some(StallDeadline { due: vigil.due + track.lag, ..vigil });
    }

    let (since, patience) = layout.patience?;
    // One report does not show how many steps come between two.
    if !patience.is_finite()
        || chapters.iter().filter_map(|own| own.track.as_ref()).all(|own| own.reports < 2)
    {
        let is_uneven = attempt.steps_are(|traits| traits.uneven_steps);
        return (!is_uneven)
            .then(|| by_deadline(track.last().at, deadlines.startup, "The second report"));
    }
    let is_due = |is_save: &bool| {
        open.is_some_and(|own| own.is_save == *is_save)
            || is_silent_pause_due(chapters, *is_save, layout.step, track.stride)
    };
    let pausing: f64 = [true, false].into_iter().filter(is_due).filter_map(allowance).sum();
    // One or two intervals may be those between lines that came together.
    let is_learnt = layout.usual.is_some_and(|usual| usual.is_sound());
    let unlearnt = if is_learnt {
        0.0
    } else {
        (track.first.at - attempt.start).min(deadlines.startup) + GRACE
    };
    let grace = if track.bar_appeared.is_some() { BAR_GRACE } else { GRACE };
    // So may a pause that it never tells of.
    let recurring =
        find_unlogged_checkpoints(chapters).and_then(|own| own.due(layout.step, track.stride));
    let pausing =
        pausing + recurring.map_or(0.0, |cost| (LENIENCE * cost).min(deadlines.evaluation));
    let interval = layout.usual.map_or(0.0, |usual| usual.step_time * track.stride);
    let last = if track.numbered {
        format!("step {}", track.last().step)
    } else {
        "the last report".to_owned()
    };
    Some(StallDeadline {
        since,
        due: since + patience + pausing + unlearnt + grace,
        evidence: format!(
            "Nothing has followed {last}, and a report usually comes every {interval:.1} s."
        ),
        is_withheld: track.lag > interval.max(1.0),
    })
}

/// Whether a pause that prints nothing as it begins has been coming at a period that falls on the
/// steps after `step`.
fn is_silent_pause_due(
    chapters: &[ResolvedAttempt<'_>],
    is_save: bool,
    step: f64,
    stride: f64,
) -> bool {
    let all = chapters.iter().flat_map(|chapter| &chapter.pauses).rev();
    let own = all.filter(|pause| pause.is_save == is_save);
    let mut steps = own.take_while(|pause| pause.start.is_none()).filter_map(Pause::saved_step);
    let Some(last) = steps.next() else { return false };
    let period = last - steps.find(|earlier| *earlier < last).unwrap_or(0.0);
    let ahead = (last - step).rem_euclid(period);
    // A report may come only after the pause that follows its step.
    ahead <= stride && step + ahead != last
}
