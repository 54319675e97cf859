//! The GPUs of one attempt. `timeline::gpu_count` works them out.

use serde::{Deserialize, Serialize};

use crate::model::snapshot::GpuSource;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuCount {
    /// A shared GPU counts as a fraction.
    pub gpus: f64,
    pub source: GpuSource,
    /// Empty if unknown.
    pub model: String,
    pub is_shared: bool,
    /// The job's log names more GPUs than agents have seen it hold.
    pub is_partial: bool,
}
