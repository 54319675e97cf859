//! The command line: one module for each subcommand. This is the top layer, which wires the others
//! together.
//!
//! - `agent` follows a node's logs, and serves and exports its jobs. `doctor` checks its setup.
//! - `report` accounts for logs that already exist, and `run` for one command's output.
//! - `inspect` has the commands that query running agents, such as `jobs`. Of those, `describe`,
//!   `checkpoints` and `compare` also take logs.
//! - `profile` helps to write profiles, `demo` shows goodput on built-in jobs, and `manual`
//!   generates completions and man pages.
//!
//! The doc comments on clap's types are the text of `--help`.

pub mod agent;
pub mod demo;
mod doctor;
mod inspect;
mod manual;
mod profile;
mod report;
mod run;

use std::process::ExitCode;
use std::{env, io};

use anyhow::Result;
use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};

/// Shows how much of a training job's time became progress, where the rest went, and why, from the
/// logs that the job already writes.
#[derive(Parser)]
#[command(version, after_help = "New here? Try `goodput demo`.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Read training logs, and report where each job's time went
    #[command(after_long_help = report::command::EXAMPLES)]
    Report(report::command::Options),
    /// Run a training command, and report where its time went when it ends
    #[command(after_long_help = RUN_EXAMPLES)]
    Run(run::Options),
    #[command(flatten)]
    RunHelper(run::Helper),
    /// Follow this node's logs, and serve and export each job's figures
    #[command(after_long_help = AGENT_EXAMPLES)]
    Agent(Box<agent::Options>),
    /// Check that the agent can work with its settings, and say how to fix each problem
    #[command(after_long_help = DOCTOR_EXAMPLES)]
    Doctor(Box<doctor::Options>),
    #[command(flatten)]
    Inspect(Box<inspect::Command>),
    /// List, check and test profiles: the rules that recognise a framework's log lines
    #[command(
        after_help = "To make goodput understand your job's log, see `goodput profile --help`."
    )]
    #[command(after_long_help = profile::HELP)]
    Profile(profile::Options),
    /// Report on a built-in recording of a job that is killed and resumed, or serve simulated jobs
    #[command(after_long_help = demo::EXAMPLES)]
    Demo(demo::Options),
    #[command(flatten)]
    Manual(manual::Manual),
}

const RUN_EXAMPLES: &str = "Examples:
  goodput run -- python train.py
  goodput run --job pretrain --json report.json -- torchrun --nproc-per-node 8 train.py
  goodput run --gpus 8 --gpu-price 2.5 --html report.html -- python train.py

The command's output, signals and exit code pass through unchanged, and the report goes to stderr.
If goodput fails, the command keeps running. If the command's output cannot be written, the exit
code is never 0.

Each line is timed as it arrives, so the command gets PYTHONUNBUFFERED=1 unless that is set.";

const AGENT_EXAMPLES: &str = "Examples:
  goodput agent --logs '/scratch/runs/*/train.log'
  OTEL_EXPORTER_OTLP_ENDPOINT=http://collector:4318 goodput agent --tag cluster=east

A flag overrides its environment variable, which overrides the --config file. OTLP export is
configured by the standard OTEL_* variables, and is off until an endpoint is set. GOODPUT_LOG sets
the level of the agent's own log. To check the settings, give the same ones to `goodput doctor`.";

const DOCTOR_EXAMPLES: &str = "Examples:
  sudo goodput doctor --config /etc/goodput/goodput.yaml
  kubectl exec daemonset/goodput -- goodput doctor

Run doctor as the agent's user, with the agent's flags and variables. It changes nothing, so it is
safe while the agent is running. The exit code is 1 if a check fails.";

/// Runs the `goodput` command with this process's arguments.
pub fn main() -> ExitCode {
    crate::platform::panic_hook::install();
    match run(parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has seen enough, as in `goodput jobs | head`.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("goodput: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Parses the arguments. An empty environment variable counts as unset, since an empty value in a
/// Helm chart produces one.
fn parse() -> Cli {
    let ignore_empty_variable = |arg: Arg| {
        if arg.get_env().and_then(env::var_os).is_some_and(|value| value.is_empty()) {
            arg.env(None)
        } else {
            arg
        }
    };
    let matches = Cli::command()
        .mut_subcommands(|command| command.mut_args(ignore_empty_variable))
        .get_matches();
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Report(options) => report::command::run(options),
        Command::Run(options) => run::run(options),
        Command::RunHelper(helper) => helper.run(),
        Command::Agent(options) => agent::run(*options),
        Command::Doctor(options) => doctor::run(*options),
        Command::Inspect(command) => command.run(),
        Command::Manual(manual) => manual.run(Cli::command()),
        Command::Profile(options) => profile::run(options),
        Command::Demo(options) => demo::run(&options),
    }
}
