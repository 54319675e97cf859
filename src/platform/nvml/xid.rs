//! Listens for one GPU's Xids. NVML keeps no history of them.

use std::time::Duration;

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, EventSet};

use super::cache::UNKNOWN_XID;
use super::library::Library;
use crate::util::sync::lock;

pub fn run(library: &Library, index: u32, tick: Duration) {
    let Ok((gpu, uuid)) = library.open(index) else { return };
    let Some(events) = subscribe(&gpu) else { return };
    lock(&library.board).expect_xids(&uuid);
    while !library.is_halted() {
        match events.wait(tick.as_millis() as u32).map(|event| event.event_data) {
            Ok(Some(XidError::Value(code))) => lock(&library.board).post_xid(&uuid, code),
            Ok(Some(XidError::Unknown)) => lock(&library.board).post_xid(&uuid, UNKNOWN_XID),
            Ok(None) | Err(NvmlError::Timeout) => {}
            // The Xid that says why may be yet to come, so a lost GPU is listened to as well.
            Err(_) => library.rest(tick),
        }
    }
}

/// Each GPU has a set of its own, because a failed registration frees the whole set.
fn subscribe<'nvml>(gpu: &Device<'nvml>) -> Option<EventSet<'nvml>> {
    // Without the first, `nvml-wrapper` panics when it drops a set.
    let symbols = gpu.nvml().lib();
    if symbols.nvmlEventSetFree.is_err() || symbols.nvmlEventSetWait_v2.is_err() {
        return None;
    }
    let set = gpu.nvml().create_event_set().ok()?;
    gpu.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok()
}
