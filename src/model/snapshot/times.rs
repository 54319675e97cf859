//! A job's timeline, and its seconds in each category as the JSON shows them.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::category::{Category, PerCategory};
use super::units::Seconds;
use crate::util::time::Time;

/// A job's seconds in each category, or `None` if its log does not show where the time went.
///
/// In JSON these are fields of the job itself: `productiveTime`, `lostWorkTime` and so on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Times(pub Option<PerCategory>);

impl Times {
    pub fn get(&self, category: Category) -> Option<f64> {
        self.0.map(|seconds| seconds[category])
    }

    pub fn total(&self) -> Option<f64> {
        self.0.map(PerCategory::total)
    }

    /// Returns the category's fraction of the total, unless the total is unknown or 0.
    pub fn share(&self, category: Category) -> Option<f64> {
        Some(self.get(category)? / self.total().filter(|total| *total > 0.0)?)
    }

    /// Returns goodput by NVIDIA's formula, which leaves rescheduling out of the total and does not
    /// count stalls or evaluation as lost.
    pub fn runtime_goodput(&self) -> Option<f64> {
        let seconds = self.0?;
        let running = seconds.total() - seconds[Category::Reschedule];
        let overheads =
            [Category::LostWork, Category::Startup, Category::Resume, Category::Checkpoint];
        let overhead: f64 = overheads.into_iter().map(|category| seconds[category]).sum();
        (running > 0.0).then(|| (1.0 - overhead / running).max(0.0))
    }

    /// Returns the seconds in each category that a timeline has between `from` and `to`.
    pub fn between(timeline: &[Segment], from: Time, to: Time) -> PerCategory {
        let mut seconds = PerCategory::ZERO;
        for segment in timeline.iter().take_while(|segment| segment.start < to) {
            seconds[segment.category] += (segment.end.min(to) - segment.start.max(from)).max(0.0);
        }
        seconds
    }

    /// Returns the seconds between `from` and `to` that went to steps, whether kept or lost.
    pub fn steps_between(timeline: &[Segment], from: Time, to: Time) -> f64 {
        let later = &timeline[timeline.partition_point(|segment| segment.end <= from)..];
        let seconds = Self::between(later, from, to);
        seconds[Category::Productive] + seconds[Category::LostWork]
    }

    pub fn from_segments<'a>(segments: impl IntoIterator<Item = &'a Segment>) -> Self {
        let mut seconds = PerCategory::ZERO;
        for segment in segments {
            seconds[segment.category] += segment.length();
        }
        Self(Some(seconds))
    }
}

impl Serialize for Times {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(
            Category::ALL.map(|category| (category.json_field(), self.get(category).map(Seconds))),
        )
    }
}

/// A category that an older version did not write is read as 0. The times are unknown only if no
/// category has a number.
impl<'de> Deserialize<'de> for Times {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// `Times` is flattened into `Job`, so it is handed every field that `Job` does not know.
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Field {
            Seconds(f64),
            Other(IgnoredAny),
        }
        let fields = BTreeMap::<String, Field>::deserialize(deserializer)?;
        let mut times: Option<PerCategory> = None;
        for category in Category::ALL {
            if let Some(Field::Seconds(seconds)) = fields.get(category.json_field()) {
                times.get_or_insert_default()[category] = *seconds;
            }
        }
        Ok(Self(times))
    }
}

/// An interval of a job's timeline that belongs to one category. A timeline is a list of segments
/// in order, each of which starts where the previous one ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    pub category: Category,
    pub start: Time,
    pub end: Time,
    /// The index of the attempt, from 0. The wait before an attempt belongs to that attempt.
    pub attempt: usize,
    /// The number of steps done at `start` and at `end`.
    pub steps: (f64, f64),
}

impl Segment {
    pub fn length(&self) -> f64 {
        self.end - self.start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_when_a_category_is_missing_or_unknown() {
        let read = |json| serde_json::from_str::<Times>(json).unwrap();
        let times = read(r#"{"productiveTime": 90, "stallTime": 10.0, "dataLoadingTime": 5}"#);
        assert_eq!((times.total(), times.get(Category::Resume)), (Some(100.0), Some(0.0)));
        assert_eq!(read(r#"{"productiveTime": null, "dataLoadingTime": 5}"#), Times(None));
    }
}
