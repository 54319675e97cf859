//! Advice: a change to a job, and what that change would have saved so far.
//! `ledger::summary::advice` computes it.

use serde::{Deserialize, Serialize};

use super::category::Category;
use super::units::Seconds;
use crate::util::enum_fallback::enum_fallback;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Advice {
    pub kind: AdviceKind,
    /// What to do, in a few words.
    pub title: String,
    /// Sentences that lead from what was observed to the saving.
    pub arithmetic: String,
    pub saved_seconds: Option<Seconds>,
    pub saved_gpu_hours: Option<f64>,
    pub saved_cost: Option<f64>,
    /// The goodput that the job would have had with this change alone. A saving inside
    /// productive time makes the job shorter, and its goodput slightly lower.
    pub goodput: Option<f64>,
    /// The job's other advice that saves some of the same time, so that the savings do not add up.
    pub overlaps: Vec<AdviceKind>,
    /// The recommended training time between two checkpoints, or two evaluations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval_seconds: Option<Seconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval_steps: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<Seconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum AdviceKind {
    CheckpointInterval,
    AsyncSaves,
    TimeLimit,
    SlowResume,
    SlowReschedule,
    HangTimeout,
    SuspectNode,
    EvaluateLess,
    NoCheckpoints,
    DataLoading,
    Slowdown,
    SlowStartup,
    /// Written by a later version of goodput.
    #[default]
    Other,
}
enum_fallback!(AdviceKind::Other);

impl AdviceKind {
    /// Returns the categories whose time this kind of advice reduces.
    pub fn categories(self) -> &'static [Category] {
        match self {
            Self::CheckpointInterval => &[Category::Checkpoint, Category::LostWork],
            Self::AsyncSaves => &[Category::Checkpoint],
            Self::TimeLimit | Self::NoCheckpoints => &[Category::LostWork],
            Self::SlowResume => &[Category::Resume],
            Self::SlowReschedule => &[Category::Reschedule],
            Self::HangTimeout => &[Category::Stall],
            Self::SuspectNode => {
                &[Category::LostWork, Category::Stall, Category::Reschedule, Category::Resume]
            }
            Self::EvaluateLess => &[Category::Evaluation],
            Self::DataLoading | Self::Slowdown => &[Category::Productive],
            Self::SlowStartup => &[Category::Startup],
            Self::Other => &[],
        }
    }
}
