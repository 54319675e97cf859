//! The flags that say how to account for logs. `report` shares them with the commands that take a
//! log in place of a job.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::cost::CostFlags;
use crate::model::redact::Policy;
use crate::model::settings::AccountingConfig;
use crate::parse::profile::Library;
use crate::platform::profile_dir;
use crate::util::flags::Switch;

#[derive(Args)]
pub struct LogOptions {
    /// Use this profile instead of detecting one
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<String>,
    /// Add the profiles in this directory to the built-in ones
    #[arg(long, value_name = "DIR", env = "GOODPUT_PROFILES")]
    profiles: Option<PathBuf>,
    #[command(flatten)]
    cost: CostFlags,
    /// Leave out the text of log lines, and keep their numbers
    #[arg(long, env = "GOODPUT_NO_EVIDENCE", switch())]
    no_evidence: Option<bool>,
}

impl LogOptions {
    pub fn library(&self) -> Result<Library> {
        profile_dir::load(self.profiles.as_deref(), self.profile.as_deref())
    }

    pub fn config(&self) -> AccountingConfig {
        let redaction = Policy::new(self.no_evidence != Some(true));
        AccountingConfig { redaction, ..self.cost.clone().into_config() }
    }
}
