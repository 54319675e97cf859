//! Follows one log through rotation and truncation, reading each byte once and in order.

use std::collections::VecDeque;
use std::fs::{self, File, Metadata};
use std::io::{self, Cursor, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use crate::logs;

/// A file is known again, renamed or compressed, by this much of its start.
const HEAD: usize = 1024;

pub enum Next {
    /// That many bytes are in the buffer.
    Bytes(usize),
    /// The next bytes will be another file's.
    EndOfFile,
    /// Nothing more for now.
    Idle,
}

pub struct Follower {
    path: PathBuf,
    /// Rotations to read before `current`, oldest first.
    backlog: VecDeque<Box<dyn Read + Send>>,
    current: Option<Current>,
    /// The heads of the rotations that have been read or queued.
    known: Vec<Vec<u8>>,
    has_looked_back: bool,
}

struct Current {
    file: File,
    metadata: Metadata,
    offset: u64,
    head: Vec<u8>,
    /// The writer has moved on to a new file, so this one is read to its end and left.
    replaced: bool,
}

impl Follower {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            backlog: VecDeque::new(),
            current: None,
            known: Vec::new(),
            has_looked_back: false,
        }
    }

    /// As of the last read.
    pub fn metadata(&self) -> Option<&Metadata> {
        self.current.as_ref().map(|current| &current.metadata)
    }

    pub fn holds(&self, file: &Metadata) -> bool {
        self.metadata().is_some_and(|own| is_same_file(own, file))
    }

    /// Whether all that has been `read` of the log is still in the file at its path.
    pub fn holds_all(&self, read: u64) -> bool {
        self.current.as_ref().is_some_and(|current| current.offset == read)
            && fs::metadata(&self.path).is_ok_and(|named| self.holds(&named) && named.len() >= read)
    }

    /// The bytes of the current file that are yet to be read.
    pub fn lag(&self) -> u64 {
        self.current
            .as_ref()
            .map_or(0, |current| current.metadata.len().saturating_sub(current.offset))
    }

    pub fn next(&mut self, buffer: &mut [u8]) -> io::Result<Next> {
        if self.current.is_none() && self.backlog.is_empty() {
            self.open(None)?;
        }
        if let Some(rotation) = self.backlog.front_mut() {
            let read = rotation.read(buffer);
            if let Ok(length @ 1..) = read {
                return Ok(Next::Bytes(length));
            }
            self.backlog.pop_front();
            return read.map(|_| Next::EndOfFile);
        }
        let Some(current) = &mut self.current else { return Ok(Next::Idle) };
        if current.was_truncated()? {
            let truncated = self.current.take();
            self.open(truncated)?;
            return if self.backlog.is_empty() { Ok(Next::EndOfFile) } else { self.next(buffer) };
        }
        if current.offset < current.metadata.len()
            && let length @ 1.. = current.file.read_at(buffer, current.offset)?
        {
            current.offset += length as u64;
            current.head.extend(&buffer[..length.min(HEAD - current.head.len())]);
            return Ok(Next::Bytes(length));
        }
        if current.replaced {
            self.known.extend(self.current.take().map(|current| current.head));
            self.has_looked_back = false;
            return Ok(Next::EndOfFile);
        }
        // Writes go on to a renamed file until the writer reopens, and a rename may be taken back.
        current.replaced = match fs::metadata(&self.path) {
            Ok(named) => {
                !is_same_file(&named, &current.metadata)
                    && (named.len() > 0 || current.metadata.nlink() == 0)
            }
            Err(_) => current.metadata.nlink() == 0,
        };
        if current.replaced { self.next(buffer) } else { Ok(Next::Idle) }
    }

    /// Opens the log's file, and queues the rotations before it that have not been read.
    /// `truncated` is what was read of it before it was emptied, perhaps after a copy was made.
    fn open(&mut self, truncated: Option<Current>) -> io::Result<()> {
        match fs::metadata(&self.path) {
            // Opening a pipe would wait for ever.
            Ok(metadata) if !metadata.is_file() => {
                return Err(io::Error::other("it is not a regular file"));
            }
            Ok(_) => {
                let file = File::open(&self.path)?;
                self.current = Some(Current {
                    metadata: file.metadata()?,
                    file,
                    offset: 0,
                    head: Vec::new(),
                    replaced: false,
                });
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Err(_) if self.has_looked_back => return Ok(()),
            Err(_) => {}
        }
        self.has_looked_back = true;
        let mut heads = Vec::new();
        for path in logs::rotations_of(&self.path) {
            let compressed = || File::open(format!("{}.gz", path.display()));
            let Ok(file) = File::open(&path).or_else(|_| compressed()) else { continue };
            if file.metadata().is_ok_and(|file| self.holds(&file)) {
                break; // It was rotated just now, so later rotations come after it.
            }
            let (mut rotation, mut head) = (logs::decompress(file)?, Vec::new());
            if rotation.by_ref().take(HEAD as u64).read_to_end(&mut head).is_err() {
                continue;
            }
            if !self.known.contains(&head) {
                let copied = truncated.as_ref().filter(|old| head.starts_with(&old.head));
                let mut rotation = Cursor::new(head.clone()).chain(rotation);
                io::copy(
                    &mut rotation.by_ref().take(copied.map_or(0, |old| old.offset)),
                    &mut io::sink(),
                )?;
                self.backlog.push_back(Box::new(rotation));
            }
            heads.push(head);
        }
        self.known = heads;
        Ok(())
    }
}

