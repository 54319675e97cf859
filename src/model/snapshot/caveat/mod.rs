//! Caveats: the reasons why a job's figures may be incomplete or inexact.
//!
//! This file has every caveat's code and text. The ledger decides which apply
//! (`ledger::summary::caveats`), and the agent and the commands add a few that only they can know.
//! JSON and stored records hold a caveat as its text, and `from_text` reads that back. `fields`
//! writes the codes beside the texts.

pub(super) mod fields;
mod from_text;

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::digest::Abandoned;
use crate::model::event::MAX_LINE_BYTES;
use crate::util::text::format_duration;

/// A profile's advice on how to make its framework log what is missing.
pub type Remedy = Option<String>;

/// One thing that a job's log hides, or that goodput had to assume.
///
/// A caveat never holds text from a log, so redaction does not look at it. Compare caveats with
/// `matches!` or `is_same_as`, never by their words. The text of a caveat is stored with compacted
/// history: when you reword one, add the old wording to `from_text::EARLIER_WORDINGS`.
#[derive(Clone, Debug, PartialEq)]
pub enum Caveat {
    // What the log does not show.
    /// No profile identified the log. `likely_profile` is one whose step rule matched all the same.
    Unrecognized {
        likely_profile: Option<String>,
    },
    /// The profile that `--profile` named matched nothing.
    ProfileMatchedNothing {
        profile: String,
    },
    /// The `caveat` key of a profile.
    FromProfile(String),
    NoSteps(Remedy),
    NoTimestamps,
    ElapsedTimeOnly,
    YearGuessed,
    DateGuessed,
    PrintedTimestamps,
    StartBeforeEventFile,
    UnnumberedSteps(Remedy),
    BufferedSteps(Remedy),
    FewStepLines,
    HiddenPauses(Remedy),
    RecurringStalls,
    UnexplainedPauses(Remedy),
    InterpolatedTimes,
    LoneProgressBar,
    NoCheckpoints(Remedy),
    CheckpointsFromPauses(Remedy),
    CheckpointsFromTimers(Remedy),
    CheckpointEndUnknown,
    RestoreInferred(Remedy),
    RestoreAssumed(Remedy),
    EarlierAttemptsMissing,
    ReplicasAssumed,
    SeparateRunsAssumed,
    NoFailureMessage,
    LastCheckpointUnfinished,
    LastCheckpointUnconfirmed,
    DivergenceApproximate,
    UndatedFailures,
    UndatedEvents,
    AssumedFinished,
    NoEndLine,

    // What goodput could not read or keep.
    Abandoned(Abandoned),
    EventsDropped,
    ExportLimit,
    LinesTruncated,
    ReadLate,
    /// `min_bytes` is 0 if the amount is unknown.
    LogGap {
        gaps: u64,
        min_bytes: u64,
    },
    OutputSkipped {
        bytes: u64,
    },
    CatchingUp,
    InexactCompaction,
    CompactedBeforeSync,
    OlderJobsForgotten,

    // Efficiency.
    DataWaitPartial,

    // GPUs and cost.
    GpuCountUnknown,
    GpusOnOtherNodes,
    EnergyPartlySampled,
    NoMatchingPrice,
    PartlyPriced,
    CurrencyChanged,
    GpuPeakUnknown,
    MfuAbovePeak,

    // How the job is being shown.
    Simulated,
    LogTextWithheld,
    PeriodApproximate {
        error_secs: f64,
    },
    PeriodHasUnlistedEvents {
        are_causes_known: bool,
    },

    /// Text that was read back and is none of the above, such as a later version's caveat.
    Other(String),
    /// The same, with the code that was written beside it.
    Coded {
        code: String,
        text: String,
    },
}

