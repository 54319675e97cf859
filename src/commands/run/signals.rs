//! Waits for the command, and makes sure that each signal reaches it exactly once.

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

use super::group_signal_probe::{GroupSignalProbe, PendingSignals, Received};
use super::relay::is_ready;

/// How long to wait before asking the probe. A scheduler that signals a job's processes one by one
/// needs time to reach it.
const PROBE_DELAY: Duration = Duration::from_millis(20);
/// How many times to compare signals with the probe before forwarding, if new ones keep arriving.
const MAX_PROBE_ROUNDS: usize = 5;
const STOP_SIGNALS: [Signal; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];
/// The signals that a terminal sends to the whole foreground process group.
const TERMINAL_SIGNALS: [Signal; 6] = [SIGINT, SIGQUIT, SIGWINCH, SIGTSTP, SIGTTIN, SIGTTOU];

impl Received {
    /// Returns this signal if it is one of `signals`.
    fn among(self, signals: &[Signal]) -> Option<Signal> {
        signals.iter().copied().find(|&signal| signal as i32 == self.number)
    }
}

/// Receives every signal that is sent to goodput.
///
/// Call `intercept` before starting any thread or process, then `forward_until_exit`, and then
/// `wait_for_report`.
pub struct Signals {
    pending: PendingSignals,
    /// `None` once the probe has failed to answer.
    probe: Option<GroupSignalProbe>,
    /// A stop signal that we received, and will obey once the command has stopped.
    deferred_stop: Option<Signal>,
}

impl Signals {
    /// Blocks all signals. No handler is installed, so the command inherits the ignored ones.
    pub fn intercept() -> io::Result<Self> {
        SigSet::all().thread_block()?;
        keep_exit_statuses()?;
        Ok(Self {
            pending: PendingSignals::open()?,
            probe: Some(GroupSignalProbe::start()?),
            deferred_stop: None,
        })
    }

    /// Starts the command with `start`, and forwards signals to it until it ends.
    pub fn forward_until_exit(
        &mut self,
        start: impl FnOnce() -> io::Result<Pid>,
    ) -> io::Result<ExitStatus> {
        let before_start = self.take();
        let command = start()?;
        if !before_start.is_empty() {
            self.ask_probe();
            before_start.iter().for_each(|signal| send(signal.number, command));
        }
        let mut is_stopped = false;
        loop {
            // Reap every child: the helpers, and also orphans if we are a container's first
            // process.
            let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
            while let Some((child, status)) = wait(changes)? {
                if child.as_raw_pid() != command.as_raw() {
                    continue;
                } else if status.exited() || status.signaled() {
                    return Ok(ExitStatus::from_raw(status.as_raw()));
                }
                is_stopped = status.stopped();
            }
            // The shell's job control watches goodput, so goodput must stop when the command does.
            if is_stopped && let Some(signal) = self.deferred_stop.take() {
                let only = SigSet::from(signal);
                _ = (raise(signal), only.thread_unblock(), only.thread_block());
            }
            is_ready(&self.pending.0, PollFlags::IN, None);
            self.forward(command);
        }
    }

    /// Sends the pending signals to the command, except those that it has received directly.
    fn forward(&mut self, command: Pid) {
        let mut ours = Vec::new();
        let mut seen_by_probe = Vec::new();
        // Repeat until no signal has arrived since the probe was last asked.
        for round in 0..MAX_PROBE_ROUNDS {
            let more = self.take();
            if more.is_empty() {
                break;
            } else if round == 0 {
                thread::sleep(PROBE_DELAY);
            }
            ours.extend(more);
            seen_by_probe.extend(self.ask_probe());
        }
        let has_own_group = getpgid(Some(command)).is_ok_and(|group| group != getpgrp());
        for signal in ours {
            if signal.among(&[SIGCONT]).is_some() {
                self.deferred_stop = None;
            }
            self.deferred_stop = signal.among(&STOP_SIGNALS).or(self.deferred_stop);
            let was_sent_to_group = seen_by_probe.contains(&signal)
                || signal.sender == 0
                    && self.probe.is_none()
                    && signal.among(&TERMINAL_SIGNALS).is_some();
            if signal.sender == command.as_raw() as u32 {
                // The command meant this for its parent or its group, so do not send it back.
            } else if !was_sent_to_group {
                send(signal.number, command);
            } else if has_own_group {
                // The command made a new process group. Without goodput it would already have led
                // the job's group, and so would have received this signal.
                send(signal.number, Pid::from_raw(-command.as_raw()));
            }
        }
    }

    /// Returns the pending signals, except SIGCHLD and those that we caused, such as the SIGPIPE of
    /// one of our writes.
    fn take(&self) -> Vec<Received> {
        let mut signals = self.pending.take();
        signals
            .retain(|signal| signal.sender != process::id() && signal.among(&[SIGCHLD]).is_none());
        signals
    }

    fn ask_probe(&mut self) -> Vec<Received> {
        let answer = self.probe.as_mut().and_then(|probe| probe.ask().ok());
        answer.unwrap_or_else(|| {
            self.probe = None;
            Vec::new()
        })
    }

    /// Waits until the pipe `done` closes. If a signal asks us to quit, or the command died of
    /// SIGTERM, this waits at most `grace` longer.
    pub fn wait_for_report(&self, done: impl AsFd, status: ExitStatus, grace: Duration) {
        _ = SigSet::from_iter(STOP_SIGNALS).thread_unblock();
        let quits = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
        let was_terminated = status.signal() == Some(SIGTERM as i32);
        while !was_terminated && !self.take().iter().any(|signal| signal.among(&quits).is_some()) {
            let mut files =
                [PollFd::new(&done, PollFlags::IN), PollFd::new(&self.pending.0, PollFlags::IN)];
            _ = poll(&mut files, None);
            if !files[0].revents().is_empty() {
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

/// Installs a handler for SIGCHLD if we inherited it as ignored, since the kernel would then
/// discard the command's exit status. Any handler will do, and tokio installs a permanent one in
/// safe code.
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
