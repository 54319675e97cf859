//! Reads one GPU, until it fails or the threads are halted.

use std::collections::BTreeMap;
use std::time::Duration;

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, MemoryError, PcieUtilCounter, TemperatureSensor,
};
use nvml_wrapper::enums::device::{SampleValue, UsedGpuMemory};
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id;

use super::activity::{self, Window};
use super::library::Library;
use super::probe::Probe;
use super::totals::Counts;
use crate::model::gpu::device::{Instance, Process, Readings, RemappedRows, Throttle, Traffic};
use crate::util::sync::lock;

/// What is slow to read or rarely changes is read once in this many passes.
const SLOW_PASS: u64 = 12;
/// NVML's limit is 7.
const MAX_INSTANCES: u32 = 32;

pub fn run(library: &Library, index: u32, interval: Duration) {
    let (gpu, uuid) = match library.open(index) {
        Ok(opened) => opened,
        Err(trouble) => return lock(&library.board).post_trouble(index, &trouble),
    };
    let mut sampler = Sampler {
        has_gpm: activity::is_supported(&gpu),
        gpm_has_pcie: false,
        gpu,
        slow: Readings::default(),
        window: Window::default(),
        partitions: BTreeMap::new(),
    };
    for pass in (0..).take_while(|_| !library.is_halted()) {
        let (mut probe, mut counts) = (Probe::default(), Counts::default());
        if pass % SLOW_PASS == 0 {
            sampler.read_slow(&mut probe, &mut counts);
        }
        let readings = sampler.read(&mut probe, &mut counts);
        counts.failures = probe.failures;
        counts.impossible = probe.check.impossible;
        let verdict = probe.verdict();
        let has_failed = verdict.is_err();
        lock(&library.board).post(&uuid, &counts, verdict.map(|()| readings));
        if has_failed {
            return;
        }
        library.rest(interval);
    }
}

struct Sampler<'nvml> {
    gpu: Device<'nvml>,
    has_gpm: bool,
    gpm_has_pcie: bool,
    /// What the last slow pass found.
    slow: Readings,
    window: Window<'nvml>,
    /// By the MIG instance's UUID.
    partitions: BTreeMap<String, Partition<'nvml>>,
}

#[derive(Default)]
struct Partition<'nvml> {
    gpu_instance_id: Option<u32>,
    window: Window<'nvml>,
}

