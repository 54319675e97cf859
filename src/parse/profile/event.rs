//! The values that a rule reads from a log line, and the slots in which they are kept.

use std::ops::Range;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::number;
use crate::model::digest::RankRow;
use crate::model::digest::ReadingKind;
use crate::util::enum_fallback::enum_fallback;
use crate::util::text::printable;
use crate::util::time::{self, LogTimestamp};

/// An index into `Library::value_names`. Only the ids of `known_value_names` are the same in every
/// library.
pub type ValueId = usize;

/// The values that goodput itself refers to. They come first in every library, so the constants
/// below are their ids.
const KNOWN_VALUES: [&str; 9] = [
    "loss",
    "epoch",
    "total_epochs",
    "gradient_norm",
    "nan_detected",
    "gradient_explosions",
    "gpus",
    "fold",
    "is_hyperopt",
];
pub const LOSS: ValueId = 0;
pub const EPOCH: ValueId = 1;
pub const TOTAL_EPOCHS: ValueId = 2;
pub const GRADIENT_NORM: ValueId = 3;
pub const NAN_DETECTED: ValueId = 4;
pub const GRADIENT_EXPLOSIONS: ValueId = 5;
pub const GPUS: ValueId = 6;
/// The cross-validation fold, which may be a number or a name.
pub const FOLD: ValueId = 7;
/// Whether the job is a hyperparameter search. A log may print a number, `true` or `false`.
pub const IS_HYPEROPT: ValueId = 8;

/// Returns the names that every library begins with: `KNOWN_VALUES`, and then those of readings.
pub fn known_value_names() -> Vec<String> {
    let readings = ReadingKind::NAMED.map(|(name, _)| name);
    KNOWN_VALUES.into_iter().chain(readings).map(str::to_owned).collect()
}

/// Returns the kind of reading that the value is, if its history is kept.
#[inline]
pub fn reading_kind(id: ValueId) -> Option<ReadingKind> {
    ReadingKind::NAMED.get(id.wrapping_sub(KNOWN_VALUES.len())).map(|(_, kind)| *kind)
}

/// Returns whether the value is only for use in formulas, and is left out of every output.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('_')
}

/// The most values that `other_fields` takes from one event, which bounds the event's memory.
const MAX_OTHER_FIELDS: usize = 128;
/// The limit on step numbers and other counts. Below it, an `f64` holds every integer exactly.
pub const MAX_COUNT: f64 = 1e15;
/// A step or a pause that is printed as longer than this is taken for a misread number.
const MAX_DURATION_SECS: f64 = 30.0 * time::SECS_PER_DAY;
/// About 30 years. A larger elapsed time is taken for a misread number, such as a Unix time.
const MAX_ELAPSED_SECS: f64 = 1e9;

/// The part of an `Event` in which a capture group, field or formula puts its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Step,
    /// A number that may be the step, such as one in a checkpoint's name.
    StepHint,
    TotalSteps,
    /// The seconds that one step took.
    StepTime,
    /// The seconds since training began, or since the epoch began if the rule has `per_epoch`.
    Elapsed,
    /// The seconds for which a checkpoint blocked training, or that another event took.
    Duration,
    Rank,
    /// The timestamp printed in the line.
    Time,
    Text(TextSlot),
    /// Any other number, such as the loss.
    Value(ValueId),
}

/// A slot that holds text. The variants' names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum TextSlot {
    Path,
    Node,
    Model,
    Reason,
    Phase,
    Key,
    Site,
    Outcome,
    Parameters,
    /// A `fold` that is not a plain number.
    Fold,
    OutputDir,
    GpuModel,
    /// These two have a slot only in a `collective` rule.
    Operation,
    MissingRanks,
    /// A slot that a later version of goodput stored. It is never read.
    Unknown,
}
enum_fallback!(TextSlot::Unknown);

