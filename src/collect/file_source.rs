//! Moves the bytes of one log file from its follower to its source, a few milliseconds at a time.
//! The `files`, `volumes` and `slurm` threads all read through this.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::lookahead::Lookahead;
use crate::model::digest::{Missing, TimeBasis};
use crate::parse::profile::Library;
use crate::parse::reader::Reader;
use crate::platform::health::Health;
use crate::platform::logfile::open::ReadBuffers;
use crate::platform::logfile::tail::{Boundary, FollowEvent, Follower};
use crate::state::registry::Registry;
use crate::state::source::{SourceHandle, SourceState};
use crate::util::sync::lock;
use crate::util::time::{self, Time};

/// How long one log is read before the next gets its turn, so that a flood delays no other log.
pub const TURN_DURATION: Duration = Duration::from_millis(5);
/// How often a thread checks whether compaction has resumed a paused source. Compaction usually
/// takes milliseconds.
pub const PAUSE_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Lines with no timestamp are timed by when they are read. If the agent was down for longer than
/// this while they were written, their times are recorded as lost. A quick restart stays below it.
const MAX_UNNOTICED_DOWNTIME_SECS: f64 = 5.0;
/// A log that was removed while the agent was down may have had unread lines. If it had been idle
/// for this long when the agent stopped, it is taken to have been finished, and no gap is recorded.
pub const MIN_IDLE_BEFORE_REMOVAL_SECS: f64 = 600.0;

/// One log file's follower, joined to the source that it feeds.
///
/// One thread owns a `FileSource`, and calls `read` whenever the returned [`NextRead`] says so. The
/// methods lock the source themselves, so call them without that lock. They never hold it while
/// reading the file. The follower's position is recorded under the same lock as the bytes before
/// it, so a stored source never repeats or skips a line.
pub struct FileSource {
    pub follower: Follower,
    pub source: SourceHandle,
    /// Why the last turn failed. It is kept so that a lasting error is logged only once.
    pub fault: Option<String>,
    /// For a log that was followed before the agent restarted: when the previous agent last read
    /// it. `None` once the log has been read to its end again.
    stopped_at: Option<Time>,
    /// When the log was last known to have been read to its end.
    watched_until: Time,
    /// Set while the source is paused and waits for its dates.
    lookahead: Option<Box<Lookahead>>,
}

/// When a log should next be read. The most urgent variant is the least, so `min` combines logs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NextRead {
    /// The turn ended with bytes left to read.
    Now,
    /// Once compaction has resumed the source.
    AfterCompaction,
    /// There are more bytes, but the follower cannot safely read them yet.
    Soon,
    /// The log was read to its end or is unreadable. Wait for a notification or the next poll.
    OnChange,
}

impl FileSource {
    /// Continues from the position recorded in `source`. Returns `None` if the source is not a
    /// file.
    pub fn new(source: SourceHandle) -> Option<Self> {
        let state = lock(&source);
        let file = state.meta().position.file()?;
        let mut follower = Follower::new(PathBuf::from(&file.path), file.read_position.clone());
        if state.meta().origin.kind().is_container_output() {
            follower = follower.written_by_container_runtime();
        }
        let stopped_at = file.is_live.then(|| state.behind_since().unwrap_or(0.0));
        drop(state);
        Some(Self {
            follower,
            source,
            fault: None,
            stopped_at,
            watched_until: stopped_at.unwrap_or(0.0),
            lookahead: None,
        })
    }

    /// Declares that everything in the log was written just now, so that lines with no timestamp
    /// can be timed by when they are read. Call this before the first `read`.
    pub fn mark_as_just_written(&mut self, now: Time) {
        lock(&self.source).finish_first_read(now, now);
    }

    /// Returns whether `path` is another name for one of this log's files, and if so remembers it.
    pub fn claim_alias(&mut self, path: &Path) -> bool {
        let is_alias = self.follower.claim_alias(path);
        self.record_position_if_moved(&mut lock(&self.source));
        is_alias
    }

