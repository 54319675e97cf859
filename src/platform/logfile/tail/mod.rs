//! Follows one log through rotation, truncation and restarts, giving each byte once and in order.
//! Late writes to a rotated file are given apart, before whatever the current file has gained.

mod late;
mod locate;
mod part;
mod position;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::util::time::Time;
pub use late::LeftFile;
use late::{LateWrites, Rules};
use locate::Located;
use part::{Closed, Part, Piece};
pub use position::{FileId, FilePosition};

/// Once the new file has bytes, what the old one gains for this long still comes before them.
const GRACE: f64 = 0.5;
/// A deleted file is let go once it has been quiet for this long, or unread for `MAX_HOLD`.
const LINGER: f64 = 30.0;
const MAX_HOLD: f64 = 300.0;
/// How long a deleted file may be quiet if rotation has deleted it under a writer that seems to
/// have it open still. A job prints nothing during a long checkpoint or evaluation.
const MAX_WRITER_PAUSE_SECS: f64 = 3600.0;

#[derive(Debug, PartialEq)]
pub enum Next {
    /// That many bytes are in the buffer. If they do not simply follow the last, the seam says how.
    Bytes(usize, Option<Boundary>),
    /// That many bytes are in the buffer, and follow the last of the `LeftFile` with this number.
    Late { file: u64, length: usize },
    /// No more bytes will follow the last of that file.
    LateEnd { file: u64, may_be_incomplete: bool },
    /// Nothing more for now.
    Idle,
    /// There is more, which is not safe to read yet.
    Waiting,
    /// The rest of a compressed file is passed over, for this cause.
    Damaged(io::ErrorKind, String),
    /// Nothing is left of it. `lost` is as in a broken seam.
    Gone { lost: Option<u64> },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Boundary {
    /// They are the first of the next file.
    Rotated,
    /// At least `lost` bytes before them are gone. With 0, some may be.
    Broken { lost: u64 },
}

pub struct Follower {
    path: PathBuf,
    has_rotations: bool,
    may_write_deleted_files: bool,
    /// It moves only with the bytes that are given, so it can be stored with what was made of them.
    bookmark: FilePosition,
    /// The file being read, and those after it. They are held, in case they are deleted.
    parts: VecDeque<Part>,
    /// The bookmark's file, once it has been left and until the next file gives bytes.
    leaving: Option<Part>,
    left_file: Option<LeftFile>,
    late: LateWrites,
    /// For the next bytes.
    lost: Option<u64>,
    /// How things stood at the last look, so that nothing is listed again until they change.
    looked_at: Option<Sighting>,
    /// The file being read, if it has been released and is no longer at the log's path.
    closed_rotation: Option<Closed>,
    /// When the first part may be left for the next.
    leave_at: Option<Time>,
    /// The newest file at the first look and its length, until it has been read that far.
    goal: Option<(FileId, u64)>,
    has_looked: bool,
}

/// Of the log's file, or of its folder while there is none.
type Sighting = Option<(FileId, u64, i64, i64)>;

impl Follower {
    /// `path` has no links in it.
    pub fn new(path: PathBuf, bookmark: FilePosition) -> Self {
        Self {
            path,
            has_rotations: true,
            may_write_deleted_files: true,
            bookmark,
            parts: VecDeque::new(),
            leaving: None,
            left_file: None,
            late: LateWrites::default(),
            lost: None,
            looked_at: None,
            closed_rotation: None,
            leave_at: None,
            goal: None,
            has_looked: false,
        }
    }

    /// It never lists its folder.
    pub fn without_rotations(self) -> Self {
        Self { has_rotations: false, ..self }
    }

    /// A runtime reopens a log that it rotates, so deleted rotations need not take up disk space.
    pub fn of_container_runtime(self) -> Self {
        Self { may_write_deleted_files: false, ..self }
    }

