//! One source's events, compacted. A digest judges nothing: attempts, stalls and causes are the
//! ledger's, which sees all of a job's digests.

mod check;
mod exit;
mod phases;
mod sample;
mod splice;
mod steps;
mod trim;
mod weight;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::event::{Confirmed, ProfileFlags, Reason, Role};
use crate::util::time::Time;
pub use exit::Exit;
pub use phases::{PhaseSpan, PhaseTotals, Phases, TRIAL, TrialResult};
pub use sample::Sample;
pub use steps::{Bar, Cycle, Lane, StepPoint, StepSeries};
pub use weight::newest_beyond;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Digest {
    /// Bytes read. Of two digests of one source, the one that got further holds the other.
    pub position: u64,
    pub basis: TimeBasis,
    /// The times of the first and the last line, matched or not.
    pub span: Option<(Time, Time)>,
    /// The profiles that gave events. Marks and runs point into this list.
    pub voices: Vec<ProfileMatch>,
    pub runs: Vec<StepSeries>,
    pub marks: Vec<LifecycleEvent>,
    /// Gaps between lines shortly before something started anew.
    pub silences: Vec<(Time, Time)>,
    pub gaps: Vec<Gap>,
    /// When the job said how many GPUs it has.
    pub sizes: Vec<(Time, u32)>,
    pub lines_cut: u64,
    /// The time of its first line, once a base has taken that over.
    pub began: Option<Time>,
    /// Its process is known to have exited with success.
    pub exited_cleanly: bool,
    pub exit_code: Option<i32>,
    /// Whoever ran it will not start it again.
    pub is_over: bool,
    /// Set if whatever the source holds after its last line here will not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abandoned: Option<Abandoned>,
    /// It reached the memory limit with events that could not be compacted, and lost the oldest.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_dropped_events: bool,
}

/// Why a source that may still be written is no longer read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Abandoned {
    ParserPanic,
    /// The agent was restarted without the option that made it follow the source.
    InputOff,
}

impl Abandoned {
    /// A sentence for a job's caveats and alerts.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::ParserPanic => {
                "The parser failed on a line of this job's log, and the rest of that log is not read."
            }
            Self::InputOff => {
                "The agent was restarted without the input that followed this job's log."
            }
        }
    }
}

/// A time in which the job may have done anything.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub from: Time,
    pub to: Time,
    pub loss: Loss,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// At least this many were gone before they were read. With 0, nothing says how many.
    Bytes(u64),
    /// Lines that are timed by their reading were read late.
    Times,
    /// Output came faster than it could be read.
    Skipped,
}

impl Loss {
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Bytes(one), Self::Bytes(other)) => Self::Bytes(one.saturating_add(other)),
            (loss @ Self::Bytes(_), _) | (_, loss) => loss,
        }
    }
}

/// What a source's times rest on, weakest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeBasis {
    /// Nothing: times only keep events in order.
    #[default]
    None,
    /// Printed step times or a bar's elapsed time.
    Elapsed,
    /// When the agent read each line.
    Reading,
    /// Stamps that the job printed.
    Framework,
    /// The container runtime's stamps.
    Runtime,
}

/// What one profile read, apart from its runs and marks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProfileMatch {
    pub traits: Arc<ProfileFlags>,
    /// It matched a line that only its framework prints.
    pub identified: bool,
    /// Where a line other than a step report gave it.
    pub total_steps: Option<u64>,
    pub model: Option<String>,
    /// Where the latest `fold` was more than a number.
    pub fold: Option<String>,
    pub values: BTreeMap<String, Reading>,
    /// The values as they stood each time that training began again from its start.
    pub earlier_values: Vec<(String, Reading)>,
    /// Evenly thinned, for curves.
    #[serde(deserialize_with = "Sample::deserialize_all")]
    pub samples: Vec<Sample>,
    pub phases: Phases,
}

