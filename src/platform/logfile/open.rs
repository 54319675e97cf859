//! Opening a log: whether it is safe to, whether it is compressed, and whether it is text at all.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, openat, statat};

use super::gzip::Inflated;
use crate::parse::frame::{Scratch, after_nuls, pod_prefix};

/// The size of a read: small enough to stay in the processor's cache while it is searched.
const CHUNK: usize = 128 * 1024;

/// Starts on a page. At the offset that `malloc` gives, the kernel copies into it four times as
/// slowly on AMD processors.
#[repr(align(4096))]
pub struct Buffer(pub [u8; CHUNK]);

/// What all logs of a thread share.
pub struct ReadBuffers {
    pub buffer: Box<Buffer>,
    pub scratch: Scratch,
}

impl Default for ReadBuffers {
    fn default() -> Self {
        Self { buffer: Box::new(Buffer([0; CHUNK])), scratch: Scratch::default() }
    }
}

/// Follows no link in any part of the absolute path, and opens nothing that could hang or act on being
/// opened. Whoever writes the log can swap any of it after it has been found.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let refused = || io::Error::new(io::ErrorKind::InvalidInput, "it is no regular file");
    let flags = OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let into_folder = flags | OFlags::PATH | OFlags::DIRECTORY;
    let mut folder = openat(CWD, "/", into_folder, Mode::empty())?;
    for part in path.parent().ok_or_else(refused)?.iter().skip(1) {
        folder = openat(&folder, part, into_folder, Mode::empty())?;
    }
    let name = path.file_name().ok_or_else(refused)?;
    let kind = FileType::from_raw_mode(statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode);
    if kind != FileType::RegularFile {
        return Err(refused());
    }
    let reading = flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    let open = |more: OFlags| openat(&folder, name, reading | more, Mode::empty());
    // Otherwise each read after a write changes the inode. Only its owner, or root, may ask for that.
    let file = File::from(open(OFlags::NOATIME).or_else(|_| open(OFlags::empty()))?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(refused()) }
}

pub fn is_gzip(head: &[u8]) -> bool {
    head.starts_with(&[0x1f, 0x8b])
}

/// Goes by the bytes and not the name, so that a pipe works too.
pub fn decompress<'a>(mut input: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
    let mut magic = Vec::new();
    input.by_ref().take(2).read_to_end(&mut magic)?;
    let is_gzip = is_gzip(&magic);
    let whole = Cursor::new(magic).chain(input);
    Ok(if is_gzip { Box::new(Inflated::new(whole)) } else { Box::new(whole) })
}

/// Judges a file by its first bytes.
pub fn is_text(head: &[u8]) -> bool {
    // UTF-16 is full of NULs, which would count against it below.
    if Encoding::for_bom(head).is_some_and(|(encoding, _)| encoding != UTF_8) {
        return true;
    }
    let text = after_nuls(head);
    let text = &text[..text.len().min(8192)];
    let is_foreign = |byte: &&u8| **byte < 0x20 && !matches!(byte, 0x07..=0x0d | 0x1b);
    // A job may well dump bytes after its first lines.
    let opening = text.utf8_chunks().next().map_or("", |chunk| chunk.valid()).as_bytes();
    let opening = opening.split(|byte| is_foreign(&byte)).next().unwrap_or_default();
    memchr::memrchr(b'\n', opening) >= Some(32)
        || text.iter().filter(is_foreign).count() * 20 <= text.len()
}

/// What an editor or a chat may have done to a log, going by its first bytes.
pub fn flaw(head: &[u8]) -> Option<&'static str> {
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

/// Up to `limit` bytes of a regular file, decompressed. Pipes give `None`, and stay unread.
pub fn contents(path: &Path, limit: u64) -> Option<impl BufRead> {
    Some(BufReader::new(open_regular(path).and_then(decompress).ok()?.take(limit)))
}

/// Whether `original` starts with all that can be read of `copy`, judged by at most `limit` bytes.
pub fn is_prefix(copy: &Path, original: &Path, limit: u64) -> bool {
    let Some(mut original) = contents(original, limit) else { return false };
    // gzip lets only the owner read its output until that is complete.
    let Some(mut copy) = contents(copy, limit) else { return true };
    loop {
        // A file that is still being compressed ends in an error.
        let Ok(ours @ [_, ..]) = copy.fill_buf() else { return true };
        let Ok(theirs @ [_, ..]) = original.fill_buf() else { return false };
        let length = ours.len().min(theirs.len());
        if ours[..length] != theirs[..length] {
            return false;
        }
        copy.consume(length);
        original.consume(length);
    }
}
