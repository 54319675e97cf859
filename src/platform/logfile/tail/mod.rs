//! Follows one log through rotation, truncation, compression and restarts of the agent, and returns
//! each byte exactly once and in order.
//!
//! A *log* is a path, such as `train.log`. Over time its bytes are spread over several *files*: the
//! live file at that path, and its rotations. Neither a name nor an inode identifies a file for
//! long, because rotation renames and copies files, and inodes are reused. So the [`Follower`] also
//! keeps a *fingerprint* of each file: the first and the last 256 bytes that it has read, with
//! their offsets.
//!
//! # What happens when
//!
//! - **The file is renamed.** The follower has the old file open, and reads it to its end. It moves
//!   on shortly after the new file has bytes, and reports [`Boundary::Rotated`].
//! - **The writer stays on the renamed file.** The follower keeps watching the files that it has
//!   left. What they gain is returned separately, as `Late`, before any new bytes of the current
//!   file.
//! - **The file is truncated,** as by logrotate's `copytruncate`. Each read checks that the file
//!   still matches its fingerprint. If it does not, the follower looks for a copy that does, reads
//!   the rest from there, and then reads the live file from its start.
//! - **A rotation is compressed.** Offsets and fingerprints refer to the decompressed text, so the
//!   `.gz` file is recognised as the same file, and only its unread part is returned.
//! - **The file is deleted.** The open descriptor still works, so the follower reads on. It closes
//!   the file after a time limit, because an open file keeps its disk space.
//! - **The agent restarts.** The caller stores the [`FilePosition`] together with what it has
//!   parsed from the bytes. A new follower finds that position among whatever files exist by then.
//! - **Bytes cannot be recovered,** for example because a rotation expired while the agent was
//!   down. The next bytes come with [`Boundary::Broken`], so the caller can record a gap.
//!
//! # Files
//!
//! `position` is the stored state. `open_file` reads one file, and handles gzip and runs of NULs.
//! `locate` finds a position among the log's files. `late` watches the files that have been left.
//! This file decides which file to read next. `appended` takes the follower's place for a binary
//! file that only grows.

mod appended;
mod late;
mod locate;
mod open_file;
mod position;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::util::time::Time;
pub use appended::{Appended, AppendedFile};
pub use late::LeftFile;
use late::{LateWrites, LogSettings};
use locate::Located;
use open_file::{ClosedFile, OpenFile, ReadOutcome};
pub use position::{FileId, FilePosition};

/// How long the follower stays on a rotated file after the new file has bytes. Another thread or
/// process of the job may still be finishing a write to the old one. Every rotation delays reading
/// by this much.
const ROTATION_GRACE_SECS: f64 = 0.5;
/// How long a deleted file that has been read to its end is kept open in case it grows.
const DELETED_FILE_LINGER_SECS: f64 = 30.0;
/// How long a deleted file is kept open while it has unread bytes. Its disk space is not freed
/// until it is closed, so after this the rest is reported as lost.
const MAX_DELETED_FILE_HOLD_SECS: f64 = 300.0;
/// How long a deleted file is kept open without new bytes, if rotation deleted it while its writer
/// seems to have it open still. A job prints nothing during a long checkpoint or evaluation.
const MAX_WRITER_PAUSE_SECS: f64 = 3600.0;
/// How often one call starts over after a truncation. Without a limit, a log that is truncated as
/// fast as it is read would hold up the thread.
const MAX_TRUNCATIONS_PER_CALL: u32 = 3;

/// The result of one call of [`Follower::next`].
#[derive(Debug, PartialEq)]
pub enum FollowEvent {
    /// This many bytes, possibly none, are at the start of the buffer. The boundary is set if they
    /// do not continue the previous bytes in the same file.
    Bytes(usize, Option<Boundary>),
    /// `length` bytes are at the start of the buffer. They were appended to the [`LeftFile`] whose
    /// number is `file`.
    Late { file: u64, length: usize },
    /// The late writes to that file have ended, or the file was emptied. If `may_be_incomplete`,
    /// some may have been missed.
    LateEnd { file: u64, may_be_incomplete: bool },
    /// Everything has been read for now.
    Idle,
    /// There are more bytes, but it is not safe to read them yet. Call again soon.
    Waiting,
    /// The rest of a compressed file is skipped because of this error.
    Damaged(io::ErrorKind, String),
    /// The log has been deleted, and all of its files are closed. `lost` is as in
    /// [`Boundary::Broken`], or `None` if nothing was lost.
    Gone { lost: Option<u64> },
}

