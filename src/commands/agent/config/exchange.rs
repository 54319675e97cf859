//! The settings for the exchange: the storage through which agents share jobs that span nodes.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use serde::Deserialize;

use crate::platform::kubernetes;
use crate::util::flags::Switch;

#[derive(Args, Default, Deserialize)]
#[group(id = "exchange")]
#[serde(default, rename_all = "kebab-case")]
pub struct Options {
    /// Share jobs with other nodes' agents through this directory on a shared file system
    #[arg(long, value_name = "DIR", env = "GOODPUT_EXCHANGE_DIR")]
    pub exchange_dir: Option<PathBuf>,
    /// With --kubernetes, write nothing to the API server. Each node then exports only its own part
    /// of a job
    #[arg(long, env = "GOODPUT_NO_EXCHANGE", switch())]
    no_exchange: Option<bool>,
    /// Export only the totals of a hyperparameter sweep, and not each of its trials
    #[arg(long, env = "GOODPUT_GROUP_SUMS_ONLY", switch())]
    group_sums_only: Option<bool>,
}

pub struct Settings {
    pub storage: Exchange,
    /// Whether a sweep's totals are exported without its trials.
    pub is_sums_only: bool,
}

/// Where the exchange is stored.
#[derive(Clone, PartialEq)]
pub enum Exchange {
    /// Jobs are not shared.
    None,
    Directory(PathBuf),
    /// Custom resources in the API server.
    Kubernetes,
}

impl Options {
    pub fn resolve(self, file: Self, kubernetes: &kubernetes::Settings) -> Result<Settings> {
        let is_off = self.no_exchange.or(file.no_exchange).unwrap_or(false);
        let storage = match self.exchange_dir.or(file.exchange_dir) {
            Some(_) if is_off => {
                bail!("--exchange-dir and --no-exchange contradict each other; remove one")
            }
            Some(directory) => Exchange::Directory(directory),
            None if kubernetes.is_on && !is_off => Exchange::Kubernetes,
            None => Exchange::None,
        };
        let is_sums_only = self.group_sums_only.or(file.group_sums_only).unwrap_or(false);
        Ok(Settings { storage, is_sums_only })
    }
}
