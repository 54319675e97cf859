//! The digest: the events of one source in compact form.
//!
//! `parse::reader` builds a digest from a log, agents store and share digests, and the ledger
//! computes a job from all the digests of its workload. Attempts, stalls and the causes of failures
//! are left to the ledger, because they depend on the other sources.
//!
//! The reader does make the judgements that need the log's lines, which a digest does not keep:
//!
//! - which profiles are identified, and which repeated lines are one event;
//! - the time of each event, including those of buffered output and progress bars;
//! - the step number of a count that restarts each epoch;
//! - where one series of steps ends and another begins.
//!
//! These are stored with the digest, so a fix to them affects only logs that are read afterwards.
//!
//! | File | Holds |
//! |---|---|
//! | `steps` | step lines, compacted into series |
//! | `loss` | where a series' loss stopped being finite |
//! | `readings` | the history of throughput, batch sizes and the wait for data |
//! | `phases`, `sample` | the phases and the sampled values of one profile |
//! | `output_dirs` | the directories that the job said it writes its checkpoints into |
//! | `gpu_models` | the models of GPU that the log has named |
//! | `ranks` | where ranks run, which are slow, and which waited in a collective |
//! | `exit` | how the process ended, as reported by whatever ran it |
//! | `writers` | when the processes that write the source ran |
//! | `weight`, `trim` | the estimate of memory, and the removal of compacted history |
//! | `retiming` | the correction of the latest times |
//! | `quotes` | the lines behind events and steps, only for `report --explain` |
//! | `splice` | the joining of two partial digests of one source |
//! | `event_files` | the merging of event files with each other and with a log |
//! | `check` | the invariants, checked on digests that come from storage or other agents |

mod check;
mod event_files;
mod exit;
mod gpu_models;
mod loss;
mod output_dirs;
mod phases;
mod quotes;
mod ranks;
mod readings;
mod retiming;
mod sample;
mod splice;
mod steps;
mod trim;
mod weight;
mod writers;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::event::{Confirmed, ProfileFlags, Reason, Role};
use super::event_file::EventFile;
use crate::util::enum_fallback::enum_fallback;
use crate::util::time::Time;
pub use exit::Exit;
pub use gpu_models::PrintedGpuModel;
pub use loss::LossLine;
pub use output_dirs::OutputDir;
pub use phases::{PhaseSpan, PhaseTotals, Phases, TRIAL, TrialResult};
pub use quotes::{Quote, QuotedLine, StepLine, StrayStep};
pub use ranks::{
    Host, Layout, MAX_RANKS, Measure, RankReport, RankRow, RankSet, Ranks, SlowRanks, Waits,
};
pub use readings::{DeclaredSize, Reading, ReadingHistory, ReadingKind};
pub use retiming::Retiming;
pub use sample::Sample;
pub use steps::{EpochNumbering, ProgressBar, StepLane, StepPoint, StepSeries};
pub use weight::newest_to_drop;
pub use writers::{WriterKind, WriterLife};

/// Everything that the ledger knows of one source.
///
/// A digest grows with a job's pauses and restarts, and not with its lines. It is a plain value
/// with no lock: a `Reader` owns the one that is being written, and the ledger works on copies.
///
/// All of its times are on the one clock that `basis` names, and every `profile` index in it points
/// into `profiles`. Call `is_valid` before using a digest that was decoded. Field names are part of
/// the stored format, and a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Digest {
    /// Bytes read. Of two digests that start at the same line, the one with more contains the
    /// other.
    pub position: u64,
    pub basis: TimeBasis,
    /// The part of the date that the log's timestamps leave out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date_guess: Option<DateGuess>,
    /// The times of the first and the last line, whether or not a rule matched them. After
    /// compaction, the first is the time of the cut.
    pub span: Option<(Time, Time)>,
    /// The profiles that matched a line, in the order of their first match.
    #[serde(rename = "voices")]
    pub profiles: Vec<ProfileMatch>,
    /// The series of steps, in the order in which they began. They may overlap in time.
    #[serde(rename = "runs")]
    pub series: Vec<StepSeries>,
    /// Starts, checkpoints, restores, evaluations and failures, in the order of the log.
    #[serde(rename = "marks")]
    pub events: Vec<LifecycleEvent>,
    /// The start and end of periods with no lines that came between a step and a start-up event or
    /// a new series. One of them may be the wait for a restart.
    pub silences: Vec<(Time, Time)>,
    pub gaps: Vec<Gap>,
    /// The numbers of GPUs that the job logged, each with its time.
    #[serde(rename = "sizes")]
    pub gpu_counts: Vec<(Time, u32)>,
    #[serde(skip_serializing_if = "Ranks::is_empty")]
    pub ranks: Ranks,
    /// How many lines were longer than `MAX_LINE_BYTES`, and lost their ends.
    pub lines_cut: u64,
    /// The time of the source's first line, set once compaction has removed that line from `span`.
    #[serde(rename = "began")]
    pub original_start: Option<Time>,
    /// The source's process is known to have exited with success.
    pub exited_cleanly: bool,
    pub exit_code: Option<i32>,
    /// Whatever ran the process will not start it again.
    #[serde(rename = "is_over")]
    pub exit_is_final: bool,
    /// Set if the rest of the source will not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abandoned: Option<Abandoned>,
    /// The digest reached the memory limit with events that could not be compacted, and lost the
    /// oldest of them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_dropped_events: bool,
    /// The source is from an export that a query's limit may have cut short. Only `report` sets this.
    #[serde(skip)]
    pub may_be_cut_by_limit: bool,
    /// Set if the source is one of TensorBoard's event files, and not text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_file: Option<EventFile>,
    /// When the processes that write the source ran, sorted by start. Their times are the node's
    /// own, so no correction of the log's clock applies to them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writers: Vec<WriterLife>,
}