impl Current {
    fn was_truncated(&mut self) -> io::Result<bool> {
        let before = std::mem::replace(&mut self.metadata, self.file.metadata()?);
        if self.metadata.len() < self.offset {
            return Ok(true);
        }
        if (before.len(), before.modified().ok())
            == (self.metadata.len(), self.metadata.modified().ok())
        {
            return Ok(false);
        }
        let head = &mut [0; HEAD][..self.head.len()];
        Ok(self.file.read_exact_at(head, 0).is_err() || *head != *self.head)
    }
}

fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::path::Path;

    use super::*;

    struct Rig {
        folder: tempfile::TempDir,
        follower: Follower,
        read: Vec<u8>,
    }

    impl Rig {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            Self { follower: Follower::new(folder.path().join("0.log")), folder, read: Vec::new() }
        }

        fn path(&self, name: &str) -> PathBuf {
            self.folder.path().join(name)
        }

        fn append(&self, name: &str, text: &str) {
            File::options()
                .create(true)
                .append(true)
                .open(self.path(name))
                .unwrap()
                .write_all(text.as_bytes())
                .unwrap();
        }

        fn rename(&self, from: &str, to: &str) {
            fs::rename(self.path(from), self.path(to)).unwrap();
        }

        fn poll(&mut self) -> &str {
            let mut buffer = [0; 7];
            loop {
                match self.follower.next(&mut buffer).unwrap() {
                    Next::Bytes(length) => self.read.extend(&buffer[..length]),
                    Next::EndOfFile => {}
                    Next::Idle => return str::from_utf8(&self.read).unwrap(),
                }
            }
        }
    }

    fn compress(path: &Path) {
        let mut gzip = flate2::write::GzEncoder::new(
            File::create(format!("{}.gz", path.display())).unwrap(),
            Default::default(),
        );
        gzip.write_all(&fs::read(path).unwrap()).unwrap();
        gzip.finish().unwrap();
        fs::remove_file(path).unwrap();
    }

    #[test]
    fn writes_after_a_rename_come_before_the_new_file() {
        let mut rig = Rig::new();
        rig.append("0.log", "a\n");
        rig.poll();
        rig.rename("0.log", "0.log.1");
        rig.append("0.log", "");
        rig.poll();
        rig.append("0.log.1", "b\n");
        rig.append("0.log", "c\n");
        assert_eq!(rig.poll(), "a\nb\nc\n");
    }

    #[test]
    fn a_copy_made_before_truncation_gives_what_was_missed() {
        let mut rig = Rig::new();
        rig.append("0.log", "a\n");
        rig.poll();
        rig.append("0.log", "b\n");
        fs::copy(rig.path("0.log"), rig.path("0.log.1")).unwrap();
        fs::write(rig.path("0.log"), "longer than before\n").unwrap();
        assert_eq!(rig.poll(), "a\nb\nlonger than before\n");
    }

    #[test]
    fn a_deleted_file_is_finished_and_let_go() {
        let mut rig = Rig::new();
        rig.append("0.log", "a\n");
        rig.poll();
        rig.append("0.log", "b\n");
        fs::remove_file(rig.path("0.log")).unwrap();
        assert_eq!(rig.poll(), "a\nb\n");
        assert!(rig.follower.metadata().is_none());
    }

    #[test]
    fn however_the_kubelet_rotates_between_polls_each_line_comes_once_and_in_order() {
        for seed in 0..100 {
            let (mut rig, mut rng) = (Rig::new(), fastrand::Rng::with_seed(seed));
            let (mut written, mut newest) = (String::new(), None);
            for turn in 0..40 {
                let line = format!("line {turn}\n");
                rig.append("0.log", &line);
                written += &line;
                if rng.u8(..4) == 0 {
                    let name = format!("0.log.20260301-1000{turn:02}");
                    if let Some(older) = newest.replace(rig.path(&name)) {
                        compress(&older);
                    }
                    rig.rename("0.log", &name);
                }
                if rng.u8(..5) == 0 {
                    rig.poll();
                }
            }
            rig.append("0.log", "end\n");
            assert_eq!(rig.poll(), written + "end\n", "seed {seed}");
        }
    }
}
