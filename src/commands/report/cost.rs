//! The flags that add a cost to a report, which `report` and `run` share.

use clap::Args;

use crate::model::settings::{AccountingConfig, Price, Prices};
use crate::model::snapshot::{AccountedJob, Caveat, GpuSource};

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
}

impl CostFlags {
    /// Returns the default settings, with these flags' price and GPU count.
    pub fn into_config(self) -> AccountingConfig {
        AccountingConfig {
            prices: Prices::new(self.gpu_price, self.currency),
            gpus: self.gpus.map(|gpus| (gpus, GpuSource::Flag)),
            ..AccountingConfig::default()
        }
    }
}

/// Parses a price without a model. The agent also takes `H100=2.5`, since it can ask the GPUs.
fn parse_price(text: &str) -> Result<Price, &'static str> {
    match text.parse() {
        Ok(price) if !text.contains('=') => Ok(price),
        _ => Err("give a number, such as 2.5; a log does not name its GPUs' model"),
    }
}

/// If a price was given, tells the jobs that have no GPU count why they have no cost.
pub fn note_unknown_gpu_counts(jobs: &mut [AccountedJob], config: &AccountingConfig) {
    for job in jobs.iter_mut().filter(|job| job.gpus.is_none() && !config.prices.is_empty()) {
        job.caveats.push(Caveat::GpuCountUnknown);
    }
}
