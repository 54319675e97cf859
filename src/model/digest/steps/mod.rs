//! Step lines, compacted into a polyline of step against time.
//!
//! An *interval* is the time between two consecutive step lines. A *stretch* is a sequence of
//! intervals at about the same *pace*, in seconds per step. Only the step line that ends each
//! stretch is kept, as a `StepPoint`. A pause has a stretch to itself, so its length is kept
//! exactly.

mod quoting;
mod readings;

use serde::{Deserialize, Serialize};

use super::loss::LossHistory;
use super::quotes::StepQuotes;
use super::readings::ReadingHistory;
use crate::util::time::Time;

/// An interval ends its stretch if it deviates from the stretch's pace by this many times the
/// jitter. The jitter is the lower third of deviations, so this is about four standard deviations.
const OUTLIER_JITTERS: f64 = 9.0;
/// However regular a job is, a deviation is tolerated up to the largest of these three. Lower
/// values would show shorter pauses, and keep more points.
const MIN_TOLERANCE_STEP_SHARE: f64 = 0.05;
const MIN_TOLERANCE_INTERVAL_SHARE: f64 = 0.002;
const MIN_TOLERANCE_SECS: f64 = 1e-4;
/// Each interval changes the jitter by a share of itself: this gain divided by the number of
/// intervals so far, within the limits below. The estimate thus settles quickly, and then follows
/// slow changes.
const JITTER_GAIN: f64 = 2.0;
const MIN_JITTER_CHANGE: f64 = 0.04;
const MAX_JITTER_CHANGE: f64 = 0.4;
/// A stretch predicts an interval of at most this many times its own steps. A progress bar may skip
/// hundreds of steps and then one, and the short interval says little about the long one.
const MAX_STEP_COUNT_RATIO: f64 = 4.0;
/// Two digests of one source give a line the same time to within this, allowing for rounding.
pub(super) const SAME_LINE_SECS: f64 = 1e-3;

/// The step lines of one lane, for as long as their numbers rise.
///
/// The reader calls `push` or `push_untimed` for each step line, with strictly rising steps, and
/// starts another series when training seems to have restarted. A series is not an attempt: the
/// ledger derives attempts from all series and events.
///
/// The steps of `points` rise strictly, lie between `first_step` and `last_step()`, and have times
/// that never fall. Interpolating between two points gives the time of any step line to within
/// about one step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepSeries {
    /// An index into `Digest::profiles`.
    #[serde(rename = "voice")]
    pub profile: usize,
    /// False if the lines have no step number. Steps here then count the lines.
    pub numbered: bool,
    /// Set for a progress bar, which may turn out to count something other than training.
    pub bar: Option<ProgressBar>,
    /// Every line was matched by a weak rule before its profile was identified, so another program
    /// may have printed them.
    pub weak: bool,
    /// Set if the printed count may restart each epoch. Steps then count from the first epoch seen.
    #[serde(rename = "cycle")]
    pub epoch_numbering: Option<EpochNumbering>,
    /// The step since which every loss has been NaN or infinite.
    #[serde(rename = "diverged")]
    pub diverged_at_step: Option<u64>,
    pub loss: LossHistory,
    pub first_step: u64,
    /// The usual number of steps between step lines. At least 1.
    pub stride: u64,
    /// False if a step line had no time, so that the times of `points` only give their order.
    pub timed: bool,
    /// Most step lines had no time, and were spread evenly between the timestamps of other lines.
    /// The series' length is then right, but no single interval is measured.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub interpolated: bool,
    /// How coarse the clock is, in seconds.
    pub resolution: f64,
    /// The longest that a step line was buffered before it could be read, in seconds.
    pub lag: f64,
    /// Some step lines arrived together with a later one, and printed no time of their own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_flushes: bool,
    /// The most step lines in one flush, if the series is buffered. The ledger sets this on its
    /// copy of the digest.
    #[serde(skip)]
    pub flush_lines: Option<u64>,
    /// The latest step time that the job printed, in seconds.
    pub step_time: Option<f64>,
    /// The epochs that the first and the last step line printed.
    pub epochs: Option<(f64, f64)>,
    pub total_steps: Option<u64>,
    /// The sum and the number of the printed TFLOP/s, leaving out the first, which has warm-up in it.
    pub tflops: (f64, u64),
    /// What was printed about the work of these steps, on their lines or between them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub readings: Vec<ReadingHistory>,
    #[serde(rename = "knots")]
    pub points: Vec<StepPoint>,
    /// Compaction has removed the first step lines.
    pub is_trimmed: bool,
    /// Set if the series began only because the step number went back, with no start-up line,
    /// failure or end line to explain that. It is the most step lines that an earlier detour of the
    /// same lane had. A *detour* is a series after which the one before it went on, such as another
    /// rank's buffered lines, an evaluation's counter or a stray number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unexplained_fall: Option<u64>,
    fit: StretchFit,
    #[serde(skip)]
    pub(super) quotes: Option<Box<StepQuotes>>,
}

