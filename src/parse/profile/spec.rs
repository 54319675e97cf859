//! A profile as its author writes it, deserialized from YAML.
//!
//! Field names are the released profile keys. `profiles/schema.json` describes each one, and a test
//! keeps the schema and these types in step.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::model::event::{Confirmed, ProfileAdvice, Reason, Role};
use crate::util::enum_fallback::strict_option;
use crate::util::yaml::StringList;

/// The top-level keys of a profile. `None` means that the key is inherited or has its default.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProfileSpec {
    pub name: String,
    pub description: String,
    pub fragment: bool,
    pub extends: Option<String>,
    pub include: Option<Vec<String>>,
    pub priority: Option<i32>,
    pub lines_to_identify: Option<u32>,
    pub container: Option<String>,
    pub time_format: Option<String>,
    pub zero_based: Option<bool>,
    pub first_epoch: Option<u32>,
    pub warmup_steps: Option<u32>,
    pub late_reports: Option<bool>,
    pub uneven_steps: Option<bool>,
    pub wraps: Option<bool>,
    pub silent_steps: Option<bool>,
    pub silent_saves: Option<bool>,
    pub periodic_saves: Option<bool>,
    pub silent_end: Option<bool>,
    pub staged_saves: Option<bool>,
    pub checkpoint_prefix: Option<String>,
    pub hidden_pauses: Option<bool>,
    pub caveat: Option<String>,
    #[serde(with = "AdviceSpec")]
    pub advice: ProfileAdvice,
    pub rules: Vec<RuleSpec>,
    pub tags: Vec<TagRuleSpec>,
    pub directory: Option<String>,
}

impl ProfileSpec {
    /// Copies from `base` each inheritable setting that this profile leaves unset. Rules and
    /// `priority` are not copied.
    pub fn inherit(&mut self, base: &Self) {
        macro_rules! unless_set {
            ($($($key:ident).+),+) => {
                $(if self.$($key).+.is_none() { self.$($key).+.clone_from(&base.$($key).+) })+
            };
        }
        unless_set!(
            include,
            lines_to_identify,
            container,
            time_format,
            zero_based,
            first_epoch,
            warmup_steps
        );
        unless_set!(late_reports, uneven_steps, wraps, silent_steps, silent_saves, silent_end);
        unless_set!(periodic_saves, staged_saves, checkpoint_prefix);
        unless_set!(hidden_pauses, advice.pauses);
        unless_set!(caveat, advice.steps, advice.step_numbers, advice.saves, advice.restores);
    }

    /// Returns whether this file has a rule for any of `kinds`. Inherited rules do not count.
    pub fn has_rule_for(&self, kinds: &[RuleKind]) -> bool {
        self.rules.iter().any(|rule| kinds.contains(&rule.event))
            || self.tags.iter().any(|rule| kinds.contains(&rule.event))
    }
}

/// Deserializes `ProfileAdvice` strictly. In a profile an unknown key is a typo, whereas a stored
/// digest may have keys from a later version of goodput.
#[derive(Deserialize)]
#[serde(remote = "ProfileAdvice", deny_unknown_fields)]
struct AdviceSpec {
    steps: Option<String>,
    step_numbers: Option<String>,
    saves: Option<String>,
    restores: Option<String>,
    pauses: Option<String>,
}

/// One entry under `rules`. `compile::rule` checks that its keys fit together.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleSpec {
    pub event: RuleKind,
    #[serde(default)]
    pub contains: StringList,
    #[serde(rename = "match")]
    pub pattern: Option<String>,
    pub bar: Option<BarSpec>,
    #[serde(default)]
    pub needs: StringList,
    pub when: Option<String>,
    pub continues: Option<String>,
    pub each: Option<String>,
    pub timer: Option<String>,
    #[serde(default)]
    pub by_stage: bool,
    #[serde(default)]
    pub also: bool,
    #[serde(default)]
    pub weak: bool,
    #[serde(default)]
    pub fields: IndexMap<String, StringList>,
    #[serde(default)]
    pub other_fields: bool,
    pub throughput_fields: Option<ThroughputScope>,
    #[serde(default)]
    pub units: BTreeMap<String, Unit>,
    #[serde(default)]
    pub derive: IndexMap<String, String>,
    pub count: Option<String>,
    pub count_by: Option<String>,
    #[serde(default)]
    pub per_epoch: bool,
    #[serde(default)]
    pub once: bool,
    #[serde(default)]
    pub stamped_above: bool,
    #[serde(default)]
    pub single_step_time: bool,
    #[serde(default)]
    pub rollouts: bool,
    #[serde(default)]
    pub growing_steps: bool,
    #[serde(default, deserialize_with = "strict_option")]
    pub confirmed: Option<Confirmed>,
    #[serde(default, deserialize_with = "strict_option")]
    pub reason: Option<Reason>,
    #[serde(default, deserialize_with = "strict_option")]
    pub role: Option<Role>,
    pub phase: Option<String>,
    pub outcome: Option<String>,
    #[serde(default)]
    pub productive: bool,
    #[serde(default)]
    pub examples: Vec<Example>,
    /// Set if the rule was translated from a `LogProfile`.
    #[serde(skip)]
    pub log_profile: Option<LogProfileOptions>,
    /// The rule's position for error messages, as in `mine.yaml:3:3: rule 1`. Embedded profiles
    /// have none.
    #[serde(skip)]
    pub location: Option<String>,
}

