//! One followed log: its bytes go from the follower to the reader.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::lookahead::Lookahead;
use crate::model::digest::{Loss, TimeBasis};
use crate::parse::profile::Library;
use crate::parse::reader::Reader;
use crate::platform::health::Health;
use crate::platform::logfile::open::ReadBuffers;
use crate::platform::logfile::tail::{Boundary, Follower, Next};
use crate::state::registry::Registry;
use crate::state::source::{SourceHandle, SourceState};
use crate::util::sync::lock;
use crate::util::time::{self, Time};

/// One log's share of a pass, so that a flood delays no other.
const TURN: Duration = Duration::from_millis(5);
/// How often a thread looks whether compaction has resumed a paused source.
pub const PAUSE_POLL: Duration = Duration::from_millis(5);
/// A shorter absence of the agent does not blur the times of reading.
const BLINK: f64 = 5.0;
/// A log that had rested this long before the agent stopped lost nothing by being removed.
const AT_REST: f64 = 600.0;

pub struct Log {
    pub follower: Follower,
    pub source: SourceHandle,
    pub fault: Option<String>,
    /// Until the backlog has been read, when the agent that stored this log was last reading.
    stopped_at: Option<Time>,
    /// When it was last known to have been read to its end.
    watched_until: Time,
    lookahead: Option<Box<Lookahead>>,
}

/// When a log may have more to read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum More {
    Now,
    /// Once compaction has resumed it, which usually takes milliseconds.
    AfterCompaction,
    Soon,
    No,
}

impl Log {
    /// `None` for a source that is no file.
    pub fn of(source: SourceHandle) -> Option<Self> {
        let own = lock(&source);
        let file = own.meta().position.file()?;
        let mut follower = Follower::new(PathBuf::from(&file.path), file.read_position.clone());
        if own.meta().origin.kind().is_container_output() {
            follower = follower.of_container_runtime();
        }
        let stopped_at = file.is_live.then(|| own.behind_since().unwrap_or(0.0));
        drop(own);
        Some(Self {
            follower,
            source,
            fault: None,
            stopped_at,
            watched_until: stopped_at.unwrap_or(0.0),
            lookahead: None,
        })
    }

    /// All that it holds was written just now.
    pub fn take_as_fresh(&mut self, now: Time) {
        lock(&self.source).finish_first_read(now, now);
    }

    pub fn claims(&mut self, path: &Path) -> bool {
        let claims = self.follower.claims(path);
        self.keep_bookmark_if_moved(&mut lock(&self.source));
        claims
    }

    /// Reads the log again with new profiles, so that they apply to all of it. Where that would
    /// lose lines or times, they apply from here on. Returns whether there is something to read.
    pub fn use_library(&mut self, library: &Arc<Library>) -> bool {
        // Only this thread moves the reader, so these still hold once the lock is taken again.
        let (fingerprint, position) = {
            let source = lock(&self.source);
            (source.reader().fingerprint(), source.reader().position())
        };
        if fingerprint == library.fingerprint {
            return false;
        }
        let holds_all = self.follower.holds_all(position);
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
        (self.stopped_at, self.lookahead) = (None, None);
        true
    }

    /// Reads for one turn.
    pub fn read(&mut self, desk: &mut ReadBuffers, registry: &Registry) -> More {
        let (now, source) = (time::now(), lock(&self.source));
        let (was_training, was_paused) = (source.is_training(), source.is_paused());
        drop(source);
        let outcome = match was_paused {
            true => Ok(self.prepare_for_compaction(desk, registry, now)),
            false => self.read_turn(desk, registry, now),
        };
        let (path, mut source) = (self.follower.path(), lock(&self.source));
        source.report_panic(registry.health());
        if !was_paused && source.pause_if_over_allowance() {
            registry.request_compaction();
        }
        match outcome {
            Ok(More::No) => source.mark_caught_up(),
            Ok(_) => source.mark_behind(self.follower.has_read_backlog(), now),
            Err(ref error) => source.mark_unreadable(unreadable(path, error), now),
        }
        if source.is_training() && !was_training {
            info!(?path, "found a training log");
        }
        let error = match outcome {
            Ok(more) => {
                self.fault = None;
                return more;
            }
            Err(error) => error,
        };

        let fault = unreadable(path, &error);
        if self.fault.as_ref() != Some(&fault) {
            registry.health().drops.read_errors.fetch_add(1, Relaxed);
            warn!("{fault}");
        }
        self.fault = Some(fault);
        More::No
    }

