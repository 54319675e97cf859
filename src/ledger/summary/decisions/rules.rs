//! The code and the sentence of every rule. `docs/reference/evidence.md` states the rules in full.
//!
//! Users and programs see the codes, so a code never changes. The matches have no catch-all arm, so
//! that a new rule cannot be added to the ledger without being described here.

use crate::ledger::attempts::attempt::{CauseBasis, FalseEnd};
use crate::ledger::attempts::cause::Dismissal;
use crate::ledger::checkpoints::restore::RestoreBasis;
use crate::ledger::timeline::evidence::{CostRule, EndRule, StallRule};
use crate::model::digest::StrayStep;
use crate::model::event::Role;
use crate::model::snapshot::start_reason::StartReason;
use crate::model::snapshot::{Caveat, Confidence};

pub struct Rule {
    pub code: String,
    pub explanation: String,
}

fn rule(code: &str, explanation: &str) -> Rule {
    Rule { code: code.to_owned(), explanation: explanation.to_owned() }
}

/// The code is the attempt's `startReason`.
pub fn start(reason: StartReason) -> Rule {
    use StartReason::*;
    let explanation = match reason {
        FirstLogLine => "A job's time starts at the first line of its logs.",
        PreviousJobFinished => {
            "The job before it had finished, and this launch does not continue its steps."
        }
        PreviousJobReachedTotal => {
            "The job before it had printed its last step, and this launch does not continue it."
        }
        PreviousJobTimedOut => {
            "This launch follows a silence of at least a day, and does not continue the earlier steps."
        }
        NewSchedulerJob => {
            "Slurm gave this launch another job id, and it does not continue the earlier steps."
        }
        OtherExperiment => {
            "This launch trains from scratch, for another number of steps than the one before it."
        }
        CountBeganAgain => {
            "The steps count from the start again, and nothing shows that the run before died or fell short."
        }
        WorkloadRestarted => "The owner of the pods counted another restart of all of them.",
        ContainerRestarted => "A container ended, and was started again in the same pod.",
        ReplicaReplaced => "A new log took the place of a replica that had ended.",
        NewLogAfterFailure => {
            "A new log began after all earlier ones had ended, one of them in a failure."
        }
        NewLogWithStartLine => {
            "A new log shows a process starting, although training had already begun."
        }
        NewLogAfterLastLine => "A new log began after all logs with step lines had ended.",
        NewEventFile => "Another process opened a new TensorBoard event file.",
        NewWriter => "The process that wrote the log was gone, and another began to write it.",
        StartAfterFailure => "A start-up or restore line follows a failure.",
        StartLineRepeated => {
            "A process that had done no step printed a traceback, fell silent, and printed the same start-up line again."
        }
        Relaunched => "A line that a process prints only once, as it is launched, came again.",
        CheckpointRestored => "A restore line names the last printed step, or a later one.",
        TrainingBeganAgain => {
            "A restore or start-of-training line came after training had begun, and no higher step follows it."
        }
        NewProgressBar => "A new progress bar for training appeared after steps had been printed.",
        StepsWentBack => "The step number went back, and the lines after it go on from there.",
        StepsAfterFailure => "Step lines began anew after a failure.",
        StepsAfterEnd => "Step lines began anew after an end-of-training line.",
        StepsLeapt => "After a long silence, the steps leapt ahead or had another total.",
        Other => "What showed this start is no longer kept.",
    };
    rule(&reason.code(), explanation)
}

pub fn startup(has_step_line: bool) -> Rule {
    if has_step_line {
        rule(
            "until_first_step",
            "The steps of the first step line are credited at the usual step time. The time before them is start-up, or resume after a restart.",
        )
    } else {
        rule(
            "no_step_line",
            "No line of this attempt counts as a step line, so only a checkpoint can show that it trained.",
        )
    }
}

