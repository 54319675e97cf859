//! Finds logs on disk, and works out which job each belongs to.

mod copies;
mod docker;
mod owner;
mod pod;
mod skipped;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::open::open_regular;
use super::rotation::{self, EXTENSIONS, split_rotation};
use crate::model::job_key::JobKey;
use crate::model::origin::{Origin, Sighted};
use crate::util::text::stable_hash;
use crate::util::time;
pub use copies::remove_copies;
pub use owner::is_trusted;
pub use pod::without_generated_ending;
pub use skipped::Skipped;

const DEEPEST: usize = 12;

/// One source: a file, and the rotations that hold its past.
#[derive(Clone, Debug)]
pub struct Log {
    /// Where the writer writes. Only rotations may be left.
    pub path: PathBuf,
    /// Those of its files that were found, oldest first. One may be a copy of another.
    pub files: Vec<PathBuf>,
    /// The user gave it by name or by pattern, rather than by folder.
    pub named: bool,
}

#[derive(Default)]
pub struct Found {
    pub logs: Vec<Log>,
    pub folders: BTreeSet<PathBuf>,
    /// Paths that could not be searched.
    pub faults: Vec<(PathBuf, io::Error)>,
    /// Links that were not followed.
    pub refused: Vec<PathBuf>,
    /// What may be a log or hold some, and was left out. No list is empty.
    pub skipped: BTreeMap<Skipped, Vec<PathBuf>>,
    files: BTreeMap<PathBuf, bool>,
}

/// Which of the links that a path or a glob names are followed. In a folder none is.
#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    /// For a user who reads with their own permissions.
    All,
    /// For an agent that reads what others write.
    Safe,
}

/// Each path is a file, a folder or a glob.
pub fn find(paths: &[PathBuf], links: Links) -> Found {
    let mut found = Found::default();
    for given in paths {
        let pattern =
            given.to_str().filter(|text| !given.exists() && text.contains(['*', '?', '[']));
        let mut matches = Vec::new();
        for entry in pattern.and_then(|pattern| glob::glob(pattern).ok()).into_iter().flatten() {
            match entry {
                Ok(path) => matches.push(path),
                Err(error) => found.skip(Skipped::Unlistable, error.path().to_owned()),
            }
        }
        if matches.is_empty() {
            matches.push(given.clone());
        }
        for path in matches {
            match fs::metadata(&path).and_then(|metadata| Ok((metadata.is_dir(), resolve(&path)?)))
            {
                Ok((_, target))
                    if links == Links::Safe && !owner::may_follow(given, &path, &target) =>
                {
                    found.refused.push(path);
                }
                // A pattern may match a pipe or a device, which only `report` can read.
                Ok((false, file)) if links == Links::Safe && *given != path && !file.is_file() => {}
                Ok((true, folder)) => found.search(&folder, 0),
                Ok((false, file)) => _ = found.files.insert(file, true),
                Err(error) => found.faults.push((path, error)),
            }
        }
    }
    let mut logs: BTreeMap<PathBuf, Log> = BTreeMap::new();
    for (file, named) in std::mem::take(&mut found.files) {
        let path = split_rotation(&file).0;
        let log = logs.entry(path.clone()).or_insert(Log { path, files: Vec::new(), named });
        log.files.push(file);
        log.named |= named;
    }
    // A path that the user also named is read after all.
    for paths in found.skipped.values_mut() {
        paths.retain(|path| !logs.contains_key(path) && !found.folders.contains(path));
    }
    found.skipped.retain(|_, paths| !paths.is_empty());
    for mut log in logs.into_values() {
        rotation::put_in_order(&mut log.files);
        found.logs.push(log);
    }
    found
}

/// One spelling for each file, so that none is read twice. A pipe has no path to resolve.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path))
}

impl Found {
    /// Those of the files that exist, with no link resolved.
    pub fn exactly<'a>(files: impl Iterator<Item = &'a PathBuf>) -> Self {
        let log =
            |path: &PathBuf| Log { path: path.clone(), files: vec![path.clone()], named: true };
        Self {
            logs: files.filter(|path| open_regular(path).is_ok()).map(log).collect(),
            ..Self::default()
        }
    }

    /// Follows no link and takes only regular files, so a folder cannot lead outside itself or hang a read.
    fn search(&mut self, folder: &Path, depth: usize) {
        let entries = match fs::read_dir(folder) {
            Ok(entries) => entries,
            Err(error) if depth > 0 && error.kind() == io::ErrorKind::NotFound => return,
            Err(error) => return self.faults.push((folder.to_owned(), error)),
        };
        self.folders.insert(folder.to_owned());
        for entry in entries {
            match entry.and_then(|entry| Ok((entry.file_type()?, entry))) {
                Ok((_, entry)) if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
                Ok((kind, entry)) => self.take_entry(entry.path(), kind, depth),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return self.faults.push((folder.to_owned(), error)),
            }
        }
    }

    fn take_entry(&mut self, path: PathBuf, kind: fs::FileType, depth: usize) {
        if kind.is_dir() && depth < DEEPEST {
            self.search(&path, depth + 1);
        } else if kind.is_dir() {
            self.skip(Skipped::TooDeep, path);
        } else if kind.is_file() && has_log_name(&path) {
            self.files.entry(path).or_insert(false);
        } else if kind.is_file() && has_unknown_suffix(&path) {
            self.skip(Skipped::UnknownSuffix, path);
        } else if kind.is_symlink() && (has_log_name(&path) || path.extension().is_none()) {
            self.skip(Skipped::Link, path);
        }
    }

    fn skip(&mut self, reason: Skipped, path: PathBuf) {
        self.skipped.entry(reason).or_default().push(path);
    }
}

