//! How JSON shows durations and instants.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::util::time::{self, Time};

/// Shown to the microsecond, which is as fine as the times behind it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Seconds(pub f64);

impl Seconds {
    pub fn rounded(self) -> f64 {
        (self.0 * 1e6).round() / 1e6 + 0.0
    }
}

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.rounded())
    }
}

/// Shown as RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timestamp(pub Time);

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&time::to_timestamp(self.0))
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let instant: jiff::Timestamp =
            String::deserialize(deserializer)?.parse().map_err(D::Error::custom)?;
        Ok(Self(instant.as_duration().as_secs_f64()))
    }
}
