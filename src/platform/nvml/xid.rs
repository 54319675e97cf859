//! The thread that listens for one GPU's Xids, the error reports of NVIDIA's driver. NVML keeps no
//! history of Xids, so one that is raised while nobody listens is missed.

use std::time::Duration;

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, EventSet};

use super::cache::UNKNOWN_XID;
use super::library::NvmlLibrary;
use crate::util::sync::lock;

/// Records the Xids of the GPU at `index` until the library is halted, which is checked every
/// `max_wait`. Returns at once if the GPU cannot be subscribed to.
pub fn run(library: &NvmlLibrary, index: u32, max_wait: Duration) {
    let Ok((gpu, uuid)) = library.open(index) else { return };
    let Some(events) = subscribe(&gpu) else { return };
    lock(&library.cache).expect_xids(&uuid);
    while !library.is_halted() {
        match events.wait(max_wait.as_millis() as u32).map(|event| event.event_data) {
            Ok(Some(XidError::Value(code))) => lock(&library.cache).record_xid(&uuid, code),
            Ok(Some(XidError::Unknown)) => lock(&library.cache).record_xid(&uuid, UNKNOWN_XID),
            Ok(None) | Err(NvmlError::Timeout) => {}
            // Keep listening to a lost GPU: the Xid that explains the loss may still arrive.
            Err(_) => library.sleep_unless_halted(max_wait),
        }
    }
}

/// Subscribes to the GPU's Xids. Each GPU has a separate event set, because a failed registration
/// frees the whole set.
fn subscribe<'nvml>(gpu: &Device<'nvml>) -> Option<EventSet<'nvml>> {
    // Without `nvmlEventSetFree`, `nvml-wrapper` panics when it drops a set.
    let symbols = gpu.nvml().lib();
    if symbols.nvmlEventSetFree.is_err() || symbols.nvmlEventSetWait_v2.is_err() {
        return None;
    }
    let set = gpu.nvml().create_event_set().ok()?;
    gpu.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok()
}
