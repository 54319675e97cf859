//! The GPU models that a log has named, from which their peak and so the job's MFU follow.

use serde::{Deserialize, Serialize};

use super::ProfileMatch;
use crate::util::time::Time;

/// Bounds the memory of a job whose ranks name different models. The oldest entries are dropped.
const MAX_GPU_MODELS: usize = 64;

/// Lines in a row that named one model. A job that stays on one model has one entry, however often
/// it restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PrintedGpuModel {
    /// The times of the first and the last of the lines.
    pub from: Time,
    pub to: Time,
    /// Log text.
    pub name: String,
}

impl ProfileMatch {
    pub fn add_gpu_model(&mut self, added: PrintedGpuModel) {
        match self.gpu_models.last_mut().filter(|last| last.name == added.name) {
            Some(last) => last.to = last.to.max(added.to),
            None => self.gpu_models.push(added),
        }
        self.gpu_models.drain(..self.gpu_models.len().saturating_sub(MAX_GPU_MODELS));
    }

    pub(super) fn gpu_model_times(&mut self) -> impl DoubleEndedIterator<Item = &mut Time> {
        self.gpu_models.iter_mut().flat_map(|model| [&mut model.from, &mut model.to])
    }
}
