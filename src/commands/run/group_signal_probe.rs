//! A helper process in the command's process group that only records the signals it receives.
//!
//! A signal does not say whether it was sent to goodput alone or to the whole job, as the terminal,
//! `kill %1`, `timeout` and schedulers do. If the probe has received a signal too, so has the
//! command, and goodput must not forward it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::Duration;

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use serde::{Deserialize, Serialize};

use super::Helper;

/// How long goodput waits for the probe's answer before it gives up on the probe. No signal is
/// forwarded during this wait.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// A signal that a process has received.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Received {
    pub number: i32,
    /// The sender's process id, or 0 for the kernel.
    pub sender: u32,
}

/// Reads the pending signals of this process, which must have blocked all signals.
pub struct PendingSignals(pub SignalFd);

impl PendingSignals {
    pub fn open() -> io::Result<Self> {
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        Ok(Self(SignalFd::with_flags(&SigSet::all(), flags)?))
    }

    pub fn take(&self) -> Vec<Received> {
        std::iter::from_fn(|| self.0.read_signal().ok().flatten())
            .map(|info| Received { number: info.ssi_signo as i32, sender: info.ssi_pid })
            .collect()
    }
}

/// The probe's main function. It answers each byte on stdin with a JSON line of the pending
/// signals.
pub fn run() -> anyhow::Result<()> {
    let pending = PendingSignals::open()?;
    while io::stdin().read(&mut [0])? > 0 {
        writeln!(io::stdout(), "{}", serde_json::to_string(&pending.take())?)?;
    }
    Ok(())
}

/// goodput's handle of the probe process, which is killed when this is dropped.
pub struct GroupSignalProbe {
    process: Child,
    socket: BufReader<UnixStream>,
}

impl GroupSignalProbe {
    pub fn start() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let theirs = OwnedFd::from(theirs);
        let process =
            Helper::SignalProbe.command().stdin(theirs.try_clone()?).stdout(theirs).spawn()?;
        Ok(Self { process, socket: BufReader::new(ours) })
    }

    /// Returns the signals that the probe has received since the previous call.
    pub fn ask(&mut self) -> io::Result<Vec<Received>> {
        let mut answer = String::new();
        self.socket.get_mut().write_all(b"?")?;
        self.socket.read_line(&mut answer)?;
        Ok(serde_json::from_str(&answer)?)
    }
}

impl Drop for GroupSignalProbe {
    fn drop(&mut self) {
        // If the probe has already been reaped, its id may belong to another process.
        if matches!(self.process.try_wait(), Ok(None)) && self.process.kill().is_ok() {
            _ = self.process.wait();
        }
    }
}
