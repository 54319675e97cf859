//! How durations, amounts and wall-clock times appear in JSON.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::util::time::{self, Time};

/// Rounds to six decimals, so that JSON does not show floating-point noise.
pub fn rounded(amount: f64) -> f64 {
    // Adding 0.0 turns -0.0 into 0.0.
    (amount * 1e6).round() / 1e6 + 0.0
}

pub fn rounded_hours(seconds: f64) -> f64 {
    rounded(seconds / 3600.0)
}

/// A duration. JSON shows it to the microsecond, which is the precision of the times behind it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Seconds(pub f64);

impl Seconds {
    pub fn rounded(self) -> f64 {
        rounded(self.0)
    }
}

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.rounded())
    }
}

/// A wall-clock time. JSON shows it in RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timestamp(pub Time);

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&time::to_timestamp(self.0))
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let timestamp: jiff::Timestamp =
            String::deserialize(deserializer)?.parse().map_err(D::Error::custom)?;
        Ok(Self(timestamp.as_duration().as_secs_f64()))
    }
}