/// What lies between some bytes and the bytes that were returned before them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Boundary {
    /// The bytes are the first of the next file, and nothing was lost.
    Rotated,
    /// At least `lost` bytes are missing. With 0, the follower cannot tell whether any are.
    Broken { lost: u64 },
}

/// Reads one log. See the module's documentation for what it copes with.
///
/// One thread owns a follower and calls `next` until it returns `Idle` or `Waiting`. After bytes
/// with a boundary, it calls `take_left_file`. Between any two calls it may store `position`, or
/// call `close_files` to free descriptors.
///
/// The position covers exactly the bytes that have been returned. If the caller stores it in the
/// same transaction as its results, a restart neither repeats nor skips a byte.
pub struct Follower {
    path: PathBuf,
    /// Whether the log's directory is searched for rotations.
    has_rotations: bool,
    /// Whether the writer may go on writing to a file that rotation has deleted.
    may_write_deleted_files: bool,
    /// The only state that survives a restart.
    position: FilePosition,
    /// The file being read, and the files after it. They are opened early, so that they can still
    /// be read if they are deleted.
    files: VecDeque<OpenFile>,
    /// The position's file, from when it has been finished until the next file yields bytes. It
    /// then moves to `late`.
    leaving: Option<OpenFile>,
    left_file: Option<LeftFile>,
    late: LateWrites,
    /// The loss to report with the next bytes.
    lost: Option<u64>,
    /// What the path looked like at the last check, so that the directory is not listed again until
    /// that changes. `None` forces a listing. `Some(None)` means that even the directory was
    /// missing.
    last_checked: Option<Option<PathState>>,
    /// The file being read, if `close_files` has closed it and it is no longer at the log's path.
    closed_rotation: Option<ClosedFile>,
    /// When the grace period of the first file in `files` ends.
    leave_at: Option<Time>,
    /// Where the log ended when it was first listed. `None` once it has been read that far.
    backlog_end: Option<BacklogEnd>,
    has_listed: bool,
}

#[derive(Clone, Copy)]
struct BacklogEnd {
    newest_file: FileId,
    length: u64,
}

/// The metadata that shows a change to the log's live file, or to its directory while there is no
/// live file.
#[derive(Clone, Copy, PartialEq)]
struct PathState {
    id: FileId,
    length: u64,
    ctime: i64,
    ctime_nsec: i64,
}

impl Follower {
    /// Makes a follower that continues from `position`. The default position starts at the oldest
    /// file. `path` must be absolute and contain no symbolic links.
    pub fn new(path: PathBuf, position: FilePosition) -> Self {
        Self {
            path,
            has_rotations: true,
            may_write_deleted_files: true,
            position,
            files: VecDeque::new(),
            leaving: None,
            left_file: None,
            late: LateWrites::default(),
            lost: None,
            last_checked: None,
            closed_rotation: None,
            leave_at: None,
            backlog_end: None,
            has_listed: false,
        }
    }

    /// Makes the follower read only the file at its path, and never list the directory.
    pub fn without_rotations(self) -> Self {
        Self { has_rotations: false, ..self }
    }

    /// Marks the log as written by a container runtime. A runtime reopens a log that it rotates, so
    /// deleted rotations need not be kept open.
    pub fn written_by_container_runtime(self) -> Self {
        Self { may_write_deleted_files: false, ..self }
    }

