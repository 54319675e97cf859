//! A bounded queue of the command's output that never blocks its writer.
//!
//! One backlog in each relay holds the copies that goodput has not received yet. Another in goodput
//! holds those that the accountant has not parsed yet.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::mem;
use std::sync::{Condvar, Mutex, PoisonError};

use crate::parse::frame::Stream;
use crate::util::sync::lock;
use crate::util::time::Time;

/// The most memory that one backlog uses. More would let the parser fall further behind before
/// output is skipped.
const MAX_QUEUED_BYTES: usize = 32 << 20;
/// The most that a relay reads at once, which is a pipe's default capacity.
pub const MAX_CHUNK_BYTES: usize = 64 << 10;

/// The result of one read of the command's output.
#[derive(Debug, Default, PartialEq)]
pub struct Chunk {
    pub stream: Stream,
    pub read_at: Time,
    /// Bytes of this stream that were dropped just before these.
    pub skipped: u64,
    /// The `errno` of the stream's first failed write so far, else 0. Every later chunk repeats it,
    /// because a full backlog drops the oldest chunks.
    pub write_error: i32,
    pub bytes: Vec<u8>,
}

impl Chunk {
    fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.bytes.len()
    }

    /// Writes the chunk for `receive`. Both ends are the same binary, so native byte order is safe.
    pub fn send(&self, to: &mut impl Write) -> io::Result<()> {
        let fields: [&[u8]; 5] = [
            &self.read_at.to_ne_bytes(),
            &self.skipped.to_ne_bytes(),
            &self.write_error.to_ne_bytes(),
            &self.bytes.len().to_ne_bytes(),
            &self.bytes,
        ];
        to.write_all(&fields.concat())
    }

    pub fn receive(from: &mut impl Read, stream: Stream) -> io::Result<Self> {
        fn field<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
            let mut bytes = [0; N];
            from.read_exact(&mut bytes).map(|()| bytes)
        }
        let read_at = Time::from_ne_bytes(field(from)?);
        let skipped = u64::from_ne_bytes(field(from)?);
        let write_error = i32::from_ne_bytes(field(from)?);
        let mut bytes = vec![0; usize::from_ne_bytes(field(from)?).min(MAX_CHUNK_BYTES)];
        from.read_exact(&mut bytes)?;
        Ok(Self { stream, read_at, skipped, write_error, bytes })
    }
}

/// A queue of chunks between threads. When it is full, the oldest chunks are dropped and counted,
/// since the end of a log matters most for the report.
#[derive(Default)]
pub struct Backlog {
    queue: Mutex<PendingChunks>,
    changed: Condvar,
}

#[derive(Default)]
struct PendingChunks {
    chunks: VecDeque<Chunk>,
    memory_bytes: usize,
    /// The bytes dropped since each stream's last chunk was popped, indexed by `Stream`.
    skipped: [u64; 2],
    is_closed: bool,
}

impl PendingChunks {
    /// Drops the oldest chunks until the rest fit in `max_bytes`.
    fn trim(&mut self, max_bytes: usize) {
        while self.memory_bytes > max_bytes
            && let Some(chunk) = self.chunks.pop_front()
        {
            self.memory_bytes -= chunk.memory_bytes();
            self.skipped[chunk.stream as usize] += chunk.skipped + chunk.bytes.len() as u64;
        }
    }
}

impl Backlog {
    pub fn push(&self, chunk: Chunk) {
        let mut queue = lock(&self.queue);
        if !queue.is_closed {
            queue.memory_bytes += chunk.memory_bytes();
            queue.chunks.push_back(chunk);
            queue.trim(MAX_QUEUED_BYTES);
            self.changed.notify_one();
        }
    }

    /// Waits for the next chunk. Returns `None` once the backlog is closed and empty.
    pub fn pop(&self) -> Option<Chunk> {
        let mut queue = self
            .changed
            .wait_while(lock(&self.queue), |queue| queue.chunks.is_empty() && !queue.is_closed)
            .unwrap_or_else(PoisonError::into_inner);
        let mut chunk = queue.chunks.pop_front()?;
        queue.memory_bytes -= chunk.memory_bytes();
        chunk.skipped += mem::take(&mut queue.skipped[chunk.stream as usize]);
        Some(chunk)
    }

    /// Returns the number of dropped bytes that no popped chunk has reported in its `skipped`.
    pub fn skipped(&self) -> u64 {
        lock(&self.queue).skipped.iter().sum()
    }

    pub fn keep_only_the_end(&self) {
        lock(&self.queue).trim(2 * MAX_CHUNK_BYTES);
    }

    /// Ignores all later pushes. The queued chunks can still be popped.
    pub fn close(&self) {
        lock(&self.queue).is_closed = true;
        self.changed.notify_one();
    }
}