    /// One turn of a paused log. Compaction fixes its times, so they must be right before that.
    fn prepare_for_compaction(
        &mut self,
        desk: &mut ReadBuffers,
        registry: &Registry,
        now: Time,
    ) -> More {
        let source = lock(&self.source);
        if !source.needs_dating() {
            self.lookahead = None;
            return More::AfterCompaction;
        }
        let new = || Box::new(Lookahead::new(&self.follower, source.reader()));
        let lookahead = self.lookahead.get_or_insert_with(new);
        drop(source);
        if let Some(written) = lookahead.read_turn(desk, Instant::now() + TURN, now) {
            lock(&self.source).date_from_lookahead(&lookahead.reader, written);
            registry.request_compaction();
            self.lookahead = None;
        }
        More::Now
    }

    fn read_turn(
        &mut self,
        desk: &mut ReadBuffers,
        registry: &Registry,
        now: Time,
    ) -> io::Result<More> {
        let (ends_at, shared) = (Instant::now() + TURN, self.source.clone());
        let mut was_short = false;
        loop {
            let next = match was_short && self.follower.was_at_end()? {
                true => Next::Idle,
                false => self.follower.next(&mut desk.buffer.0, now)?,
            };
            was_short = matches!(next, Next::Bytes(length, _) if length < desk.buffer.0.len());
            let has_bytes = matches!(next, Next::Bytes(..) | Next::Late { .. });
            let unread = self.follower.lag();
            let source = &mut *lock(&shared);
            match next {
                Next::Bytes(length, seam) => {
                    if let Some(seam) = seam {
                        self.cross(seam, source, desk, registry, now);
                    }
                    self.take(length, None, source, desk, registry.health(), now);
                }
                Next::Late { file, length } => {
                    self.take(length, Some(file), source, desk, registry.health(), now);
                }
                Next::LateEnd { file, may_be_incomplete } => {
                    source.end_earlier_file(file, may_be_incomplete, &mut desk.scratch);
                    if may_be_incomplete {
                        self.note_gap(0, source, registry.health(), now);
                    }
                    self.keep_bookmark(source);
                }
                Next::Damaged(kind, cause) => {
                    let (drops, path) = (&registry.health().drops, self.follower.path());
                    let is_bomb = kind == io::ErrorKind::FileTooLarge;
                    if is_bomb { &drops.bombs } else { &drops.read_errors }.fetch_add(1, Relaxed);
                    warn!(
                        "a compressed part of {path:?} is damaged ({cause}); the rest of it is not read"
                    );
                }
                Next::Waiting => return Ok(More::Soon),
                Next::Gone { lost } => {
                    let written = self.follower.bookmark().written().unwrap_or(0.0);
                    let had_rested = self.stopped_at.is_some_and(|at| at - written > AT_REST);
                    source.end_log(&mut desk.scratch);
                    if let Some(lost) = lost.filter(|lost| *lost > 0 || !had_rested) {
                        self.note_gap(lost, source, registry.health(), now);
                    }
                    self.keep_bookmark(source);
                }
                Next::Idle => {
                    self.reach_end(source, registry, now);
                    return Ok(More::No);
                }
            }
            if has_bytes {
                source.set_unread_bytes(unread);
                if Instant::now() >= ends_at {
                    return Ok(More::Now);
                }
            }
        }
    }

    fn cross(
        &mut self,
        seam: Boundary,
        source: &mut SourceState,
        desk: &mut ReadBuffers,
        registry: &Registry,
        now: Time,
    ) {
        // The file that was left may soon be gone, and with it the means to read it again.
        if source.is_training() {
            registry.request_persist();
        }
        let left = self.follower.take_left_file();
        let lost = source.cross_boundary(seam, left, self.follower.bookmark(), &mut desk.scratch);
        if let Some(lost) = lost {
            self.note_gap(lost, source, registry.health(), now);
        }
    }

