use serde::{Deserialize, Serialize};

use crate::model::snapshot::GpuSource;

/// What an attempt ran on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuCount {
    pub gpus: f64,
    pub source: GpuSource,
    /// Empty if unknown.
    pub model: String,
    pub is_shared: bool,
    /// Its log names more GPUs than the node has seen it hold.
    pub is_partial: bool,
}
