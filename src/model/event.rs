use serde::de::value::StrDeserializer;
use serde::{Deserialize, Serialize};

use crate::util::enum_fallback::{HasFallback, enum_fallback};

/// A longer line keeps only its head. Each redraw of a progress bar is a line of its own.
pub const MAX_LINE_BYTES: usize = 64 * 1024;

/// What the ledger needs to know of a profile. It travels in digests. `docs/profiles.md` describes
/// the keys of the same names.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProfileFlags {
    pub name: String,
    /// The profile at the root of those that it extends, or itself.
    pub family: String,
    pub priority: i32,
    pub fragment: bool,
    pub lines_to_identify: u32,
    pub container: Option<String>,
    pub zero_based: bool,
    pub first_epoch: Option<u32>,
    pub warmup_steps: u32,
    pub late_reports: bool,
    pub uneven_steps: bool,
    pub wraps: bool,
    pub silent_steps: bool,
    pub silent_saves: bool,
    pub silent_end: bool,
    pub staged_saves: bool,
    /// Some of its step lines give an elapsed time, which the others then lie between.
    pub tells_elapsed: bool,
    /// Its steps may be those of a progress bar.
    pub draws_bars: bool,
    pub caveat: Option<String>,
    pub advice: ProfileAdvice,
}

/// The settings that would reveal what a log hides, for caveats to quote.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct ProfileAdvice {
    pub steps: Option<String>,
    pub step_numbers: Option<String>,
    pub saves: Option<String>,
    pub restores: Option<String>,
}

/// Whether a done line follows a save that worked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Confirmed {
    Always,
    /// In some versions or settings, so it is expected only of a job that has printed one.
    Sometimes,
    #[default]
    Never,
}
enum_fallback!(Confirmed::Never);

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

/// How much a failure line says about why the job stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Role {
    /// The cause itself.
    Root,
    /// A scheduler's verdict: a cause, but no fault of the node that printed it.
    Scheduler,
    /// A signal from outside: the cause, unless a failure came first.
    Signal,
    /// What survivors print once another rank has died or hung.
    Echo,
    /// Shows only that something went wrong.
    Hint,
}
enum_fallback!(Role::Hint);