/// The names that have a slot of their own. Any other name in a profile becomes a `Slot::Value`.
pub const RESERVED_SLOTS: [(&str, Slot); 19] = [
    ("step", Slot::Step),
    ("step_hint", Slot::StepHint),
    ("total_steps", Slot::TotalSteps),
    ("step_time", Slot::StepTime),
    ("elapsed", Slot::Elapsed),
    ("duration", Slot::Duration),
    ("rank", Slot::Rank),
    ("time", Slot::Time),
    ("path", Slot::Text(TextSlot::Path)),
    ("output_dir", Slot::Text(TextSlot::OutputDir)),
    ("node", Slot::Text(TextSlot::Node)),
    ("model", Slot::Text(TextSlot::Model)),
    ("gpu_model", Slot::Text(TextSlot::GpuModel)),
    ("reason", Slot::Text(TextSlot::Reason)),
    ("phase", Slot::Text(TextSlot::Phase)),
    ("key", Slot::Text(TextSlot::Key)),
    ("site", Slot::Text(TextSlot::Site)),
    ("outcome", Slot::Text(TextSlot::Outcome)),
    ("parameters", Slot::Text(TextSlot::Parameters)),
];

/// The names that have a slot of their own only in a `collective` rule.
pub const COLLECTIVE_SLOTS: [(&str, Slot); 2] = [
    ("operation", Slot::Text(TextSlot::Operation)),
    ("missing_ranks", Slot::Text(TextSlot::MissingRanks)),
];

impl Slot {
    pub fn is_text(self) -> bool {
        matches!(self, Self::Time | Self::Text(_))
    }
}

/// One redraw of a progress bar.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BarFrame {
    pub count: u64,
    pub total: Option<u64>,
    /// The whole seconds since the bar appeared, as the bar prints them.
    pub elapsed: f64,
    /// The same time, computed from the count and the rate. It is set only if the rate is the mean
    /// since the bar appeared and is printed with enough digits.
    #[serde(rename = "fine")]
    pub precise_elapsed: Option<f64>,
}

impl BarFrame {
    /// The width of the interval around `precise_elapsed` in which the true time lies.
    pub const PRECISE_RESOLUTION_SECS: f64 = 0.2;

    /// Returns the uncertainty of the elapsed time, in seconds.
    pub fn resolution(&self) -> f64 {
        if self.precise_elapsed.is_some() { Self::PRECISE_RESOLUTION_SECS } else { 1.0 }
    }

    /// Returns a lower bound on the seconds since the bar appeared. The true time is at most
    /// `resolution` later.
    pub fn min_elapsed(&self) -> f64 {
        self.precise_elapsed.map_or(self.elapsed, |seconds| {
            (seconds - Self::PRECISE_RESOLUTION_SECS / 2.0).max(self.elapsed)
        })
    }
}

/// The values that one rule read from one line, or from several lines if the rule has `continues`.
///
/// `Rule::read` clears and fills the event, and `Rule::derive` adds the results of formulas. The
/// reader reuses it for every line, so reading allocates nothing once the buffers have grown. An
/// unfinished event of several lines is stored with the reader, so the fields' names are stored.
///
/// `Slot` describes the numeric fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    pub step: Option<u64>,
    pub step_hint: Option<u64>,
    pub total_steps: Option<u64>,
    pub step_time: Option<f64>,
    pub elapsed: Option<f64>,
    pub duration: Option<f64>,
    pub rank: Option<u32>,
    #[serde(rename = "stamp")]
    pub timestamp: Option<LogTimestamp>,
    pub bar: Option<BarFrame>,
    /// The rule's counter, and the amount by which this event increases it.
    #[serde(rename = "counted")]
    pub increment: Option<(ValueId, f64)>,
    /// If an id occurs twice, the later entry counts.
    pub values: Vec<(ValueId, f64)>,
    /// What the rule's `each` has matched.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rows: Vec<RankRow>,
    /// The ranges index `bytes`. If a slot occurs twice, the later entry counts.
    texts: Vec<(TextSlot, Range<usize>)>,
    /// The values that `other_fields` found, each with the range of its name in `bytes`.
    others: Vec<(Range<usize>, f64)>,
    bytes: Vec<u8>,
}

