//! goodput's side of one output stream: starts the stream's relay, receives the relay's copies of
//! the output, and restarts the relay if it dies.

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFlags, Timespec};
use rustix::io::{Errno, ioctl_fionread};
use rustix::stdio::{stderr, stdout};

use super::backlog::{Backlog, Chunk};
use super::{Helper, print_message, relay, terminal};
use crate::parse::frame::Stream;
use crate::util::sync::lock;

/// The pause before a relay is restarted, so that one that keeps dying does not use a whole core.
const RESTART_DELAY: Duration = Duration::from_millis(100);

/// Set to the first error that kept some of the command's output from its destination.
pub type WriteError = OnceLock<Errno>;

/// One of the command's output streams.
///
/// Call `open` before the command starts. After it ends, call `ask_to_drain` on every outlet, and
/// then `wait_until_drained`.
pub struct Outlet {
    stream: Stream,
    /// The end that the command writes to. It is kept to detect output that no relay has read.
    write_end: OwnedFd,
    write_error: Arc<WriteError>,
    link: Arc<Mutex<Link>>,
    supervisor: JoinHandle<()>,
}

/// The connection to the current relay. Shutting the socket for writing asks the relay to drain.
struct Link {
    socket: Arc<UnixStream>,
    is_draining: bool,
}

/// Returns whether our stdout and stderr are the same file, pipe or terminal.
pub fn streams_are_joined() -> bool {
    let identity = |file| rustix::fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino));
    identity(stdout()).is_ok_and(|first| identity(stderr()) == Ok(first))
}

fn destination(stream: Stream) -> BorrowedFd<'static> {
    match stream {
        Stream::Stdout => stdout(),
        Stream::Stderr => stderr(),
    }
}

impl Outlet {
    /// Starts the stream's relay. Returns the outlet, and the file that the command should write
    /// to.
    pub fn open(
        stream: Stream,
        backlog: &Arc<Backlog>,
        write_error: &Arc<WriteError>,
    ) -> io::Result<(Self, OwnedFd)> {
        let (read_end, write_end) = if rustix::termios::isatty(destination(stream)) {
            terminal::open_pty_like(destination(stream))?
        } else {
            io::pipe().map(|(read_end, write_end)| (read_end.into(), write_end.into()))?
        };
        let socket = start_relay(&read_end, stream)?;
        let link = Arc::new(Mutex::new(Link { socket, is_draining: false }));
        let supervisor = RelaySupervisor {
            stream,
            read_end,
            link: link.clone(),
            backlog: backlog.clone(),
            write_error: write_error.clone(),
        };
        let supervisor = thread::Builder::new().spawn(move || supervisor.run())?;
        let write_error = write_error.clone();
        Ok((
            Self { stream, write_end: write_end.try_clone()?, write_error, link, supervisor },
            write_end,
        ))
    }

    /// Tells the relay that the command has ended.
    pub fn ask_to_drain(&self) {
        let mut link = lock(&self.link);
        link.is_draining = true;
        _ = link.socket.shutdown(Shutdown::Write);
    }

    /// Waits until everything that the command wrote has been forwarded and is in the backlog, or
    /// else the write error is set.
    pub fn wait_until_drained(self) {
        _ = self.supervisor.join();
        // A relay stops when the reader of our output leaves. The command may have written more
        // before its own pipe closed.
        let no_wait = Timespec::default();
        let reader_left =
            relay::is_ready(destination(self.stream), PollFlags::empty(), Some(&no_wait));
        if reader_left && ioctl_fionread(&self.write_end).is_ok_and(|unread| unread > 0) {
            _ = self.write_error.set(Errno::PIPE);
        }
    }
}

fn start_relay(read_end: &OwnedFd, stream: Stream) -> io::Result<Arc<UnixStream>> {
    let (ours, theirs) = UnixStream::pair()?;
    Helper::Relay
        .command()
        .stdin(read_end.try_clone()?)
        .stdout(destination(stream).try_clone_to_owned()?)
        .stderr(OwnedFd::from(theirs))
        .spawn()?;
    Ok(Arc::new(ours))
}

/// The thread that receives a relay's copies, and restarts the relay if it dies.
struct RelaySupervisor {
    stream: Stream,
    /// Kept open, so that the command gets no SIGPIPE if the relay dies. It is closed when the
    /// relay ends normally, so that the command does get SIGPIPE once the reader of our output has
    /// left.
    read_end: OwnedFd,
    link: Arc<Mutex<Link>>,
    backlog: Arc<Backlog>,
    write_error: Arc<WriteError>,
}

impl RelaySupervisor {
    fn run(self) {
        let mut may_retry = true;
        while self.receive_copies().is_err() && may_retry {
            thread::sleep(RESTART_DELAY);
            let mut link = lock(&self.link);
            may_retry = !link.is_draining;
            let Ok(socket) = start_relay(&self.read_end, self.stream) else { continue };
            if link.is_draining {
                _ = socket.shutdown(Shutdown::Write);
            }
            link.socket = socket;
            drop(link);
            print_message(
                "the process that forwards the command's output died and was replaced; some output may be lost",
            );
        }
    }

    /// Moves the relay's copies to the backlog until the relay ends. An error means that it died.
    fn receive_copies(&self) -> io::Result<()> {
        let socket = lock(&self.link).socket.clone();
        let mut copies = BufReader::new(&*socket);
        let mut has_warned = false;
        loop {
            let chunk = Chunk::receive(&mut copies, self.stream)?;
            if chunk.bytes.is_empty() {
                return Ok(());
            }
            if chunk.write_error != 0 {
                let error = Errno::from_raw_os_error(chunk.write_error);
                _ = self.write_error.set(error);
                if !relay::means_reader_left(error) && !std::mem::replace(&mut has_warned, true) {
                    print_message(format_args!(
                        "cannot write the command's output: {error}; the command keeps running"
                    ));
                }
            }
            self.backlog.push(chunk);
        }
    }
}
