//! One open file of a log, plain or compressed.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use memchr::{memchr, memmem};

use super::position::{FileId, Fingerprint, Place, SAMPLE};
use crate::parse::frame::after_nuls;
use crate::platform::logfile::open;
use crate::util::time::{self, Time};

/// More NULs in a row than UTF-16 has: bytes that were never written, or not yet.
const HOLE: &[u8] = &[0; 3];
/// How long a hole with text behind it may take to be filled, on a network file system.
pub const RIPENING: f64 = 5.0;

pub enum Piece {
    Text(usize),
    End,
    /// It has got on, with nothing to show.
    Nuls,
    /// It no longer holds what was read of it.
    Truncated,
    /// A hole comes next, which may yet be filled.
    Unripe,
}

/// How a file compares with what was read of one.
#[derive(PartialEq)]
pub enum Fit {
    Holds,
    /// It starts the same, and ends sooner.
    Shorter(u64),
    Differs,
}

/// A plain file that was read to its end and closed. It can be checked without being opened.
pub struct Closed {
    path: PathBuf,
    id: FileId,
    length: u64,
}

impl Closed {
    pub fn is_unchanged(&self) -> bool {
        let file = self.path.symlink_metadata();
        file.is_ok_and(|file| (FileId::of(&file), file.len()) == (self.id, self.length))
    }
}

pub struct Part {
    pub id: FileId,
    /// The name that it was opened by. It may have been renamed since.
    path: PathBuf,
    /// The bookmark is in this file.
    pub is_bookmarked: bool,
    file: File,
    /// As of the last read.
    metadata: Metadata,
    /// Set for a compressed file, whose offsets are those of what it holds.
    inflated: Option<Box<dyn Read + Send>>,
    offset: u64,
    print: Fingerprint,
    /// From the offset to here there were only NULs.
    hole_end: u64,
    /// The file's length when a hole was found, and when holes before that are given up on.
    ripe: (u64, Time),
    /// Since when it has been deleted with bytes unread, and deleted with nothing new.
    pinned_since: Option<Time>,
    quiet_since: Option<Time>,
    #[cfg(test)]
    pub is_stale: bool,
}

