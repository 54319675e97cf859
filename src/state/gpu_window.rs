//! Turns the samples of a workload's GPUs into each GPU's means over a window.

use std::collections::BTreeMap;

use super::gpu_sample::HeldGpu;
use crate::model::gpu::device::Throttle;
use crate::model::gpu_usage::recent::{GpuWindows, SAMPLES_PER_WINDOW, WindowMeans};
use crate::util::time::Time;

/// Fewer samples than this say too little about a window.
const MIN_SAMPLES: usize = 4;
/// A GPU that is at most this busy may have lowered its clock to save power.
const MAX_IDLE_UTILIZATION: f64 = 0.1;

/// The window that is being sampled. It is not stored, so an agent's restart loses it.
#[derive(Default)]
pub struct OpenWindow {
    index: u64,
    /// By UUID and peer group.
    samples: BTreeMap<(String, String), Vec<Sample>>,
}

/// A window that has ended, with the means of each GPU that was sampled often enough.
pub struct ClosedWindow {
    pub index: u64,
    pub window_secs: f64,
    pub gpus: Vec<GpuWindows>,
}

struct Sample {
    utilization: Option<f64>,
    clock_mhz: Option<f64>,
    tensor_activity: Option<f64>,
    limit_watts: Option<f64>,
    is_capped: bool,
    throttle: Option<Throttle>,
}

impl OpenWindow {
    /// Moves on to the window that contains `at`, and returns the one that this ends.
    pub fn advance(&mut self, at: Time, interval_secs: f64) -> Option<ClosedWindow> {
        let window_secs = SAMPLES_PER_WINDOW * interval_secs;
        let index = (at / window_secs) as u64;
        if index == self.index {
            return None;
        }
        let Self { index, samples } = std::mem::replace(self, Self { index, ..Self::default() });
        let gpus: Vec<GpuWindows> = (samples.into_iter())
            .filter(|(_, samples)| samples.len() >= MIN_SAMPLES)
            .map(|((uuid, peer_group), samples)| GpuWindows {
                uuid,
                peer_group,
                windows: vec![means(index, &samples)],
            })
            .collect();
        (!gpus.is_empty()).then_some(ClosedWindow { index, window_secs, gpus })
    }

    /// Adds a sample of a GPU whose replica has this `role`. The readings of a GPU that the replica
    /// has only a part of say nothing about the replica.
    pub fn add(&mut self, gpu: &HeldGpu, role: &str) {
        if !gpu.is_whole() {
            return;
        }
        let readings = &gpu.readings;
        let reasons = readings.throttle_reasons.as_deref().unwrap_or_default();
        let peer_group = format!("{role}/{}", gpu.model.as_deref().unwrap_or_default());
        self.samples.entry((gpu.uuid.clone(), peer_group)).or_default().push(Sample {
            utilization: readings.utilization,
            clock_mhz: readings.sm_clock_hertz.map(|hertz| hertz / 1e6),
            tensor_activity: readings.activity.tensor,
            limit_watts: readings.power_limit_watts,
            is_capped: reasons.contains(&Throttle::PowerCap),
            // The driver sets `hardware_slowdown` along with the later reasons, which say more.
            throttle: reasons.iter().copied().rfind(|reason| reason.is_fault()),
        });
    }
}

fn means(index: u64, samples: &[Sample]) -> WindowMeans {
    let mean = |reading: fn(&Sample) -> Option<f64>| {
        let values = || samples.iter().filter_map(reading);
        let count = values().count();
        (count > 0).then(|| (values().sum::<f64>() / count as f64).round() as u16)
    };
    let throttles: Vec<Throttle> = samples.iter().filter_map(|sample| sample.throttle).collect();
    WindowMeans {
        index,
        busy_percent: mean(|sample| Some(100.0 * sample.utilization?)),
        clock_mhz: mean(|sample| {
            if sample.utilization? > MAX_IDLE_UTILIZATION { sample.clock_mhz } else { None }
        }),
        tensor_mhz: mean(|sample| Some(sample.tensor_activity? * sample.clock_mhz?)),
        limit_watts: mean(|sample| sample.limit_watts),
        capped_percent: mean(|sample| Some(if sample.is_capped { 100.0 } else { 0.0 }))
            .unwrap_or_default(),
        throttle: if 2 * throttles.len() >= samples.len() {
            throttles.last().copied()
        } else {
            None
        },
    }
}
