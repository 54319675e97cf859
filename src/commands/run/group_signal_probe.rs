//! A process in the command's process group that only notes the signals it gets.
//!
//! Nothing in a signal tells whether it was sent to us alone or to all the job: by the terminal,
//! `kill %1`, `timeout` or a scheduler. If the witness has it too, so has the command.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::Duration;

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use serde::{Deserialize, Serialize};

use super::Helper;

const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Received {
    pub number: i32,
    /// 0 for the kernel.
    pub sender: u32,
}

/// The signals of a process that blocks them all.
pub struct Inbox(pub SignalFd);

impl Inbox {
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

/// Answers each byte on stdin with a line on stdout.
pub fn run() -> anyhow::Result<()> {
    let inbox = Inbox::open()?;
    while io::stdin().read(&mut [0])? > 0 {
        writeln!(io::stdout(), "{}", serde_json::to_string(&inbox.take())?)?;
    }
    Ok(())
}

pub struct GroupSignalProbe {
    process: Child,
    socket: BufReader<UnixStream>,
}

impl GroupSignalProbe {
    pub fn start() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        let theirs = OwnedFd::from(theirs);
        let process =
            Helper::Witness.command().stdin(theirs.try_clone()?).stdout(theirs).spawn()?;
        Ok(Self { process, socket: BufReader::new(ours) })
    }

    /// What it has got since it was last asked.
    pub fn ask(&mut self) -> io::Result<Vec<Received>> {
        let mut answer = String::new();
        self.socket.get_mut().write_all(b"?")?;
        self.socket.read_line(&mut answer)?;
        Ok(serde_json::from_str(&answer)?)
    }
}

impl Drop for GroupSignalProbe {
    fn drop(&mut self) {
        // If it has been reaped, its id may be another's by now.
        if matches!(self.process.try_wait(), Ok(None)) && self.process.kill().is_ok() {
            _ = self.process.wait();
        }
    }
}