    /// After bytes with a boundary, returns the file before them if it is now watched for late
    /// writes.
    pub fn take_left_file(&mut self) -> Option<LeftFile> {
        self.left_file.take()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn position(&self) -> &FilePosition {
        &self.position
    }

    /// Returns the live file as of the last check, or its directory if there was no such file.
    pub fn id_at_path(&self) -> Option<FileId> {
        self.last_checked.flatten().map(|state| state.id)
    }

    pub fn open_file_count(&self) -> usize {
        self.files.len() + usize::from(self.leaving.is_some()) + self.late.open_files()
    }

    /// Returns how many bytes on disk are known to be unread.
    pub fn unread_bytes(&self) -> u64 {
        self.files.iter().map(OpenFile::unread).sum::<u64>() + self.late.unread()
    }

    /// Returns whether everything that the log held when it was first listed has been read.
    pub fn has_read_backlog(&self) -> bool {
        let is_ahead = |end: &BacklogEnd| {
            self.files.iter().any(|file| file.id == end.newest_file && file.offset() < end.length)
        };
        self.has_listed && !self.backlog_end.as_ref().is_some_and(is_ahead)
    }

    /// Returns whether all `read` bytes that have been returned so far are still in the live file,
    /// so that reading the log again would lose nothing.
    pub fn live_file_holds_all(&self, read: u64) -> bool {
        self.position.progress.as_ref().is_some_and(|progress| {
            let is_there = |metadata: Metadata| {
                FileId::from_metadata(&metadata) == progress.id && metadata.len() >= read
            };
            progress.fingerprint.end == read && fs::symlink_metadata(&self.path).is_ok_and(is_there)
        })
    }

    /// Returns whether `path` is another name for one of this log's files, as after `mv train.log
    /// old.log`. If so, the name is remembered as an alias.
    pub fn claim_alias(&mut self, path: &Path) -> bool {
        let alias_id = locate::is_alias(&self.position, path);
        if let Some(id) = alias_id {
            self.position.aliases.retain(|(known, _)| known != path);
            self.position.aliases.push((path.into(), id));
        }
        alias_id.is_some()
    }

    pub fn has_aliases(&self) -> bool {
        !self.position.aliases.is_empty()
    }

    /// Starts again from the log's oldest file.
    pub fn rewind(&mut self) {
        let position =
            FilePosition { aliases: self.position.aliases.clone(), ..FilePosition::default() };
        let Self { has_rotations, may_write_deleted_files, .. } = *self;
        let fresh = Self::new(self.path.clone(), position);
        *self = Self { has_rotations, may_write_deleted_files, ..fresh };
    }

    /// Returns an independent follower of the same log at the same position.
    pub fn fork(&self) -> Self {
        let fork = Self::new(self.path.clone(), self.position.clone());
        let Self { has_rotations, may_write_deleted_files, .. } = *self;
        Self { has_rotations, may_write_deleted_files, ..fork }
    }

    /// Closes all files, to free descriptors. The follower finds its position again when the log
    /// changes.
    pub fn close_files(&mut self) {
        if self.unread_bytes() > 0 || self.files.len() > 1 || self.leaving.is_some() {
            self.last_checked = None;
        }
        let id_at_path = self.id_at_path();
        if let Some(file) = self.files.drain(..).next() {
            self.closed_rotation = if Some(file.id) == id_at_path { None } else { file.close() };
        }
        self.leaving = None;
        self.late.close_files();
    }

    /// Reads the next bytes into `buffer`, or says why there are none. After an error, the next
    /// call lists the log's files again.
    pub fn next(&mut self, buffer: &mut [u8], now: Time) -> io::Result<FollowEvent> {
        let mut outcome = self.advance(buffer, now);
        // After an NFS server fails over, the files must be opened again.
        if outcome
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::StaleNetworkFileHandle)
        {
            self.reopen_files();
            self.late = LateWrites::default();
            outcome = self.advance(buffer, now);
        }
        outcome.inspect_err(|_| self.last_checked = None)
    }

    /// After bytes that did not fill the buffer, returns whether they were the log's last at that
    /// time and no rotation has happened. The caller can then stop, because calling `next` again at
    /// once would chase a busy writer line by line.
    pub fn was_at_end(&mut self) -> io::Result<bool> {
        let is_alone = self.files.len() == 1 && !self.has_weak_fingerprint();
        let was_at_end = is_alone
            && self.files[0].was_at_end()
            && !self.relist_if_changed().inspect_err(|_| self.last_checked = None)?;
        if was_at_end {
            self.backlog_end = None;
        }
        Ok(was_at_end)
    }

    fn reopen_files(&mut self) {
        self.files.clear();
        self.last_checked = None;
        self.leave_at = None;
    }

