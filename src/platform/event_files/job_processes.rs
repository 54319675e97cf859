//! Remembers one job's processes, and finds the event files that they have written.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::view::below_root;
use super::{ProcessView, SearchSchedule, Walk, find_event_files};
use crate::model::event_file::EventFileName;
use crate::platform::processes::{ProcFs, Process, ProcessId};
use crate::util::host::{host_name, is_same_host};
use crate::util::text::stable_hash;
use crate::util::time::{self, Time};

/// Bounds the memory for a job that starts processes without end.
const MAX_PROCESSES: usize = 1024;
/// Only this many processes have their descriptors, command lines and environments read. The oldest
/// are chosen, since the younger ones are mostly data loaders.
const MAX_INSPECTED_PROCESSES: usize = 32;
/// The most paths that are kept of one process's command line, working directories or open files.
const MAX_PATHS: usize = 128;
/// The longest argument that is tried as a directory.
const MAX_PATH_BYTES: usize = 1024;
/// Enough for Hydra's `outputs/DATE/TIME/lightning_logs/version_0`, below a project's directory.
const MAX_DEPTH: usize = 8;
/// The longest wait between two searches. A Python service is searched this often for ever.
const MAX_SEARCH_WAIT_SECS: f64 = 300.0;
/// A name's time is rounded down to a second, and a process's start is only nearly exact.
const TIME_TOLERANCE_SECS: f64 = 2.0;

/// The processes of one job, running or exited.
///
/// Call `observe` often enough to see each process while it runs, and `search` when
/// `is_search_due`. A process that has exited is forgotten after the next search.
#[derive(Default)]
pub struct JobProcesses {
    known: BTreeMap<ProcessId, KnownProcess>,
    /// Event files that may be the job's, although no search leads to them.
    candidates: Vec<PathBuf>,
    pub schedule: SearchSchedule,
}

struct KnownProcess {
    view: ProcessView,
    parent: u32,
    namespace_pid: u32,
    /// Equal for processes that see the same files.
    mount_namespace: PathBuf,
    started_at: Time,
    /// When the process was first seen to have exited.
    exited_by: Option<Time>,
    /// `None` until the process has been inspected.
    command_line: Option<CommandLine>,
    /// The value of `HOSTNAME`, which container runtimes set.
    host: Option<String>,
    working_directories: BTreeSet<PathBuf>,
    /// The event files that the process was seen to have open for writing.
    open_files: BTreeSet<PathBuf>,
}

struct CommandLine {
    hash: u128,
    is_of_multiprocessing: bool,
    /// Each argument that may be a directory, as an absolute path.
    directories: Vec<PathBuf>,
}

/// An event file that one of a job's processes wrote, and that belongs to that process's user.
pub struct WrittenFile {
    /// The path as `view` sees it.
    pub path: PathBuf,
    pub file: File,
    pub metadata: Metadata,
    pub writer: ProcessId,
    /// The writer's view, or that of a running process that sees the same files.
    pub view: ProcessView,
}

impl JobProcesses {
    /// Records that exactly these `processes` run.
    pub fn observe(&mut self, procfs: &ProcFs, processes: &[Process], now: Time) {
        let running: BTreeSet<ProcessId> = processes.iter().map(|process| process.id).collect();
        let programs: Vec<ProcessId> = self.programs().map(|known| known.view.process).collect();
        for (id, known) in &mut self.known {
            if running.contains(id) {
                known.exited_by = None;
            } else if known.exited_by.is_none() {
                known.exited_by = Some(now);
                self.schedule.is_urgent |= programs.contains(id);
            }
        }
        if self.known.len() + processes.len() > MAX_PROCESSES {
            self.known.retain(|id, known| known.exited_by.is_none() || programs.contains(id));
        }
        for process in processes {
            if !self.known.contains_key(&process.id) && self.known.len() < MAX_PROCESSES {
                let known = KnownProcess::new(procfs, process);
                self.known.extend(known.map(|known| (process.id, known)));
            }
        }
        for known in self.oldest_running().filter(|known| known.command_line.is_none()) {
            known.inspect(procfs);
        }
    }

