//! Waits for the command, and sees that each signal reaches it once.

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{fs, io, thread};

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, kill, raise};
use nix::unistd::{Pid, getpgid, getpgrp};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{WaitOptions, wait};

use super::group_signal_probe::{GroupSignalProbe, Inbox, Received};
use super::relay::is_ready;

/// How long a scheduler that signals a job's processes one by one may take to reach the witness.
const SWEEP: Duration = Duration::from_millis(20);
const STOPS: [Signal; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];
const FROM_TERMINAL: [Signal; 6] = [SIGINT, SIGQUIT, SIGWINCH, SIGTSTP, SIGTTIN, SIGTTOU];

impl Received {
    fn among(self, signals: &[Signal]) -> Option<Signal> {
        signals.iter().copied().find(|&signal| signal as i32 == self.number)
    }
}

pub struct Signals {
    inbox: Inbox,
    witness: Option<GroupSignalProbe>,
    /// The stop that we were asked for, and will make once the command has.
    stop: Option<Signal>,
}

impl Signals {
    /// Blocks all signals. With no handler set, those that are ignored stay so in the command.
    pub fn intercept() -> io::Result<Self> {
        SigSet::all().thread_block()?;
        keep_exit_statuses()?;
        Ok(Self { inbox: Inbox::open()?, witness: Some(GroupSignalProbe::start()?), stop: None })
    }

    /// Returns when the command that `start` gives has ended.
    pub fn pass_on_to(
        &mut self,
        start: impl FnOnce() -> io::Result<Pid>,
    ) -> io::Result<ExitStatus> {
        let too_early = self.take();
        let command = start()?;
        if !too_early.is_empty() {
            self.ask_witness();
            too_early.iter().for_each(|signal| send(signal.number, command));
        }
        let mut is_stopped = false;
        loop {
            // Of any child: the helpers are ours, and as a container's first process so are orphans.
            let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
            while let Some((child, status)) = wait(changes)? {
                if child.as_raw_pid() != command.as_raw() {
                    continue;
                } else if status.exited() || status.signaled() {
                    return Ok(ExitStatus::from_raw(status.as_raw()));
                }
                is_stopped = status.stopped();
            }
            // The shell watches us, not the command.
            if let Some(signal) = self.stop.take_if(|_| is_stopped) {
                let only = SigSet::from(signal);
                _ = (raise(signal), only.thread_unblock(), only.thread_block());
            }
            is_ready(&self.inbox.0, PollFlags::IN, None);
            self.pass_on(command);
        }
    }

    fn pass_on(&mut self, command: Pid) {
        let (mut ours, mut shared) = (Vec::new(), Vec::new());
        // Until both have been asked about the same signals, or it is clear that they keep coming.
        for round in 0..5 {
            let more = self.take();
            if more.is_empty() {
                break;
            } else if round == 0 {
                thread::sleep(SWEEP);
            }
            ours.extend(more);
            shared.extend(self.ask_witness());
        }
        let has_own_group = getpgid(Some(command)).is_ok_and(|group| group != getpgrp());
        for signal in ours {
            if signal.among(&[SIGCONT]).is_some() {
                self.stop = None;
            }
            self.stop = signal.among(&STOPS).or(self.stop);
            let is_shared = shared.contains(&signal)
                || signal.sender == 0
                    && self.witness.is_none()
                    && signal.among(&FROM_TERMINAL).is_some();
            if signal.sender == command.as_raw() as u32 {
                // It meant its parent, or its group.
            } else if !is_shared {
                send(signal.number, command);
            } else if has_own_group {
                // Without us it would have led the job's group, and so stayed in it.
                send(signal.number, Pid::from_raw(-command.as_raw()));
            }
        }
    }

    /// Leaves out those that are our own affair, such as the SIGPIPE of one of our writes.
    fn take(&self) -> Vec<Received> {
        let mut signals = self.inbox.take();
        signals.retain(|each| each.sender != process::id() && each.among(&[SIGCHLD]).is_none());
        signals
    }

    fn ask_witness(&mut self) -> Vec<Received> {
        let answer = self.witness.as_mut().and_then(|witness| witness.ask().ok());
        answer.unwrap_or_else(|| {
            self.witness = None;
            Vec::new()
        })
    }

    /// For after the command's end: waits until `done` closes, but once asked to quit only for `grace`.
    pub fn wait_for(&self, done: impl AsFd, status: ExitStatus, grace: Duration) {
        _ = SigSet::from_iter(STOPS).thread_unblock();
        let quits = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
        let was_terminated = status.signal() == Some(SIGTERM as i32);
        while !was_terminated && !self.take().iter().any(|signal| signal.among(&quits).is_some()) {
            let mut either =
                [PollFd::new(&done, PollFlags::IN), PollFd::new(&self.inbox.0, PollFlags::IN)];
            _ = poll(&mut either, None);
            if !either[0].revents().is_empty() {
                return;
            }
        }
        is_ready(done, PollFlags::IN, grace.try_into().ok().as_ref());
    }
}

fn send(number: i32, to: Pid) {
    match Signal::try_from(number) {
        Ok(signal) => _ = kill(to, signal),
        // Safe Rust has no way to send a real-time signal.
        Err(_) => {
            let script = format!("kill -{number} {to}");
            _ = Command::new("/bin/sh").args(["-c", &script]).stderr(Stdio::null()).spawn();
        }
    }
}

/// While SIGCHLD is ignored the kernel discards exit statuses. Any handler ends that, and tokio
/// sets one safely and for good.
fn keep_exit_statuses() -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    let status = fs::read_to_string("/proc/self/status")?;
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    if ignored.is_some_and(|mask| mask & (1 << (SIGCHLD as i32 - 1)) != 0) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        runtime.block_on(async { signal(SignalKind::child()).map(drop) })?;
    }
    Ok(())
}
