//! Tests of the follower against real files. Faults that involve more of the agent are in
//! `tests/it/faults.rs`.

mod faults;
mod late_writes;
mod model;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use super::position::FilePosition;
use super::{Boundary, FollowEvent, Follower};
use crate::util::{codec, time};

/// A follower of `0.log` in a temporary directory, with everything that it has returned.
struct Rig {
    directory: tempfile::TempDir,
    follower: Follower,
    /// All bytes in the order in which they were returned, late writes included.
    read: Vec<u8>,
    lines: Lines,
    /// For each reported gap, the number of bytes known to be lost.
    gaps: Vec<u64>,
    /// How many seconds the follower's clock is ahead of the real one.
    waited: f64,
    /// The size of the read buffer.
    chunk: usize,
    /// Whether the last read did not fill the buffer.
    was_short: bool,
}

/// The lines of a log in the order in which they were completed, assuming that no rotation splits
/// one.
#[derive(Clone, Default)]
struct Lines {
    whole: Vec<String>,
    /// The unfinished line of the current file (`None`), and of each earlier file by its number.
    unfinished: BTreeMap<Option<u64>, String>,
}

impl Lines {
    fn add(&mut self, file: Option<u64>, bytes: &[u8]) {
        let text = self.unfinished.entry(file).or_default();
        text.push_str(&String::from_utf8_lossy(bytes));
        while let Some(end) = text.find('\n') {
            self.whole.push(text.drain(..=end).collect());
        }
    }
}

impl Rig {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().canonicalize().unwrap().join("0.log");
        let follower = Follower::new(path, FilePosition::default());
        Self {
            follower,
            directory,
            read: Vec::new(),
            lines: Lines::default(),
            gaps: Vec::new(),
            waited: 0.0,
            chunk: 7,
            was_short: false,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.follower.path.with_file_name(name)
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let file = File::options().create(true).append(true).open(self.path(name));
        file.unwrap().write_all(bytes.as_ref()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    fn truncate(&self) {
        File::create(self.path("0.log")).unwrap();
    }

    fn compress(&self, name: &str) {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&fs::read(self.path(name)).unwrap()).unwrap();
        self.append(&format!("{name}.gz"), gzip.finish().unwrap());
        self.remove(name);
    }

    /// Compresses a file and keeps its modification time, as gzip and logrotate do.
    fn compress_keeping_time(&self, name: &str) {
        let modified = self.path(name).metadata().unwrap().modified().unwrap();
        self.compress(name);
        File::open(self.path(&format!("{name}.gz"))).unwrap().set_modified(modified).unwrap();
    }

    fn stored(&self) -> Vec<u8> {
        codec::encode(self.follower.position())
    }

    fn restart_from(&mut self, stored: &[u8]) {
        self.follower = Follower::new(self.path("0.log"), codec::decode(stored).unwrap());
        self.was_short = false;
    }

    fn restart(&mut self) {
        self.restart_from(&self.stored());
    }

    /// Calls the follower once, as the agent does, and records the result.
    fn step(&mut self) -> FollowEvent {
        let mut buffer = vec![0; self.chunk];
        let next = match self.was_short && self.follower.was_at_end().unwrap() {
            true => FollowEvent::Idle,
            false => self.follower.next(&mut buffer, time::now() + self.waited).unwrap(),
        };
        self.was_short = matches!(next, FollowEvent::Bytes(length, _) if length < self.chunk);
        if let Some(left) = self.follower.take_left_file() {
            let last_line = self.lines.unfinished.remove(&None).unwrap_or_default();
            self.lines.unfinished.insert(Some(left.number), last_line);
        }
        if let FollowEvent::Bytes(length, _) | FollowEvent::Late { length, .. } = next {
            self.read.extend(buffer[..length].iter().filter(|byte| **byte != 0));
            let file = if let FollowEvent::Late { file, .. } = next { Some(file) } else { None };
            self.lines.add(file, &buffer[..length]);
        }
        if let FollowEvent::LateEnd { may_be_incomplete: true, .. } = next {
            self.gaps.push(0);
        }
        if let FollowEvent::Bytes(_, Some(Boundary::Broken { lost }))
        | FollowEvent::Gone { lost: Some(lost) } = next
        {
            self.gaps.push(lost);
        }
        next
    }

    /// Reads what can be read without waiting.
    fn read_now(&mut self) -> &str {
        self.was_short = false;
        while !matches!(self.step(), FollowEvent::Idle | FollowEvent::Waiting) {}
        str::from_utf8(&self.read).unwrap()
    }

    /// Reads everything, and advances the clock whenever the follower wants to wait.
    fn poll(&mut self) -> &str {
        self.was_short = false;
        loop {
            match self.step() {
                FollowEvent::Idle => return str::from_utf8(&self.read).unwrap(),
                FollowEvent::Waiting => self.waited += 0.25,
                _ => {}
            }
        }
    }
}
