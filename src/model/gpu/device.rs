//! What is known of a GPU, as `/api/v1/gpus` shows it. `None` is unsupported or unknown.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::tenancy::Tenancy;
use crate::model::snapshot::Timestamp;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Device {
    /// As in `nvidia-smi`. It can change when the driver is loaded again.
    pub index: u32,
    /// Unknown only for a GPU that has never answered.
    pub uuid: Option<String>,
    pub model: Option<String>,
    /// The `N` of `/dev/nvidiaN`.
    pub minor_number: Option<u32>,
    /// As in sysfs: `0000:1b:00.0`.
    pub pci_address: Option<String>,
    pub state: State,
    /// Why the state is `Unresponsive` or `Lost`.
    pub problem: Option<String>,
    /// All unknown unless the state is `Ok`.
    #[serde(flatten)]
    pub readings: Readings,
    #[serde(flatten)]
    pub totals: Totals,
    /// Left empty here, for whoever knows the jobs.
    #[serde(flatten)]
    pub tenancy: Tenancy,
}

impl Device {
    /// The UUID, or else a stand-in that is unique on this node.
    pub fn id(&self) -> String {
        self.uuid.clone().unwrap_or_else(|| format!("gpu{}", self.index))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Ok,
    /// A call hangs, or every call fails.
    Unresponsive,
    /// Off the bus, in need of a reset, or no longer listed.
    Lost,
    /// The agent was told to let go of the driver.
    Released,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Readings {
    pub sampled_at: Option<Timestamp>,
    /// The share of time in which any kernel ran, even one that only waits for a peer.
    pub utilization: Option<f64>,
    pub memory_used_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
    pub temperature_celsius: Option<f64>,
    pub memory_temperature_celsius: Option<f64>,
    pub power_watts: Option<f64>,
    pub power_limit_watts: Option<f64>,
    pub sm_clock_hertz: Option<f64>,
    pub max_sm_clock_hertz: Option<f64>,
    pub memory_clock_hertz: Option<f64>,
    pub throttle_reasons: Option<Vec<Throttle>>,
    pub remapped_rows: Option<RemappedRows>,
    #[serde(flatten)]
    pub activity: Activity,
    pub pcie_bytes_per_second: Option<Traffic>,
    pub nvlink_bytes_per_second: Option<Traffic>,
    /// Compute processes. Under MIG, go by those of the instances.
    pub processes: Option<Vec<Process>>,
    pub mig_enabled: Option<bool>,
    pub mig_instances: Vec<Instance>,
}

/// Means since the reading before, from 0 to 1.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Activity {
    #[serde(rename = "smActivity")]
    pub sm: Option<f64>,
    #[serde(rename = "tensorActivity")]
    pub tensor: Option<f64>,
    #[serde(rename = "memoryActivity")]
    pub memory: Option<f64>,
}

/// These never fall, and outlast a GPU's silence and the driver's reloading.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    /// Since the agent started.
    pub energy_joules: Option<f64>,
    pub pcie_bytes: Option<Traffic>,
    pub nvlink_bytes: Option<Traffic>,
    /// Both include what the driver had counted when the agent started.
    pub corrected_ecc_errors: Option<u64>,
    pub uncorrected_ecc_errors: Option<u64>,
    pub last_corrected_ecc_error: Option<Timestamp>,
    /// How many of each code. `None` if they cannot be listened for.
    pub xids: Option<BTreeMap<String, u64>>,
    /// Calls that failed though they are supported.
    pub failed_readings: u64,
    /// Values that NVML gave and that cannot be true. They are in no other field.
    #[serde(default)]
    pub impossible_readings: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub receive: f64,
    pub transmit: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RemappedRows {
    pub corrected: u64,
    pub uncorrected: u64,
    /// A remapping waits for a reset.
    pub pending: bool,
    /// No spare row was left.
    pub failed: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    pub pid: u32,
    pub memory_used_bytes: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub index: u32,
    pub uuid: String,
    pub model: Option<String>,
    /// Learnt from the first process that runs there: `nvml-wrapper` has no call for it.
    pub gpu_instance_id: Option<u32>,
    pub memory_used_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
    #[serde(flatten)]
    pub activity: Activity,
    pub processes: Option<Vec<Process>>,
    pub jobs: Vec<String>,
}

/// Why the clocks are below their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Throttle {
    Idle,
    ClockSetting,
    PowerCap,
    HardwareSlowdown,
    SyncBoost,
    SoftwareThermal,
    HardwareThermal,
    PowerBrake,
    DisplayClock,
}

impl Throttle {
    /// In the order of NVML's bits, each with its name in JSON.
    pub const ALL: [(Self, &str); 9] = [
        (Self::Idle, "idle"),
        (Self::ClockSetting, "clock_setting"),
        (Self::PowerCap, "power_cap"),
        (Self::HardwareSlowdown, "hardware_slowdown"),
        (Self::SyncBoost, "sync_boost"),
        (Self::SoftwareThermal, "software_thermal"),
        (Self::HardwareThermal, "hardware_thermal"),
        (Self::PowerBrake, "power_brake"),
        (Self::DisplayClock, "display_clock"),
    ];

    pub fn from_bits(bits: u64) -> Vec<Self> {
        let set = Self::ALL.into_iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1);
        set.map(|(_, (reason, _))| reason).collect()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Driver {
    pub state: DriverState,
    pub version: Option<String>,
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DriverState {
    #[default]
    Loading,
    Ok,
    /// No library, no driver or no GPU.
    Absent,
    /// Loading or unloading hangs.
    Unresponsive,
    /// Told to let go, and not yet able to.
    Releasing,
    /// No handle is open, and the library is unloaded.
    Released,
}
