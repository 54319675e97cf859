//! How far a log has been read, in terms that outlast a rename, compression and the agent itself.

use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::util::time::Time;

/// The bytes kept of each end of what has been read.
pub const SAMPLE: usize = 256;
const MAX_PASSED: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FilePosition {
    /// In the file that gave the last byte.
    pub(super) place: Option<Place>,
    /// The files before that one, newest last.
    pub(super) passed: Vec<Place>,
    /// Names, other than those of rotations, that its files have been given.
    pub(super) aliases: Vec<(OsString, FileId)>,
    /// Files before `place` that their writer may still have open, oldest first.
    pub(super) earlier: Vec<EarlierFile>,
    /// How many have ever been added to `earlier`.
    pub(super) files_left: u64,
}

/// A file that the follower has left for the next one, and watches for late writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EarlierFile {
    /// No other file of the log has it. It stays through renames and compression.
    pub number: u64,
    /// How far it has been read, late writes included. Once `is_gone`, it is no longer watched.
    pub place: Place,
    /// Tells it from a later file that has been given its inode.
    pub born: Option<SystemTime>,
    pub print_when_left: Fingerprint,
    /// It was written after a later file had been.
    pub has_late_writes: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    pub id: FileId,
    pub print: Fingerprint,
    /// When the file was last seen. Compression says nothing of either.
    pub length: u64,
    pub modified: Time,
    /// It was read to its end, and its writer had left it.
    pub is_finished: bool,
    /// No file holds it any more.
    pub is_gone: bool,
}

/// The device and the inode. A later file may get the same, and a copy gets another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId(u64, u64);

/// The first and the last text read of a file. Files that start alike seldom go on alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fingerprint {
    /// Beyond 0 where the file starts with NULs.
    pub head_at: u64,
    pub head: Vec<u8>,
    pub tail: Vec<u8>,
    pub end: u64,
}

impl FileId {
    pub fn of(file: &Metadata) -> Self {
        Self(file.dev(), file.ino())
    }

    pub(super) fn inode(self) -> u64 {
        self.1
    }
}

impl Fingerprint {
    pub fn add(&mut self, at: u64, text: &[u8]) {
        if self.head.is_empty() {
            self.head_at = at;
        }
        if self.head_at + self.head.len() as u64 == at {
            self.head.extend(&text[..text.len().min(SAMPLE.saturating_sub(self.head.len()))]);
        }
        let kept = if at == self.end { SAMPLE.saturating_sub(text.len()) } else { 0 };
        self.tail.drain(..self.tail.len().saturating_sub(kept));
        self.tail.extend(&text[text.len().saturating_sub(SAMPLE)..]);
        self.end = at + text.len() as u64;
    }

    /// So little has been read that whatever replaces it may well start the same.
    pub fn is_faint(&self) -> bool {
        self.head.len() < SAMPLE
    }

    pub fn tail_at(&self) -> u64 {
        self.end.saturating_sub(self.tail.len() as u64)
    }
}

impl Place {
    pub fn unread(&self) -> u64 {
        self.length.saturating_sub(self.print.end)
    }
}

impl FilePosition {
    /// When the log was last written, as far as it has been read.
    pub fn written(&self) -> Option<Time> {
        let places = self.place.iter().chain(self.earlier.iter().map(|file| &file.place));
        places.map(|place| place.modified).reduce(f64::max).filter(|at| *at > 0.0)
    }

    /// Whether late writes to the file of this number may still be reported.
    pub fn watches(&self, number: u64) -> bool {
        self.watched_files().any(|file| file.number == number)
    }

    pub(super) fn watched_files(&self) -> impl Iterator<Item = &EarlierFile> {
        self.earlier.iter().filter(|file| !file.place.is_gone)
    }

    /// How far it has read each file that it knows.
    pub(super) fn places(&self) -> impl Iterator<Item = &Place> {
        self.place.iter().chain(&self.passed).chain(self.watched_files().map(|file| &file.place))
    }

    /// Of each file that it knows.
    pub fn ids(&self) -> impl Iterator<Item = FileId> {
        let aliases = self.aliases.iter().map(|(_, id)| *id);
        self.places().map(|place| place.id).chain(aliases)
    }

    pub(super) fn move_to(&mut self, mut place: Place, is_next_file: bool) {
        if place.modified == 0.0 {
            place.modified = self.place.as_ref().map_or(0.0, |before| before.modified);
        }
        if let Some(left) = self.place.replace(place).filter(|left| is_next_file && !left.is_gone) {
            self.pass(left);
        }
    }

    pub(super) fn pass(&mut self, file: Place) {
        self.passed.retain(|known| known.print != file.print);
        self.passed.push(file);
        self.passed.drain(..self.passed.len().saturating_sub(MAX_PASSED));
    }
}
