//! A profile as its author writes it. `docs/profiles.md` describes each key.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::model::event::{Confirmed, ProfileAdvice, Reason, Role};
use crate::util::enum_fallback::strict_option;
use crate::util::yaml::Texts;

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
    pub silent_end: Option<bool>,
    pub staged_saves: Option<bool>,
    pub caveat: Option<String>,
    #[serde(with = "AdviceSpec")]
    pub advice: ProfileAdvice,
    pub rules: Vec<RuleSpec>,
}

impl ProfileSpec {
    /// Takes from the profile that it extends whatever it does not say itself, rules apart.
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
        unless_set!(staged_saves);
        unless_set!(caveat, advice.steps, advice.step_numbers, advice.saves, advice.restores);
    }

    pub fn has(&self, kinds: &[Kind]) -> bool {
        self.rules.iter().any(|rule| kinds.contains(&rule.event))
    }
}

/// In a profile an unknown key is a slip. In a stored digest it is a later version's.
#[derive(Deserialize)]
#[serde(remote = "ProfileAdvice", deny_unknown_fields)]
struct AdviceSpec {
    steps: Option<String>,
    step_numbers: Option<String>,
    saves: Option<String>,
    restores: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleSpec {
    pub event: Kind,
    #[serde(default)]
    pub contains: Texts,
    #[serde(rename = "match")]
    pub pattern: Option<String>,
    pub bar: Option<BarSpec>,
    #[serde(default)]
    pub needs: Texts,
    pub when: Option<String>,
    pub continues: Option<String>,
    #[serde(default)]
    pub also: bool,
    #[serde(default)]
    pub weak: bool,
    #[serde(default)]
    pub fields: IndexMap<String, Texts>,
    #[serde(default)]
    pub other_fields: bool,
    #[serde(default)]
    pub units: BTreeMap<String, Unit>,
    #[serde(default)]
    pub derive: IndexMap<String, String>,
    pub count: Option<String>,
    pub count_by: Option<String>,
    #[serde(default)]
    pub per_epoch: bool,
    #[serde(default)]
    pub stamped_above: bool,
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
    /// Set for patterns that were written for another tool.
    #[serde(skip)]
    pub foreign: Option<Foreign>,
    /// Where it was written, for messages.
    #[serde(skip)]
    pub place: Option<String>,
}

/// Such a pattern sees the line as `kubectl logs --timestamps` prints it, and needs no fixed text.
#[derive(Clone, Debug, Default)]
pub struct Foreign {
    /// What its groups are called here.
    pub names: Vec<(&'static str, &'static str)>,
    /// Steps that are no multiple of this are dropped.
    pub every: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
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
    #[default]
    Values,
    Ignore,
}

impl Kind {
    pub fn name(self) -> String {
        serde_json::to_value(self)
            .ok()
            .and_then(|name| Some(name.as_str()?.to_owned()))
            .unwrap_or_default()
    }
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

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BarSpec {
    /// What the text before the bar starts with; empty for a bar that has none, `*` for any.
    #[serde(default)]
    pub label: String,
    pub nested: Option<bool>,
    #[serde(default)]
    pub mean_rate: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Example {
    pub line: String,
    #[serde(default)]
    pub gives: BTreeMap<String, String>,
}
