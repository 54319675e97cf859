//! Decides what an NVML error means: an unsupported reading, a failed reading, or a failed GPU.

use nvml_wrapper::error::NvmlError;
use tracing::debug;

use super::plausibility::RangeCheck;
use crate::model::gpu::device::DeviceState;

/// Collects the outcomes of the NVML calls in one pass over a GPU. Pass each call's result through
/// `value_of`, and call `outcome` at the end.
#[derive(Default)]
pub struct Probe {
    /// The number of calls that failed although they are supported.
    pub failures: u64,
    pub check: RangeCheck,
    has_answer: bool,
    /// The first error that says that the GPU is lost, or else the latest error.
    worst: Option<DeviceFailure>,
}

impl Probe {
    /// Returns the value of a successful call, and records the error of a failed one.
    pub fn value_of<T>(&mut self, reading: Result<T, NvmlError>) -> Option<T> {
        match reading {
            Ok(value) => {
                self.has_answer = true;
                return Some(value);
            }
            Err(error) if is_unsupported(&error) => {}
            Err(error) => {
                debug!(%error, "a GPU reading failed");
                self.failures += 1;
                if self.worst.as_ref().is_none_or(|worst| worst.state != DeviceState::Lost) {
                    self.worst = Some(error.into());
                }
            }
        }
        None
    }

    /// Returns an error if the GPU is lost, or if calls failed and none succeeded. Otherwise a
    /// failed call costs only that one reading.
    pub fn outcome(self) -> Result<(), DeviceFailure> {
        let failure =
            self.worst.filter(|worst| worst.state == DeviceState::Lost || !self.has_answer);
        failure.map_or(Ok(()), Err)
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

impl From<NvmlError> for DeviceFailure {
    fn from(error: NvmlError) -> Self {
        /// `NVML_ERROR_GPU_NOT_FOUND`, which `nvml-wrapper` has no name for.
        const GPU_NOT_FOUND: u32 = 28;
        let state = match error {
            NvmlError::GpuLost
            | NvmlError::ResetRequired
            | NvmlError::UnexpectedVariant(GPU_NOT_FOUND) => DeviceState::Lost,
            _ => DeviceState::Unresponsive,
        };
        Self { state, problem: format!("NVML says: {error}") }
    }
}

/// Why a whole GPU cannot be read: the state to give it, and a message for the user.
pub struct DeviceFailure {
    pub state: DeviceState,
    pub problem: String,
}
