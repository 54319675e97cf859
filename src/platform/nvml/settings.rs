//! The agent's GPU flags, and the timeouts that follow from the sampling interval.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::Args;
use serde::Deserialize;

use crate::util::duration;
use crate::util::flags::{self, Switch};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(5);
/// NVML cannot compare activity samples that are closer together than this.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);
/// Keeps a release request and a hung GPU from going unnoticed for a whole long interval.
const MAX_WATCHDOG_PERIOD: Duration = Duration::from_secs(1);
/// The bounds on how late a reading may be. A busy driver can take seconds over one call.
const MIN_LATENESS: Duration = Duration::from_secs(3);
const MAX_LATENESS: Duration = Duration::from_secs(10);
/// A failed GPU or driver is retried after this many intervals, or after `MAX_RETRY_INTERVAL` if
/// that is sooner. Fewer would show a recovery earlier, and call into a failing driver more often.
const INTERVALS_PER_RETRY: u32 = 6;
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Args, Default, Deserialize)]
#[group(id = "gpu")]
#[serde(default, rename_all = "kebab-case")]
pub struct Options {
    /// The path of NVIDIA's management library [default: libnvidia-ml.so.1, on the library path]
    #[arg(long, value_name = "FILE", env = "GOODPUT_NVML_LIB")]
    pub nvml_lib: Option<PathBuf>,
    /// How often to read each GPU [default: 5s]
    #[arg(long, value_name = "DURATION", env = "GOODPUT_GPU_INTERVAL")]
    #[serde(deserialize_with = "flags::value")]
    pub gpu_interval: Option<Interval>,
    /// Close the GPU driver while this file exists, so that the driver can be upgraded or a GPU
    /// reset [default: /run/goodput/release-gpus]
    #[arg(long, value_name = "FILE", env = "GOODPUT_GPU_RELEASE_FILE")]
    pub gpu_release_file: Option<PathBuf>,
    /// Export no GPU hardware metrics, for example because dcgm-exporter already does
    #[arg(long, env = "GOODPUT_NO_HW_METRICS", switch())]
    pub no_hw_metrics: Option<bool>,
}

impl Options {
    pub fn resolve(self, file: Self) -> Settings {
        let interval = self.gpu_interval.or(file.gpu_interval);
        let release_file = self.gpu_release_file.or(file.gpu_release_file);
        Settings {
            library: self.nvml_lib.or(file.nvml_lib),
            interval: interval.map_or(DEFAULT_INTERVAL, |interval| interval.0),
            release_file: release_file.unwrap_or_else(|| "/run/goodput/release-gpus".into()),
            exports_hardware: !self.no_hw_metrics.or(file.no_hw_metrics).unwrap_or(false),
        }
    }
}

/// The value of `--gpu-interval`.
#[derive(Clone, Copy)]
pub struct Interval(Duration);

impl FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let allowed = MIN_INTERVAL..=MAX_INTERVAL;
        duration::parse(text)
            .and_then(|interval| Duration::try_from(interval).ok())
            .filter(|interval| allowed.contains(interval))
            .map(Self)
            .ok_or_else(|| {
                format!("`{text}` is not an interval from 100ms to 1h; write it as in 5s")
            })
    }
}

#[derive(Clone)]
pub struct Settings {
    pub library: Option<PathBuf>,
    pub interval: Duration,
    pub release_file: PathBuf,
    pub exports_hardware: bool,
}

impl Settings {
    /// How often the agent checks for overdue readings and for the release file.
    pub(super) fn watchdog_period(&self) -> Duration {
        self.interval.min(MAX_WATCHDOG_PERIOD)
    }

    /// How long a GPU may go without a reading before it is unresponsive.
    pub(super) fn response_timeout(&self) -> Duration {
        self.interval + (2 * self.interval).clamp(MIN_LATENESS, MAX_LATENESS)
    }

    /// How often the agent tries again to load NVML, or to read a GPU that has failed.
    pub(super) fn retry_interval(&self) -> Duration {
        (INTERVALS_PER_RETRY * self.interval).min(MAX_RETRY_INTERVAL)
    }
}
