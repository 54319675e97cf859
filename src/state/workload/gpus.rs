//! Adds each sampling of the node's GPUs to a workload's `GpuUsage`, and compares its GPUs with
//! those on its other nodes.

use std::sync::Arc;

use super::Workload;
use crate::model::gpu::peaks::GpuPeaks;
use crate::model::gpu_usage::slow_periods::SlowPeriods;
use crate::model::gpu_usage::tensor::TensorWork;
use crate::model::gpu_usage::{GpuFault, GpuSpan};
use crate::state::gpu_health::HealthSample;
use crate::state::gpu_sample::{GpuObservation, HeldGpu};
use crate::state::gpu_window::ClosedWindow;
use crate::state::settings::JobSettings;
use crate::util::sync::lock;

impl Workload {
    /// Records the GPUs that the workload `held` at one sampling, and any faults on them. Returns
    /// whether there is a new fault.
    pub fn record_gpu_observation(
        &mut self,
        observation: &GpuObservation,
        held: &[HeldGpu],
        settings: &JobSettings,
    ) -> bool {
        let GpuObservation { at, interval, .. } = *observation;
        if let Some(ClosedWindow { index, window_secs, gpus }) =
            self.gpu_window.advance(at, interval)
        {
            Arc::make_mut(&mut self.gpu_usage).recent.add(window_secs, index, gpus);
            self.compare_gpus(settings.node.as_deref());
        }
        if let Some(first) = held.first() {
            let usage = Arc::make_mut(&mut self.gpu_usage);
            usage.add(GpuSpan {
                from: at - interval,
                to: at,
                gpus: held.iter().map(|gpu| gpu.share).sum(),
                model: if held.iter().all(|gpu| gpu.model == first.model) {
                    first.model.clone().unwrap_or_default()
                } else {
                    "mixed".to_owned()
                },
                is_shared: held.iter().any(|gpu| gpu.is_shared),
                joules: held.iter().map(|gpu| gpu.joules).reduce(|a, b| Some(a? + b?)).flatten(),
            });
            if let Some(work) = tensor_work(held, interval, &settings.accounting.gpu_peaks) {
                usage.add_tensor_work(work);
            }
            for gpu in held {
                let role = self.role_of_unit(&gpu.unit);
                self.gpu_window.add(gpu, &role);
            }
            self.gpu_health.add(at, interval, held.iter().map(HealthSample::new).collect());
        }
        let mut has_new_fault = false;
        for fault in observation.faults.iter().filter(|fault| fault.can_end_a_job()) {
            if self.gpu_health.held_around(&fault.uuid, fault.time.0) {
                let fault = GpuFault {
                    at: fault.time.0,
                    uuid: fault.uuid.clone(),
                    node: settings.node.clone(),
                    evidence: format!("The driver reported {fault}"),
                };
                has_new_fault |= Arc::make_mut(&mut self.gpu_usage).add_fault(fault);
            }
        }
        // GPUs held after a job's end change no figure, and a running job's ledger expires by
        // itself. So only a fault outdates the ledger.
        if has_new_fault {
            self.invalidate_ledger();
        }
        has_new_fault
    }

    /// Finds the slow periods of the GPUs on this `node`. Call this when a window has ended, and
    /// when other nodes' readings have arrived.
    pub fn compare_gpus(&mut self, node: Option<&str>) {
        let published = self.remote.shared_job.gpu_usage.iter();
        let other_nodes: Vec<_> = (published.filter(|(name, _)| Some(name.as_str()) != node))
            .map(|(_, (_, usage))| &usage.recent)
            .collect();
        let usage = &self.gpu_usage;
        let revised = usage.slow_periods.revised(node, &usage.recent, &other_nodes);
        if revised != usage.slow_periods {
            Arc::make_mut(&mut self.gpu_usage).slow_periods = revised;
        }
    }

    /// Returns the slow periods of all nodes, with the latest that this `node` has found.
    pub fn slow_periods_to_publish(&self, node: &str) -> SlowPeriods {
        self.remote.slow_periods(&self.gpu_usage, Some(node))
    }

    /// Returns the unit's replica name without its digits, such as `-worker-` for `-worker-3`. GPUs
    /// are only compared with others of the same role.
    fn role_of_unit(&self, unit: &str) -> String {
        let origins = self.sources.iter().map(|(_, source)| lock(source).meta().origin.clone());
        let replica =
            origins.filter(|origin| origin.unit == unit).find_map(|origin| origin.replica.clone());
        replica.unwrap_or_default().replace(|c: char| c.is_ascii_digit(), "")
    }
}

/// Returns the work of the tensor cores in the last `interval`: their activity, times the SM clock
/// over the clock at which the peak is rated. `None` unless every GPU is whole and has the readings.
fn tensor_work(held: &[HeldGpu], interval: f64, peaks: &GpuPeaks) -> Option<TensorWork> {
    let first = held.first()?;
    first.readings.activity.tensor?;
    let rated_hertz = first.model.as_ref().and_then(|model| peaks.rated_clock_hertz(model));
    let share_of_peak = |gpu: &HeldGpu| {
        if !gpu.is_whole() || gpu.model != first.model {
            return None;
        }
        let readings = &gpu.readings;
        let rated_hertz =
            rated_hertz.or(readings.max_sm_clock_hertz).filter(|hertz| *hertz > 0.0)?;
        Some(readings.activity.tensor? * readings.sm_clock_hertz? / rated_hertz)
    };
    // A reading is up to one interval older than the sampling that takes it.
    let to = first.readings.sampled_at?.0;
    Some(TensorWork {
        from: to - interval,
        to,
        samples: 1.0,
        gpu_secs: interval * held.len() as f64,
        peak_gpu_secs: interval * held.iter().map(share_of_peak).sum::<Option<f64>>()?,
    })
}