impl Event {
    pub fn clear(&mut self) {
        self.step = None;
        self.total_steps = None;
        self.step_time = None;
        self.duration = None;
        self.step_hint = None;
        self.elapsed = None;
        self.rank = None;
        self.timestamp = None;
        self.bar = None;
        self.increment = None;
        self.texts.clear();
        self.rows.clear();
        self.values.clear();
        self.others.clear();
        self.bytes.clear();
    }

    #[inline(always)]
    pub fn set_number(&mut self, slot: Slot, number: f64) {
        match slot {
            Slot::Value(id) => self.values.push((id, number)),
            _ => self.set_reserved(slot, number),
        }
    }

    /// Sets a number that the line may already have given. A step keeps its first reading of each
    /// kind, so the line's own reading must not stay in `values`.
    pub fn replace_number(&mut self, slot: Slot, number: f64) {
        if let Slot::Value(id) = slot
            && reading_kind(id).is_some()
        {
            self.values.retain(|(earlier, _)| *earlier != id);
        }
        self.set_number(slot, number);
    }

    /// Sets one of the numeric fields. An impossible number, such as a negative duration, makes the
    /// field unknown.
    fn set_reserved(&mut self, slot: Slot, number: f64) {
        let count = || (0.0..MAX_COUNT).contains(&number).then_some((number + 0.5) as i64 as u64);
        let seconds = || (0.0..MAX_DURATION_SECS).contains(&number).then_some(number);
        match slot {
            Slot::Step => self.step = count(),
            Slot::StepHint => self.step_hint = count(),
            Slot::Elapsed => {
                self.elapsed = (0.0..MAX_ELAPSED_SECS).contains(&number).then_some(number)
            }
            Slot::TotalSteps => self.total_steps = count().filter(|&total| total > 0),
            Slot::StepTime => self.step_time = seconds(),
            Slot::Duration => self.duration = seconds(),
            Slot::Rank => self.rank = count().and_then(|rank| rank.try_into().ok()),
            Slot::Value(_) | Slot::Time | Slot::Text(_) => {}
        }
    }

    /// Parses `text` as the slot requires, and keeps the result. A number is multiplied by `scale`.
    pub fn set(&mut self, slot: Slot, text: &[u8], scale: f64) {
        if slot == Slot::Time {
            self.timestamp = (time::parse(text).map(|(timestamp, _)| timestamp))
                .or_else(|| time::from_unix(number::number(text)?.0))
                .or(self.timestamp);
        } else if let Slot::Text(name) = slot {
            let text = self.store_text(text);
            self.texts.push((name, text));
        } else {
            let text = text.trim_ascii();
            let number = number::number(text);
            if let Some((number, _)) = number {
                self.set_number(slot, number * scale);
            }
            if number.is_none_or(|(_, length)| text[length..].iter().any(u8::is_ascii_alphanumeric))
            {
                self.set_word(slot, text);
            }
        }
    }

    /// Handles the two values that a log may print as a word: `fold` and `is_hyperopt`.
    fn set_word(&mut self, slot: Slot, word: &[u8]) {
        match (slot, word) {
            (Slot::Value(FOLD), b"null" | b"None") => {}
            (Slot::Value(FOLD), _) => self.set(Slot::Text(TextSlot::Fold), word, 1.0),
            (Slot::Value(IS_HYPEROPT), b"true" | b"True") => self.set_number(slot, 1.0),
            (Slot::Value(IS_HYPEROPT), b"false" | b"False") => self.set_number(slot, 0.0),
            _ => {}
        }
    }

    /// Converts the value ids after a change of profiles, from indexes into `old` to indexes into
    /// `new`. Values that `new` does not name are dropped.
    pub fn remap_value_ids(&mut self, old: &[String], new: &[String]) {
        let remap = |(id, value): (ValueId, f64)| {
            Some((new.iter().position(|name| Some(name) == old.get(id))?, value))
        };
        self.values = self.values.drain(..).filter_map(remap).collect();
        self.increment = self.increment.and_then(remap);
    }

