//! Looks for event files below some directories, at a bounded cost.
//!
//! A job's working directory may hold a data set of millions of files, or be `/`. So the walk lists
//! only a few hundred directories, and takes the most promising ones first.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, Dir, FileType, statat};

use super::FileSystemView;
use crate::model::event_file::EventFileName;
use crate::util::time::Time;

/// The most directories that one walk lists. Each costs a file server a few requests.
const MAX_DIRECTORIES: usize = 256;
/// The most entries that one walk reads, which bounds its time to some tens of milliseconds.
const MAX_ENTRIES: usize = 16_384;
/// Leaves entries for other directories, and is enough for `lightning_logs` with years of runs.
const MAX_ENTRIES_PER_DIRECTORY: usize = 6000;
/// A directory that begins with this many other files, and nothing else, holds a data set.
const MAX_UNRELATED_FILES: usize = 1000;
/// Bounds a walk on a slow file server.
const MAX_DURATION: Duration = Duration::from_secs(5);

/// Directories that hold installed code, wherever they are.
const CODE_DIRECTORIES: [&str; 5] =
    ["__pycache__", "dist-packages", "node_modules", "site-packages", "venv"];
/// Directories in `/` that hold no job's output.
const SYSTEM_DIRECTORIES: [&str; 11] =
    ["bin", "boot", "dev", "etc", "lib", "lib64", "proc", "run", "sbin", "sys", "usr"];
/// Parts of the names of directories that often lead to event files.
const OUTPUT_WORDS: [&str; 9] =
    ["board", "exp", "log", "out", "result", "run", "summar", "tb", "version"];

/// Where a walk looks.
pub struct Walk<'a> {
    pub directories: &'a [PathBuf],
    /// How many levels it descends.
    pub max_depth: usize,
    /// Directories that have changed since this time are listed first.
    pub since: Time,
}

/// A directory that is yet to be listed. The greatest is the most promising, so the order of the
/// fields matters.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Unlisted {
    has_changed: bool,
    has_output_name: bool,
    depth: Reverse<usize>,
    modified_secs: i64,
    path: PathBuf,
}

/// Returns the paths of the regular files that are named like event files. The walk follows no
/// link, and sees only what the owner of `view` may list.
pub fn find_event_files(view: &FileSystemView, walk: &Walk<'_>) -> io::Result<Vec<PathBuf>> {
    let start = |path: &PathBuf| Unlisted {
        has_changed: true,
        has_output_name: true,
        depth: Reverse(0),
        modified_secs: 0,
        path: path.clone(),
    };
    let mut walker = Walker {
        view,
        walk,
        unlisted: walk.directories.iter().map(start).collect(),
        entries_left: MAX_ENTRIES,
        deadline: Instant::now() + MAX_DURATION,
        found: Vec::new(),
    };
    view.run_as_owner(|| {
        let mut listed = BTreeSet::new();
        while listed.len() < MAX_DIRECTORIES
            && !walker.is_spent()
            && let Some(directory) = walker.unlisted.pop()
        {
            if listed.insert(directory.path.clone()) {
                _ = walker.list(&directory);
            }
        }
    })?;
    Ok(walker.found)
}

struct Walker<'a> {
    view: &'a FileSystemView,
    walk: &'a Walk<'a>,
    unlisted: BinaryHeap<Unlisted>,
    entries_left: usize,
    deadline: Instant,
    found: Vec<PathBuf>,
}

impl Walker<'_> {
    fn is_spent(&self) -> bool {
        self.entries_left == 0 || Instant::now() > self.deadline
    }

    fn list(&mut self, directory: &Unlisted) -> io::Result<()> {
        let handle = self.view.open_directory(&directory.path)?;
        let Reverse(depth) = directory.depth;
        let mut has_related_entry = false;
        for (index, entry) in Dir::read_from(&handle)?.take(MAX_ENTRIES_PER_DIRECTORY).enumerate() {
            if self.is_spent() || (index == MAX_UNRELATED_FILES && !has_related_entry) {
                break;
            }
            self.entries_left -= 1;
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let is_event_name = EventFileName::parse(Path::new(name)).is_some();
            let may_descend = matches!(entry.file_type(), FileType::Directory | FileType::Unknown)
                && depth < self.walk.max_depth;
            if !(is_event_name || may_descend) || is_skipped(&directory.path, name) {
                continue;
            }
            let path = directory.path.join(name);
            if entry.file_type() == FileType::RegularFile {
                has_related_entry = true;
                self.found.push(path);
                continue;
            }
            let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
            let Ok(stat) = statat(&handle, name, flags) else { continue };
            match FileType::from_raw_mode(stat.st_mode) {
                FileType::RegularFile if is_event_name => self.found.push(path),
                FileType::Directory if may_descend => self.unlisted.push(Unlisted {
                    has_changed: stat.st_mtime as Time >= self.walk.since.floor(),
                    has_output_name: has_output_name(name),
                    depth: Reverse(depth + 1),
                    modified_secs: stat.st_mtime,
                    path,
                }),
                _ => continue,
            }
            has_related_entry = true;
        }
        Ok(())
    }
}

fn is_skipped(directory: &Path, name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".")
        || CODE_DIRECTORIES.iter().any(|skipped| name == *skipped)
        || (directory == Path::new("/") && SYSTEM_DIRECTORIES.iter().any(|system| name == *system))
}

fn has_output_name(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_lowercase();
    OUTPUT_WORDS.iter().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::unix::fs::symlink;
    use std::time::SystemTime;

    use super::*;
    use crate::util::time;

    const NAME: &str = "events.out.tfevents.1790000000.gpu-7.42.0";

    fn find(root: &Path) -> Vec<PathBuf> {
        let walk =
            Walk { directories: &[root.to_owned()], max_depth: 6, since: time::now() - 60.0 };
        find_event_files(&FileSystemView::own().unwrap(), &walk).unwrap()
    }

    #[test]
    fn a_new_run_is_found_among_more_old_directories_than_a_walk_lists() {
        let root = tempfile::tempdir().unwrap();
        let make_old = |path: PathBuf| {
            fs::create_dir_all(&path).unwrap();
            File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        };
        let file = root.path().join("lightning_logs/version_new").join(NAME);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, "").unwrap();
        for index in 0..2 * MAX_DIRECTORIES {
            make_old(root.path().join(format!("class_{index}")));
            make_old(root.path().join(format!("lightning_logs/version_{index}")));
        }
        make_old(root.path().join("lightning_logs"));
        assert_eq!(find(root.path()), [file]);
    }

    #[test]
    fn links_and_pipes_are_not_found() {
        let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(outside.path().join(NAME), "").unwrap();
        symlink(outside.path(), root.path().join("runs")).unwrap();
        symlink(outside.path().join(NAME), root.path().join(NAME)).unwrap();
        let pipe = root.path().join(format!("{NAME}.v2"));
        rustix::fs::mkfifoat(rustix::fs::CWD, pipe, rustix::fs::Mode::RUSR).unwrap();
        assert_eq!(find(root.path()), Vec::<PathBuf>::new());
        assert_eq!(find(&root.path().join("runs")), Vec::<PathBuf>::new());
    }
}
