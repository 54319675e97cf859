//! Finds a stored position among a log's files, however they have been renamed, copied or
//! compressed since.
//!
//! The inode is trusted only when it cannot have been reused. Otherwise the files are compared with
//! the position's fingerprints, newest first.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use super::open_file::{Comparison, OpenFile};
use super::position::{EarlierFile, FileId, FilePosition, FileProgress, Fingerprint};
use crate::platform::logfile::rotation;

/// How many unread files of one log are opened at once, to bound the use of descriptors. The rest
/// are found by a later listing.
const MAX_OPEN_FILES: usize = 16;
/// How often a search is repeated because a rotation changed the files while it ran.
const MAX_SEARCH_TRIES: usize = 8;
/// How long a start two different files may have in common. A match of inode and fingerprint is
/// trusted at once only if more than this has been read.
const MAX_BANNER_BYTES: u64 = 64 * 1024;

/// Where reading continues.
pub struct Located {
    /// The file that holds the position, ready to be read from there. `None` if no file does.
    pub found_current: Option<OpenFile>,
    /// The files that were written after it, oldest first. None is empty.
    pub later: Vec<OpenFile>,
    /// Whether any file after the position is a rotation rather than the live file.
    pub has_unread_rotations: bool,
}

/// A log's files, oldest first. The live file is last, if it exists.
type Listing = Vec<(PathBuf, FileId)>;

/// Finds `position` among the files of the log at `path`. `is_open` says that the follower has the
/// position's file open, so that no other file can have its inode.
pub fn locate(
    path: &Path,
    has_rotations: bool,
    is_open: bool,
    position: &mut FilePosition,
) -> io::Result<Located> {
    position.aliases.retain(|(name, id)| id_of(name.as_ref()) == Some(*id));
    with_stable_listing(path, has_rotations, |listing| locate_in(listing, path, is_open, position))
}

/// Runs `search` on the log's files, and again if a rotation has changed them meanwhile.
fn with_stable_listing<T>(
    path: &Path,
    has_rotations: bool,
    mut search: impl FnMut(&Listing) -> io::Result<T>,
) -> io::Result<T> {
    let list = || -> io::Result<Listing> {
        let rotations = if has_rotations { rotation::rotations_of(path)? } else { Vec::new() };
        let files = rotations.into_iter().chain([path.to_owned()]);
        Ok(files.filter_map(|file| id_of(&file).map(|id| (file, id))).collect())
    };
    if let Err(error) = fs::symlink_metadata(path)
        && error.kind() != ErrorKind::NotFound
    {
        return Err(error);
    }
    let mut listing = list()?;
    for _ in 0..MAX_SEARCH_TRIES {
        let located = search(&listing);
        let listing_after = list()?;
        if std::mem::replace(&mut listing, listing_after) == listing {
            return located;
        }
    }
    Err(io::Error::other("its files are renamed faster than they can be opened"))
}

fn id_of(path: &Path) -> Option<FileId> {
    fs::symlink_metadata(path).ok().map(|file| FileId::from_metadata(&file))
}

fn locate_in(
    listing: &Listing,
    path: &Path,
    is_open: bool,
    position: &mut FilePosition,
) -> io::Result<Located> {
    let (mut found_current, first_unread) = match position.progress.clone() {
        Some(progress) => find(listing, path, &progress, is_open, position)?,
        None => (None, 0),
    };
    let unread = &listing[first_unread..];
    let mut later = Vec::new();
    for (file, _) in unread {
        let mut candidate = OpenFile::open(file)?;
        // If a rotation is undone, a file that is watched for late writes has the log's name again.
        let mut is_watched = false;
        for earlier in position.watched_files() {
            is_watched |= is_same(&mut candidate, earlier)?;
        }
        if candidate.length() > 0 && !is_watched {
            later.push(candidate);
        }
        if later.len() == MAX_OPEN_FILES {
            break;
        }
    }
    if let Some((progress, found)) = position.progress.as_ref().zip(found_current.as_mut()) {
        // `copytruncate` has made its copy but not yet truncated the original. Stay on the
        // original, or its text would be read a second time.
        if let [original] = later.as_mut_slice()
            && !found.is_compressed()
            && (original.id == progress.id
                || original
                    .created()
                    .zip(found.created())
                    .is_some_and(|(original, copy)| original < copy))
            && original.compare(&progress.fingerprint)? == Comparison::Matches
            && original.goes_as_far_as(found)?
        {
            *found = later.remove(0);
        }
        found.seek_past(&progress.fingerprint)?;
        found.holds_position = true;
    }
    Ok(Located {
        found_current,
        later,
        has_unread_rotations: unread.iter().any(|(file, _)| file != path),
    })
}

