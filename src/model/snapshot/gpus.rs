//! A job's GPUs, and what they cost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

use super::category::{Category, PerCategory};
use super::units::Seconds;
use crate::util::enum_fallback::enum_fallback;

/// Who says how many it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum GpuSource {
    Flag,
    Scheduler,
    /// Those that it was seen to hold here.
    Node,
    Log,
    Simulated,
    /// Written by a later version of goodput.
    Unknown,
}
enum_fallback!(GpuSource::Unknown);

/// GPU-seconds or money, in each category.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<String, f64>")]
pub struct Amounts(pub PerCategory);

impl Amounts {
    pub fn get(&self, category: Category) -> f64 {
        Seconds(self.0[category]).rounded()
    }

    pub fn total(&self) -> f64 {
        self.0.total()
    }

    /// All that did not become progress.
    pub fn lost(&self) -> f64 {
        self.total() - self.0[Category::Productive]
    }
}

impl From<BTreeMap<String, f64>> for Amounts {
    fn from(named: BTreeMap<String, f64>) -> Self {
        Self(PerCategory::from_fn(|category| named.get(category.name()).copied().unwrap_or(0.0)))
    }
}

impl Serialize for Amounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Category::ALL.map(|category| (category.name(), self.get(category))))
    }
}

/// Eight GPUs are `8`, and half of one is `0.5`.
pub fn whole_if_possible<S: Serializer>(
    gpus: &Option<f64>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match gpus.map(|gpus| Seconds(gpus).rounded()) {
        Some(gpus) if gpus.fract() == 0.0 => serializer.serialize_some(&(gpus as u64)),
        gpus => gpus.serialize(serializer),
    }
}
