//! Finds a bookmark among a log's files, whatever they have been renamed, copied or compressed to.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use super::part::{Fit, Part};
use super::position::{EarlierFile, FileId, FilePosition, Fingerprint, Place};
use crate::platform::logfile::rotation;

/// The most files of one log that are held at once.
const MAX_HELD: usize = 16;
/// Looks that may be spoilt by a rotation under way before one is believed.
const TRIES: usize = 8;

/// A later file may have both the inode of an earlier one and this much of its start.
const MAX_BANNER: u64 = 64 * 1024;

pub struct Located {
    /// The bookmark's file, ready to be read on.
    pub ours: Option<Part>,
    /// Those written after it, oldest first. None is empty.
    pub later: Vec<Part>,
    pub has_unread_rotations: bool,
}

/// Oldest first. The live file is last, if there is one.
type Listing = Vec<(PathBuf, FileId)>;

/// `is_held` says that the bookmark's file is open, so that no other can have its inode.
pub fn locate(
    path: &Path,
    has_rotations: bool,
    is_held: bool,
    bookmark: &mut FilePosition,
) -> io::Result<Located> {
    bookmark.aliases.retain(|(name, id)| id_of(name.as_ref()) == Some(*id));
    in_steady_listing(path, has_rotations, |listing| among(listing, path, is_held, bookmark))
}

/// Runs `search` on the log's files, and again if a rotation has changed them meanwhile.
fn in_steady_listing<T>(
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
    for _ in 0..TRIES {
        let (located, again) = (search(&listing), list()?);
        if std::mem::replace(&mut listing, again) == listing {
            return located;
        }
    }
    Err(io::Error::other("its files are renamed faster than they can be opened"))
}

fn id_of(path: &Path) -> Option<FileId> {
    fs::symlink_metadata(path).ok().map(|file| FileId::of(&file))
}

fn among(
    listing: &Listing,
    path: &Path,
    is_held: bool,
    bookmark: &mut FilePosition,
) -> io::Result<Located> {
    let (mut ours, first_unread) = match bookmark.place.clone() {
        Some(place) => find(listing, path, &place, is_held, bookmark)?,
        None => (None, 0),
    };
    let unread = &listing[first_unread..];
    let mut later = Vec::new();
    for (file, _) in unread {
        let mut part = Part::open(file)?;
        // A rename that is taken back gives an earlier file the log's name again.
        let mut is_watched = false;
        for earlier in bookmark.watched_files() {
            is_watched |= is_same(&mut part, earlier)?;
        }
        if part.length() > 0 && !is_watched {
            later.push(part);
        }
        if later.len() == MAX_HELD {
            break;
        }
    }
    if let Some((place, found)) = bookmark.place.as_ref().zip(ours.as_mut()) {
        // A copy has been made for rotation, and the original is yet to be truncated.
        if let [original] = later.as_mut_slice()
            && !found.is_compressed()
            && (original.id == place.id
                || original
                    .born()
                    .zip(found.born())
                    .is_some_and(|(original, copy)| original < copy))
            && original.fit(&place.print)? == Fit::Holds
            && original.goes_as_far_as(found)?
        {
            *found = later.remove(0);
        }
        found.go_to(&place.print)?;
        found.is_bookmarked = true;
    }
    Ok(Located { ours, later, has_unread_rotations: unread.iter().any(|(file, _)| file != path) })
}

/// The file that holds `place`, if one does, and the index of the first file that is all unread.
fn find(
    listing: &Listing,
    path: &Path,
    place: &Place,
    is_held: bool,
    bookmark: &mut FilePosition,
) -> io::Result<(Option<Part>, usize)> {
    let holder = |files: &Listing| -> io::Result<Option<(Part, usize)>> {
        for (index, (file, _)) in files.iter().enumerate().filter(|(_, own)| own.1 == place.id) {
            let mut part = Part::open(file)?;
            if part.fit(&place.print)? == Fit::Holds {
                return Ok(Some((part, index)));
            }
        }
        Ok(None)
    };
    let is_sure = (is_held && !(place.print.is_faint() && is_live(listing, path, place)))
        || place.print.end - place.print.head_at > MAX_BANNER;
    if let Some((part, index)) = holder(listing)?.filter(|_| is_sure) {
        return Ok((Some(part), index + 1));
    }
    let aliases = bookmark.aliases.iter().map(|(name, id)| (name.into(), *id)).collect();
    let renamed = holder(&aliases)?.map(|(part, _)| part);
    let was_truncated = !place.is_finished && is_live(listing, path, place);

    // By content, then. Of several copies the oldest is ours, and none is older than a file we passed.
    let (mut copy, mut first_unread, mut first_newer) = (None, 0, 0);
    for (index, (file, _)) in listing.iter().enumerate().rev() {
        let mut part = Part::open(file)?;
        let fit = if renamed.is_some() { Fit::Differs } else { part.fit(&place.print)? };
        let is_passed = file != path && is_passed(&mut part, place, bookmark)?;
        if file != path && part.modified() < place.modified {
            first_newer = first_newer.max(index + 1);
        }
        match fit {
            _ if is_passed => first_unread = index + 1,
            Fit::Holds if copy.is_none() || part.modified() >= place.modified => {
                copy = Some((part, index + 1))
            }
            // The copy was made before the last lines that we read of the original.
            Fit::Shorter(end)
                if (was_truncated || part.is_compressed())
                    && part.modified() <= place.modified
                    && file != path
                    && copy.is_none() =>
            {
                let mut head = place.print.head.clone();
                head.truncate(end.saturating_sub(place.print.head_at) as usize);
                let print = Fingerprint { head, tail: Vec::new(), end, ..place.print };
                bookmark.pass(Place { id: part.id, print, ..Place::default() });
                first_unread = index + 1;
            }
            _ => {}
        }
        if first_unread > 0 {
            break;
        }
    }
    Ok(match copy {
        Some((part, next)) => (Some(part), next),
        None => (renamed, first_unread.max(first_newer)),
    })
}

