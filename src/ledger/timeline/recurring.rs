//! Tells the delays that are part of a job's routine from stalls, which are rare (rule 6).
//!
//! It reads the slow intervals of a finished layout. A delay is routine if others like it come
//! at a fixed period, on the same occasion, evenly spaced, or often.

use std::collections::{BTreeMap, BTreeSet};

use ordered_float::OrderedFloat;

use crate::ledger::attempts::track::Stretch;
use crate::ledger::checkpoints::delay_period::{
    self, AttemptDelays, DelayPeriod, SIMILAR_DELAY_FACTOR, SlowInterval,
};
use crate::ledger::checkpoints::pause::{Pause, PauseKind};
use crate::util::statistics::median;

/// Two hangs may line up by chance. So a period or an occasion needs this many delays, unless there
/// is another reason to expect them.
const MIN_CONVINCING_DELAYS: usize = 3;
/// This many delays in a row are evenly spaced if their distances are within this factor, as those
/// of a checkpoint every quarter of an hour are.
const MIN_EVEN_DELAYS: usize = 5;
const MAX_EVEN_DISTANCE_RATIO: f64 = 1.15;
/// Delays are frequent if there are so many in a row, with at most so many reporting intervals from
/// one to the next on average. Fewer delays are more easily chance, so they must be closer.
const FREQUENT_DELAYS: [(usize, f64); 3] = [(3, 1.0), (5, 3.0), (9, 50.0)];
/// How many delays on each side of one are needed to apply the rules above.
const MAX_NEIGHBOURS: usize = 8;

/// What the job's profiles say about its delays.
#[derive(Clone, Copy)]
pub struct ExpectedDelays {
    /// It generates its own training data, which takes varying time.
    pub has_rollouts: bool,
    /// It may write checkpoints without logging them.
    pub has_silent_pauses: bool,
}

/// The part of a slow interval's excess that is routine.
#[derive(Clone, Copy)]
pub struct RoutineDelay {
    pub seconds: f64,
    /// Training seems to have stopped for something. Otherwise the steps were merely slow.
    pub is_pause: bool,
    is_whole_excess: bool,
}

/// A job's routine delays.
#[derive(Default)]
pub struct RecurringDelays {
    /// By the attempt's index and the step at which the slow interval begins.
    by_interval: BTreeMap<(usize, OrderedFloat<f64>), RoutineDelay>,
    period: Option<DelayPeriod>,
    has_rollouts: bool,
    /// The longest routine delay that is not on the period, and so may come at any step.
    longest_off_period_secs: f64,
}

impl RecurringDelays {
    pub fn find(attempts: &[AttemptDelays<'_>], expected: ExpectedDelays) -> Self {
        let period = DelayPeriod::find(attempts).filter(|period| {
            period.count >= MIN_CONVINCING_DELAYS
                || expected.has_silent_pauses
                || expected.has_rollouts
        });
        let usual_by_occasion = Occasion::ALL.map(|occasion| occasion.usual_delay_secs(attempts));
        let delays = place_delays(attempts);
        let spacings = spacings(&delays);

        let mut recurring = Self { period, has_rollouts: expected.has_rollouts, ..Self::default() };
        for (delay, spacing) in delays.iter().zip(spacings) {
            let SlowInterval { stretch, excess_secs } = delay.slow;
            let on_period = period.filter(|period| period.is_due_in(&stretch));
            let usual_secs = (Occasion::ALL.into_iter().zip(usual_by_occasion))
                .filter(|(occasion, _)| occasion.is_in(&attempts[delay.attempt], &stretch))
                .filter_map(|(_, usual_secs)| usual_secs)
                .chain(on_period.map(|period| period.delay_secs))
                .fold(0.0, f64::max);
            let normal_secs = stretch.duration() - excess_secs;
            let is_rollout = expected.has_rollouts
                && (spacing != Spacing::Alone || excess_secs <= SIMILAR_DELAY_FACTOR * normal_secs);

            let is_usual = excess_secs <= SIMILAR_DELAY_FACTOR * usual_secs;
            let (seconds, is_pause) = match spacing {
                _ if is_usual || is_rollout => (excess_secs, true),
                Spacing::Even => (excess_secs, true),
                Spacing::Frequent => (excess_secs, excess_secs > normal_secs),
                Spacing::Alone | Spacing::Rare if usual_secs > 0.0 => (usual_secs, true),
                Spacing::Alone | Spacing::Rare => continue,
            };
            if on_period.is_none() {
                recurring.longest_off_period_secs = recurring.longest_off_period_secs.max(seconds);
            }
            recurring.by_interval.insert(
                (attempts[delay.attempt].index, stretch.from.step.into()),
                RoutineDelay {
                    seconds,
                    is_pause: is_pause && !expected.has_rollouts,
                    is_whole_excess: seconds == excess_secs,
                },
            );
        }
        recurring
    }

    pub fn is_empty(&self) -> bool {
        self.by_interval.is_empty()
    }

    /// Whether the stretch was slow, and its whole delay is routine.
    pub fn is_routine(&self, attempt: usize, stretch: &Stretch) -> bool {
        let seen = self.by_interval.get(&(attempt, stretch.from.step.into()));
        seen.is_some_and(|delay| delay.is_whole_excess)
    }

    /// Returns the routine delay in a stretch that was slow. In any other, it is the one that is
    /// due there, which a pause with no logged end may have hidden.
    pub fn in_stretch(&self, attempt: usize, stretch: &Stretch) -> Option<RoutineDelay> {
        let seen = self.by_interval.get(&(attempt, stretch.from.step.into()));
        seen.copied().or_else(|| {
            Some(RoutineDelay {
                seconds: self.periodic_secs(stretch)?,
                is_pause: !self.has_rollouts,
                is_whole_excess: false,
            })
        })
    }

    /// Returns the usual length of the periodic delay, if one is due in an irregular stretch.
    pub fn periodic_secs(&self, stretch: &Stretch) -> Option<f64> {
        let due = self.period.filter(|period| !stretch.is_regular() && period.is_due_in(stretch));
        due.map(|period| period.delay_secs)
    }

    /// Returns the routine delay that may come at `step` or in the next `stride` steps.
    pub fn expected_secs(&self, step: f64, stride: f64) -> f64 {
        let due = self.period.filter(|period| period.steps_until_due(step) <= stride);
        due.map_or(0.0, |period| period.delay_secs).max(self.longest_off_period_secs)
    }
}

/// A point in training at which a job may routinely do something that it does not log.
#[derive(Clone, Copy)]
enum Occasion {
    EpochEnd,
    Beside(PauseKind),
}

impl Occasion {
    const ALL: [Self; 3] =
        [Self::EpochEnd, Self::Beside(PauseKind::Checkpoint), Self::Beside(PauseKind::Evaluation)];

