//! Finds delays that recur at a fixed number of steps. `unlogged` decides whether they are
//! checkpoints, and `timeline::recurring` keeps them from being stalls.

use super::pause::Pause;
use crate::ledger::attempts::track::{Stretch, Track};
use crate::util::statistics::median;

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
/// A candidate is given up after this many multiples for each slow interval of the job. So many
/// already fall below `MIN_HIT_SHARE`.
const MAX_MULTIPLES_PER_DELAY: usize = 2;
/// Two delays may line up by chance, so a pattern of only two needs lengths within this factor.
const MAX_PAIR_RATIO: f64 = 2.0;
/// Delays within this factor of each other may have the same cause.
pub const SIMILAR_DELAY_FACTOR: f64 = 3.0;

/// A reporting interval that took clearly too long for no known reason.
#[derive(Clone, Copy)]
pub struct SlowInterval {
    pub stretch: Stretch,
    pub excess_secs: f64,
}

/// An attempt's track, with its pauses and its slow intervals in order.
pub struct AttemptDelays<'a> {
    /// The attempt's index in its job.
    pub index: usize,
    pub track: &'a Track,
    pub pauses: &'a [Pause],
    pub slow_intervals: &'a [SlowInterval],
}

impl AttemptDelays<'_> {
    /// Returns the pauses from `from_step` up to, but not including, `to_step`.
    pub fn pauses_in(&self, from_step: f64, to_step: f64) -> &[Pause] {
        let count_before =
            |limit: f64| self.pauses.partition_point(|pause| pause.step < Some(limit));
        &self.pauses[count_before(from_step)..count_before(to_step.max(from_step))]
    }
}

/// A delay that follows every multiple of a number of steps.
#[derive(Clone, Copy)]
pub struct DelayPeriod {
    pub steps: f64,
    /// The median delay.
    pub delay_secs: f64,
    /// How many such delays were seen.
    pub count: usize,
}

impl DelayPeriod {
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
        slow_steps
            .iter()
            .copied()
            .take(MAX_STEP_CANDIDATES)
            .chain(distances.take(MAX_DISTANCE_CANDIDATES))
            .filter(|steps| *steps >= MIN_PERIOD_INTERVALS * min_stride)
            .filter_map(|steps| Self::if_convincing(attempts, steps))
            .max_by(|a, b| a.count.cmp(&b.count).then(a.steps.total_cmp(&b.steps)))
    }

    fn if_convincing(attempts: &[AttemptDelays<'_>], steps: f64) -> Option<Self> {
        let (delays, multiples_seen) = delays_at_multiples(attempts, steps);
        let is_pattern = match delays[..] {
            [] | [_] => false,
            [a, b] => a.max(b) < MAX_PAIR_RATIO * a.min(b),
            _ => true,
        };
        if !is_pattern || (delays.len() as f64) < MIN_HIT_SHARE * multiples_seen as f64 {
            return None;
        }

        // Among many delays of one size, a few fall on the multiples of some number by chance.
        let delay_secs = median(delays.iter().map(|delay| (*delay, 1.0)))?;
        let similar = delay_secs / SIMILAR_DELAY_FACTOR..delay_secs * SIMILAR_DELAY_FACTOR;
        let all = attempts.iter().flat_map(|attempt| attempt.slow_intervals);
        let similar_in_all = all.filter(|slow| similar.contains(&slow.excess_secs)).count();
        let similar_on_period = delays.iter().filter(|delay| similar.contains(delay)).count();
        let stands_out = 2 * similar_on_period >= similar_in_all;
        stands_out.then_some(Self { steps, delay_secs, count: delays.len() })
    }

    /// Returns how many steps after `step` the next delay is due. It is 0 on a multiple.
    pub fn steps_until_due(self, step: f64) -> f64 {
        (-step).rem_euclid(self.steps)
    }

    /// Whether a delay is due between the two ends of a stretch.
    pub fn is_due_in(self, stretch: &Stretch) -> bool {
        self.steps_until_due(stretch.from.step) < stretch.steps()
    }
}

/// Returns the multiples of `period_steps` on the track that a later step line follows.
pub fn multiples(track: &Track, period_steps: f64) -> impl Iterator<Item = f64> {
    let first_multiple = (track.first.step / period_steps).ceil().max(1.0) as u64;
    let last_step = track.last().step;
    (first_multiple..)
        .map(move |n| n as f64 * period_steps)
        .take_while(move |step| *step < last_step)
}

/// Returns the delays that followed multiples of `period_steps`, and how many multiples could have
/// shown one. A pause with no logged end takes up the delay at its step, and so hides it.
fn delays_at_multiples(attempts: &[AttemptDelays<'_>], period_steps: f64) -> (Vec<f64>, usize) {
    let slow_count: usize = attempts.iter().map(|attempt| attempt.slow_intervals.len()).sum();
    let mut multiples_seen = 0;
    let mut delays = Vec::new();
    for attempt in attempts {
        let AttemptDelays { track, slow_intervals, .. } = attempt;
        let mut last_hit = None;
        for step in multiples(track, period_steps) {
            let index = slow_intervals.partition_point(|slow| slow.stretch.to.step <= step);
            if let Some(slow) = slow_intervals.get(index)
                && slow.stretch.from.step <= step
                && last_hit != Some(index)
            {
                last_hit = Some(index);
                delays.push(slow.excess_secs);
            } else if attempt.pauses_in(step, step + 1.0).iter().any(Pause::has_open_end) {
                continue;
            }
            multiples_seen += 1;
            if multiples_seen > MAX_MULTIPLES_PER_DELAY * slow_count {
                return (delays, multiples_seen);
            }
        }
    }
    (delays, multiples_seen)
}