impl Caveat {
    /// Returns the caveat's identifier for programs. Unlike the text, a code never changes.
    pub fn code(&self) -> &str {
        match self {
            Self::Unrecognized { .. } => "unrecognized",
            Self::ProfileMatchedNothing { .. } => "profile_matched_nothing",
            Self::FromProfile(_) => "from_profile",
            Self::NoSteps(_) => "no_steps",
            Self::NoTimestamps => "no_timestamps",
            Self::ElapsedTimeOnly => "elapsed_time_only",
            Self::YearGuessed => "year_guessed",
            Self::DateGuessed => "date_guessed",
            Self::PrintedTimestamps => "printed_timestamps",
            Self::StartBeforeEventFile => "start_before_event_file",
            Self::UnnumberedSteps(_) => "unnumbered_steps",
            Self::BufferedSteps(_) => "buffered_steps",
            Self::FewStepLines => "few_step_lines",
            Self::HiddenPauses(_) => "hidden_pauses",
            Self::RecurringStalls => "recurring_stalls",
            Self::UnexplainedPauses(_) => "unexplained_pauses",
            Self::InterpolatedTimes => "interpolated_times",
            Self::LoneProgressBar => "lone_progress_bar",
            Self::NoCheckpoints(_) => "no_checkpoints",
            Self::CheckpointsFromPauses(_) => "checkpoints_from_pauses",
            Self::CheckpointsFromTimers(_) => "checkpoints_from_timers",
            Self::CheckpointEndUnknown => "checkpoint_end_unknown",
            Self::RestoreInferred(_) => "restore_inferred",
            Self::RestoreAssumed(_) => "restore_assumed",
            Self::EarlierAttemptsMissing => "earlier_attempts_missing",
            Self::ReplicasAssumed => "replicas_assumed",
            Self::SeparateRunsAssumed => "separate_runs_assumed",
            Self::NoFailureMessage => "no_failure_message",
            Self::LastCheckpointUnfinished => "last_checkpoint_unfinished",
            Self::LastCheckpointUnconfirmed => "last_checkpoint_unconfirmed",
            Self::DivergenceApproximate => "divergence_approximate",
            Self::UndatedFailures => "undated_failures",
            Self::UndatedEvents => "undated_events",
            Self::AssumedFinished => "assumed_finished",
            Self::NoEndLine => "no_end_line",
            Self::Abandoned(_) => "log_abandoned",
            Self::EventsDropped => "events_dropped",
            Self::ExportLimit => "export_limit",
            Self::LinesTruncated => "lines_truncated",
            Self::ReadLate => "read_late",
            Self::LogGap { .. } => "log_gap",
            Self::OutputSkipped { .. } => "output_skipped",
            Self::CatchingUp => "catching_up",
            Self::DataWaitPartial => "data_wait_partial",
            Self::InexactCompaction => "inexact_compaction",
            Self::CompactedBeforeSync => "compacted_before_sync",
            Self::OlderJobsForgotten => "older_jobs_forgotten",
            Self::GpuCountUnknown => "gpu_count_unknown",
            Self::GpusOnOtherNodes => "gpus_on_other_nodes",
            Self::EnergyPartlySampled => "energy_partly_sampled",
            Self::NoMatchingPrice => "no_matching_price",
            Self::PartlyPriced => "partly_priced",
            Self::CurrencyChanged => "currency_changed",
            Self::GpuPeakUnknown => "gpu_peak_unknown",
            Self::MfuAbovePeak => "mfu_above_peak",
            Self::Simulated => "simulated",
            Self::LogTextWithheld => "log_text_withheld",
            Self::PeriodApproximate { .. } => "period_approximate",
            Self::PeriodHasUnlistedEvents { .. } => "period_has_unlisted_events",
            Self::Other(_) => "other",
            Self::Coded { code, .. } => code,
        }
    }

