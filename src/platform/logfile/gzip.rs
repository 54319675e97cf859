//! Decompression that gives up on a bomb.

use std::io::{self, Read};

use flate2::read::MultiGzDecoder;

/// What any file may expand to. Real logs expand 5 to 50 times, and the best bombs 1,000 times.
const ALLOWANCE: u64 = 2 << 30;
const RATIO: u64 = 200;
/// A line costs as much time as this many bytes.
const LINE: u64 = 64;

pub struct Inflated<R> {
    decoder: MultiGzDecoder<io::Take<R>>,
    spent: u64,
}

impl<R: Read> Inflated<R> {
    pub fn new(input: R) -> Self {
        Self { decoder: MultiGzDecoder::new(input.take(u64::MAX)), spent: 0 }
    }
}

impl<R: Read> Read for Inflated<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let taken = u64::MAX - self.decoder.get_ref().limit();
        if self.spent > ALLOWANCE + RATIO * taken {
            let cause = format!("it expands over {RATIO} times, as no log does");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        let length = self.decoder.read(buffer)?;
        let text = &buffer[..length];
        let lines = [b'\n', b'\r'].map(|end| bytecount::count(text, end));
        self.spent += length as u64 + LINE * (lines[0] + lines[1]) as u64;
        Ok(length)
    }
}
