//! Output that waits to be accounted for, in a queue that never makes its writer wait.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::mem;
use std::sync::{Condvar, Mutex, PoisonError};

use crate::parse::frame::Stream;
use crate::util::sync::lock;
use crate::util::time::Time;

const CAPACITY: usize = 32 << 20;
pub const MAX_CHUNK: usize = 64 << 10;

/// What one read of the command's output gave.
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
    fn weight(&self) -> usize {
        size_of::<Self>() + self.bytes.len()
    }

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
        let mut bytes = vec![0; usize::from_ne_bytes(field(from)?).min(MAX_CHUNK)];
        from.read_exact(&mut bytes)?;
        Ok(Self { stream, read_at, skipped, write_error, bytes })
    }
}

/// When full it drops the oldest, since a log's end tells the most.
#[derive(Default)]
pub struct Backlog {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    chunks: VecDeque<Chunk>,
    weight: usize,
    /// For each stream, bytes dropped since its last chunk was taken.
    skipped: [u64; 2],
    closed: bool,
}

impl Queue {
    fn trim(&mut self, weight: usize) {
        while self.weight > weight
            && let Some(chunk) = self.chunks.pop_front()
        {
            self.weight -= chunk.weight();
            self.skipped[chunk.stream as usize] += chunk.skipped + chunk.bytes.len() as u64;
        }
    }
}

impl Backlog {
    pub fn push(&self, chunk: Chunk) {
        let mut queue = lock(&self.queue);
        if !queue.closed {
            queue.weight += chunk.weight();
            queue.chunks.push_back(chunk);
            queue.trim(CAPACITY);
            self.changed.notify_one();
        }
    }

    /// Waits for a chunk. `None` once it is closed and empty.
    pub fn pop(&self) -> Option<Chunk> {
        let mut queue = self
            .changed
            .wait_while(lock(&self.queue), |queue| queue.chunks.is_empty() && !queue.closed)
            .unwrap_or_else(PoisonError::into_inner);
        let mut chunk = queue.chunks.pop_front()?;
        queue.weight -= chunk.weight();
        chunk.skipped += mem::take(&mut queue.skipped[chunk.stream as usize]);
        Some(chunk)
    }

    /// Dropped bytes that no chunk has told of.
    pub fn skipped(&self) -> u64 {
        lock(&self.queue).skipped.iter().sum()
    }

    pub fn keep_only_the_end(&self) {
        lock(&self.queue).trim(2 * MAX_CHUNK);
    }

    pub fn close(&self) {
        lock(&self.queue).closed = true;
        self.changed.notify_one();
    }
}
