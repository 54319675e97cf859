//! What is known about one GPU, as `/api/v1/gpus` shows it.
//!
//! A reading is `None` if the GPU does not support it, the call failed or the value was impossible.
//! It is never replaced by zero.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::defect::{Defect, Remedy};
use super::tenancy::Tenancy;
use crate::model::snapshot::Timestamp;
use crate::util::enum_fallback::enum_fallback;

/// One physical GPU: its identity, latest readings, running totals and holders.
///
/// `platform::nvml` hands out copies, so a `Device` is a snapshot and needs no lock.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Device {
    /// The index that `nvidia-smi` shows. It can change when the driver is reloaded.
    pub index: u32,
    /// `None` only for a GPU that has never answered.
    pub uuid: Option<String>,
    pub model: Option<String>,
    /// The `N` of `/dev/nvidiaN`.
    pub minor_number: Option<u32>,
    /// The PCI address as sysfs writes it: `0000:1b:00.0`.
    pub pci_address: Option<String>,
    pub state: DeviceState,
    /// Why the state is `Unresponsive` or `Lost`, or else a description of the defects.
    pub problem: Option<String>,
    #[serde(default)]
    pub defects: Vec<Defect>,
    /// Empty unless the state is `Ok`.
    #[serde(flatten)]
    pub readings: Readings,
    #[serde(flatten)]
    pub totals: Totals,
    /// `platform::nvml` leaves this empty, and `collect::gpu_attribution` fills it in.
    #[serde(flatten)]
    pub tenancy: Tenancy,
}

impl Device {
    /// Returns the UUID, or for a GPU without one a name such as `gpu3` that is unique on this
    /// node.
    pub fn id(&self) -> String {
        self.uuid.clone().unwrap_or_else(|| format!("gpu{}", self.index))
    }

    /// Returns whether the GPU answers and has no defect. A GPU that is not usable may still be
    /// held.
    pub fn is_usable(&self) -> bool {
        self.state == DeviceState::Ok && self.defects.is_empty()
    }
}

/// Whether a GPU can be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum DeviceState {
    #[default]
    Ok,
    /// An NVML call hangs, or every call fails.
    Unresponsive,
    /// The GPU has fallen off the bus, needs a reset, or is no longer listed by the driver.
    Lost,
    /// The agent does not read the GPU, because the file of `--gpu-release-file` exists.
    Released,
    /// Written by a later version of goodput.
    Unknown,
}
enum_fallback!(DeviceState::Unknown);

/// The latest sample of one GPU.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Readings {
    pub sampled_at: Option<Timestamp>,
    /// The fraction of time in which any kernel ran, even one that only waits for a peer. A hung
    /// collective can therefore read as 1.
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
    /// The recovery that the driver asks for. The API shows it among the defects.
    #[serde(skip)]
    pub requested_remedy: Option<Remedy>,
    #[serde(flatten)]
    pub activity: Activity,
    pub pcie_bytes_per_second: Option<Traffic>,
    pub nvlink_bytes_per_second: Option<Traffic>,
    /// The compute processes. With MIG enabled, use the lists in `mig_instances` instead.
    pub processes: Option<Vec<GpuProcess>>,
    pub mig_enabled: Option<bool>,
    pub mig_instances: Vec<MigInstance>,
}

/// How busy the SMs, the tensor cores and the memory bus were since the previous reading, each as a
/// mean from 0 to 1. Only Hopper and later GPUs report these.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Activity {
    #[serde(rename = "smActivity")]
    pub sm: Option<f64>,
    #[serde(rename = "tensorActivity")]
    pub tensor: Option<f64>,
    #[serde(rename = "memoryActivity")]
    pub memory: Option<f64>,
}