/// Returns the file that holds `progress`, if any, and the index in `listing` of the first file
/// that is wholly unread.
fn find(
    listing: &Listing,
    path: &Path,
    progress: &FileProgress,
    is_open: bool,
    position: &mut FilePosition,
) -> io::Result<(Option<OpenFile>, usize)> {
    let match_by_inode = |files: &Listing| -> io::Result<Option<(OpenFile, usize)>> {
        for (index, (file, _)) in files.iter().enumerate().filter(|(_, (_, id))| *id == progress.id)
        {
            let mut candidate = OpenFile::open(file)?;
            if candidate.compare(&progress.fingerprint)? == Comparison::Matches {
                return Ok(Some((candidate, index)));
            }
        }
        Ok(None)
    };
    let is_inode_conclusive = (is_open
        && !(progress.fingerprint.is_too_short() && is_live(listing, path, progress)))
        || progress.fingerprint.end - progress.fingerprint.head_at > MAX_BANNER_BYTES;
    if let Some((candidate, index)) = match_by_inode(listing)?
        && is_inode_conclusive
    {
        return Ok((Some(candidate), index + 1));
    }
    let aliases = position.aliases.iter().map(|(name, id)| (name.into(), *id)).collect();
    let renamed = match_by_inode(&aliases)?.map(|(candidate, _)| candidate);
    let was_truncated = !progress.is_finished && is_live(listing, path, progress);

    // The inode is not conclusive, so compare contents, newest file first. Of several matching
    // files the oldest is taken, and the search stops at a file that was already finished.
    let mut copy = None;
    let mut first_unread = 0;
    let mut first_newer = 0;
    for (index, (file, _)) in listing.iter().enumerate().rev() {
        let mut candidate = OpenFile::open(file)?;
        let comparison = if renamed.is_some() {
            Comparison::Differs
        } else {
            candidate.compare(&progress.fingerprint)?
        };
        let is_passed = file != path && is_passed(&mut candidate, progress, position)?;
        if file != path && candidate.modified() < progress.modified {
            first_newer = first_newer.max(index + 1);
        }
        match comparison {
            _ if is_passed => first_unread = index + 1,
            Comparison::Matches if copy.is_none() || candidate.modified() >= progress.modified => {
                copy = Some((candidate, index + 1))
            }
            // The copy was made before the last read of the original, so it holds nothing new.
            Comparison::Shorter(end)
                if (was_truncated || candidate.is_compressed())
                    && candidate.modified() <= progress.modified
                    && file != path
                    && copy.is_none() =>
            {
                let mut head = progress.fingerprint.head.clone();
                head.truncate(end.saturating_sub(progress.fingerprint.head_at) as usize);
                let fingerprint =
                    Fingerprint { head, tail: Vec::new(), end, ..progress.fingerprint };
                position.pass(FileProgress {
                    id: candidate.id,
                    fingerprint,
                    ..FileProgress::default()
                });
                first_unread = index + 1;
            }
            _ => {}
        }
        if first_unread > 0 {
            break;
        }
    }
    Ok(match copy {
        Some((candidate, next)) => (Some(candidate), next),
        None => (renamed, first_unread.max(first_newer)),
    })
}

/// Returns whether the live file has the inode of `progress`.
fn is_live(listing: &Listing, path: &Path, progress: &FileProgress) -> bool {
    listing.last().is_some_and(|(file, id)| file == path && *id == progress.id)
}

/// Returns whether `candidate` is a file that the follower has already finished.
fn is_passed(
    candidate: &mut OpenFile,
    progress: &FileProgress,
    position: &FilePosition,
) -> io::Result<bool> {
    // A script may write the same line to each new file. A finished file with the same fingerprint
    // as the current one therefore proves nothing.
    for known in position.passed.iter().filter(|known| known.fingerprint != progress.fingerprint) {
        if candidate.is_exactly(&known.fingerprint)? {
            return Ok(true);
        }
    }
    is_earlier(candidate, position)
}

