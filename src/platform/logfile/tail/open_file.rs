//! Reads one file of a log, plain or gzipped, and notices when it has been truncated.
//!
//! A plain file can have a *hole*: a run of NULs where no text has been written. A hole at the
//! start is left by a truncation under a writer that does not append, and is skipped. A hole
//! further on can appear on a network file system, when a later write becomes visible before an
//! earlier one. The reader waits a short while for such a hole to be filled.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use memchr::{memchr, memmem};

use super::position::{FINGERPRINT_BYTES, FileId, FileProgress, Fingerprint};
use crate::parse::frame::after_nuls;
use crate::platform::logfile::open;
use crate::util::time::{self, Time};

/// The shortest run of NULs that counts as a hole. UTF-16 text can have two in a row.
const HOLE: &[u8] = &[0; 3];
/// How long to wait for a hole to be filled once there is text after it. The text after the hole is
/// delayed by this much if it never is.
const HOLE_WAIT_SECS: f64 = 5.0;
/// A hole in a file that has not been written to for this long is skipped without waiting.
const HOLE_IS_PERMANENT_AFTER_SECS: f64 = 60.0;

/// The result of one read from a file.
pub enum ReadOutcome {
    /// This many bytes are at the start of the buffer.
    Text(usize),
    End,
    /// A compressed file yielded only leading NULs, which were skipped. Read again.
    Nuls,
    /// The file no longer holds what was read from it.
    Truncated,
    /// A hole comes next, which may yet be filled.
    PendingHole,
}

/// How a file's contents compare with a fingerprint.
#[derive(PartialEq)]
pub enum Comparison {
    /// The file has the fingerprint's head and tail, at the same offsets.
    Matches,
    /// The file starts the same, but ends at this offset, before the fingerprint does.
    Shorter(u64),
    Differs,
}

/// A plain file that was read to its end and closed. It can be checked for growth without being
/// opened.
pub struct ClosedFile {
    path: PathBuf,
    id: FileId,
    length: u64,
}

impl ClosedFile {
    pub fn is_unchanged(&self) -> bool {
        let file = self.path.symlink_metadata();
        file.is_ok_and(|file| (FileId::from_metadata(&file), file.len()) == (self.id, self.length))
    }
}

/// One open file of a log, with the offset and the fingerprint of what has been read from it.
///
/// `compare`, `is_exactly` and `goes_as_far_as` move the offset of a compressed file, so call
/// `seek_past` before reading after any of them.
pub struct OpenFile {
    pub id: FileId,
    /// The name that the file was opened by. It may have been renamed since.
    path: PathBuf,
    /// Whether the follower's position is in this file.
    pub holds_position: bool,
    file: File,
    /// The metadata at the last read.
    metadata: Metadata,
    /// Set for a compressed file. Offsets then refer to the decompressed text.
    decoder: Option<Box<dyn Read + Send>>,
    offset: u64,
    fingerprint: Fingerprint,
    /// If above `offset`, the bytes from `offset` up to here were all NULs at the last read.
    hole_end: u64,
    /// Holes that start before this offset are skipped once `hole_deadline` has passed. One wait
    /// thus covers all the holes that the file had when the wait began.
    hole_wait_end: u64,
    hole_deadline: Time,
    /// Since when the file has been deleted and not read to its end.
    deleted_since: Option<Time>,
    /// Since when the file has been deleted and has not grown.
    quiet_since: Option<Time>,
    /// Makes every read fail as it does after an NFS server has failed over.
    #[cfg(test)]
    pub is_stale: bool,
}

