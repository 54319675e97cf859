//! What a rule read from a line.

use std::ops::Range;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::number;
use crate::util::enum_fallback::enum_fallback;
use crate::util::text::printable;
use crate::util::time::{self, Stamp};

/// An index into the library's list of value names.
pub type ValueId = usize;

/// Values that the accounting reads or keeps. They come first in every library.
pub const KNOWN_VALUES: [&str; 10] = [
    "loss",
    "epoch",
    "tflops",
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
pub const TFLOPS: ValueId = 2;
pub const TOTAL_EPOCHS: ValueId = 3;
pub const GRADIENT_NORM: ValueId = 4;
pub const NAN_DETECTED: ValueId = 5;
pub const GRADIENT_EXPLOSIONS: ValueId = 6;
pub const GPUS: ValueId = 7;
/// These two may be words: any name, and `true` or `false`.
pub const FOLD: ValueId = 8;
pub const IS_HYPEROPT: ValueId = 9;

/// Such a value is for its own profile's formulas, and is shown nowhere.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('_')
}

/// The most values that `other_fields` takes from one event.
const MAX_OTHERS: usize = 128;

/// Where a capture, field or formula puts its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Step,
    StepHint,
    TotalSteps,
    StepTime,
    Elapsed,
    Duration,
    Rank,
    Time,
    Text(Text),
    Value(ValueId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum Text {
    Path,
    Node,
    Model,
    Reason,
    Phase,
    Key,
    Site,
    Outcome,
    Parameters,
    /// A `fold` that is more than a number.
    Fold,
    /// Stored by a later version of goodput. Nothing asks for it.
    Unknown,
}
enum_fallback!(Text::Unknown);

pub const RESERVED: [(&str, Slot); 17] = [
    ("step", Slot::Step),
    ("step_hint", Slot::StepHint),
    ("total_steps", Slot::TotalSteps),
    ("step_time", Slot::StepTime),
    ("elapsed", Slot::Elapsed),
    ("duration", Slot::Duration),
    ("rank", Slot::Rank),
    ("time", Slot::Time),
    ("path", Slot::Text(Text::Path)),
    ("node", Slot::Text(Text::Node)),
    ("model", Slot::Text(Text::Model)),
    ("reason", Slot::Text(Text::Reason)),
    ("phase", Slot::Text(Text::Phase)),
    ("key", Slot::Text(Text::Key)),
    ("site", Slot::Text(Text::Site)),
    ("outcome", Slot::Text(Text::Outcome)),
    ("parameters", Slot::Text(Text::Parameters)),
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
    /// Whole seconds since the bar appeared.
    pub elapsed: f64,
    /// The same by its rate, where that is the mean since then and has the digits for it.
    pub fine: Option<f64>,
}

impl BarFrame {
    pub const FINE: f64 = 0.2;

    pub fn resolution(&self) -> f64 {
        if self.fine.is_some() { Self::FINE } else { 1.0 }
    }

    /// It was drawn between this long after the bar appeared and one resolution later.
    pub fn at_least(&self) -> f64 {
        self.fine.map_or(self.elapsed, |seconds| (seconds - Self::FINE / 2.0).max(self.elapsed))
    }
}

/// Filled again for each line, so that reading allocates nothing once its buffers have grown.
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
    pub stamp: Option<Stamp>,
    pub bar: Option<BarFrame>,
    /// A counter, and by how much the line raises it.
    pub counted: Option<(ValueId, f64)>,
    /// Of two with one id, the later counts.
    pub values: Vec<(ValueId, f64)>,
    texts: Vec<(Text, Range<usize>)>,
    others: Vec<(Range<usize>, f64)>,
    bytes: Vec<u8>,
}

