//! Turns a count that starts again each epoch into one that only rises.

use serde::{Deserialize, Serialize};

use crate::model::digest::Cycle;

/// What a report says of its place in its epoch.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Count {
    pub count: u64,
    pub length: Option<u64>,
    pub epoch: Option<i64>,
    pub total_epochs: Option<u64>,
    pub rank: Option<u32>,
    /// By the bar's clock, if it is a bar's frame.
    pub drawn_for: Option<f64>,
}

/// Steps count from the first epoch seen. The ledger, which sees every attempt, moves them to their place.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Epochs {
    last: Option<Count>,
    /// The epochs and the steps before this epoch.
    passed: i64,
    offset: u64,
    stride: u64,
    cycle: Cycle,
    /// A process has begun or failed since the last report.
    pub disturbed: bool,
}

pub struct Counted {
    pub step: u64,
    pub cycle: Cycle,
    /// Its number cannot be compared with those before.
    pub is_anew: bool,
}

enum Turn {
    Epochs(i64),
    Anew,
    /// It is another loop's.
    Foreign,
}

impl Epochs {
    pub fn count(&mut self, now: Count) -> Option<Counted> {
        // A bar is reset before its label is.
        if now.count == 0 && now.drawn_for.is_some() {
            return None;
        }
        let last = self.last.unwrap_or(now);
        let (mut is_anew, had_passed) = (false, self.offset > 0);
        match self.turn(&last, &now) {
            Turn::Foreign => return None,
            Turn::Epochs(0) => self.stride = self.stride.max(now.count.saturating_sub(last.count)),
            Turn::Epochs(epochs) => is_anew = self.pass(epochs, &last, &now).is_none(),
            Turn::Anew => is_anew = true,
        }
        if is_anew {
            *self = Self::default();
        }
        (self.last, self.disturbed) = (Some(now), false);
        self.cycle = Cycle {
            base_epoch: now.epoch.map(|epoch| epoch - self.passed).or(self.cycle.base_epoch),
            length: now.length.or(self.cycle.length),
            total_epochs: now.total_epochs.or(self.cycle.total_epochs),
            ..self.cycle
        };
        Some(Counted {
            step: self.offset + now.count,
            cycle: self.cycle,
            is_anew: is_anew && (had_passed || now.drawn_for.is_some()),
        })
    }

    fn turn(&self, last: &Count, now: &Count) -> Turn {
        let fell = now.count < last.count;
        let is_other_loop = now.length.zip(last.length).is_some_and(|(now, last)| now != last);
        let epochs = now.epoch.zip(last.epoch).map(|(now, last)| now - last);
        let had_finished =
            last.length.is_none_or(|length| last.count + self.stride.max(length / 10) >= length);
        let wraps = had_finished && 2 * now.count <= last.count.max(2);
        match epochs {
            Some(epochs) if epochs != 0 || !is_other_loop => Turn::Epochs(epochs),
            _ if self.disturbed && (fell || is_other_loop || now.epoch != last.epoch) => Turn::Anew,
            _ if now.rank != last.rank => Turn::Foreign,
            // Only a restored bar forgets its epoch.
            _ if last.epoch.is_some()
                && now.epoch.is_none()
                && now.length.is_none()
                && now.drawn_for.is_some() =>
            {
                Turn::Anew
            }
            _ if is_other_loop && epochs.is_none() && now.drawn_for.is_none() => {
                if wraps {
                    Turn::Epochs(1)
                } else {
                    Turn::Anew
                }
            }
            // A bar around the one that is followed has been there for longer.
            _ if is_other_loop => {
                let is_new = now.drawn_for < last.drawn_for.map(|seconds| seconds.max(2.0));
                let takes_over =
                    epochs.is_none() && is_new && (had_finished || now.length > last.length);
                if takes_over { Turn::Epochs(1) } else { Turn::Foreign }
            }
            _ if fell && wraps => Turn::Epochs(1),
            _ if fell => Turn::Anew,
            _ => Turn::Epochs(0),
        }
    }

    /// `None` if that leads to before the first epoch seen.
    fn pass(&mut self, epochs: i64, last: &Count, now: &Count) -> Option<()> {
        // Some logs name the epoch beside a count that runs through all of them.
        let runs_on = match now.drawn_for {
            Some(_) => {
                now.count >= last.count
                    && now.drawn_for >= last.drawn_for
                    && Some(last.count) != last.length
            }
            None => now.count.cmp(&last.count) == epochs.cmp(&0),
        };
        if epochs > 0 && !self.disturbed {
            self.cycle.restarts.get_or_insert(!runs_on);
        }
        self.passed += epochs;
        if self.cycle.restarts.unwrap_or(!runs_on) {
            // A count from 0 ends one short of the length.
            let reached =
                last.count + if now.count == 0 && last.length.is_none() { self.stride } else { 0 };
            let length = last.length.or(now.length).or(self.cycle.length).unwrap_or(0).max(reached);
            self.cycle.length = Some(length);
            let offset = i128::from(self.offset) + i128::from(epochs) * i128::from(length);
            self.offset = u64::try_from(offset).ok().filter(|offset| *offset < 1 << 50)?;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each report is an epoch (-1 for none), a count and a length (0 for none).
    fn steps(reports: &[(i64, u64, u64)]) -> Vec<u64> {
        let mut epochs = Epochs::default();
        let count = |&(epoch, count, length): &(i64, u64, u64)| Count {
            count,
            epoch: (epoch >= 0).then_some(epoch),
            length: (length > 0).then_some(length),
            ..Count::default()
        };
        reports.iter().filter_map(|report| Some(epochs.count(count(report))?.step)).collect()
    }

    #[test]
    fn steps_rise_through_epochs_and_fall_with_them() {
        assert_eq!(
            steps(&[(1, 20, 47), (1, 40, 47), (2, 20, 47), (1, 40, 47), (3, 20, 47)]),
            [20, 40, 67, 40, 114]
        );
        assert_eq!(
            steps(&[(0, 0, 0), (0, 1, 0), (1, 0, 0), (1, 1, 0), (2, 0, 0)]),
            [0, 1, 2, 3, 4]
        );
        assert_eq!(steps(&[(1, 30, 30), (2, 30, 30), (3, 30, 30)]), [30, 60, 90]);
        assert_eq!(steps(&[(-1, 39, 0), (-1, 40, 0), (3, 1, 40)]), [39, 40, 41]);
    }

    #[test]
    fn a_count_that_runs_through_the_epochs_is_left_alone() {
        assert_eq!(
            steps(&[(0, 20, 0), (0, 40, 0), (1, 60, 0), (2, 100, 0), (1, 60, 0)]),
            [20, 40, 60, 100, 60]
        );
    }

    #[test]
    fn with_no_epoch_only_a_finished_count_wraps() {
        assert_eq!(
            steps(&[(-1, 39, 40), (-1, 40, 40), (-1, 1, 40), (-1, 2, 40), (-1, 1, 40)]),
            [39, 40, 41, 42, 1]
        );
    }
}
