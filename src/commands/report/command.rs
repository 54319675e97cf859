//! The flags of `goodput report`, and the choice of its output format.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::cost::CostFlags;
use super::files;
use crate::commands::inspect;
use crate::model::redact::Policy;
use crate::model::settings::AccountingConfig;
use crate::output::page;
use crate::output::query::JobQuery;
use crate::platform::profile_dir;
use crate::util::flags::Switch;

pub const EXAMPLES: &str = "Examples:
  goodput report slurm-1234.out slurm-1234.err
  goodput report slurm-1234.out --explain
  goodput report /var/log/pods --json
  kubectl logs --timestamps my-pod | goodput report -
  goodput report loki-export.jsonl
  goodput report /var/log/pods --since 7d --by namespace
  goodput report slurm-1234.out --html report.html
  goodput report --job pretrain 'logs/slurm-*.out'";

#[derive(Args)]
pub struct Options {
    /// Log files, directories or globs, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Use this profile instead of detecting one
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<String>,
    /// Add the profiles in this directory to the built-in ones
    #[arg(long, value_name = "DIR", env = "GOODPUT_PROFILES")]
    profiles: Option<PathBuf>,
    /// Treat all the logs as one job with this name
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    #[command(flatten)]
    cost: CostFlags,
    #[command(flatten)]
    scope: JobQuery,
    /// List each decision behind the figures, with its rule and its log line
    ///
    /// The decisions are each job's attempts, rollbacks, checkpoints, evaluations, stalls, causes
    /// and end, and the lines that were set aside. With --json, each job gets a `decisions` array.
    /// Cannot be combined with --csv, --by or --html, which have no place for them.
    #[arg(long, conflicts_with_all = ["csv", "by", "html"])]
    explain: bool,
    /// Leave out the text of log lines, and keep their numbers
    #[arg(long, env = "GOODPUT_NO_EVIDENCE", switch())]
    no_evidence: Option<bool>,
    /// Print CSV instead of a table: a row for each job, or for each group of --by
    #[arg(long, conflicts_with_all = ["json", "html"])]
    csv: bool,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Write the report as a self-contained web page (- for standard output)
    #[arg(long, value_name = "FILE", conflicts_with_all = ["json", "since", "until"])]
    html: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    options.scope.check_usage();
    let library = profile_dir::load(options.profiles.as_deref(), options.profile.as_deref())?;
    let accounting = AccountingConfig {
        has_detail: options.html.is_some(),
        lists_decisions: options.explain,
        redaction: Policy::new(options.no_evidence != Some(true)),
        ..options.cost.into_config()
    };
    let logs = files::find(&options.paths)?;
    // The destination is checked before the logs are read, which can take long.
    let inputs = files::paths_of(&logs);
    let html = options.html.map(|path| page::Destination::new(&path, inputs)).transpose()?;
    let snapshot = super::snapshot(&logs, library, options.job.as_deref(), accounting)?;
    match &html {
        Some(destination) => page::write(snapshot.into(), options.scope.by, destination),
        None if options.csv => inspect::print_csv(&super::select(snapshot, &options.scope)),
        None => super::print(&super::select(snapshot, &options.scope), options.json),
    }
}