/// Why a source that may still be written is no longer read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Abandoned {
    ParserPanic,
    /// The agent was restarted without the option that made it follow the source.
    InputOff,
    /// Written by a later version of goodput.
    Unknown,
}
enum_fallback!(Abandoned::Unknown);

impl Abandoned {
    /// A sentence for a job's caveats and alerts.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::ParserPanic => {
                "The parser failed on a line of this job's log, and the rest of that log is not read."
            }
            Self::Unknown => "The agent no longer reads this job's log.",
            Self::InputOff => {
                "The agent was restarted without the input that followed this job's log."
            }
        }
    }
}

/// A period whose lines, or their times, are missing, so that the job may have done anything in it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub from: Time,
    pub to: Time,
    #[serde(rename = "loss")]
    pub missing: Missing,
}

/// What is missing from the log in a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Missing {
    /// At least this many bytes were removed before they were read. With 0, the number is unknown.
    Bytes(u64),
    /// Only the times: lines that are timed by when they are read were read late.
    Times,
    /// Lines that were skipped because output came faster than it could be read.
    Skipped,
}
enum_fallback!(Missing::Bytes(0));

impl Missing {
    /// Describes two gaps as one. Missing bytes add up, and take precedence over the other kinds.
    pub fn merge(self, other: Self) -> Self {
        match (self, other) {
            (Self::Bytes(one), Self::Bytes(other)) => Self::Bytes(one.saturating_add(other)),
            (missing @ Self::Bytes(_), _) | (_, missing) => missing,
        }
    }
}

/// Where a source's times come from, ordered from the least to the most reliable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum TimeBasis {
    /// There is no clock, and times only keep events in order.
    #[default]
    None,
    /// Printed step times or a bar's elapsed time.
    Elapsed,
    /// When the agent read each line.
    Reading,
    /// Timestamps that the job printed.
    Framework,
    /// The container runtime's timestamps.
    Runtime,
}
enum_fallback!(TimeBasis::None);

/// What was taken from the time at which a log was last written, ordered from less to more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum DateGuess {
    Year,
    Date,
}
enum_fallback!(DateGuess::Date);

/// What one profile read from a source, apart from its steps and lifecycle events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProfileMatch {
    #[serde(rename = "traits")]
    pub traits: Arc<ProfileFlags>,
    /// The profile matched enough lines that only its framework prints, or the user chose it.
    pub identified: bool,
    /// Only a progress bar suggests the profile. The ledger sets this on its copy of the digest.
    #[serde(skip)]
    pub is_guess: bool,
    /// A rule with `rollouts` has matched: the job generates its own training data, so its steps
    /// are uneven.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_rollouts: bool,
    /// A rule with `growing_steps` has matched, so a longer step is no sign of a slowdown.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_growing_steps: bool,
    /// The planned number of steps, if a line other than a step line gave it.
    pub total_steps: Option<u64>,
    /// The totals that `total_steps` has replaced, oldest first, each with the time at which that
    /// happened. They belong to earlier jobs in the same log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_totals: Vec<(Time, u64)>,
    /// Oldest first. Compaction keeps them, since later checkpoints go to the same place.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub output_dirs: Vec<OutputDir>,
    /// The sizes of steps that lines other than step lines gave, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub declared_sizes: Vec<DeclaredSize>,
    /// Oldest first. Compaction keeps them, since an attempt names its GPUs only when it starts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpu_models: Vec<PrintedGpuModel>,
    pub model: Option<String>,
    /// The name of the latest cross-validation fold, unless that is only a number.
    pub fold: Option<String>,
    /// The latest reading of each value, such as `loss`.
    pub values: BTreeMap<String, ValueReading>,
    /// The values as they stood each time that the step number fell to less than half. Such a fall
    /// may be another job in the same log, and the earlier job keeps these.
    pub earlier_values: Vec<(String, ValueReading)>,
    /// The values of evenly spaced step lines, for charts.
    #[serde(deserialize_with = "Sample::deserialize_all")]
    pub samples: Vec<Sample>,
    pub phases: Phases,
}

