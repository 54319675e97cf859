//! The flags that describe a job's GPUs, and so add a cost and an MFU to a report. The commands that
//! read logs without an agent share them.

use clap::Args;

use crate::model::gpu::peaks::Peak;
use crate::model::settings::{AccountingConfig, Price, Prices};
use crate::model::snapshot::{AccountedJob, Caveat, GpuSource};
use crate::platform::gpu_peaks_file::GpuPeaksFile;
use crate::util::text::printable;

#[derive(Args, Clone)]
pub struct CostFlags {
    /// How many GPUs each job has [default: what its log says]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    gpus: Option<u32>,
    /// The price of a GPU-hour
    #[arg(long, value_name = "PRICE", value_parser = parse_price)]
    gpu_price: Option<Price>,
    /// The currency of --gpu-price [default: USD]
    #[arg(long, value_name = "NAME", requires = "gpu_price")]
    currency: Option<String>,
    /// The GPUs' model, such as H100 or "H100 PCIe", for MFU [default: what the log says]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    gpu_model: Option<String>,
    /// The dense BF16 peak of one GPU in TFLOP/s, for MFU [default: that of its model]
    #[arg(long, value_name = "NUMBER")]
    peak_tflops: Option<Peak>,
    /// Add the GPU models in this YAML file, with lines such as `V100: 125`, to the built-in ones
    #[arg(long, value_name = "FILE", env = "GOODPUT_GPU_PEAKS")]
    gpu_peaks: Option<GpuPeaksFile>,
}

impl CostFlags {
    /// Returns the default settings, with these flags' price and GPUs.
    pub fn into_config(self) -> AccountingConfig {
        AccountingConfig {
            prices: Prices::new(self.gpu_price, self.currency),
            gpus: self.gpus.map(|gpus| (gpus, GpuSource::Flag)),
            gpu_model: self.gpu_model.map(|name| printable(name.as_bytes())),
            gpu_peaks: self.gpu_peaks.unwrap_or_default().0.with(self.peak_tflops),
            ..AccountingConfig::default()
        }
    }
}

/// Parses a price without a model. The agent also takes `H100=2.5`, since it can ask the GPUs.
fn parse_price(text: &str) -> Result<Price, &'static str> {
    match text.parse() {
        Ok(price) if !text.contains('=') => Ok(price),
        _ => Err("give a number, such as 2.5; only the agent takes a price for each model"),
    }
}

/// If a price was given, tells the jobs that have no GPU count why they have no cost.
pub fn note_unknown_gpu_counts(jobs: &mut [AccountedJob], config: &AccountingConfig) {
    for job in jobs.iter_mut().filter(|job| job.gpus.is_none() && !config.prices.is_empty()) {
        job.caveats.push(Caveat::GpuCountUnknown);
    }
}
