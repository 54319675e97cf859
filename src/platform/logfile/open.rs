//! Opens a log file safely, decompresses it, and judges from its first bytes whether it is text.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Component, Path};

use encoding_rs::{Encoding, UTF_8};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, openat, statat};

use super::gzip::BoundedGzipReader;
use crate::parse::frame::{Scratch, after_nuls, pod_prefix};

/// The size of a read: small enough to stay in the processor's cache while it is searched.
const READ_BUFFER_BYTES: usize = 128 * 1024;
/// How many bytes `is_text` examines.
const TEXT_SAMPLE_BYTES: usize = 8192;
/// A file that starts with this many bytes of whole lines of clean text is a log, whatever follows.
const MIN_CLEAN_OPENING_BYTES: usize = 32;
/// Otherwise, at most one byte in this many may be a control character. Random bytes have about
/// one in eleven.
const MIN_BYTES_PER_CONTROL_BYTE: usize = 20;
/// Opens a directory only to look up names in it.
const DIRECTORY_FLAGS: OFlags =
    OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A read buffer that starts on a page boundary. At the offset that `malloc` gives, the kernel
/// copies into it four times as slowly on AMD processors.
#[repr(align(4096))]
pub struct Buffer(pub [u8; READ_BUFFER_BYTES]);

/// The buffers that one thread reuses for all the logs that it reads.
pub struct ReadBuffers {
    pub buffer: Box<Buffer>,
    pub scratch: Scratch,
}

impl Default for ReadBuffers {
    fn default() -> Self {
        Self { buffer: Box::new(Buffer([0; READ_BUFFER_BYTES])), scratch: Scratch::default() }
    }
}

/// Opens the regular file at the absolute `path` for reading.
///
/// Whoever writes a log can replace any part of its path after it has been found. So this follows
/// no symbolic link, and opens no pipe or device, which could hang or have side effects.
pub fn open_regular(path: &Path) -> io::Result<File> {
    regular_in(openat(CWD, "/", DIRECTORY_FLAGS, Mode::empty())?, path)
}

/// Like `open_regular`, for a `path` that is to be looked up as if `root` were `/`.
pub fn regular_below(root: BorrowedFd<'_>, path: &Path) -> io::Result<File> {
    regular_in(start_below(root, path)?, path)
}

/// Returns a handle of the directory at `path` below `root`, and follows no link.
pub fn directory_below(root: BorrowedFd<'_>, path: &Path) -> io::Result<OwnedFd> {
    descend(start_below(root, path)?, path)
}

/// Refuses a path with `..`, which could lead out of `root`.
fn start_below(root: BorrowedFd<'_>, path: &Path) -> io::Result<OwnedFd> {
    if path.components().any(|component| component == Component::ParentDir) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "its path has `..` in it"));
    }
    root.try_clone_to_owned()
}

fn descend(mut directory: OwnedFd, path: &Path) -> io::Result<OwnedFd> {
    for name in path.iter().skip(1) {
        directory = openat(&directory, name, DIRECTORY_FLAGS, Mode::empty())?;
    }
    Ok(directory)
}

fn regular_in(root: OwnedFd, path: &Path) -> io::Result<File> {
    let refused = || io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file");
    let flags = OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = descend(root, path.parent().ok_or_else(refused)?)?;
    let name = path.file_name().ok_or_else(refused)?;
    let kind =
        FileType::from_raw_mode(statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode);
    if kind != FileType::RegularFile {
        return Err(refused());
    }
    let reading = flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    let open = |extra_flags: OFlags| openat(&directory, name, reading | extra_flags, Mode::empty());
    // Without `NOATIME`, each read after a write updates the inode. Only the file's owner and root
    // may use the flag.
    let file = File::from(open(OFlags::NOATIME).or_else(|_| open(OFlags::empty()))?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(refused()) }
}

pub fn is_gzip(head: &[u8]) -> bool {
    head.starts_with(&[0x1f, 0x8b])
}

/// Wraps `input` in a gzip decoder if it starts like gzip. The file's name is not used, so this
/// works for a pipe too.
pub fn decompress<'a>(mut input: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
    let mut magic = Vec::new();
    input.by_ref().take(2).read_to_end(&mut magic)?;
    let is_gzip = is_gzip(&magic);
    let whole = Cursor::new(magic).chain(input);
    Ok(if is_gzip { Box::new(BoundedGzipReader::new(whole)) } else { Box::new(whole) })
}

/// Returns whether a file that starts with `head` is text rather than binary data.
pub fn is_text(head: &[u8]) -> bool {
    // UTF-16 is full of NULs, which would count against it below.
    if Encoding::for_bom(head).is_some_and(|(encoding, _)| encoding != UTF_8) {
        return true;
    }
    let text = after_nuls(head);
    let text = &text[..text.len().min(TEXT_SAMPLE_BYTES)];
    let is_control = |byte: &&u8| **byte < 0x20 && !matches!(byte, 0x07..=0x0d | 0x1b);
    // A job may dump binary data after its first lines.
    let opening = text.utf8_chunks().next().map_or("", |chunk| chunk.valid()).as_bytes();
    let opening = opening.split(|byte| is_control(&byte)).next().unwrap_or_default();
    memchr::memrchr(b'\n', opening) >= Some(MIN_CLEAN_OPENING_BYTES)
        || text.iter().filter(is_control).count() * MIN_BYTES_PER_CONTROL_BYTE <= text.len()
}

/// Returns a warning if `head` shows that an editor or a chat program has altered the log. The
/// warning follows the file's name in a sentence.
pub fn formatting_warning(head: &[u8]) -> Option<&'static str> {
    let starts_record =
        |line: &&[u8]| crate::util::time::parse(line).is_some() || pod_prefix(line).is_some();
    let records = head.split(|&byte| byte == b'\r').filter(starts_record);
    if !head.contains(&b'\n') && records.count() > 2 {
        Some(
            r"ends its lines with CR alone, so their times are misread; convert it with: tr '\r' '\n'",
        )
    } else if memchr::memmem::find(head, "\u{a0}".as_bytes()).is_some() {
        Some(
            r"has no-break spaces, as pasted text does, and such lines may be missed; convert it with: sed 's/\xc2\xa0/ /g'",
        )
    } else {
        None
    }
}

/// Returns a reader of up to `limit` decompressed bytes of a regular file. Returns `None` for a
/// pipe, which is left unread.
pub fn contents(path: &Path, limit: u64) -> Option<impl BufRead> {
    Some(BufReader::new(open_regular(path).and_then(decompress).ok()?.take(limit)))
}

/// Returns whether `original` starts with everything that can be read of `copy`. At most `limit`
/// bytes are compared.
pub fn is_prefix(copy: &Path, original: &Path, limit: u64) -> bool {
    let Some(mut original) = contents(original, limit) else { return false };
    // gzip lets only the owner read its output until that is complete.
    let Some(mut copy) = contents(copy, limit) else { return true };
    loop {
        // A file that is still being compressed ends in an error.
        let Ok(copy_bytes @ [_, ..]) = copy.fill_buf() else { return true };
        let Ok(original_bytes @ [_, ..]) = original.fill_buf() else { return false };
        let length = copy_bytes.len().min(original_bytes.len());
        if copy_bytes[..length] != original_bytes[..length] {
            return false;
        }
        copy.consume(length);
        original.consume(length);
    }
}