    /// Switches to other profiles. The log is re-read from its start, so that they apply to all of
    /// it. Where that would lose lines or times, they apply only to further lines. Returns whether
    /// a re-read has started.
    pub fn use_library(&mut self, library: &Arc<Library>) -> bool {
        // Only this thread moves the reader, so these still hold once the lock is taken again.
        let (fingerprint, position) = {
            let source = lock(&self.source);
            (source.reader().fingerprint(), source.reader().position())
        };
        if fingerprint == library.fingerprint {
            return false;
        }
        let holds_all = self.follower.live_file_holds_all(position);
        let mut source = lock(&self.source);
        let reader = source.reader();
        let would_lose_times = reader.basis() == TimeBasis::Reading && reader.is_training();
        if would_lose_times || source.meta().is_trimmed || !holds_all {
            source.change_library(library.clone());
            return false;
        }
        source.start_reread(Reader::new(library.clone(), time::now()));

        drop(source);
        self.follower.rewind();
        self.stopped_at = None;
        self.lookahead = None;
        true
    }

    /// Reads for one turn, and records in the source how far behind it is. An error is logged,
    /// counted and kept in `fault`.
    pub fn read(&mut self, buffers: &mut ReadBuffers, registry: &Registry) -> NextRead {
        let now = time::now();
        let source = lock(&self.source);
        let was_training = source.is_training();
        let was_paused = source.is_paused();
        drop(source);
        let outcome = match was_paused {
            true => Ok(self.prepare_for_compaction(buffers, registry, now)),
            false => self.read_turn(buffers, registry, now),
        };
        let path = self.follower.path();
        let mut source = lock(&self.source);
        if let Some(id) = self.follower.id_at_path() {
            source.note_file(id, None);
        }
        source.report_panic(registry.health());
        if !was_paused && source.pause_if_over_allowance() {
            registry.request_compaction();
        }
        match outcome {
            Ok(NextRead::OnChange) => source.mark_caught_up(),
            Ok(_) => source.mark_behind(self.follower.has_read_backlog(), now),
            Err(ref error) => source.mark_unreadable(unreadable_message(path, error), now),
        }
        if source.is_training() && !was_training {
            info!(?path, "found a training log");
        }
        let error = match outcome {
            Ok(next_read) => {
                self.fault = None;
                return next_read;
            }
            Err(error) => error,
        };

        let fault = unreadable_message(path, &error);
        if self.fault.as_ref() != Some(&fault) {
            registry.health().drops.read_errors.fetch_add(1, Relaxed);
            warn!("{fault}");
        }
        self.fault = Some(fault);
        NextRead::OnChange
    }

    /// Spends a paused log's turn on the lookahead, if its dates are not known yet. Compaction
    /// makes times final, so they must be right first.
    fn prepare_for_compaction(
        &mut self,
        buffers: &mut ReadBuffers,
        registry: &Registry,
        now: Time,
    ) -> NextRead {
        let source = lock(&self.source);
        if !source.needs_dating() {
            self.lookahead = None;
            return NextRead::AfterCompaction;
        }
        let start = || Box::new(Lookahead::new(&self.follower, source.reader()));
        let lookahead = self.lookahead.get_or_insert_with(start);
        drop(source);
        if let Some(modified_at) = lookahead.read_turn(buffers, Instant::now() + TURN_DURATION, now)
        {
            lock(&self.source).date_from_lookahead(&lookahead.reader, modified_at);
            registry.request_compaction();
            self.lookahead = None;
        }
        NextRead::Now
    }