/// A start, checkpoint, restore, evaluation, end or failure. These are rare, so each is kept whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LifecycleEvent {
    #[serde(rename = "what")]
    pub kind: EventKind,
    /// An index into `Digest::profiles`.
    #[serde(rename = "voice")]
    pub profile: usize,
    /// The number of the rule within its profile, which distinguishes two wordings of one event.
    pub rule: usize,
    pub at: Time,
    /// The time of the last line that repeated the event, or else `at`.
    pub until: Time,
    /// False if the line had no time. `at` is then that of an earlier line.
    pub timed: bool,
    pub step: Option<u64>,
    /// A number in the line that may be its step, or may count something else.
    pub step_hint: Option<u64>,
    /// The last step that each lane printed before the event, on the same stream.
    #[serde(rename = "after")]
    pub previous_steps: Vec<(StepLane, u64)>,
    /// The lanes that printed a step within milliseconds after the event, too soon for that step to
    /// have run in between.
    #[serde(rename = "just_before")]
    pub lanes_right_after: Vec<StepLane>,
    /// For the done line of a checkpoint or an evaluation, the seconds since the last step line, if
    /// both have times. A series does not keep the time of every step line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secs_since_step_line: Option<f64>,
    /// The line printed no time, and arrived together with several step lines that printed none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub arrived_with_steps: bool,
    /// The event is a start line that a process prints only once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_launch: bool,
    pub confirmed: Confirmed,
    /// The duration that the line printed, in seconds.
    pub duration: Option<f64>,
    pub path: Option<String>,
    /// An evaluation's results or, at the end of training, the latest of all values.
    pub values: Vec<(String, f64)>,
    /// The event's first line.
    #[serde(skip)]
    pub quote: Quote,
}

/// The kind of a lifecycle event. Each is the `event` of the same name in a profile's rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum EventKind {
    /// A process has started.
    Start,
    /// The training loop has started.
    TrainStart,
    SaveStart,
    /// A checkpoint is still being written.
    SaveProgress,
    /// Training continues, although the checkpoint may still be written in the background.
    SaveReturned,
    /// The checkpoint is complete.
    SaveDone,
    Restore,
    EvalStart,
    EvalDone,
    /// Training has finished.
    End,
    Failure(Failure),
    /// Written by a later version of goodput. The ledger ignores it.
    Unknown,
}
enum_fallback!(EventKind::Unknown);

/// A line that shows a failure. The ledger decides whether it ended an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Reason,
    pub role: Role,
    pub rank: Option<u32>,
    pub node: Option<String>,
    /// The line itself, with secrets masked.
    pub evidence: String,
    /// For an echo, what each rank that repeated it said about its collective.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits: Option<Box<Waits>>,
}

/// A value that a profile read, and when.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ValueReading {
    pub value: f64,
    pub at: Time,
    /// The value is a count of lines, which starts from 0 in each source.
    #[serde(rename = "counted")]
    pub is_counter: bool,
}

impl ProfileMatch {
    /// Records the planned number of steps that a line printed `at` this time.
    pub fn declare_total(&mut self, total: u64, at: Time) {
        /// Bounds the memory of a log whose total keeps changing. The oldest are dropped.
        const MAX_EARLIER_TOTALS: usize = 256;
        if let Some(earlier) = self.total_steps.replace(total).filter(|earlier| *earlier != total) {
            self.earlier_totals.push((at, earlier));
            let surplus = self.earlier_totals.len().saturating_sub(MAX_EARLIER_TOTALS);
            self.earlier_totals.drain(..surplus);
        }
    }

    /// Returns the planned number of steps of the job that was training `at` this time.
    pub fn total_at(&self, at: Time) -> Option<u64> {
        let replaced_later = self.earlier_totals.iter().find(|(replaced_at, _)| *replaced_at >= at);
        replaced_later.map(|(_, total)| *total).or(self.total_steps)
    }
}

