//! Reads what is written to a rotated file after the follower has moved on to the next one.
//!
//! A writer keeps its descriptor through a rename. With logrotate's `create`, it goes on writing to
//! `train.log.1` until it reopens the log, if it ever does, while something else may write to the
//! new `train.log`. So the follower goes on watching the files that it has left.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::open_file::{ClosedFile, OpenFile, ReadOutcome};
use super::position::{EarlierFile, FilePosition, Fingerprint};
use super::{FollowEvent, MAX_DELETED_FILE_HOLD_SECS, MAX_WRITER_PAUSE_SECS, locate};
use crate::util::time::Time;

/// How many files of one log are watched, each of which takes a descriptor. Past this, the file
/// that was written longest ago is dropped.
const MAX_EARLIER_FILES: usize = 4;

/// A file that the follower has left, and whose late writes it will report under `number`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LeftFile {
    pub number: u64,
    /// True if the file was written after the next one. Its writer is then still on it, so an
    /// unfinished last line continues in this file and not in the next.
    pub keeps_last_line: bool,
}

/// The descriptors of the position's earlier files. Everything that must survive a restart is in
/// the position itself.
#[derive(Default)]
pub struct LateWrites {
    /// Both maps are keyed by `EarlierFile::number`. A file that is in neither has to be searched
    /// for.
    open: BTreeMap<u64, OpenFile>,
    closed: BTreeMap<u64, ClosedFile>,
}

/// The follower's settings that reading late writes needs.
#[derive(Clone, Copy)]
pub struct LogSettings<'a> {
    pub path: &'a Path,
    pub has_rotations: bool,
    pub may_write_deleted_files: bool,
}

impl LateWrites {
    /// Starts to watch `left`, which has been read to its end. `next` is the file after it.
    pub fn watch(
        &mut self,
        left: OpenFile,
        next: &OpenFile,
        position: &mut FilePosition,
    ) -> LeftFile {
        let earlier = &mut position.earlier;
        if earlier.len() >= MAX_EARLIER_FILES {
            let keep_priority =
                |file: &EarlierFile| (!file.progress.is_gone, file.progress.modified);
            let lowest = (0..earlier.len()).reduce(|lowest, index| {
                if keep_priority(&earlier[index]) < keep_priority(&earlier[lowest]) {
                    index
                } else {
                    lowest
                }
            });
            self.forget(earlier.remove(lowest.unwrap_or(0)).number);
        }
        position.files_left += 1;
        let number = position.files_left;
        let keeps_last_line = left.modified() > next.modified();
        earlier.push(EarlierFile {
            number,
            progress: left.progress(),
            created: left.created(),
            fingerprint_when_left: left.fingerprint().clone(),
            has_late_writes: keeps_last_line,
        });
        self.open.insert(number, left);
        LeftFile { number, keeps_last_line }
    }

    fn forget(&mut self, number: u64) {
        self.open.remove(&number);
        self.closed.remove(&number);
    }

    pub fn open_files(&self) -> usize {
        self.open.len()
    }

    pub fn unread(&self) -> u64 {
        self.open.values().map(OpenFile::unread).sum()
    }

    pub fn close_files(&mut self) {
        let open = std::mem::take(&mut self.open).into_iter();
        self.closed.extend(open.filter_map(|(number, opened)| Some((number, opened.close()?))));
    }

    /// Returns whether any earlier file may have grown since `read` last returned `None`.
    pub fn has_changed(&self) -> bool {
        !(self.open.values().all(OpenFile::is_unchanged)
            && self.closed.values().all(ClosedFile::is_unchanged))
    }

    /// Returns the next event of any earlier file, oldest file first, or `None` once all have been
    /// read to their ends.
    pub fn read(
        &mut self,
        settings: LogSettings<'_>,
        position: &mut FilePosition,
        buffer: &mut [u8],
        now: Time,
    ) -> io::Result<Option<FollowEvent>> {
        let mut event = None;
        for index in 0..position.earlier.len() {
            if event.is_none() && !position.earlier[index].progress.is_gone {
                event = self.read_file(index, settings, position, buffer, now)?;
            }
        }
        // A file with late writes stays in the list, so that its compressed copy is not taken for
        // an unread rotation.
        position.earlier.retain(|file| !file.progress.is_gone || file.has_late_writes);
        Ok(event)
    }

    fn read_file(
        &mut self,
        index: usize,
        settings: LogSettings<'_>,
        position: &mut FilePosition,
        buffer: &mut [u8],
        now: Time,
    ) -> io::Result<Option<FollowEvent>> {
        let file = &position.earlier[index];
        let number = file.number;
        if self.closed.get(&number).is_some_and(ClosedFile::is_unchanged) {
            return Ok(None);
        }
        if !self.open.contains_key(&number) {
            self.closed.remove(&number);
            let found =
                locate::find_earlier(settings.path, settings.has_rotations, file, position)?;
            self.open.extend(found.map(|opened| (number, opened)));
        }
        let last_write = position.last_write_time().unwrap_or(0.0);
        let file = &mut position.earlier[index];
        let Some(opened) = self.open.get_mut(&number) else {
            // The file was deleted while it was closed, along with whatever it had gained.
            return Ok(self.stop_watching(file, true));
        };
        file.progress.id = opened.id;
        file.created = opened.created();
        Ok(match opened.read(buffer, now) {
            Ok(ReadOutcome::Text(length)) => {
                file.progress.fingerprint = opened.fingerprint().clone();
                file.has_late_writes = true;
                file.progress.modified = opened.modified();
                Some(FollowEvent::Late { file: number, length })
            }
            Ok(ReadOutcome::Nuls | ReadOutcome::PendingHole) => Some(FollowEvent::Waiting),
            // Someone has emptied the file to free space, and its writer goes on writing to it.
            Ok(ReadOutcome::Truncated) if file.has_late_writes => {
                file.progress.fingerprint = Fingerprint::default();
                opened.seek_past(&file.progress.fingerprint)?;
                Some(FollowEvent::LateEnd { file: number, may_be_incomplete: true })
            }
            Ok(ReadOutcome::End) if may_still_grow(opened, file, settings, now) => None,
            Err(error) if !opened.is_compressed() || error.raw_os_error().is_some() => {
                return Err(error);
            }
            Err(_) => self.stop_watching(file, true),
            // If no other file has been written since, nothing shows that the writer has left this
            // one.
            Ok(ReadOutcome::End | ReadOutcome::Truncated) => {
                let is_latest = file.progress.modified >= last_write;
                self.stop_watching(file, is_latest)
            }
        })
    }

    fn stop_watching(
        &mut self,
        file: &mut EarlierFile,
        may_be_incomplete: bool,
    ) -> Option<FollowEvent> {
        self.forget(file.number);
        file.progress.is_gone = true;
        file.has_late_writes
            .then_some(FollowEvent::LateEnd { file: file.number, may_be_incomplete })
    }
}

/// Returns whether a file that has been read to its end is worth keeping open. An open file takes
/// up disk space even after it is deleted.
fn may_still_grow(
    opened: &mut OpenFile,
    file: &EarlierFile,
    settings: LogSettings<'_>,
    now: Time,
) -> bool {
    let max_quiet_secs = match (settings.may_write_deleted_files, file.has_late_writes) {
        (false, _) => return !opened.is_compressed() && !opened.is_deleted(),
        (true, false) => MAX_DELETED_FILE_HOLD_SECS,
        (true, true) => MAX_WRITER_PAUSE_SECS,
    };
    !opened.is_compressed() && opened.quiet_secs_since_deleted(now) < max_quiet_secs
}
