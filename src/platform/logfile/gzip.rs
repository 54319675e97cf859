//! Decompresses gzip, and gives up on a decompression bomb.

use std::io::{self, Read};

use flate2::read::MultiGzDecoder;

/// How far any file may expand, however small it is.
const BASE_ALLOWANCE_BYTES: u64 = 2 << 30;
/// How many times a file may expand beyond `BASE_ALLOWANCE_BYTES`. Real logs expand 5 to 50 times,
/// and bombs up to 1,000 times.
const MAX_EXPANSION_RATIO: u64 = 200;
/// Parsing a line takes as long as scanning this many bytes, so each line counts this much extra.
const LINE_COST_BYTES: u64 = 64;

/// A gzip reader that fails once the output is out of proportion to the input.
pub struct BoundedGzipReader<R> {
    /// The `Take` never limits the input; it only counts the bytes that were read.
    decoder: MultiGzDecoder<io::Take<R>>,
    /// The bytes of output so far, plus `LINE_COST_BYTES` for each line.
    output_cost: u64,
}

impl<R: Read> BoundedGzipReader<R> {
    pub fn new(input: R) -> Self {
        Self { decoder: MultiGzDecoder::new(input.take(u64::MAX)), output_cost: 0 }
    }
}

impl<R: Read> Read for BoundedGzipReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let input_bytes = u64::MAX - self.decoder.get_ref().limit();
        if self.output_cost > BASE_ALLOWANCE_BYTES + MAX_EXPANSION_RATIO * input_bytes {
            let cause = format!(
                "it expands over {MAX_EXPANSION_RATIO} times, far more than a real log does"
            );
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        let length = self.decoder.read(buffer)?;
        let text = &buffer[..length];
        let lines = bytecount::count(text, b'\n') + bytecount::count(text, b'\r');
        self.output_cost += length as u64 + LINE_COST_BYTES * lines as u64;
        Ok(length)
    }
}