    /// After bytes with a seam: the file before them, if it is watched for late writes.
    pub fn take_left_file(&mut self) -> Option<LeftFile> {
        self.left_file.take()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bookmark(&self) -> &FilePosition {
        &self.bookmark
    }

    pub fn open_files(&self) -> usize {
        self.parts.len() + usize::from(self.leaving.is_some()) + self.late.open_files()
    }

    /// The bytes on disk that are known and yet to be read.
    pub fn lag(&self) -> u64 {
        self.parts.iter().map(Part::unread).sum::<u64>() + self.late.unread()
    }

    /// Whether it has read as much as the log held when it was found.
    pub fn has_read_backlog(&self) -> bool {
        let is_short = |&(id, length): &(FileId, u64)| {
            self.parts.iter().any(|part| part.id == id && part.offset() < length)
        };
        self.has_looked && !self.goal.as_ref().is_some_and(is_short)
    }

    /// Whether all that has been `read` of the log is still in the file at its path.
    pub fn holds_all(&self, read: u64) -> bool {
        self.bookmark.place.as_ref().is_some_and(|place| {
            let is_there = |file: Metadata| FileId::of(&file) == place.id && file.len() >= read;
            place.print.end == read && fs::symlink_metadata(&self.path).is_ok_and(is_there)
        })
    }

    /// Whether `path` is another name for one of its files. It remembers those that are.
    pub fn claims(&mut self, path: &Path) -> bool {
        let claims = locate::is_alias(&self.bookmark, path);
        if let Some(id) = claims {
            self.bookmark.aliases.retain(|(known, _)| known != path);
            self.bookmark.aliases.push((path.into(), id));
        }
        claims.is_some()
    }

    pub fn has_aliases(&self) -> bool {
        !self.bookmark.aliases.is_empty()
    }

    /// Starts again from the oldest file.
    pub fn rewind(&mut self) {
        let bookmark =
            FilePosition { aliases: self.bookmark.aliases.clone(), ..FilePosition::default() };
        let Self { has_rotations, may_write_deleted_files, .. } = *self;
        let fresh = Self::new(self.path.clone(), bookmark);
        *self = Self { has_rotations, may_write_deleted_files, ..fresh };
    }

    /// Another follower of the same log, which reads on from where this one is.
    pub fn fork(&self) -> Self {
        let fork = Self::new(self.path.clone(), self.bookmark.clone());
        let Self { has_rotations, may_write_deleted_files, .. } = *self;
        Self { has_rotations, may_write_deleted_files, ..fork }
    }

    /// Closes its files, to spare descriptors. It finds its place again when the log changes.
    pub fn release(&mut self) {
        if self.lag() > 0 || self.parts.len() > 1 || self.leaving.is_some() {
            self.looked_at = None;
        }
        let id_at_path = self.looked_at.flatten().map(|(id, ..)| id);
        if let Some(part) = self.parts.drain(..).next() {
            self.closed_rotation =
                Some(part).filter(|it| Some(it.id) != id_at_path).and_then(Part::close);
        }
        self.leaving = None;
        self.late.close_files();
    }

    pub fn next(&mut self, buffer: &mut [u8], now: Time) -> io::Result<Next> {
        let mut outcome = self.advance(buffer, now);
        if outcome
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::StaleNetworkFileHandle)
        {
            self.start_again();
            self.late = LateWrites::default();
            outcome = self.advance(buffer, now);
        }
        outcome.inspect_err(|_| self.looked_at = None)
    }

    /// After bytes that did not fill the buffer: whether they were the last at the time, of a log that
    /// is where it was. Asking for more at once would chase a busy writer line by line.
    pub fn was_at_end(&mut self) -> io::Result<bool> {
        let is_alone = self.parts.len() == 1 && !self.is_faint();
        let was_at_end = is_alone
            && self.parts[0].was_at_end()
            && !self.look().inspect_err(|_| self.looked_at = None)?;
        self.goal = self.goal.filter(|_| !was_at_end);
        Ok(was_at_end)
    }

    fn start_again(&mut self) {
        self.parts.clear();
        (self.looked_at, self.leave_at) = (None, None);
    }

