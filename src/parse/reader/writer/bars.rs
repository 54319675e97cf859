//! Dates a progress bar's frames by its own clock, since they arrive long after they are drawn.

use super::Writer;
use crate::parse::reader::pending_event::{BarReport, StepEvent};
use crate::util::time::Time;

/// The longest that a process takes to exit.
const EXITING: f64 = 30.0;

impl Writer {
    /// A bar that hung and was flushed long after seems to have appeared late. Reports that came
    /// promptly meanwhile show that it was already there.
    pub(super) fn first_zero(&self, bar: &BarReport, arrival: Time) -> Time {
        let drawn_for = arrival - bar.appeared_by;
        let reported = self
            .unnumbered_since_bar
            .filter(|(first, last)| bar.bounded && last > first && drawn_for >= last - first);
        let bar = &BarReport {
            appeared_by: bar.appeared_by - self.held_back_by_death(bar, arrival),
            ..*bar
        };
        self.earliest_start(bar).min(reported.map_or(f64::MAX, |(first, _)| first))
    }

    /// A bar on stdout comes out when its process exits, which takes seconds after a traceback.
    fn held_back_by_death(&self, bar: &BarReport, arrival: Time) -> f64 {
        let failed_at =
            self.failed_at.filter(|at| bar.per_epoch && bar.bounded && bar.appeared_by < *at);
        failed_at
            .map(|at| arrival - at)
            .filter(|delay| (0.0..EXITING).contains(delay))
            .unwrap_or(0.0)
    }

    /// A bar cannot have appeared before the source's first line, unless it is that line.
    fn earliest_start(&self, bar: &BarReport) -> Time {
        let arrival = bar.appeared_by + bar.frame.at_least();
        let first = self
            .digest
            .span
            .map(|(first, _)| first)
            .filter(|first| !self.digest.marks.is_empty() && *first < arrival);
        first.map_or(bar.appeared_by, |first| bar.appeared_by.max(first))
    }

    pub(super) fn time_by_bar(
        &mut self,
        slot: usize,
        report: &StepEvent,
        bar: &BarReport,
        arrival: Time,
    ) -> Time {
        let zero = if bar.bounded { self.earliest_start(bar) } else { f64::MAX };
        let appeared = bar.appeared_by - self.held_back_by_death(bar, arrival);
        let open = &mut self.open[slot];
        let run = &mut self.digest.runs[open.index];
        let last = open.last.bar.map_or(bar.frame, |last| last.frame);
        let is_next_epoch =
            report.cycle.is_some() && bar.frame.count == last.count && report.step > open.last.step;
        if bar.per_epoch && (bar.frame.count < last.count || is_next_epoch) {
            open.bar_zero = appeared.max(open.last_at - last.resolution());
        }
        if zero < open.bar_zero {
            if zero < open.bar_zero - 1.0 && !bar.per_epoch {
                run.shift(zero - open.bar_zero);
            }
            open.bar_zero = zero;
        }
        // The bar rounds its seconds down.
        let (at, resolution) = (open.bar_zero + bar.frame.at_least(), bar.frame.resolution());
        match bar.bounded {
            true if bar.is_latest && arrival - at < resolution => arrival,
            true => (at + resolution / 2.0).min(arrival),
            false => at + resolution / 2.0,
        }
    }
}
