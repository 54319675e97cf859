//! The loaded library, and what its threads share.

use std::path::Path;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::cache::{GpuCache, Identity};
use super::probe::{Probe, Trouble};
use crate::util::sync::lock;

pub struct Library {
    pub nvml: Nvml,
    pub board: Arc<Mutex<GpuCache>>,
    is_halted: Mutex<bool>,
    halting: Condvar,
}

impl Library {
    pub fn load(path: Option<&Path>, board: Arc<Mutex<GpuCache>>) -> Result<Self, NvmlError> {
        let nvml = match path {
            Some(path) => Nvml::builder().lib_path(path.as_os_str()).init(),
            None => Nvml::init(),
        }?;
        Ok(Self { nvml, board, is_halted: Mutex::new(false), halting: Condvar::new() })
    }

    /// If not, it must never be dropped: `nvml-wrapper` would panic.
    pub fn can_unload(&self) -> bool {
        self.nvml.lib().nvmlShutdown.is_ok()
    }

    /// Finds the GPU at an index, tells the board who it is, and gives its handle and UUID.
    pub fn open(&self, index: u32) -> Result<(nvml_wrapper::Device<'_>, String), Trouble> {
        let gpu = self.nvml.device_by_index(index)?;
        let (uuid, mut probe) = (gpu.uuid()?, Probe::default());
        let pci = probe.take(gpu.pci_info());
        let identity = Identity {
            uuid: uuid.clone(),
            model: probe.take(gpu.name()),
            minor_number: probe.take(gpu.minor_number()),
            pci_address: pci
                .map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device)),
        };
        lock(&self.board).identify(index, identity);
        Ok((gpu, uuid))
    }

    pub fn set_halted(&self, is_halted: bool) {
        *lock(&self.is_halted) = is_halted;
        self.halting.notify_all();
    }

    pub fn is_halted(&self) -> bool {
        *lock(&self.is_halted)
    }

    /// Sleeps, unless or until the threads are told to end.
    pub fn rest(&self, time: Duration) {
        drop(self.halting.wait_timeout_while(lock(&self.is_halted), time, |halt| !*halt));
    }
}
