//! What can be wrong with a slow GPU.

use std::mem::discriminant;

use serde::{Deserialize, Serialize};

use crate::model::gpu::device::Throttle;
use crate::util::enum_fallback::enum_fallback;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Symptom {
    /// By heat or the hardware, and never by the power limit.
    Throttled(Throttle),
    /// In MHz.
    LowClock(Difference),
    /// In percent.
    OddUtilization(Difference),
    /// Written by a later version of goodput.
    #[default]
    Unknown,
}
enum_fallback!(Symptom::Unknown);

/// A GPU's reading, and the median of its peers'.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub value: u16,
    pub usual: u16,
}

impl Symptom {
    pub fn is_same_kind(&self, other: &Self) -> bool {
        discriminant(self) == discriminant(other)
    }

    /// Orders symptoms of one kind, with the worst last.
    pub(super) fn severity(self) -> u16 {
        match self {
            Self::LowClock(reading) | Self::OddUtilization(reading) => {
                reading.value.abs_diff(reading.usual)
            }
            Self::Throttled(_) | Self::Unknown => 0,
        }
    }
}
