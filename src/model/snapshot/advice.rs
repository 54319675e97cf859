//! What a job should change, and what that would have saved it so far.

use serde::{Deserialize, Serialize};

use super::category::Category;
use super::units::Seconds;
use crate::util::enum_fallback::enum_fallback;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Advice {
    pub kind: AdviceKind,
    pub title: String,
    /// Sentences that lead from what was seen to what is saved.
    pub arithmetic: String,
    pub saved_seconds: Option<Seconds>,
    pub saved_gpu_hours: Option<f64>,
    pub saved_cost: Option<f64>,
    /// The job's, had it followed this advice alone.
    pub goodput: Option<f64>,
    /// Its other advice that saves some of the same time.
    pub overlaps: Vec<AdviceKind>,
    /// Of steps between two saves.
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
    /// A later version's, in a job that it stored.
    #[default]
    Other,
}
enum_fallback!(AdviceKind::Other);

impl AdviceKind {
    /// Where the time that it saves is charged.
    pub fn categories(self) -> &'static [Category] {
        match self {
            Self::CheckpointInterval => &[Category::Checkpoint, Category::LostWork],
            Self::AsyncSaves => &[Category::Checkpoint],
            Self::TimeLimit => &[Category::LostWork],
            Self::SlowResume => &[Category::Resume],
            Self::SlowReschedule => &[Category::Reschedule],
            Self::HangTimeout => &[Category::Stall],
            Self::SuspectNode => &[Category::LostWork, Category::Reschedule, Category::Resume],
            Self::Other => &[],
        }
    }
}