    /// Applies the follower's events to the source, until the log or the turn ends.
    fn read_turn(
        &mut self,
        buffers: &mut ReadBuffers,
        registry: &Registry,
        now: Time,
    ) -> io::Result<NextRead> {
        let deadline = Instant::now() + TURN_DURATION;
        let handle = self.source.clone();
        let mut was_short = false;
        loop {
            // Stop after a read that reached the end. Reading again would chase a busy writer line
            // by line.
            let next = match was_short && self.follower.was_at_end()? {
                true => FollowEvent::Idle,
                false => self.follower.next(&mut buffers.buffer.0, now)?,
            };
            was_short =
                matches!(next, FollowEvent::Bytes(length, _) if length < buffers.buffer.0.len());
            let has_bytes = matches!(next, FollowEvent::Bytes(..) | FollowEvent::Late { .. });
            let unread = self.follower.unread_bytes();
            let source = &mut *lock(&handle);
            match next {
                FollowEvent::Bytes(length, boundary) => {
                    if let Some(boundary) = boundary {
                        self.cross_boundary(boundary, source, buffers, registry, now);
                    }
                    self.push_chunk(length, None, source, buffers, registry.health(), now);
                }
                FollowEvent::Late { file, length } => {
                    self.push_chunk(length, Some(file), source, buffers, registry.health(), now);
                }
                FollowEvent::LateEnd { file, may_be_incomplete } => {
                    source.end_earlier_file(file, may_be_incomplete, &mut buffers.scratch);
                    if may_be_incomplete {
                        self.record_gap(0, source, registry.health(), now);
                    }
                    self.record_position(source);
                }
                FollowEvent::Damaged(kind, cause) => {
                    let drops = &registry.health().drops;
                    let path = self.follower.path();
                    let is_bomb = kind == io::ErrorKind::FileTooLarge;
                    let counter =
                        if is_bomb { &drops.decompression_bombs } else { &drops.read_errors };
                    counter.fetch_add(1, Relaxed);
                    warn!(
                        "a compressed file of the log {path:?} is damaged ({cause}); the rest of that file is skipped"
                    );
                }
                FollowEvent::Waiting => return Ok(NextRead::Soon),
                FollowEvent::Gone { lost } => {
                    let modified_at = self.follower.position().last_write_time().unwrap_or(0.0);
                    let was_idle = self
                        .stopped_at
                        .is_some_and(|at| at - modified_at > MIN_IDLE_BEFORE_REMOVAL_SECS);
                    source.end_log(&mut buffers.scratch);
                    if let Some(lost) = lost.filter(|lost| *lost > 0 || !was_idle) {
                        self.record_gap(lost, source, registry.health(), now);
                    }
                    self.record_position(source);
                }
                FollowEvent::Idle => {
                    self.reach_end(source, registry, now);
                    return Ok(NextRead::OnChange);
                }
            }
            if has_bytes {
                source.set_unread_bytes(unread);
                if Instant::now() >= deadline {
                    return Ok(NextRead::Now);
                }
            }
        }
    }

    /// Moves the source past a rotation or a truncation, and records a gap if bytes were lost.
    fn cross_boundary(
        &mut self,
        boundary: Boundary,
        source: &mut SourceState,
        buffers: &mut ReadBuffers,
        registry: &Registry,
        now: Time,
    ) {
        // Persist soon: once the previous file is deleted, its lines cannot be read again after a
        // crash.
        if source.is_training() {
            registry.request_persist();
        }
        let left = self.follower.take_left_file();
        let lost =
            source.cross_boundary(boundary, left, self.follower.position(), &mut buffers.scratch);
        if let Some(lost) = lost {
            self.record_gap(lost, source, registry.health(), now);
        }
    }

    /// Records that at least `lost` bytes are missing, between the last complete read and `now`.
    fn record_gap(&self, lost: u64, source: &mut SourceState, health: &Health, now: Time) {
        // The gap's times must be on the log's clock. If its time zone is unknown, they are given
        // as 0.
        let zone = source
            .meta()
            .zone_offset_secs
            .or((source.reader().basis() != TimeBasis::Framework).then_some(0.0));
        let [watched_until, noticed_at] =
            [self.watched_until, now].map(|at| zone.map_or(0.0, |zone| at - zone));
        source.record_gap(Missing::Bytes(lost), watched_until, noticed_at);
        if lost > 0 || source.is_training() {
            health.lost_bytes.fetch_add(lost, Relaxed);
            health.drops.gaps.fetch_add(1, Relaxed);
            warn!(path = ?self.follower.path(), bytes_known_lost = lost, "a log was truncated or removed, perhaps before all of it was read; if this recurs, keep rotated logs for longer");
        }
    }

