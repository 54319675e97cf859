//! `goodput run`: runs a command as it would run alone, and reports on it when it ends.
//!
//! ```text
//! command ─ pipe or pty ─ relay ─ our stdout or stderr
//!                           └─ copies ─ outlet ─ backlog ─ accountant
//! ```
//!
//! A relay is a process of its own that waits for nothing but its two ends, so nothing that
//! happens to this one can hold the command up.

mod accountant;
mod backlog;
mod command;
mod group_signal_probe;
mod name;
mod outlet;
mod records;
mod relay;
mod signals;
mod terminal;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use nix::sys::signal::{SigSet, Signal};
use rustix::io::Errno;

use crate::model::snapshot::Snapshot;
use crate::output::file::{Kind, OutputFile};
use crate::output::terminal::report;
use crate::parse::frame::Stream;
use crate::util::time;
use accountant::Accountant;
use backlog::Backlog;
use outlet::{Outlet, WriteError};
use signals::Signals;

#[derive(Args, Clone)]
pub struct Options {
    /// The job's name [default: that of the script or program]
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Use this profile instead of detecting one
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<String>,
    /// A folder of more profiles to detect among
    #[arg(long, value_name = "DIR", env = "GOODPUT_PROFILES")]
    profiles: Option<PathBuf>,
    /// Also write the report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// The processes that `run` starts beside the command.
#[derive(Clone, Copy, Subcommand)]
pub enum Helper {
    #[command(hide = true)]
    Relay,
    #[command(hide = true)]
    Witness,
}

impl Helper {
    pub fn run(self) -> Result<()> {
        _ = nix::sys::prctl::set_name(match self {
            Self::Relay => c"output-relay",
            Self::Witness => c"signal-witness",
        });
        match self {
            Self::Relay => relay::run(),
            Self::Witness => group_signal_probe::run(),
        }
    }

    /// It inherits our mask, which blocks all signals. It is not called goodput, so that
    /// `pkill goodput` means this process alone.
    fn command(self) -> Command {
        let (first, subcommand) = match self {
            Self::Relay => ("output", "relay"),
            Self::Witness => ("signal", "witness"),
        };
        let mut command = Command::new("/proc/self/exe");
        command.arg0(first).arg(subcommand).stderr(Stdio::null());
        command
    }
}

/// All that stands before the command starts.
struct Harness {
    signals: Signals,
    outlets: Vec<Outlet>,
    /// What the command gets as its stdout and stderr.
    inlets: [OwnedFd; 2],
    accountant: Accountant,
    write_error: Arc<WriteError>,
}

impl Harness {
    fn set_up(options: &Options) -> Result<Self> {
        // First, so that every thread and helper inherits the mask.
        let signals = Signals::intercept().context("cannot watch for signals")?;
        let backlog = Arc::new(Backlog::default());
        let write_error = Arc::new(WriteError::new());
        let open = |stream| {
            Outlet::open(stream, &backlog, &write_error).context("cannot relay the output")
        };
        let (outlet, stdout) = open(Stream::Stdout)?;
        let mut outlets = vec![outlet];
        // Only one channel keeps the order of writes to both.
        let stderr = if outlet::streams_are_joined() {
            stdout.try_clone()?
        } else {
            let (outlet, stderr) = open(Stream::Stderr)?;
            outlets.push(outlet);
            stderr
        };
        let accountant = Accountant::start(options.clone(), backlog, time::now())?;
        Ok(Self { signals, outlets, inlets: [stdout, stderr], accountant, write_error })
    }
}

/// Ends this process as the command ended.
pub fn run(options: Options) -> ! {
    let json = json_output(&options).unwrap_or_else(|error| {
        say(format_args!("{error:#}. The command was not started"));
        process::exit(1)
    });
    let mask = SigSet::thread_get_mask().unwrap_or_else(|_| SigSet::empty());
    let Harness { mut signals, outlets, inlets, accountant, write_error } =
        Harness::set_up(&options).unwrap_or_else(|error| {
            say(format_args!("{error:#}; the command runs without a report"));
            command::replace_us(&options.command, &mask)
        });
    let status = match signals.pass_on_to(|| command::start(&options.command, inlets, &mask)) {
        Ok(status) => status,
        Err(error) => process::exit(command::refused(&options.command, &error)),
    };
    accountant.command_ended(time::now(), status);

    let conclude = move || {
        outlets.iter().for_each(Outlet::ask_to_drain);
        outlets.into_iter().for_each(Outlet::wait_until_drained);
        match accountant.finish() {
            Ok(snapshot) => publish(&snapshot, json.as_ref()),
            Err(error) => say(format_args!("no report: {error}")),
        }
    };
    // On a thread, because a reader that never reads must not make us deaf to signals.
    let concluded = io::pipe().and_then(|(done, until_done)| {
        thread::Builder::new().spawn(move || {
            conclude();
            drop(until_done);
        })?;
        signals.wait_for(&done, status, accountant::PATIENCE + Duration::from_secs(1));
        Ok(())
    });
    if let Err(error) = concluded {
        say(format_args!("no report: {error}"));
    }
    drop(signals);
    match write_error.get() {
        Some(&error) if status.success() => command::end_as(status_after_lost_output(error)),
        _ => command::end_as(status),
    }
}

fn json_output(options: &Options) -> Result<Option<OutputFile>> {
    let inputs = options.command.iter().map(Path::new).chain([Path::new("/dev/stdin")]);
    options.json.as_ref().map(|path| OutputFile::new(path, Kind::JsonReport, inputs)).transpose()
}

/// The command's writes to the relay succeeded, so it never saw the error that would have failed
/// it alone. Its exit code 0 must not tell the caller that the output is complete.
fn status_after_lost_output(error: Errno) -> ExitStatus {
    if relay::means_reader_left(error) {
        return ExitStatus::from_raw(Signal::SIGPIPE as i32);
    }
    say(format_args!("exiting with 1, since some of the command's output was lost: {error}"));
    // A wait status holds the exit code in its second byte.
    ExitStatus::from_raw(1 << 8)
}

fn publish(snapshot: &Snapshot, json: Option<&OutputFile>) {
    if let Some(file) = json {
        let text = serde_json::to_string_pretty(snapshot).map_err(anyhow::Error::from);
        if let Err(error) = text.and_then(|text| file.write((text + "\n").as_bytes())) {
            say(format_args!("{error:#}"));
        }
    }
    console::set_colors_enabled(console::colors_enabled_stderr());
    // The command may have left a line open.
    let mut text = b"\n".to_vec();
    _ = report::write(&mut text, snapshot, &console::Term::stderr());
    _ = relay::write_all(rustix::stdio::stderr(), &text);
}

/// Unlike `eprintln!`, it does not panic if stderr is closed, and writes the line in one piece.
fn say(message: impl Display) {
    _ = io::stderr().write_all(format!("goodput: {message}\n").as_bytes());
}
