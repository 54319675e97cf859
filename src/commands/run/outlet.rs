//! Our side of one stream: starts its relay, takes its copies, and replaces it if it dies.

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
use super::{Helper, relay, say, terminal};
use crate::parse::frame::Stream;
use crate::util::sync::lock;

/// The pause before a relay is replaced, lest one that cannot start take a whole core.
const RESPITE: Duration = Duration::from_millis(100);

/// Set to the first error that kept some of the command's output from its destination.
pub type WriteError = OnceLock<Errno>;

pub struct Outlet {
    stream: Stream,
    /// The end that the command writes to, kept to see what it wrote and no relay read.
    inlet: OwnedFd,
    write_error: Arc<WriteError>,
    link: Arc<Mutex<Link>>,
    keeper: JoinHandle<()>,
}

/// To the present relay. Shutting it for writing asks that to drain.
struct Link {
    socket: Arc<UnixStream>,
    draining: bool,
}

/// Whether stdout and stderr are one file, pipe or terminal.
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
    /// Also gives the end that the command writes to.
    pub fn open(
        stream: Stream,
        backlog: &Arc<Backlog>,
        write_error: &Arc<WriteError>,
    ) -> io::Result<(Self, OwnedFd)> {
        let (source, inlet) = if rustix::termios::isatty(destination(stream)) {
            terminal::stand_in_for(destination(stream))?
        } else {
            io::pipe().map(|(source, inlet)| (source.into(), inlet.into()))?
        };
        let socket = start_relay(&source, stream)?;
        let link = Arc::new(Mutex::new(Link { socket, draining: false }));
        let keeper = RelaySupervisor {
            stream,
            source,
            link: link.clone(),
            backlog: backlog.clone(),
            write_error: write_error.clone(),
        };
        let keeper = thread::Builder::new().spawn(move || keeper.run())?;
        let write_error = write_error.clone();
        Ok((Self { stream, inlet: inlet.try_clone()?, write_error, link, keeper }, inlet))
    }

    pub fn ask_to_drain(&self) {
        let mut link = lock(&self.link);
        link.draining = true;
        _ = link.socket.shutdown(Shutdown::Write);
    }

    /// Then all that the command wrote has been passed on, and is in the backlog, or else the write
    /// error is set.
    pub fn wait_until_drained(self) {
        _ = self.keeper.join();
        // A relay stops when its reader leaves, and the command may write before the pipe closes.
        let no_wait = Timespec::default();
        let reader_left =
            relay::is_ready(destination(self.stream), PollFlags::empty(), Some(&no_wait));
        if reader_left && ioctl_fionread(&self.inlet).is_ok_and(|unread| unread > 0) {
            _ = self.write_error.set(Errno::PIPE);
        }
    }
}

fn start_relay(source: &OwnedFd, stream: Stream) -> io::Result<Arc<UnixStream>> {
    let (ours, theirs) = UnixStream::pair()?;
    Helper::Relay
        .command()
        .stdin(source.try_clone()?)
        .stdout(destination(stream).try_clone_to_owned()?)
        .stderr(OwnedFd::from(theirs))
        .spawn()?;
    Ok(Arc::new(ours))
}

struct RelaySupervisor {
    stream: Stream,
    /// Held so that a relay's death breaks no pipe, and let go at its orderly end so that a
    /// reader's leaving does.
    source: OwnedFd,
    link: Arc<Mutex<Link>>,
    backlog: Arc<Backlog>,
    write_error: Arc<WriteError>,
}

impl RelaySupervisor {
    fn run(self) {
        let mut may_retry = true;
        while self.take_copies().is_err() && may_retry {
            thread::sleep(RESPITE);
            let mut link = lock(&self.link);
            may_retry = !link.draining;
            let Ok(socket) = start_relay(&self.source, self.stream) else { continue };
            if link.draining {
                _ = socket.shutdown(Shutdown::Write);
            }
            link.socket = socket;
            drop(link);
            say("a relay died and was replaced; output that it held is lost");
        }
    }

    fn take_copies(&self) -> io::Result<()> {
        let socket = lock(&self.link).socket.clone();
        let (mut copies, mut has_warned) = (BufReader::new(&*socket), false);
        loop {
            let chunk = Chunk::receive(&mut copies, self.stream)?;
            if chunk.bytes.is_empty() {
                return Ok(());
            }
            if chunk.write_error != 0 {
                let error = Errno::from_raw_os_error(chunk.write_error);
                _ = self.write_error.set(error);
                if !relay::means_reader_left(error) && !std::mem::replace(&mut has_warned, true) {
                    say(format_args!("cannot write the command's output: {error}; it goes on"));
                }
            }
            self.backlog.push(chunk);
        }
    }
}
