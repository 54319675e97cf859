//! How far a log has been read, in a form that stays valid through renames, compression and
//! restarts of the agent.
//!
//! These types are stored in the agent's state, so their serialised field names must not change.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::util::time::{self, Time};

/// How many bytes a fingerprint keeps of each end of what has been read. More would tell similar
/// files apart better, and enlarge every stored position.
pub const FINGERPRINT_BYTES: usize = 256;
/// How many finished files a position remembers. The search for unread files stops at the newest
/// one that still exists, so a few are enough.
const MAX_PASSED_FILES: usize = 4;

/// A follower's position in a log. The default is the start of the log's oldest file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FilePosition {
    /// The file that yielded the last byte.
    #[serde(rename = "place")]
    pub(super) progress: Option<FileProgress>,
    /// The files that were finished before that one, newest last. They are remembered so that they
    /// are not taken for unread rotations.
    pub(super) passed: Vec<FileProgress>,
    /// Names that the log's files have been given and that do not look like rotations.
    pub(super) aliases: Vec<(OsString, FileId)>,
    /// Finished files that their writer may still have open, oldest first.
    pub(super) earlier: Vec<EarlierFile>,
    /// How many files have ever been added to `earlier`. The count numbers them.
    pub(super) files_left: u64,
}

/// A file that the follower has left for the next one, and watches for late writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EarlierFile {
    /// Identifies the file within its log, through renames and compression.
    pub number: u64,
    /// How far the file has been read, late writes included. Once `is_gone`, the file is no longer
    /// watched.
    #[serde(rename = "place")]
    pub progress: FileProgress,
    /// The file's creation time, which tells it from a later file with the same inode.
    #[serde(rename = "born")]
    pub created: Option<SystemTime>,
    /// The fingerprint before any late writes. A compressed copy may hold only that much.
    #[serde(rename = "print_when_left")]
    pub fingerprint_when_left: Fingerprint,
    /// Whether the file was written to after a later file had been.
    pub has_late_writes: bool,
}

/// How far one file has been read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileProgress {
    pub id: FileId,
    #[serde(rename = "print")]
    pub fingerprint: Fingerprint,
    /// The file's length at the last read, or 0 for a compressed file.
    pub length: u64,
    /// The file's modification time at the last read. A compressed file does not give one, so it
    /// keeps the previous value, or 0.
    pub modified: Time,
    /// Whether the file was read to its end after its writer had left it.
    pub is_finished: bool,
    /// Whether the file and all copies of it have disappeared.
    pub is_gone: bool,
}

/// A file's device and inode. A later file may get the same id, and a copy gets a different one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId(u64, u64);

/// The first and the last bytes that were read from a file. Many logs start with the same banner,
/// so the first bytes alone would not identify one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fingerprint {
    /// The offset of `head`. It is above 0 if the file starts with NULs.
    pub head_at: u64,
    pub head: Vec<u8>,
    pub tail: Vec<u8>,
    /// The offset just past `tail`, which is where reading continues.
    pub end: u64,
}

impl FileId {
    pub fn new(device: u64, inode: u64) -> Self {
        Self(device, inode)
    }

    pub fn from_metadata(file: &Metadata) -> Self {
        Self(file.dev(), file.ino())
    }

    pub(super) fn inode(self) -> u64 {
        self.1
    }
}

impl Fingerprint {
    /// Extends the fingerprint with `text`, which was read at offset `at`.
    pub fn add(&mut self, at: u64, text: &[u8]) {
        if self.head.is_empty() {
            self.head_at = at;
        }
        if self.head_at + self.head.len() as u64 == at {
            self.head
                .extend(&text[..text.len().min(FINGERPRINT_BYTES.saturating_sub(self.head.len()))]);
        }
        let kept = if at == self.end { FINGERPRINT_BYTES.saturating_sub(text.len()) } else { 0 };
        self.tail.drain(..self.tail.len().saturating_sub(kept));
        self.tail.extend(&text[text.len().saturating_sub(FINGERPRINT_BYTES)..]);
        self.end = at + text.len() as u64;
    }

    /// Returns whether so little has been read that a different file may well match.
    pub fn is_too_short(&self) -> bool {
        self.head.len() < FINGERPRINT_BYTES
    }

    pub fn tail_at(&self) -> u64 {
        self.end.saturating_sub(self.tail.len() as u64)
    }
}

impl FileProgress {
    pub fn unread(&self) -> u64 {
        self.length.saturating_sub(self.fingerprint.end)
    }
}

impl FilePosition {
    /// Returns the position after the first `length` bytes of an uncompressed file, without reading
    /// them all.
    pub fn after(file: &File, length: u64) -> io::Result<Self> {
        if length == 0 {
            return Ok(Self::default());
        }
        let mut head = vec![0; length.min(FINGERPRINT_BYTES as u64) as usize];
        let mut tail = head.clone();
        let tail_at = length - tail.len() as u64;
        file.read_exact_at(&mut head, 0)?;
        file.read_exact_at(&mut tail, tail_at)?;
        let metadata = file.metadata()?;
        let progress = FileProgress {
            id: FileId::from_metadata(&metadata),
            fingerprint: Fingerprint { head_at: 0, head, tail, end: length },
            length,
            modified: time::from_system(metadata.modified()?),
            ..FileProgress::default()
        };
        Ok(Self { progress: Some(progress), ..Self::default() })
    }

    /// Returns when the log was last written to, as far as it has been read.
    pub fn last_write_time(&self) -> Option<Time> {
        let all_progress =
            self.progress.iter().chain(self.earlier.iter().map(|file| &file.progress));
        all_progress.map(|progress| progress.modified).reduce(f64::max).filter(|at| *at > 0.0)
    }

    /// Returns whether late writes to the file with this number may still be reported.
    pub fn watches(&self, number: u64) -> bool {
        self.watched_files().any(|file| file.number == number)
    }

    pub(super) fn watched_files(&self) -> impl Iterator<Item = &EarlierFile> {
        self.earlier.iter().filter(|file| !file.progress.is_gone)
    }

    /// Returns the progress in every file that the position remembers.
    pub(super) fn all_progress(&self) -> impl Iterator<Item = &FileProgress> {
        self.progress
            .iter()
            .chain(&self.passed)
            .chain(self.watched_files().map(|file| &file.progress))
    }

    /// Returns the ids of every file that the position remembers, aliases included.
    pub fn ids(&self) -> impl Iterator<Item = FileId> {
        let aliases = self.aliases.iter().map(|(_, id)| *id);
        self.all_progress().map(|progress| progress.id).chain(aliases)
    }

    /// Records new progress. If it is in the next file, the previous file is remembered as passed.
    pub(super) fn move_to(&mut self, mut progress: FileProgress, is_next_file: bool) {
        if progress.modified == 0.0 {
            progress.modified = self.progress.as_ref().map_or(0.0, |before| before.modified);
        }
        if let Some(left) =
            self.progress.replace(progress).filter(|left| is_next_file && !left.is_gone)
        {
            self.pass(left);
        }
    }

    /// Remembers `file` as finished.
    pub(super) fn pass(&mut self, file: FileProgress) {
        self.passed.retain(|known| known.fingerprint != file.fingerprint);
        self.passed.push(file);
        self.passed.drain(..self.passed.len().saturating_sub(MAX_PASSED_FILES));
    }
}
