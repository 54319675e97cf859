//! The commands that show what agents know. They choose, sort and draw; the figures are the snapshot's.

mod checkpoints;
mod client;
mod copy;
mod describe;
mod direction;
mod gpus;
mod jobs;
mod lookup;
mod metrics;
mod nodes;
mod watch;

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use console::Term;
use serde::Serialize;

use crate::output::query::Selection;
use crate::output::terminal::table::Table;
use crate::output::terminal::text::terminal_width;
use crate::output::terminal::{job_csv, text};
use client::Source;

#[derive(Subcommand)]
pub enum Command {
    /// List the jobs that are running or queued
    #[command(after_long_help = jobs::EXAMPLES)]
    Jobs(Asking<jobs::Options>),
    /// Show jobs in full: summary, attempts, interruptions, trials and steps
    #[command(after_long_help = describe::EXAMPLES)]
    Describe(Asking<describe::Options>),
    /// List a job's checkpoints, or pick one
    #[command(after_long_help = checkpoints::EXAMPLES)]
    Checkpoints(Asking<checkpoints::Options>),
    /// List each GPU, and the job on it
    #[command(after_long_help = gpus::EXAMPLES)]
    Gpus(Asking<gpus::Options>),
    /// List each agent, with its GPUs and jobs
    #[command(after_long_help = nodes::EXAMPLES)]
    Nodes(Asking<Format>),
    /// Draw the last hour of CPU, memory and GPUs for every pod of a job
    #[command(after_long_help = metrics::EXAMPLES)]
    Metrics(Asking<metrics::Options>),
    /// Keep redrawing the alerts, jobs and GPUs
    #[command(after_long_help = watch::EXAMPLES)]
    Watch(Asking<watch::Options>),
}

#[derive(Args)]
pub struct Asking<View: Args> {
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    source: client::Options,
}

impl<View: Args> Asking<View> {
    fn show(self, draw: impl AsyncFnOnce(View, &Source) -> Result<String>) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let drawn = runtime.block_on(async {
            let source = Source::open(self.source).await?;
            let drawn = draw(self.view, &source).await;
            source
                .take_notes()
                .iter()
                .for_each(|note| _ = writeln!(io::stderr(), "goodput: {note}"));
            drawn
        });
        // A look-up of a name that hangs must not hold up the exit.
        runtime.shutdown_background();
        // An error may quote whatever answered.
        let plain =
            |error| format!("{error:#}").lines().map(text::sanitize).collect::<Vec<_>>().join("\n");
        print(&drawn.map_err(|error| anyhow!(plain(error)))?)
    }
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Jobs(asking) => {
                asking.view.check_usage();
                asking.show(jobs::draw)
            }
            Self::Describe(asking) => asking.show(describe::draw),
            Self::Checkpoints(asking) => asking.show(checkpoints::draw),
            Self::Gpus(asking) => asking.show(gpus::draw),
            Self::Nodes(asking) => asking.show(nodes::draw),
            Self::Metrics(asking) => asking.show(metrics::draw),
            Self::Watch(asking) => asking.show(watch::draw),
        }
    }
}

#[derive(Args, Clone, Copy)]
#[group(id = "format", multiple = false)]
pub struct Format {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Print CSV instead of a table
    #[arg(long)]
    csv: bool,
}

impl Format {
    fn of(self, table: &Table, whole: &impl Serialize) -> Result<String> {
        match self {
            Self { json: true, .. } => json(whole),
            Self { csv: true, .. } => table.to_csv(),
            _ => Ok(table.render(width())),
        }
    }
}

fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

pub fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}

/// For `report --csv`.
pub fn print_csv(selection: &Selection) -> Result<()> {
    print(&job_csv::selection_table(selection, None)?.to_csv()?)
}

fn width() -> Option<usize> {
    terminal_width(&Term::stdout())
}
