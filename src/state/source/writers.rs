//! What a source remembers of the processes that write its file, and how that enters its digest.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::SourceState;
use crate::model::digest::{Digest, Gap, Missing, TimeBasis, WriterKind, WriterLife};
use crate::model::event_file::EventFileName;
use crate::model::origin::SourceKind;
use crate::platform::logfile::tail::FileId;
use crate::platform::processes::ProcessId;
use crate::util::host::{host_name, is_same_host};
use crate::util::time::Time;

/// A process that is older than this when it first shows itself was not starting up all that time.
/// It is a daemon, or the start of its log is gone.
const MAX_SILENT_STARTUP_SECS: f64 = 1800.0;
/// A log whose first step comes within this time of its first line shows no start-up.
const MIN_STARTUP_SECS: f64 = 1.0;
/// Undated lines are kept in order by adding up to this much to their times.
const TIME_ROUNDING_SECS: f64 = 0.1;

/// The stored part of what `collect::writers` has seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SeenWriters {
    /// Sorted by start. Each kind has at most one life that has not ended.
    pub lives: Vec<WriterLife>,
    /// The processes of the lives that have not ended, oldest first. A shell that has run a program
    /// in its own place is listed as both.
    pub processes: Vec<WriterProcess>,
    /// A time at which those lives were known to go on.
    pub seen_at: Time,
    /// The running programs that have the log open and print none of its steps.
    pub helpers: BTreeSet<ProcessId>,
    /// The PIDs of the latest programs, whether or not they still run.
    pub program_pids: Vec<u32>,
    /// One of the programs may only have passed on the output of another process.
    pub is_relayed: bool,
}