pub fn restore(basis: RestoreBasis) -> Rule {
    match basis {
        RestoreBasis::Logged => {
            rule("restore_logged", "A restore line shows where training continued.")
        }
        RestoreBasis::Inferred => rule(
            "restore_inferred",
            "No restore line was found. The attempt's first step line, checkpoint or evaluation implies where training continued.",
        ),
        RestoreBasis::Assumed => rule(
            "restore_assumed",
            "Training is assumed to continue from the last complete checkpoint, or from the start if there is none.",
        ),
    }
}

pub fn cost(cost_rule: CostRule) -> Rule {
    match cost_rule {
        CostRule::PrintedDuration => {
            rule("printed_duration", "One of its lines prints its duration.")
        }
        CostRule::BetweenOwnLines => rule(
            "between_own_lines",
            "Its own lines show when it began and when training continued.",
        ),
        CostRule::SincePreviousLine => rule(
            "since_previous_line",
            "Only its end is logged, so it is timed from the step or the pause before it.",
        ),
        CostRule::UntilNextLine => rule(
            "until_next_line",
            "The log does not show when training continued, so it is timed up to the next pause or the end of the attempt.",
        ),
        CostRule::DelayToNextStep => rule(
            "delay_to_next_step",
            "The log does not show when training continued, so it costs the time by which the next step line was late.",
        ),
        CostRule::UsualCost => rule(
            "usual_cost",
            "The log does not show when training continued, so it is charged what the job's others of its kind usually cost.",
        ),
        CostRule::SharedDelay => rule(
            "shared_delay",
            "A checkpoint and an evaluation caused one delay, and no line divides it between them.",
        ),
        CostRule::RecurringDelay => rule(
            "recurring_delay",
            "A delay recurs at regular steps, and this framework writes checkpoints without logging them.",
        ),
    }
}

pub fn stall(stall_rule: StallRule) -> Rule {
    match stall_rule {
        StallRule::LateStepLine => rule(
            "late_step_line",
            "A step line came far later than usual, and no checkpoint or evaluation explains that.",
        ),
        StallRule::LatePause => rule(
            "late_pause",
            "After the last step line, a checkpoint or an evaluation began far later than the next step line was due.",
        ),
        StallRule::SilenceBeforeFailure => rule(
            "silence_before_failure",
            "The attempt's log goes on for longer after its last progress than one step line takes, or a time-out says for how long it hung.",
        ),
        StallRule::OverdueStepLine => {
            rule("overdue_step_line", "The log goes on long after the next step line was due.")
        }
    }
}

pub fn unlogged_evaluation() -> Rule {
    rule(
        "unlogged_evaluation",
        "A delay recurs between a step and the start of its checkpoint. What jobs do there is nearly always an evaluation.",
    )
}

pub fn slowdown() -> Rule {
    rule(
        "slower_than_best_pace",
        "Steps took longer than the job's best sustained pace, by more than they vary by chance. The excess stays part of the productive time, and leaves out any added wait for data.",
    )
}

pub fn recurring_delays() -> Rule {
    rule(
        "unexplained_pause",
        "Delays that recur are part of the job's routine and no stall. No line says what they are, so they count as work.",
    )
}

pub fn divergence() -> Rule {
    rule(
        "loss_stayed_non_finite",
        "The loss became NaN or infinite and stayed so. The steps from halfway between the last healthy line and the next are lost work.",
    )
}

pub fn cause(basis: CauseBasis) -> Rule {
    match basis {
        CauseBasis::Line(Role::Root) => rule(
            "root_cause_line",
            "This is the first line that states a cause, among the failures that the attempt did not survive.",
        ),
        CauseBasis::Line(Role::Scheduler) => {
            rule("scheduler_line", "The scheduler says why it stopped the job.")
        }
        CauseBasis::Line(Role::Signal) => {
            rule("signal_line", "A signal stopped the job, and no failure came before it.")
        }
        CauseBasis::Line(Role::Echo) => rule(
            "echo_line",
            "Ranks print this error after another rank has died or hung. No line states the first cause.",
        ),
        CauseBasis::Line(Role::Hint) => rule(
            "hint_line",
            "This line shows that something went wrong. No line states the cause.",
        ),
        CauseBasis::NonFiniteLoss => rule(
            "non_finite_loss",
            "The last loss was not finite, and no line states another cause.",
        ),
        CauseBasis::GpuFault => {
            rule("gpu_fault", "One of the job's GPUs had a fault, and no progress followed it.")
        }
    }
}

