//! Decides whether a step line continues its series or shows that training restarted.
//!
//! A step that does not rise proves little, because ranks print the same steps slightly out of
//! order. A restart here only starts a new series. The ledger decides whether that is a new
//! attempt.

use super::{OpenSeries, Writer};
use crate::model::digest::StepSeries;
use crate::parse::reader::pending_event::{PendingEvent, StepEvent, Timing};

/// A bar prints whole seconds, so its elapsed time must fall by more than this to count as reset.
const BAR_CLOCK_SLACK_SECS: f64 = 1.0;
/// Another rank's copy of a step line follows within this share of a step.
const MAX_RANK_DELAY_STEPS: f64 = 0.5;
/// Slower steps count as this long for that delay, or a quick restart would pass for a late rank.
const MAX_STEP_SECS_FOR_RANK_DELAY: f64 = 10.0;
/// After a fatal failure, a step line is overdue once it has taken this many times as long as its
/// steps should, plus the margin.
const OVERDUE_FACTOR: f64 = 2.0;
const OVERDUE_MARGIN_SECS: f64 = 10.0;
/// A silence this long has room for a job to be stopped and launched again by hand.
const MIN_RELAUNCH_SILENCE_SECS: f64 = 600.0;
/// Missing lines do not explain a leap of more than this many strides. Nor does a faster pace, if
/// the steps would have taken more than this many times as long as they had.
const RELAUNCH_LEAP_FACTOR: f64 = 20.0;
/// Loops often print up to this many first steps one by one, and far fewer after that.
const MAX_DENSELY_PRINTED_STEPS: u64 = 100;

/// Why a step line starts a new series.
#[derive(Debug, PartialEq)]
pub(super) enum RestartReason {
    /// A count within epochs began again, so its steps cannot be compared with the earlier ones.
    Renumbered,
    /// The lines have no step numbers, and one rank's epoch fell.
    EpochFell,
    /// A bar that had no steps yet was drawn at 0 again, after a start-up event or a failure.
    EmptyBarReappeared,
    /// The elapsed time of one rank's bar fell, and the bar does not restart each epoch.
    BarClockFell,
    /// One rank's step fell, in a new bar or too late to be a delayed copy.
    StepFell,
    /// The step did not rise after a start-up event or a failure, and is too late to be a delayed
    /// copy.
    StepRepeatedAfterStartupOrFailure,
    /// The step line is overdue after a fatal failure. A job that prints few of its steps can
    /// continue from a checkpoint without repeating any that it had printed.
    OverdueAfterFatalFailure,
    /// After a long silence, the step leapt ahead or had another total.
    LeaptAfterSilence,
}