    /// Takes event files that have been found in another way, in case the job writes them.
    pub fn consider(&mut self, paths: &[PathBuf]) {
        let is_named = |path: &&PathBuf| {
            let name = EventFileName::parse(path);
            name.is_some_and(|name| self.known.values().any(|known| known.is_named(name)))
        };
        let named: Vec<PathBuf> = paths.iter().filter(is_named).take(MAX_PATHS).cloned().collect();
        self.schedule.is_urgent |= named.iter().any(|path| !self.candidates.contains(path));
        self.candidates = named;
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// Whether `observe` has been given exactly these processes.
    pub fn has_observed(&self, processes: &[Process]) -> bool {
        let running = self.known.values().filter(|known| known.exited_by.is_none());
        running.count() == processes.len()
            && processes.iter().all(|process| self.known.contains_key(&process.id))
    }

    /// Returns when the oldest of the processes began.
    pub fn started_at(&self) -> Option<Time> {
        self.known.values().map(|known| known.started_at).reduce(f64::min)
    }

    pub fn is_search_due(&self, now: Time) -> bool {
        let launches = self.programs().map(|known| known.started_at);
        let launched_at = launches.reduce(f64::max).or(self.started_at());
        launched_at.is_some_and(|at| self.schedule.is_due(at, MAX_SEARCH_WAIT_SECS, now))
    }

    /// Returns the processes other than data loaders, which come and go with each epoch.
    fn programs(&self) -> impl Iterator<Item = &KnownProcess> {
        let hashes: BTreeMap<u32, u128> = (self.known.iter())
            .filter_map(|(id, known)| Some((id.pid, known.command_line.as_ref()?.hash)))
            .collect();
        self.known.values().filter(move |known| {
            known.command_line.as_ref().is_some_and(|line| {
                !line.is_of_multiprocessing && hashes.get(&known.parent) != Some(&line.hash)
            })
        })
    }

    fn oldest_running(&mut self) -> impl Iterator<Item = &mut KnownProcess> {
        let mut running: Vec<_> =
            self.known.values_mut().filter(|known| known.exited_by.is_none()).collect();
        running.sort_by_key(|known| known.view.process.start_ticks);
        running.into_iter().take(MAX_INSPECTED_PROCESSES)
    }

    /// Gives `take` each event file that the processes have open, or that they have written below
    /// their working directories or the directories among their arguments.
    ///
    /// Fails if goodput may not act as one of their users. The others' files are still found.
    pub fn search(&mut self, procfs: &ProcFs, mut take: impl FnMut(WrittenFile)) -> io::Result<()> {
        let began = time::now();
        self.oldest_running().for_each(|known| _ = known.inspect(procfs));
        let mut groups: BTreeMap<_, Vec<&KnownProcess>> = BTreeMap::new();
        for known in self.known.values() {
            groups.entry((known.view.uid, &known.mount_namespace)).or_default().push(known);
        }
        let mut outcome = Ok(());
        for group in groups.into_values() {
            outcome = outcome.and(search_group(procfs, group, &self.candidates, &mut take));
        }
        self.known.retain(|_, known| known.exited_by.is_none());
        self.schedule.record_search(began, time::now());
        outcome
    }
}

/// Searches for a `group` of processes that have one user and see the same files.
fn search_group(
    procfs: &ProcFs,
    mut group: Vec<&KnownProcess>,
    candidates: &[PathBuf],
    take: &mut impl FnMut(WrittenFile),
) -> io::Result<()> {
    group.sort_by_key(|known| (known.exited_by.is_some(), known.view.process.start_ticks));
    let opened = group.iter().find_map(|known| Some((*known, known.view.open(procfs).ok()?)));
    let Some((viewer, view)) = opened else { return Ok(()) };

    let command_lines = group.iter().flat_map(|known| &known.command_line);
    let arguments: BTreeSet<&PathBuf> = command_lines.flat_map(|line| &line.directories).collect();
    let arguments = arguments.into_iter().take(2 * MAX_PATHS);
    let mut directories: Vec<PathBuf> =
        view.run_as_owner(|| arguments.filter_map(|path| view.resolve(path)).collect())?;
    directories.extend(group.iter().flat_map(|known| &known.working_directories).cloned());
    let since = group.iter().map(|known| known.started_at).fold(f64::MAX, f64::min);
    let walk = Walk { directories: &directories, max_depth: MAX_DEPTH, since };
    let mut paths = BTreeSet::from_iter(find_event_files(&view, &walk)?);
    paths.extend(group.iter().flat_map(|known| &known.open_files).chain(candidates).cloned());

    for path in paths {
        let name = EventFileName::parse(&path);
        let named = group.iter().find(|known| name.is_some_and(|name| known.is_named(name)));
        let writer = named.or_else(|| group.iter().find(|known| known.open_files.contains(&path)));
        let Some(writer) = writer else { continue };
        let Ok(file) = view.open_file(&path) else { continue };
        // Without this check, anyone could add to a job by naming a file after its process.
        let metadata = file.metadata().ok().filter(|file| file.uid() == writer.view.uid);
        let Some(metadata) = metadata else { continue };
        let view = if writer.exited_by.is_none() { &writer.view } else { &viewer.view };
        take(WrittenFile { path, file, metadata, writer: writer.view.process, view: view.clone() });
    }
    Ok(())
}

impl KnownProcess {
    fn new(procfs: &ProcFs, process: &Process) -> Option<Self> {
        let credentials = procfs.credentials(process.id.pid)?;
        let namespace_pid = credentials.namespace_pid;
        let mount_namespace =
            fs::read_link(procfs.directory(process.id.pid).join("ns/mnt")).ok()?;
        let view = ProcessView::new(procfs, process.id, credentials);
        // Another process may have taken the PID while it was being read.
        procfs.is_running(process.id).then(|| Self {
            view,
            parent: process.parent,
            namespace_pid,
            mount_namespace,
            started_at: process.id.started_at(),
            exited_by: None,
            command_line: None,
            host: None,
            working_directories: BTreeSet::new(),
            open_files: BTreeSet::new(),
        })
    }

