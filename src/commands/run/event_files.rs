//! Finds and reads the TensorBoard event files of the command's Python processes, while it runs.
//!
//! A file server may hang, so this has a thread of its own, which the report waits for only briefly.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::ledger::Source;
use crate::ledger::link::FileWriter;
use crate::model::digest::Missing;
use crate::model::origin::Origin;
use crate::parse::profile::Library;
use crate::parse::reader::Reader;
use crate::platform::event_files::{JobProcesses, PythonProcesses, is_later_rank};
use crate::platform::logfile::open::ReadBuffers;
use crate::platform::logfile::tail::{Appended, AppendedFile, FileId};
use crate::platform::processes::{ProcFs, Process, ProcessId};
use crate::util::sync::lock;
use crate::util::time;
use crate::util::worker;

/// How often the processes are listed and the files are read. A process that ends sooner is missed.
const PASS_INTERVAL: Duration = Duration::from_millis(250);
/// How long the report waits for the last pass.
const LAST_PASS_TIMEOUT: Duration = Duration::from_secs(2);
/// Bounds the memory and the descriptors for a command that opens files without end.
const MAX_FILES: usize = 2000;
const MAX_OPEN_FILES: usize = 256;

/// Each file's path, reader and writer, as `finish` describes it. The lock is never held during a file system call.
type Readers = Mutex<Vec<(PathBuf, Reader, Option<FileWriter>)>>;

/// The handle of the thread. Call `watch` as the command starts, and `finish` after it has ended.
pub struct EventFiles {
    readers: Arc<Readers>,
    /// Dropping this asks for the last pass.
    keeps_running: Sender<()>,
    /// This closes when the thread ends.
    has_finished: Receiver<()>,
}

impl EventFiles {
    pub fn watch(library: Arc<Library>) -> Self {
        let (keeps_running, stop) = mpsc::channel();
        let (finished, has_finished) = mpsc::channel();
        let readers = Arc::<Readers>::default();
        let mut watcher = Watcher { library, readers: readers.clone(), ..Watcher::default() };
        _ = worker::spawn_detached("event-files", move || {
            let _finished = finished;
            while stop.recv_timeout(PASS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                watcher.pass(false);
            }
            watcher.pass(true);
        });
        Self { readers, keeps_running, has_finished }
    }

    /// Returns a source for each file, with its writer unless that is a rank other than the first. If
    /// the last pass hangs, the sources end with a gap.
    pub fn finish(self) -> Vec<(Source, Option<FileWriter>)> {
        drop(self.keeps_running);
        let is_late =
            self.has_finished.recv_timeout(LAST_PASS_TIMEOUT) == Err(RecvTimeoutError::Timeout);
        let to_source = |(path, reader, writer): &(PathBuf, Reader, Option<FileWriter>)| {
            let mut reader = reader.clone();
            if is_late {
                reader.add_gap(Missing::Bytes(0), 0.0, time::now());
            }
            let id = path.display().to_string();
            let origin = Origin { unit: id.clone(), id, ..Origin::default() };
            (Source { origin: Arc::new(origin), digest: Arc::new(reader.into_digest()) }, *writer)
        };
        lock(&self.readers).iter().map(to_source).collect()
    }
}

#[derive(Default)]
struct Watcher {
    library: Arc<Library>,
    readers: Arc<Readers>,
    procfs: ProcFs,
    pythons: PythonProcesses,
    /// For each Python process, whether it descends from this one.
    descent: BTreeMap<ProcessId, bool>,
    processes: JobProcesses,
    /// The files that have a reader, by their names and inodes.
    known: Vec<(PathBuf, FileId)>,
    open: Vec<OpenFile>,
    buffers: Option<ReadBuffers>,
}

struct OpenFile {
    file: File,
    tail: AppendedFile,
    writer: ProcessId,
    /// An index into the readers.
    reader: usize,
}

impl Watcher {
    fn pass(&mut self, is_last: bool) {
        let now = time::now();
        let running = self.own_python_processes();
        if !self.processes.has_observed(&running) {
            self.processes.observe(&self.procfs, &running, now);
        }
        if is_last || self.processes.is_search_due(now) {
            self.search();
        }
        self.open.retain_mut(|open| {
            // This is checked before the read, which then sees all that the writer has written.
            let is_complete = is_last || !self.procfs.is_running(open.writer);
            if is_complete {
                open.tail.accept_nuls();
            }
            open.read(&self.readers, self.buffers.get_or_insert_default()) && !is_complete
        });
    }

    fn own_python_processes(&mut self) -> Vec<Process> {
        let mut processes = self.pythons.scan(&self.procfs, time::now());
        let previous = std::mem::take(&mut self.descent);
        processes.retain(|process| {
            let is_ours = previous.get(&process.id).copied().unwrap_or_else(|| {
                self.procfs.ancestors(process).any(|parent| parent.id.pid == std::process::id())
            });
            self.descent.insert(process.id, is_ours);
            is_ours
        });
        processes
    }

    fn search(&mut self) {
        // It fails only for a process of another user, as under `sudo`.
        _ = self.processes.search(&self.procfs, |written| {
            let name = PathBuf::from(written.path.file_name().unwrap_or_default());
            let identity = (name, FileId::from_metadata(&written.metadata));
            if self.known.len() < MAX_FILES && !self.known.contains(&identity) {
                // A program that opens this many files has closed the oldest.
                if self.open.len() == MAX_OPEN_FILES {
                    let mut oldest = self.open.remove(0);
                    oldest.tail.accept_nuls();
                    oldest.read(&self.readers, self.buffers.get_or_insert_default());
                }
                let mut reader = Reader::new(self.library.clone(), time::now());
                reader.read_as_event_file(&written.path);
                // By the time of the report, the output itself shows which run printed it.
                let pid = written.writer.pid;
                let described = (!is_later_rank(&self.procfs, pid))
                    .then_some(FileWriter { pid: Some(pid), prints_elsewhere: false });
                lock(&self.readers).push((written.path, reader, described));
                let (file, writer, tail) = (written.file, written.writer, AppendedFile::default());
                self.open.push(OpenFile { file, tail, writer, reader: self.known.len() });
                self.known.push(identity);
            }
        });
    }
}

impl OpenFile {
    /// Reads what is there, and returns whether the file can be read further.
    fn read(&mut self, readers: &Readers, buffers: &mut ReadBuffers) -> bool {
        loop {
            let appended = self.tail.read(&self.file, &mut buffers.buffer.0, time::now());
            let (_, reader, _) = &mut lock(readers)[self.reader];
            match appended {
                Ok(Appended::Bytes(length)) => {
                    reader.push(&buffers.buffer.0[..length], &mut buffers.scratch)
                }
                Ok(Appended::End | Appended::Waiting) => return true,
                Ok(Appended::Replaced) | Err(_) => {
                    reader.add_gap(Missing::Bytes(0), 0.0, time::now());
                    return false;
                }
            }
        }
    }
}
