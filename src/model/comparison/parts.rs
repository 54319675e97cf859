//! Divides each run's wall time per unit of progress into parts that both runs show.

use serde::{Serialize, Serializer};

use super::{Pair, Run};
use crate::model::snapshot::{Category, Caveat};

/// The time in which no step runs and nothing prints a duration. A log with no timestamps lacks it.
pub(super) const OUTSIDE_TRAINING: [Category; 4] =
    [Category::Startup, Category::Reschedule, Category::Resume, Category::Shutdown];

/// A part of a run's wall time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The productive time, less the parts of it that are listed apart.
    Steps,
    DataWait,
    Slowdown,
    /// Any category but `Productive`.
    Other(Category),
}

/// The seconds for one unit of progress that each run spends on a part.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub name: Part,
    /// `None` if the run's wall time leaves the part out.
    #[serde(flatten)]
    pub spent: Pair<Option<f64>>,
    /// What the part adds to B's wall time, less what it adds to A's.
    pub seconds: f64,
}

impl Part {
    pub fn name(self) -> &'static str {
        match self {
            Self::Steps => "steps",
            Self::DataWait => "data_wait",
            Self::Slowdown => "slowdown",
            Self::Other(category) => category.name(),
        }
    }
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// The parts that a log may hide in its steps. Such a part is listed only if both runs show it.
/// Otherwise it counts as steps in both, so that the two runs' steps mean the same.
pub(super) const HIDEABLE: [Part; 4] = [
    Part::DataWait,
    Part::Slowdown,
    Part::Other(Category::Checkpoint),
    Part::Other(Category::Evaluation),
];

impl Run<'_> {
    /// Returns the run's seconds in a part other than `Steps`, or `None` if its log does not show
    /// them.
    pub(super) fn seconds_in(&self, part: Part) -> Option<f64> {
        let productive = self.times[Category::Productive];
        let has_caveat = |caveat| self.job.has_caveat(&caveat);
        match part {
            Part::Steps => None,
            Part::DataWait => Some(self.job.efficiency.data_wait_time?.0.max(0.0).min(productive)),
            Part::Slowdown => {
                let rest = productive - self.seconds_in(Part::DataWait).unwrap_or(0.0);
                Some(self.job.efficiency.slowdown_time?.0.max(0.0).min(rest))
            }
            Part::Other(category) => {
                let may_be_hidden = (HIDEABLE.contains(&part)
                    && has_caveat(Caveat::HiddenPauses(None)))
                    || (OUTSIDE_TRAINING.contains(&category)
                        && has_caveat(Caveat::ElapsedTimeOnly));
                Some(self.times[category]).filter(|seconds| *seconds > 0.0 || !may_be_hidden)
            }
        }
    }
}

/// Returns every part that either run shows, with the largest difference first.
pub(super) fn differences(runs: Pair<Run<'_>>) -> Vec<Difference> {
    let categories = Category::ALL.into_iter().filter(|category| *category != Category::Productive);
    let all = [Part::DataWait, Part::Slowdown].into_iter().chain(categories.map(Part::Other));
    let mut parts: Vec<(Part, Pair<Option<f64>>)> = all
        .map(|part| (part, runs.map(|run| Some(run.seconds_in(part)? / run.progress))))
        .filter(|(part, spent)| {
            if HIDEABLE.contains(part) {
                spent.both().is_some()
            } else {
                spent.a.or(spent.b).is_some()
            }
        })
        .collect();
    let steps = runs.map(|run| {
        let listed: f64 = parts.iter().filter_map(|(part, _)| run.seconds_in(*part)).sum();
        Some((run.times.total() - listed).max(0.0) / run.progress)
    });
    parts.insert(0, (Part::Steps, steps));

    let difference = |(name, spent): (Part, Pair<Option<f64>>)| Difference {
        name,
        spent,
        seconds: spent.b.unwrap_or(0.0) - spent.a.unwrap_or(0.0),
    };
    let mut differences = Vec::from_iter(parts.into_iter().map(difference));
    differences.sort_by(|one, other| other.seconds.abs().total_cmp(&one.seconds.abs()));
    differences
}
