//! Decides when the processes that wrote an attempt's logs were gone.
//!
//! A writer counts as gone only while no step follows its end, since a process on another host may
//! go on writing.

use std::sync::Arc;

use super::attempt::Attempt;
use super::track::Track;
use super::writers::{MAX_LATE_LINE_SECS, WritersEnd, covers};
use crate::model::digest::WriterKind::{Program, Shell, Worker};
use crate::model::digest::{Digest, WriterKind, WriterLife};
use crate::util::time::Time;

/// A launcher that outlives its workers is given this many reporting intervals to print a step.
const MAX_LAUNCHER_WAIT_INTERVALS: f64 = 1.5;

impl WritersEnd {
    /// Returns the attempt's end. Lines that a script prints after its trainer are not part of it.
    pub fn end_of(self, attempt: &Attempt<'_>) -> Time {
        let at = match self {
            Self::AllGone(at) => at,
            Self::WorkersGone(at) => return at.max(attempt.end),
        };
        let lines = attempt.events.iter().map(|line| line.event.until);
        let own_lines = lines.filter(|until| *until <= at + MAX_LATE_LINE_SECS);
        let last_step_at = attempt.track.as_ref().map(|track| track.last().at);
        own_lines.chain(last_step_at).fold(at.max(attempt.start), f64::max)
    }

    /// Whether the attempt is known to be over at `now`. What looks like a launcher may be a trainer
    /// whose helper has ended, so its next step line must be overdue first.
    pub fn is_certain(self, attempt: &Attempt<'_>, now: Time) -> bool {
        let Self::WorkersGone(at) = self else { return true };
        let interval_secs = attempt.track.as_ref().map_or(0.0, Track::last_interval_secs);
        now > at + MAX_LAUNCHER_WAIT_INTERVALS * interval_secs + MAX_LATE_LINE_SECS
    }
}

/// Returns how the attempt's writers ended, or `None` if one is running or none was seen.
/// `next_start` is the start of the attempt that follows it, if one does.
pub fn find(attempt: &Attempt<'_>, next_start: Option<Time>) -> Option<WritersEnd> {
    let digests = || attempt.sources.iter().map(|events| &events.source.digest);
    // An exit status says more about the last attempt than its processes do, and a log that is no
    // longer read may hold any end.
    let knows_better = |digest: &Arc<Digest>| digest.has_exited() || digest.abandoned.is_some();
    if digests().all(|digest| digest.writers.is_empty())
        || (next_start.is_none() && digests().any(knows_better))
    {
        return None;
    }
    let last_step_at = attempt.track.as_ref().map(|track| track.last().at);
    let last_start_line_at =
        attempt.events.iter().rfind(|line| line.event.is_startup()).map(|line| line.event.at);
    let active_at = last_step_at.or(last_start_line_at).unwrap_or(attempt.start);
    let first_step_at = attempt.track.as_ref().map_or(active_at, |track| track.first.at);
    let next_start = next_start.unwrap_or(f64::MAX);
    let end_of_kind = |kind: WriterKind| {
        let lives = digests().flat_map(|digest| &digest.writers).filter(|life| {
            life.kind == kind
                && covers(life, active_at)
                && (kind != Worker || covers(life, first_step_at))
                && life.started
                    < next_start - MAX_LATE_LINE_SECS.min((next_start - attempt.start) / 2.0)
                && life.until() > attempt.start
        });
        // A program that the script ran after the trainer does not prolong the attempt, even if
        // the last step line was read only after it had begun.
        let begun_by = first_step_at.max(active_at - MAX_LATE_LINE_SECS);
        let wrote_before = |life: &&WriterLife| life.started <= begun_by;
        let was_running =
            lives.clone().filter(wrote_before).map(WriterLife::until).reduce(f64::max);
        was_running.or_else(|| lives.map(WriterLife::until).reduce(f64::max))
    };
    let is_over = |end: &Time| *end < f64::MAX && *end - MAX_LATE_LINE_SECS <= next_start;
    // Once a program has trained, a shell that outlives it does not keep the attempt going.
    let has_trained = last_step_at.or(last_start_line_at).is_some() || attempt.starts_mid_source;
    let order = if has_trained { [Program, Shell] } else { [Shell, Program] };
    if let Some(end) = order.into_iter().find_map(end_of_kind).filter(is_over) {
        return Some(WritersEnd::AllGone(end));
    }
    // A trainer that has printed no step yet may have run a helper, such as a download.
    let may_be_launcher = last_step_at.is_some() || next_start < f64::MAX;
    end_of_kind(Worker).filter(|end| may_be_launcher && is_over(end)).map(WritersEnd::WorkersGone)
}