    fn note_gap(&self, lost: u64, source: &mut SourceState, health: &Health, now: Time) {
        // With no known zone, the job's own clock cannot be compared with ours.
        let zone = source
            .meta()
            .zone_offset_secs
            .or((source.reader().basis() != TimeBasis::Framework).then_some(0.0));
        let [watched_until, noticed] =
            [self.watched_until, now].map(|at| zone.map_or(0.0, |zone| at - zone));
        source.record_gap(Loss::Bytes(lost), watched_until, noticed);
        if lost > 0 || source.is_training() {
            health.lost_bytes.fetch_add(lost, Relaxed);
            health.drops.gaps.fetch_add(1, Relaxed);
            warn!(path = ?self.follower.path(), bytes_known_lost = lost, "a log was truncated or removed, perhaps before all of it was read");
        }
    }

    /// The bytes in the buffer are of the current file, unless they are of an `earlier_file`.
    fn take(
        &mut self,
        length: usize,
        earlier_file: Option<u64>,
        source: &mut SourceState,
        desk: &mut ReadBuffers,
        health: &Health,
        now: Time,
    ) {
        let (bytes, is_first) = (&desk.buffer.0[..length], source.reader().position() == 0);
        self.keep_bookmark(source);
        let text = match earlier_file {
            Some(number) => source.reads_earlier_file(number).then_some(bytes.into()),
            None => source.filter_binary(bytes, health),
        };
        let Some(bytes) = text.as_deref() else { return };
        let is_live = source.meta().position.file().is_some_and(|file| file.is_live);
        let is_news = !source.is_rereading();
        let before = (source.reader().lines_cut(), source.reader().names_refused());
        if is_first && let Some(written) = self.follower.bookmark().written() {
            source.set_modified_time(written);
        }
        match self.stopped_at {
            Some(stopped_at) => {
                let written = self.follower.bookmark().written().unwrap_or(now);
                let written = written.clamp(source.meta().last_activity_at.min(now), now);
                if source.reader().basis() == TimeBasis::Reading && written - stopped_at > BLINK {
                    source.record_gap(Loss::Times, stopped_at, written);
                    self.stopped_at = Some(written);
                }
                source.set_arrival_time(written);
            }
            None if is_live => source.set_arrival_time(now),
            None => {}
        }
        match earlier_file {
            Some(number) => source.push_to_earlier_file(number, bytes, &mut desk.scratch, now),
            None => source.push(bytes, &mut desk.scratch, now),
        }
        if is_news {
            count(health, source.reader(), bytes, before);
        }
    }

    fn reach_end(&mut self, source: &mut SourceState, registry: &Registry, now: Time) {
        let written = self.follower.bookmark().written().unwrap_or(now);
        if source.meta().position.file().is_some_and(|file| !file.is_live) {
            source.finish_first_read(written, now);
        }
        if source.is_half_read() && source.is_training() {
            registry.request_persist();
        }
        source.infer_time_zone(written);
        (self.stopped_at, self.watched_until) = (None, now);
        self.keep_bookmark_if_moved(source);
    }

    fn keep_bookmark_if_moved(&self, source: &mut SourceState) {
        if source
            .meta()
            .position
            .file()
            .is_some_and(|file| file.read_position != *self.follower.bookmark())
        {
            self.keep_bookmark(source);
        }
    }

    fn keep_bookmark(&self, source: &mut SourceState) {
        source.set_file_position(self.follower.bookmark());
    }

    /// The writer has ended, so its last line is whole.
    pub fn end(&mut self, desk: &mut ReadBuffers, health: &Health, now: Time) {
        let mut source = lock(&self.source);
        source.end_log(&mut desk.scratch);
        source.report_panic(health);
        source.set_gone(true, now);
        source.mark_caught_up();
    }
}

/// `before` is the reader's lines cut and names refused before it took `bytes`.
pub fn count(health: &Health, reader: &Reader, bytes: &[u8], before: (u64, u64)) {
    health.bytes.fetch_add(bytes.len() as u64, Relaxed);
    health.lines.fetch_add(bytecount::count(bytes, b'\n') as u64, Relaxed);
    health.drops.long_lines.fetch_add(reader.lines_cut().saturating_sub(before.0), Relaxed);
    health.drops.value_names.fetch_add(reader.names_refused().saturating_sub(before.1), Relaxed);
}

pub fn unreadable(path: &Path, error: &io::Error) -> String {
    let remedy = match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "run the agent as a user who may read it (root, for pod logs)"
        }
        io::ErrorKind::InvalidInput | io::ErrorKind::NotADirectory => {
            "links, pipes and devices are not read"
        }
        _ => "trying again",
    };
    format!("cannot read {path:?}: {error}; {remedy}")
}
