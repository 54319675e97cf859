//! What the ledger decided about a job and why, as `goodput report --explain` lists it.

use serde::{Deserialize, Serialize};

use super::units::{Seconds, Timestamp};

/// One conclusion of the ledger, with the rule and the log lines behind it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub kind: DecisionKind,
    /// What was decided, in a few words. It holds no log text, and no step or time.
    pub summary: String,
    pub timestamp: Option<Timestamp>,
    /// The time since the job's first line. A log with no dates may still have this.
    pub offset: Option<Seconds>,
    /// The number of the attempt within the job, from 1.
    pub attempt: usize,
    /// The step as the log numbers it.
    pub step: Option<u64>,
    /// The name of the category that `seconds` were charged to.
    pub category: Option<String>,
    pub seconds: Option<Seconds>,
    /// The rule's code, which never changes. Two kinds may use the same code.
    pub rule: String,
    /// The rule in a sentence or two.
    pub explanation: String,
    pub lines: Vec<CitedLine>,
}

impl Decision {
    /// Whether some line shows the decision, as opposed to lying beside it.
    pub fn rests_on_a_line(&self) -> bool {
        self.lines.iter().any(|line| line.role == LineRole::Evidence)
    }
}

/// The decisions of one instant are listed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DecisionKind {
    Job,
    Attempt,
    Restore,
    Startup,
    Checkpoint,
    Evaluation,
    Stall,
    /// Delays that no line explains, and that are no stall.
    RecurringDelays,
    /// Steps that took longer than the job's best sustained pace.
    Slowdown,
    Divergence,
    /// A line that looked like an event or a step, and was not counted as one.
    SetAside,
    Interruption,
    Rollback,
    End,
    Confidence,
}

/// A log line that a decision cites.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CitedLine {
    pub role: LineRole,
    pub file: String,
    /// From 1, as an editor counts.
    pub line: u32,
    /// `None` if the text is withheld, or was not kept.
    pub text: Option<String>,
    /// The profile that matched the line.
    pub profile: String,
    /// The number of its rule, from 1, as `goodput profile test` shows it.
    pub profile_rule: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LineRole {
    /// The decision rests on the line.
    Evidence,
    /// The line only shows what came before the decision's time.
    Before,
    After,
}
