//! Infers checkpoints that a framework writes without logging them, from delays that recur at a
//! fixed number of steps (rule 5).
//!
//! Hugging Face's Trainer logs no checkpoints at its default log level. With `save_steps=30`, its
//! progress bar just stands still for a while after steps 30, 60 and 90.

use super::pause::Pause;
use crate::ledger::attempts::track::{Stretch, Track};
use crate::util::statistics::median;
use crate::util::time::Time;

/// The candidates for the period are the steps of the first few slow intervals, and the first few
/// distances between two of them. The limits keep the search linear in the length of the job.
const MAX_STEP_CANDIDATES: usize = 16;
const MAX_DISTANCE_CANDIDATES: usize = 64;
/// A period spans at least this many reporting intervals. A delay in every interval could not be
/// told from the job's pace.
const MIN_PERIOD_INTERVALS: f64 = 2.0;
/// A period is accepted if a delay came at this share of its multiples. Some checkpoints are too
/// quick to stand out.
const MIN_HIT_SHARE: f64 = 0.75;
/// Each attempt's multiples are checked only up to this many for each slow interval of the job. So
/// many multiples already fall below `MIN_HIT_SHARE`.
const MAX_MULTIPLES_PER_SLOW_INTERVAL: usize = 2;
/// Two delays may line up by chance, so a pattern of only two needs lengths within this factor.
const MAX_PAIR_RATIO: f64 = 2.0;
/// A final checkpoint is inferred if this share of the usual cost passed after the last step.
const MIN_FINAL_COST_SHARE: f64 = 0.5;
/// Bounds the memory for one attempt's inferred checkpoints.
const MAX_CHECKPOINTS_PER_ATTEMPT: u64 = 1 << 20;

/// A reporting interval that took clearly too long for no known reason.
#[derive(Clone, Copy)]
pub struct SlowInterval {
    pub stretch: Stretch,
    pub excess_secs: f64,
}

/// An attempt's track, with its slow intervals in order.
pub struct AttemptDelays<'a> {
    pub track: &'a Track,
    pub slow_intervals: &'a [SlowInterval],
}

/// The pattern of a job's unlogged checkpoints: one after every multiple of a number of steps.
#[derive(Clone, Copy)]
pub struct UnloggedCheckpoints {
    period_steps: f64,
    /// The median delay that one causes.
    cost_secs: f64,
}

impl UnloggedCheckpoints {
    /// Returns the period that explains the most slow intervals, among those that are convincing.
    /// Of two that explain equally many, the longer wins.
    pub fn find(attempts: &[AttemptDelays<'_>]) -> Option<Self> {
        let slow_steps: Vec<f64> = attempts
            .iter()
            .flat_map(|attempt| attempt.slow_intervals)
            .map(|slow| slow.stretch.from.step)
            .collect();
        let distances = slow_steps.array_windows().map(|[a, b]| b - a);
        let min_stride = attempts.iter().map(|attempt| attempt.track.stride).reduce(f64::min)?;
        let candidates = slow_steps
            .iter()
            .copied()
            .take(MAX_STEP_CANDIDATES)
            .chain(distances.take(MAX_DISTANCE_CANDIDATES))
            .filter(|period| *period >= MIN_PERIOD_INTERVALS * min_stride);

        let (delays, period_steps) = candidates
            .filter_map(|period| {
                Some((explained_delays(attempts, period, slow_steps.len())?, period))
            })
            .max_by(|(a_delays, a_period), (b_delays, b_period)| {
                a_delays.len().cmp(&b_delays.len()).then(a_period.total_cmp(b_period))
            })?;
        let cost_secs = median(delays.into_iter().map(|delay| (delay, 1.0)))?;
        Some(Self { period_steps, cost_secs })
    }

    /// Returns the cost of a checkpoint, if one is due at `step` or in the next `stride` steps.
    pub fn cost_if_due(self, step: f64, stride: f64) -> Option<f64> {
        let steps_until_due = (-step).rem_euclid(self.period_steps);
        (steps_until_due <= stride).then_some(self.cost_secs)
    }

    /// Returns the checkpoints of one attempt. There is also one after the last step, if the
    /// `logged` pauses leave time for it before the end-of-training line.
    pub fn checkpoints(
        self,
        track: &Track,
        logged: &[Pause],
        end_line_at: Option<Time>,
    ) -> Vec<Pause> {
        // A step number that leaps is no sign of a million checkpoints, so there is at most one for
        // each step line.
        let mut checkpoints: Vec<Pause> = multiples(track, self.period_steps)
            .take(track.step_lines.min(MAX_CHECKPOINTS_PER_ATTEMPT) as usize)
            .map(|step| Pause::unlogged_checkpoint(step, track, f64::MAX))
            .collect();

        let last = track.last();
        let logged_secs: f64 = logged
            .iter()
            .filter(|pause| pause.step >= Some(last.step))
            .map(|pause| pause.known_cost(last.at))
            .sum();
        if let Some(end) = end_line_at
            && end - last.at - logged_secs >= MIN_FINAL_COST_SHARE * self.cost_secs
        {
            checkpoints.push(Pause::unlogged_checkpoint(last.step, track, end));
        }
        checkpoints
    }
}

/// Returns the multiples of `period` on the track that a later step line follows.
fn multiples(track: &Track, period: f64) -> impl Iterator<Item = f64> {
    let first_multiple = (track.first.step / period).ceil().max(1.0) as u64;
    let last_step = track.last().step;
    (first_multiple..).map(move |n| n as f64 * period).take_while(move |step| *step < last_step)
}

/// Returns the delays that checkpoints with this period would explain, or `None` if they are not a
/// convincing pattern. `slow_count` is the number of slow intervals in all attempts.
fn explained_delays(
    attempts: &[AttemptDelays<'_>],
    period: f64,
    slow_count: usize,
) -> Option<Vec<f64>> {
    let mut expected: usize = 0;
    let mut delays = Vec::new();
    for AttemptDelays { track, slow_intervals } in attempts {
        let mut last_hit = None;
        for step in multiples(track, period).take(MAX_MULTIPLES_PER_SLOW_INTERVAL * slow_count + 1)
        {
            expected += 1;
            let index = slow_intervals.partition_point(|slow| slow.stretch.to.step <= step);
            if let Some(slow) = slow_intervals.get(index)
                && slow.stretch.from.step <= step
                && last_hit != Some(index)
            {
                last_hit = Some(index);
                delays.push(slow.excess_secs);
            }
        }
    }
    let is_pattern = match delays[..] {
        [] | [_] => false,
        [a, b] => a.max(b) < MAX_PAIR_RATIO * a.min(b),
        _ => true,
    };
    (is_pattern && delays.len() as f64 >= MIN_HIT_SHARE * expected as f64).then_some(delays)
}