impl Sampler<'_> {
    fn read_slow(&mut self, probe: &mut Probe, counts: &mut Counts) {
        let gpu = &self.gpu;
        counts.corrected_ecc =
            probe.take(gpu.total_ecc_errors(MemoryError::Corrected, EccCounter::Volatile));
        let [heat, corrected, uncorrected, pending, failed] = self.fields(
            probe,
            [
                field_id::NVML_FI_DEV_MEMORY_TEMP,
                field_id::NVML_FI_DEV_REMAPPED_COR,
                field_id::NVML_FI_DEV_REMAPPED_UNC,
                field_id::NVML_FI_DEV_REMAPPED_PENDING,
                field_id::NVML_FI_DEV_REMAPPED_FAILURE,
            ],
        );
        let pending = probe.check.flag("remapping pending", pending);
        let failed = probe.check.flag("remapping failed", failed);
        let mig_mode = probe.take(gpu.mig_mode()).map(|mode| mode.current.into());
        let remapped_rows = || {
            let (pending, failed) = (pending?, failed?);
            Some(RemappedRows { corrected: corrected?, uncorrected: uncorrected?, pending, failed })
        };
        self.slow = Readings {
            // Memory with no sensor reads 0.
            memory_temperature_celsius: heat.filter(|heat| *heat > 0).map(|heat| heat as f64),
            remapped_rows: remapped_rows(),
            power_limit_watts: probe.take(gpu.enforced_power_limit()).map(watts),
            max_sm_clock_hertz: probe.take(gpu.max_clock_info(Clock::SM)).map(hertz),
            memory_clock_hertz: probe.take(gpu.clock_info(Clock::Memory)).map(hertz),
            mig_enabled: probe.check.flag("MIG mode", mig_mode),
            pcie_bytes_per_second: if self.gpm_has_pcie { None } else { self.glimpse_pcie(probe) },
            ..Readings::default()
        };
        probe.check.readings(&mut self.slow);
    }

    fn read(&mut self, probe: &mut Probe, counts: &mut Counts) -> Readings {
        let mig_instances =
            if self.slow.mig_enabled == Some(true) { self.instances(probe) } else { Vec::new() };
        let gpu = &self.gpu;
        counts.millijoules = probe.take(gpu.total_energy_consumption());
        counts.uncorrected_ecc =
            probe.take(gpu.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile));
        let means = self.has_gpm.then(|| self.window.advance(gpu, None, probe));
        let means = means.flatten().unwrap_or_default();
        self.gpm_has_pcie = means.pcie.is_some();
        let memory = probe.take(gpu.memory_info());
        let mut readings = Readings {
            utilization: probe
                .take(gpu.utilization_rates())
                .map(|rate| f64::from(rate.gpu) / 100.0),
            memory_used_bytes: memory.as_ref().map(|memory| memory.used),
            memory_total_bytes: memory.as_ref().map(|memory| memory.total),
            temperature_celsius: probe.take(gpu.temperature(TemperatureSensor::Gpu)).map(f64::from),
            power_watts: probe.take(gpu.power_usage()).map(watts),
            sm_clock_hertz: probe.take(gpu.clock_info(Clock::SM)).map(hertz),
            throttle_reasons: probe
                .take(gpu.current_throttle_reasons())
                .map(|reasons| Throttle::from_bits(reasons.bits())),
            activity: means.activity,
            pcie_bytes_per_second: means.pcie.or(self.slow.pcie_bytes_per_second),
            nvlink_bytes_per_second: means.nvlink,
            processes: probe.take(gpu.running_compute_processes()).as_deref().map(processes),
            mig_instances,
            ..self.slow.clone()
        };
        probe.check.readings(&mut readings);
        let bytes = |rate: Traffic| Traffic {
            receive: (rate.receive * means.seconds).round(),
            transmit: (rate.transmit * means.seconds).round(),
        };
        if self.gpm_has_pcie {
            counts.pcie_bytes = readings.pcie_bytes_per_second.map(bytes);
        }
        counts.nvlink_bytes = readings.nvlink_bytes_per_second.map(bytes);
        readings
    }

    fn instances(&mut self, probe: &mut Probe) -> Vec<Instance> {
        let slots = probe.take(self.gpu.mig_device_count()).unwrap_or(0).min(MAX_INSTANCES);
        let (mut before, mut instances) = (std::mem::take(&mut self.partitions), Vec::new());
        for index in 0..slots {
            let Some(handle) = probe.take(self.gpu.mig_device_by_index(index)) else { continue };
            let Some(uuid) = probe.take(handle.uuid()) else { continue };
            let running = probe.take(handle.running_compute_processes());
            let mut partition = before.remove(&uuid).unwrap_or_default();
            let told = running.iter().flatten().find_map(|process| process.gpu_instance_id);
            partition.gpu_instance_id = told.or(partition.gpu_instance_id);
            let means = (partition.gpu_instance_id.filter(|_| self.has_gpm))
                .and_then(|id| partition.window.advance(&self.gpu, Some(id), probe));
            let memory = probe.take(handle.memory_info());
            instances.push(Instance {
                index,
                uuid: uuid.clone(),
                model: probe.take(handle.name()),
                gpu_instance_id: partition.gpu_instance_id,
                memory_used_bytes: memory.as_ref().map(|memory| memory.used),
                memory_total_bytes: memory.as_ref().map(|memory| memory.total),
                activity: means.unwrap_or_default().activity,
                processes: running.as_deref().map(processes),
                jobs: Vec::new(),
            });
            self.partitions.insert(uuid, partition);
        }
        instances
    }

    /// Each direction is watched for 20 ms, which says too little to add up to a total.
    fn glimpse_pcie(&self, probe: &mut Probe) -> Option<Traffic> {
        let mut rate = |direction| {
            probe.take(self.gpu.pcie_throughput(direction)).map(|kib| f64::from(kib) * 1024.0)
        };
        Some(Traffic {
            receive: rate(PcieUtilCounter::Receive)?,
            transmit: rate(PcieUtilCounter::Send)?,
        })
    }

    fn fields<const N: usize>(&self, probe: &mut Probe, ids: [u32; N]) -> [Option<u64>; N] {
        // The call succeeds even if every field fails, so its success is no sign of life.
        let samples = self.gpu.field_values_for(&ids.map(FieldId));
        let samples = samples.unwrap_or_else(|error| probe.take(Err(error)).unwrap_or_default());
        let mut samples = samples.into_iter();
        ids.map(|_| match probe.take(samples.next()?.and_then(|sample| sample.value))? {
            SampleValue::U32(value) => Some(value.into()),
            SampleValue::U64(value) => Some(value),
            SampleValue::I64(value) => value.try_into().ok(),
            SampleValue::F64(value) => Some(value as u64),
        })
    }
}

fn processes(running: &[ProcessInfo]) -> Vec<Process> {
    let process = |info: &ProcessInfo| Process {
        pid: info.pid,
        memory_used_bytes: match info.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(bytes),
            UsedGpuMemory::Unavailable => None,
        },
    };
    running.iter().map(process).collect()
}

fn watts(milliwatts: u32) -> f64 {
    f64::from(milliwatts) / 1000.0
}

fn hertz(megahertz: u32) -> f64 {
    f64::from(megahertz) * 1e6
}
