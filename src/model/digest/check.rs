//! Checks the invariants that the ledger relies on, for a digest that comes from storage or from
//! another agent and so may be damaged.

use super::steps::StepSeries;
use super::{DeclaredSize, Digest, ReadingHistory};

/// Above any step, count or time that a reader accepts, and far enough below `u64::MAX` that sums
/// cannot overflow.
const MAX_MAGNITUDE: f64 = 1e17;

impl Digest {
    fn has_valid_profile_indexes(&self) -> bool {
        let lanes = self.events.iter().flat_map(|event| {
            event
                .previous_steps
                .iter()
                .map(|(lane, _)| lane)
                .chain(&event.lanes_right_after)
                .map(|lane| lane.profile)
        });
        let events = self.events.iter().map(|event| event.profile);
        let series = self.series.iter().map(|series| series.profile);
        lanes.chain(events).chain(series).all(|profile| profile < self.profiles.len())
    }

    /// Whether every index is in range, every series is in order, and no step, count or time is NaN
    /// or large enough to overflow.
    pub fn is_valid(&self) -> bool {
        let periods = self.span.iter().chain(&self.silences).flat_map(|&(from, to)| [from, to]);
        let lives =
            self.writers.iter().flat_map(|life| life.ended.into_iter().chain([life.started]));
        let gaps = self.gaps.iter().flat_map(|gap| [gap.from, gap.to]);
        let events = self.events.iter().flat_map(|event| {
            let steps = event.previous_steps.iter().map(|(_, step)| step);
            let steps = steps.chain(&event.step).chain(&event.step_hint).map(|step| *step as f64);
            steps
                .chain([event.at, event.until])
                .chain(event.duration)
                .chain(event.secs_since_step_line)
        });
        let phases = self.profiles.iter().map(|profile| &profile.phases).flat_map(|phases| {
            let spans = phases.ended.iter().chain(phases.open());
            let counts = phases
                .totals
                .iter()
                .flat_map(|totals| totals.outcomes.values().chain([&totals.count]));
            spans.flat_map(|span| [span.start, span.end]).chain(counts.map(|count| *count as f64))
        });
        let event_file = self.event_file.iter().flat_map(|file| {
            let epoch_ends = file.epoch_ends.into_iter().flatten();
            epoch_ends
                .flat_map(|end| [end.epoch as f64, end.step as f64])
                .chain(file.flush_delay_secs)
        });
        let mut sizes = self.profiles.iter().flat_map(|profile| &profile.declared_sizes);
        self.has_valid_profile_indexes()
            && sizes.all(DeclaredSize::is_valid)
            && periods
                .chain(lives)
                .chain(gaps)
                .chain(events)
                .chain(phases)
                .chain(event_file)
                .chain(self.ranks.times())
                .all(is_in_range)
            && self.series.iter().all(StepSeries::is_valid)
    }
}

impl StepSeries {
    fn is_valid(&self) -> bool {
        let steps = self.points.iter().map(|point| point.step);
        let numbering = self.epoch_numbering.unwrap_or_default();
        let (_, tflops_count) = self.tflops;
        let losses = [self.loss.last_healthy, self.loss.first_unhealthy];
        let counts = [self.first_step, self.stride, tflops_count]
            .into_iter()
            .chain(
                [self.last_step(), self.diverged_at_step, self.total_steps, numbering.length]
                    .into_iter()
                    .flatten(),
            )
            .chain(self.unexplained_fall)
            .chain(losses.into_iter().flatten().map(|line| line.step))
            .map(|count| count as f64)
            .chain(numbering.base_epoch.map(|epoch| epoch as f64));
        let points = self.points.iter().flat_map(|point| [point.at, point.spread]);
        let line_counts =
            self.points.iter().map(|point| point.step_lines as f64 + point.intervals as f64);
        let times =
            [self.resolution, self.lag].into_iter().chain(self.step_time).chain(self.start());
        self.stride > 0
            && self.readings.iter().all(ReadingHistory::is_valid)
            && counts.chain(points).chain(times).chain([line_counts.sum()]).all(is_in_range)
            && steps.clone().is_sorted_by(|a, b| a < b)
            && steps.clone().all(|step| self.first_step <= step && Some(step) <= self.last_step())
            && self.points.iter().is_sorted_by_key(|point| point.at)
    }
}

fn is_in_range(number: f64) -> bool {
    number.abs() < MAX_MAGNITUDE
}