impl SeenWriters {
    pub(super) fn is_empty(&self) -> bool {
        self.lives.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WriterProcess {
    pub id: ProcessId,
    pub kind: WriterKind,
    /// The number of the descriptor that leads to the log, and the file or pipe that it has open.
    /// `None` if the process is known from the name of an event file.
    pub descriptor: Option<(u32, FileId)>,
}

/// When a file was read, as far as that bears on its writers. This is not stored.
#[derive(Clone, Copy, Default)]
pub(super) struct ReadTimes {
    /// When the latest read began that reached the end of the file.
    read_to_end_at: Time,
    backlog: Option<Backlog>,
    /// This agent has searched for the file's writers.
    has_searched: bool,
}

/// What the source's input last saw at its path, for the threads that must not wait for a file
/// server. This is not stored.
#[derive(Clone, Copy, Default)]
pub(super) struct SeenFile {
    id: Option<FileId>,
    /// Set only for an event file.
    uid: Option<u32>,
}

/// Lines that were written before the agent found their file, or while the agent was down.
#[derive(Clone, Copy)]
struct Backlog {
    modified_at: Time,
    /// The lines had no times, so they were all placed at `modified_at`.
    is_undated: bool,
}

impl SourceState {
    /// Returns the running processes that write the source's file, oldest first.
    pub fn writer_processes(&self) -> Vec<ProcessId> {
        self.meta.writers.processes.iter().map(|process| process.id).collect()
    }

    /// Returns the PIDs of the programs that wrote the file's content, or none if they are unknown.
    pub fn author_pids(&self) -> &[u32] {
        if self.meta.writers.is_relayed { &[] } else { &self.meta.writers.program_pids }
    }

    /// Whether the thread `writers` looks for the file's writers. It does not if a scheduler, a
    /// runtime or the job's log tells when the job runs.
    pub fn are_writers_watched(&self) -> bool {
        let meta = &self.meta;
        meta.origin.kind() == SourceKind::File
            && meta.position.file().is_some()
            && !meta.position.has_event_file_writer()
    }

    /// Whether the stored state or the file's name refers to a writer on this host, and this agent
    /// has yet to look for it. The job may be over, so its silence is no stall until then.
    pub fn has_unchecked_writer(&self) -> bool {
        let names_local_process = || {
            let path = self.meta.position.file().map(|file| Path::new(&file.path));
            let name = path.and_then(EventFileName::parse);
            name.is_some_and(|name| name.pid.is_some() && is_same_host(name.host, &host_name()))
        };
        !self.read_times.has_searched
            && self.are_writers_watched()
            && (!self.meta.writers.processes.is_empty() || names_local_process())
    }

    pub fn note_writer_search(&mut self) {
        self.version += u64::from(self.has_unchecked_writer());
        self.read_times.has_searched = true;
    }

    pub fn set_writers(&mut self, writers: SeenWriters) {
        let last_end = |seen: &SeenWriters| {
            let programs = seen.lives.iter().filter(|life| life.kind == WriterKind::Program);
            programs.filter_map(|life| life.ended).reduce(f64::max)
        };
        if last_end(&writers) > last_end(&self.meta.writers) {
            self.reader_mut().note_process_end();
        }
        self.meta_mut().writers = writers;
    }

    pub fn note_file(&mut self, id: FileId, uid: Option<u32>) {
        self.seen_file = SeenFile { id: Some(id), uid };
    }

    /// Returns `None` once the file is gone, since another may then get its id.
    pub fn file_id(&self) -> Option<FileId> {
        self.seen_file.id.filter(|_| self.meta.gone_at.is_none())
    }

    pub fn event_file_uid(&self) -> Option<u32> {
        self.seen_file.uid
    }

    pub fn set_lone_bar(&mut self, has_lone_bar: bool) {
        self.has_lone_bar = has_lone_bar;
    }

    /// Records that everything which was in the file `at` this time has been read.
    pub fn note_read_to_end(&mut self, at: Time) {
        self.read_times.read_to_end_at = at;
    }

    pub fn read_to_end_at(&self) -> Time {
        self.read_times.read_to_end_at
    }

    /// Records that lines up to the file's modification time were not read as they were written.
    pub fn note_backlog(&mut self, modified_at: Time) {
        let is_undated = matches!(self.reader.basis(), TimeBasis::None | TimeBasis::Reading);
        if self.reader.position() > 0 {
            self.read_times.backlog = Some(Backlog { modified_at, is_undated });
        }
    }

    /// Whether a process that began at `started`, and was first seen at `now`, spent the time in
    /// between on starting up, as far as the log can tell.
    pub fn can_show_start(&self, started: Time, now: Time) -> bool {
        let digest = self.digest();
        let first_line = digest.first_line_at().filter(|at| *at >= started);
        if first_line.unwrap_or(now).min(now) - started > MAX_SILENT_STARTUP_SECS {
            return false;
        }
        let Some(backlog) = self.read_times.backlog.filter(|old| old.modified_at > started) else {
            return true;
        };
        // Steps that were read late say nothing about when the start-up ended.
        let has_undated_steps = backlog.is_undated
            && digest.last_step_line_until(backlog.modified_at + TIME_ROUNDING_SECS)
                > Some(started);
        let may_lack_beginning = digest.series.first().is_some_and(|series| {
            series.first_step > 2 * series.stride
                && first_line.is_some_and(|at| series.start() < Some(at + MIN_STARTUP_SECS))
        });
        !(has_undated_steps || may_lack_beginning)
    }

    /// Adds the writers to the source's `digest`, if their times can be compared with its own.
    pub(super) fn add_writers_to(&self, digest: &mut Digest) {
        let is_on_node_clock = match digest.basis {
            TimeBasis::Reading => true,
            TimeBasis::Framework => {
                self.meta.zone_offset_secs.is_some() || digest.event_file.is_some()
            }
            // A plain file with a container runtime's timestamps is a copy of another log.
            _ => false,
        };
        let own = if is_on_node_clock { self.meta.writers.lives.clone() } else { Vec::new() };
        let mut inherited = std::mem::replace(&mut digest.writers, own);
        // Nothing would ever end a life that only an earlier agent was watching.
        inherited.retain(|life| {
            life.ended.is_some() || digest.writers.iter().any(|own| own.is_same_as(life))
        });
        digest.add_writers(&inherited);
        digest.add_writers(self.exited_event_file_writer(digest).as_slice());

        if !digest.writers.is_empty() {
            let mut gaps = std::mem::take(&mut digest.gaps);
            gaps.retain(|gap| !is_overwrite_by_restart(gap, digest));
            digest.gaps = gaps;
        }
    }

    /// Returns the life of the process through which an event file with steps was found, once that
    /// has exited. The job's log may not show this end: the agent may have been down, or another
    /// program may have the log open.
    fn exited_event_file_writer(&self, digest: &Digest) -> Option<WriterLife> {
        let meta = &self.meta;
        let has_exited = meta.position.has_event_file_writer()
            && meta.origin.kind() == SourceKind::File
            && meta.gone_at.is_some()
            && !meta.is_input_off;
        let (started, ended) = digest.span.filter(|_| has_exited && !digest.series.is_empty())?;
        let kind = WriterKind::Worker;
        Some(WriterLife { kind, started, ended: Some(ended), shows_start: false })
    }
}

/// Whether the gap is only a restart's `>` emptying a log that had been read to its end, after its
/// previous writer was gone. No line can have been lost then.
fn is_overwrite_by_restart(gap: &Gap, digest: &Digest) -> bool {
    let last_step_at = digest.last_step_line_until(gap.from);
    let is_previous_writer = |life: &WriterLife| {
        let ended_after_steps =
            |at: Time| at <= gap.from && Some(at + MIN_STARTUP_SECS) >= last_step_at;
        life.ended.is_some_and(ended_after_steps)
    };
    let is_next_writer = |life: &WriterLife| {
        Some(life.started) > last_step_at
            && life.started <= gap.to + MIN_STARTUP_SECS
            && life.until() > gap.from
    };
    gap.missing == Missing::Bytes(0)
        && digest.writers.iter().any(is_previous_writer)
        && digest.writers.iter().any(is_next_writer)
}