    fn is_in(self, attempt: &AttemptDelays<'_>, stretch: &Stretch) -> bool {
        match self {
            // If the count starts from 0, the epoch's first step line has the multiple itself.
            Self::EpochEnd => attempt.track.epoch_length.is_some_and(|length| {
                (-stretch.from.step).rem_euclid(length as f64) <= stretch.steps()
                    && stretch.to.step >= length as f64
            }),
            Self::Beside(kind) => {
                let pauses = attempt.pauses_in(stretch.from.step, stretch.to.step);
                pauses.iter().any(|pause| pause.kind == kind)
            }
        }
    }

    /// Returns the median delay on this occasion, if there was one more often than not.
    fn usual_delay_secs(self, attempts: &[AttemptDelays<'_>]) -> Option<f64> {
        let mut delays = Vec::new();
        for attempt in attempts {
            let slow =
                attempt.slow_intervals.iter().filter(|slow| self.is_in(attempt, &slow.stretch));
            delays.extend(slow.map(|slow| (attempt, slow)));
        }
        let enough_to_reject = 2 * delays.len();
        let occasions = attempts.iter().fold(0, |so_far, attempt| {
            so_far + self.count(attempt, enough_to_reject.saturating_sub(so_far))
        });
        let is_plausible = |(attempt, slow): &(&AttemptDelays<'_>, &SlowInterval)| {
            slow.excess_secs <= self.max_unproven_delay_secs(attempt, slow)
        };
        let is_routine = (1..enough_to_reject).contains(&occasions)
            && (delays.len() >= MIN_CONVINCING_DELAYS || delays.iter().all(is_plausible));
        if is_routine {
            median(delays.iter().map(|(_, slow)| (slow.excess_secs, 1.0)))
        } else {
            None
        }
    }

    /// Returns how often the occasion came between two step lines, up to `limit`.
    fn count(self, attempt: &AttemptDelays<'_>, limit: usize) -> usize {
        let track = attempt.track;
        match self {
            Self::EpochEnd => track.epoch_length.map_or(0, |length| {
                delay_period::multiples(track, length as f64).take(limit).count()
            }),
            Self::Beside(kind) => {
                let pauses = attempt.pauses_in(track.first.step, track.last().step);
                pauses.iter().filter(|pause| pause.kind == kind).count()
            }
        }
    }

    /// Returns how long a routine delay can be if there are too few to convince: as long as
    /// the training before an epoch's end, or as the evaluation beside it.
    fn max_unproven_delay_secs(self, attempt: &AttemptDelays<'_>, slow: &SlowInterval) -> f64 {
        let Stretch { from, to, .. } = slow.stretch;
        match self {
            Self::EpochEnd => from.at - attempt.track.first.at,
            Self::Beside(PauseKind::Checkpoint) => 0.0,
            Self::Beside(PauseKind::Evaluation) => {
                let cost = |pause: &Pause| pause.known_cost(from.at);
                attempt.pauses_in(from.step, to.step).iter().map(cost).fold(0.0, f64::max)
            }
        }
    }
}

/// A slow interval, and where it lies in the whole job.
struct PlacedDelay {
    /// An index into the attempts that printed steps.
    attempt: usize,
    slow: SlowInterval,
    /// The reporting intervals before it, in all attempts.
    position: f64,
}

/// Returns the slow intervals of all attempts, in order.
fn place_delays(attempts: &[AttemptDelays<'_>]) -> Vec<PlacedDelay> {
    let mut delays = Vec::new();
    let mut position = 0.0;
    for (attempt, AttemptDelays { track, slow_intervals, .. }) in attempts.iter().enumerate() {
        let mut stretches = track.stretches.iter().peekable();
        for slow in *slow_intervals {
            let is_earlier = |stretch: &&Stretch| stretch.from.step < slow.stretch.from.step;
            while let Some(earlier) = stretches.next_if(is_earlier) {
                position += earlier.intervals;
            }
            delays.push(PlacedDelay { attempt, slow: *slow, position });
        }
        position += stretches.map(|stretch| stretch.intervals).sum::<f64>();
    }
    delays
}

/// How a delay lies among its peers, the delays that are about as long or longer.
#[derive(Clone, Copy, PartialEq)]
enum Spacing {
    Alone,
    Rare,
    Even,
    Frequent,
}

/// Returns the spacing of each delay. It visits the longest first, so that peers are only added.
fn spacings(delays: &[PlacedDelay]) -> Vec<Spacing> {
    let excess = |index: usize| delays[index].slow.excess_secs;
    let mut longest_first: Vec<usize> = (0..delays.len()).collect();
    longest_first.sort_by(|a, b| excess(*b).total_cmp(&excess(*a)));

    let mut spacings = vec![Spacing::Alone; delays.len()];
    let mut candidates = longest_first.iter().copied().peekable();
    let mut peers = BTreeSet::new();
    let mut neighbours: Vec<&PlacedDelay> = Vec::new();
    for &index in &longest_first {
        let is_peer = |other: &usize| SIMILAR_DELAY_FACTOR * excess(*other) >= excess(index);
        peers.extend(std::iter::from_fn(|| candidates.next_if(is_peer)));

        neighbours.clear();
        neighbours
            .extend(peers.range(..index).rev().take(MAX_NEIGHBOURS).map(|peer| &delays[*peer]));
        neighbours.reverse();
        neighbours.extend(peers.range(index..).take(MAX_NEIGHBOURS + 1).map(|peer| &delays[*peer]));
        spacings[index] = spacing(&delays[index], &mut neighbours);
    }
    spacings
}

/// Returns the spacing of a delay among the nearest `peers`, which are in order and include it.
fn spacing(delay: &PlacedDelay, peers: &mut Vec<&PlacedDelay>) -> Spacing {
    if peers.len() == 1 {
        return Spacing::Alone;
    }
    let is_frequent = FREQUENT_DELAYS.into_iter().any(|(count, max_distance)| {
        runs_through(delay, peers, count).any(|run| {
            run[count - 1].position - run[0].position <= max_distance * (count - 1) as f64
        })
    });
    // A hang between two evenly spaced delays is not one of them.
    peers.retain(|peer| peer.slow.excess_secs <= SIMILAR_DELAY_FACTOR * delay.slow.excess_secs);
    let is_even = runs_through(delay, peers, MIN_EVEN_DELAYS).any(|run| {
        let distances = || run.array_windows().map(|[a, b]| b.position - a.position);
        distances().fold(0.0, f64::max)
            <= MAX_EVEN_DISTANCE_RATIO * distances().fold(f64::MAX, f64::min)
    });
    match (is_even, is_frequent) {
        (true, _) => Spacing::Even,
        (false, true) => Spacing::Frequent,
        (false, false) => Spacing::Rare,
    }
}

/// Returns each run of `count` consecutive peers that includes the delay.
fn runs_through<'a>(
    delay: &PlacedDelay,
    peers: &'a [&'a PlacedDelay],
    count: usize,
) -> impl Iterator<Item = &'a [&'a PlacedDelay]> {
    let own = peers.partition_point(|peer| peer.position < delay.position);
    peers[own.saturating_sub(count - 1)..(own + count).min(peers.len())].windows(count)
}