    /// Returns whether listing both caveats would say one thing twice, even if their remedies or
    /// numbers differ.
    pub fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::FromProfile(text) | Self::Other(text),
                Self::FromProfile(other_text) | Self::Other(other_text),
            ) => text == other_text,
            _ => self.code() == other.code(),
        }
    }

    /// Returns the fixed words that the caveat's text starts with. `Display` adds the details.
    fn opening(&self) -> &str {
        match self {
            Self::FromProfile(text) | Self::Other(text) | Self::Coded { text, .. } => text,
            Self::Unrecognized { .. } => {
                "No profile recognises this log, so only its failures are known."
            }
            Self::ProfileMatchedNothing { .. } => "No rule of the profile",
            Self::NoSteps(_) => {
                "The log has no step lines, so training time cannot be separated from start-up."
            }
            Self::NoTimestamps => {
                "The step lines have no timestamps, so durations are unknown. Read the container \
                 runtime's log, use kubectl logs --timestamps, or let the agent follow the file."
            }
            Self::YearGuessed => {
                "The timestamps have no year, so it is guessed from when the log was last written."
            }
            Self::DateGuessed => {
                "The timestamps have no date, so it is guessed from when the log was last written."
            }
            Self::ElapsedTimeOnly => {
                "The log has no timestamps, so time is added up from the durations that the job \
                 printed. Start-up, waits and restarts may be missing. Add a timestamp to each line."
            }
            Self::PrintedTimestamps => {
                "Times come from the timestamps that the job printed, so anything before the first \
                 or after the last of them is not counted. Timestamps with no time zone are read as \
                 UTC."
            }
            Self::StartBeforeEventFile => {
                "The job's time is counted from when it opened its first TensorBoard event file, so \
                 the start-up before that is missing. Give its log too, with timestamps, or let the \
                 agent follow the job."
            }
            Self::UnnumberedSteps(_) => {
                "The step lines have no step numbers, so the current step is unknown, and lost work \
                 is estimated from checkpoints and epochs."
            }
            Self::BufferedSteps(_) => {
                "The job's output is buffered, so many step lines reached the log at once. \
                 Their times are approximate, or unknown. Set PYTHONUNBUFFERED=1."
            }
            Self::FewStepLines => {
                "The log has too few step lines without a pause between them to show how long a \
                 step takes. Log the step more often."
            }
            Self::HiddenPauses(_) => {
                "The log does not separate evaluation and checkpoints from steps, so they are \
                 counted as productive."
            }
            Self::RecurringStalls => {
                "Steps are often late, and the log does not say why. That time counts as stalls, \
                 but may be evaluation, checkpoints or slower steps. Log a line when each pause \
                 starts and ends."
            }
            Self::UnexplainedPauses(_) => {
                "Some steps are regularly slower, and the log does not say why. That time counts \
                 as productive, but may be evaluation or checkpoints. Log a line when each pause \
                 starts and ends."
            }
            Self::InterpolatedTimes => {
                "Many step lines have no timestamp, so they are spread evenly between the lines \
                 that have one, which hides stalls. Add a timestamp to each line."
            }
            Self::LoneProgressBar => {
                "Only a progress bar suggests that this job trains, and it may count something \
                 else. Print the step and the loss, or name the framework with --profile."
            }
            Self::NoCheckpoints(_) => {
                "The log shows no checkpoints. If the job writes any, their time counts as steps or \
                 stalls, and each failure appears to lose all work so far."
            }
            Self::CheckpointsFromPauses(_) => {
                "The log shows no checkpoints, so pauses that recur at a fixed number of steps are \
                 counted as checkpoints."
            }
            Self::CheckpointsFromTimers(_) => {
                "Checkpoints appear only in the job's timer output, so each is assumed to have \
                 succeeded."
            }
            Self::CheckpointEndUnknown => {
                "The log does not show when training continues after a checkpoint, so checkpoint \
                 time is estimated from how late the next step is."
            }
            Self::RestoreInferred(_) => {
                "A restart did not log the step that it resumed from, so that step is inferred from \
                 the first step line after the restart."
            }
            Self::RestoreAssumed(_) => {
                "A restart did not log the step that it resumed from, so it is assumed to have \
                 loaded the latest checkpoint."
            }
            Self::ReplicasAssumed => {
                "Several pods print steps, and nothing shows whether they train one model, so they \
                 count as one job. Annotate the pods with goodput.dev/trials: \"true\" if they are \
                 independent runs, or \"false\" if they are not."
            }
            Self::SeparateRunsAssumed => {
                "This pod counts as a run of its own, because it prints each step at another moment \
                 than the other pods of its workload. If they train one model, check their nodes' \
                 clocks, or annotate them with goodput.dev/trials: \"false\"."
            }
            Self::EarlierAttemptsMissing => {
                "The job begins by restoring a checkpoint, so its earlier attempts are missing, and \
                 the figures cover only the rest. Give `goodput report` their logs or event files \
                 too, with --job if it does not join them."
            }
            Self::NoFailureMessage => {
                "An attempt stopped without logging an error, so it is counted as ending at its \
                 last line. If it hung before it was killed, that time counts as rescheduling."
            }
            Self::LastCheckpointUnfinished => {
                "Training has ended, but the log does not show that the last checkpoint was \
                 completed."
            }
            Self::LastCheckpointUnconfirmed => {
                "The job stopped after it began a checkpoint, and the log does not show whether \
                 that was completed, so its steps count as lost work. Log a line after each \
                 checkpoint."
            }
            Self::DivergenceApproximate => {
                "The loss diverged between two of the lines that print it, so half of the steps \
                 between them count as lost work. Log the loss more often."
            }
            Self::UndatedFailures => {
                "Some errors are in a separate file with no timestamps, so goodput had to guess \
                 which attempt they ended. Send stderr and stdout to one file."
            }
            Self::UndatedEvents => {
                "Some checkpoints, evaluations or restores are in a separate file with no \
                 timestamps, so they are not counted. Send stderr and stdout to one file."
            }
            Self::AssumedFinished => {
                "The log stops with neither an end-of-training line nor an error, so the job is \
                 assumed to have succeeded."
            }
            Self::NoEndLine => {
                "This kind of job may log no end-of-training line. Once it finishes, it is then \
                 shown as training, and later as stalled, until it times out. Print \
                 {\"goodput_event\": \"end\"} when training ends."
            }
            Self::Abandoned(cause) => cause.explanation(),
            Self::EventsDropped => {
                "The log has more events than the agent can keep or compact, so the oldest were \
                 dropped, and totals and counts are too low. Run `goodput report` on the log for \
                 the full figures."
            }
            Self::ExportLimit => {
                "The export has exactly as many lines as a query's limit often is, so the job's \
                 other lines may be missing. Export it with logcli --limit 0."
            }
            Self::LinesTruncated => "The log has very long lines.",
            Self::ReadLate => {
                "Lines with no timestamps were written while the agent was not reading. Checkpoints \
                 and stalls in that time count as steps. Add a timestamp to each line."
            }
            Self::LogGap { .. } => "The log has a gap",
            Self::OutputSkipped { .. } => "goodput fell behind and skipped",
            Self::CatchingUp => {
                "The agent is still catching up with this job's logs. Its status and figures are \
                 from an earlier moment, and its totals may be far too low."
            }
            Self::DataWaitPartial => {
                "The wait for data is known for only some of the job's steps, so the job may have \
                 waited longer than is shown."
            }
            Self::InexactCompaction => {
                "The job's history reached the agent's memory limit, and could not be compacted \
                 exactly. Its status and totals may be wrong. Run `goodput report` on the log for \
                 exact figures."
            }
            Self::CompactedBeforeSync => {
                "The job's history reached the agent's memory limit before its nodes had shared it, \
                 so events that only other nodes logged in that time may be missing."
            }
            Self::OlderJobsForgotten => {
                "This log holds more jobs than the agent keeps, so the earliest are no longer \
                 listed. Run `goodput report` on the log to see them all."
            }
            Self::GpuCountUnknown => {
                "The log does not say how many GPUs the job has, so its cost is unknown. Pass --gpus."
            }
            Self::GpusOnOtherNodes => {
                "The job's log names more GPUs than it holds on this node, and only those here are \
                 counted."
            }
            Self::EnergyPartlySampled => {
                "Energy covers only the GPUs and the time that an agent measured. For a large job, \
                 that is the GPUs of a few nodes."
            }
            Self::NoMatchingPrice => {
                "No price matches the job's GPU model, so its cost is unknown. Pass --gpu-price \
                 MODEL=PRICE, or --gpu-price PRICE for all models."
            }
            Self::PartlyPriced => {
                "The cost is partial, because some of the job's GPU time had no price when it was \
                 spent. A price from --gpu-price applies only from when it is set."
            }
            Self::CurrencyChanged => {
                "The cost is partial, because the currency changed while the job ran. What it cost \
                 in earlier currencies is listed separately."
            }
            Self::GpuPeakUnknown => {
                "The peak of the job's GPUs is unknown, so its TFLOP/s gives no MFU. Pass \
                 --peak-tflops NUMBER, or add their model with --gpu-peaks FILE. Built-in models \
                 are named like A100, H100 PCIe and MI300X."
            }
            Self::MfuAbovePeak => {
                "The log implies an MFU above 100%, so that figure is left out. The peak is that \
                 of another GPU, the job trains in FP8, or it miscounts its FLOPs. If the log \
                 prints TFLOP/s, pass the right peak with --peak-tflops."
            }
            Self::Simulated => "This job is simulated by goodput demo.",
            Self::LogTextWithheld => {
                "Text from this job's log, such as evidence and checkpoint paths, is withheld, \
                 because you may not be allowed to read the log. Ask as the agent's user or as \
                 root, or start the agent with --token-file."
            }
            Self::PeriodApproximate { .. } => {
                "The period begins or ends in old history, which is kept in less detail, so each \
                 category may be off by up to"
            }
            Self::PeriodHasUnlistedEvents { .. } => {
                "The period has checkpoints or interruptions that are too old to be listed, so \
                 their number is an estimate."
            }
        }
    }
}

