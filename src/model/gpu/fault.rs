//! Xids and uncorrected ECC errors, with their times.

use std::collections::VecDeque;
use std::fmt;

use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use crate::model::snapshot::Timestamp;

const KEPT: usize = 512;
/// One bad kernel raises an Xid for each warp. A burst must not push all else out.
const BURST_SECONDS: f64 = 1.0;
/// Those that NVIDIA's device plugin does not hold against the GPU.
const APPLICATION_XIDS: [u64; 6] = [13, 31, 43, 45, 68, 109];
/// A row remapping that was recorded, and errors that were corrected, in memory and on the link to the CPU.
const NOTICE_XIDS: [u64; 3] = [63, 92, 121];

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fault {
    /// When it was noticed: at once for an Xid, at the next reading for an ECC error.
    pub time: Timestamp,
    pub uuid: String,
    /// `None` for an uncorrected ECC error.
    pub xid: Option<u64>,
    pub by_application: bool,
}

impl Fault {
    /// Through no fault of the job's own.
    pub fn can_end_a_job(&self) -> bool {
        !self.by_application && self.xid.is_none_or(|code| !NOTICE_XIDS.contains(&code))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.xid {
            Some(code) => write!(out, "Xid {code} on {}", self.uuid),
            None => write!(out, "an uncorrected ECC error on {}", self.uuid),
        }
    }
}

#[derive(Default)]
pub struct Faults(VecDeque<Fault>);

impl Faults {
    pub fn add(&mut self, time: Timestamp, uuid: &str, xid: Option<u64>) {
        let mut burst =
            self.0.iter().rev().take_while(|fault| (time.0 - fault.time.0).abs() < BURST_SECONDS);
        if burst.any(|fault| fault.uuid == uuid && fault.xid == xid) {
            return;
        }
        let by_application = xid.is_some_and(|code| APPLICATION_XIDS.contains(&code));
        let fault = Fault { time, uuid: uuid.to_owned(), xid, by_application };
        if by_application {
            info!("{fault}, of a kind that applications cause");
        } else {
            warn!("{fault}");
        }
        if self.0.len() == KEPT {
            let dispensable = self.0.iter().take(KEPT / 2).position(|fault| fault.by_application);
            self.0.remove(dispensable.unwrap_or(0));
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
        let mut faults = Faults::default();
        faults.add(Timestamp(0.0), "GPU-a", Some(79));
        for second in 1..=2000 {
            faults.add(Timestamp(second.into()), "GPU-b", Some(13));
        }
        let kept = faults.list();
        assert_eq!((kept.len(), kept[0].xid, kept[KEPT - 1].time.0), (KEPT, Some(79), 2000.0));
    }

    #[test]
    fn a_burst_is_one_fault_for_each_gpu_and_code() {
        let mut faults = Faults::default();
        for (time, uuid, xid) in
            [(0.0, "a", 13), (0.1, "a", 43), (0.2, "b", 13), (0.3, "a", 13), (1.5, "a", 13)]
        {
            faults.add(Timestamp(time), uuid, Some(xid));
        }
        let times: Vec<_> = faults.list().iter().map(|fault| fault.time.0).collect();
        assert_eq!(times, [0.0, 0.1, 0.2, 1.5]);
    }
}
