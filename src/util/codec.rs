//! Encodes everything that goodput stores or shares, as MessagePack inside gzip.
//!
//! The MessagePack includes field names, so an older version can ignore a field that a newer one
//! adds. The gzip checksum detects corruption.

use std::fmt;
use std::io::Read;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use flate2::bufread::GzDecoder;
use flate2::{Compress, Compression, FlushCompress, Status};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::sync::lock;

/// The error for stored bytes that differ from those that were written. Callers tell it from other
/// errors with `error.is::<Damage>()`.
#[derive(Debug)]
pub struct Damage(pub String);

impl fmt::Display for Damage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Damage {}

/// The default limit on decompressed size, so that a small input cannot exhaust memory.
const MAX_DECOMPRESSED_BYTES: u64 = 64 << 20;
/// Bounds the recursion in decoding, so that deeply nested input cannot overflow the stack.
const MAX_NESTING: usize = 32;
/// A low level, which trades size for CPU time.
const COMPRESSION_LEVEL: u32 = 2;
/// The base-2 logarithm of the window size. This is the largest that gzip allows.
const WINDOW_BITS: u8 = 15;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    gzip(&encode_plain(value), Compression::new(COMPRESSION_LEVEL))
}

/// Like `encode`, but without compression, for a value that is mostly compressed already. The
/// result is still gzip, with its checksum.
pub fn encode_uncompressed(value: &impl Serialize) -> Vec<u8> {
    gzip(&encode_plain(value), Compression::none())
}

/// Returns the MessagePack alone, without gzip.
pub fn encode_plain(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).expect("MessagePack can hold any of our types")
}

fn gzip(plain: &[u8], level: Compression) -> Vec<u8> {
    // One compressor is reused for the life of the process. Its state is a large, aligned
    // allocation, and glibc seldom reuses a freed one, so creating one per call grows the heap.
    static COMPRESSOR: Mutex<Option<Compress>> = Mutex::new(None);
    let mut shared = lock(&COMPRESSOR);
    let compressor = shared.get_or_insert_with(|| Compress::new_gzip(level, WINDOW_BITS));
    compressor.reset();
    compressor.set_level(level).expect("a reset compressor has no pending output");
    let (mut compressed, mut status) = (Vec::new(), Status::Ok);
    while status != Status::StreamEnd {
        compressed.reserve(plain.len() / 4 + 256);
        let rest = &plain[compressor.total_in() as usize..];
        status = (compressor.compress_vec(rest, &mut compressed, FlushCompress::Finish))
            .expect("compressing into memory cannot fail");
    }
    compressed.shrink_to_fit();
    compressed
}

pub fn decode<T: DeserializeOwned>(compressed: &[u8]) -> Result<T> {
    decode_within(compressed, MAX_DECOMPRESSED_BYTES)
}

/// Decodes a value that is at most `max_bytes` long once decompressed. Fails with `Damage` if the
/// gzip stream or its checksum is wrong.
pub fn decode_within<T: DeserializeOwned>(compressed: &[u8], max_bytes: u64) -> Result<T> {
    let mut plain = Vec::new();
    let inflated = GzDecoder::new(compressed).take(max_bytes + 1).read_to_end(&mut plain);
    inflated.map_err(|error| Damage(error.to_string()))?;
    ensure!(
        plain.len() as u64 <= max_bytes,
        "the data is over the limit of {} MiB when decompressed",
        max_bytes >> 20
    );
    decode_plain(&plain)
}

/// Decodes the output of `encode_plain`.
pub fn decode_plain<T: DeserializeOwned>(plain: &[u8]) -> Result<T> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(plain);
    decoder.set_max_depth(MAX_NESTING);
    Ok(T::deserialize(&mut decoder)?)
}

#[cfg(test)]
mod tests {
    use serde_bytes::ByteBuf;

    use super::*;

    #[test]
    fn values_round_trip_through_the_shared_compressor_and_corruption_is_detected() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..60 {
            let (bits, max_byte) = (rng.u32(1..19), rng.u8(..));
            let length = rng.usize(..1 << bits);
            let value = ByteBuf::from(Vec::from_iter((0..length).map(|_| rng.u8(..=max_byte))));
            let mut compressed =
                if rng.bool() { encode(&value) } else { encode_uncompressed(&value) };
            assert_eq!(decode::<ByteBuf>(&compressed).unwrap(), value);
            *compressed.last_mut().unwrap() ^= 1;
            assert!(decode::<ByteBuf>(&compressed).unwrap_err().is::<Damage>());
        }
    }
}