impl Event {
    pub fn clear(&mut self) {
        (self.step, self.total_steps, self.step_time, self.duration) = (None, None, None, None);
        (self.step_hint, self.elapsed, self.rank, self.stamp, self.bar) = Default::default();
        self.counted = None;
        self.texts.clear();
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

    /// A number that cannot be what its slot means, such as a negative duration, stays unknown.
    fn set_reserved(&mut self, slot: Slot, number: f64) {
        let count = || (0.0..1e15).contains(&number).then_some((number + 0.5) as i64 as u64);
        let seconds = || (0.0..30.0 * time::DAY).contains(&number).then_some(number);
        match slot {
            Slot::Step => self.step = count(),
            Slot::StepHint => self.step_hint = count(),
            Slot::Elapsed => self.elapsed = (0.0..1e9).contains(&number).then_some(number),
            Slot::TotalSteps => self.total_steps = count().filter(|&total| total > 0),
            Slot::StepTime => self.step_time = seconds(),
            Slot::Duration => self.duration = seconds(),
            Slot::Rank => self.rank = count().and_then(|rank| rank.try_into().ok()),
            Slot::Value(_) | Slot::Time | Slot::Text(_) => {}
        }
    }

    pub fn set(&mut self, slot: Slot, text: &[u8], scale: f64) {
        if slot == Slot::Time {
            self.stamp = (time::parse(text).map(|(stamp, _)| stamp))
                .or_else(|| time::from_unix(number::number(text)?.0))
                .or(self.stamp);
        } else if let Slot::Text(name) = slot {
            let text = self.keep(text);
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

    fn set_word(&mut self, slot: Slot, word: &[u8]) {
        match (slot, word) {
            (Slot::Value(FOLD), b"null" | b"None") => {}
            (Slot::Value(FOLD), _) => self.set(Slot::Text(Text::Fold), word, 1.0),
            (Slot::Value(IS_HYPEROPT), b"true" | b"True") => self.set_number(slot, 1.0),
            (Slot::Value(IS_HYPEROPT), b"false" | b"False") => self.set_number(slot, 0.0),
            _ => {}
        }
    }

    /// Moves to another library's ids, and drops the values that it does not name.
    pub fn rename(&mut self, old: &[String], new: &[String]) {
        let moved = |(id, value): (ValueId, f64)| {
            Some((new.iter().position(|name| Some(name) == old.get(id))?, value))
        };
        self.values = self.values.drain(..).filter_map(moved).collect();
        self.counted = self.counted.and_then(moved);
    }

    pub fn add_other(&mut self, name: &[u8], value: f64) {
        if self.others.len() < MAX_OTHERS {
            let name = self.keep(name);
            self.others.push((name, value));
        }
    }

    fn keep(&mut self, text: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(text);
        self.bytes.len() - text.len()..self.bytes.len()
    }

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
                self.values.iter().rfind(|(known, _)| *known == id).map(|&(_, value)| value)
            }
            Slot::Time | Slot::Text(_) => None,
        }
    }

    pub fn has_numbered_fold(&self) -> bool {
        self.number(Slot::Value(FOLD)).is_some() || self.others().any(|(name, _)| name == b"fold")
    }

    pub fn text(&self, name: Text) -> Option<&[u8]> {
        let (_, range) = self.texts.iter().rfind(|(known, _)| *known == name)?;
        Some(&self.bytes[range.clone()]).filter(|text| !text.is_empty())
    }

    /// All that was read, as `profile test` and the examples name it.
    pub fn readings(&self, names: &[String]) -> IndexMap<String, String> {
        let shown = |slot| match slot {
            Slot::Time => self.stamp.map(|stamp| time::to_timestamp(stamp.time).to_string()),
            Slot::Text(name) => self.text(name).map(printable),
            _ => self.number(slot).map(|number| number.to_string()),
        };
        let reserved =
            RESERVED.iter().filter_map(|&(name, slot)| Some((name.to_owned(), shown(slot)?)));
        let named = self
            .values
            .iter()
            .chain(&self.counted)
            .map(|&(id, value)| (names[id].clone(), value.to_string()));
        let mut readings: IndexMap<_, _> = reserved.chain(named).collect();
        readings.extend(self.text(Text::Fold).map(|fold| ("fold".to_owned(), printable(fold))));
        for (name, value) in self.others() {
            readings.entry(printable(name)).or_insert(value.to_string());
        }
        readings
    }

    /// The fields that the rule did not name, as the line names them.
    pub fn others(&self) -> impl Iterator<Item = (&[u8], f64)> {
        self.others.iter().map(|(name, value)| (&self.bytes[name.clone()], *value))
    }
}
