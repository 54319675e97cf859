//! Alerts, and what one of them waits for.

use serde::{Deserialize, Serialize};

use super::units::Timestamp;
use crate::util::enum_fallback::enum_fallback;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Alert {
    Stalled,
    Blind,
    Slow,
    CrashLoop,
    Nan,
    IdleGpu,
    Straggler,
    /// Written by a later version of goodput.
    Other,
}
enum_fallback!(Alert::Other);

impl Alert {
    pub const ALL: [(Self, &str); 7] = [
        (Self::Stalled, "stalled"),
        (Self::Blind, "blind"),
        (Self::Slow, "slow"),
        (Self::CrashLoop, "crash_loop"),
        (Self::Nan, "nan"),
        (Self::IdleGpu, "idle_gpu"),
        (Self::Straggler, "straggler"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL.iter().find(|(alert, _)| *alert == self).map_or("other", |(_, name)| name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Firing {
    pub alert: Alert,
    pub since: Option<Timestamp>,
    /// A sentence of ours, never a line of the log.
    pub evidence: String,
}
