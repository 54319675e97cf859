//! Moves the bytes of one event file to its source, a few milliseconds at a time.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tracing::{info, warn};

use super::EventFileInput;
use crate::collect::file_source::{
    MIN_IDLE_BEFORE_REMOVAL_SECS, NextRead, TURN_DURATION, unreadable_message,
};
use crate::model::digest::Missing;
use crate::parse::reader::Reader;
use crate::platform::event_files::ProcessView;
use crate::platform::logfile::open::{ReadBuffers, open_regular};
use crate::platform::logfile::tail::{Appended, AppendedFile, Boundary, FileId};
use crate::state::source::{Position, SourceHandle, SourceState};
use crate::util::sync::lock;
use crate::util::time::{self, Time};

/// A file is checked again after this share of the time for which it has been idle, within the
/// limits. So the files of runs that have ended cost almost nothing.
const POLL_SHARE_OF_IDLE_TIME: f64 = 0.01;
const MIN_POLL_INTERVAL_SECS: f64 = 0.25;
const MAX_POLL_INTERVAL_SECS: f64 = 30.0;
/// New bytes count as having just arrived if the file was at its end this recently.
const MAX_PROMPT_READ_SECS: f64 = 5.0;

/// One event file, joined to the source that it feeds. One thread owns it, and calls `read` when
/// `is_due`. The methods lock the source, but never during a file system call.
pub struct EventFileSource {
    pub source: SourceHandle,
    pub path: PathBuf,
    /// The process as which the file is opened, if it was found through one.
    pub view: Option<ProcessView>,
    /// Such a file stays open, because a container's paths vanish with its last process, just after
    /// that has written its last records.
    pub held_file: Option<File>,
    tail: AppendedFile,
    /// When this agent last reached the end of the file.
    caught_up_at: Option<Time>,
    due_at: Time,
    /// Why the last turn failed.
    pub fault: Option<String>,
    /// The last turn found no file.
    pub is_missing: bool,
}

impl EventFileSource {
    /// Continues from the position in `source`. Returns `None` if that is not an event file.
    pub fn new(source: SourceHandle) -> Option<Self> {
        let Position::EventFile { file, writer } = lock(&source).meta().position.clone() else {
            return None;
        };
        Some(Self {
            source,
            path: file.path.into(),
            view: writer,
            held_file: None,
            tail: AppendedFile::new(file.read_position),
            caught_up_at: None,
            due_at: 0.0,
            fault: None,
            is_missing: false,
        })
    }

    pub fn is_due(&self, now: Time) -> bool {
        // The clock may have been set back.
        !(self.due_at - MAX_POLL_INTERVAL_SECS..self.due_at).contains(&now)
    }

    /// Reads on at `path`, after a directory above the file has been renamed.
    pub fn follow_rename(&mut self, path: PathBuf) {
        lock(&self.source).set_file_path(&path);
        self.path = path;
        self.wake();
    }

    /// Makes the file due.
    pub fn wake(&mut self) {
        self.due_at = 0.0;
    }

    /// Makes the file due, and lets the next turn take all of it, since its writer has exited.
    pub fn prepare_last_read(&mut self) {
        self.tail.accept_nuls();
        self.wake();
    }

    pub fn unread_bytes(&self) -> u64 {
        self.tail.unread_bytes()
    }

    /// Reads for one turn, and records in the source how far behind it is.
    pub fn read(&mut self, input: &EventFileInput, buffers: &mut ReadBuffers) -> NextRead {
        let now = time::now();
        let source = lock(&self.source);
        let was_training = source.is_training();
        if source.is_paused() {
            return NextRead::AfterCompaction;
        }
        drop(source);
        let outcome = self.open(input).and_then(|file| {
            self.use_current_profiles(input);
            let outcome = self.read_turn(&file, input, buffers, now);
            if let Ok(metadata) = file.metadata() {
                let id = FileId::from_metadata(&metadata);
                lock(&self.source).note_file(id, Some(metadata.uid()));
                self.held_file = (self.view.is_some() && metadata.nlink() > 0).then_some(file);
            }
            outcome
        });
        let was_missing = std::mem::replace(
            &mut self.is_missing,
            outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound),
        );
        let previous_fault = self.fault.take();

