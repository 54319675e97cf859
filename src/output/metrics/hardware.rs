//! The GPUs as JSON, and as metrics under OpenTelemetry's hardware conventions. What those lack is
//! `goodput.gpu.*`.

use std::sync::{Arc, Mutex};

use serde::Serialize;

use super::definitions::{Kind, Metric, Point, declare};
use super::holdings::Holdings;
use crate::model::gpu::device::{Activity, Device, Driver, State, Throttle, Traffic};
use crate::model::gpu::fault::Fault;
use crate::output::attributes::Labels;
use crate::platform::nvml::Gpus;
use crate::util::sync::lock;

declare! { OF_GPUS:
    STATUS = Sum("hw.status", "1", "1 for the GPU's state, 0 for the others.");
    UTILIZATION = Gauge("hw.gpu.utilization", "1", "The share of time in which a kernel ran.");
    MEMORY_USAGE = Sum("hw.gpu.memory.usage", "By", "GPU memory used.");
    MEMORY_LIMIT = Sum("hw.gpu.memory.limit", "By", "The size of the GPU's memory.");
    MEMORY_UTILIZATION = Gauge("hw.gpu.memory.utilization", "1", "The share of GPU memory used.");
    IO = Counter("hw.gpu.io", "By", "Bytes received and transmitted, by link.");
    POWER = Gauge("hw.power", "W", "The power drawn.");
    ENERGY = Counter("hw.energy", "J", "The energy used since the agent started.");
    TEMPERATURE = Gauge("hw.temperature", "Cel", "The temperature of the GPU and of its memory.");
    ERRORS = Counter("hw.errors", "{error}", "ECC errors.");
    ACTIVITY = Gauge("goodput.gpu.activity", "1", "How busy the SMs, tensor cores and memory were.");
    IO_RATE = Gauge("goodput.gpu.io.rate", "By/s", "The latest traffic, by link.");
    POWER_LIMIT = Gauge("goodput.gpu.power.limit", "W", "The enforced power limit.");
    CLOCK = Gauge("goodput.gpu.clock", "Hz", "The clocks of the SMs and of the memory.");
    CLOCK_LIMIT = Gauge("goodput.gpu.clock.limit", "Hz", "The highest clock of the SMs.");
    THROTTLED = Gauge("goodput.gpu.throttled", "", "1 while the reason holds the clocks down.");
    REMAPPED_ROWS = Sum("goodput.gpu.remapped_rows", "{row}", "Memory rows replaced by spares.");
    REMAP_PENDING = Gauge("goodput.gpu.remap_pending", "", "1 while a remapping waits for a reset.");
    XIDS = Counter("goodput.gpu.xids", "{event}", "Xid events, by code.");
    PROCESSES = Gauge("goodput.gpu.processes", "{process}", "Compute processes.");
    FAILED_READINGS = Counter("goodput.gpu.failed_readings", "{call}", "Supported NVML calls that failed.");
    IMPOSSIBLE_READINGS = Counter("goodput.gpu.impossible_readings", "{reading}", "NVML readings that were left out as impossible.");
}

pub struct Hardware {
    gpus: Gpus,
    holdings: Arc<Mutex<Holdings>>,
    is_exported: bool,
}

#[derive(Serialize)]
pub struct Inventory {
    pub gpus: Vec<Device>,
    pub driver: Driver,
    pub faults: Vec<Fault>,
}

impl Hardware {
    pub fn new(gpus: Gpus, holdings: Arc<Mutex<Holdings>>, is_exported: bool) -> Self {
        Self { gpus, holdings, is_exported }
    }

    /// Every output takes its devices from here.
    fn devices(&self) -> Vec<Device> {
        let (mut devices, holdings) = (self.gpus.now(), lock(&self.holdings));
        devices.iter_mut().for_each(|device| holdings.describe(device));
        devices
    }

    pub fn history(&self) -> serde_json::Value {
        lock(&self.holdings).history.json()
    }

    pub fn inventory(&self) -> Inventory {
        Inventory { gpus: self.devices(), driver: self.gpus.driver(), faults: self.gpus.faults() }
    }

    pub fn points(&self) -> Vec<Point> {
        let mut all = if self.is_exported { points(&self.devices()) } else { Vec::new() };
        all.extend(lock(&self.holdings).points());
        all
    }
}

fn points(devices: &[Device]) -> Vec<Point> {
    let mut points = Vec::new();
    for device in devices {
        let (id, name) = (device.id(), format!("gpu{}", device.index));
        let mut gpu = Component::new(&mut points, &id, &name, device.model.as_deref());
        gpu.status(device);
        gpu.readings(device);
        gpu.totals(device);
        for instance in &device.readings.mig_instances {
            let name = format!("{name}/mig{}", instance.index);
            let mut part =
                Component::new(&mut points, &instance.uuid, &name, instance.model.as_deref());
            part.identity.push(("hw.parent".to_owned(), id.clone()));
            part.memory(instance.memory_used_bytes, instance.memory_total_bytes);
            part.activity(instance.activity);
            part.add(PROCESSES, &[], instance.processes.as_ref().map(|all| all.len() as f64));
        }
    }
    points
}

/// A GPU or a MIG instance.
struct Component<'a> {
    points: &'a mut Vec<Point>,
    identity: Labels,
}