/// Returns why an attempt with no cause of death counts as interrupted.
pub fn no_cause(had_finished: bool, is_last_attempt: bool) -> Rule {
    if is_last_attempt {
        rule("over_without_end", "The job is over, and shows neither its end nor a failure.")
    } else if had_finished {
        rule(
            "earlier_step_restored",
            "The attempt finished, but the next one went back to an earlier step.",
        )
    } else {
        rule(
            "replaced_without_failure",
            "Another attempt began before this one had finished, and no failure line says why.",
        )
    }
}

pub fn planned_exit() -> Rule {
    rule(
        "planned_exit",
        "The attempt printed an end-of-training line or its last step, with no failure, and the next one continues the job.",
    )
}

pub fn end(end_rule: EndRule) -> Rule {
    match end_rule {
        EndRule::Failure => rule("failure", "The last attempt died, and no other followed it."),
        EndRule::EndLine => {
            rule("end_line", "A line says that training ended, and no failure follows it.")
        }
        EndRule::ReachedTotal => {
            rule("reached_total", "The job did all of its steps, and no failure follows them.")
        }
        EndRule::DidUnprintedLastSteps => rule(
            "unprinted_last_steps",
            "No further step line was due before the total, and no failure follows the last one.",
        ),
        EndRule::CleanExit => rule(
            "clean_exit",
            "The process exited with success, or its scheduler says that it succeeded.",
        ),
        EndRule::SilentEnd => rule(
            "silent_end",
            "The job fell silent with no failure. Its framework prints neither a total nor an end, so it is assumed to have finished.",
        ),
        EndRule::WritersGone => rule(
            "writers_gone",
            "The processes that wrote the log are gone, and nothing shows a failure or steps left to do.",
        ),
        EndRule::WritersGoneEarly => rule(
            "writers_gone_early",
            "The processes that wrote the log are gone, although the job had not finished.",
        ),
        EndRule::NextJobFollowed => rule(
            "next_job_followed",
            "Another job followed in the same log, and nothing shows that this one died.",
        ),
        EndRule::OverWithoutEnd => rule(
            "over_without_end",
            "The job is over, because another followed it or its scheduler says so, and nothing shows that it finished.",
        ),
        EndRule::WritingLastCheckpoint => rule(
            "writing_last_checkpoint",
            "Training has ended, but no line says that the last checkpoint is written.",
        ),
        EndRule::WrappingUp => rule(
            "wrapping_up",
            "The job has done all of its steps, but has not shown that its last checkpoint or its shutdown is over.",
        ),
        EndRule::MayHaveFinished => rule(
            "may_have_finished",
            "The log shows no failure and no total, and its framework prints no end. The job may have finished or may still be running, so what follows its last step is no stall.",
        ),
        EndRule::NoEnd => rule(
            "no_end",
            "The log shows neither an end nor a failure, so the job may still be running.",
        ),
        EndRule::NoStepYet => rule(
            "no_step_yet",
            "The log shows no step, no end and no failure, so the job may still be starting.",
        ),
        EndRule::PastDeadline => rule(
            "past_deadline",
            "The log goes on past the time by which the job should have shown progress.",
        ),
        EndRule::GpusHang => rule("gpus_hang", "The job's GPUs look hung."),
        EndRule::Suspended => rule("suspended", "The scheduler has suspended the job."),
        EndRule::NoProfile => rule(
            "no_profile",
            "No profile matched enough lines to identify the log as a training job's.",
        ),
    }
}

pub fn measured() -> Rule {
    let points = 100.0 * Confidence::MAX_MEASURED_ERROR;
    rule(
        "measured",
        &format!("What the log leaves open could move goodput by at most {points} points."),
    )
}

