//! Keeps step numbers that are out of place from reading as restarts or as progress.
//!
//! When the step goes back with nothing to explain it, the writer starts a new series. If a later
//! line continues the old series, the new one was a *detour*, and is removed:
//!
//! ```text
//! step 100 loss 2.0
//! step 1 loss 2.9        another rank's buffered lines, an evaluation's counter or a stray number
//! step 2 loss 2.8
//! step 101 loss 2.0      the old series goes on
//! ```

use std::sync::Arc;

use super::Writer;
use crate::model::digest::{QuotedLine, StepSeries, StrayStep};
use crate::parse::reader::pending_event::{PendingEvent, StepEvent, Timing};
use crate::util::time::Time;

/// A line continues a series if it is at most this many strides ahead, so that one may be missing.
const MAX_STRIDES_AHEAD: u64 = 2;
/// How many series back to look. Each rank that shares the log may have begun one.
const MAX_DETOUR_SERIES: usize = 128;
/// A step is a leap if it is more than this many strides ahead, and its steps would have taken more
/// than this many times as long as they had.
const LEAP_FACTOR: f64 = 20.0;
/// Without times, a leap must be this many strides, since loops often print their first steps one
/// by one and then every hundredth.
const UNTIMED_LEAP_STRIDES: f64 = 1000.0;

impl Writer {
    /// Notes a line that a profile calls harmless. Only the ledger knows which series counts, so all
    /// open ones get it.
    pub fn quote_ignored(&mut self, line: &Arc<QuotedLine>) {
        self.open.iter().for_each(|open| self.digest.series[open.index].quote_ignored(line));
    }

    /// If `line` continues a series from before the one in `slot`, removes the series in between,
    /// opens that one again, and returns true.
    #[inline]
    pub(super) fn end_detour(&mut self, slot: usize, line: &StepEvent, at: Time) -> bool {
        let open = &self.open[slot];
        if self.digest.series[open.index].unexplained_fall.is_none()
            || open.may_have_restarted
            || line.is_renumbered
        {
            return false;
        }
        let Some((resumed, detours)) = self.find_resumed_series(open.index, line) else {
            return false;
        };
        let series = &self.digest.series;
        let longest = detours.iter().map(|index| series[*index].step_line_count()).max();
        let last_at = series[resumed].points.last().map_or(at, |point| point.at);
        let open = &mut self.open[slot];
        open.index = resumed;
        open.longest_detour = open.longest_detour.max(longest.unwrap_or(0));
        open.last = *line;
        open.last_at = last_at;
        if let Some((drawn, bar)) = line.bar.zip(series[resumed].bar) {
            open.bar_start =
                if drawn.per_epoch { last_at - drawn.frame.min_elapsed() } else { bar.appeared };
        }
        for index in detours.iter().rev() {
            let opening = self.digest.series[*index].opening_line().cloned();
            self.digest.series[resumed].quote_stray(StrayStep::Detour, opening.as_ref());
        }
        for index in detours {
            self.remove_series(index);
        }
        true
    }

    /// Returns the oldest series that `line` continues in place of the `current` one, and the later
    /// series of its kind, newest first. Only unexplained falls may lie between them.
    fn find_resumed_series(&self, current: usize, line: &StepEvent) -> Option<(usize, Vec<usize>)> {
        let all = &self.digest.series;
        let (step, newest) = (line.step?, &all[current]);
        let newest_step = newest.last_step().unwrap_or(0);
        let is_bar = newest.bar.is_some();
        // A bar skips any number of steps, so only a fall shows that a frame is not its own.
        if step >= newest_step && (is_bar || step - newest_step <= newest.stride) {
            return None;
        }
        let is_same_kind = |series: &StepSeries| {
            series.numbered
                && series.lane() == newest.lane()
                && series.bar.map(|bar| bar.total) == newest.bar.map(|bar| bar.total)
        };
        let is_lone_line = matches!(newest.points[..], [only] if only.step_lines == 1);
        let is_continued = |series: &StepSeries| {
            let Some(last) = series.last_step() else { return false };
            let reach = MAX_STRIDES_AHEAD * series.stride;
            let leaves_newest = step < newest_step
                || step - newest_step > MAX_STRIDES_AHEAD * series.stride.max(newest.stride)
                || (is_lone_line && step - newest_step > series.stride);
            // A bar is redrawn at its last step when it goes on.
            leaves_newest && (last + u64::from(!is_bar)..=last + reach).contains(&step)
        };

        let mut later = vec![current];
        let mut found = None;
        let earlier = (0..current).rev().take(MAX_DETOUR_SERIES);
        for index in earlier.filter(|index| is_same_kind(&all[*index])) {
            if is_continued(&all[index]) {
                found = Some((index, later.len()));
            }
            if all[index].unexplained_fall.is_none() {
                break;
            }
            later.push(index);
        }
        let (resumed, detour_count) = found?;
        later.truncate(detour_count);
        Some((resumed, later))
    }

    /// Whether to ignore a line that is no restart of the series in `slot`: a frame that another
    /// rank's bar drew late, or a step that leaps too far ahead. A leap is believed once the next
    /// line follows on from it.
    #[inline]
    pub(super) fn is_out_of_place(
        &mut self,
        slot: usize,
        line: &StepEvent,
        pending: &PendingEvent,
    ) -> bool {
        let open = &mut self.open[slot];
        let series = &self.digest.series[open.index];
        let Some((step, last_step)) = line.step.zip(series.last_step()) else { return false };
        if line.bar.is_some() {
            return step < last_step;
        }
        let previous_leap = open.leap.take();
        let steps = step.saturating_sub(last_step) as f64;
        if steps <= LEAP_FACTOR * series.stride as f64
            || open.may_have_restarted
            || previous_leap.is_some_and(|leap| leap < step)
        {
            return false;
        }
        let Some(pace) = series.pace() else { return false };
        let is_leap = if series.timed && pending.timing == Timing::Known {
            steps * pace > LEAP_FACTOR * (pending.at - open.last_at + series.resolution)
        } else {
            steps > UNTIMED_LEAP_STRIDES * series.stride as f64
        };
        open.leap = is_leap.then_some(step);
        if is_leap {
            self.digest.series[open.index].quote_stray(StrayStep::Leap, pending.quote.as_ref());
        }
        is_leap
    }
}
