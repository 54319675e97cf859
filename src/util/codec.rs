//! How everything stored is written: MessagePack with its field names, so that a field that one
//! version adds is ignored by the ones before it, inside gzip, whose checksum shows any damage.

use std::fmt;
use std::io::Read;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use flate2::bufread::GzDecoder;
use flate2::{Compress, Compression, FlushCompress, Status};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::sync::lock;

/// Bytes are not those that were written.
#[derive(Debug)]
pub struct Damage(pub String);

impl fmt::Display for Damage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Damage {}

/// Once decompressed.
const LARGEST: u64 = 64 << 20;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    pack(&encode_plain(value), Compression::new(2))
}

/// For what is mostly compressed already.
pub fn encode_as_it_is(value: &impl Serialize) -> Vec<u8> {
    pack(&encode_plain(value), Compression::none())
}

pub fn encode_plain(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).expect("MessagePack can hold any of our types")
}

fn pack(plain: &[u8], level: Compression) -> Vec<u8> {
    // One for good: it is large and aligned, and glibc seldom finds a freed one's place for the next.
    static COMPRESSOR: Mutex<Option<Compress>> = Mutex::new(None);
    let mut kept = lock(&COMPRESSOR);
    let compressor = kept.get_or_insert_with(|| Compress::new_gzip(level, 15));
    compressor.reset();
    compressor.set_level(level).expect("it has nothing pending");
    let (mut packed, mut status) = (Vec::new(), Status::Ok);
    while status != Status::StreamEnd {
        packed.reserve(plain.len() / 4 + 256);
        let rest = &plain[compressor.total_in() as usize..];
        status = (compressor.compress_vec(rest, &mut packed, FlushCompress::Finish))
            .expect("it works in memory");
    }
    packed.shrink_to_fit();
    packed
}

pub fn decode<T: DeserializeOwned>(packed: &[u8]) -> Result<T> {
    decode_within(packed, LARGEST)
}

pub fn decode_within<T: DeserializeOwned>(packed: &[u8], largest: u64) -> Result<T> {
    let mut plain = Vec::new();
    let inflated = GzDecoder::new(packed).take(largest + 1).read_to_end(&mut plain);
    inflated.map_err(|error| Damage(error.to_string()))?;
    ensure!(plain.len() as u64 <= largest, "it is over {} MiB", largest >> 20);
    decode_plain(&plain)
}

pub fn decode_plain<T: DeserializeOwned>(plain: &[u8]) -> Result<T> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(plain);
    decoder.set_max_depth(32);
    Ok(T::deserialize(&mut decoder)?)
}

#[cfg(test)]
mod tests {
    use serde_bytes::ByteBuf;

    use super::*;

    #[test]
    fn each_value_comes_back_whatever_was_encoded_before_it_and_damage_shows() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..60 {
            let (bits, most) = (rng.u32(1..19), rng.u8(..));
            let length = rng.usize(..1 << bits);
            let value = ByteBuf::from(Vec::from_iter((0..length).map(|_| rng.u8(..=most))));
            let mut packed = if rng.bool() { encode(&value) } else { encode_as_it_is(&value) };
            assert_eq!(decode::<ByteBuf>(&packed).unwrap(), value);
            *packed.last_mut().unwrap() ^= 1;
            assert!(decode::<ByteBuf>(&packed).unwrap_err().is::<Damage>());
        }
    }
}
