//! Reads a binary file that only grows, such as a TensorBoard event file.
//!
//! The [`Follower`](super::Follower)'s rules for text would damage such a file. It has no rotations,
//! and its NULs are data: each record's length has several, and a tensor may have thousands. So
//! every byte is returned, and a run of NULs is only delayed.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use memchr::memmem;

use super::position::{FileId, FilePosition, FileProgress, Fingerprint};
use crate::util::time::{self, Time};

/// The shortest run of NULs that may be a hole. A record of scalars has no run this long.
const POSSIBLE_HOLE: &[u8] = &[0; 16];
/// How long a possible hole is given to be filled. On a network file system, a file's new length
/// can be visible before its new bytes are.
const HOLE_WAIT_SECS: f64 = 5.0;
/// A file that has not been written to for this long has no hole that will be filled.
const MAX_WRITEBACK_SECS: f64 = 60.0;

/// The result of one call of [`AppendedFile::read`].
#[derive(Debug, PartialEq)]
pub enum Appended {
    /// This many bytes are in the buffer.
    Bytes(usize),
    /// Everything has been read for now.
    End,
    /// NULs come next, which may yet be replaced by data. Call again in a while.
    Waiting,
    /// The file has other contents than those that were read.
    Replaced,
}

/// A position in a file that only grows. It holds no descriptor, so the caller may open the file
/// anew for each read. A copy of the file that takes its place is read on from the same position.
#[derive(Default)]
pub struct AppendedFile {
    position: FilePosition,
    /// The file's length at the last read.
    length: u64,
    /// NULs before this offset are data.
    settled_length: u64,
    /// The length that the file had when a wait for NULs began, and when the wait ends.
    wait: Option<(u64, Time)>,
}

impl AppendedFile {
    pub fn new(position: FilePosition) -> Self {
        Self { position, ..Self::default() }
    }

    /// Covers exactly the bytes that have been returned.
    pub fn position(&self) -> &FilePosition {
        &self.position
    }

    fn offset(&self) -> u64 {
        self.position.progress.as_ref().map_or(0, |progress| progress.fingerprint.end)
    }

    pub fn unread_bytes(&self) -> u64 {
        self.length.saturating_sub(self.offset())
    }

    /// Ends any wait for NULs, once the file's writer has exited on this host.
    pub fn accept_nuls(&mut self) {
        self.settled_length = u64::MAX;
    }

    /// Reads the next bytes of `file` into `buffer`.
    pub fn read(&mut self, file: &File, buffer: &mut [u8], now: Time) -> io::Result<Appended> {
        let metadata = file.metadata()?;
        let offset = self.offset();
        self.length = metadata.len();
        if self.length == offset {
            return Ok(Appended::End);
        }
        let wanted = self.unread_bytes().min(buffer.len() as u64) as usize;
        let length = file.read_at(&mut buffer[..wanted], offset)?;
        // Check after the read: the file may have been rewritten just before it.
        if let Some(progress) = &self.position.progress
            && !agrees_with(file, &progress.fingerprint)?
        {
            return Ok(Appended::Replaced);
        }
        // A file that is shorter but agrees is being copied again, as by `cp` or `rsync --inplace`.
        if length == 0 {
            return Ok(Appended::End);
        }
        let modified = metadata.modified().map_or(0.0, time::from_system);
        if now - modified > MAX_WRITEBACK_SECS {
            self.settled_length = self.settled_length.max(self.length);
        }
        let length = self.settled_part(&buffer[..length], now);
        if length == 0 {
            return Ok(Appended::Waiting);
        }
        let progress = self.position.progress.get_or_insert_with(FileProgress::default);
        progress.fingerprint.add(offset, &buffer[..length]);
        progress.id = FileId::from_metadata(&metadata);
        progress.length = self.length;
        progress.modified = modified;
        Ok(Appended::Bytes(length))
    }

