//! `goodput run`: runs a command as it would run alone, and reports on it when it ends.
//!
//! ```text
//! command ─ pipe or pty ─ relay ─ our stdout or stderr
//!                           └─ copies ─ outlet ─ backlog ─ accountant
//! ```
//!
//! The command must never be held up or killed by goodput. So each output stream is forwarded by a
//! separate process, the relay, which waits only for its two ends and outlives goodput.
//!
//! - `command` starts the command, and makes goodput exit in the same way.
//! - `relay` is the forwarding process. `outlet` starts it and receives its copies of the output.
//!   `terminal` makes the pty that is used in place of a pipe when the stream is a terminal.
//! - `backlog` queues the copies, `records` formats them for the parser, and `accountant` parses
//!   them and computes the report. `name` names the job, and `destinations` writes the report.
//! - `process_tree` watches for restarts among the command's descendants, and `event_files` reads
//!   the TensorBoard event files that they write.
//! - `signals` forwards signals to the command, with the help of `group_signal_probe`.

mod accountant;
mod backlog;
mod command;
mod destinations;
mod event_files;
mod group_signal_probe;
mod name;
mod outlet;
mod process_tree;
mod records;
mod relay;
mod signals;
mod terminal;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use nix::sys::signal::{SigSet, Signal};
use rustix::io::Errno;

use super::report::cost::CostFlags;
use crate::parse::frame::Stream;
use crate::util::time;
use accountant::Accountant;
use backlog::Backlog;
use command::Outputs;
use destinations::Destinations;
use outlet::{Outlet, WriteError};
use signals::Signals;

#[derive(Args, Clone)]
pub struct Options {
    /// The job's name [default: the name of the script or program]
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Use this profile instead of detecting one
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<String>,
    /// Add the profiles in this directory to the built-in ones
    #[arg(long, value_name = "DIR", env = "GOODPUT_PROFILES")]
    profiles: Option<PathBuf>,
    #[command(flatten)]
    cost: CostFlags,
    /// Also write the report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the report to this file, as a self-contained web page (- for standard output)
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// The hidden subcommands with which `run` starts its helper processes.
#[derive(Clone, Copy, Subcommand)]
pub enum Helper {
    #[command(hide = true)]
    Relay,
    #[command(hide = true, name = "probe")]
    SignalProbe,
}

impl Helper {
    pub fn run(self) -> Result<()> {
        _ = nix::sys::prctl::set_name(match self {
            Self::Relay => c"output-relay",
            Self::SignalProbe => c"signal-probe",
        });
        match self {
            Self::Relay => relay::run(),
            Self::SignalProbe => group_signal_probe::run(),
        }
    }

    /// Returns the command that starts this helper.
    ///
    /// The helper inherits our signal mask, which blocks all signals. Its name does not contain
    /// "goodput", so that `pkill goodput` does not reach it.
    fn command(self) -> Command {
        let (program_name, subcommand) = match self {
            Self::Relay => ("output", "relay"),
            Self::SignalProbe => ("signal", "probe"),
        };
        let mut command = Command::new("/proc/self/exe");
        command.arg0(program_name).arg(subcommand).stderr(Stdio::null());
        command
    }
}

/// Everything that is set up before the command starts.
struct Harness {
    signals: Signals,
    outlets: Vec<Outlet>,
    outputs: Outputs,
    accountant: Accountant,
    write_error: Arc<WriteError>,
}

impl Harness {
    fn set_up(options: &Options) -> Result<Self> {
        // This comes first, so that every thread and helper inherits the signal mask.
        let signals = Signals::intercept().context("cannot watch for signals")?;
        let backlog = Arc::new(Backlog::default());
        let write_error = Arc::new(WriteError::new());
        let open = |stream| {
            Outlet::open(stream, &backlog, &write_error).context("cannot relay the output")
        };
        let (outlet, stdout) = open(Stream::Stdout)?;
        let mut outlets = vec![outlet];
        // If both streams go to one place, only a shared pipe keeps their writes in order.
        let stderr = if outlet::streams_are_joined() {
            stdout.try_clone()?
        } else {
            let (outlet, stderr) = open(Stream::Stderr)?;
            outlets.push(outlet);
            stderr
        };
        let accountant = Accountant::start(options.clone(), backlog, time::now())?;
        Ok(Self { signals, outlets, outputs: Outputs { stdout, stderr }, accountant, write_error })
    }
}

/// Runs the command, prints the report, and exits with the command's exit code or signal.
pub fn run(options: Options) -> ! {
    let destinations = Destinations::check(&options).unwrap_or_else(|error| {
        print_message(format_args!("{error:#}. The command was not started"));
        process::exit(1)
    });
    let original_mask = SigSet::thread_get_mask().unwrap_or_else(|_| SigSet::empty());
    let Harness { mut signals, outlets, outputs, accountant, write_error } =
        Harness::set_up(&options).unwrap_or_else(|error| {
            print_message(format_args!("{error:#}; the command runs without a report"));
            command::exec(&options.command, &original_mask)
        });
    let status = match signals
        .forward_until_exit(|| command::start(&options.command, outputs, &original_mask))
    {
        Ok(status) => status,
        Err(error) => process::exit(command::report_start_failure(&options.command, &error)),
    };
    accountant.command_ended(time::now(), status);

    let finish = move || {
        outlets.iter().for_each(Outlet::ask_to_drain);
        outlets.into_iter().for_each(Outlet::wait_until_drained);
        match accountant.finish() {
            Ok(snapshot) => destinations.write(snapshot),
            Err(error) => print_message(format_args!("no report: {error}")),
        }
    };
    // Finishing blocks for as long as our output is not read. It runs on another thread, so that a
    // signal can still end this process.
    let finished = io::pipe().and_then(|(done, closes_when_done)| {
        thread::Builder::new().spawn(move || {
            finish();
            drop(closes_when_done);
        })?;
        signals.wait_for_report(&done, status, accountant::REPORT_TIMEOUT + Duration::from_secs(1));
        Ok(())
    });
    if let Err(error) = finished {
        print_message(format_args!("no report: {error}"));
    }
    drop(signals);
    match write_error.get() {
        Some(&error) if status.success() => command::exit_as(status_after_lost_output(error)),
        _ => command::exit_as(status),
    }
}

/// Returns the status to exit with when the command succeeded but some of its output was lost.
///
/// The command's writes to the relay succeeded, so it never saw the error that it would have got
/// without goodput. Exit code 0 would wrongly tell the caller that the output is complete.
fn status_after_lost_output(error: Errno) -> ExitStatus {
    if relay::means_reader_left(error) {
        return ExitStatus::from_raw(Signal::SIGPIPE as i32);
    }
    print_message(format_args!(
        "exiting with 1, since some of the command's output was lost: {error}"
    ));
    // A wait status holds the exit code in its second byte.
    ExitStatus::from_raw(1 << 8)
}

/// Prints a message to stderr in one write. Unlike `eprintln!`, this does not panic if stderr is
/// closed.
fn print_message(message: impl Display) {
    _ = io::stderr().write_all(format!("goodput: {message}\n").as_bytes());
}
