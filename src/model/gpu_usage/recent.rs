//! The mean readings of a workload's GPUs on one node in the last minutes.
//!
//! Windows begin at multiples of their length on the wall clock. So each node has the same windows,
//! and can compare its GPUs with what another node published some minutes ago.

use serde::{Deserialize, Serialize};

use crate::model::gpu::device::Throttle;
use crate::util::time::Time;

/// A window is one minute long at the default interval.
pub const SAMPLES_PER_WINDOW: f64 = 12.0;
/// Outlasts the longest time between two reads of the exchange by one node, which is 15 minutes.
const KEPT_WINDOWS: u64 = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecentReadings {
    pub window_secs: f64,
    /// Each has at least one window.
    pub gpus: Vec<GpuWindows>,
}

/// The windows of one GPU that the workload has to itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuWindows {
    pub uuid: String,
    /// The role of the GPU's replica, and the GPU's model. GPUs of one group are each other's peers.
    pub peer_group: String,
    /// Oldest first.
    pub windows: Vec<WindowMeans>,
}

/// One GPU's means over one window. They are whole numbers, to keep the exchange's records small.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WindowMeans {
    /// The window's start divided by its length.
    pub index: u64,
    pub busy_percent: Option<u16>,
    /// The SM clock in the samples in which the GPU was busy.
    pub clock_mhz: Option<u16>,
    /// Tensor activity times the SM clock, which is proportional to the matrix work done.
    pub tensor_mhz: Option<u16>,
    pub limit_watts: Option<u16>,
    /// The share of the samples in which the power limit held the clock back.
    pub capped_percent: u16,
    /// Set if heat or the hardware held the clock back in at least half of the samples.
    pub throttle: Option<Throttle>,
}

impl RecentReadings {
    /// Adds one window of each of `gpus`, and drops the windows that are then too old.
    pub fn add(&mut self, window_secs: f64, index: u64, gpus: Vec<GpuWindows>) {
        if std::mem::replace(&mut self.window_secs, window_secs) != window_secs {
            self.gpus.clear();
        }
        // Later windows exist if the clock was set back.
        let kept = index.saturating_sub(KEPT_WINDOWS - 1)..index;
        for gpu in &mut self.gpus {
            gpu.windows.retain(|window| kept.contains(&window.index));
        }
        for new in gpus {
            let is_same = |gpu: &&mut GpuWindows| {
                (&gpu.uuid, &gpu.peer_group) == (&new.uuid, &new.peer_group)
            };
            match self.gpus.iter_mut().find(is_same) {
                Some(gpu) => gpu.windows.extend(new.windows),
                None => self.gpus.push(new),
            }
        }
        self.gpus.retain(|gpu| !gpu.windows.is_empty());
    }

    pub fn start_of(&self, index: u64) -> Time {
        index as f64 * self.window_secs
    }

    /// Returns the indexes of the oldest and the newest window.
    pub fn extent(&self) -> Option<(u64, u64)> {
        let indexes = || self.gpus.iter().flat_map(|gpu| &gpu.windows).map(|window| window.index);
        indexes().min().zip(indexes().max())
    }
}

impl GpuWindows {
    pub fn window(&self, index: u64) -> Option<&WindowMeans> {
        self.windows.iter().find(|window| window.index == index)
    }
}