    /// Adds a value that `other_fields` found, unless the event already has `MAX_OTHER_FIELDS`.
    pub fn add_other(&mut self, name: &[u8], value: f64) {
        if self.others.len() < MAX_OTHER_FIELDS {
            let name = self.store_text(name);
            self.others.push((name, value));
        }
    }

    /// Copies `text` into `bytes`, and returns its range there.
    fn store_text(&mut self, text: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(text);
        self.bytes.len() - text.len()..self.bytes.len()
    }

    /// Returns the number in `slot`. A progress bar's clock stands in for a missing `elapsed`.
    pub fn number(&self, slot: Slot) -> Option<f64> {
        match slot {
            Slot::Step => self.step.map(|step| step as f64),
            Slot::StepHint => self.step_hint.map(|step| step as f64),
            Slot::Elapsed => self.elapsed.or(self.bar.map(|frame| frame.elapsed)),
            Slot::TotalSteps => self.total_steps.map(|total| total as f64),
            Slot::StepTime => self.step_time,
            Slot::Duration => self.duration,
            Slot::Rank => self.rank.map(f64::from),
            Slot::Value(id) => {
                self.values.iter().rfind(|(candidate, _)| *candidate == id).map(|&(_, value)| value)
            }
            Slot::Time | Slot::Text(_) => None,
        }
    }

    /// Returns whether the line gave `fold` as a number, through the rule or through
    /// `other_fields`.
    pub fn has_numbered_fold(&self) -> bool {
        self.number(Slot::Value(FOLD)).is_some()
            || self.other_fields().any(|(name, _)| name == b"fold")
    }

    /// Returns the text in a slot, unless it is missing or empty.
    pub fn text(&self, name: TextSlot) -> Option<&[u8]> {
        let (_, range) = self.texts.iter().rfind(|(candidate, _)| *candidate == name)?;
        Some(&self.bytes[range.clone()]).filter(|text| !text.is_empty())
    }

    /// Returns every value as text, by name. `goodput profile test` prints these, and an example's
    /// `gives` is compared with them.
    pub fn readings(&self, names: &[String]) -> IndexMap<String, String> {
        let format_slot = |slot| match slot {
            Slot::Time => self.timestamp.map(|stamp| time::to_timestamp(stamp.time).to_string()),
            Slot::Text(name) => self.text(name).map(printable),
            _ => self.number(slot).map(|number| number.to_string()),
        };
        let reserved = RESERVED_SLOTS
            .iter()
            .chain(&COLLECTIVE_SLOTS)
            .filter_map(|&(name, slot)| Some((name.to_owned(), format_slot(slot)?)));
        let named = self
            .values
            .iter()
            .chain(&self.increment)
            .map(|&(id, value)| (names[id].clone(), value.to_string()));
        let mut readings: IndexMap<_, _> = reserved.chain(named).collect();
        readings.extend(self.text(TextSlot::Fold).map(|fold| ("fold".to_owned(), printable(fold))));
        if !self.rows.is_empty() {
            let rows = self.rows.iter().map(|RankRow { rank, node, value }| match node {
                Some(node) => format!("{rank}@{node}={value}"),
                None => format!("{rank}={value}"),
            });
            readings
                .insert("rows".to_owned(), printable(Vec::from_iter(rows).join(" ").as_bytes()));
        }
        for (name, value) in self.other_fields() {
            readings.entry(printable(name)).or_insert(value.to_string());
        }
        readings
    }

    /// Returns the values that `other_fields` found, under the names that the line gives them.
    pub fn other_fields(&self) -> impl Iterator<Item = (&[u8], f64)> {
        self.others.iter().map(|(name, value)| (&self.bytes[name.clone()], *value))
    }
}
