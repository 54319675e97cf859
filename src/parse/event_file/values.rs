//! The latest value of each tag, and samples of their history for charts.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::tags::{TagId, Tags};
use crate::model::digest::{Sample, ValueReading};
use crate::parse::profile::{RuleKind, is_hidden};
use crate::util::time::Time;

/// Enough points for a chart. At this many, every other sample is dropped.
const MAX_SAMPLES: usize = 256;
/// Pairs of a value and the counter of the records in which that value was not finite.
const NON_FINITE_COUNTERS: [(&str, &str); 2] =
    [("loss", "nan_detected"), ("gradient_norm", "gradient_explosions")];
/// These values describe an event or the job, and are kept there.
const RESERVED_NAMES: [&str; 3] = ["duration", "step_time", "total_steps"];

/// For a record of the clock tag that begins a step, call `begin_step`. Then call `update`, as for
/// any other scalar.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ValueHistory {
    /// By `TagId`.
    latest: Vec<Option<Reading>>,
    #[serde(deserialize_with = "Sample::deserialize_all")]
    samples: Vec<Sample>,
    /// The sample of the latest step, which the step's other tags may still add to.
    open_sample: Option<OpenSample>,
    step_count: u64,
    /// One step in two to the power of this is sampled.
    thinning: u32,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
struct Reading {
    value: f64,
    at: Time,
    /// How many of the tag's values have not been finite.
    non_finite: u64,
    is_sampled: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct OpenSample {
    at: Time,
    /// The step in the digest, and as the file has it.
    step: Option<u64>,
    own_step: u64,
    values: BTreeMap<TagId, f64>,
}

impl ValueHistory {
    /// Starts a sample if one is due, with the values that no sample has had yet.
    pub fn begin_step(&mut self, step: Option<u64>, own_step: u64, at: Time, tags: &Tags) {
        self.close_sample(tags);
        if self.step_count.trailing_zeros() >= self.thinning {
            let mut values = BTreeMap::new();
            for (tag, reading) in self.latest.iter_mut().enumerate() {
                if let Some(reading) = reading.as_mut().filter(|reading| !reading.is_sampled) {
                    reading.is_sampled = true;
                    values.insert(tag, reading.value);
                }
            }
            self.open_sample = Some(OpenSample { at, step, own_step, values });
        }
        self.step_count += 1;
    }

    pub fn update(&mut self, tag: TagId, value: f64, own_step: Option<u64>, at: Time) {
        if self.latest.len() <= tag {
            self.latest.resize(tag + 1, None);
        }
        let sample = self.open_sample.as_mut().filter(|sample| Some(sample.own_step) == own_step);
        let is_sampled = sample.map(|sample| sample.values.insert(tag, value)).is_some();
        let earlier = self.latest[tag].map_or(0, |reading| reading.non_finite);
        let non_finite = earlier + u64::from(!value.is_finite());
        self.latest[tag] = Some(Reading { value, at, non_finite, is_sampled });
    }

    fn close_sample(&mut self, tags: &Tags) {
        let Some(OpenSample { at, step, values, .. }) = self.open_sample.take() else { return };
        // An evaluation's results are charted from its event.
        let values =
            values.into_iter().filter(|(tag, _)| tags.meaning(*tag).kind() != RuleKind::EvalDone);
        let values: Vec<(&Arc<str>, f64)> =
            values.filter_map(|(tag, value)| Some((reported_name(tags, tag)?, value))).collect();
        if self.samples.len() == MAX_SAMPLES {
            self.samples = self.samples.drain(..).step_by(2).collect();
            self.thinning += 1;
        }
        self.samples.push(Sample::new(at, step, &values, self.samples.last()));
    }

    /// Returns the latest value of the tag that has this name.
    pub fn latest_of(&self, name: &str, tags: &Tags) -> Option<f64> {
        self.readings()
            .find(|(tag, _)| tags.meaning(*tag).is(name))
            .map(|(_, reading)| reading.value)
    }

    /// Returns the latest reading of each reported value, with the counters.
    pub fn all_latest(&self, tags: &Tags) -> BTreeMap<String, ValueReading> {
        let mut all = BTreeMap::new();
        for (tag, Reading { value, at, non_finite, .. }) in self.readings() {
            let Some(name) = reported_name(tags, tag) else { continue };
            all.entry(name.to_string()).or_insert(ValueReading { value, at, is_counter: false });
            if let Some((_, rule)) = &tags.meaning(tag).rule
                && rule.keep_tag
            {
                let as_written = ValueReading { value: value / rule.scale, at, is_counter: false };
                all.entry(tags.text(tag).to_owned()).or_insert(as_written);
            }
            if let Some((_, counter)) =
                NON_FINITE_COUNTERS.iter().find(|(watched, _)| *watched == &**name)
            {
                let count = ValueReading { value: non_finite as f64, at, is_counter: true };
                all.insert((*counter).to_owned(), count);
            }
        }
        all
    }

    pub fn into_samples(mut self, tags: &Tags) -> Vec<Sample> {
        self.close_sample(tags);
        self.samples
    }

    /// Whether every tag that the history refers to is among the first `tag_count`.
    pub fn is_valid(&self, tag_count: usize) -> bool {
        let mut sampled = self.open_sample.iter().flat_map(|sample| sample.values.keys());
        self.latest.len() <= tag_count && sampled.all(|tag| *tag < tag_count)
    }

    fn readings(&self) -> impl Iterator<Item = (TagId, Reading)> {
        self.latest.iter().enumerate().filter_map(|(tag, reading)| Some((tag, (*reading)?)))
    }
}

/// Returns the name under which the job reports the tag's values, if it does.
pub fn reported_name(tags: &Tags, tag: TagId) -> Option<&Arc<str>> {
    let name = tags.meaning(tag).name.as_ref();
    name.filter(|name| !is_hidden(name) && !RESERVED_NAMES.contains(&&***name))
}
