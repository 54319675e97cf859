//! Times the frames of a progress bar by the elapsed time that they show.
//!
//! A bar prints no newline, so its frames can reach the log long after they were drawn. The writer
//! estimates when the bar appeared, and adds each frame's elapsed time to that.

use super::Writer;
use crate::model::digest::EventKind;
use crate::parse::reader::pending_event::{BarUpdate, StepEvent};
use crate::util::time::Time;

/// The longest that a process is assumed to take to exit after its traceback.
const MAX_EXIT_SECS: f64 = 30.0;
/// A bar prints whole seconds, so a smaller correction to its start is only rounding, and does not
/// move the steps that are already written.
const MIN_CORRECTION_SECS: f64 = 1.0;

impl Writer {
    /// Estimates when a bar appeared, from its first frame.
    ///
    /// A bar that hung and was flushed long afterwards seems to have appeared late. Unnumbered step
    /// lines that arrived promptly in the meantime show that it was already there.
    pub(super) fn start_of_new_bar(&self, bar: &BarUpdate, arrival: Time) -> Time {
        let elapsed = arrival - bar.appeared_by;
        let text_lines = self.unnumbered_since_bar.filter(|(first, last)| {
            bar.has_arrival_time && last > first && elapsed >= last - first
        });
        let bar =
            &BarUpdate { appeared_by: bar.appeared_by - self.exit_delay(bar, arrival), ..*bar };
        let start =
            self.start_within_source(bar).min(text_lines.map_or(f64::MAX, |(first, _)| first));
        if bar.has_arrival_time {
            return start;
        }
        // With only the order of the lines to go by, a bar cannot precede its process's start-up.
        let startup = self.digest.events.last().filter(|event| event.is_startup());
        startup.map_or(start, |startup| start.max(startup.at.next_up()))
    }

    /// The seconds between a failure and the arrival of a bar that was running when it happened, or
    /// else 0. A bar on stdout is flushed when its process exits, some seconds after the traceback.
    fn exit_delay(&self, bar: &BarUpdate, arrival: Time) -> f64 {
        self.root_failure_at
            .filter(|at| bar.per_epoch && bar.has_arrival_time && bar.appeared_by < *at)
            .map(|at| arrival - at)
            .filter(|delay| (0.0..MAX_EXIT_SECS).contains(delay))
            .unwrap_or(0.0)
    }

    /// The bar's `appeared_by`, but not before the source's first line, unless the bar may be that
    /// line.
    fn start_within_source(&self, bar: &BarUpdate) -> Time {
        let arrival = bar.appeared_by + bar.frame.min_elapsed();
        let first = self
            .digest
            .span
            .map(|(first, _)| first)
            .filter(|first| !self.digest.events.is_empty() && *first < arrival);
        first.map_or(bar.appeared_by, |first| bar.appeared_by.max(first))
    }

    /// Returns when a frame of the series in `slot` was drawn, after updating when its bar
    /// appeared.
    pub(super) fn time_bar_frame(
        &mut self,
        slot: usize,
        line: &StepEvent,
        bar: &BarUpdate,
        arrival: Time,
    ) -> Time {
        let latest_start =
            if bar.has_arrival_time { self.start_within_source(bar) } else { f64::MAX };
        let appeared = bar.appeared_by - self.exit_delay(bar, arrival);
        // If a log keeps only each bar's last frame, the next bar follows the evaluation between them.
        let evaluated_at = (self.digest.events.last())
            .filter(|event| {
                !bar.has_arrival_time
                    && matches!(event.kind, EventKind::EvalDone | EventKind::SaveDone)
            })
            .map_or(f64::MIN, |event| event.until);
        let open = &mut self.open[slot];
        let series = &mut self.digest.series[open.index];
        let last = open.last.bar.map_or(bar.frame, |last| last.frame);
        // Some logs keep only the last frame of each epoch, so the count need not fall. The step
        // number then rises by more than the count.
        let is_next_epoch = line.epoch_numbering.is_some()
            && line.step.zip(open.last.step).is_some_and(|(step, last_step)| {
                step.saturating_sub(last_step) > bar.frame.count.saturating_sub(last.count)
            });
        if bar.per_epoch && (bar.frame.count < last.count || is_next_epoch) {
            open.bar_start = appeared.max(open.last_at - last.resolution()).max(evaluated_at);
        }
        // This frame was delayed less than the earlier ones, so they were placed too late.
        if latest_start < open.bar_start {
            if latest_start < open.bar_start - MIN_CORRECTION_SECS && !bar.per_epoch {
                series.change_times(|at| *at += latest_start - open.bar_start);
            }
            open.bar_start = latest_start;
        }
        // The bar rounds its seconds down, so the frame was drawn within one resolution after this.
        let earliest = open.bar_start + bar.frame.min_elapsed();
        let resolution = bar.frame.resolution();
        if !bar.has_arrival_time {
            earliest + resolution / 2.0
        } else if bar.is_latest && arrival - earliest < resolution {
            arrival
        } else {
            (earliest + resolution / 2.0).min(arrival)
        }
    }
}
