//! The settings that say whether and where the agent keeps its state.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use serde::Deserialize;

use crate::util::flags::Switch;

#[derive(Args, Default, Deserialize)]
#[group(id = "state")]
#[serde(default, rename_all = "kebab-case")]
pub struct Options {
    /// Record what has been read and exported in this directory, so that a restart loses and
    /// repeats nothing [default: ~/.local/state/goodput/NODE-PORT]
    #[arg(long, value_name = "DIR", env = "GOODPUT_STATE_DIR")]
    state_dir: Option<PathBuf>,
    /// Keep no state, so that a restart reads the logs again from their start
    #[arg(long, env = "GOODPUT_NO_STATE", switch())]
    no_state: Option<bool>,
}

/// Where the agent keeps its state.
pub enum StateDir {
    Given(PathBuf),
    /// Below the user's state directory, as `state_dir::default_directory` decides.
    Default,
    Off,
}

impl Options {
    /// The two settings answer one question, so either of them as a flag or a variable overrides
    /// both in the configuration file at `file_name`.
    pub fn resolve(self, file: Self, file_name: &str) -> Result<StateDir> {
        Ok(match (self.state_dir, self.no_state) {
            (Some(_), Some(true)) => {
                bail!("--state-dir and --no-state contradict each other; remove one")
            }
            (Some(directory), _) => StateDir::Given(directory),
            (None, Some(true)) => StateDir::Off,
            (None, no_state) => match (file.state_dir, no_state.or(file.no_state)) {
                (Some(_), Some(true)) => {
                    bail!(
                        "{file_name}: `state-dir` and `no-state` contradict each other; remove one"
                    )
                }
                (Some(directory), _) => StateDir::Given(directory),
                (None, Some(true)) => StateDir::Off,
                (None, _) => StateDir::Default,
            },
        })
    }
}
