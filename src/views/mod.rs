//! The commands that show what agents know. They choose, sort and draw; the figures are the snapshot's.

mod cell;
mod checkpoints;
mod copy;
mod describe;
mod direction;
mod gpus;
mod jobs;
mod lookup;
mod manual;
mod metrics;
mod nodes;
mod sheet;
mod source;
mod table;
mod watch;

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use console::Term;
use serde::Serialize;

use crate::scope::Selection;
pub use cell::{Cell, full_name};
pub use manual::Manual;
use source::Source;
use table::Table;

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
    source: source::Options,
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
            |error| format!("{error:#}").lines().map(cell::plain).collect::<Vec<_>>().join("\n");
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
            Self { csv: true, .. } => table.csv(),
            _ => Ok(table.draw(width())),
        }
    }
}

fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}

/// For `report --csv`.
pub fn print_csv(selection: &Selection) -> Result<()> {
    print(&sheet::of(selection, None)?.csv()?)
}

/// `COLUMNS`, or else the terminal's own width. A pipe has none.
pub fn columns_of(screen: &Term) -> Option<usize> {
    let asked = std::env::var("COLUMNS").ok().and_then(|text| text.parse::<u16>().ok());
    let own = || screen.size_checked().map(|(_, columns)| columns);
    asked.filter(|columns| *columns > 0).or_else(own).map(usize::from)
}

fn width() -> Option<usize> {
    columns_of(&Term::stdout())
}
