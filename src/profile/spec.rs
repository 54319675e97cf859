//! A profile as its author writes it. `docs/profiles.md` describes each key.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, de};

use crate::yaml::Texts;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProfileSpec {
    pub name: String,
    #[serde(default, rename = "description")]
    _description: de::IgnoredAny,
    #[serde(default)]
    pub fragment: bool,
    pub include: Option<Vec<String>>,
    #[serde(default = "default_priority")]
    pub priority: i32,
    pub silent_saves: Option<bool>,
    #[serde(default)]
    pub warmup_steps: u32,
    #[serde(default)]
    pub advice: Advice,
    pub rules: Vec<serde_saphyr::Spanned<RuleSpec>>,
}

/// Above the built-in profiles, so that a user's own wins without a word about it.
fn default_priority() -> i32 {
    100
}

/// The settings that would reveal what a log hides, for caveats to quote.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Advice {
    pub steps: Option<String>,
    pub step_numbers: Option<String>,
    pub saves: Option<String>,
    pub restores: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleSpec {
    pub event: Kind,
    #[serde(default)]
    pub contains: Texts,
    #[serde(rename = "match")]
    pub pattern: Option<String>,
    pub bar: Option<BarSpec>,
    pub continues: Option<String>,
    #[serde(default)]
    pub fields: IndexMap<String, Texts>,
    #[serde(default)]
    pub other_fields: bool,
    #[serde(default)]
    pub units: BTreeMap<String, Unit>,
    #[serde(default)]
    pub derive: IndexMap<String, String>,
    pub count: Option<String>,
    #[serde(default)]
    pub per_epoch: bool,
    #[serde(default)]
    pub weak: bool,
    pub reason: Option<Reason>,
    pub role: Option<Role>,
    pub phase: Option<String>,
    pub outcome: Option<String>,
    #[serde(default)]
    pub productive: bool,
    #[serde(default)]
    pub examples: Vec<Example>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Start,
    TrainStart,
    Step,
    SaveStart,
    SaveProgress,
    SaveReturned,
    SaveDone,
    Restore,
    EvalStart,
    EvalDone,
    End,
    Failure,
    Phase,
    PhaseStart,
    PhaseEnd,
    Values,
    Ignore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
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

impl Reason {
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
#[serde(rename_all = "snake_case")]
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

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Us,
    Ms,
    S,
    Min,
    H,
    Percent,
    Kib,
    Mib,
    Gib,
}

impl Unit {
    /// To seconds, ratios or bytes.
    pub fn scale(self) -> f64 {
        match self {
            Self::Us => 1e-6,
            Self::Ms => 1e-3,
            Self::S => 1.0,
            Self::Min => 60.0,
            Self::H => 3600.0,
            Self::Percent => 0.01,
            Self::Kib => 1024.0,
            Self::Mib => 1024.0 * 1024.0,
            Self::Gib => 1024.0 * 1024.0 * 1024.0,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BarSpec {
    /// What the text before the bar starts with; empty for a bar that has none.
    #[serde(default)]
    pub label: String,
    pub nested: Option<bool>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Example {
    pub line: String,
    #[serde(default)]
    pub gives: BTreeMap<String, String>,
}
