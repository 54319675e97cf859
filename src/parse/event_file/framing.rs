//! Cuts an event file into records, and skips what is damaged.
//!
//! A record is its length (u64), the checksum of that length (u32), its data, and the checksum of
//! the data (u32). All numbers are little-endian.

use serde::{Deserialize, Serialize};

const HEADER_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
/// A longer record holds an image, a graph or audio. It is checked as it passes, and never kept.
/// Thousands of scalars fit in one record of this size.
const MAX_DECODED_BYTES: usize = 256 << 10;
/// A longer record is taken for damage, because skipping it could lose all the rest of the file.
const MAX_RECORD_BYTES: u64 = 256 << 20;
/// The first byte of an `Event` that has a time, which every writer sets. Data sets have the same
/// framing, and start with another byte.
const WALL_TIME_KEY: u8 = 0x09;
const STEP_KEY: u8 = 0x10;
/// Enough for an event's time, its step, and the key and the length of its next field.
const DATA_START_BYTES: usize = 32;

/// Whether a file that starts with `head` begins with an event, whatever its name is.
pub fn starts_with_event(head: &[u8]) -> bool {
    head.get(HEADER_BYTES) == Some(&WALL_TIME_KEY) && record_length(head).is_some()
}

/// What the framer found next in the file.
pub enum Frame<'a> {
    /// The data of a record whose checksums are right.
    Record(&'a [u8]),
    /// This many bytes are part of no valid record. One stretch may come in several pieces.
    Damage(u64),
}

/// Finds the same records wherever the reads are cut, and examines no byte more than twice.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Framer {
    /// The start of a record whose end has not been written yet.
    #[serde(with = "serde_bytes")]
    unfinished: Vec<u8>,
    /// How many bytes at the start of `unfinished` lie inside a record that failed its check.
    suspect_bytes: usize,
    large_record: Option<LargeRecord>,
}

/// A record that is too large to decode, and has not passed completely.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
struct LargeRecord {
    length: u64,
    bytes_left: u64,
    /// The CRC of the data that has passed.
    crc: u32,
}