/// A rare event, kept whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LifecycleEvent {
    pub what: EventKind,
    pub voice: usize,
    /// Tells one wording of an event from another.
    pub rule: usize,
    pub at: Time,
    /// The last of the lines that repeated it.
    pub until: Time,
    /// Otherwise its line had no time, and `at` is that of an earlier one.
    pub timed: bool,
    pub step: Option<u64>,
    /// A number that may be its step, or may count something else.
    pub step_hint: Option<u64>,
    /// The last step of each lane before it, on the same stream.
    pub after: Vec<(Lane, u64)>,
    /// The lanes that reported a step in the same instant after it.
    pub just_before: Vec<Lane>,
    pub confirmed: Confirmed,
    pub duration: Option<f64>,
    pub path: Option<String>,
    /// An evaluation's results, or at an end marker the latest of all values.
    pub values: Vec<(String, f64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Start,
    TrainStart,
    SaveStart,
    SaveProgress,
    SaveReturned,
    SaveDone,
    Restore,
    EvalStart,
    EvalDone,
    End,
    Failure(Failure),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Reason,
    pub role: Role,
    pub rank: Option<u32>,
    pub node: Option<String>,
    pub evidence: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub value: f64,
    pub at: Time,
    /// It is a tally of lines, which starts again in each source.
    pub counted: bool,
}

impl LifecycleEvent {
    /// Whether a process prints it as it starts.
    pub fn begins(&self) -> bool {
        matches!(self.what, EventKind::Start | EventKind::TrainStart | EventKind::Restore)
    }

    /// Processes print many a traceback and go on. Other failures they do not survive.
    pub fn is_fatal(&self) -> bool {
        self.failure().is_some_and(|failure| failure.reason != Reason::Exception)
    }

    /// The furthest step that its source had reported before it.
    pub fn after_step(&self) -> Option<u64> {
        self.after.iter().map(|(_, step)| *step).max()
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.what {
            EventKind::Failure(failure) => Some(failure),
            _ => None,
        }
    }
}

impl Digest {
    /// Whether some framework is known to have written this source.
    pub fn is_training(&self) -> bool {
        self.voices.iter().any(|voice| voice.identified)
    }

    pub fn is_dated(&self) -> bool {
        self.basis >= TimeBasis::Reading
    }

    /// The time of its first line, even if compaction has taken that line.
    pub fn first_line(&self) -> Option<Time> {
        self.began.or(self.span.map(|(first, _)| first))
    }

    pub fn last_report(&self) -> Option<Time> {
        self.reported_by(f64::MAX)
    }

    /// When the last step report came that is no later than `at`.
    pub fn reported_by(&self, at: Time) -> Option<Time> {
        let runs = self.runs.iter().filter(|run| self.voices[run.voice].identified);
        runs.filter_map(|run| run.reported_by(at)).reduce(f64::max)
    }

    pub fn add_size(&mut self, at: Time, gpus: u32) {
        /// Ranks, and the groups that they form, say it within this long of each other.
        const TOGETHER: f64 = 20.0;
        const MOST: usize = 512;
        match self.sizes.last().filter(|(since, _)| at - since < TOGETHER) {
            Some((_, known)) if *known >= gpus => {}
            _ => self.sizes.push((at, gpus)),
        }
        self.sizes.drain(..self.sizes.len().saturating_sub(MOST));
    }

    pub fn cover(&mut self, at: Time) {
        self.span = Some(self.span.map_or((at, at), |(first, last)| (first.min(at), last.max(at))));
    }

    /// Moves everything in time, when a better clock turns up.
    pub fn shift(&mut self, by: f64) {
        let pairs =
            (self.span.iter_mut().chain(&mut self.silences)).flat_map(|(from, to)| [from, to]);
        let marks = self.marks.iter_mut().flat_map(|mark| [&mut mark.at, &mut mark.until]);
        let gaps = self.gaps.iter_mut().flat_map(|gap| [&mut gap.from, &mut gap.to]);
        let sizes = self.sizes.iter_mut().map(|(at, _)| at);
        pairs
            .chain(marks)
            .chain(gaps)
            .chain(sizes)
            .chain(&mut self.began)
            .for_each(|time| *time += by);
        self.runs.iter_mut().for_each(|run| run.shift(by));
        for voice in &mut self.voices {
            voice.values.values_mut().for_each(|reading| reading.at += by);
            voice.earlier_values.iter_mut().for_each(|(_, reading)| reading.at += by);
            voice.samples.iter_mut().for_each(|sample| sample.at += by);
            voice.phases.shift(by);
        }
    }
}
