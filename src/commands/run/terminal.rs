//! A pty that stands in for our terminal.
//!
//! It carries output only. The real terminal stays the command's stdin and controlling terminal,
//! so the keyboard and job control need no help.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::getpgrp;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes};

/// The end to read, and the end for the command.
pub fn stand_in_for(real: BorrowedFd<'_>) -> io::Result<(OwnedFd, OwnedFd)> {
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    pty::grantpt(&master)?;
    pty::unlockpt(&master)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let slave = rustix::fs::open(pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
    let mut modes = termios::tcgetattr(real)?;
    // The real terminal translates newlines.
    modes.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
    termios::tcsetwinsize(&master, termios::tcgetwinsize(real)?)?;
    Ok((master, slave))
}

/// A job that is stopped or in the background is told of no resize, so SIGCONT counts as one.
pub fn follow_size(real: BorrowedFd<'_>, stand_in: BorrowedFd<'_>) {
    let resizes = Signal::SIGWINCH | Signal::SIGCONT;
    while SigSet::wait(&resizes).is_ok() {
        if let Ok(size) = termios::tcgetwinsize(real)
            && termios::tcgetwinsize(stand_in) != Ok(size)
            && termios::tcsetwinsize(stand_in, size).is_ok()
        {
            // On the terminal's own signal, the command may have read the old size.
            _ = killpg(getpgrp(), Signal::SIGWINCH);
        }
    }
}
