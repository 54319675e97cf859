//! The values of one step. A job has hundreds, which are most of its digest's memory, so they
//! share their names, and the copies of a digest share them all.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

use crate::util::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub at: Time,
    pub step: Option<u64>,
    pub values: Arc<[(Arc<str>, f64)]>,
}

impl Sample {
    pub fn new(
        at: Time,
        step: Option<u64>,
        values: &[(impl AsRef<str>, f64)],
        before: Option<&Self>,
    ) -> Self {
        let share = |index: usize, name: &str| {
            let known = before.and_then(|before| before.values.get(index));
            known.filter(|own| *own.0 == *name).map_or_else(|| name.into(), |own| own.0.clone())
        };
        let values = values.iter().enumerate();
        let values = values.map(|(index, (name, value))| (share(index, name.as_ref()), *value));
        Self { at, step, values: values.collect() }
    }

    pub fn deserialize_all<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Self>, D::Error> {
        let mut all = Vec::<Self>::deserialize(from)?;
        for index in 1..all.len() {
            let Self { at, step, values } = &all[index];
            all[index] = Self::new(*at, *step, values, Some(&all[index - 1]));
        }
        Ok(all)
    }
}
