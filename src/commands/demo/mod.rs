//! `goodput demo`: runs the real pipeline on a built-in recording, or on simulated jobs.
//!
//! This file reports on the recording, or on the log of `slow_job`. For `--serve`, `live` runs the
//! agent on a simulated `node`. `jobs` has a `plan` for each simulated job, `timeline` plays a plan
//! out in time, and `log_lines` writes each event as the job's framework would.

mod jobs;
mod live;
mod log_lines;
mod node;
mod plan;
mod slow_job;
mod timeline;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use clap::Args;

use super::report;
use crate::ledger::{self, LedgerInput, Source, View};
use crate::model::settings::{AccountingConfig, Prices};
use crate::model::snapshot::{GpuSource, JobList};
use crate::output::page;
use crate::parse::frame::Scratch;
use crate::parse::reader::Reader;
use crate::platform::logfile::discover;
use crate::platform::profile_dir;

macro_rules! recording {
    ($file:literal) => {
        ($file, include_bytes!(concat!("../../../tests/recorded/", $file)))
    };
}

/// The path and contents of the two pod logs of a job that was killed and resumed.
pub const RECORDING: [(&str, &[u8]); 2] = [
    recording!(
        "hf-info-preempt/pods/nlp_llama-instruct-c5xxp_f052dca0-a668-48bb-9170-0c79d2f86072/trainer/0.log"
    ),
    recording!(
        "hf-info-preempt/pods/nlp_llama-instruct-xtbfd_779c43ae-4400-4290-8730-877b7bbd2191/trainer/0.log"
    ),
];

/// A made-up GPU count, so that the report shows costs. The recorded job ran on a CPU.
const GPUS: u32 = 512;

pub const EXAMPLES: &str = "Examples:
  goodput demo
  goodput demo --slow
  goodput demo --html demo.html
  goodput demo --serve";

#[derive(Args)]
pub struct Options {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Write the report as a self-contained web page (- for standard output)
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    html: Option<PathBuf>,
    /// Report on a simulated job that waits for data and slows down
    #[arg(long, conflicts_with = "serve")]
    slow: bool,
    /// Run an agent on simulated jobs, to try the web page and commands such as `goodput watch`
    #[arg(long, conflicts_with_all = ["json", "html"])]
    serve: bool,
    /// The address to serve on [default: 127.0.0.1:9477]
    #[arg(long, value_name = "ADDR", requires = "serve")]
    listen: Option<String>,
    /// Require the token in this file for every request
    #[arg(long, value_name = "FILE", requires = "serve")]
    token_file: Option<PathBuf>,
    /// Require no token, even on an address that other machines can reach
    #[arg(long, requires = "serve")]
    insecure_no_token: bool,
}

pub fn run(options: &Options) -> Result<()> {
    if options.serve {
        return live::run(options);
    }
    let html = options.html.as_ref().map(|path| page::Destination::new(path, [])).transpose()?;
    let snapshot = if options.slow {
        eprintln!(
            "This job is simulated. Its goodput looks healthy, but its steps wait for data, and\n\
             after three hours they slow down. For a job of your own: goodput report LOG\n"
        );
        let (path, log) = slow_job::pod_log();
        account(&[(&path, log.as_bytes())], jobs::DATA_BOUND.gpus, Some("H100"), html.is_some())?
    } else {
        eprintln!(
            "These are the pod logs of a real Hugging Face Trainer job on a tiny model. It was\n\
         killed in step 97, and a new pod resumed from step 80. Its GPUs and their price\n\
         are simulated. For a job of your own: goodput report LOG\n\
         For a job that is slow: goodput demo --slow\n\
         For the live page: goodput demo --serve\n"
        );
        account(&RECORDING, GPUS, None, html.is_some())?
    };
    match &html {
        Some(destination) => page::write(snapshot, None, destination),
        None => report::print(&snapshot.into(), options.json),
    }
}

/// Returns the job that wrote these pod logs, as if it had run on `gpus` GPUs.
fn account(
    logs: &[(&str, &[u8])],
    gpus: u32,
    gpu_model: Option<&str>,
    has_detail: bool,
) -> Result<JobList> {
    let library = Arc::new(profile_dir::load(None, None)?);
    let source = |&(path, bytes): &(&str, &[u8])| {
        let mut reader = Reader::new(library.clone(), 0.0);
        reader.push(bytes, &mut Scratch::default());
        Source {
            origin: Arc::new(discover::identify(Path::new(path)).1),
            digest: Arc::new(reader.into_digest()),
        }
    };
    let (key, _) = discover::identify(Path::new(logs[0].0));
    let workload = LedgerInput::new(&key, logs.iter().map(source).collect());
    let prices = Prices::new("2.5".parse().ok(), None);
    let accounting = Arc::new(AccountingConfig {
        prices,
        gpus: Some((gpus, GpuSource::Simulated)),
        gpu_model: gpu_model.map(str::to_owned),
        has_detail,
        ..AccountingConfig::default()
    });
    let workload = LedgerInput { config: accounting, ..workload };
    Ok(JobList::from_iter(ledger::jobs(&workload, View::AsOfLastLine)))
}
