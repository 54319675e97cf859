//! `goodput compare`: says which of two runs makes progress faster and cheaper, and why.
//!
//! This file finds the two jobs. `model::comparison` has the arithmetic.

use std::slice;

use anyhow::{Result, anyhow};
use clap::Args;
use console::Term;

use super::finder::Finder;
use super::{note, to_json};
use crate::model::comparison::{Comparison, Pair};
use crate::model::settings::{AccountingConfig, Price, Prices};
use crate::model::snapshot::{GpuSource, Job};
use crate::output::terminal::comparison;
use crate::util::text::printable;

pub const EXAMPLES: &str = "Examples:
  goodput compare before.log after.log
  goodput compare runs/a/ runs/b/ --gpus 8 --gpus-b 16 --gpu-price 2.5
  goodput compare llama-v1 llama-v2 --kubernetes
  goodput compare /var/log/pods::nlp/llama slurm-1234.out --json

Progress is the work that a run has kept: tokens or samples if both runs log them, and otherwise
steps. Goodput alone cannot rank two runs, since faster steps with the same pauses lower it.

A name that is both a job and a file or directory means the job, so write ./NAME for the path.
PATH::JOB picks one of several jobs in a path. The exit code is 1 if a run has no rate of progress.";

#[derive(Args)]
#[group(id = "compare")]
pub struct Options {
    /// The run to compare against: a log, a directory, or a job's name or id
    a: String,
    /// The other run
    b: String,
    /// How many GPUs the log B has [default: --gpus]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    gpus_b: Option<u32>,
    /// The price of a GPU-hour for the log B [default: --gpu-price]
    #[arg(long, value_name = "PRICE", requires = "gpu_price")]
    gpu_price_b: Option<Price>,
    /// The GPUs' model for the log B [default: --gpu-model]
    #[arg(long, value_name = "NAME")]
    gpu_model_b: Option<String>,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub async fn render(options: Options, finder: &mut Finder) -> Result<String> {
    let config = finder.log_options.config();
    let config_b = options.config_for_b(config.clone());
    let jobs = Pair {
        a: find(&options.a, config, finder).await?,
        b: find(&options.b, config_b, finder).await?,
    };
    let has_flags_for_b =
        options.gpus_b.is_some() || options.gpu_price_b.is_some() || options.gpu_model_b.is_some();
    if has_flags_for_b && finder.logs_named_by(&options.b).await?.is_none() {
        note("the flags that end in -b apply only to logs; B has its agent's figures");
    }
    let labels = Pair { a: options.a.as_str(), b: options.b.as_str() };
    let comparison = Comparison::new(jobs).map_err(|no_rate| {
        let label = if no_rate.side == "A" { labels.a } else { labels.b };
        anyhow!("cannot compare the runs: {label} {no_rate}")
    })?;
    if options.json {
        return to_json(&comparison);
    }
    let mut text = Vec::new();
    comparison::write(&mut text, &comparison, labels, &Term::stdout())?;
    Ok(String::from_utf8(text)?)
}

/// Each run's logs are read apart from the other's, so that the two are never joined into one job.
async fn find(argument: &str, config: AccountingConfig, finder: &mut Finder) -> Result<Job> {
    match finder.logs_named_by(argument).await? {
        Some(logs) => logs.only(logs.narrow(finder.read(slice::from_ref(&logs.path), config)?)?),
        None => Ok(Job { detail: None, ..finder.fetch(argument).await? }),
    }
}

impl Options {
    fn config_for_b(&self, mut config: AccountingConfig) -> AccountingConfig {
        config.gpus = self.gpus_b.map(|gpus| (gpus, GpuSource::Flag)).or(config.gpus);
        let model = self.gpu_model_b.as_ref().map(|name| printable(name.as_bytes()));
        config.gpu_model = model.or(config.gpu_model);
        if let Some(price) = self.gpu_price_b.clone() {
            config.prices = Prices::new([price], Some(config.prices.currency));
        }
        config
    }
}
