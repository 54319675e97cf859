//! Records which rule decided the cost of each checkpoint, evaluation and stall, and which
//! decided the status.
//! `docs/reference/evidence.md` describes the rules.

use crate::ledger::checkpoints::pause::Pause;
use crate::util::time::Time;

/// The rule that decided what a checkpoint or an evaluation cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CostRule {
    /// One of its lines printed its duration.
    PrintedDuration,
    /// Its own lines show when it began, and when training continued.
    BetweenOwnLines,
    /// It printed only its end, and is timed from the step or the pause before it.
    SincePreviousLine,
    /// It printed only its start, and is timed up to the next pause or the attempt's end.
    UntilNextLine,
    /// Its end is not logged, so it cost the delay to the next step line.
    DelayToNextStep,
    /// Its end is not logged, and it was charged what the job's others of its kind usually cost.
    UsualCost,
    /// A checkpoint and an evaluation caused one delay, and no line divides it between them.
    SharedDelay,
    /// It has no lines, and is inferred from a delay that recurs.
    RecurringDelay,
}

impl CostRule {
    /// Returns the rule for each pause, as far as the lines alone decide it.
    pub(super) fn for_all(pauses: &[Pause]) -> Vec<Self> {
        let mut rules: Vec<Self> = pauses.iter().map(Self::from_lines).collect();
        for (pause, next_rule) in pauses.iter().zip(rules.iter_mut().skip(1)) {
            if pause.shared_until().is_some() {
                *next_rule = Self::SharedDelay;
            }
        }
        rules
    }

    fn from_lines(pause: &Pause) -> Self {
        match (pause.is_measured(), pause.duration, pause.start) {
            _ if pause.shared_until().is_some() => Self::SharedDelay,
            (false, ..) if pause.is_inferred() => Self::RecurringDelay,
            (false, None, _) => Self::DelayToNextStep,
            (false, Some(_), _) => Self::UsualCost,
            (true, Some(_), _) => Self::PrintedDuration,
            (true, None, Some(_)) => Self::BetweenOwnLines,
            (true, None, None) => Self::SincePreviousLine,
        }
    }

    /// Whether the log leaves the cost open.
    pub fn is_guess(self) -> bool {
        matches!(self, Self::UsualCost | Self::SharedDelay | Self::RecurringDelay)
    }
}

/// The rule that made a period a stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StallRule {
    /// A step line came far later than the job's variation and its pauses explain.
    LateStepLine,
    /// After the last step line, a checkpoint or an evaluation began far later than was due.
    LatePause,
    /// The attempt died more than a reporting interval after its last progress, or after a hang that
    /// a time-out dates.
    SilenceBeforeFailure,
    /// The attempt is running, and its next step line is overdue.
    OverdueStepLine,
}

/// A period that was charged as a stall.
#[derive(Clone, Copy, Debug)]
pub struct Stall {
    pub start: Time,
    pub end: Time,
    /// The last step that is known to have ended before the stall.
    pub step: f64,
    pub rule: StallRule,
}

/// The rule that decided a job's status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndRule {
    // The job has succeeded.
    EndLine,
    ReachedTotal,
    /// No further step line was due, and the log shows that the remaining steps ran.
    DidUnprintedLastSteps,
    /// The process's exit code or the scheduler says so.
    CleanExit,
    /// It is over, and its framework prints neither a total nor an end-of-training line.
    SilentEnd,
    /// Its processes are gone, and no steps are known to be left.
    WritersGone,
    /// Another job followed in the same log, with no sign of a death.
    NextJobFollowed,

    // Its last attempt has died.
    Failure,
    /// It is over, and shows neither an end nor a failure.
    OverWithoutEnd,
    /// Its processes are gone, with steps or a checkpoint left to do.
    WritersGoneEarly,

    // It may still be running.
    WritingLastCheckpoint,
    /// It has done its last step.
    WrappingUp,
    /// Its framework prints no end-of-training line, and nothing shows that steps are left.
    MayHaveFinished,
    NoEnd,
    NoStepYet,
    PastDeadline,
    GpusHang,
    Suspended,
    NoProfile,
}
