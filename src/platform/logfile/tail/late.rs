//! Reads what is written to a rotated file after the follower has moved on to the next one.
//!
//! A writer keeps its descriptor through a rename. With logrotate's `create`, it goes on writing to
//! `train.log.1` until it reopens the log, if it ever does, while something else may write to the
//! new `train.log`. So the follower goes on watching the files that it has left.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::part::{Closed, Part, Piece};
use super::position::{EarlierFile, FilePosition, Fingerprint};
use super::{MAX_HOLD, MAX_WRITER_PAUSE_SECS, Next, locate};
use crate::util::time::Time;

/// Past this many for one log, the file that was written longest ago is no longer watched.
const MAX_EARLIER_FILES: usize = 4;

/// Says that the follower has left a file, and will report late writes to it under `number`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LeftFile {
    pub number: u64,
    /// It was written after the next file, so the next file cannot hold the rest of its last line.
    pub keeps_last_line: bool,
}

/// What is known in memory of the bookmark's earlier files. All that must outlast a restart is in
/// the bookmark.
#[derive(Default)]
pub struct LateWrites {
    /// By the numbers of the earlier files. One that is in neither map has to be searched for.
    open: BTreeMap<u64, Part>,
    closed: BTreeMap<u64, Closed>,
}

/// How a log's files may be searched and held.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub path: &'a Path,
    pub has_rotations: bool,
    pub may_write_deleted_files: bool,
}

impl LateWrites {
    /// Starts to watch `left`, which has been read to its end. `next` is the file after it.
    pub fn watch(&mut self, left: Part, next: &Part, bookmark: &mut FilePosition) -> LeftFile {
        let earlier = &mut bookmark.earlier;
        if earlier.len() >= MAX_EARLIER_FILES {
            let worth = |file: &EarlierFile| (!file.place.is_gone, file.place.modified);
            let least = (0..earlier.len()).reduce(|least, index| {
                if worth(&earlier[index]) < worth(&earlier[least]) { index } else { least }
            });
            self.forget(earlier.remove(least.unwrap_or(0)).number);
        }
        bookmark.files_left += 1;
        let (number, keeps_last_line) = (bookmark.files_left, left.modified() > next.modified());
        earlier.push(EarlierFile {
            number,
            place: left.place(),
            born: left.born(),
            print_when_left: left.print().clone(),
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
        self.open.values().map(Part::unread).sum()
    }

    pub fn close_files(&mut self) {
        let open = std::mem::take(&mut self.open).into_iter();
        self.closed.extend(open.filter_map(|(number, part)| Some((number, part.close()?))));
    }

    /// Whether any earlier file may have grown since `read` last returned `None`.
    pub fn has_changed(&self) -> bool {
        !(self.open.values().all(Part::is_unchanged)
            && self.closed.values().all(Closed::is_unchanged))
    }

    /// The next news of any earlier file, oldest file first. `None` once all are read to their ends.
    pub fn read(
        &mut self,
        rules: Rules<'_>,
        bookmark: &mut FilePosition,
        buffer: &mut [u8],
        now: Time,
    ) -> io::Result<Option<Next>> {
        let mut news = None;
        for index in 0..bookmark.earlier.len() {
            if news.is_none() && !bookmark.earlier[index].place.is_gone {
                news = self.read_file(index, rules, bookmark, buffer, now)?;
            }
        }
        // One with late writes is remembered, so that its compressed copy is not taken for new.
        bookmark.earlier.retain(|file| !file.place.is_gone || file.has_late_writes);
        Ok(news)
    }

    fn read_file(
        &mut self,
        index: usize,
        rules: Rules<'_>,
        bookmark: &mut FilePosition,
        buffer: &mut [u8],
        now: Time,
    ) -> io::Result<Option<Next>> {
        let file = &bookmark.earlier[index];
        let number = file.number;
        if self.closed.get(&number).is_some_and(Closed::is_unchanged) {
            return Ok(None);
        }
        if !self.open.contains_key(&number) {
            self.closed.remove(&number);
            let found = locate::find_earlier(rules.path, rules.has_rotations, file, bookmark)?;
            self.open.extend(found.map(|part| (number, part)));
        }
        let last_write = bookmark.written().unwrap_or(0.0);
        let file = &mut bookmark.earlier[index];
        let Some(part) = self.open.get_mut(&number) else {
            // It was deleted while it was not open, with whatever it had gained by then.
            return Ok(self.stop_watching(file, true));
        };
        (file.place.id, file.born) = (part.id, part.born());
        Ok(match part.read(buffer, now) {
            Ok(Piece::Text(length)) => {
                (file.place.print, file.has_late_writes) = (part.print().clone(), true);
                file.place.modified = part.modified();
                Some(Next::Late { file: number, length })
            }
            Ok(Piece::Nuls | Piece::Unripe) => Some(Next::Waiting),
            // Someone has emptied it to make room, and its writer goes on.
            Ok(Piece::Truncated) if file.has_late_writes => {
                file.place.print = Fingerprint::default();
                part.go_to(&file.place.print)?;
                Some(Next::LateEnd { file: number, may_be_incomplete: true })
            }
            Ok(Piece::End) if may_still_grow(part, file, rules, now) => None,
            Err(error) if !part.is_compressed() || error.raw_os_error().is_some() => {
                return Err(error);
            }
            Err(_) => self.stop_watching(file, true),
            // If no other file has been written since, nothing shows that its writer has left it.
            Ok(Piece::End | Piece::Truncated) => {
                let is_latest = file.place.modified >= last_write;
                self.stop_watching(file, is_latest)
            }
        })
    }

    fn stop_watching(&mut self, file: &mut EarlierFile, may_be_incomplete: bool) -> Option<Next> {
        self.forget(file.number);
        file.place.is_gone = true;
        file.has_late_writes.then_some(Next::LateEnd { file: file.number, may_be_incomplete })
    }
}

/// For a file that has been read to its end. An open file takes up disk space even once deleted.
fn may_still_grow(part: &mut Part, file: &EarlierFile, rules: Rules<'_>, now: Time) -> bool {
    let patience = match (rules.may_write_deleted_files, file.has_late_writes) {
        (false, _) => return !part.is_compressed() && !part.is_deleted(),
        (true, false) => MAX_HOLD,
        (true, true) => MAX_WRITER_PAUSE_SECS,
    };
    !part.is_compressed() && part.quiet_since_deleted(now) < patience
}