/// Returns whether `candidate` is one of the files that are watched for late writes, or a
/// compressed copy of one.
fn is_earlier(candidate: &mut OpenFile, position: &FilePosition) -> io::Result<bool> {
    for file in &position.earlier {
        let may_be_copy = file.has_late_writes
            && candidate.is_compressed()
            && !file.fingerprint_when_left.is_too_short();
        if (may_be_copy && candidate.compare(&file.fingerprint_when_left)? == Comparison::Matches)
            || is_same(candidate, file)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_same(candidate: &mut OpenFile, file: &EarlierFile) -> io::Result<bool> {
    let fingerprint = &file.progress.fingerprint;
    Ok((candidate.id, candidate.created()) == (file.progress.id, file.created)
        && (fingerprint.head.is_empty() || candidate.compare(fingerprint)? == Comparison::Matches))
}

/// Finds and opens a file that is watched for late writes, or else a copy of it, ready to be read
/// from where it was left.
pub fn find_earlier(
    path: &Path,
    has_rotations: bool,
    file: &EarlierFile,
    position: &FilePosition,
) -> io::Result<Option<OpenFile>> {
    let mut found = with_stable_listing(path, has_rotations, |listing| {
        // The file may have a name that does not look like a rotation, such as `train.log.old`.
        let directory = match path.parent() {
            Some(parent) if has_rotations => parent.read_dir().ok(),
            _ => None,
        };
        let siblings = directory.into_iter().flatten().flatten();
        let siblings = siblings.filter(|entry| entry.ino() == file.progress.id.inode());
        let known = listing.iter().map(|(name, _)| name.clone());
        let aliases = position.aliases.iter().map(|(name, _)| name.into());
        for name in known.chain(aliases).chain(siblings.map(|entry| entry.path())) {
            if id_of(&name) == Some(file.progress.id) {
                let mut candidate = OpenFile::open(&name)?;
                if is_same(&mut candidate, file)? {
                    return Ok(Some(candidate));
                }
            }
        }
        find_copy(listing, &file.progress.fingerprint, position)
    })?;
    if let Some(candidate) = &mut found {
        candidate.seek_past(&file.progress.fingerprint)?;
    }
    Ok(found)
}

/// Returns the rotation that matches `fingerprint` and is older than the position's file.
fn find_copy(
    listing: &Listing,
    fingerprint: &Fingerprint,
    position: &FilePosition,
) -> io::Result<Option<OpenFile>> {
    let Some(progress) = &position.progress else { return Ok(None) };
    let mut current_index = 0;
    for (index, (name, id)) in listing.iter().enumerate() {
        if OpenFile::open(name)?.compare(&progress.fingerprint)? == Comparison::Matches {
            current_index = index;
            if *id == progress.id {
                break;
            }
        }
    }
    let mut copy = None;
    for (name, _) in &listing[..current_index] {
        let mut candidate = OpenFile::open(name)?;
        if candidate.is_exactly(fingerprint)? {
            return Ok(Some(candidate));
        }
        // Another file may start with all that was read of this one.
        let mut is_copy = copy.is_none() && candidate.compare(fingerprint)? == Comparison::Matches;
        for other in position.all_progress().filter(|other| other.fingerprint.end > fingerprint.end)
        {
            is_copy = is_copy && candidate.compare(&other.fingerprint)? != Comparison::Matches;
        }
        if is_copy {
            copy = Some(candidate);
        }
    }
    Ok(copy)
}

/// Returns the id of the file at `path`, if that is one of the position's files under another name.
pub fn is_alias(position: &FilePosition, path: &Path) -> Option<FileId> {
    let id = id_of(path)?;
    let holds = |progress: &FileProgress| {
        progress.id == id
            && OpenFile::open(path)
                .and_then(|mut candidate| candidate.compare(&progress.fingerprint))
                .ok()
                == Some(Comparison::Matches)
    };
    let is_known =
        position.aliases.iter().any(|(name, known)| (name.as_ref(), *known) == (path, id));
    // While the position has a fingerprint for the inode, that decides: a new file may have taken
    // both the name and the inode of an alias.
    let is_forgotten = position.all_progress().all(|progress| progress.id != id);
    (position.all_progress().any(holds) || (is_known && is_forgotten)).then_some(id)
}