    /// Notes where the process may have put event files, and those that it has open.
    fn inspect(&mut self, procfs: &ProcFs) -> Option<()> {
        let pid = self.view.process.pid;
        let root = fs::read_link(procfs.directory(pid).join("root")).ok()?;
        let working_directory = below_root(&procfs.working_directory(pid)?, &root)?;
        // The command line is empty for a moment during an `exec`.
        let arguments = Some(procfs.arguments(pid)).filter(|arguments| !arguments.is_empty())?;
        let host = procfs.variable(pid, "HOSTNAME").filter(|host| host.len() < MAX_PATH_BYTES);
        let open_files: Vec<PathBuf> = procfs
            .descriptors(pid)
            .filter(|file| EventFileName::parse(&file.target).is_some() && file.is_for_writing())
            .filter_map(|file| below_root(&file.target, &root))
            .take(MAX_PATHS.saturating_sub(self.open_files.len()))
            .collect();
        if !procfs.is_running(self.view.process) {
            return None;
        }
        self.command_line = Some(CommandLine::new(&arguments, &working_directory));
        self.host = host.or(self.host.take());
        self.open_files.extend(open_files);
        if self.working_directories.len() < MAX_PATHS {
            self.working_directories.insert(working_directory);
        }
        Some(())
    }

    /// Whether a file with this `name` was opened by this process. On a shared file system the PID
    /// alone says nothing, since the first process of every container has the same one.
    fn is_named(&self, name: EventFileName<'_>) -> bool {
        let lifetime = self.started_at - TIME_TOLERANCE_SECS..self.exited_by.unwrap_or(f64::MAX);
        name.pid == Some(self.namespace_pid)
            && lifetime.contains(&name.opened_at)
            && (self.host.as_ref().is_some_and(|host| is_same_host(name.host, host))
                || is_same_host(name.host, &host_name()))
    }
}

impl CommandLine {
    /// The directories include the values of `--dir=PATH` and of Hydra's `trainer.dir=PATH`. Those
    /// that look most like a path come first.
    fn new(arguments: &[String], working_directory: &Path) -> Self {
        let values = arguments.iter().skip(1).filter_map(|word| word.rsplit('=').next());
        let values = values
            .filter(|value| (1..MAX_PATH_BYTES).contains(&value.len()) && !value.starts_with('-'));
        let paths = values.clone().filter(|value| value.contains('/'));
        let directories = paths.chain(values.filter(|value| !value.contains('/'))).take(MAX_PATHS);
        Self {
            hash: stable_hash(&arguments.iter().map(String::as_bytes).collect::<Vec<_>>()),
            is_of_multiprocessing: arguments.iter().any(|word| word.starts_with("from multiproc")),
            directories: directories.map(|path| working_directory.join(path)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_process_wrote_the_files_that_it_had_open_and_those_with_its_host_pid_and_time() {
        let [work, elsewhere, unnamed] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let held = unnamed.path().join("events.out.tfevents.1790000000.gpu-7");
        let mut command = Command::new("sh");
        command.args(["-c", "printf x >&2; read line"]).current_dir(&work);
        command.arg(format!("--logdir={}", elsewhere.path().display()));
        command.stdin(Stdio::piped()).stderr(Stdio::piped()).stdout(File::create(&held).unwrap());
        let mut child = command.spawn().unwrap();
        io::Read::read_exact(child.stderr.as_mut().unwrap(), &mut [0]).unwrap();

        let (pid, host, now) = (child.id(), host_name(), time::now() as u64);
        let write = |directory: &Path, at: u64, host: &str, pid: u32| {
            let path = directory.join(format!("events.out.tfevents.{at}.{host}.{pid}.0"));
            fs::write(&path, "").unwrap();
            path
        };
        let own = [work.path(), elsewhere.path()].map(|place| write(place, now, &host, pid));
        write(work.path(), now - 3600, &host, pid);
        write(work.path(), now, "another-host", pid);
        write(work.path(), now, &host, pid + 1);

        let (procfs, mut job) = (ProcFs::default(), JobProcesses::default());
        job.observe(&procfs, &[procfs.process(pid).unwrap()], time::now());
        child.wait().unwrap();
        job.observe(&procfs, &[], time::now());
        let mut found = BTreeSet::new();
        job.search(&procfs, |file| _ = found.insert(file.path)).unwrap();
        assert_eq!(found, own.into_iter().chain([held]).collect());
        assert!(job.is_empty());
    }
}