/// One entry under `tags`. `tag_profile` checks that its keys fit together.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TagRuleSpec {
    pub event: RuleKind,
    #[serde(default)]
    pub tag: StringList,
    #[serde(rename = "match")]
    pub pattern: Option<String>,
    pub value: Option<String>,
    pub unit: Option<Unit>,
    #[serde(default)]
    pub counts_epochs: bool,
    #[serde(default)]
    pub keep_tag: bool,
    #[serde(default)]
    pub weak: bool,
    #[serde(default)]
    pub examples: Vec<String>,
    /// See `RuleSpec::location`.
    #[serde(skip)]
    pub location: Option<String>,
}

/// What a rule from a `LogProfile` needs beyond the ordinary keys. Such a rule sees a line as
/// `kubectl logs --timestamps` prints it, and needs no literal.
#[derive(Clone, Debug, Default)]
pub struct LogProfileOptions {
    /// Pairs of a group's name in the pattern and the name of the value that it supplies.
    pub group_names: Vec<(&'static str, &'static str)>,
    /// Only steps that are multiples of this are kept.
    pub step_interval: u64,
}

/// The event that a rule's lines report, which is the rule's `event` key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RuleKind {
    /// The process has started.
    Start,
    /// The first step is about to begin.
    TrainStart,
    Step,
    /// A checkpoint has begun.
    SaveStart,
    /// A checkpoint is being written.
    SaveProgress,
    /// A checkpoint no longer blocks training, though it may still be written in the background.
    SaveReturned,
    /// A checkpoint is complete.
    SaveDone,
    Restore,
    EvalStart,
    EvalDone,
    /// Training has finished.
    End,
    Failure,
    /// One occurrence of a phase that the profile names, reported by a single line.
    Phase,
    PhaseStart,
    PhaseEnd,
    /// Where a rank runs, or how the ranks are divided into pipeline stages.
    RankLayout,
    /// What one rank says about a collective that timed out.
    Collective,
    /// One timer's readings on several ranks.
    RankTimer,
    /// A report of the framework's own straggler detector.
    StragglerReport,
    /// The line supplies only values, such as the batch size.
    #[default]
    Values,
    /// The line means nothing. Matching it keeps later rules from misreading it.
    Ignore,
}

impl RuleKind {
    pub fn is_about_ranks(self) -> bool {
        matches!(
            self,
            Self::RankLayout | Self::Collective | Self::RankTimer | Self::StragglerReport
        )
    }

    /// Returns the name that profiles use, such as `save_start`.
    pub fn name(self) -> String {
        serde_json::to_value(self)
            .ok()
            .and_then(|name| Some(name.as_str()?.to_owned()))
            .unwrap_or_default()
    }
}

/// The unit in which a log prints a value.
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
    /// Returns the factor that converts a value to seconds, a ratio or bytes.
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

/// The `throughput_fields` key: which figures a rule reads in their common spellings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ThroughputScope {
    All,
    /// Leaves out the figures that are per step, for a line whose step is a whole epoch.
    Rates,
}

/// The `bar` key: which tqdm progress bars a rule matches.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BarSpec {
    /// The start of the text before the bar. Empty means a bar with no label, and `*` means any
    /// bar.
    #[serde(default)]
    pub label: String,
    /// Whether the bar must be drawn below another bar. `None` accepts both.
    pub nested: Option<bool>,
    /// Whether the printed rate is the mean since the bar started, and not a moving average.
    #[serde(default)]
    pub mean_rate: bool,
}

/// A sample `line`, and the values that the rule must read from it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Example {
    pub line: String,
    #[serde(default)]
    pub gives: BTreeMap<String, String>,
}
