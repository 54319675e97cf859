//! The agent's GPU flags, and the times that follow from them.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::Args;
use serde::Deserialize;

use crate::util::duration;
use crate::util::flags::{self, Switch};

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
            interval: interval.map_or(Duration::from_secs(5), |interval| interval.0),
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
        // NVML cannot compare activity samples that are closer than 100 ms.
        let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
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
    /// How soon silence and the release file are noticed.
    pub(super) fn tick(&self) -> Duration {
        self.interval.min(Duration::from_secs(1))
    }

    /// How long a GPU may go without a reading. A busy driver can take seconds over one call.
    pub(super) fn patience(&self) -> Duration {
        self.interval + (2 * self.interval).clamp(Duration::from_secs(3), Duration::from_secs(10))
    }

    pub(super) fn retry(&self) -> Duration {
        (6 * self.interval).min(Duration::from_secs(30))
    }
}
