//! One log of the `writers` thread: its known writers, and when to search for others.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::helpers::Helpers;
use crate::ledger;
use crate::model::digest::{WriterKind, WriterLife};
use crate::model::event_file::EventFileName;
use crate::platform::logfile::tail::FileId;
use crate::platform::processes::{ProcFs, ProcessId, TICK_SECS, roles};
use crate::state::source::{SeenWriters, SourceHandle, SourceState, WriterProcess};
use crate::util::sync::lock;
use crate::util::time::{self, Time};

/// The wait between two scans for one log doubles from the first of these to the second. It starts
/// again when the log begins to train, or loses a writer.
const MIN_SCAN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(300);
/// Once the wait is longer than this, only a log that grows is scanned for.
const MAX_IDLE_SCAN_INTERVAL: Duration = Duration::from_secs(4);
/// An end that lies between two checks at most this far apart is put halfway between them. After a
/// longer break, as when the agent was down, the log's last line says more.
const MAX_CHECK_GAP_SECS: f64 = 6.0;
/// An idle input checks each of its logs within this time, even if it does not say so.
const MAX_READ_DELAY_SECS: f64 = 5.0;
/// A file's modification time may be this far ahead of the node's clock, as on a file server.
const MAX_MODIFIED_TIME_ERROR_SECS: f64 = 1.0;
/// Bounds the PIDs that are kept of programs which have exited. The oldest are dropped.
const MAX_EXITED_PROGRAMS: usize = 64;

/// What a scan has found out about one log.
#[derive(Default)]
pub struct Findings {
    pub writers: Vec<FoundWriter>,
    /// The log is an event file of this host, and the process that it names does not exist.
    pub is_named_writer_gone: bool,
}

pub struct FoundWriter {
    pub process: WriterProcess,
    /// The process is an interpreter, or has trained into another log before this one.
    pub had_other_work: bool,
    /// The process has left this log for a later one, as a sweep does with each trial.
    pub has_moved_on: bool,
}

/// A plain log or an event file, whose writers are looked for.
///
/// Call `refresh` every second and `check` more often. While `needs_scan`, scan and call
/// `apply_scan`, which is the only method that changes the source.
pub struct WatchedLog {
    pub source: SourceHandle,
    /// The search for logs has resolved its links, so it is as `/proc` shows it.
    path: PathBuf,
    /// The file at that path, at the last `refresh`.
    file_id: Option<FileId>,
    /// The known writers that were running when they were last checked, oldest first.
    running: Vec<WriterProcess>,
    helpers: Helpers,
    /// When the known shells were last seen to be shells, while the log had no program.
    shells_seen_at: Time,
    /// One of them has since run a program in its own place.
    has_shell_become_program: bool,
    /// The oldest writer of each kind, even if it has closed the log since.
    oldest: BTreeMap<WriterKind, ProcessId>,
    /// For each kind whose life has not ended in the source, when a process of it was last seen.
    last_seen: BTreeMap<WriterKind, Time>,
    /// When each kind was found to have no known process left. Its end is not recorded until the
    /// log has been read once more, since a process flushes its output as it exits.
    losses: BTreeMap<WriterKind, Time>,
    /// The bytes read, and whether they showed training, at the last `refresh`.
    progress: (u64, bool),
    has_grown: bool,
    is_gone: bool,
    scan_interval: Duration,
    scan_at: Instant,
    is_scan_requested: bool,
}

