//! The latest reading of each value that one profile captured, and a thinned history of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::digest::{Reading, Sample};
use crate::parse::profile::{
    Event, GRADIENT_EXPLOSIONS, GRADIENT_NORM, LOSS, NAN_DETECTED, ValueId, is_hidden,
};
use crate::util::text::printable;
use crate::util::time::Time;

const MAX_SAMPLES: usize = 256;
const MAX_EARLIER: usize = 1024;
/// Names taken from the log itself, by `other_fields`.
const MAX_OTHER_NAMES: usize = 128;
/// A value, and the counter of the steps in which it was not finite.
const WATCHED: [(ValueId, ValueId); 2] =
    [(LOSS, NAN_DETECTED), (GRADIENT_NORM, GRADIENT_EXPLOSIONS)];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Values {
    /// By the library's value id.
    named: Vec<Option<Reading>>,
    others: Vec<(String, Reading)>,
    /// The last step that each of the watched counters counted, since ranks and redraws repeat it.
    counted_steps: [Option<u64>; 2],
    #[serde(deserialize_with = "Sample::deserialize_all")]
    pub samples: Vec<Sample>,
    pub earlier: Vec<(String, Reading)>,
    last_step: u64,
    reports: u64,
    /// One report in two to the power of this is sampled.
    thinning: u32,
    pub refused: u64,
}

impl Values {
    pub fn latest(&self, id: ValueId) -> Option<f64> {
        self.named.get(id)?.map(|reading| reading.value)
    }

    #[inline(always)]
    fn slot(&mut self, id: ValueId) -> &mut Option<Reading> {
        if self.named.len() <= id {
            self.named.resize(id + 1, None);
        }
        &mut self.named[id]
    }

    fn count(&mut self, id: ValueId, by: f64, at: Time) {
        let reading = self.slot(id).get_or_insert(Reading { value: 0.0, at, counted: true });
        (reading.value, reading.at) = (reading.value + by, at);
    }

    pub fn update(&mut self, event: &Event, at: Time) {
        for &(id, value) in &event.values {
            *self.slot(id) = Some(Reading { value, at, counted: false });
        }
        if let Some((id, by)) = event.counted {
            self.count(id, by, at);
        }
        for (name, value) in event.others() {
            let (reading, has_room) =
                (Reading { value, at, counted: false }, self.others.len() < MAX_OTHER_NAMES);
            match self.others.iter_mut().find(|(known, _)| known.as_bytes() == name) {
                Some((_, known)) => *known = reading,
                None if has_room => self.others.push((printable(name), reading)),
                None => self.refused += 1,
            }
        }
    }

    /// Before `update`: a step far below the last may be another job's, whose values must not replace this one's.
    pub fn reach(&mut self, step: u64, names: &[String]) {
        if step < std::mem::replace(&mut self.last_step, step).div_ceil(2) {
            self.earlier
                .extend(self.all_latest(names).into_iter().filter(|(_, reading)| !reading.counted));
            self.earlier.drain(..self.earlier.len().saturating_sub(MAX_EARLIER));
        }
    }

    /// Takes a step's values, after `update`.
    pub fn report(&mut self, event: &Event, at: Time, names: &[String]) {
        for (index, (watched, counter)) in WATCHED.into_iter().enumerate() {
            match self.latest(watched) {
                Some(value)
                    if !value.is_finite() && event.values.iter().any(|(id, _)| *id == watched) =>
                {
                    let last = std::mem::replace(&mut self.counted_steps[index], event.step);
                    self.count(counter, f64::from(event.step.is_none() || last != event.step), at);
                }
                Some(_) => self.count(counter, 0.0, at),
                None => {}
            }
        }
        if self.reports.trailing_zeros() >= self.thinning {
            if self.samples.len() == MAX_SAMPLES {
                self.samples = self.samples.drain(..).step_by(2).collect();
                self.thinning += 1;
            }
            self.samples.push(Sample::new(
                at,
                event.step,
                &all_of(event, names),
                self.samples.last(),
            ));
        }
        self.reports += 1;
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

    /// Moves to another library's ids. What it does not name is kept as it stands.
    pub fn rename(&mut self, old: &[String], new: &[String]) {
        for (name, reading) in old.iter().zip(std::mem::take(&mut self.named)) {
            match new.iter().position(|known| known == name) {
                Some(id) => *self.slot(id) = reading,
                None => self.others.extend(reading.map(|reading| (name.clone(), reading))),
            }
        }
    }

    pub fn all_latest(&self, names: &[String]) -> BTreeMap<String, Reading> {
        let mut values = BTreeMap::new();
        let named = names
            .iter()
            .zip(self.named.iter().copied())
            .filter_map(|(name, reading)| Some((name.clone(), reading?)));
        for (name, reading) in
            self.others.iter().cloned().chain(named).filter(|(name, _)| !is_hidden(name))
        {
            let latest = values.entry(name).or_insert(reading);
            if reading.at >= latest.at && !reading.counted {
                *latest = reading;
            }
        }
        values
    }
}

pub fn all_of(event: &Event, names: &[String]) -> Vec<(String, f64)> {
    let named = event
        .values
        .iter()
        .filter(|(id, _)| !is_hidden(&names[*id]))
        .map(|&(id, value)| (names[id].clone(), value));
    named.chain(event.others().map(|(name, value)| (printable(name), value))).collect()
}
