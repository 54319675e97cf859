//! The pty that the command writes to when our output is a terminal, so that it keeps its colours
//! and progress bars.
//!
//! The pty carries only output. The real terminal stays the command's stdin and controlling
//! terminal, so the keyboard and job control need no help.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::getpgrp;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes};

/// Opens a pty with the modes and size of the terminal `real`. Returns the end that the relay
/// reads, and the end that the command writes to.
pub fn open_pty_like(real: BorrowedFd<'_>) -> io::Result<(OwnedFd, OwnedFd)> {
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    pty::grantpt(&master)?;
    pty::unlockpt(&master)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let slave = rustix::fs::open(pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
    let mut modes = termios::tcgetattr(real)?;
    // The real terminal translates newlines, so the pty must not do so too.
    modes.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
    termios::tcsetwinsize(&master, termios::tcgetwinsize(real)?)?;
    Ok((master, slave))
}

/// Keeps the pty's size equal to the real terminal's, and does not return.
///
/// A job that is stopped or in the background gets no SIGWINCH, so SIGCONT also causes a check.
pub fn follow_size(real: BorrowedFd<'_>, pty: BorrowedFd<'_>) {
    let resizes = Signal::SIGWINCH | Signal::SIGCONT;
    while SigSet::wait(&resizes).is_ok() {
        if let Ok(size) = termios::tcgetwinsize(real)
            && termios::tcgetwinsize(pty) != Ok(size)
            && termios::tcsetwinsize(pty, size).is_ok()
        {
            // Signal again: after the terminal's SIGWINCH, the command may have read the old size.
            _ = killpg(getpgrp(), Signal::SIGWINCH);
        }
    }
}
