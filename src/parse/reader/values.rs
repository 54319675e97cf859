//! The values that one profile has read, such as the loss: the latest reading of each, and samples
//! of their history.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::digest::{ReadingKind, Retiming, Sample, ValueReading};
use crate::parse::profile::{
    Event, GRADIENT_EXPLOSIONS, GRADIENT_NORM, LOSS, NAN_DETECTED, ValueId, is_hidden, reading_kind,
};
use crate::util::text::printable;
use crate::util::time::Time;

/// Enough points for a chart. At this many, every other sample is dropped.
const MAX_SAMPLES: usize = 256;
/// Bounds `ValueHistory::earlier` in a log of many short jobs. The oldest readings are dropped.
const MAX_EARLIER_READINGS: usize = 1024;
/// Bounds the names that `other_fields` takes from the log itself.
const MAX_OTHER_NAMES: usize = 128;
/// Pairs of a value and the counter of the steps in which that value was not finite.
const NON_FINITE_COUNTERS: [(ValueId, ValueId); 2] =
    [(LOSS, NAN_DETECTED), (GRADIENT_NORM, GRADIENT_EXPLOSIONS)];

/// For each event, call `update`. For a step line, also call `archive_if_restarted` before that,
/// and `add_step_line` after it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ValueHistory {
    /// The values that profiles name, indexed by `ValueId`.
    named: Vec<Option<ValueReading>>,
    /// The values whose names come from the log, or from a library that has been replaced.
    others: Vec<(String, ValueReading)>,
    /// For each entry of `NON_FINITE_COUNTERS`, the last step that was counted. Ranks and redraws
    /// repeat a step, and it must count once.
    counted_steps: [Option<u64>; 2],
    #[serde(deserialize_with = "Sample::deserialize_all")]
    pub samples: Vec<Sample>,
    /// See `ProfileMatch::earlier_values`.
    pub earlier: Vec<(String, ValueReading)>,
    last_step: u64,
    /// How many step lines with values there have been.
    #[serde(rename = "reports")]
    step_lines: u64,
    /// One step line in two to the power of this is sampled.
    thinning: u32,
    /// How often a value was dropped because of `MAX_OTHER_NAMES`.
    pub refused: u64,
}

impl ValueHistory {
    pub fn latest(&self, id: ValueId) -> Option<f64> {
        self.named.get(id)?.map(|reading| reading.value)
    }

    #[inline(always)]
    fn slot(&mut self, id: ValueId) -> &mut Option<ValueReading> {
        if self.named.len() <= id {
            self.named.resize(id + 1, None);
        }
        &mut self.named[id]
    }

    fn increment(&mut self, id: ValueId, by: f64, at: Time) {
        let reading =
            self.slot(id).get_or_insert(ValueReading { value: 0.0, at, is_counter: true });
        reading.value += by;
        reading.at = at;
    }

    /// Makes the event's values the latest readings, and adds to the counter that its rule names.
    pub fn update(&mut self, event: &Event, at: Time) {
        for &(id, value) in &event.values {
            *self.slot(id) = Some(ValueReading { value, at, is_counter: false });
        }
        if let Some((id, by)) = event.increment {
            self.increment(id, by, at);
        }
        for (name, value) in event.other_fields() {
            let reading = ValueReading { value, at, is_counter: false };
            let has_room = self.others.len() < MAX_OTHER_NAMES;
            match self.others.iter_mut().find(|(known, _)| known.as_bytes() == name) {
                Some((_, known)) => *known = reading,
                None if has_room => self.others.push((printable(name), reading)),
                None => self.refused += 1,
            }
        }
    }

    /// Copies the latest values to `earlier` if `step` is less than half the previous one. Such a
    /// step may belong to another job, whose values must not replace this one's.
    pub fn archive_if_restarted(&mut self, step: u64, names: &[String]) {
        if step < std::mem::replace(&mut self.last_step, step).div_ceil(2) {
            self.earlier.extend(
                self.all_latest(names).into_iter().filter(|(_, reading)| !reading.is_counter),
            );
            self.earlier.drain(..self.earlier.len().saturating_sub(MAX_EARLIER_READINGS));
        }
    }

