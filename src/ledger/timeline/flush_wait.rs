//! Estimates for how long a job with buffered output can train while its log shows nothing. That
//! wait is no stall. `normalize::flushes` says which jobs are buffered.

use super::step_baseline::StepBaseline;
use crate::ledger::attempts::track::Track;
use crate::util::time::Time;

/// Python's buffer of 8 KiB holds about this many short step lines. A first flush may have far
/// fewer, because the lines of start-up share the buffer.
const LINES_IN_FULL_BUFFER: f64 = 256.0;
/// If the first flush comes within this time of the attempt's start, the log began with it, and
/// nothing shows how long the buffer took to fill.
const MIN_SEEN_FIRST_WAIT_SECS: f64 = 1.0;

/// Returns the longest that a buffered attempt's next step lines should take to be flushed, in
/// seconds. It is infinite if nothing shows that, and `None` if they are not buffered.
pub fn flush_wait_secs(track: &Track, start: Time, baseline: Option<StepBaseline>) -> Option<f64> {
    let lines = track.flush_lines?;
    let line_secs = baseline.map(|usual| track.stride * usual.step_time).filter(|secs| *secs > 0.0);
    let first_wait_secs = track.first.at - start;
    let max_line_secs =
        (first_wait_secs >= MIN_SEEN_FIRST_WAIT_SECS).then_some(first_wait_secs / lines);
    let next_lines =
        if track.stretches.is_empty() { lines.max(LINES_IN_FULL_BUFFER) } else { lines };
    Some(next_lines * line_secs.or(max_line_secs).unwrap_or(f64::INFINITY))
}