impl OpenFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = open::open_regular(path)?;
        let metadata = file.metadata()?;
        let mut magic = [0; 2];
        let is_compressed = file.read_at(&mut magic, 0)? == 2 && open::is_gzip(&magic);
        let mut opened = Self {
            id: FileId::from_metadata(&metadata),
            path: path.to_owned(),
            holds_position: false,
            file,
            metadata,
            decoder: None,
            offset: 0,
            fingerprint: Fingerprint::default(),
            hole_end: 0,
            hole_wait_end: 0,
            hole_deadline: 0.0,
            deleted_since: None,
            quiet_since: None,
            #[cfg(test)]
            is_stale: false,
        };
        if is_compressed {
            opened.restart_decoder()?;
        }
        Ok(opened)
    }

    fn restart_decoder(&mut self) -> io::Result<()> {
        let mut file = self.file.try_clone()?;
        file.rewind()?;
        self.decoder = Some(open::decompress(file)?);
        self.offset = 0;
        Ok(())
    }

    pub fn is_compressed(&self) -> bool {
        self.decoder.is_some()
    }

    /// Closes the file. Returns `None` if it is compressed or has unread bytes.
    pub fn close(self) -> Option<ClosedFile> {
        let is_read = !self.is_compressed() && self.unread() == 0;
        is_read.then_some(ClosedFile { length: self.length(), path: self.path, id: self.id })
    }

    /// Returns whether the file's length is the same as at the last read.
    pub fn is_unchanged(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.len() == self.length())
    }

    pub fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.nlink() == 0)
    }

    /// Returns whether the last read reached the end of a plain file that was not deleted.
    pub fn was_at_end(&self) -> bool {
        !self.is_compressed() && self.metadata.nlink() > 0 && self.offset >= self.length()
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn length(&self) -> u64 {
        self.metadata.len()
    }

    /// Returns the number of unread bytes on disk, which for a compressed file are compressed
    /// bytes.
    pub fn unread(&self) -> u64 {
        let at = if self.is_compressed() {
            (&self.file).stream_position().unwrap_or(0)
        } else {
            self.offset.max(self.hole_end)
        };
        self.length().saturating_sub(at)
    }

    pub fn fingerprint(&self) -> &Fingerprint {
        &self.fingerprint
    }

    pub fn modified(&self) -> Time {
        self.metadata.modified().map_or(0.0, time::from_system)
    }

    /// Returns when the file was last written to or renamed.
    pub fn changed(&self) -> Time {
        self.metadata.ctime() as f64 + self.metadata.ctime_nsec() as f64 / 1e9
    }

    pub fn created(&self) -> Option<SystemTime> {
        self.metadata.created().ok()
    }

    pub fn progress(&self) -> FileProgress {
        let mut progress = FileProgress {
            id: self.id,
            fingerprint: self.fingerprint.clone(),
            ..FileProgress::default()
        };
        if !self.is_compressed() {
            progress.length = self.length();
            progress.modified = self.modified();
        }
        progress
    }

    /// Returns for how many seconds the file has been deleted without being read to its end, or 0
    /// if it is not deleted. The first call that finds it deleted starts the clock.
    pub fn secs_since_deleted(&mut self, now: Time) -> f64 {
        if self.metadata.nlink() == 0 { now - *self.deleted_since.get_or_insert(now) } else { 0.0 }
    }

    /// Returns for how many seconds the file has been deleted without growing, or 0 if it is not
    /// deleted. Call this only at the end of the file.
    pub fn quiet_secs_since_deleted(&mut self, now: Time) -> f64 {
        self.deleted_since = None;
        if self.metadata.nlink() == 0 { now - *self.quiet_since.get_or_insert(now) } else { 0.0 }
    }

    pub fn compare(&mut self, fingerprint: &Fingerprint) -> io::Result<Comparison> {
        let head = self.bytes_at(fingerprint.head_at, fingerprint.head.len())?;
        if head.is_empty() || !fingerprint.head.starts_with(&head) {
            return Ok(Comparison::Differs);
        }
        let tail = self.bytes_at(fingerprint.tail_at(), fingerprint.tail.len())?;
        Ok(if head == fingerprint.head && tail == fingerprint.tail {
            Comparison::Matches
        } else if fingerprint.tail.starts_with(&tail) {
            Comparison::Shorter(if self.is_compressed() { self.offset } else { self.length() })
        } else {
            Comparison::Differs
        })
    }

    /// Returns whether the file matches the fingerprint and ends where it does.
    pub fn is_exactly(&mut self, fingerprint: &Fingerprint) -> io::Result<bool> {
        Ok(self.compare(fingerprint)? == Comparison::Matches
            && self.bytes_at(fingerprint.end, 1)?.is_empty())
    }

    /// Returns whether this file has the last bytes of `copy`, at the same offset.
    pub fn goes_as_far_as(&mut self, copy: &mut Self) -> io::Result<bool> {
        let at = copy.length().saturating_sub(FINGERPRINT_BYTES as u64);
        Ok(self
            .bytes_at(at, FINGERPRINT_BYTES)?
            .starts_with(&copy.bytes_at(at, FINGERPRINT_BYTES)?))
    }

    /// Adopts `fingerprint`, so that the next read returns the bytes after it.
    pub fn seek_past(&mut self, fingerprint: &Fingerprint) -> io::Result<()> {
        self.bytes_at(fingerprint.end, 0)?;
        self.offset = fingerprint.end;
        self.hole_end = 0;
        self.fingerprint = fingerprint.clone();
        Ok(())
    }

    /// Returns `length` bytes from offset `at`, or fewer where the file ends or is damaged.
    fn bytes_at(&mut self, at: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        if self.is_compressed() && at < self.offset {
            self.restart_decoder()?;
        }
        let Some(decoder) = &mut self.decoder else {
            let length = self.file.read_at(&mut bytes, at)?;
            bytes.truncate(length);
            return Ok(bytes);
        };
        bytes.clear();
        match io::copy(&mut decoder.take(at - self.offset), &mut io::sink()) {
            Ok(skipped) => {
                _ = decoder.take(length as u64).read_to_end(&mut bytes);
                self.offset += skipped + bytes.len() as u64;
            }
            Err(_) => self.restart_decoder()?,
        }
        Ok(bytes)
    }

    pub fn read(&mut self, buffer: &mut [u8], now: Time) -> io::Result<ReadOutcome> {
        #[cfg(test)]
        if self.is_stale {
            return Err(io::ErrorKind::StaleNetworkFileHandle.into());
        }
        let before = std::mem::replace(&mut self.metadata, self.file.metadata()?);
        let length = match &mut self.decoder {
            Some(decoder) => decoder.read(buffer)?,
            None => match self.read_plain(&before, buffer, now)? {
                ReadOutcome::Text(length) => length,
                other => return Ok(other),
            },
        };
        if length == 0 {
            return Ok(ReadOutcome::End);
        }
        // A compressed file returns the NULs of a leading hole like any other bytes. They are left
        // out of the fingerprint, so that it matches the plain file's.
        let text = if self.fingerprint.head.is_empty() {
            after_nuls(&buffer[..length])
        } else {
            &buffer[..length]
        };
        if text.is_empty() && self.is_compressed() {
            self.offset += length as u64;
            return Ok(ReadOutcome::Nuls);
        }
        self.fingerprint.add(self.offset + (length - text.len()) as u64, text);
        self.offset += length as u64;
        self.quiet_since = None;
        Ok(ReadOutcome::Text(length))
    }

    fn read_plain(
        &mut self,
        before: &Metadata,
        buffer: &mut [u8],
        now: Time,
    ) -> io::Result<ReadOutcome> {
        let is_untouched = (before.ctime(), before.ctime_nsec(), before.len())
            == (self.metadata.ctime(), self.metadata.ctime_nsec(), self.length());
        if self.length() == self.offset && is_untouched {
            return Ok(ReadOutcome::End);
        }
        let mut length = self.file.read_at(buffer, self.offset)?;
        if buffer[..length].starts_with(HOLE) {
            if !self.find_end_of_hole(buffer)? {
                length = 0;
            } else if !self.may_skip_hole(now) {
                return Ok(if self.is_intact()? {
                    ReadOutcome::PendingHole
                } else {
                    ReadOutcome::Truncated
                });
            } else {
                self.offset = self.hole_end;
                length = self.file.read_at(buffer, self.offset)?;
            }
        }
        // Check after the read: the file may have been truncated and rewritten just before it.
        if !self.is_intact()? {
            return Ok(ReadOutcome::Truncated);
        }
        self.hole_end = if length > 0 { 0 } else { self.hole_end };
        // Return only the text before the next hole, unless the wait for that hole is over.
        let text = &buffer[..length];
        let hole = memchr(0, text).and_then(|at| Some(at + memmem::find(&text[at..], HOLE)?));
        let is_given_up =
            |at: usize| self.offset + (at as u64) < self.hole_wait_end && now >= self.hole_deadline;
        Ok(ReadOutcome::Text(hole.filter(|at| *at > 0 && !is_given_up(*at)).unwrap_or(length)))
    }

    /// Returns whether the file still holds what was read from it.
    fn is_intact(&mut self) -> io::Result<bool> {
        let fingerprint = std::mem::take(&mut self.fingerprint);
        let comparison = if fingerprint.head.is_empty() {
            Ok(Comparison::Matches)
        } else {
            self.compare(&fingerprint)
        };
        self.fingerprint = fingerprint;
        Ok(comparison? == Comparison::Matches && self.length() >= self.fingerprint.end)
    }

    /// Sets `hole_end` to the end of the NULs at the offset, and returns whether text follows them.
    fn find_end_of_hole(&mut self, buffer: &mut [u8]) -> io::Result<bool> {
        // A known hole is scanned from its end, which is cheap. But its earlier part may have been
        // filled since, so once text appears the whole hole is scanned again.
        let is_known_hole = self.hole_end > self.offset;
        let mut at = self.hole_end.max(self.offset);
        loop {
            at = rustix::fs::seek(&self.file, rustix::fs::SeekFrom::Data(at))
                .unwrap_or(self.length())
                .max(at);
            let length = self.file.read_at(buffer, at)?;
            let text_length = after_nuls(&buffer[..length]).len();
            at += (length - text_length) as u64;
            if text_length > 0 && is_known_hole {
                self.hole_end = 0;
                return self.find_end_of_hole(buffer);
            } else if text_length > 0 || length == 0 {
                self.hole_end = at;
                return Ok(text_length > 0);
            }
        }
    }

    /// Returns whether the hole at the offset may be skipped, and starts the wait for it if none
    /// has begun.
    fn may_skip_hole(&mut self, now: Time) -> bool {
        if self.offset >= self.hole_wait_end {
            if self.offset == 0 || now - self.modified() > HOLE_IS_PERMANENT_AFTER_SECS {
                self.hole_wait_end = self.hole_end;
                self.hole_deadline = now;
            } else {
                self.hole_wait_end = self.length();
                self.hole_deadline = now + HOLE_WAIT_SECS;
            }
        }
        now >= self.hole_deadline
    }
}
