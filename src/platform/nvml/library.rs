//! The loaded NVML library, and the state that the GPUs' threads share.

use std::path::Path;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::cache::{DeviceIdentity, GpuCache};
use super::probe::{DeviceFailure, Probe};
use crate::util::sync::lock;

/// NVML, loaded and initialised. Dropping the last reference shuts NVML down and unloads it.
///
/// The supervisor and each GPU thread hold an `Arc` of this. The threads return soon after
/// `set_halted(true)`, unless they hang in a call.
pub struct NvmlLibrary {
    pub nvml: Nvml,
    pub cache: Arc<Mutex<GpuCache>>,
    is_halted: Mutex<bool>,
    halt_changed: Condvar,
}

impl NvmlLibrary {
    pub fn load(path: Option<&Path>, cache: Arc<Mutex<GpuCache>>) -> Result<Self, NvmlError> {
        let nvml = match path {
            Some(path) => Nvml::builder().lib_path(path.as_os_str()).init(),
            None => Nvml::init(),
        }?;
        Ok(Self { nvml, cache, is_halted: Mutex::new(false), halt_changed: Condvar::new() })
    }

    /// Returns whether the library has `nvmlShutdown`. One that lacks it must never be dropped,
    /// because `nvml-wrapper` would panic.
    pub fn can_unload(&self) -> bool {
        self.nvml.lib().nvmlShutdown.is_ok()
    }

    /// Returns the handle and the UUID of the GPU at `index`, and records its identity in the
    /// cache.
    pub fn open(&self, index: u32) -> Result<(nvml_wrapper::Device<'_>, String), DeviceFailure> {
        let gpu = self.nvml.device_by_index(index)?;
        let uuid = gpu.uuid()?;
        let mut probe = Probe::default();
        let pci = probe.value_of(gpu.pci_info());
        let identity = DeviceIdentity {
            uuid: uuid.clone(),
            model: probe.value_of(gpu.name()),
            minor_number: probe.value_of(gpu.minor_number()),
            pci_address: pci
                .map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device)),
        };
        lock(&self.cache).identify(index, identity);
        Ok((gpu, uuid))
    }

    pub fn set_halted(&self, is_halted: bool) {
        *lock(&self.is_halted) = is_halted;
        self.halt_changed.notify_all();
    }

    pub fn is_halted(&self) -> bool {
        *lock(&self.is_halted)
    }

    /// Sleeps for `duration`, or until the library is halted.
    pub fn sleep_unless_halted(&self, duration: Duration) {
        drop(
            self.halt_changed
                .wait_timeout_while(lock(&self.is_halted), duration, |is_halted| !*is_halted),
        );
    }
}