impl Writer {
    /// Why `line` cannot extend the `open` series, or `None` if it can. `line` is the body of
    /// `pending`.
    pub(super) fn restart_reason(
        &self,
        open: &OpenSeries,
        line: &StepEvent,
        pending: &PendingEvent,
    ) -> Option<RestartReason> {
        if line.is_renumbered {
            return Some(RestartReason::Renumbered);
        }
        let series = &self.digest.series[open.index];
        let is_same_rank = || line.rank == open.last.rank;
        let Some(step) = line.step else {
            let fell = line.epoch.zip(open.last.epoch).is_some_and(|(epoch, last)| epoch < last);
            return (fell && is_same_rank()).then_some(RestartReason::EpochFell);
        };
        let Some(last_step) = series.last_step() else {
            let is_empty_bar = line.bar.is_some_and(|bar| bar.frame.count == 0);
            return (is_empty_bar && open.may_have_restarted)
                .then_some(RestartReason::EmptyBarReappeared);
        };
        if let Some((bar, last)) = line.bar.zip(open.last.bar) {
            // Ranks that share a log draw the same bar a little apart, in count and in time.
            let clock_was_reset = bar.frame.elapsed + BAR_CLOCK_SLACK_SECS
                < if open.may_have_restarted {
                    last.frame.elapsed
                } else {
                    last.frame.elapsed / 2.0
                };
            let was_full = last.frame.total == Some(last.frame.count);
            let is_new_bar = clock_was_reset
                || open.may_have_restarted
                || (was_full && 2 * bar.frame.count < last.frame.count);
            return if !is_same_rank() {
                None
            } else if step < last_step {
                is_new_bar.then_some(RestartReason::StepFell)
            } else {
                (clock_was_reset && !bar.per_epoch).then_some(RestartReason::BarClockFell)
            };
        }
        if step > last_step && !open.has_died {
            let follows_gap = || self.digest.gaps.last().is_some_and(|gap| gap.to >= open.last_at);
            let is_other_launch = pending.at - open.last_at >= MIN_RELAUNCH_SILENCE_SECS
                && pending.timing == Timing::Known
                && leaps_ahead(series, line, pending.at - open.last_at)
                && !follows_gap();
            return is_other_launch.then_some(RestartReason::LeaptAfterSilence);
        }

        let waited = pending.at - open.last_at;
        let is_too_late_for_a_copy = match pending.timing {
            Timing::Unknown => true,
            Timing::Batched if open.may_have_restarted || line.epoch_numbering.is_some() => true,
            Timing::Batched | Timing::Known => {
                let step_time = series.pace().or(series.step_time).unwrap_or(0.0);
                waited > MAX_RANK_DELAY_STEPS * step_time.min(MAX_STEP_SECS_FOR_RANK_DELAY)
            }
        };
        let is_overdue = |pace: f64| {
            let new_steps = step.saturating_sub(last_step) as f64;
            waited > OVERDUE_MARGIN_SECS + OVERDUE_FACTOR * pace * new_steps
        };
        if step < last_step && is_same_rank() && is_too_late_for_a_copy {
            Some(RestartReason::StepFell)
        } else if step <= last_step && open.may_have_restarted && is_too_late_for_a_copy {
            Some(RestartReason::StepRepeatedAfterStartupOrFailure)
        } else if open.has_died && series.pace().is_some_and(is_overdue) {
            Some(RestartReason::OverdueAfterFatalFailure)
        } else {
            None
        }
    }
}

/// Whether a `line` that comes `waited` seconds after the `series` is far ahead of it or has another
/// total, and the pace of the series does not explain the wait:
///
/// ```text
/// 2026-03-01 20:30:00 iter 50/50 loss 2.4
/// 2026-03-02 07:40:00 iter 8010/40000 loss 1.1
/// ```
#[cold]
fn leaps_ahead(series: &StepSeries, line: &StepEvent, waited: f64) -> bool {
    let ([first, .., last], Some(step)) = (series.points.as_slice(), line.step) else {
        return false;
    };
    // A count within epochs may change its total and leap with any new epoch.
    if !series.timed || line.epoch_numbering.is_some_and(|epochs| epochs.restarts == Some(true)) {
        return false;
    }
    let steps = step.saturating_sub(last.step) as f64;
    let expected_secs = steps * (last.at - first.at) / (last.step - first.step) as f64;
    let fits_pace = waited < OVERDUE_FACTOR * expected_secs + MIN_RELAUNCH_SILENCE_SECS
        && expected_secs < RELAUNCH_LEAP_FACTOR * waited;
    // A count that has never restarted keeps its total as the length of its one epoch.
    let old_total = series.total_steps.or(series.epoch_numbering.and_then(|epochs| epochs.length));
    let new_total = line.total_steps.or(line.epoch_numbering.and_then(|epochs| epochs.length));
    let has_other_total = old_total.zip(new_total).is_some_and(|(old, new)| old != new);
    let is_far_ahead = last.step > MAX_DENSELY_PRINTED_STEPS
        && steps > RELAUNCH_LEAP_FACTOR * series.stride as f64;
    !fits_pace && (has_other_total || is_far_ahead)
}