/// Whether the live file has the inode that held `place`.
fn is_live(listing: &Listing, path: &Path, place: &Place) -> bool {
    listing.last().is_some_and(|(file, id)| file == path && *id == place.id)
}

fn is_passed(part: &mut Part, place: &Place, bookmark: &FilePosition) -> io::Result<bool> {
    // A script may write the same line to each new file, and such a match tells nothing.
    for known in bookmark.passed.iter().filter(|known| known.print != place.print) {
        if part.is_exactly(&known.print)? {
            return Ok(true);
        }
    }
    is_earlier(part, bookmark)
}

/// Whether it is one of the files that are read for their late writes, or a compressed copy of one.
fn is_earlier(part: &mut Part, bookmark: &FilePosition) -> io::Result<bool> {
    for file in &bookmark.earlier {
        let may_be_copy =
            file.has_late_writes && part.is_compressed() && !file.print_when_left.is_faint();
        if (may_be_copy && part.fit(&file.print_when_left)? == Fit::Holds) || is_same(part, file)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_same(part: &mut Part, file: &EarlierFile) -> io::Result<bool> {
    let print = &file.place.print;
    Ok((part.id, part.born()) == (file.place.id, file.born)
        && (print.head.is_empty() || part.fit(print)? == Fit::Holds))
}

/// An earlier file, or else its copy, ready to be read on.
pub fn find_earlier(
    path: &Path,
    has_rotations: bool,
    file: &EarlierFile,
    bookmark: &FilePosition,
) -> io::Result<Option<Part>> {
    let mut found = in_steady_listing(path, has_rotations, |listing| {
        // It may have a name that no rotation gives, such as `train.log.old`.
        let directory = path.parent().filter(|_| has_rotations).and_then(|it| it.read_dir().ok());
        let siblings = directory.into_iter().flatten().flatten();
        let siblings = siblings.filter(|entry| entry.ino() == file.place.id.inode());
        let known = listing.iter().map(|(name, _)| name.clone());
        let aliases = bookmark.aliases.iter().map(|(name, _)| name.into());
        for name in known.chain(aliases).chain(siblings.map(|entry| entry.path())) {
            if id_of(&name) == Some(file.place.id) {
                let mut part = Part::open(&name)?;
                if is_same(&mut part, file)? {
                    return Ok(Some(part));
                }
            }
        }
        find_copy(listing, &file.place.print, bookmark)
    })?;
    if let Some(part) = &mut found {
        part.go_to(&file.place.print)?;
    }
    Ok(found)
}

/// The rotation from before the bookmark's own file that holds `print`.
fn find_copy(
    listing: &Listing,
    print: &Fingerprint,
    bookmark: &FilePosition,
) -> io::Result<Option<Part>> {
    let Some(place) = &bookmark.place else { return Ok(None) };
    let mut own_index = 0;
    for (index, (name, id)) in listing.iter().enumerate() {
        if Part::open(name)?.fit(&place.print)? == Fit::Holds {
            own_index = index;
            if *id == place.id {
                break;
            }
        }
    }
    let mut copy = None;
    for (name, _) in &listing[..own_index] {
        let mut part = Part::open(name)?;
        if part.is_exactly(print)? {
            return Ok(Some(part));
        }
        // Another file may start with all that was read of this one.
        let mut is_copy = copy.is_none() && part.fit(print)? == Fit::Holds;
        for other in bookmark.places().filter(|other| other.print.end > print.end) {
            is_copy = is_copy && part.fit(&other.print)? != Fit::Holds;
        }
        if is_copy {
            copy = Some(part);
        }
    }
    Ok(copy)
}

/// The id of the file at `path`, if it is one of the bookmark's under another name.
pub fn is_alias(bookmark: &FilePosition, path: &Path) -> Option<FileId> {
    let id = id_of(path)?;
    let holds = |place: &Place| {
        place.id == id
            && Part::open(path).and_then(|mut part| part.fit(&place.print)).ok() == Some(Fit::Holds)
    };
    let is_known =
        bookmark.aliases.iter().any(|(name, known)| (name.as_ref(), *known) == (path, id));
    // An inode that is known may since have gone to a new file of the same name.
    let is_forgotten = bookmark.places().all(|place| place.id != id);
    (bookmark.places().any(holds) || (is_known && is_forgotten)).then_some(id)
}
