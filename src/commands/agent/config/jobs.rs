//! The settings that say how jobs are accounted for: timeouts, stall deadlines, prices and peaks.

use std::str::FromStr;

use anyhow::{Result, bail};
use clap::Args;
use serde::Deserialize;

use crate::ledger::DEFAULT_TIMEOUT_SECS;
use crate::model::gpu::peaks::Peak;
use crate::model::redact::Policy;
use crate::model::settings::{
    AccountingConfig, DEFAULT_KEEP_FINISHED_SECS, Deadlines, Price, Prices,
};
use crate::platform::gpu_peaks_file::GpuPeaksFile;
use crate::util::duration::PositiveSeconds;
use crate::util::flags::{self, Switch};

#[derive(Args, Default, Deserialize)]
#[group(id = "jobs")]
#[serde(default, rename_all = "kebab-case")]
pub struct Options {
    /// Count a job as failed once it has logged nothing for this long [default: 24h]
    #[arg(long, value_name = "DURATION", env = "GOODPUT_JOB_TIMEOUT")]
    #[serde(deserialize_with = "flags::value")]
    job_timeout: Option<PositiveSeconds>,
    /// Keep a finished job listed for this long [default: 14d]
    #[arg(long, value_name = "DURATION", env = "GOODPUT_KEEP_FINISHED")]
    #[serde(deserialize_with = "flags::value")]
    keep_finished: Option<PositiveSeconds>,
    /// Count a job as stalled once its startup, a restore, a checkpoint (`save`) or an evaluation
    /// has taken this long [default: startup=1h,restore=1h,save=30m,evaluation=2h]
    #[arg(long, value_name = "PHASE=DURATION", env = "GOODPUT_DEADLINE", value_delimiter = ',')]
    #[serde(deserialize_with = "flags::pairs")]
    deadline: Vec<PhaseDeadline>,
    /// The price of a GPU-hour, for all GPUs (2.5) or for one model (H100=2.5)
    #[arg(long, value_name = "[MODEL=]PRICE", env = "GOODPUT_GPU_PRICE", value_delimiter = ',')]
    #[serde(deserialize_with = "flags::pairs")]
    gpu_price: Vec<Price>,
    /// The currency of --gpu-price [default: USD]
    #[arg(long, value_name = "NAME", env = "GOODPUT_CURRENCY")]
    currency: Option<String>,
    /// The dense BF16 peak of a GPU in TFLOP/s, for all GPUs (989) or for one model (V100=125)
    /// [default: built in for common models]
    #[arg(long, value_name = "[MODEL=]NUMBER", env = "GOODPUT_PEAK_TFLOPS", value_delimiter = ',')]
    #[serde(deserialize_with = "flags::pairs")]
    peak_tflops: Vec<Peak>,
    /// Add the GPU models in this YAML file, with lines such as `V100: 125`, to the built-in ones
    #[arg(long, value_name = "FILE", env = "GOODPUT_GPU_PEAKS")]
    #[serde(deserialize_with = "flags::value")]
    gpu_peaks: Option<GpuPeaksFile>,
    /// Never serve or export the log line that shows why a job was interrupted
    #[arg(long, env = "GOODPUT_NO_EVIDENCE", switch())]
    no_evidence: Option<bool>,
}

pub struct Settings {
    pub timeout_secs: f64,
    pub keep_finished_secs: f64,
    pub accounting: AccountingConfig,
}

impl Options {
    /// Deadlines, prices and peaks are merged entry by entry: `--deadline save=1h` leaves the file's
    /// `startup` deadline in force.
    pub fn resolve(self, file: Self) -> Settings {
        let mut deadlines = Deadlines::default();
        for deadline in file.deadline.into_iter().chain(self.deadline) {
            *(deadline.field)(&mut deadlines) = deadline.limit.0;
        }
        let prices = file.gpu_price.into_iter().chain(self.gpu_price);
        let GpuPeaksFile(peaks) = self.gpu_peaks.or(file.gpu_peaks).unwrap_or_default();
        let has_evidence = !self.no_evidence.or(file.no_evidence).unwrap_or(false);
        let timeout = self.job_timeout.or(file.job_timeout);
        let keep_finished = self.keep_finished.or(file.keep_finished);
        Settings {
            timeout_secs: timeout.map_or(DEFAULT_TIMEOUT_SECS, f64::from),
            keep_finished_secs: keep_finished.map_or(DEFAULT_KEEP_FINISHED_SECS, f64::from),
            accounting: AccountingConfig {
                deadlines,
                prices: Prices::new(prices, self.currency.or(file.currency)),
                gpu_peaks: peaks.with(file.peak_tflops).with(self.peak_tflops),
                redaction: Policy::new(has_evidence),
                ..AccountingConfig::default()
            },
        }
    }
}

/// One entry of `--deadline`, such as `save=30m`.
#[derive(Clone)]
struct PhaseDeadline {
    /// Selects the named phase's deadline.
    field: fn(&mut Deadlines) -> &mut f64,
    limit: PositiveSeconds,
}

impl FromStr for PhaseDeadline {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (phase, limit) = text.split_once('=').unwrap_or((text, ""));
        let field: fn(&mut Deadlines) -> &mut f64 = match phase {
            "startup" => |deadlines| &mut deadlines.startup,
            "restore" => |deadlines| &mut deadlines.restore,
            "save" => |deadlines| &mut deadlines.save,
            "evaluation" => |deadlines| &mut deadlines.evaluation,
            _ => bail!(
                "`{text}` is not a deadline; name startup, restore, save or evaluation, as in save=30m"
            ),
        };
        Ok(Self { field, limit: limit.parse()? })
    }
}