#[cfg(test)]
mod tests {
    use super::RestartReason::*;
    use super::*;
    use crate::parse::frame::Stream;
    use crate::parse::profile::BarFrame;
    use crate::parse::reader::pending_event::{BarUpdate, EventBody};

    fn text(step: u64) -> StepEvent {
        StepEvent { step: Some(step), ..StepEvent::default() }
    }

    fn bar(count: u64, elapsed: f64) -> StepEvent {
        let frame = BarFrame { count, total: Some(100), elapsed, precise_elapsed: None };
        StepEvent { bar: Some(BarUpdate::new(frame, false)), ..text(count) }
    }

    /// Writes the `earlier` lines 4 s apart, lets `prepare` change their series, and judges a
    /// `line` that comes `wait` seconds after them.
    fn reason(
        earlier: &[StepEvent],
        prepare: fn(&mut OpenSeries),
        wait: f64,
        line: StepEvent,
    ) -> Option<RestartReason> {
        let pending = |line, at| PendingEvent {
            body: EventBody::Step(line),
            at,
            timing: Timing::Known,
            lag: 0.0,
            resolution: 0.0,
            timestamp: None,
            stream: Stream::Stdout,
            quote: None,
        };
        let mut writer = Writer::default();
        for (index, line) in earlier.iter().enumerate() {
            writer.write(pending(*line, 4.0 * index as f64));
        }
        let mut open = writer.open[0];
        prepare(&mut open);
        writer.restart_reason(&open, &line, &pending(line, open.last_at + wait))
    }

    #[test]
    fn a_text_line_restarts_its_series_only_for_a_reason() {
        let steps = [text(1), text(2), text(3)];
        let other_rank = StepEvent { rank: Some(1), ..text(2) };
        let renumbered = StepEvent { is_renumbered: true, ..text(4) };
        assert_eq!(reason(&steps, |_| {}, 500.0, text(4)), None);
        assert_eq!(reason(&steps, |_| {}, 1.0, text(2)), None);
        assert_eq!(reason(&steps, |_| {}, 3.0, text(2)), Some(StepFell));
        assert_eq!(reason(&steps, |_| {}, 3.0, other_rank), None);
        assert_eq!(reason(&steps, |_| {}, 0.0, renumbered), Some(Renumbered));
        assert_eq!(
            reason(&steps, |open| open.may_have_restarted = true, 3.0, text(3)),
            Some(StepRepeatedAfterStartupOrFailure)
        );
        assert_eq!(reason(&steps, |open| open.has_died = true, 17.0, text(4)), None);
        assert_eq!(
            reason(&steps, |open| open.has_died = true, 19.0, text(4)),
            Some(OverdueAfterFatalFailure)
        );
        let unnumbered = |epoch| StepEvent { epoch: Some(epoch), ..StepEvent::default() };
        assert_eq!(reason(&[unnumbered(0.5)], |_| {}, 0.0, unnumbered(0.1)), Some(EpochFell));
    }

    #[test]
    fn a_bar_restarts_its_series_only_for_a_reason() {
        let frames = [bar(1, 4.0), bar(2, 8.0), bar(3, 12.0)];
        assert_eq!(reason(&frames, |_| {}, 0.0, bar(3, 11.0)), None);
        assert_eq!(reason(&frames, |_| {}, 0.0, bar(2, 8.0)), None);
        assert_eq!(reason(&frames, |_| {}, 0.0, bar(1, 4.0)), Some(StepFell));
        assert_eq!(
            reason(&frames, |open| open.may_have_restarted = true, 0.0, bar(2, 8.0)),
            Some(StepFell)
        );
        assert_eq!(reason(&frames, |_| {}, 0.0, bar(4, 4.0)), Some(BarClockFell));
        assert_eq!(reason(&[bar(0, 0.0)], |_| {}, 0.0, bar(0, 0.0)), None);
        assert_eq!(
            reason(&[bar(0, 0.0)], |open| open.may_have_restarted = true, 0.0, bar(0, 0.0)),
            Some(EmptyBarReappeared)
        );
    }
}
