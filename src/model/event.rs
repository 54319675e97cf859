//! What profiles say about a framework and its events, in the form that both the parser and the
//! ledger use. These types are stored in digests.

use serde::de::value::StrDeserializer;
use serde::{Deserialize, Serialize};

use crate::util::enum_fallback::{HasFallback, enum_fallback};

/// The most bytes kept from the start of a line, which bounds a reader's memory. Each redraw of a
/// progress bar counts as a line.
pub const MAX_LINE_BYTES: usize = 64 * 1024;

/// A profile's settings, after inheritance and defaults are applied.
///
/// Each digest carries the flags of the profiles that matched its log. The ledger therefore needs
/// no profiles, and can account for a digest from an agent that has different ones.
///
/// Most fields are the profile keys of the same name, which `goodput profile schema` describes in
/// full. All field names are stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProfileFlags {
    pub name: String,
    /// The name of the profile at the root of this one's `extends` chain, which may be itself.
    pub family: String,
    /// When several profiles match one log, the highest priority wins.
    pub priority: i32,
    /// The rules apply under every framework, and a match does not make a log a training job.
    pub fragment: bool,
    /// How many lines must match rules that are not `weak` before a log is attributed to the
    /// profile.
    pub lines_to_identify: u32,
    /// The only container of a pod that trains.
    pub container: Option<String>,
    /// The framework numbers steps from 0.
    pub zero_based: bool,
    pub first_epoch: Option<u32>,
    /// The number of initial steps whose extra time counts as start-up.
    pub warmup_steps: u32,
    /// A step line may be printed after that step's checkpoint and evaluation.
    pub late_reports: bool,
    /// Steps may take any length of time, so a slow step is never a stall.
    pub uneven_steps: bool,
    /// Other training runs happen inside this framework's steps, as in Optuna's trials.
    pub wraps: bool,
    /// The framework may train without printing step lines.
    pub silent_steps: bool,
    /// The framework may write checkpoints without logging them.
    pub silent_saves: bool,
    /// The framework is known to write its unlogged checkpoints every so many steps. If
    /// unset, as in a digest that an earlier version stored, it is the same as `silent_saves`.
    pub periodic_saves: Option<bool>,
    /// Training may finish without an end-of-training line.
    pub silent_end: bool,
    /// The times of steps include evaluation and checkpoints, which the log does not separate.
    pub hidden_pauses: bool,
    /// Asynchronous and blocking checkpoints print the same lines.
    pub staged_saves: bool,
    /// A checkpoint is a directory in the job's `output_dir`, named this and then its step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint_prefix: Option<String>,
    /// Some step rule reads `elapsed`, so a step line with no time can be placed between two that
    /// have one. This is computed from the rules, and is not a profile key.
    #[serde(rename = "tells_elapsed")]
    pub prints_elapsed: bool,
    /// Some step rule reads a progress bar. This is computed from the rules, and is not a profile
    /// key.
    pub draws_bars: bool,
    /// The profile describes the tags of event files, and not lines of text.
    pub reads_event_files: bool,
    /// A note that is shown with every job that uses the profile.
    pub caveat: Option<String>,
    pub advice: ProfileAdvice,
}

/// For each thing that a log may lack, a sentence that says how to make the framework print it.
/// Caveats quote these sentences.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct ProfileAdvice {
    pub steps: Option<String>,
    pub step_numbers: Option<String>,
    pub saves: Option<String>,
    pub restores: Option<String>,
    pub pauses: Option<String>,
}

/// Whether the framework prints a `save_done` line after a successful checkpoint. If it does, a
/// checkpoint without that line is not known to be complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Confirmed {
    Always,
    /// Only in some versions or configurations, so the line is expected only of a job that has
    /// already printed one.
    Sometimes,
    #[default]
    Never,
}
enum_fallback!(Confirmed::Never);

/// Why an attempt was interrupted. The names are released, in profiles, JSON and metric labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Reason {
    Oom,
    Hardware,
    Network,
    Hang,
    Nan,
    Storage,
    TimeLimit,
    Preempted,
    Killed,
    Exception,
    Unknown,
}
enum_fallback!(Reason::Unknown);

impl Reason {
    /// Returns the reason whose `name` this is, or `None` if there is none.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::deserialize_strictly(StrDeserializer::<serde::de::value::Error>::new(name)).ok()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Oom => "oom",
            Self::Hardware => "hardware",
            Self::Network => "network",
            Self::Hang => "hang",
            Self::Nan => "nan",
            Self::Storage => "storage",
            Self::TimeLimit => "time_limit",
            Self::Preempted => "preempted",
            Self::Killed => "killed",
            Self::Exception => "exception",
            Self::Unknown => "unknown",
        }
    }
}

/// How a failure line relates to the cause of an interruption. The ledger uses it to choose the
/// cause among the lines of many ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Role {
    /// The line states the cause.
    Root,
    /// The scheduler's verdict. It states the cause, but the node that printed it is not at fault.
    Scheduler,
    /// A signal from outside, which is the cause unless another failure came first.
    Signal,
    /// An error that surviving ranks print after another rank has died or hung.
    Echo,
    /// The line shows only that something went wrong.
    Hint,
}
enum_fallback!(Role::Hint);