impl WatchedLog {
    /// Returns `None` for a source whose scheduler, runtime or job's log tells when it runs.
    pub fn new(source: SourceHandle) -> Option<Self> {
        let state = lock(&source);
        let meta = state.meta();
        let path = meta.position.file().filter(|_| state.are_writers_watched())?;
        let (path, seen) = (PathBuf::from(&path.path), meta.writers.clone());
        drop(state);
        let open_lives = seen.lives.iter().filter(|life| life.ended.is_none());
        Some(Self {
            source,
            path,
            file_id: None,
            last_seen: open_lives.map(|life| (life.kind, seen.seen_at)).collect(),
            running: seen.processes,
            helpers: Helpers::new(seen.helpers),
            shells_seen_at: f64::MIN,
            has_shell_become_program: false,
            oldest: BTreeMap::new(),
            losses: BTreeMap::new(),
            progress: (0, false),
            has_grown: false,
            is_gone: false,
            scan_interval: MIN_SCAN_INTERVAL,
            scan_at: Instant::now(),
            is_scan_requested: true,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the log's path, and the file that its input last saw there.
    pub fn file(&self) -> (&Path, Option<FileId>) {
        (&self.path, lock(&self.source).file_id())
    }

    /// Notes whether the log has grown. Returns false once its source has been removed.
    pub fn refresh(&mut self) -> bool {
        let source = lock(&self.source);
        let progress = (source.reader().position(), source.is_training());
        let is_removed = source.is_removed();
        if let Some(file) = source.meta().position.file().filter(|file| file.path != self.path) {
            self.path = PathBuf::from(&file.path);
        }
        // An earlier scan may have seen the writer of a file that had not been read yet.
        let previous_id = std::mem::replace(&mut self.file_id, source.file_id());
        self.is_scan_requested |= self.file_id.is_some() && self.file_id != previous_id;
        self.is_gone = source.meta().gone_at.is_some() || source.meta().is_input_off;
        drop(source);
        let (old_position, was_training) = std::mem::replace(&mut self.progress, progress);
        self.has_grown |= progress.0 != old_position;
        if progress.0 != old_position {
            self.look_for_lone_bar();
        }
        if progress.1 && !was_training {
            self.scan_interval = MIN_SCAN_INTERVAL;
            self.request_scan();
        }
        !is_removed
    }

    /// Makes a log a job's while it shows only a bar, as Trainer's does until its losses leave
    /// Python's buffer. That takes a known writer, whose exit tells an end from a hang.
    fn look_for_lone_bar(&self) {
        let source = lock(&self.source);
        if source.reader().is_training() || source.meta().writers.lives.is_empty() {
            return;
        }
        let log = source.to_ledger_source();
        drop(source);
        let has_lone_bar = ledger::shows_lone_bar(log);
        lock(&self.source).set_lone_bar(has_lone_bar);
    }

    pub fn request_scan(&mut self) {
        self.is_scan_requested = true;
    }

    pub fn has_writers(&self) -> bool {
        !self.last_seen.is_empty()
    }

    pub fn knows(&self, id: ProcessId) -> bool {
        self.running.iter().any(|process| process.id == id) || self.helpers.ids().contains(&id)
    }

    pub fn oldest_writers(&self) -> impl Iterator<Item = ProcessId> {
        self.oldest.values().copied()
    }

    /// Whether a new process may be the log's next program, or its next worker.
    pub fn awaits_program(&self) -> bool {
        let lacks = |kind: WriterKind| !self.last_seen.contains_key(&kind);
        let has_lost_workers =
            self.oldest.contains_key(&WriterKind::Worker) && lacks(WriterKind::Worker);
        !self.is_gone && (lacks(WriterKind::Program) || has_lost_workers)
    }

    /// Whether the log's name may tell its writer. A process that did not exist once never will.
    pub fn may_have_named_writer(&self) -> bool {
        let is_due = self.has_writers() || self.is_scan_due();
        is_due && !self.is_gone && EventFileName::parse(&self.path).is_some()
    }

    /// Checks that each kind of writer still has a process.
    pub fn check(&mut self, procfs: &ProcFs) {
        for (&kind, last_seen) in &mut self.last_seen {
            if self.losses.contains_key(&kind) {
                continue;
            }
            let now = time::now();
            loop {
                let Some(index) =
                    self.running.iter().position(|process| kind.includes(process.kind))
                else {
                    self.losses.insert(kind, now);
                    break;
                };
                if is_writing(procfs, &self.running[index]) {
                    *last_seen = now;
                    break;
                }
                self.running.remove(index);
            }
        }
        if !self.last_seen.contains_key(&WriterKind::Program) && !self.has_shell_become_program {
            self.check_shells(procfs);
        }
    }

    /// Asks for a scan if a shell has run a program in its own place, as `bash -c` does with its last
    /// command. No new process shows that.
    fn check_shells(&mut self, procfs: &ProcFs) {
        let now = time::now();
        let shells = self.running.iter().filter(|process| process.kind == WriterKind::Shell);
        let mut shells = shells.filter_map(|shell| procfs.process(shell.id.pid));
        if shells.any(|shell| roles::is_program(procfs, &shell)) {
            self.has_shell_become_program = true;
            self.request_scan();
        } else {
            self.shells_seen_at = now;
        }
    }

    fn is_scan_due(&self) -> bool {
        let is_eager = self.has_grown || self.scan_interval <= MAX_IDLE_SCAN_INTERVAL;
        self.is_scan_requested || (is_eager && !self.is_gone && Instant::now() >= self.scan_at)
    }

    pub fn needs_scan(&self) -> bool {
        (!self.losses.is_empty() || self.is_scan_due()) && self.is_read_far_enough()
    }

    /// Whether the log's first content, and all that a lost writer wrote, have been read.
    fn is_read_far_enough(&self) -> bool {
        let source = lock(&self.source);
        let is_read_since = |at: &Time| {
            source.read_to_end_at() > *at
                || (source.behind_since().is_none() && time::now() - at > MAX_READ_DELAY_SECS)
        };
        self.is_gone || (!source.is_half_read() && self.losses.values().all(is_read_since))
    }

    /// Records in the source what a scan that `began` at this time has found. Returns whether that
    /// changed a training log's writers.
    pub fn apply_scan(&mut self, procfs: &ProcFs, findings: Findings, began: Time) -> bool {
        // A known process may have ended during the scan, and been replaced.
        self.check(procfs);
        if self.losses.values().any(|at| *at > began) || !self.is_read_far_enough() {
            return false;
        }
        if !self.losses.is_empty() {
            self.scan_interval = MIN_SCAN_INTERVAL;
        }
        if !self.losses.is_empty() || self.is_scan_due() {
            self.scan_at = Instant::now() + self.scan_interval;
            self.scan_interval = MAX_SCAN_INTERVAL.min(2 * self.scan_interval);
            (self.has_grown, self.is_scan_requested) = (false, false);
        }
        let has_changed =
            (self.has_writers() || !findings.writers.is_empty() || findings.is_named_writer_gone)
                && self.record(procfs, findings);
        lock(&self.source).note_writer_search();
        has_changed
    }

    /// Brings `running` and `helpers` up to date. Returns whether a worker has turned out to be a helper.
    fn update_running(&mut self, procfs: &ProcFs, findings: &Findings) -> bool {
        let is_shell = |process: &WriterProcess| process.kind == WriterKind::Shell;
        // A known writer is not found again once its log has been rotated. A shell that has become
        // a program stays a shell too, since its script has not ended.
        let is_found = |known: &WriterProcess| {
            let mut found = findings.writers.iter().map(|found| &found.process);
            found.any(|found| found.id == known.id && (is_shell(found) || !is_shell(known)))
        };
        self.running.retain(|known| !is_found(known) && is_writing(procfs, known));
        let present = findings.writers.iter().filter(|found| !found.has_moved_on);
        self.running.extend(present.map(|found| found.process.clone()));
        self.running.sort_by_key(|process| process.id.start_ticks);

        let programs = self.running.iter().filter(|process| !is_shell(process));
        let programs: Vec<ProcessId> = programs.map(|process| process.id).collect();
        let last_step_at = lock(&self.source).digest().last_step_line_at();
        let earlier_helpers = self.helpers.ids().clone();
        self.helpers.update(procfs, &programs, last_step_at);
        let is_helper = |process: &mut WriterProcess| {
            !is_shell(process) && self.helpers.ids().contains(&process.id)
        };
        let helpers: Vec<WriterProcess> = self.running.extract_if(.., is_helper).collect();
        (helpers.iter()).any(|helper| {
            helper.kind == WriterKind::Worker && !earlier_helpers.contains(&helper.id)
        })
    }

    /// Returns the process of a kind that began first, and when it did. A program that has taken the
    /// place of its shell began at `exec_at`, long after its process.
    fn oldest_of(&self, kind: WriterKind, exec_at: Time) -> Option<(ProcessId, Time)> {
        let was_shell = |id: ProcessId| {
            self.running.iter().any(|other| other.id == id && other.kind == WriterKind::Shell)
        };
        let start = |process: &WriterProcess| match process.id.started_at() {
            at if kind != WriterKind::Shell && was_shell(process.id) => at.max(exec_at),
            at => at,
        };
        let of_kind = self.running.iter().filter(|process| kind.includes(process.kind));
        of_kind.map(|process| (process.id, start(process))).min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// Returns the stored `program_pids` with those of the running programs, and whether any of
    /// those programs may relay another's output.
    fn programs_so_far(&self, procfs: &ProcFs) -> (Vec<u32>, bool) {
        let source = lock(&self.source);
        let stored = &source.meta().writers;
        let (mut pids, mut is_relayed) = (stored.program_pids.clone(), stored.is_relayed);
        drop(source);
        let programs = self.running.iter().filter(|process| process.kind != WriterKind::Shell);
        let running: Vec<u32> = programs.map(|process| process.id.pid).collect();
        let new = running.iter().filter(|pid| !pids.contains(pid));
        let new: Vec<_> = new.map(|pid| procfs.process(*pid)).collect();
        if !new.is_empty() {
            is_relayed |= new.iter().flatten().any(roles::may_relay_output);
            pids.retain(|pid| !running.contains(pid));
            pids.drain(..pids.len().saturating_sub(MAX_EXITED_PROGRAMS));
            pids.extend(running);
        }
        (pids, is_relayed)
    }

    fn record(&mut self, procfs: &ProcFs, findings: Findings) -> bool {
        let was_worker_a_helper = self.update_running(procfs, &findings);
        let (program_pids, is_relayed) = self.programs_so_far(procfs);

        let now = time::now();
        let handle = self.source.clone();
        let mut source = lock(&handle);
        let mut lives = source.meta().writers.lives.clone();
        // A shell runs its next command only once the previous one has ended.
        let programs = lives.iter().filter(|life| life.kind == WriterKind::Program);
        let exec_at = (programs.filter_map(|life| life.ended))
            .chain(self.last_seen.get(&WriterKind::Program).copied())
            .fold(self.shells_seen_at, f64::max);
        // A helper that passed for the only worker must not seem to be a trainer that has exited.
        if was_worker_a_helper
            && !self.losses.contains_key(&WriterKind::Worker)
            && self.oldest_of(WriterKind::Worker, exec_at).is_none()
        {
            self.last_seen.remove(&WriterKind::Worker);
            lives.retain(|life| life.kind != WriterKind::Worker || life.ended.is_some());
        }
        for kind in WriterKind::ALL {
            let oldest = self.oldest_of(kind, exec_at);
            let started = oldest.map(|(_, started)| started);
            let lost_at = self.losses.remove(&kind);
            if let Some(last_seen) = self.last_seen.remove(&kind) {
                if started
                    .is_some_and(|started| lost_at.is_none() || started + TICK_SECS < last_seen)
                {
                    self.last_seen.insert(kind, now);
                    continue;
                }
                let ended = end_of_life(&source, last_seen, lost_at, started);
                let open =
                    lives.iter_mut().filter(|life| life.kind == kind && life.ended.is_none());
                open.for_each(|life| life.ended = Some(ended.max(life.started)));
            }
            let Some((id, started)) = oldest else { continue };
            let mut found = findings.writers.iter().filter(|found| found.process.id == id);
            let shows_start =
                found.any(|found| !found.had_other_work) && source.can_show_start(started, now);
            // A process that has closed the log and opened it again writes it from now on.
            let life = match self.oldest.insert(kind, id) == Some(id) {
                true => WriterLife { kind, started: now, ended: None, shows_start: false },
                false => WriterLife { kind, started, ended: None, shows_start },
            };
            life.add_to(&mut lives);
            self.has_shell_become_program = false;
            self.last_seen.insert(kind, now);
        }
        if findings.is_named_writer_gone
            && lives.is_empty()
            && let Some((started, last_line)) = source.digest().span
        {
            let kind = WriterKind::Program;
            lives.push(WriterLife { kind, started, ended: Some(last_line), shows_start: false });
        }
        let stored = &source.meta().writers;
        let have_lives_changed = stored.lives != lives;
        let helpers = self.helpers.ids();
        if have_lives_changed || stored.processes != self.running || stored.helpers != *helpers {
            source.set_writers(SeenWriters {
                lives,
                processes: self.running.clone(),
                seen_at: now,
                helpers: helpers.clone(),
                program_pids,
                is_relayed,
            });
        }
        have_lives_changed && source.is_training()
    }
}

/// Returns when a life ended whose processes were `last_seen` at one time, and found to be gone at
/// `lost_at`. That is `None` if they are still running. `next_start` is the start of their successor.
fn end_of_life(
    source: &SourceState,
    last_seen: Time,
    lost_at: Option<Time>,
    next_start: Option<Time>,
) -> Time {
    let digest = source.digest();
    let last_line = digest.span.map_or(f64::MIN, |(_, last)| last).min(time::now());
    let Some(lost_at) = lost_at else { return last_line };
    let is_precise = lost_at - last_seen <= MAX_CHECK_GAP_SECS;
    let estimate = if is_precise { last_seen.midpoint(lost_at) } else { last_seen };
    if let Some(next_start) = next_start {
        let last_step = digest.last_step_line_until(next_start).unwrap_or(f64::MIN);
        return estimate.max(last_step.min(lost_at)).min(next_start);
    }
    // If nothing has been written since, every line is theirs, however late it was read.
    let modified_at =
        source.meta().position.file().and_then(|file| file.read_position.last_write_time());
    let wrote_last = modified_at.is_none_or(|at| at <= lost_at + MAX_MODIFIED_TIME_ERROR_SECS);
    if wrote_last { estimate.max(last_line) } else { estimate }
}

/// Whether the process is running, and has not closed the descriptor that leads to its log.
pub fn is_writing(procfs: &ProcFs, process: &WriterProcess) -> bool {
    if !procfs.is_running(process.id) {
        return false;
    }
    let Some((number, file)) = process.descriptor else { return true };
    match procfs.open_file(process.id.pid, number) {
        Ok(open) => open == file,
        // Another error only means that the process can no longer be looked into.
        Err(error) => error.kind() != ErrorKind::NotFound,
    }
}