impl Part {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = open::open_regular(path)?;
        let (metadata, mut magic) = (file.metadata()?, [0; 2]);
        let is_compressed = file.read_at(&mut magic, 0)? == 2 && open::is_gzip(&magic);
        let mut part = Self {
            id: FileId::of(&metadata),
            path: path.to_owned(),
            is_bookmarked: false,
            file,
            metadata,
            inflated: None,
            offset: 0,
            print: Fingerprint::default(),
            hole_end: 0,
            ripe: (0, 0.0),
            pinned_since: None,
            quiet_since: None,
            #[cfg(test)]
            is_stale: false,
        };
        if is_compressed {
            part.inflate_from_start()?;
        }
        Ok(part)
    }

    fn inflate_from_start(&mut self) -> io::Result<()> {
        let mut file = self.file.try_clone()?;
        file.rewind()?;
        (self.inflated, self.offset) = (Some(open::decompress(file)?), 0);
        Ok(())
    }

    pub fn is_compressed(&self) -> bool {
        self.inflated.is_some()
    }

    /// `None` if it is compressed or has unread bytes.
    pub fn close(self) -> Option<Closed> {
        let is_read = !self.is_compressed() && self.unread() == 0;
        is_read.then_some(Closed { length: self.length(), path: self.path, id: self.id })
    }

    /// Whether its length is still that of the last read.
    pub fn is_unchanged(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.len() == self.length())
    }

    pub fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.nlink() == 0)
    }

    /// Of a plain file that still had a name, as of the last read.
    pub fn was_at_end(&self) -> bool {
        !self.is_compressed() && self.metadata.nlink() > 0 && self.offset >= self.length()
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn length(&self) -> u64 {
        self.metadata.len()
    }

    pub fn unread(&self) -> u64 {
        let at = if self.is_compressed() {
            (&self.file).stream_position().unwrap_or(0)
        } else {
            self.offset.max(self.hole_end)
        };
        self.length().saturating_sub(at)
    }

    pub fn print(&self) -> &Fingerprint {
        &self.print
    }

    pub fn modified(&self) -> Time {
        self.metadata.modified().map_or(0.0, time::from_system)
    }

    /// When it was last written or renamed.
    pub fn changed(&self) -> Time {
        self.metadata.ctime() as f64 + self.metadata.ctime_nsec() as f64 / 1e9
    }

    pub fn born(&self) -> Option<SystemTime> {
        self.metadata.created().ok()
    }

    pub fn place(&self) -> Place {
        let (length, modified) =
            if self.is_compressed() { (0, 0.0) } else { (self.length(), self.modified()) };
        Place { id: self.id, print: self.print.clone(), length, modified, ..Place::default() }
    }

    pub fn deleted_for(&mut self, now: Time) -> f64 {
        if self.metadata.nlink() == 0 { now - *self.pinned_since.get_or_insert(now) } else { 0.0 }
    }

    /// For a file that has been read to its end.
    pub fn quiet_since_deleted(&mut self, now: Time) -> f64 {
        self.pinned_since = None;
        if self.metadata.nlink() == 0 { now - *self.quiet_since.get_or_insert(now) } else { 0.0 }
    }

    pub fn fit(&mut self, print: &Fingerprint) -> io::Result<Fit> {
        let head = self.bytes_at(print.head_at, print.head.len())?;
        if head.is_empty() || !print.head.starts_with(&head) {
            return Ok(Fit::Differs);
        }
        let tail = self.bytes_at(print.tail_at(), print.tail.len())?;
        Ok(if head == print.head && tail == print.tail {
            Fit::Holds
        } else if print.tail.starts_with(&tail) {
            Fit::Shorter(if self.is_compressed() { self.offset } else { self.length() })
        } else {
            Fit::Differs
        })
    }

    /// Whether it holds what was read, and no more.
    pub fn is_exactly(&mut self, print: &Fingerprint) -> io::Result<bool> {
        Ok(self.fit(print)? == Fit::Holds && self.bytes_at(print.end, 1)?.is_empty())
    }

    /// Whether it has the last bytes of `copy`, in the same place.
    pub fn goes_as_far_as(&mut self, copy: &mut Self) -> io::Result<bool> {
        let at = copy.length().saturating_sub(SAMPLE as u64);
        Ok(self.bytes_at(at, SAMPLE)?.starts_with(&copy.bytes_at(at, SAMPLE)?))
    }

    /// The next read is of what follows the print.
    pub fn go_to(&mut self, print: &Fingerprint) -> io::Result<()> {
        self.bytes_at(print.end, 0)?;
        (self.offset, self.hole_end, self.print) = (print.end, 0, print.clone());
        Ok(())
    }

    /// Fewer where the file ends, or is damaged.
    fn bytes_at(&mut self, at: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        if self.is_compressed() && at < self.offset {
            self.inflate_from_start()?;
        }
        let Some(inflated) = &mut self.inflated else {
            let length = self.file.read_at(&mut bytes, at)?;
            bytes.truncate(length);
            return Ok(bytes);
        };
        bytes.clear();
        match io::copy(&mut inflated.take(at - self.offset), &mut io::sink()) {
            Ok(skipped) => {
                _ = inflated.take(length as u64).read_to_end(&mut bytes);
                self.offset += skipped + bytes.len() as u64;
            }
            Err(_) => self.inflate_from_start()?,
        }
        Ok(bytes)
    }

    pub fn read(&mut self, buffer: &mut [u8], now: Time) -> io::Result<Piece> {
        #[cfg(test)]
        if self.is_stale {
            return Err(io::ErrorKind::StaleNetworkFileHandle.into());
        }
        let before = std::mem::replace(&mut self.metadata, self.file.metadata()?);
        let length = match &mut self.inflated {
            Some(inflated) => inflated.read(buffer)?,
            None => match self.read_plain(&before, buffer, now)? {
                Piece::Text(length) => length,
                other => return Ok(other),
            },
        };
        if length == 0 {
            return Ok(Piece::End);
        }
        // The NULs of a hole come as they are from a compressed file, and are no part of its print.
        let text = if self.print.head.is_empty() {
            after_nuls(&buffer[..length])
        } else {
            &buffer[..length]
        };
        if text.is_empty() && self.is_compressed() {
            self.offset += length as u64;
            return Ok(Piece::Nuls);
        }
        self.print.add(self.offset + (length - text.len()) as u64, text);
        (self.offset, self.quiet_since) = (self.offset + length as u64, None);
        Ok(Piece::Text(length))
    }

    fn read_plain(&mut self, before: &Metadata, buffer: &mut [u8], now: Time) -> io::Result<Piece> {
        let is_untouched = (before.ctime(), before.ctime_nsec(), before.len())
            == (self.metadata.ctime(), self.metadata.ctime_nsec(), self.length());
        if self.length() == self.offset && is_untouched {
            return Ok(Piece::End);
        }
        let mut length = self.file.read_at(buffer, self.offset)?;
        if buffer[..length].starts_with(HOLE) {
            if !self.find_end_of_hole(buffer)? {
                length = 0;
            } else if !self.is_ripe(now) {
                return Ok(if self.is_intact()? { Piece::Unripe } else { Piece::Truncated });
            } else {
                self.offset = self.hole_end;
                length = self.file.read_at(buffer, self.offset)?;
            }
        }
        // After the read, so that it cannot have been of what replaced the file's text.
        if !self.is_intact()? {
            return Ok(Piece::Truncated);
        }
        self.hole_end = if length > 0 { 0 } else { self.hole_end };
        let text = &buffer[..length];
        let hole = memchr(0, text).and_then(|at| Some(at + memmem::find(&text[at..], HOLE)?));
        let is_given_up = |at: usize| self.offset + (at as u64) < self.ripe.0 && now >= self.ripe.1;
        Ok(Piece::Text(hole.filter(|at| *at > 0 && !is_given_up(*at)).unwrap_or(length)))
    }

    fn is_intact(&mut self) -> io::Result<bool> {
        let print = std::mem::take(&mut self.print);
        let fit = if print.head.is_empty() { Ok(Fit::Holds) } else { self.fit(&print) };
        self.print = print;
        Ok(fit? == Fit::Holds && self.length() >= self.print.end)
    }

    /// Returns whether text follows the NULs at the offset.
    fn find_end_of_hole(&mut self, buffer: &mut [u8]) -> io::Result<bool> {
        // Their end may have been filled since, and is looked at again once there is text behind it.
        let is_growing = self.hole_end > self.offset;
        let mut at = self.hole_end.max(self.offset);
        loop {
            at = rustix::fs::seek(&self.file, rustix::fs::SeekFrom::Data(at))
                .unwrap_or(self.length())
                .max(at);
            let length = self.file.read_at(buffer, at)?;
            let text = after_nuls(&buffer[..length]).len();
            at += (length - text) as u64;
            if text > 0 && is_growing {
                self.hole_end = 0;
                return self.find_end_of_hole(buffer);
            } else if text > 0 || length == 0 {
                self.hole_end = at;
                return Ok(text > 0);
            }
        }
    }

    /// A hole at a file's start is that of a truncation, and one in a file that rests stays a hole.
    fn is_ripe(&mut self, now: Time) -> bool {
        if self.offset >= self.ripe.0 {
            let rests = self.offset == 0 || now - self.modified() > 12.0 * RIPENING;
            self.ripe = if rests { (self.hole_end, now) } else { (self.length(), now + RIPENING) };
        }
        now >= self.ripe.1
    }
}