/// The progress bar whose frames are a series' step lines.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProgressBar {
    /// The count at which the bar is full. `None` if it shows none, or may restart each epoch.
    pub total: Option<u64>,
    /// When the bar's elapsed time was 0.
    pub appeared: Time,
}

/// A lane: step lines that share a numbering. Each profile has one for its text lines, and one for
/// its progress bars.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepLane {
    /// An index into `Digest::profiles`.
    #[serde(rename = "voice")]
    pub profile: usize,
    pub is_bar: bool,
}

/// How a series' steps relate to the epochs that its log prints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EpochNumbering {
    /// The epoch that the steps count from, as the log numbers it.
    pub base_epoch: Option<i64>,
    /// The number of steps in an epoch.
    pub length: Option<u64>,
    pub total_epochs: Option<u64>,
    /// Whether the printed count restarts with each epoch. `None` until an epoch has ended.
    pub restarts: Option<bool>,
}

/// A step line, and the stretch that it ends. The first point of a series has no intervals.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepPoint {
    pub step: u64,
    pub at: Time,
    /// The number of intervals since the previous point.
    pub intervals: u64,
    /// The number of step lines since the previous point. It exceeds `intervals` if some were
    /// flushed together and could not be timed.
    #[serde(rename = "reports")]
    pub step_lines: u64,
    /// The mean deviation of an interval from the stretch's pace, in seconds, beyond the clock's
    /// resolution.
    pub spread: f64,
}

/// The state that decides whether the next step line extends the last stretch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct StretchFit {
    /// The step of the latest step line, even an untimed one.
    last_step: Option<u64>,
    /// The number of steps between the latest two step lines.
    last_stride: u64,
    /// The number of step lines that no point counts yet.
    #[serde(rename = "unplaced")]
    pending_lines: u64,
    /// A running estimate of the lower third of the intervals' deviations, in seconds.
    jitter: f64,
    /// The number of intervals that have gone into `jitter`.
    #[serde(rename = "tried")]
    jitter_samples: u32,
    /// The lowest and the highest pace that would place every step line of the stretch within one
    /// step of its true time.
    #[serde(rename = "paces")]
    allowed_paces: (f64, f64),
}

impl StepSeries {
    pub fn new(profile: usize, numbered: bool, bar: Option<ProgressBar>) -> Self {
        Self { profile, numbered, bar, stride: 1, timed: true, weak: true, ..Self::default() }
    }

    pub fn last_step(&self) -> Option<u64> {
        self.fit.last_step
    }

    /// The number of steps between the latest two step lines.
    fn last_stride(&self) -> u64 {
        self.fit.last_stride
    }

    pub fn lane(&self) -> StepLane {
        StepLane { profile: self.profile, is_bar: self.bar.is_some() }
    }

    /// Whether the series is more likely a detour than a restart: nothing explains its fall, and it
    /// is a single line, or not much longer than the detours before it.
    pub fn is_likely_detour(&self) -> bool {
        self.unexplained_fall.is_some_and(|longest| self.step_line_count() <= 1 + 2 * longest)
    }

    /// Adds `by` to every step number.
    pub fn renumber(&mut self, by: u64) {
        self.change_steps(|step| step.saturating_add(by));
    }

    pub(super) fn change_steps(&mut self, change: impl Fn(u64) -> u64) {
        let point_steps = self.points.iter_mut().map(|point| &mut point.step);
        point_steps
            .chain([&mut self.first_step])
            .chain(&mut self.fit.last_step)
            .chain(&mut self.diverged_at_step)
            .for_each(|step| *step = change(*step));
        self.readings.iter_mut().for_each(|history| history.change_steps(&change));
        self.loss.change_steps(change);
    }

    pub fn step_line_count(&self) -> u64 {
        self.points.iter().map(|point| point.step_lines).sum()
    }

    /// When the progress bar appeared, or else the time of the first point.
    pub fn start(&self) -> Option<Time> {
        self.bar.map(|bar| bar.appeared).or(self.points.first().map(|point| point.at))
    }

