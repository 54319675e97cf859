//! The nine categories, and a job's seconds in them.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::units::Seconds;
use crate::util::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    Productive,
    LostWork,
    Startup,
    Reschedule,
    Resume,
    Checkpoint,
    Evaluation,
    Stall,
    Shutdown,
}

impl Category {
    pub const ALL: [Self; 9] = [
        Self::Productive,
        Self::LostWork,
        Self::Startup,
        Self::Reschedule,
        Self::Resume,
        Self::Checkpoint,
        Self::Evaluation,
        Self::Stall,
        Self::Shutdown,
    ];

    pub fn name(self) -> &'static str {
        self.names().0
    }

    /// In metrics, and in JSON.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Productive => ("productive", "productiveTime"),
            Self::LostWork => ("lost_work", "lostWorkTime"),
            Self::Startup => ("startup", "startupTime"),
            Self::Reschedule => ("reschedule", "rescheduleTime"),
            Self::Resume => ("resume", "resumeTime"),
            Self::Checkpoint => ("checkpoint", "checkpointSaveTime"),
            Self::Evaluation => ("evaluation", "evaluationTime"),
            Self::Stall => ("stall", "stallTime"),
            Self::Shutdown => ("shutdown", "shutdownTime"),
        }
    }
}

/// Seconds in each category, if the log can tell.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Times(pub Option<[f64; 9]>);

impl Times {
    pub fn of<'a>(segments: impl IntoIterator<Item = &'a Segment>) -> Self {
        let mut seconds = [0.0; 9];
        segments
            .into_iter()
            .for_each(|segment| seconds[segment.category as usize] += segment.length());
        Self(Some(seconds))
    }

    pub fn get(&self, category: Category) -> Option<f64> {
        self.0.map(|seconds| seconds[category as usize])
    }

    pub fn total(&self) -> Option<f64> {
        self.0.map(|seconds| seconds.iter().sum())
    }

    pub fn share(&self, category: Category) -> Option<f64> {
        Some(self.get(category)? / self.total().filter(|total| *total > 0.0)?)
    }

    /// Those of the part of a timeline that lies between two instants.
    pub fn between(timeline: &[Segment], from: Time, to: Time) -> [f64; 9] {
        let mut seconds = [0.0; 9];
        for part in timeline.iter().take_while(|part| part.start < to) {
            seconds[part.category as usize] += (part.end.min(to) - part.start.max(from)).max(0.0);
        }
        seconds
    }
}

impl Serialize for Times {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(
            Category::ALL.map(|category| (category.names().1, self.get(category).map(Seconds))),
        )
    }
}

impl<'de> Deserialize<'de> for Times {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Field {
            Seconds(f64),
            Other(serde::de::IgnoredAny),
        }
        let fields = BTreeMap::<String, Field>::deserialize(deserializer)?;
        let seconds = Category::ALL.iter().filter_map(|each| match fields.get(each.names().1)? {
            Field::Seconds(seconds) => Some(*seconds),
            Field::Other(_) => None,
        });
        Ok(Self(seconds.collect::<Vec<_>>().try_into().ok()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    pub category: Category,
    pub start: Time,
    pub end: Time,
    /// Counted from 0. The wait for an attempt belongs to it.
    pub attempt: usize,
    /// The steps done at its start and its end.
    pub steps: (f64, f64),
}

impl Segment {
    pub fn length(&self) -> f64 {
        self.end - self.start
    }
}
