//! What one profile's step lines have shown of their times, from which a line with no time gets one.

use serde::{Deserialize, Serialize};

/// The printed time of a single step is an outlier if it is this many times the usual one.
const OUTLIER_FACTOR: f64 = 1.5;
/// Step lines count as interpolated once more than one in this many is. A few among measured ones
/// leave the usual interval intact.
const LINES_PER_INTERPOLATED_LINE: u64 = 4;

/// The times of the step lines of one profile, apart from its progress bars.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepTimes {
    /// The latest printed step times.
    printed: RecentTimes,
    /// The seconds per step between the latest lines with timestamps.
    measured: RecentTimes,
    /// The step of the latest line with a step time or a timestamp, and how many steps it added.
    last: Option<(Option<u64>, u64)>,
    /// How many lines had a step time or a timestamp.
    timed_lines: u64,
    /// How many had neither, and got the usual step time.
    estimated_lines: u64,
    /// How many had neither, and were left to the timestamps around them.
    interpolated_lines: u64,
    /// How many lines have had neither since the last time of any line, and the most that ever had.
    untimed_in_a_row: u64,
    most_untimed_in_a_row: u64,
    /// The step of the latest line that had neither.
    last_untimed_step: Option<u64>,
}

/// The lines with no time that directly precede a line of the same profile.
#[derive(Clone, Copy)]
pub struct UntimedLines {
    pub lines: u64,
    /// The number of steps from the last of them to that line.
    pub stride: u64,
}

/// The latest three step times. Their median ignores one outlier, and follows a change of pace
/// after two lines.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(transparent)]
struct RecentTimes([Option<f64>; 3]);

impl RecentTimes {
    fn push(&mut self, seconds: f64) {
        self.0 = [Some(seconds), self.0[0], self.0[1]];
    }

    fn usual(&self) -> Option<f64> {
        match self.0 {
            [Some(a), Some(b), Some(c)] => Some(a.min(b).max(a.max(b).min(c))),
            [Some(a), Some(b), None] => Some(a.min(b)),
            [latest, ..] => latest,
        }
    }
}

impl StepTimes {
    /// Takes the step time that a line printed, and returns the mean time of the steps since the
    /// previous line. If the time `is_single`, the steps that were not printed did not share in an
    /// outlier.
    pub fn mean_step_time(&mut self, step: Option<u64>, printed: f64, is_single: bool) -> f64 {
        let usual = self.printed.usual().filter(|usual| printed > OUTLIER_FACTOR * usual);
        let steps = self.steps_until(step);
        if steps != Some(0) {
            self.printed.push(printed);
        }
        match (usual, steps) {
            (Some(usual), Some(steps @ 1..)) if is_single => {
                usual + (printed - usual) / steps as f64
            }
            _ => printed,
        }
    }

    /// How many steps have run since the last timed line. `None` if the step fell, or is the first.
    fn steps_until(&self, step: Option<u64>) -> Option<u64> {
        let (last, _) = self.last?;
        step.map_or(Some(1), |step| step.checked_sub(last?))
    }

    /// Counts a line with a step time or a timestamp. If it and the previous one had timestamps,
    /// they were `interval` seconds apart.
    pub fn add_timed_line(&mut self, step: Option<u64>, interval: Option<f64>) {
        let steps = self.steps_until(step);
        if let (Some(interval), Some(steps @ 1..)) = (interval, steps) {
            self.measured.push(interval / steps as f64);
        }
        let stride = steps.filter(|steps| *steps > 0).or(self.last.map(|(_, stride)| stride));
        self.last = Some((step, stride.unwrap_or(1)));
        self.timed_lines += 1;
        self.untimed_in_a_row = 0;
    }

    /// The number of steps between the latest two timed lines.
    pub fn stride(&self) -> Option<u64> {
        self.last.map(|(_, stride)| stride)
    }

    /// The usual seconds from the last timed line to that of `step`.
    pub fn usual_interval(&self, step: Option<u64>) -> Option<f64> {
        Some(self.measured.usual()? * self.steps_until(step)? as f64)
    }

    /// Counts a line with no time. Returns the usual step time if such lines are the exception, and
    /// this one follows on from those before it.
    pub fn add_untimed_line(&mut self, step: Option<u64>) -> Option<f64> {
        self.last_untimed_step = step;
        self.untimed_in_a_row += 1;
        self.most_untimed_in_a_row = self.most_untimed_in_a_row.max(self.untimed_in_a_row);
        let untimed_lines = self.estimated_lines + self.interpolated_lines;
        // Timestamps nearby place a line better than a step time does, unless it is a rare one.
        let measured = self
            .measured
            .usual()
            .filter(|_| untimed_lines * LINES_PER_INTERPOLATED_LINE < self.timed_lines);
        let printed = self.printed.usual().filter(|_| untimed_lines < self.timed_lines);
        let follows_on =
            self.last.zip(self.steps_until(step)).is_some_and(|((_, stride), steps)| {
                steps <= stride.saturating_mul(self.untimed_in_a_row + 1)
            });
        let usual = if follows_on { measured.or(printed) } else { None };
        *(if usual.is_some() {
            &mut self.estimated_lines
        } else {
            &mut self.interpolated_lines
        }) += 1;
        usual
    }

    /// The lines with no time that the line of `step` follows on from, if there are any.
    pub fn untimed_lines_before(&self, step: Option<u64>) -> Option<UntimedLines> {
        let stride = step.map_or(Some(1), |step| step.checked_sub(self.last_untimed_step?))?;
        (self.untimed_in_a_row > 0 && stride > 0)
            .then_some(UntimedLines { lines: self.untimed_in_a_row, stride })
    }

    /// Whether the only line with no time is the latest, and it follows timed lines.
    pub fn lacks_only_the_latest(&self) -> bool {
        self.timed_lines > 0 && self.interpolated_lines == 1 && self.untimed_in_a_row == 1
    }

    /// Whether there are several lines, and no time has come since the first.
    pub fn are_all_untimed(&self) -> bool {
        self.untimed_in_a_row > 1 && self.untimed_in_a_row == self.lines()
    }

    /// Notes that a line has printed how long all the steps took.
    pub fn note_total_time(&mut self) {
        self.most_untimed_in_a_row = 0;
    }

    /// Notes that a timestamp has given times to the latest lines.
    pub fn note_interpolation(&mut self) {
        self.untimed_in_a_row = 0;
    }

    /// Whether the lines that had no time have been placed well enough for durations. One timestamp
    /// before training and one after it do not show when training began or ended.
    pub fn are_all_placed(&self) -> bool {
        self.interpolated_lines > 0 && 2 * self.most_untimed_in_a_row <= self.lines()
    }

    pub fn are_interpolated(&self) -> bool {
        self.interpolated_lines > 1
            && self.interpolated_lines * LINES_PER_INTERPOLATED_LINE > self.lines()
    }

    fn lines(&self) -> u64 {
        self.timed_lines + self.estimated_lines + self.interpolated_lines
    }
}
