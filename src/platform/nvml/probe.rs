//! What NVML's errors mean for a reading, and for the GPU.

use nvml_wrapper::error::NvmlError;
use tracing::debug;

use super::plausibility::RangeCheck;
use crate::model::gpu::device::State;

/// The outcomes of one pass over a GPU.
#[derive(Default)]
pub struct Probe {
    pub failures: u64,
    pub check: RangeCheck,
    has_answer: bool,
    worst: Option<Trouble>,
}

impl Probe {
    pub fn take<T>(&mut self, reading: Result<T, NvmlError>) -> Option<T> {
        match reading {
            Ok(value) => {
                self.has_answer = true;
                return Some(value);
            }
            Err(error) if is_unsupported(&error) => {}
            Err(error) => {
                debug!(%error, "a GPU reading failed");
                self.failures += 1;
                if self.worst.as_ref().is_none_or(|worst| worst.state != State::Lost) {
                    self.worst = Some(error.into());
                }
            }
        }
        None
    }

    /// Readings fail singly, unless the GPU is lost or none succeeded.
    pub fn verdict(self) -> Result<(), Trouble> {
        let trouble = self.worst.filter(|worst| worst.state == State::Lost || !self.has_answer);
        trouble.map_or(Ok(()), Err)
    }
}

fn is_unsupported(error: &NvmlError) -> bool {
    matches!(
        error,
        NvmlError::NotSupported
            | NvmlError::NoPermission
            | NvmlError::NotFound
            | NvmlError::NoData
            | NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_)
    )
}

impl From<NvmlError> for Trouble {
    fn from(error: NvmlError) -> Self {
        /// `NVML_ERROR_GPU_NOT_FOUND`, which `nvml-wrapper` has no name for.
        const GPU_NOT_FOUND: u32 = 28;
        let state = match error {
            NvmlError::GpuLost
            | NvmlError::ResetRequired
            | NvmlError::UnexpectedVariant(GPU_NOT_FOUND) => State::Lost,
            _ => State::Unresponsive,
        };
        Self { state, problem: format!("NVML says: {error}") }
    }
}

pub struct Trouble {
    pub state: State,
    pub problem: String,
}