    fn advance(&mut self, buffer: &mut [u8], now: Time) -> io::Result<FollowEvent> {
        let Self { has_rotations, may_write_deleted_files, .. } = *self;
        let settings = LogSettings { path: &self.path, has_rotations, may_write_deleted_files };
        if let Some(event) = self.late.read(settings, &mut self.position, buffer, now)? {
            return Ok(event);
        }
        let mut truncations = 0;
        let mut has_just_listed = self.has_weak_fingerprint() && self.relist_if_changed()?;
        loop {
            let Some(file) = self.files.front_mut() else {
                has_just_listed = self.relist_if_changed()?;
                if self.files.is_empty() {
                    return Ok(self.with_nothing_open());
                }
                continue;
            };
            if file.secs_since_deleted(now) > MAX_DELETED_FILE_HOLD_SECS && file.unread() > 0 {
                let unread = file.unread();
                self.abandon_file(unread);
                continue;
            }
            let before = self.position.watched_files().next().map(|_| file.fingerprint().clone());
            match file.read(buffer, now) {
                // A writer may just have written its last line to an earlier file, reopened the
                // log and written these bytes. That line comes first, so they are read again.
                Ok(ReadOutcome::Text(_))
                    if let Some(before) = before
                        && self.late.has_changed() =>
                {
                    file.seek_past(&before)?;
                    return Ok(FollowEvent::Bytes(0, None));
                }
                Ok(ReadOutcome::Text(length)) => {
                    return Ok(FollowEvent::Bytes(length, self.advance_position()));
                }
                Ok(ReadOutcome::Nuls) => return Ok(FollowEvent::Bytes(0, None)),
                Ok(ReadOutcome::PendingHole) => return Ok(FollowEvent::Waiting),
                Ok(ReadOutcome::Truncated) if truncations == MAX_TRUNCATIONS_PER_CALL => {
                    return Ok(FollowEvent::Waiting);
                }
                Ok(ReadOutcome::Truncated) => {
                    truncations += 1;
                    self.reopen_files();
                }
                Ok(ReadOutcome::End) => {
                    if let Some(next) = self.at_end_of_file(&mut has_just_listed, now)? {
                        return Ok(next);
                    }
                }
                // An error without an OS code comes from the gzip decoder.
                Err(error) if file.is_compressed() && error.raw_os_error().is_none() => {
                    self.abandon_file(0);
                    return Ok(FollowEvent::Damaged(error.kind(), error.to_string()));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Decides what to do at the end of the first open file: wait, move on to the next file, or
    /// report that the log is gone. Returns `None` if the caller should try to read again.
    fn at_end_of_file(
        &mut self,
        has_just_listed: &mut bool,
        now: Time,
    ) -> io::Result<Option<FollowEvent>> {
        if self.files.len() == 1 {
            self.backlog_end = None;
            if !std::mem::replace(has_just_listed, true) && self.relist_if_changed()? {
                return Ok(None);
            }
            let quiet_secs = self.files[0].quiet_secs_since_deleted(now);
            let is_deleted = self.files[0].is_deleted();
            if is_deleted && self.awaits_reopening(now) {
                return Ok(Some(FollowEvent::Idle));
            }
            if is_deleted && self.files[0].holds_position {
                self.position.progress.iter_mut().for_each(|progress| progress.is_finished = true);
            }
            if quiet_secs < DELETED_FILE_LINGER_SECS {
                return Ok(Some(FollowEvent::Idle));
            }
            self.finish_file();
            self.leaving = None;
            return Ok(Some(FollowEvent::Gone { lost: self.lost.take() }));
        }
        if self.files.len() == 2 {
            // For a rotation from before the follower started, the grace period counts from the
            // rotation itself.
            let since =
                if self.backlog_end.is_some() { self.files[0].changed().min(now) } else { now };
            if !self.files[0].is_compressed()
                && now < *self.leave_at.get_or_insert(since + ROTATION_GRACE_SECS)
            {
                return Ok(Some(FollowEvent::Waiting));
            }
            // The live file may have been copied and truncated while it waited its turn.
            if !*has_just_listed && !self.files[1].is_deleted() {
                *has_just_listed = true;
                self.relist()?;
                return Ok(None);
            }
        }
        let progress_id = self.position.progress.as_ref().map(|progress| progress.id);
        let may_grow = |file: &OpenFile| {
            let is_out_of_reach = !self.may_write_deleted_files && file.is_deleted();
            Some(file.id) == progress_id && !file.is_compressed() && !is_out_of_reach
        };
        if may_grow(&self.files[0]) {
            self.leaving = self.finish_file();
        } else {
            self.finish_file();
        }
        Ok(None)
    }

    /// Returns whether the writer may still be on the deleted file: an empty file has taken the
    /// log's path, and the deleted one was written so recently that its writer may only be pausing.
    fn awaits_reopening(&self, now: Time) -> bool {
        self.may_write_deleted_files
            && now - self.files[0].modified() < MAX_WRITER_PAUSE_SECS
            && fs::symlink_metadata(&self.path).is_ok_and(|metadata| metadata.len() == 0)
    }

    /// Returns whether only one file is open, and its fingerprint is too short to reveal a
    /// truncation reliably. The directory must then be listed on every change.
    fn has_weak_fingerprint(&self) -> bool {
        self.files.len() == 1
            && self.files[0].fingerprint().is_too_short()
            && !self.files[0].is_deleted()
    }

    fn finish_file(&mut self) -> Option<OpenFile> {
        let finished = self.files.pop_front();
        if finished.as_ref().is_some_and(|file| file.holds_position) {
            self.position.progress.iter_mut().for_each(|progress| progress.is_finished = true);
        }
        self.leave_at = None;
        finished
    }

    /// Abandons the first open file, and records that at least `lost` bytes are missing.
    fn abandon_file(&mut self, lost: u64) {
        self.lost = Some(self.lost.unwrap_or(0) + lost);
        self.finish_file();
    }

    fn with_nothing_open(&mut self) -> FollowEvent {
        let is_missing = || fs::symlink_metadata(&self.path).is_err();
        if let Some(progress) = &mut self.position.progress
            && self.lost.is_some()
            && is_missing()
        {
            progress.is_finished = true;
            return FollowEvent::Gone { lost: self.lost.take() };
        }
        FollowEvent::Idle
    }

    /// Moves the position past the bytes that were just read, and returns the boundary before them.
    fn advance_position(&mut self) -> Option<Boundary> {
        let file = &mut self.files[0];
        let is_next_file = !std::mem::replace(&mut file.holds_position, true);
        // After a truncation, a writer without `O_APPEND` keeps its offset, and so leaves a hole as
        // long as all that it had written. Where its text starts then shows exactly how much was
        // missed.
        let read_to =
            self.position.progress.as_ref().map_or(u64::MAX, |progress| progress.fingerprint.end);
        let missed =
            if is_next_file { file.fingerprint().head_at.checked_sub(read_to) } else { None };
        let left = self.leaving.take().filter(|left| is_next_file && left.id != file.id);
        self.left_file = left.map(|left| self.late.watch(left, file, &mut self.position));
        self.position.move_to(file.progress(), is_next_file);
        match (self.lost.take(), missed) {
            (_, Some(0)) => Some(Boundary::Rotated),
            (_, Some(lost)) | (Some(lost), None) => Some(Boundary::Broken { lost }),
            (None, None) => (is_next_file && read_to < u64::MAX).then_some(Boundary::Rotated),
        }
    }

    /// Lists the log's files again if anything suggests that they have changed. Returns whether it
    /// did.
    fn relist_if_changed(&mut self) -> io::Result<bool> {
        if self.closed_rotation.take_if(|file| !file.is_unchanged()).is_some() {
            self.last_checked = None;
        }
        let live = fs::symlink_metadata(&self.path).ok();
        let is_reading_live_file = live
            .as_ref()
            .zip(self.files.front())
            .is_some_and(|(metadata, file)| FileId::from_metadata(metadata) == file.id);
        let metadata = live.or_else(|| fs::metadata(self.path.parent()?).ok());
        let state = metadata.map(|metadata| PathState {
            id: FileId::from_metadata(&metadata),
            length: metadata.len(),
            ctime: metadata.ctime(),
            ctime_nsec: metadata.ctime_nsec(),
        });
        if self.last_checked.replace(state) == Some(state)
            || (is_reading_live_file && !self.has_weak_fingerprint())
        {
            return Ok(false);
        }
        self.relist().map(|()| true)
    }

    /// Lists the log's files, finds the position among them, and works out whether bytes were lost.
    fn relist(&mut self) -> io::Result<()> {
        let is_open = self.files.front().is_some_and(|file| file.holds_position);
        let Located { found_current, later, has_unread_rotations } =
            locate::locate(&self.path, self.has_rotations, is_open, &mut self.position)?;
        self.closed_rotation = None;
        let had_next = self.files.len() > 1;
        let already_open = self.files.pop_front().filter(|file| file.holds_position);
        if found_current.is_none()
            && let Some(progress) = &self.position.progress
        {
            // Rotations expire oldest first, so unread ones may have been deleted along with the
            // position's file.
            let may_have_expired = has_unread_rotations && !had_next;
            if may_have_expired || (already_open.is_none() && !progress.is_finished) {
                let unread = if already_open.is_some() { 0 } else { progress.unread() };
                self.lost = self.lost.max(Some(unread));
            }
        } else if !self.position.progress.as_ref().is_some_and(|progress| progress.is_finished) {
            self.lost = None;
        }
        if let Some(progress) = &mut self.position.progress {
            progress.is_gone =
                found_current.is_none() && already_open.as_ref().is_none_or(OpenFile::is_deleted);
        }
        let current = match (already_open, found_current) {
            (Some(already_open), Some(found_current)) if already_open.id == found_current.id => {
                Some(already_open)
            }
            // Compression deletes a rotation, but its writer may still have it open.
            (Some(already_open), Some(found_current))
                if self.may_write_deleted_files
                    && found_current.is_compressed()
                    && already_open.is_deleted()
                    && already_open.unread() == 0 =>
            {
                Some(already_open)
            }
            (already_open, found_current) => found_current.or(already_open),
        };
        self.files = current.into_iter().chain(later).collect();
        if !std::mem::replace(&mut self.has_listed, true) {
            self.backlog_end = self
                .files
                .back()
                .map(|last| BacklogEnd { newest_file: last.id, length: last.length() });
        }
        Ok(())
    }
}