/// Whether a file in a directory would be taken for a log or for one of its rotations.
pub fn has_log_name(path: &Path) -> bool {
    has_log_extension(&split_rotation(path).0)
}

/// Whether it is a log's name with one more suffix. The kubelet compresses a rotation into a `.tmp`.
fn has_unknown_suffix(path: &Path) -> bool {
    path.extension().is_some_and(|suffix| suffix != "tmp" && suffix != "lock")
        && has_log_name(&path.with_extension(""))
}

fn has_log_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known))
}

/// The job that the log at `path` belongs to, and its place in it.
pub fn identify(path: &Path) -> (JobKey, Origin) {
    pod::identify(path).or_else(|| docker::identify(path)).unwrap_or_else(|| identify_file(path))
}

/// As `identify`, where anyone may have made the file. Only a runtime's is a container's, and any
/// other is its owner's, so that nobody can add to another's job.
pub fn identify_untrusted(path: &Path, file: &fs::Metadata) -> (JobKey, Origin) {
    let container = Some(path).filter(|_| is_trusted(file)).map(identify);
    container.filter(|(_, origin)| origin.container.is_some()).unwrap_or_else(|| {
        let (key, origin) = identify_file(path);
        let key = key.owned_by(file.uid());
        // Nodes that were set up alike may give two files one inode, but not one time of birth.
        let born = file.created().map_or(0.0, time::from_system);
        let id = stable_hash(&[&file.ino().to_le_bytes(), &born.to_le_bytes()]) as u64;
        let sighted = Some(Sighted { id, found_at: (time::now() * 1e3) as u64 });
        (key, Origin { owner: Some(owner::user_name(file.uid())), file: sighted, ..origin })
    })
}

fn identify_file(path: &Path) -> (JobKey, Origin) {
    let name = if has_log_extension(path) { path.file_stem() } else { path.file_name() };
    let name = name.unwrap_or_default().to_string_lossy();
    let paired = without_stream(path);
    let unit = paired.as_ref().map_or_else(|| path.to_owned(), |stem| path.with_file_name(stem));
    let folder = || {
        path.parent().and_then(Path::file_name).map(|folder| folder.to_string_lossy().into_owned())
    };
    let name = paired
        .and_then(|stem| if stem.is_empty() { folder() } else { Some(stem) })
        .unwrap_or(name.into_owned());
    let origin = Origin {
        id: path.display().to_string(),
        unit: unit.display().to_string(),
        ..Origin::default()
    };
    (JobKey::for_file(&name, unit), origin)
}

/// The name that a file of stdout shares with its file of stderr, if it is one of such a pair.
fn without_stream(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str()?;
    let stem = name.strip_suffix(".log").or(name.strip_suffix(".txt")).unwrap_or(name);
    let (rest, last) = stem.rsplit_once(['.', '_', '-']).unwrap_or(("", stem));
    // Grid schedulers write `train.o1234` and `train.e1234`.
    let number = last.strip_prefix(['o', 'e']).filter(|number| {
        stem == name && number.parse::<u64>().is_ok() && name[rest.len()..].starts_with('.')
    });
    let is_stream = ["out", "err", "stdout", "stderr"].contains(&last);
    number.map(|number| format!("{rest}.{number}")).or(is_stream.then(|| rest.to_owned()))
}

/// The same for each `POD/CONTAINER` in one file. Pods of one job go by the file's name.
pub fn identify_pods<'a>(
    key: &JobKey,
    file: &Origin,
    prefixes: impl Iterator<Item = &'a Option<String>>,
) -> Vec<(JobKey, Origin)> {
    let identify = |prefix: &Option<String>| {
        prefix.as_ref().map_or_else(
            || (key.clone(), file.clone()),
            |prefix| pod::identify_prefix(prefix, file),
        )
    };
    let mut pods: Vec<_> = prefixes.map(identify).collect();
    if pods.iter().all(|(own, _)| *own == pods[0].0) {
        pods.iter_mut().for_each(|(own, _)| *own = key.clone());
    }
    pods
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_streams_of_a_job_share_its_name() {
        for (out, err, name) in [
            ("a.out", "a.err", "a"),
            ("stdout.log", "stderr.log", "run"),
            ("a_out.txt", "a_err.txt", "a"),
            ("a.stdout", "a.stderr", "a"),
            ("a.o12", "a.e12", "a.12"),
        ] {
            let [out, err] = [out, err].map(|file| identify(&Path::new("/run").join(file)));
            assert_eq!((&out.0, &out.1.unit, out.0.name.as_str()), (&err.0, &err.1.unit, name));
        }
        assert_ne!(identify(Path::new("/run/a-e1.log")).0, identify(Path::new("/run/a-o1.log")).0);
    }
}
