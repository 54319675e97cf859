//! How far a job's goodput can be trusted. `ledger::summary::confidence` decides it.

use serde::{Deserialize, Serialize};

use crate::util::enum_fallback::enum_fallback;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Confidence {
    /// What the log hides could move goodput by at most `MAX_MEASURED_ERROR`.
    Measured,
    /// The job's first caveat gives the main reason.
    Estimated,
}
enum_fallback!(Confidence::Estimated);

impl Confidence {
    /// The largest error, as a share of the job's time, that a measured goodput may have. Real
    /// recordings whose logs show everything are off by up to about one point.
    pub const MAX_MEASURED_ERROR: f64 = 0.015;
}