/// The text that users see.
impl fmt::Display for Caveat {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.opening())?;
        match self {
            Self::NoSteps(Some(remedy))
            | Self::UnnumberedSteps(Some(remedy))
            | Self::BufferedSteps(Some(remedy))
            | Self::HiddenPauses(Some(remedy))
            | Self::UnexplainedPauses(Some(remedy))
            | Self::NoCheckpoints(Some(remedy))
            | Self::CheckpointsFromPauses(Some(remedy))
            | Self::CheckpointsFromTimers(Some(remedy))
            | Self::RestoreInferred(Some(remedy))
            | Self::RestoreAssumed(Some(remedy)) => write!(out, " {remedy}"),
            Self::PrintedTimestamps => out.write_str(
                " Read the container runtime's log, or let the agent or `goodput run` follow the \
                 job.",
            ),
            Self::CheckpointEndUnknown => out.write_str(" Log a line after each checkpoint."),
            Self::AssumedFinished => out.write_str(
                " It may have hung instead: GPUs on other nodes are not checked for that. Print \
                     {\"goodput_event\": \"end\"} when training ends.",
            ),
            Self::Unrecognized { likely_profile } => {
                match likely_profile {
                    Some(name) => write!(
                        out,
                        " Its step lines look like those of {name}: if so, pass --profile {name}. \
                         If not,"
                    )?,
                    None => out.write_str(" Name one with --profile, or")?,
                }
                out.write_str(" write a profile for it (see `goodput profile --help`).")
            }
            Self::ProfileMatchedNothing { profile } => write!(
                out,
                " {profile} matched a line of this log. Check the profile with `goodput profile \
                 test`, or leave out --profile."
            ),
            Self::Abandoned(cause) => {
                out.write_str(" The job's figures and status may be wrong from there on.")?;
                out.write_str(match cause {
                    Abandoned::ParserPanic => {
                        " This is a bug in goodput: please report it, with the log."
                    }
                    Abandoned::InputOff => {
                        " Restart the agent with that input to continue reading."
                    }
                    Abandoned::Unknown => "",
                })
            }
            Self::LinesTruncated => {
                write!(out, " Those over {} KiB were cut off there.", MAX_LINE_BYTES / 1024)
            }
            Self::LogGap { gaps, min_bytes } => {
                if *gaps > 1 {
                    write!(out, " in {gaps} places")?;
                }
                match min_bytes {
                    0 => out.write_str(": lines may have been")?,
                    _ => write!(out, ": at least {min_bytes} bytes were")?,
                }
                out.write_str(
                    " removed before they were read. Checkpoints and stalls in a gap count as \
                     steps. Keep more rotated logs, or larger ones.",
                )
            }
            Self::OutputSkipped { bytes } => write!(
                out,
                " {bytes} bytes of output, so it may have missed steps and checkpoints. The \
                 command's output was still passed on in full."
            ),
            Self::PeriodApproximate { error_secs } => {
                write!(out, " {}.", format_duration(*error_secs))
            }
            Self::PeriodHasUnlistedEvents { are_causes_known: false } => {
                out.write_str(" Their causes are unknown.")
            }
            _ => Ok(()),
        }
    }
}

impl Serialize for Caveat {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Caveat {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from_text)
    }
}
