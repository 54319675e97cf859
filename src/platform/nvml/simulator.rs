//! Simulated GPUs for `goodput demo`. NVML is never loaded.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::GpuMonitor;
use super::cache::{DeviceIdentity, GpuCache};
use super::totals::PassCounts;
use crate::model::gpu::device::{DriverState, Readings};
use crate::util::sync::lock;

/// Fills a cache with made-up readings, so that the rest of the agent treats them like real ones.
pub struct Simulator {
    gpus: GpuMonitor,
    /// The energy counter of each GPU, by index.
    joules: Vec<f64>,
    last_sample: Instant,
}

impl Simulator {
    pub fn new(count: u32, model: &str) -> Self {
        let mut cache = GpuCache::new(Duration::MAX);
        cache.set_driver(DriverState::Ok, None);
        for index in 0..count {
            let uuid = uuid(index);
            let model = Some(model.to_owned());
            cache.identify(
                index,
                DeviceIdentity { uuid, model, minor_number: None, pci_address: None },
            );
        }
        let gpus = GpuMonitor(Arc::new(Mutex::new(cache)));
        Self { gpus, joules: vec![0.0; count as usize], last_sample: Instant::now() }
    }

    pub fn gpus(&self) -> GpuMonitor {
        self.gpus.clone()
    }

    /// Records one sample for each GPU. `readings_of` takes the GPU's index.
    pub fn sample(&mut self, mut readings_of: impl FnMut(u32) -> Readings) {
        let seconds =
            std::mem::replace(&mut self.last_sample, Instant::now()).elapsed().as_secs_f64();
        for (index, joules) in (0..).zip(&mut self.joules) {
            let readings = readings_of(index);
            *joules += seconds * readings.power_watts.unwrap_or(0.0);
            let counts =
                PassCounts { millijoules: Some((1e3 * *joules) as u64), ..PassCounts::default() };
            lock(&self.gpus.0).record_sample(&uuid(index), &counts, Ok(readings));
        }
    }
}

fn uuid(index: u32) -> String {
    format!("GPU-simulated-{index}")
}
