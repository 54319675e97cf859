//! GPM, from Hopper on: what a GPU or a MIG instance did between two samples.

use std::time::Instant;

use nvml_wrapper::enums::gpm::GpmMetricId::{self, *};
use nvml_wrapper::gpm::gpm_metrics_get;
use nvml_wrapper::{Device, GpmSample};

use super::probe::Probe;
use crate::model::gpu::device::{Activity, Traffic};

const MIB: f64 = 1024.0 * 1024.0;
/// An instance has only the first three.
const METRICS: [GpmMetricId; 7] = [
    SmUtil,
    AnyTensorUtil,
    DramBwUtil,
    PcieRxPerSec,
    PcieTxPerSec,
    NvlinkTotalRxPerSec,
    NvlinkTotalTxPerSec,
];

pub fn is_supported(gpu: &Device) -> bool {
    // Without this symbol, `nvml-wrapper` panics when it drops a sample.
    gpu.nvml().lib().nvmlGpmSampleFree.is_ok() && gpu.gpm_support().unwrap_or(false)
}

/// The sample that the next one is compared with.
#[derive(Default)]
pub struct Window<'nvml>(Option<(GpmSample<'nvml>, Instant)>);

#[derive(Default)]
pub struct Means {
    pub activity: Activity,
    pub pcie: Option<Traffic>,
    pub nvlink: Option<Traffic>,
    pub seconds: f64,
}

impl<'nvml> Window<'nvml> {
    /// `None` the first time.
    pub fn advance(
        &mut self,
        gpu: &Device<'nvml>,
        gpu_instance_id: Option<u32>,
        probe: &mut Probe,
    ) -> Option<Means> {
        let (sample, wanted) = match gpu_instance_id {
            Some(id) => (gpu.gpm_mig_sample(id), &METRICS[..3]),
            None => (gpu.gpm_sample(), &METRICS[..]),
        };
        let (before, since) = self.0.replace((probe.take(sample)?, Instant::now()))?;
        let (after, until) = self.0.as_ref()?;
        let results = probe.take(gpm_metrics_get(gpu.nvml(), &before, after, wanted))?;
        let value = |id: GpmMetricId| {
            let result = results.iter().flatten().find(|result| result.metric_id == id)?;
            Some(result.value)
        };
        let share = |id| value(id).map(|percent| percent / 100.0);
        let traffic = |receive, transmit| {
            Some(Traffic { receive: value(receive)? * MIB, transmit: value(transmit)? * MIB })
        };
        Some(Means {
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