impl<'a> Component<'a> {
    fn new(points: &'a mut Vec<Point>, id: &str, name: &str, model: Option<&str>) -> Self {
        let known = [("hw.id", id), ("hw.name", name), ("hw.type", "gpu"), ("hw.vendor", "NVIDIA")];
        let labels = known.into_iter().chain(model.map(|model| ("hw.model", model)));
        Self { points, identity: labels.map(owned).collect() }
    }

    /// What is unknown has no point.
    fn add(&mut self, metric: &'static Metric, labels: &[(&str, &str)], value: Option<f64>) {
        let Some(value) = value else { return };
        let labels = self.identity.iter().cloned().chain(labels.iter().copied().map(owned));
        self.points.push(Point { metric, labels: labels.collect(), value, start: None });
    }

    fn status(&mut self, device: &Device) {
        let is_out_of_spare_rows = device.readings.remapped_rows.is_some_and(|rows| rows.failed);
        let current = match device.state {
            State::Ok if is_out_of_spare_rows => "predicted_failure",
            State::Ok => "ok",
            State::Unresponsive => "degraded",
            State::Lost => "failed",
            State::Released => return,
        };
        for state in ["ok", "predicted_failure", "degraded", "failed"] {
            self.add(STATUS, &[("hw.state", state)], Some(f64::from(state == current)));
        }
    }

    fn readings(&mut self, device: &Device) {
        let now = &device.readings;
        self.add(UTILIZATION, &[("hw.gpu.task", "general")], now.utilization);
        self.memory(now.memory_used_bytes, now.memory_total_bytes);
        self.activity(now.activity);
        self.add(POWER, &[], now.power_watts);
        self.add(POWER_LIMIT, &[], now.power_limit_watts);
        self.add(TEMPERATURE, &[("hw.sensor_location", "gpu")], now.temperature_celsius);
        self.add(TEMPERATURE, &[("hw.sensor_location", "memory")], now.memory_temperature_celsius);
        self.add(CLOCK, &[("goodput.gpu.part", "sm")], now.sm_clock_hertz);
        self.add(CLOCK, &[("goodput.gpu.part", "memory")], now.memory_clock_hertz);
        self.add(CLOCK_LIMIT, &[("goodput.gpu.part", "sm")], now.max_sm_clock_hertz);
        for (reason, name) in Throttle::ALL {
            let holds = now.throttle_reasons.as_ref().map(|all| f64::from(all.contains(&reason)));
            self.add(THROTTLED, &[("goodput.reason", name)], holds);
        }
        if let Some(rows) = now.remapped_rows {
            for (kind, count) in [("corrected", rows.corrected), ("uncorrected", rows.uncorrected)]
            {
                self.add(REMAPPED_ROWS, &[("error.type", kind)], Some(count as f64));
            }
            self.add(REMAP_PENDING, &[], Some(f64::from(rows.pending)));
        }
        self.traffic(IO_RATE, "pcie", now.pcie_bytes_per_second);
        self.traffic(IO_RATE, "nvlink", now.nvlink_bytes_per_second);
        self.add(PROCESSES, &[], now.processes.as_ref().map(|all| all.len() as f64));
    }

    fn totals(&mut self, device: &Device) {
        let totals = &device.totals;
        self.add(ENERGY, &[], totals.energy_joules);
        for (kind, count) in [
            ("corrected", totals.corrected_ecc_errors),
            ("uncorrected", totals.uncorrected_ecc_errors),
        ] {
            self.add(ERRORS, &[("error.type", kind)], count.map(|count| count as f64));
        }
        self.traffic(IO, "pcie", totals.pcie_bytes);
        self.traffic(IO, "nvlink", totals.nvlink_bytes);
        for (code, count) in totals.xids.iter().flatten() {
            self.add(XIDS, &[("goodput.gpu.xid", code)], Some(*count as f64));
        }
        self.add(FAILED_READINGS, &[], Some(totals.failed_readings as f64));
        self.add(IMPOSSIBLE_READINGS, &[], Some(totals.impossible_readings as f64));
    }

    fn memory(&mut self, used: Option<u64>, total: Option<u64>) {
        let (used, total) = (used.map(|bytes| bytes as f64), total.map(|bytes| bytes as f64));
        self.add(MEMORY_USAGE, &[], used);
        self.add(MEMORY_LIMIT, &[], total);
        let share = used.zip(total).map(|(used, total)| used / total);
        self.add(MEMORY_UTILIZATION, &[], share.filter(|share| share.is_finite()));
    }

    fn activity(&mut self, Activity { sm, tensor, memory }: Activity) {
        for (part, share) in [("sm", sm), ("tensor", tensor), ("memory", memory)] {
            self.add(ACTIVITY, &[("goodput.gpu.part", part)], share);
        }
    }

    fn traffic(&mut self, metric: &'static Metric, link: &str, traffic: Option<Traffic>) {
        let Some(Traffic { receive, transmit }) = traffic else { return };
        for (direction, value) in [("receive", receive), ("transmit", transmit)] {
            let labels = [("goodput.gpu.link", link), ("network.io.direction", direction)];
            self.add(metric, &labels, Some(value));
        }
    }
}

fn owned((key, value): (&str, &str)) -> (String, String) {
    (key.to_owned(), value.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_metric() {
        let manual = include_str!("../../../docs/reference/metrics.md");
        for metric in OF_GPUS {
            assert!(manual.contains(&format!("`{}`", metric.name)), "{}", metric.name);
        }
    }
}
