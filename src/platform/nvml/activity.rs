//! Reads GPU Performance Monitoring (GPM), which Hopper and later GPUs support. GPM compares two
//! samples and gives the mean activity and link traffic between them.

use std::time::Instant;

use nvml_wrapper::enums::gpm::GpmMetricId::{self, *};
use nvml_wrapper::gpm::gpm_metrics_get;
use nvml_wrapper::{Device, GpmSample};

use super::probe::Probe;
use crate::model::gpu::device::{Activity, Traffic};

const MIB: f64 = 1024.0 * 1024.0;
/// The metrics of a whole GPU. Those that a MIG instance also has come first.
const METRICS: [GpmMetricId; 7] = [
    SmUtil,
    AnyTensorUtil,
    DramBwUtil,
    PcieRxPerSec,
    PcieTxPerSec,
    NvlinkTotalRxPerSec,
    NvlinkTotalTxPerSec,
];
const MIG_METRIC_COUNT: usize = 3;

pub fn is_supported(gpu: &Device) -> bool {
    // Without this symbol, `nvml-wrapper` panics when it drops a sample.
    gpu.nvml().lib().nvmlGpmSampleFree.is_ok() && gpu.gpm_support().unwrap_or(false)
}

/// The previous GPM sample of a GPU or MIG instance, and when it was taken.
#[derive(Default)]
pub struct GpmWindow<'nvml>(Option<(GpmSample<'nvml>, Instant)>);

/// The means over the `seconds` between two samples. Traffic is in bytes per second.
#[derive(Default)]
pub struct GpmMeans {
    pub activity: Activity,
    pub pcie: Option<Traffic>,
    pub nvlink: Option<Traffic>,
    pub seconds: f64,
}

impl<'nvml> GpmWindow<'nvml> {
    /// Takes a sample of the GPU, or of its MIG instance `gpu_instance_id`, and returns the means
    /// since the previous sample. Returns `None` the first time, and when a call fails.
    pub fn advance(
        &mut self,
        gpu: &Device<'nvml>,
        gpu_instance_id: Option<u32>,
        probe: &mut Probe,
    ) -> Option<GpmMeans> {
        let (sample, wanted) = match gpu_instance_id {
            Some(id) => (gpu.gpm_mig_sample(id), &METRICS[..MIG_METRIC_COUNT]),
            None => (gpu.gpm_sample(), &METRICS[..]),
        };
        let (before, since) = self.0.replace((probe.value_of(sample)?, Instant::now()))?;
        let (after, until) = self.0.as_ref()?;
        let results = probe.value_of(gpm_metrics_get(gpu.nvml(), &before, after, wanted))?;
        let value = |id: GpmMetricId| {
            let result = results.iter().flatten().find(|result| result.metric_id == id)?;
            Some(result.value)
        };
        let share = |id| value(id).map(|percent| percent / 100.0);
        let traffic = |receive, transmit| {
            Some(Traffic { receive: value(receive)? * MIB, transmit: value(transmit)? * MIB })
        };
        Some(GpmMeans {
            activity: Activity {
                sm: share(SmUtil),
                tensor: share(AnyTensorUtil),
                memory: share(DramBwUtil),
            },
            pcie: traffic(PcieRxPerSec, PcieTxPerSec),
            nvlink: traffic(NvlinkTotalRxPerSec, NvlinkTotalTxPerSec),
            seconds: until.duration_since(since).as_secs_f64(),
        })
    }
}
