//! The commands that query running agents: `jobs`, `describe`, `compare`, `checkpoints`, `gpus`,
//! `nodes`, `usage`, `metrics` and `watch`.
//!
//! They sit outside the pipeline, as clients of an agent's HTTP API or readers of the exchange.
//! They filter, sort and format, and leave the accounting to the ledger.
//!
//! Each command has a file or directory of its name, with its `Options` and a `render` function
//! that returns the text for stdout. The others are shared:
//!
//! - [`client`] fetches jobs and node data, from one agent or from a whole cluster.
//! - [`lookup`] finds the job that a command-line argument names.
//! - [`finder`] lets `describe`, `compare` and `checkpoints` take a [`log_path`] in place of a job.
//! - [`direction`], [`trainer_state`] and [`copy`] help `checkpoints` to rank checkpoints, to find
//!   them on disk and to copy one.

mod checkpoints;
mod client;
mod compare;
mod copy;
mod describe;
mod direction;
mod finder;
mod gpus;
mod jobs;
mod log_path;
mod lookup;
mod metrics;
mod nodes;
mod trainer_state;
mod usage;
mod watch;

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use console::Term;
use serde::Serialize;

use super::report::log_options::LogOptions;
use crate::output::terminal::table::Table;
use crate::output::terminal::text::{sanitize, terminal_width};
use client::Client;
use finder::Finder;

#[derive(Subcommand)]
pub enum Command {
    /// List the jobs that are running or queued
    #[command(after_long_help = jobs::EXAMPLES)]
    Jobs(WithClient<jobs::Options>),
    /// Show jobs in full: summary, attempts, interruptions, trials and steps
    #[command(after_long_help = describe::EXAMPLES)]
    Describe(WithFinder<describe::Options>),
    /// Say which of two runs makes progress faster and cheaper, and where the difference comes from
    #[command(after_long_help = compare::EXAMPLES)]
    Compare(WithFinder<compare::Options>),
    /// List a job's checkpoints, or pick one to resume from or copy
    #[command(after_long_help = checkpoints::EXAMPLES)]
    Checkpoints(WithFinder<checkpoints::Options>),
    /// List each GPU, and the job that uses it
    #[command(after_long_help = gpus::EXAMPLES)]
    Gpus(WithClient<gpus::Options>),
    /// List each node that has an agent, with its GPUs and jobs
    #[command(after_long_help = nodes::EXAMPLES)]
    Nodes(WithClient<OutputFormat>),
    /// Show where every GPU-hour went: to jobs, to other workloads, or to nobody
    #[command(after_long_help = usage::EXAMPLES)]
    Usage(WithClient<usage::Options>),
    /// Chart the last hour of CPU, memory and GPU use for every pod of a job
    #[command(after_long_help = metrics::EXAMPLES)]
    Metrics(WithClient<metrics::Options>),
    /// Show alerts, jobs and GPUs, and keep refreshing them
    #[command(after_long_help = watch::EXAMPLES)]
    Watch(WithClient<watch::Options>),
}

/// A command's options, together with the connection flags that all of these commands share.
#[derive(Args)]
pub struct WithClient<T: Args> {
    #[command(flatten)]
    options: T,
    #[command(flatten)]
    connection: client::Options,
}

impl<T: Args> WithClient<T> {
    /// Connects, calls `render`, and prints the client's notes on stderr and the result on stdout.
    fn run(self, render: impl AsyncFnOnce(T, &Client) -> Result<String>) -> Result<()> {
        print_rendered(async {
            let client = Client::connect(self.connection).await?;
            let rendered = render(self.options, &client).await;
            client.take_notes().iter().for_each(|text| note(text));
            rendered
        })
    }
}

/// The options of a command that takes logs as well as jobs, with the flags for both.
#[derive(Args)]
pub struct WithFinder<T: Args> {
    #[command(flatten)]
    options: T,
    #[command(flatten, next_help_heading = "For logs")]
    logs: LogOptions,
    #[command(flatten)]
    connection: client::Options,
}

impl<T: Args> WithFinder<T> {
    /// Calls `render`, and prints the finder's notes on stderr and the result on stdout.
    fn run(self, render: impl AsyncFnOnce(T, &mut Finder) -> Result<String>) -> Result<()> {
        print_rendered(async {
            let mut finder = Finder::new(self.logs, self.connection);
            let rendered = render(self.options, &mut finder).await;
            finder.into_notes().iter().for_each(|text| note(text));
            rendered
        })
    }
}

fn print_rendered(render: impl Future<Output = Result<String>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let rendered = runtime.block_on(render);
    // A DNS look-up that hangs must not delay the exit.
    runtime.shutdown_background();
    // An error may quote the response of any server.
    let sanitized =
        |error| format!("{error:#}").lines().map(sanitize).collect::<Vec<_>>().join("\n");
    print(&rendered.map_err(|error| anyhow!(sanitized(error)))?)
}

/// Prints a warning on stderr, so that it accompanies any output format.
fn note(text: &str) {
    _ = writeln!(io::stderr(), "goodput: {}", sanitize(text));
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Jobs(command) => {
                command.options.check_usage();
                command.run(jobs::render)
            }
            Self::Describe(command) => command.run(describe::render),
            Self::Compare(command) => command.run(compare::render),
            Self::Checkpoints(command) => command.run(checkpoints::render),
            Self::Gpus(command) => command.run(gpus::render),
            Self::Nodes(command) => command.run(nodes::render),
            Self::Usage(command) => {
                command.options.check_usage();
                command.run(usage::render)
            }
            Self::Metrics(command) => command.run(metrics::render),
            Self::Watch(command) => command.run(watch::render),
        }
    }
}

#[derive(Args, Clone, Copy)]
#[group(id = "format", multiple = false)]
pub struct OutputFormat {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Print CSV instead of a table
    #[arg(long)]
    csv: bool,
}

impl OutputFormat {
    /// Returns `json_value` for `--json`, and otherwise `table`, as CSV or for the terminal.
    fn render(self, table: &Table, json_value: &impl Serialize) -> Result<String> {
        match self {
            Self { json: true, .. } => to_json(json_value),
            Self { csv: true, .. } => table.to_csv(),
            _ => Ok(table.render(stdout_width())),
        }
    }
}

fn to_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

/// Writes `text` to stdout. Unlike `print!`, this returns an error when the pipe is closed.
pub fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}

fn stdout_width() -> Option<usize> {
    terminal_width(&Term::stdout())
}