/// Returns the main reason for an estimate or an unknown goodput. The code is the caveat's.
pub fn caveat(caveat: Option<&Caveat>) -> Rule {
    match caveat {
        Some(caveat) => rule(caveat.code(), &caveat.to_string()),
        None => rule("no_training", "The log shows no step."),
    }
}

pub fn dismissal(why: Dismissal) -> Rule {
    match why {
        Dismissal::Survived => {
            rule("failure_survived", "The attempt got further after this line, so it survived.")
        }
        Dismissal::BeforeEnd => {
            rule("failure_before_end", "Training ended normally after this line.")
        }
        Dismissal::DuringShutdown => rule(
            "failure_during_shutdown",
            "Training had ended, and processes print such errors as they shut down.",
        ),
        Dismissal::LogWentOn => rule(
            "log_went_on",
            "Processes can survive an exception, and the log goes on long after this one.",
        ),
        Dismissal::SurvivedBefore => rule(
            "survived_before",
            "Steps followed the same exception earlier, and nothing confirms that this one was fatal.",
        ),
        Dismissal::NotFirstCause => rule(
            "not_the_cause",
            "The line belongs to the interruption, whose cause another line shows better.",
        ),
    }
}

pub fn false_end(why: FalseEnd) -> Rule {
    match why {
        FalseEnd::StepsFollowed => {
            rule("steps_after_end_line", "Training went on after this line.")
        }
        FalseEnd::AfterFailure => rule(
            "end_after_failure",
            "A failure came after the last step, and a batch script may print such a line whatever became of its command.",
        ),
    }
}

pub fn stray_step(why: StrayStep) -> Rule {
    match why {
        StrayStep::Detour => rule(
            "steps_went_on",
            "The step went back here, but the earlier count then went on, so this was no restart. It may be another rank's or an evaluation's.",
        ),
        StrayStep::LikelyDetour => rule(
            "too_few_lines_for_restart",
            "The step went back here, but no start-up or failure line explains that, and too few lines follow to show a restart.",
        ),
        StrayStep::Leap => rule(
            "step_too_far_ahead",
            "The step is further ahead than the job can have got in the time.",
        ),
    }
}

/// Why a line is not counted, where the stage that passed it over has no enum of its own.
#[derive(Clone, Copy)]
pub enum Uncounted {
    StartWithoutRestart,
    HarmlessError,
    NoDivergence,
    BarNotTraining,
    StaleBar,
    OtherStepLines,
    OtherProfile,
    UnidentifiedProfile,
    Undated,
}

pub fn uncounted(why: Uncounted) -> Rule {
    match why {
        Uncounted::StartWithoutRestart => rule(
            "start_without_restart",
            "Running jobs and late ranks print such lines too, and the lines around this one show no restart.",
        ),
        Uncounted::HarmlessError => rule(
            "harmless_error",
            "Processes print this and keep running, so a profile's `ignore` rule says that it is no failure.",
        ),
        Uncounted::NoDivergence => rule(
            "no_divergence",
            "Too few lines in a row have a loss that is not finite, or the loss was finite again after a restore.",
        ),
        Uncounted::BarNotTraining => rule(
            "bar_not_training",
            "The bar's total is not that of the training, or the bar follows its end. It is taken to count something else, such as an evaluation.",
        ),
        Uncounted::StaleBar => rule(
            "stale_bar",
            "Training goes on far beyond this bar's last frame, so the log kept only its early frames.",
        ),
        Uncounted::OtherStepLines => rule(
            "other_step_lines",
            "A job's steps come from one kind of line, and another kind shows them better.",
        ),
        Uncounted::OtherProfile => rule(
            "other_profile",
            "Events of this kind come from a profile of higher priority, which does not match this line.",
        ),
        Uncounted::UnidentifiedProfile => rule(
            "profile_not_identified",
            "The profile matched too few lines that only its framework prints. --profile makes it count.",
        ),
        Uncounted::Undated => rule(
            "no_time_or_step",
            "The line has neither a time nor a step, and the steps are in another file.",
        ),
    }
}