impl Framer {
    /// Reads the next bytes of the file, and passes each frame that they complete to `take`.
    pub fn push(&mut self, bytes: &[u8], mut take: impl FnMut(Frame<'_>)) {
        if self.unfinished.is_empty() {
            let used = self.cut(bytes, &mut take);
            self.unfinished = bytes[used..].to_vec();
        } else {
            let mut joined = std::mem::take(&mut self.unfinished);
            joined.extend_from_slice(bytes);
            let used = self.cut(&joined, &mut take);
            self.unfinished = if used == 0 { joined } else { joined[used..].to_vec() };
        }
    }

    /// Passes on all complete frames at the start of `bytes`, and returns their length.
    fn cut(&mut self, bytes: &[u8], take: &mut impl FnMut(Frame<'_>)) -> usize {
        let mut used = 0;
        while let Some(length) = self.cut_one(&bytes[used..], take) {
            used += length;
            self.suspect_bytes = self.suspect_bytes.saturating_sub(length);
        }
        used
    }

    /// Returns how many of `bytes` it has dealt with, or `None` if it needs more.
    fn cut_one(&mut self, bytes: &[u8], take: &mut impl FnMut(Frame<'_>)) -> Option<usize> {
        if self.large_record.is_some() {
            return self.pass_large_record(bytes, take);
        }
        let mut damage = |length: usize| {
            take(Frame::Damage(length as u64));
            Some(length)
        };
        let candidates = bytes.len().checked_sub(HEADER_BYTES).filter(|count| *count > 0)?;
        let Some(length) = record_length(bytes) else {
            let next = (1..candidates).find(|start| record_length(&bytes[*start..]).is_some());
            return damage(next.unwrap_or(candidates));
        };
        if length > MAX_DECODED_BYTES {
            if !fits_length(bytes.get(HEADER_BYTES..HEADER_BYTES + DATA_START_BYTES)?, length) {
                return damage(HEADER_BYTES);
            }
            let length = length as u64;
            self.large_record = Some(LargeRecord { length, bytes_left: length, crc: 0 });
            return Some(HEADER_BYTES);
        }
        let record = bytes.get(..HEADER_BYTES + length + CHECKSUM_BYTES)?;
        let (data, checksum) = record[HEADER_BYTES..].split_at(length);
        if checksum == mask(crc32c::crc32c(data)) {
            take(Frame::Record(data));
            Some(record.len())
        } else if self.suspect_bytes == 0 {
            // The record may have been cut short, with whole records appended to it.
            self.suspect_bytes = record.len();
            damage(HEADER_BYTES)
        } else {
            // Searching this one too would take quadratic time on a file of nothing but headers.
            damage(record.len())
        }
    }

    fn pass_large_record(
        &mut self,
        bytes: &[u8],
        take: &mut impl FnMut(Frame<'_>),
    ) -> Option<usize> {
        let record = self.large_record.as_mut().filter(|_| !bytes.is_empty())?;
        if record.bytes_left > 0 {
            let passed = record.bytes_left.min(bytes.len() as u64);
            record.crc = crc32c::crc32c_append(record.crc, &bytes[..passed as usize]);
            record.bytes_left -= passed;
            return Some(passed as usize);
        }
        if *bytes.first_chunk()? != mask(record.crc) {
            take(Frame::Damage(record.length));
        }
        self.large_record = None;
        Some(CHECKSUM_BYTES)
    }
}

/// Whether the start of a record's data fits its `length`: a time, perhaps a step, and then a field
/// that fills most of the record. What a large record covers is never searched for other records.
fn fits_length(data_start: &[u8], length: usize) -> bool {
    let payload_length = || {
        let mut rest = data_start.strip_prefix(&[WALL_TIME_KEY])?.get(size_of::<f64>()..)?;
        if let Some(step) = rest.strip_prefix(&[STEP_KEY]) {
            rest = step;
            prost::encoding::decode_varint(&mut rest).ok()?;
        }
        prost::decode_length_delimiter(rest.get(1..)?).ok()
    };
    payload_length().is_some_and(|payload| (length / 2..length).contains(&payload))
}

/// Returns the length in the header that `bytes` start with, if it is plausible and has the right
/// checksum.
fn record_length(bytes: &[u8]) -> Option<usize> {
    let (length_bytes, rest) = bytes.split_first_chunk()?;
    let length = u64::from_le_bytes(*length_bytes);
    let is_valid = (1..=MAX_RECORD_BYTES).contains(&length)
        && *rest.first_chunk()? == mask(crc32c::crc32c(length_bytes));
    is_valid.then_some(length as usize)
}

/// Turns a CRC-32C into the checksum that TensorFlow writes.
fn mask(crc: u32) -> [u8; CHECKSUM_BYTES] {
    crc.rotate_right(15).wrapping_add(0xA282_EAD8).to_le_bytes()
}

/// Gives each record in `bytes` the right checksums, as far as the records' lengths fit.
#[cfg(any(test, fuzzing))]
pub fn repair_checksums(mut bytes: &mut [u8]) {
    while let Some(length_bytes) = bytes.first_chunk::<8>().copied() {
        let length = usize::from(u16::from_le_bytes([length_bytes[0], length_bytes[1]]));
        let Some((record, rest)) =
            bytes.split_at_mut_checked(HEADER_BYTES + length + CHECKSUM_BYTES)
        else {
            return;
        };
        let (header, data) = record.split_at_mut(HEADER_BYTES);
        let (data, checksum) = data.split_at_mut(length);
        header[length_bytes.len()..].copy_from_slice(&mask(crc32c::crc32c(&length_bytes)));
        checksum.copy_from_slice(&mask(crc32c::crc32c(data)));
        bytes = rest;
    }
}
