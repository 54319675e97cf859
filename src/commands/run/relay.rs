//! The helper process that forwards one of the command's output streams.
//!
//! The relay reads the command's output on stdin and writes it to stdout. Its stderr is a socket,
//! on which it sends a copy to goodput. It keeps running after goodput exits, for as long as any
//! process can still write to the stream.

use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::{panic, thread};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{self, Errno};
use rustix::stdio::{stderr, stdin, stdout};

use super::backlog::{Backlog, Chunk, MAX_CHUNK_BYTES};
use super::terminal;
use crate::util::time;

/// An upper bound on what a pty buffers. Unlike a pipe, a pty does not report all of its unread
/// bytes.
const MAX_PTY_BYTES: u64 = 256 << 10;

/// The relay's main function.
pub fn run() -> Result<()> {
    // A panic message on stderr would corrupt the copies.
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
    Relay { copies: &copies, buffer: vec![0; MAX_CHUNK_BYTES], first_error: None }.run();
    copies.close();
    _ = sender.join();
    Ok(())
}

/// Sends the copies to goodput. An empty chunk comes last, so that goodput can tell a normal end
/// from a crash.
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
    /// Forwards output until either end closes. The `Option` exists only for `?`.
    fn run(&mut self) -> Option<()> {
        let mut is_copying = true;
        loop {
            let mut ends = [
                PollFd::from_borrowed_fd(stdin(), PollFlags::IN),
                PollFd::from_borrowed_fd(stdout(), PollFlags::empty()),
                PollFd::from_borrowed_fd(stderr(), PollFlags::IN),
            ];
            _ = poll(&mut ends[..2 + usize::from(is_copying)], None);
            let [has_output, reader_left, command_ended] =
                ends.map(|end| !end.revents().is_empty());
            if has_output {
                self.forward()?;
            }
            if reader_left {
                return None;
            }
            // The socket also becomes readable if goodput has died, which needs the same handling.
            if command_ended {
                self.drain()?;
                self.copies.close();
                is_copying = false;
            }
        }
    }

    /// Forwards what has been written so far. This ends even if a child of the command keeps
    /// writing.
    fn drain(&mut self) -> Option<()> {
        let unread = io::ioctl_fionread(stdin()).unwrap_or(0);
        let mut left = if rustix::termios::isatty(stdin()) { MAX_PTY_BYTES } else { unread };
        while left > 0 && is_ready(stdin(), PollFlags::IN, Some(&Timespec::default())) {
            left = left.saturating_sub(self.forward()? as u64);
        }
        Some(())
    }

    /// Forwards and copies one read. Returns its length, or `None` if either end has closed.
    fn forward(&mut self) -> Option<usize> {
        let length = io::retry_on_intr(|| io::read(stdin(), &mut self.buffer[..])).ok()?;
        let bytes = &self.buffer[..length];
        let read_at = time::now();
        if bytes.is_empty() {
            return None;
        }
        let error = write_all(stdout(), bytes).err();
        // Closing the pipe for a full disk would kill even a job that survives a failed write, so
        // the relay continues, and goodput's exit code reports the loss.
        let reader_left = error.is_some_and(means_reader_left);
        self.first_error = self.first_error.or(error);
        let write_error = self.first_error.map_or(0, Errno::raw_os_error);
        self.copies.push(Chunk { read_at, write_error, bytes: bytes.to_vec(), ..Chunk::default() });
        (!reader_left).then_some(length)
    }
}

/// Returns whether a write failed because nothing reads the other end any more.
pub fn means_reader_left(error: Errno) -> bool {
    matches!(error, Errno::PIPE | Errno::CONNRESET)
}

/// Writes all of `bytes`, and waits even if another process has made the file non-blocking.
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

/// Waits until `file` has one of `events`, an error or a hang-up. Returns false on timeout.
pub fn is_ready(file: impl AsFd, events: PollFlags, timeout: Option<&Timespec>) -> bool {
    io::retry_on_intr(|| poll(&mut [PollFd::new(&file, events)], timeout)) == Ok(1)
}