impl LifecycleEvent {
    /// Whether the event is one that a process prints as it starts up.
    pub fn is_startup(&self) -> bool {
        matches!(self.kind, EventKind::Start | EventKind::TrainStart | EventKind::Restore)
    }

    /// Whether the event is a failure that processes do not survive. A bare exception is not,
    /// because processes often print a traceback and continue.
    pub fn is_fatal(&self) -> bool {
        self.failure().is_some_and(|failure| failure.reason != Reason::Exception)
    }

    /// Whether the event is that a rank gave up waiting for the others.
    pub fn is_timeout(&self) -> bool {
        self.failure().is_some_and(|line| (line.reason, line.role) == (Reason::Hang, Role::Echo))
    }

    /// The highest step that any lane had printed before the event.
    pub fn previous_step(&self) -> Option<u64> {
        self.previous_steps.iter().map(|(_, step)| *step).max()
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.kind {
            EventKind::Failure(failure) => Some(failure),
            _ => None,
        }
    }
}

impl Digest {
    /// Whether some training framework is known to have written this source.
    pub fn is_training(&self) -> bool {
        self.profiles.iter().any(|profile| profile.identified)
    }

    /// Whether the digest's times are real dates, which can be compared with those of other
    /// sources.
    pub fn is_dated(&self) -> bool {
        self.basis >= TimeBasis::Reading
    }

    /// The time of the source's first line, even if compaction has removed that line.
    pub fn first_line_at(&self) -> Option<Time> {
        self.original_start.or(self.span.map(|(first, _)| first))
    }

    /// The time of the last step line of any identified profile.
    pub fn last_step_line_at(&self) -> Option<Time> {
        self.last_step_line_until(f64::MAX)
    }

    /// The time of the last step line of any identified profile that is no later than `at`.
    pub fn last_step_line_until(&self, at: Time) -> Option<Time> {
        let identified =
            self.series.iter().filter(|series| self.profiles[series.profile].identified);
        identified.filter_map(|series| series.last_step_line_until(at)).reduce(f64::max)
    }

    /// Records a number of GPUs that the job logged, unless it has just logged one as high.
    pub fn add_gpu_count(&mut self, at: Time, gpus: u32) {
        /// The ranks of one start, and the smaller process groups that they form, log their sizes
        /// within this long of each other.
        const SAME_START_SECS: f64 = 20.0;
        /// Bounds the memory of a job that restarts without end. The oldest counts are dropped.
        const MAX_GPU_COUNTS: usize = 512;
        match self.gpu_counts.last().filter(|(since, _)| at - since < SAME_START_SECS) {
            Some((_, known)) if *known >= gpus => {}
            _ => self.gpu_counts.push((at, gpus)),
        }
        self.gpu_counts.drain(..self.gpu_counts.len().saturating_sub(MAX_GPU_COUNTS));
    }

    /// Widens `span` to include `at`.
    pub fn extend_span(&mut self, at: Time) {
        self.span = Some(self.span.map_or((at, at), |(first, last)| (first.min(at), last.max(at))));
    }

    /// Adds `by` seconds to every time, to move the digest onto a better clock.
    pub fn shift(&mut self, by: f64) {
        self.change_times(|time| *time += by);
    }

    /// Calls `change` for every time. It must not change their order.
    pub fn change_times(&mut self, change: impl Fn(&mut Time) + Copy) {
        let periods =
            (self.span.iter_mut().chain(&mut self.silences)).flat_map(|(from, to)| [from, to]);
        let events = self.events.iter_mut().flat_map(|event| [&mut event.at, &mut event.until]);
        let gaps = self.gaps.iter_mut().flat_map(|gap| [&mut gap.from, &mut gap.to]);
        let gpu_counts = self.gpu_counts.iter_mut().map(|(at, _)| at);
        periods
            .chain(events)
            .chain(gaps)
            .chain(gpu_counts)
            .chain(self.ranks.times_mut())
            .chain(&mut self.original_start)
            .for_each(change);
        self.series.iter_mut().for_each(|series| series.change_times(change));
        for profile in &mut self.profiles {
            profile.values.values_mut().for_each(|reading| change(&mut reading.at));
            profile.earlier_values.iter_mut().for_each(|(_, reading)| change(&mut reading.at));
            profile.earlier_totals.iter_mut().for_each(|(at, _)| change(at));
            profile.output_dirs.iter_mut().for_each(|printed| change(&mut printed.at));
            profile.declared_sizes.iter_mut().for_each(|size| change(&mut size.at));
            profile.gpu_model_times().for_each(change);
            profile.samples.iter_mut().for_each(|sample| change(&mut sample.at));
            profile.phases.change_times(change);
        }
    }
}