        let handle = self.source.clone();
        let mut source = lock(&handle);
        source.report_panic(input.registry.health());
        if source.pause_if_over_allowance() {
            input.registry.request_compaction();
        }
        if source.is_training() && !was_training {
            info!(path = ?self.path, "found an event file of a training job");
        }
        let next_read = match outcome {
            Ok(NextRead::OnChange) => {
                self.reach_end(&mut source, input, now);
                NextRead::OnChange
            }
            Ok(next_read) => {
                source.mark_behind(false, now);
                next_read
            }
            Err(_) if self.is_missing => {
                if !was_missing && self.may_have_lost_records(&source) {
                    self.record_gap(&mut source, input, now);
                }
                source.mark_caught_up();
                NextRead::OnChange
            }
            Err(error) => {
                let fault = unreadable_message(&self.path, &error);
                if previous_fault.as_ref() != Some(&fault) {
                    input.registry.health().drops.read_errors.fetch_add(1, Relaxed);
                    warn!("{fault}");
                }
                source.mark_unreadable(self.fault.insert(fault).clone(), now);
                NextRead::OnChange
            }
        };
        if next_read == NextRead::OnChange {
            let written_at = self.tail.position().last_write_time();
            let idle_secs = now - written_at.unwrap_or(source.meta().found_at);
            let wait_secs = POLL_SHARE_OF_IDLE_TIME * idle_secs;
            self.due_at = now + wait_secs.clamp(MIN_POLL_INTERVAL_SECS, MAX_POLL_INTERVAL_SECS);
        }
        next_read
    }

    fn open(&mut self, input: &EventFileInput) -> io::Result<File> {
        match (self.held_file.take(), &self.view) {
            (Some(file), _) => Ok(file),
            (None, None) => open_regular(&self.path),
            (None, Some(view)) => {
                let file = view.open(&input.procfs)?.open_file(&self.path)?;
                let is_own = file.metadata()?.uid() == view.uid;
                if is_own { Ok(file) } else { Err(io::ErrorKind::NotFound.into()) }
            }
        }
    }

    /// After a change of the profiles, starts to read the file again, unless it has been compacted.
    fn use_current_profiles(&mut self, input: &EventFileInput) {
        let library = input.profiles.library();
        let mut source = lock(&self.source);
        if source.reader().fingerprint() == library.fingerprint {
            return;
        }
        if source.meta().is_trimmed {
            source.change_library(library);
        } else {
            source.start_reread(Reader::new(library, time::now()));
            self.tail = AppendedFile::default();
            self.caught_up_at = None;
        }
    }

    fn read_turn(
        &mut self,
        file: &File,
        input: &EventFileInput,
        buffers: &mut ReadBuffers,
        now: Time,
    ) -> io::Result<NextRead> {
        let deadline = Instant::now() + TURN_DURATION;
        let is_prompt = self.caught_up_at.is_some_and(|at| now - at < MAX_PROMPT_READ_SECS);
        loop {
            let appended = self.tail.read(file, &mut buffers.buffer.0, now)?;
            let mut source = lock(&self.source);
            match appended {
                Appended::Bytes(length) => {
                    source.set_file_position(self.tail.position());
                    if is_prompt {
                        source.set_arrival_time(now);
                    }
                    if !source.is_rereading() {
                        input.registry.health().bytes.fetch_add(length as u64, Relaxed);
                    }
                    source.push(&buffers.buffer.0[..length], &mut buffers.scratch, now);
                    source.set_unread_bytes(self.tail.unread_bytes());
                    if self.tail.unread_bytes() == 0 {
                        return Ok(NextRead::OnChange);
                    }
                }
                Appended::Waiting if !is_prompt => return Ok(NextRead::Soon),
                // For a file that is followed closely, the wait is like a late flush.
                Appended::Waiting | Appended::End => return Ok(NextRead::OnChange),
                Appended::Replaced => {
                    self.tail = AppendedFile::default();
                    let (boundary, position) = (Boundary::Broken { lost: 0 }, self.tail.position());
                    source.cross_boundary(boundary, None, position, &mut buffers.scratch);
                    source.set_file_position(position);
                    self.record_gap(&mut source, input, now);
                }
            }
            if Instant::now() >= deadline {
                return Ok(NextRead::Now);
            }
        }
    }

    fn reach_end(&mut self, source: &mut SourceState, input: &EventFileInput, now: Time) {
        if source.meta().position.file().is_some_and(|file| !file.is_live) {
            source.finish_first_read(self.tail.position().last_write_time().unwrap_or(now), now);
        }
        if source.is_half_read() && source.is_training() {
            input.registry.request_persist();
        }
        source.mark_caught_up();
        source.note_read_to_end(now);
        self.caught_up_at = Some(now);
    }

    /// Whether the file, which has gone, was in use when the previous agent last read it.
    fn may_have_lost_records(&self, source: &SourceState) -> bool {
        let written_at = self.tail.position().last_write_time().unwrap_or(0.0);
        let was_in_use = |stopped_at: Time| stopped_at - written_at < MIN_IDLE_BEFORE_REMOVAL_SECS;
        let was_cut_short = self.tail.unread_bytes() > 0;
        let is_first_read = self.caught_up_at.is_none();
        source.is_training()
            && (was_cut_short || (is_first_read && source.behind_since().is_some_and(was_in_use)))
    }

    fn record_gap(&self, source: &mut SourceState, input: &EventFileInput, now: Time) {
        source.record_gap(Missing::Bytes(0), self.caught_up_at.unwrap_or(0.0), now);
        input.registry.health().drops.gaps.fetch_add(1, Relaxed);
        warn!(path = ?self.path, "an event file was replaced or removed, perhaps before all of it was read");
    }
}
