//! Opening a log: whether it is compressed, and whether it is text at all.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

/// The size of a read: small enough to stay in the processor's cache while it is searched.
const CHUNK: usize = 128 * 1024;

/// Starts on a page. At the offset that `malloc` gives, the kernel copies into it four times as
/// slowly on AMD processors.
#[repr(align(4096))]
pub struct Buffer(pub [u8; CHUNK]);

impl Buffer {
    pub fn boxed() -> Box<Self> {
        Box::new(Self([0; CHUNK]))
    }
}

/// Goes by the bytes and not the name, so that a pipe works too.
pub fn decompress<'a>(mut input: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
    let mut magic = Vec::new();
    input.by_ref().take(2).read_to_end(&mut magic)?;
    let is_gzip = magic == [0x1f, 0x8b];
    let whole = Cursor::new(magic).chain(input);
    Ok(if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) })
}

/// Judges a file by its first bytes.
pub fn is_text(head: &[u8]) -> bool {
    // UTF-16.
    if matches!(head, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return true;
    }
    // Truncating a file under its writer leaves NULs at its start.
    let text = &head[head.iter().take_while(|&&byte| byte == 0).count()..];
    let text = &text[..text.len().min(8192)];
    let is_foreign = |byte: &&u8| **byte < 0x20 && !matches!(byte, 0x07..=0x0d | 0x1b);
    text.iter().filter(is_foreign).count() * 20 <= text.len()
}

/// What an editor or a chat may have done to a log, going by its first bytes.
pub fn flaw(head: &[u8]) -> Option<&'static str> {
    let stamped =
        head.split(|&byte| byte == b'\r').filter(|line| crate::time::parse(line).is_some());
    if !head.contains(&b'\n') && stamped.count() > 2 {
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
