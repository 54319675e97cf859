//! The flags of `goodput report`, and the choice of its output format.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::log_options::LogOptions;
use super::{files, min_goodput};
use crate::model::settings::AccountingConfig;
use crate::output::page;
use crate::output::query::{JobQuery, QueryResult};
use crate::output::terminal::job_csv;

pub const EXAMPLES: &str = "Examples:
  goodput report slurm-1234.out slurm-1234.err
  goodput report slurm-1234.out --explain
  goodput report /var/log/pods --json
  kubectl logs --timestamps my-pod | goodput report -
  goodput report loki-export.jsonl
  goodput report /var/log/pods --since 7d --by namespace
  goodput report slurm-1234.out --html report.html
  goodput report slurm-1234.out --min-goodput 0.9
  goodput report --job pretrain 'logs/slurm-*.out'";

#[derive(Args)]
pub struct Options {
    /// Log files, directories or globs, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Treat all the logs as one job with this name
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    #[command(flatten)]
    logs: LogOptions,
    #[command(flatten)]
    scope: JobQuery,
    /// List each decision behind the figures, with its rule and its log line
    ///
    /// The decisions are each job's attempts, rollbacks, checkpoints, evaluations, stalls, causes
    /// and end, and the lines that were set aside. With --json, each job gets a `decisions` array.
    /// Cannot be combined with --csv, --by or --html, which have no place for them.
    #[arg(long, conflicts_with_all = ["csv", "by", "html"])]
    explain: bool,
    /// Exit with code 1 if a job's goodput is unknown, or below this ratio from 0 to 1
    #[arg(long, value_name = "RATIO", value_parser = min_goodput::parse_ratio)]
    #[arg(allow_negative_numbers = true)]
    min_goodput: Option<f64>,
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
    let library = options.logs.library()?;
    let accounting = AccountingConfig {
        has_detail: options.html.is_some(),
        lists_decisions: options.explain,
        ..options.logs.config()
    };
    let logs = files::find(&options.paths)?;
    // The destination is checked before the logs are read, which can take long.
    let inputs = files::paths_of(&logs);
    let html = options.html.map(|path| page::Destination::new(&path, inputs)).transpose()?;
    let snapshot = super::snapshot(&logs, library, options.job.as_deref(), accounting)?;
    // The verdict is returned first, because a closed pipe counts as a success.
    if let Some(destination) = &html {
        let jobs = snapshot.jobs.iter().map(|accounted| &accounted.job);
        let verdict = min_goodput::check(options.min_goodput, jobs, &[]);
        return verdict.and(page::write(snapshot.into(), options.scope.by, destination));
    }
    let selection = super::select(snapshot, &options.scope);
    let undated = selection.period.as_ref().map_or(&[][..], |period| &period.undated_jobs);
    let verdict = min_goodput::check(options.min_goodput, selection.snapshot.jobs.iter(), undated);
    verdict.and(if options.csv {
        print_csv(&selection)
    } else {
        super::print(&selection, options.json)
    })
}

/// Prints the same columns as `jobs --csv` does.
fn print_csv(selection: &QueryResult) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(job_csv::selection_table(selection, None)?.to_csv()?.as_bytes())?;
    Ok(out.flush()?)
}