    /// Returns how many of the next `bytes` come before the first possible hole, and starts the
    /// wait for that hole. One wait covers all that the file holds when it starts.
    fn settled_part(&mut self, bytes: &[u8], now: Time) -> usize {
        if let Some((length, _)) = self.wait.take_if(|(_, until)| now >= *until) {
            self.settled_length = self.settled_length.max(length);
        }
        let settled = self.settled_length.saturating_sub(self.offset()).min(bytes.len() as u64);
        let settled = settled as usize;
        let Some(hole) = memmem::find(&bytes[settled..], POSSIBLE_HOLE) else { return bytes.len() };
        self.wait.get_or_insert((self.length, now + HOLE_WAIT_SECS));
        settled + hole
    }
}

/// Whether `file` has the bytes of `fingerprint`, as far as the file goes.
fn agrees_with(file: &File, fingerprint: &Fingerprint) -> io::Result<bool> {
    for (at, known) in [(0, &fingerprint.head), (fingerprint.tail_at(), &fingerprint.tail)] {
        let mut bytes = vec![0; known.len()];
        let length = file.read_at(&mut bytes, at)?;
        if bytes[..length] != known[..length] {
            return Ok(false);
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the bytes that can be read at `now`, and what stopped the reading.
    fn read_all(tail: &mut AppendedFile, file: &File, now: Time) -> (Vec<u8>, Appended) {
        let (mut all, mut buffer) = (Vec::new(), [0; 100]);
        loop {
            match tail.read(file, &mut buffer, now).unwrap() {
                Appended::Bytes(length) => all.extend(&buffer[..length]),
                stop => return (all, stop),
            }
        }
    }

    #[test]
    fn nuls_and_the_magic_number_of_gzip_are_data_wherever_they_are() {
        let nuls = [0; 5000];
        for parts in [[&nuls[..], b"a", &nuls, b"b", &nuls], [b"\x1f\x8b", &nuls, b"", b"", b"c"]] {
            let (file, bytes) = (tempfile::tempfile().unwrap(), parts.concat());
            file.write_all_at(&bytes, 0).unwrap();
            let (mut tail, now) = (AppendedFile::default(), time::now());
            let (early, stop) = read_all(&mut tail, &file, now);
            assert_eq!(stop, Appended::Waiting);
            let (late, stop) = read_all(&mut tail, &file, now + HOLE_WAIT_SECS);
            assert_eq!(([early, late].concat(), stop), (bytes, Appended::End));
        }
    }

    #[test]
    fn a_hole_that_is_filled_in_time_is_read_as_filled() {
        let (file, mut tail) = (tempfile::tempfile().unwrap(), AppendedFile::default());
        file.write_all_at(b"first", 0).unwrap();
        file.write_all_at(b"last", 45).unwrap();
        assert_eq!(read_all(&mut tail, &file, time::now()), (b"first".to_vec(), Appended::Waiting));
        file.write_all_at(&[b'x'; 40], 5).unwrap();
        let rest = [&[b'x'; 40][..], b"last"].concat();
        assert_eq!(read_all(&mut tail, &file, time::now()), (rest, Appended::End));
    }

    #[test]
    fn a_new_copy_is_read_on_from_the_stored_position_and_other_contents_are_noticed() {
        let bytes: Vec<u8> = (0..2000).map(|index| (index % 251) as u8).collect();
        let (file, mut tail) = (tempfile::tempfile().unwrap(), AppendedFile::default());
        file.write_all_at(&bytes[..1000], 0).unwrap();
        read_all(&mut tail, &file, time::now());

        let (copy, mut tail) = (tempfile::tempfile().unwrap(), AppendedFile::new(tail.position));
        copy.write_all_at(&bytes[..900], 0).unwrap();
        assert_eq!(read_all(&mut tail, &copy, time::now()), (Vec::new(), Appended::End));
        copy.write_all_at(&bytes, 0).unwrap();
        assert_eq!(read_all(&mut tail, &copy, time::now()).0, bytes[1000..]);
        copy.write_all_at(&[1; 500], 1900).unwrap();
        assert_eq!(read_all(&mut tail, &copy, time::now()), (Vec::new(), Appended::Replaced));
    }
}
