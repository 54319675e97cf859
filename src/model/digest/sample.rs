//! Samples of the values that step lines print, for charts.
//!
//! A job has hundreds of samples, which take most of its digest's memory. Consecutive samples
//! therefore share the strings of their names, and copies of a digest share all values.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

use crate::util::time::Time;

/// The values of one step line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub at: Time,
    pub step: Option<u64>,
    pub values: Arc<[(Arc<str>, f64)]>,
}

impl Sample {
    /// Makes a sample that shares each name that `previous` has at the same position.
    pub fn new(
        at: Time,
        step: Option<u64>,
        values: &[(impl AsRef<str>, f64)],
        previous: Option<&Self>,
    ) -> Self {
        let share = |index: usize, name: &str| {
            let known = previous.and_then(|previous| previous.values.get(index));
            match known {
                Some((shared, _)) if **shared == *name => Arc::clone(shared),
                _ => name.into(),
            }
        };
        let values = values.iter().enumerate();
        let values = values.map(|(index, (name, value))| (share(index, name.as_ref()), *value));
        Self { at, step, values: values.collect() }
    }

    /// Deserializes a list of samples, and makes them share their names again.
    pub fn deserialize_all<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<Self>, D::Error> {
        let mut samples = Vec::<Self>::deserialize(deserializer)?;
        for index in 1..samples.len() {
            let Self { at, step, values } = &samples[index];
            samples[index] = Self::new(*at, *step, values, Some(&samples[index - 1]));
        }
        Ok(samples)
    }
}
