//! GPUs whose readings are made up, for the demo. NVML is never loaded.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Gpus;
use super::cache::{GpuCache, Identity};
use super::totals::Counts;
use crate::model::gpu::device::{DriverState, Readings};
use crate::util::sync::lock;

pub struct Simulator {
    gpus: Gpus,
    /// By index.
    joules: Vec<f64>,
    posted: Instant,
}

impl Simulator {
    pub fn new(count: u32, model: &str) -> Self {
        let mut board = GpuCache::new(Duration::MAX);
        board.set_driver(DriverState::Ok, None);
        for index in 0..count {
            let (uuid, model) = (uuid(index), Some(model.to_owned()));
            board.identify(index, Identity { uuid, model, minor_number: None, pci_address: None });
        }
        let gpus = Gpus(Arc::new(Mutex::new(board)));
        Self { gpus, joules: vec![0.0; count as usize], posted: Instant::now() }
    }

    pub fn gpus(&self) -> Gpus {
        self.gpus.clone()
    }

    pub fn post(&mut self, mut readings_of: impl FnMut(u32) -> Readings) {
        let seconds = std::mem::replace(&mut self.posted, Instant::now()).elapsed().as_secs_f64();
        for (index, joules) in (0..).zip(&mut self.joules) {
            let readings = readings_of(index);
            *joules += seconds * readings.power_watts.unwrap_or(0.0);
            let counts = Counts { millijoules: Some((1e3 * *joules) as u64), ..Counts::default() };
            lock(&self.gpus.0).post(&uuid(index), &counts, Ok(readings));
        }
    }
}

fn uuid(index: u32) -> String {
    format!("GPU-simulated-{index}")
}
