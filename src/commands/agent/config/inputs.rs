//! The settings that say which logs the agent follows, and which extra profiles it reads them with.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use serde::Deserialize;

use crate::state::journal_position::JournalSelection;
use crate::util::flags::{self, Switch};

/// Where the kubelet writes the logs of pods.
const DEFAULT_LOGS: &str = "/var/log/pods";

#[derive(Args, Default, Deserialize)]
#[group(id = "inputs")]
#[serde(default, rename_all = "kebab-case")]
pub struct Options {
    /// Follow this file, directory or glob [default: /var/log/pods, if there is no other input]
    #[arg(long, value_name = "PATH", env = "GOODPUT_LOGS", value_delimiter = ',', num_args = 1..)]
    #[serde(deserialize_with = "flags::list")]
    logs: Vec<PathBuf>,
    /// Follow this systemd unit, or the units that match this pattern, in the journal
    #[arg(long, value_name = "UNIT", env = "GOODPUT_JOURNAL", value_delimiter = ',', num_args = 1..)]
    #[serde(deserialize_with = "flags::list")]
    journal: Vec<String>,
    /// Read the journal files in this directory instead of the system's journal
    #[arg(long, value_name = "DIR", env = "GOODPUT_JOURNAL_DIR")]
    journal_dir: Option<String>,
    /// Follow the Slurm jobs whose batch script runs on this node
    #[arg(long, env = "GOODPUT_SLURM", switch())]
    slurm: Option<bool>,
    /// Add the profiles in this directory to the built-in ones (see `goodput profile --help`)
    #[arg(long, value_name = "DIR", env = "GOODPUT_PROFILES")]
    profiles: Option<PathBuf>,
}

pub struct Settings {
    /// Files, directories and globs. Empty if only the journal or Slurm is followed.
    pub logs: Vec<PathBuf>,
    pub journal: Option<JournalSelection>,
    pub slurm: bool,
    pub profiles: Option<PathBuf>,
}

impl Options {
    pub fn resolve(self, file: Self) -> Result<Settings> {
        let units = flags::list_or(self.journal, file.journal);
        let journal_dir = self.journal_dir.or(file.journal_dir);
        if journal_dir.is_some() && units.is_empty() {
            bail!("--journal-dir needs a unit to follow; add --journal UNIT");
        }
        let slurm = self.slurm.or(file.slurm).unwrap_or(false);
        let mut logs = flags::list_or(self.logs, file.logs);
        if logs.is_empty() && units.is_empty() && !slurm {
            logs.push(DEFAULT_LOGS.into());
        }
        let journal =
            (!units.is_empty()).then_some(JournalSelection { units, directory: journal_dir });
        Ok(Settings { logs, journal, slurm, profiles: self.profiles.or(file.profiles) })
    }
}