    /// Pushes the first `length` bytes of the buffer to the source. They are from the current file,
    /// or from the rotated file with the number `earlier_file`.
    fn push_chunk(
        &mut self,
        length: usize,
        earlier_file: Option<u64>,
        source: &mut SourceState,
        buffers: &mut ReadBuffers,
        health: &Health,
        now: Time,
    ) {
        let bytes = &buffers.buffer.0[..length];
        let is_first = source.reader().position() == 0;
        self.record_position(source);
        let text = match earlier_file {
            Some(number) => source.reads_earlier_file(number).then_some(bytes.into()),
            None => source.filter_binary(bytes, health),
        };
        let Some(bytes) = text.as_deref() else { return };
        let is_live = source.meta().position.file().is_some_and(|file| file.is_live);
        let is_first_reading = !source.is_rereading();
        let before = ReaderDrops::from_reader(source.reader());
        if is_first && let Some(modified_at) = self.follower.position().last_write_time() {
            source.set_modified_time(modified_at);
        }
        // Lines with no timestamp get the time at which they arrived. For lines that were written
        // while the agent was down, the file's modification time is the best estimate of that.
        match self.stopped_at {
            Some(stopped_at) => {
                let modified_at = self.follower.position().last_write_time().unwrap_or(now);
                let modified_at = modified_at.clamp(source.meta().last_activity_at.min(now), now);
                if source.reader().basis() == TimeBasis::Reading
                    && modified_at - stopped_at > MAX_UNNOTICED_DOWNTIME_SECS
                {
                    source.record_gap(Missing::Times, stopped_at, modified_at);
                    self.stopped_at = Some(modified_at);
                }
                source.set_arrival_time(modified_at);
            }
            None if is_live => source.set_arrival_time(now),
            None => {}
        }
        match earlier_file {
            Some(number) => source.push_to_earlier_file(number, bytes, &mut buffers.scratch, now),
            None => source.push(bytes, &mut buffers.scratch, now),
        }
        if is_first_reading {
            count_read(health, source.reader(), bytes, before);
        }
    }

    /// Records that the log has been read to its end, which may reveal its dates and its time zone.
    fn reach_end(&mut self, source: &mut SourceState, registry: &Registry, now: Time) {
        let modified_at = self.follower.position().last_write_time().unwrap_or(now);
        let is_first_read = source.meta().position.file().is_some_and(|file| !file.is_live);
        if is_first_read || self.stopped_at.is_some() {
            source.note_backlog(modified_at);
        }
        if is_first_read {
            source.finish_first_read(modified_at, now);
        }
        if source.is_half_read() && source.is_training() {
            registry.request_persist();
        }
        source.infer_time_zone(modified_at);
        self.stopped_at = None;
        self.watched_until = now;
        source.note_read_to_end(now);
        self.record_position_if_moved(source);
    }

    /// Like `record_position`, but leaves an unchanged source alone, so that it is not stored
    /// again.
    fn record_position_if_moved(&self, source: &mut SourceState) {
        if source
            .meta()
            .position
            .file()
            .is_some_and(|file| file.read_position != *self.follower.position())
        {
            self.record_position(source);
        }
    }

    fn record_position(&self, source: &mut SourceState) {
        source.set_file_position(self.follower.position());
    }

    /// Finishes a log whose writer has exited. Its last line counts even without a newline.
    pub fn end(&mut self, buffers: &mut ReadBuffers, health: &Health, now: Time) {
        let mut source = lock(&self.source);
        source.end_log(&mut buffers.scratch);
        source.report_panic(health);
        source.set_gone(true, now);
        source.mark_caught_up();
    }
}

/// A reader's running totals of what it has dropped.
#[derive(Clone, Copy)]
pub struct ReaderDrops {
    long_lines: u64,
    value_names: u64,
}

impl ReaderDrops {
    pub fn from_reader(reader: &Reader) -> Self {
        Self { long_lines: reader.lines_cut(), value_names: reader.names_refused() }
    }
}

/// Adds `bytes` to the agent's counters, with whatever `reader` has dropped since `before`.
pub fn count_read(health: &Health, reader: &Reader, bytes: &[u8], before: ReaderDrops) {
    let after = ReaderDrops::from_reader(reader);
    health.bytes.fetch_add(bytes.len() as u64, Relaxed);
    health.lines.fetch_add(bytecount::count(bytes, b'\n') as u64, Relaxed);
    health.drops.long_lines.fetch_add(after.long_lines.saturating_sub(before.long_lines), Relaxed);
    health
        .drops
        .value_names
        .fetch_add(after.value_names.saturating_sub(before.value_names), Relaxed);
}

/// Returns the message for a path that cannot be read, with the remedy for that kind of error.
pub fn unreadable_message(path: &Path, error: &io::Error) -> String {
    let remedy = match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "run the agent as a user who may read it (root, for pod logs)"
        }
        io::ErrorKind::InvalidInput | io::ErrorKind::NotADirectory => {
            "a log must be a regular file, not a link, a pipe or a device"
        }
        _ => "the agent will try again",
    };
    format!("cannot read {path:?}: {error}; {remedy}")
}