    /// Seconds per step in the last stretch.
    pub fn pace(&self) -> Option<f64> {
        let [.., from, to] = self.points.as_slice() else { return None };
        Some((to.at - from.at) / (to.step - from.step) as f64)
    }

    /// The time of the last step line that is no later than `at`, interpolated within its stretch.
    pub(super) fn last_step_line_until(&self, at: Time) -> Option<Time> {
        let (before, after) =
            self.points.split_at(self.points.partition_point(|point| point.at <= at));
        let from = before.last()?.at;
        let interval = after.first().map(|to| (to.at - from) / to.intervals.max(1) as f64);
        Some(interval.map_or(from, |interval| from + ((at - from) / interval).floor() * interval))
    }

    /// Appends the step lines of `later` that come after this series' last. `later` is the same
    /// series as another digest has it.
    pub fn extend_from(&mut self, later: &Self) {
        for (index, point) in later.points.iter().enumerate() {
            let Some(&last) = self.points.last() else { return };
            let from = later.points[index.saturating_sub(1)];
            let new_share = if self.numbered {
                (point.step as f64 - last.step as f64) / (point.step - from.step) as f64
            } else {
                // Each digest counts unnumbered lines from its own start, so only times compare.
                (point.at - last.at - SAME_LINE_SECS) / (point.at - from.at)
            };
            if new_share > 0.0 {
                let new_part =
                    |whole: u64| ((whole as f64 * new_share.min(1.0)).round() as u64).max(1);
                let step = if self.numbered {
                    point.step
                } else {
                    last.step + new_part(point.step - from.step)
                };
                self.points.push(StepPoint {
                    step,
                    at: point.at.max(last.at),
                    intervals: new_part(point.intervals),
                    step_lines: new_part(point.step_lines),
                    ..*point
                });
                self.fit.last_step = self.fit.last_step.max(Some(step));
            }
        }
        self.diverged_at_step = later.diverged_at_step;
        // Both series end at the same line, even if they count their lines from different ones.
        let (end, later_end) = (self.last_step().unwrap_or(0), later.last_step().unwrap_or(0));
        let shift = if self.numbered { 0 } else { end.saturating_sub(later_end) };
        self.loss.extend_from(&later.loss, |step| step.saturating_add(shift));
        self.extend_readings(later, shift);
        self.interpolated |= later.interpolated;
        self.has_flushes |= later.has_flushes;
        self.step_time = later.step_time.or(self.step_time);
        self.epochs = self.epochs.zip(later.epochs).map(|((first, _), (_, last))| (first, last));
    }

    /// Cuts the series in two before the point at `index`, and returns the earlier part. There must
    /// be a point on either side.
    pub fn split_off_before(&mut self, index: usize) -> Self {
        let mut points = std::mem::take(&mut self.points);
        let later_points = points.split_off(index);
        let mut earlier =
            Self { points, diverged_at_step: None, loss: LossHistory::default(), ..self.clone() };
        earlier.fit.last_step = earlier.points.last().map(|point| point.step);
        let last_step = earlier.last_step().unwrap_or(0);
        earlier.readings.retain_mut(|history| history.drop_after(last_step));
        self.points = later_points;
        self.readings.iter_mut().for_each(|history| history.drop_until(self.points[0].step));
        self.points[0].intervals = 0;
        (self.first_step, self.is_trimmed, self.unexplained_fall) =
            (self.points[0].step, false, None);
        earlier
    }

    /// Calls `change` for every time. It must not change their order.
    pub fn change_times(&mut self, change: impl Fn(&mut Time)) {
        self.points.iter_mut().for_each(|point| change(&mut point.at));
        self.bar.iter_mut().for_each(|bar| change(&mut bar.appeared));
    }

    /// Adds a step line whose time is unknown, because it was flushed together with a later one.
    /// `step` must be above every earlier step.
    pub fn push_untimed(&mut self, step: u64) {
        match self.fit.last_step.replace(step) {
            None => self.first_step = step,
            Some(last) => {
                // The first interval may be short, and so may one that ends at a checkpoint.
                let stride = step - last;
                if stride == self.fit.last_stride
                    || last == self.first_step
                    || self.bar.is_none() && stride > self.stride
                {
                    self.stride = stride;
                }
                self.fit.last_stride = stride;
            }
        }
        self.fit.pending_lines += 1;
    }