/// A GPU's counters. They never decrease, and are kept while the GPU is unresponsive and when the
/// driver is reloaded.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    /// The energy used since the agent started.
    pub energy_joules: Option<f64>,
    pub pcie_bytes: Option<Traffic>,
    pub nvlink_bytes: Option<Traffic>,
    /// Both ECC counts include the errors that the driver had counted before the agent started.
    pub corrected_ecc_errors: Option<u64>,
    pub uncorrected_ecc_errors: Option<u64>,
    /// The corrected and the uncorrected count, as the agent first read them.
    #[serde(skip)]
    pub initial_ecc_errors: [Option<u64>; 2],
    pub last_corrected_ecc_error: Option<Timestamp>,
    /// The number of Xids, by code. `None` if the agent cannot subscribe to this GPU's Xids.
    pub xids: Option<BTreeMap<String, u64>>,
    /// The number of NVML calls that failed although the GPU supports them.
    pub failed_readings: u64,
    /// The number of values from NVML that cannot be true. They are left out of every other field.
    #[serde(default)]
    pub impossible_readings: u64,
}

/// Bytes, or bytes per second, in each direction of a link.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub receive: f64,
    pub transmit: f64,
}

/// The memory rows that the GPU has replaced by spare ones after ECC errors.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RemappedRows {
    pub corrected: u64,
    pub uncorrected: u64,
    /// A remapping is waiting for the GPU to be reset.
    pub pending: bool,
    /// A remapping failed because no spare row was left.
    pub failed: bool,
}

/// A compute process on a GPU.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GpuProcess {
    pub pid: u32,
    pub memory_used_bytes: Option<u64>,
}

/// One partition of a GPU that has MIG (Multi-Instance GPU) enabled.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MigInstance {
    pub index: u32,
    pub uuid: String,
    pub model: Option<String>,
    /// `None` until a process has run on the instance. `nvml-wrapper` exposes the id only in the
    /// list of processes.
    pub gpu_instance_id: Option<u32>,
    pub memory_used_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
    #[serde(flatten)]
    pub activity: Activity,
    pub processes: Option<Vec<GpuProcess>>,
    pub jobs: Vec<String>,
}

/// A reason why a GPU's clocks are below their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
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
    /// Written by a later version of goodput.
    Unknown,
}
enum_fallback!(Throttle::Unknown);

impl Throttle {
    /// Every reason with its name in JSON, in the order of NVML's bits.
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

    pub fn name(self) -> &'static str {
        Self::ALL.iter().find(|(reason, _)| *reason == self).map_or("unknown", |(_, name)| name)
    }

    /// Whether heat or the hardware is the reason. A power cap is no fault: healthy GPUs run at it.
    pub fn is_fault(self) -> bool {
        matches!(
            self,
            Self::HardwareSlowdown
                | Self::SoftwareThermal
                | Self::HardwareThermal
                | Self::PowerBrake
        )
    }

    pub fn from_bits(bits: u64) -> Vec<Self> {
        let set = Self::ALL.into_iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1);
        set.map(|(_, (reason, _))| reason).collect()
    }
}

/// The state of the agent's connection to NVIDIA's driver.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Driver {
    pub state: DriverState,
    pub version: Option<String>,
    pub problem: Option<String>,
    /// The kind of `problem` while the state is `Absent`, if it is one that has a specific remedy.
    #[serde(skip)]
    pub load_error: Option<DriverLoadError>,
}

/// Why NVIDIA's library could not be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriverLoadError {
    /// The library is missing or cannot be loaded.
    NoLibrary,
    /// The library and the kernel module have different versions, as after an upgrade.
    VersionMismatch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum DriverState {
    #[default]
    Loading,
    Ok,
    /// The node has no NVML library, no driver or no GPU.
    Absent,
    /// Loading or unloading NVML hangs.
    Unresponsive,
    /// The release file exists, but the agent has not been able to unload NVML yet.
    Releasing,
    /// No handle is open, and the library is unloaded.
    Released,
    /// Written by a later version of goodput.
    Unknown,
}
enum_fallback!(DriverState::Unknown);
