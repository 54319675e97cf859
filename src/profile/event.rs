//! What a rule read from a line.

use std::ops::Range;

use super::fields;
use crate::time::{self, Stamp};

/// An index into the library's list of value names.
pub type ValueId = usize;

/// Values that the accounting reads. They come first in every library.
pub const KNOWN_VALUES: [&str; 3] = ["loss", "epoch", "tflops"];
pub const EPOCH: ValueId = 1;
pub const TFLOPS: ValueId = 2;

/// The most values that `other_fields` takes from one event.
const MOST_OTHERS: usize = 128;

/// Where a capture, field or formula puts its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Step,
    TotalSteps,
    StepTime,
    Duration,
    Rank,
    Time,
    Path,
    Node,
    Key,
    Value(ValueId),
}

impl Slot {
    pub fn reserved(name: &str) -> Option<Self> {
        Some(match name {
            "step" => Self::Step,
            "total_steps" => Self::TotalSteps,
            "step_time" => Self::StepTime,
            "duration" => Self::Duration,
            "rank" => Self::Rank,
            "time" => Self::Time,
            "path" => Self::Path,
            "node" => Self::Node,
            "key" => Self::Key,
            _ => return None,
        })
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Time | Self::Path | Self::Node | Self::Key)
    }
}

/// One redraw of a progress bar.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BarFrame {
    pub count: u64,
    pub total: Option<u64>,
    /// Whole seconds since the bar appeared.
    pub elapsed: f64,
}

/// Filled again for each line, so that reading allocates nothing once its buffers have grown.
#[derive(Clone, Debug, Default)]
pub struct Event {
    pub step: Option<u64>,
    pub total_steps: Option<u64>,
    pub step_time: Option<f64>,
    pub duration: Option<f64>,
    pub rank: Option<u32>,
    pub stamp: Option<Stamp>,
    pub bar: Option<BarFrame>,
    /// Of two with one id, the later counts.
    pub values: Vec<(ValueId, f64)>,
    texts: [Range<usize>; 3],
    others: Vec<(Range<usize>, f64)>,
    bytes: Vec<u8>,
}

impl Event {
    pub fn clear(&mut self) {
        (self.step, self.total_steps, self.step_time, self.duration) = (None, None, None, None);
        (self.rank, self.stamp, self.bar, self.texts) = (None, None, None, Default::default());
        self.values.clear();
        self.others.clear();
        self.bytes.clear();
    }

    /// A number that cannot be what its slot means, such as a negative duration, stays unknown.
    #[inline]
    pub fn set_number(&mut self, slot: Slot, number: f64) {
        let count = || (0.0..1e15).contains(&number).then_some((number + 0.5) as i64 as u64);
        let seconds = || (0.0..30.0 * time::DAY).contains(&number).then_some(number);
        match slot {
            Slot::Step => self.step = count(),
            Slot::TotalSteps => self.total_steps = count().filter(|&total| total > 0),
            Slot::StepTime => self.step_time = seconds(),
            Slot::Duration => self.duration = seconds(),
            Slot::Rank => self.rank = count().and_then(|rank| rank.try_into().ok()),
            Slot::Value(id) => self.values.push((id, number)),
            Slot::Time | Slot::Path | Slot::Node | Slot::Key => {}
        }
    }

    pub fn set(&mut self, slot: Slot, text: &[u8], scale: f64) {
        if slot == Slot::Time {
            self.stamp = time::parse(text)
                .map(|(stamp, _)| stamp)
                .or_else(|| time::from_unix(fields::number(text)?.0));
        } else if let Some(index) = text_index(slot) {
            self.texts[index] = self.keep(text);
        } else if let Some((number, _)) = fields::number(text.trim_ascii_start()) {
            self.set_number(slot, number * scale);
        }
    }

    pub fn add_other(&mut self, name: &[u8], value: f64) {
        if self.others.len() < MOST_OTHERS {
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
            Slot::TotalSteps => self.total_steps.map(|total| total as f64),
            Slot::StepTime => self.step_time,
            Slot::Duration => self.duration,
            Slot::Rank => self.rank.map(f64::from),
            Slot::Value(id) => {
                self.values.iter().rfind(|(known, _)| *known == id).map(|&(_, value)| value)
            }
            Slot::Time | Slot::Path | Slot::Node | Slot::Key => None,
        }
    }

    pub fn text(&self, slot: Slot) -> Option<&[u8]> {
        Some(&self.bytes[self.texts[text_index(slot)?].clone()]).filter(|text| !text.is_empty())
    }

    /// The fields that the rule did not name, as the line names them.
    pub fn others(&self) -> impl Iterator<Item = (&[u8], f64)> {
        self.others.iter().map(|(name, value)| (&self.bytes[name.clone()], *value))
    }
}

fn text_index(slot: Slot) -> Option<usize> {
    match slot {
        Slot::Path => Some(0),
        Slot::Node => Some(1),
        Slot::Key => Some(2),
        _ => None,
    }
}