    /// Adds a step line, by moving the last point or adding another. `step` must be above every
    /// earlier step.
    pub fn push(&mut self, step: u64, at: Time) {
        self.push_untimed(step);
        let step_lines = std::mem::take(&mut self.fit.pending_lines);
        let at = self.points.last().map_or(at, |last| at.max(last.at));
        if let [.., from, last] = self.points.as_mut_slice()
            && let Some(deviation) = self.fit.try_extend(from, last, step, at, self.resolution)
        {
            let spread = last.spread + (deviation - last.spread) / last.intervals as f64;
            *last = StepPoint {
                step,
                at,
                intervals: last.intervals + 1,
                step_lines: last.step_lines + step_lines,
                spread,
            };
        } else {
            self.fit.allowed_paces = (0.0, f64::MAX);
            self.points.push(StepPoint {
                step,
                at,
                intervals: u64::from(!self.points.is_empty()),
                step_lines,
                spread: 0.0,
            });
        }
    }
}

impl StretchFit {
    /// Tests whether a step line extends the stretch between `from` and `last`, and updates the
    /// jitter either way. If it does, returns its deviation beyond `resolution`, in seconds.
    fn try_extend(
        &mut self,
        from: &StepPoint,
        last: &StepPoint,
        step: u64,
        at: Time,
        resolution: f64,
    ) -> Option<f64> {
        let (steps_so_far, time_so_far) = ((last.step - from.step) as f64, last.at - from.at);
        let (steps, time) = ((step - last.step) as f64, at - last.at);
        let pace = time_so_far / steps_so_far;
        let deviation = (time - steps * pace).abs();

        // The jitter is a running quantile, because a mean would be raised by the very pauses that
        // it must expose.
        let shorter = time.min(steps * pace);
        let min_tolerance = (MIN_TOLERANCE_STEP_SHARE * shorter / steps)
            .max(MIN_TOLERANCE_INTERVAL_SHARE * shorter)
            .max(MIN_TOLERANCE_SECS);
        self.jitter = self.jitter.max(min_tolerance / OUTLIER_JITTERS);
        let tolerance = OUTLIER_JITTERS * self.jitter + resolution * (1.0 + steps / steps_so_far);
        self.jitter_samples = self.jitter_samples.saturating_add(1);
        let change = JITTER_GAIN / f64::from(self.jitter_samples);
        let factor = 1.0 + change.clamp(MIN_JITTER_CHANGE, MAX_JITTER_CHANGE);
        self.jitter *=
            if deviation > self.jitter + resolution { factor } else { 1.0 / (factor * factor) };

        let slack = pace + resolution;
        let (min_pace, max_pace) = &mut self.allowed_paces;
        *min_pace = min_pace.max((time_so_far - slack) / steps_so_far);
        *max_pace = max_pace.min((time_so_far + slack) / steps_so_far);
        let new_pace = (time_so_far + time) / (steps_so_far + steps);
        let is_comparable = steps <= MAX_STEP_COUNT_RATIO * steps_so_far
            && (last.intervals > 1 || MAX_STEP_COUNT_RATIO * steps >= steps_so_far);
        (is_comparable && deviation <= tolerance && (*min_pace..=*max_pace).contains(&new_pace))
            .then_some((deviation - resolution).max(0.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A series with these intervals, and the true time of each of its steps.
    fn series_with(intervals: impl Iterator<Item = f64>) -> (StepSeries, Vec<Time>) {
        let (mut series, mut times) = (StepSeries::new(0, true, None), vec![0.0]);
        series.push(0, 0.0);
        for (step, interval) in (1..).zip(intervals) {
            times.push(times[times.len() - 1] + interval);
            series.push(step, times[step as usize]);
        }
        (series, times)
    }

    #[test]
    fn a_pause_gets_a_stretch_to_itself() {
        let (series, _) = series_with((1..=100).map(|step| if step == 70 { 310.0 } else { 10.0 }));
        let steps: Vec<u64> = series.points.iter().map(|point| point.step).collect();
        assert_eq!(steps, [0, 69, 70, 100]);
    }

    #[test]
    fn jittery_steps_shrink_a_hundredfold_and_each_is_placed_to_within_a_step() {
        let mut rng = fastrand::Rng::with_seed(3);
        let (series, times) = series_with((0..100_000).map(|_| 0.95 + 0.1 * rng.f64()));
        assert!(series.points.len() < 1000, "{} points", series.points.len());
        assert_eq!(series.step_line_count(), 100_001);
        for [from, to] in series.points.array_windows() {
            for step in from.step..to.step {
                let placed = from.at
                    + (to.at - from.at) * (step - from.step) as f64 / (to.step - from.step) as f64;
                assert!((placed - times[step as usize]).abs() < 1.05, "step {step}");
            }
        }
    }
}
