//! Keeps the node's recent GPU faults, and writes each one to the agent's log.

use std::collections::VecDeque;

use tracing::{info, warn};

use crate::model::gpu::fault::Fault;
use crate::model::snapshot::Timestamp;

/// Bounds the memory and the size of `/api/v1/gpus` on a node that faults without end.
const MAX_FAULTS: usize = 512;
/// Repeats of a fault within this time are recorded once. One bad kernel raises an Xid for each
/// warp, and such a burst must not push out every other fault.
const BURST_WINDOW_SECS: f64 = 1.0;

/// The newest faults of all GPUs, oldest first.
#[derive(Default)]
pub struct FaultLog(VecDeque<Fault>);

impl FaultLog {
    /// Records and logs a fault, unless it repeats a recent one. `xid` is `None` for an uncorrected
    /// ECC error. When the log is full, an old fault that an application caused is dropped first.
    pub fn add(&mut self, time: Timestamp, uuid: &str, xid: Option<u64>) {
        let is_recent = |fault: &&Fault| (time.0 - fault.time.0).abs() < BURST_WINDOW_SECS;
        let mut recent = self.0.iter().rev().take_while(is_recent);
        if recent.any(|fault| fault.uuid == uuid && fault.xid == xid) {
            return;
        }
        let fault = Fault::new(time, uuid, xid);
        if fault.by_application {
            info!("{fault}; this code is usually caused by the application, not by the GPU");
        } else {
            warn!("{fault}");
        }
        if self.0.len() == MAX_FAULTS {
            let mut older_half = self.0.iter().take(MAX_FAULTS / 2);
            let evicted = older_half.position(|fault| fault.by_application).unwrap_or(0);
            self.0.remove(evicted);
        }
        self.0.push_back(fault);
    }

    pub fn list(&self) -> Vec<Fault> {
        self.0.iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_looping_application_does_not_push_out_a_hardware_fault() {
        let mut faults = FaultLog::default();
        faults.add(Timestamp(0.0), "GPU-a", Some(79));
        for second in 1..=2000 {
            faults.add(Timestamp(second.into()), "GPU-b", Some(13));
        }
        let kept = faults.list();
        assert_eq!(
            (kept.len(), kept[0].xid, kept[MAX_FAULTS - 1].time.0),
            (MAX_FAULTS, Some(79), 2000.0)
        );
    }

    #[test]
    fn a_burst_is_one_fault_for_each_gpu_and_code() {
        let mut faults = FaultLog::default();
        for (time, uuid, xid) in
            [(0.0, "a", 13), (0.1, "a", 43), (0.2, "b", 13), (0.3, "a", 13), (1.5, "a", 13)]
        {
            faults.add(Timestamp(time), uuid, Some(xid));
        }
        let times: Vec<_> = faults.list().iter().map(|fault| fault.time.0).collect();
        assert_eq!(times, [0.0, 0.1, 0.2, 1.5]);
    }
}