    fn advance(&mut self, buffer: &mut [u8], now: Time) -> io::Result<Next> {
        let Self { has_rotations, may_write_deleted_files, .. } = *self;
        let rules = Rules { path: &self.path, has_rotations, may_write_deleted_files };
        if let Some(news) = self.late.read(rules, &mut self.bookmark, buffer, now)? {
            return Ok(news);
        }
        // A log that is truncated as fast as we look has nothing to read.
        let mut truncations = 0..3;
        let mut has_just_looked = self.is_faint() && self.look()?;
        loop {
            let Some(part) = self.parts.front_mut() else {
                has_just_looked = self.look()?;
                if self.parts.is_empty() {
                    return Ok(self.with_nothing_open());
                }
                continue;
            };
            if part.deleted_for(now) > MAX_HOLD && part.unread() > 0 {
                let unread = part.unread();
                self.give_up_part(unread);
                continue;
            }
            let before = self.bookmark.watched_files().next().map(|_| part.print().clone());
            match part.read(buffer, now) {
                // A writer may just have written its last line to an earlier file, reopened the
                // log and written these bytes. That line comes first, so they are read again.
                Ok(Piece::Text(_))
                    if let Some(before) = before
                        && self.late.has_changed() =>
                {
                    part.go_to(&before)?;
                    return Ok(Next::Bytes(0, None));
                }
                Ok(Piece::Text(length)) => return Ok(Next::Bytes(length, self.move_bookmark())),
                Ok(Piece::Nuls) => return Ok(Next::Bytes(0, None)),
                Ok(Piece::Unripe) => return Ok(Next::Waiting),
                Ok(Piece::Truncated) if truncations.next().is_none() => return Ok(Next::Waiting),
                Ok(Piece::Truncated) => self.start_again(),
                Ok(Piece::End) => {
                    if let Some(next) = self.at_end_of_part(&mut has_just_looked, now)? {
                        return Ok(next);
                    }
                }
                Err(error) if part.is_compressed() && error.raw_os_error().is_none() => {
                    self.give_up_part(0);
                    return Ok(Next::Damaged(error.kind(), error.to_string()));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// `None` if there may be something to read now.
    fn at_end_of_part(
        &mut self,
        has_just_looked: &mut bool,
        now: Time,
    ) -> io::Result<Option<Next>> {
        if self.parts.len() == 1 {
            self.goal = None;
            if !std::mem::replace(has_just_looked, true) && self.look()? {
                return Ok(None);
            }
            let (quiet, is_deleted) =
                (self.parts[0].quiet_since_deleted(now), self.parts[0].is_deleted());
            if is_deleted && self.awaits_reopening(now) {
                return Ok(Some(Next::Idle));
            }
            if is_deleted && self.parts[0].is_bookmarked {
                self.bookmark.place.iter_mut().for_each(|place| place.is_finished = true);
            }
            if quiet < LINGER {
                return Ok(Some(Next::Idle));
            }
            self.finish_part();
            self.leaving = None;
            return Ok(Some(Next::Gone { lost: self.lost.take() }));
        }
        if self.parts.len() == 2 {
            // A rotation that was there before us may have had its grace.
            let since = if self.goal.is_some() { self.parts[0].changed().min(now) } else { now };
            if !self.parts[0].is_compressed() && now < *self.leave_at.get_or_insert(since + GRACE) {
                return Ok(Some(Next::Waiting));
            }
            // The live file may have been copied and truncated while it waited its turn.
            if !*has_just_looked && !self.parts[1].is_deleted() {
                *has_just_looked = true;
                self.look_again()?;
                return Ok(None);
            }
        }
        let place_id = self.bookmark.place.as_ref().map(|place| place.id);
        let may_grow = |part: &Part| {
            let is_out_of_reach = !self.may_write_deleted_files && part.is_deleted();
            Some(part.id) == place_id && !part.is_compressed() && !is_out_of_reach
        };
        if may_grow(&self.parts[0]) {
            self.leaving = self.finish_part();
        } else {
            self.finish_part();
        }
        Ok(None)
    }

    /// Whether an empty file has taken the log's path, and the one open file was written so lately
    /// that its writer may be in a pause.
    fn awaits_reopening(&self, now: Time) -> bool {
        self.may_write_deleted_files
            && now - self.parts[0].modified() < MAX_WRITER_PAUSE_SECS
            && fs::symlink_metadata(&self.path).is_ok_and(|file| file.len() == 0)
    }

    /// Whether the one open file is known too little to notice by itself that it was truncated.
    fn is_faint(&self) -> bool {
        self.parts.len() == 1 && self.parts[0].print().is_faint() && !self.parts[0].is_deleted()
    }

    fn finish_part(&mut self) -> Option<Part> {
        let finished = self.parts.pop_front();
        if finished.as_ref().is_some_and(|part| part.is_bookmarked) {
            self.bookmark.place.iter_mut().for_each(|place| place.is_finished = true);
        }
        self.leave_at = None;
        finished
    }

    fn give_up_part(&mut self, lost: u64) {
        self.lost = Some(self.lost.unwrap_or(0) + lost);
        self.finish_part();
    }

    fn with_nothing_open(&mut self) -> Next {
        let is_missing = || fs::symlink_metadata(&self.path).is_err();
        let Some(place) =
            self.bookmark.place.as_mut().filter(|_| self.lost.is_some() && is_missing())
        else {
            return Next::Idle;
        };
        place.is_finished = true;
        Next::Gone { lost: self.lost.take() }
    }

    fn move_bookmark(&mut self) -> Option<Boundary> {
        let part = &mut self.parts[0];
        let is_next_file = !std::mem::replace(&mut part.is_bookmarked, true);
        // A writer that does not append leaves a hole as long as all that it had written.
        let read_to = self.bookmark.place.as_ref().map_or(u64::MAX, |place| place.print.end);
        let beyond = part.print().head_at.checked_sub(read_to).filter(|_| is_next_file);
        let left = self.leaving.take().filter(|left| is_next_file && left.id != part.id);
        self.left_file = left.map(|left| self.late.watch(left, part, &mut self.bookmark));
        self.bookmark.move_to(part.place(), is_next_file);
        match (self.lost.take(), beyond) {
            (_, Some(0)) => Some(Boundary::Rotated),
            (_, Some(lost)) | (Some(lost), None) => Some(Boundary::Broken { lost }),
            (None, None) => (is_next_file && read_to < u64::MAX).then_some(Boundary::Rotated),
        }
    }

    /// Finds its place among the log's files, if anything suggests that they have changed.
    fn look(&mut self) -> io::Result<bool> {
        if self.closed_rotation.take_if(|file| !file.is_unchanged()).is_some() {
            self.looked_at = None;
        }
        let named = fs::symlink_metadata(&self.path).ok();
        let is_held = named
            .as_ref()
            .zip(self.parts.front())
            .is_some_and(|(file, part)| FileId::of(file) == part.id);
        let seen = named.or_else(|| fs::metadata(self.path.parent()?).ok());
        let sighting = seen.map(|own| (FileId::of(&own), own.len(), own.ctime(), own.ctime_nsec()));
        if self.looked_at.replace(sighting) == Some(sighting) || (is_held && !self.is_faint()) {
            return Ok(false);
        }
        self.look_again().map(|()| true)
    }

    fn look_again(&mut self) -> io::Result<()> {
        let is_held = self.parts.front().is_some_and(|part| part.is_bookmarked);
        let Located { ours, later, has_unread_rotations } =
            locate::locate(&self.path, self.has_rotations, is_held, &mut self.bookmark)?;
        self.closed_rotation = None;
        let had_next = self.parts.len() > 1;
        let held = self.parts.pop_front().filter(|part| part.is_bookmarked);
        if let Some(place) = self.bookmark.place.as_ref().filter(|_| ours.is_none()) {
            // Rotations expire oldest first, so others may have gone with ours.
            let may_have_expired = has_unread_rotations && !had_next;
            if may_have_expired || (held.is_none() && !place.is_finished) {
                let unread = if held.is_some() { 0 } else { place.unread() };
                self.lost = self.lost.max(Some(unread));
            }
        } else if !self.bookmark.place.as_ref().is_some_and(|place| place.is_finished) {
            self.lost = None;
        }
        if let Some(place) = &mut self.bookmark.place {
            place.is_gone = ours.is_none() && held.as_ref().is_none_or(Part::is_deleted);
        }
        let current = match (held, ours) {
            (Some(held), Some(ours)) if held.id == ours.id => Some(held),
            // Compression deletes a rotation, but its writer may still have it open.
            (Some(held), Some(ours))
                if self.may_write_deleted_files
                    && ours.is_compressed()
                    && held.is_deleted()
                    && held.unread() == 0 =>
            {
                Some(held)
            }
            (held, ours) => ours.or(held),
        };
        self.parts = current.into_iter().chain(later).collect();
        if !std::mem::replace(&mut self.has_looked, true) {
            self.goal = self.parts.back().map(|last| (last.id, last.length()));
        }
        Ok(())
    }
}
