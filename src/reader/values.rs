//! The latest reading of each captured value, and a thinned history of them.

use std::collections::BTreeMap;

use crate::digest::{Reading, Sample};
use crate::profile::{Event, Slot};
use crate::time::Time;

const MOST_SAMPLES: usize = 256;
/// Names taken from the log itself, by `other_fields`.
const MOST_OTHER_NAMES: usize = 128;

#[derive(Clone, Default)]
pub struct Values {
    /// By the library's value id.
    named: Vec<Option<Reading>>,
    others: Vec<(String, Reading)>,
    pub samples: Vec<Sample>,
    reports: u64,
    /// One report in two to the power of this is sampled.
    thinning: u32,
}

impl Values {
    pub fn latest(&self, slot: Slot) -> Option<f64> {
        let Slot::Value(id) = slot else { return None };
        self.named.get(id)?.map(|reading| reading.value)
    }

    pub fn update(&mut self, event: &Event, at: Time) {
        for &(id, value) in &event.values {
            if self.named.len() <= id {
                self.named.resize(id + 1, None);
            }
            self.named[id] = Some(Reading { value, at });
        }
        for (name, value) in event.others() {
            let has_room = self.others.len() < MOST_OTHER_NAMES;
            match self.others.iter_mut().find(|(known, _)| known.as_bytes() == name) {
                Some((_, reading)) => *reading = Reading { value, at },
                None if has_room => {
                    self.others.push((crate::text::printable(name), Reading { value, at }))
                }
                None => {}
            }
        }
    }

    pub fn sample(&mut self, event: &Event, at: Time, names: &[String]) {
        if self.reports.trailing_zeros() >= self.thinning {
            if self.samples.len() == MOST_SAMPLES {
                self.samples = self.samples.drain(..).step_by(2).collect();
                self.thinning += 1;
            }
            self.samples.push(Sample { at, step: event.step, values: all_of(event, names) });
        }
        self.reports += 1;
    }

    pub fn shift(&mut self, by: f64) {
        let readings = self
            .named
            .iter_mut()
            .flatten()
            .chain(self.others.iter_mut().map(|(_, reading)| reading));
        readings.for_each(|reading| reading.at += by);
        self.samples.iter_mut().for_each(|sample| sample.at += by);
    }

    pub fn all_latest(&self, names: &[String]) -> BTreeMap<String, Reading> {
        let mut values = BTreeMap::new();
        let named = names
            .iter()
            .zip(self.named.iter().copied())
            .filter_map(|(name, reading)| Some((name.clone(), reading?)));
        for (name, reading) in self.others.iter().cloned().chain(named) {
            let latest = values.entry(name).or_insert(reading);
            if reading.at >= latest.at {
                *latest = reading;
            }
        }
        values
    }
}

pub fn all_of(event: &Event, names: &[String]) -> Vec<(String, f64)> {
    let named = event.values.iter().map(|&(id, value)| (names[id].clone(), value));
    named.chain(event.others().map(|(name, value)| (crate::text::printable(name), value))).collect()
}
