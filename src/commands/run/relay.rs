//! The process that passes one stream on: from its stdin to its stdout, with copies to its stderr,
//! which is a socket to goodput.
//!
//! It outlives goodput, for as long as anyone can still write to it.

use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::{panic, thread};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{self, Errno};
use rustix::stdio::{stderr, stdin, stdout};

use super::backlog::{Backlog, Chunk, MAX_CHUNK};
use super::terminal;
use crate::util::time;

/// More than a pty holds. Unlike a pipe, it does not tell all that it holds.
const PTY_CAPACITY: u64 = 256 << 10;

pub fn run() -> Result<()> {
    // A message would garble the copies.
    panic::set_hook(Box::new(|_| {}));
    let copies = Arc::new(Backlog::default());
    let goodput = UnixStream::from(stderr().try_clone_to_owned()?);
    let sender = thread::Builder::new().spawn({
        let copies = copies.clone();
        move || send(&copies, goodput)
    })?;
    if rustix::termios::isatty(stdout()) {
        thread::Builder::new().spawn(|| terminal::follow_size(stdout(), stdin()))?;
    }
    Relay { copies: &copies, buffer: vec![0; MAX_CHUNK], first_error: None }.run();
    copies.close();
    _ = sender.join();
    Ok(())
}

/// An empty chunk comes last, to tell an orderly end from a death.
fn send(copies: &Backlog, mut goodput: UnixStream) {
    _ = std::iter::from_fn(|| copies.pop())
        .chain([Chunk::default()])
        .try_for_each(|chunk| chunk.send(&mut goodput));
    copies.close();
    _ = goodput.shutdown(Shutdown::Write);
}

struct Relay<'a> {
    copies: &'a Backlog,
    buffer: Vec<u8>,
    first_error: Option<Errno>,
}

impl Relay<'_> {
    /// Returns when either end has closed.
    fn run(&mut self) -> Option<()> {
        let mut is_watched = true;
        loop {
            let mut ends = [
                PollFd::from_borrowed_fd(stdin(), PollFlags::IN),
                PollFd::from_borrowed_fd(stdout(), PollFlags::empty()),
                PollFd::from_borrowed_fd(stderr(), PollFlags::IN),
            ];
            _ = poll(&mut ends[..2 + usize::from(is_watched)], None);
            let [has_output, reader_left, command_ended] =
                ends.map(|end| !end.revents().is_empty());
            if has_output {
                self.pass_on()?;
            }
            if reader_left {
                return None;
            }
            // Or goodput has died: it looks the same, and asks for the same.
            if command_ended {
                self.drain()?;
                self.copies.close();
                is_watched = false;
            }
        }
    }

    /// Passes on all that was written until now, and ends even if a grandchild writes on and on.
    fn drain(&mut self) -> Option<()> {
        let held = io::ioctl_fionread(stdin()).unwrap_or(0);
        let mut left = if rustix::termios::isatty(stdin()) { PTY_CAPACITY } else { held };
        while left > 0 && is_ready(stdin(), PollFlags::IN, Some(&Timespec::default())) {
            left = left.saturating_sub(self.pass_on()? as u64);
        }
        Some(())
    }

    /// The number of bytes, or `None` if either end has closed.
    fn pass_on(&mut self) -> Option<usize> {
        let length = io::retry_on_intr(|| io::read(stdin(), &mut self.buffer[..])).ok()?;
        let (bytes, read_at) = (&self.buffer[..length], time::now());
        if bytes.is_empty() {
            return None;
        }
        let error = write_all(stdout(), bytes).err();
        // Closing the pipe for a full disk would kill even a job that survives a failed write, so
        // the relay goes on, and goodput's exit code reports the loss.
        let reader_left = error.is_some_and(means_reader_left);
        self.first_error = self.first_error.or(error);
        let write_error = self.first_error.map_or(0, Errno::raw_os_error);
        self.copies.push(Chunk { read_at, write_error, bytes: bytes.to_vec(), ..Chunk::default() });
        (!reader_left).then_some(length)
    }
}

pub fn means_reader_left(error: Errno) -> bool {
    matches!(error, Errno::PIPE | Errno::CONNRESET)
}

/// Waits even where another user of the file has made it non-blocking.
pub fn write_all(to: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match io::write(to, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => _ = is_ready(to, PollFlags::OUT, None),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub fn is_ready(file: impl AsFd, events: PollFlags, timeout: Option<&Timespec>) -> bool {
    io::retry_on_intr(|| poll(&mut [PollFd::new(&file, events)], timeout)) == Ok(1)
}