    /// Returns whether the latest `value` of a name stands for one that is not finite. Trainer
    /// prints such a loss as 0, beside a gradient norm of NaN.
    fn is_non_finite(&self, id: ValueId, value: f64) -> bool {
        !value.is_finite()
            || (id == LOSS && value == 0.0 && self.latest(GRADIENT_NORM).is_some_and(f64::is_nan))
    }

    /// Counts a step line's values that are not finite, and samples the line if it is due.
    pub fn add_step_line(&mut self, event: &Event, at: Time, names: &[String]) {
        for (index, (watched, counter)) in NON_FINITE_COUNTERS.into_iter().enumerate() {
            match self.latest(watched) {
                Some(value)
                    if self.is_non_finite(watched, value)
                        && event.values.iter().any(|(id, _)| *id == watched) =>
                {
                    let last = std::mem::replace(&mut self.counted_steps[index], event.step);
                    self.increment(
                        counter,
                        f64::from(event.step.is_none() || last != event.step),
                        at,
                    );
                }
                Some(_) => self.increment(counter, 0.0, at),
                None => {}
            }
        }
        if self.step_lines.trailing_zeros() >= self.thinning {
            if self.samples.len() == MAX_SAMPLES {
                self.samples = self.samples.drain(..).step_by(2).collect();
                self.thinning += 1;
            }
            self.samples.push(Sample::new(
                at,
                event.step,
                &visible_values(event, names),
                self.samples.last(),
            ));
        }
        self.step_lines += 1;
    }

    pub fn shift(&mut self, by: f64) {
        let readings = self
            .named
            .iter_mut()
            .flatten()
            .chain(self.others.iter_mut().chain(&mut self.earlier).map(|(_, reading)| reading));
        readings.for_each(|reading| reading.at += by);
        self.samples.iter_mut().for_each(|sample| sample.at += by);
    }

    pub fn retime(&mut self, retiming: &Retiming) {
        let others = self.others.iter_mut().map(|(_, reading)| reading);
        let latest = self.named.iter_mut().flatten().chain(others);
        latest
            .chain(self.earlier.iter_mut().map(|(_, reading)| reading))
            .for_each(|reading| retiming.apply(&mut reading.at));
        retiming.apply_to_latest(self.samples.iter_mut().map(|sample| &mut sample.at));
    }

    /// Moves the readings from the ids of the `old` names to those of the `new`. A value that the
    /// new library does not name is kept in `others`.
    pub fn reindex(&mut self, old: &[String], new: &[String]) {
        for (name, reading) in old.iter().zip(std::mem::take(&mut self.named)) {
            match new.iter().position(|known| known == name) {
                Some(id) => *self.slot(id) = reading,
                None => self.others.extend(reading.map(|reading| (name.clone(), reading))),
            }
        }
    }

    /// The latest reading of each value that is not hidden, by name. Where `other_fields` has a
    /// figure such as `mfu` as it was printed, that wins over its conversion to the common unit.
    pub fn all_latest(&self, names: &[String]) -> BTreeMap<String, ValueReading> {
        let mut values = BTreeMap::new();
        let named = names
            .iter()
            .zip(self.named.iter().copied())
            .filter_map(|(name, reading)| Some((name.clone(), reading?)));
        for (name, reading) in
            self.others.iter().cloned().chain(named).filter(|(name, _)| !is_hidden(name))
        {
            let wins_ties = ReadingKind::from_name(&name).is_none();
            let latest = values.entry(name).or_insert(reading);
            let is_later = reading.at > latest.at || (reading.at == latest.at && wins_ties);
            if is_later && !reading.is_counter {
                *latest = reading;
            }
        }
        values
    }
}

/// The values of an event that are not hidden, with their names.
pub fn visible_values(event: &Event, names: &[String]) -> Vec<(String, f64)> {
    let is_converted = |id: ValueId| {
        reading_kind(id).is_some()
            && event.other_fields().any(|(name, _)| name == names[id].as_bytes())
    };
    let named = event
        .values
        .iter()
        .filter(|(id, _)| !is_hidden(&names[*id]) && !is_converted(*id))
        .map(|&(id, value)| (names[id].clone(), value));
    named.chain(event.other_fields().map(|(name, value)| (printable(name), value))).collect()
}
