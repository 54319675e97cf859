//! Gives each event file one source, although it may be found in several ways and under several
//! paths, as on the host and in a container.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::MutexGuard;

use super::EventFileInput;
use super::source::EventFileSource;
use crate::model::job_key::JobKey;
use crate::model::origin::{FileIdentity, Origin};
use crate::platform::event_files::ProcessView;
use crate::platform::logfile::discover;
use crate::platform::logfile::tail::FilePosition;
use crate::state::source::{FileMeta, Position, SourceHandle, SourceMeta};
use crate::util::sync::lock;
use crate::util::text::stable_hash;
use crate::util::time::Time;

/// The most event files of one unit or one user, so that nobody can use up the limit on sources.
pub const MAX_FILES_PER_OWNER: usize = 2000;

/// The event files that have a source. While this exists, no other thread adds one, so make no file
/// system call until it is dropped.
pub struct KnownFiles<'a> {
    input: &'a EventFileInput,
    /// By the file's name and `FileIdentity::id`.
    by_identity: BTreeMap<(OsString, u64), SourceHandle>,
    /// By the origin's `unit` and `id`. A copy that takes a file's place has another identity.
    by_origin: BTreeMap<(String, String), SourceHandle>,
    counts_by_owner: BTreeMap<String, usize>,
    _adding: MutexGuard<'a, ()>,
}

/// A file that is about to get a source.
pub struct NewFile<'a> {
    pub path: &'a Path,
    /// Its `file` must come from `file_identity`.
    pub origin: Origin,
    pub writer: Option<ProcessView>,
}

impl<'a> KnownFiles<'a> {
    pub fn lock(input: &'a EventFileInput) -> Self {
        let _adding = lock(&input.adding);
        let (by_identity, by_origin, counts_by_owner) = Default::default();
        let mut known = Self { input, by_identity, by_origin, counts_by_owner, _adding };
        input.registry.sources().iter().for_each(|(_, source)| known.insert(source));
        known
    }

    fn insert(&mut self, source: &SourceHandle) {
        let state = lock(source);
        let meta = state.meta();
        if let Position::EventFile { file, .. } = &meta.position {
            let identity = identity(Path::new(&file.path), &meta.origin);
            self.by_identity.insert(identity, source.clone());
            self.by_origin.insert(place(&meta.origin), source.clone());
            *self.counts_by_owner.entry(owner(&meta.origin).to_owned()).or_default() += 1;
        }
    }

    /// Returns the source that reads this file already.
    pub fn source_of(&self, file: &NewFile<'_>) -> Option<&SourceHandle> {
        let by_identity = self.by_identity.get(&identity(file.path, &file.origin));
        by_identity.or_else(|| self.by_origin.get(&place(&file.origin)))
    }

    /// Adds a source for a file that has none. Returns `None` if a limit has been reached.
    pub fn add(&mut self, key: JobKey, new: NewFile<'_>, now: Time) -> Option<EventFileSource> {
        if self.counts_by_owner.get(owner(&new.origin)) >= Some(&MAX_FILES_PER_OWNER) {
            return None;
        }
        let file = FileMeta::new(new.path, FilePosition::default());
        let meta = SourceMeta {
            position: Position::EventFile { file, writer: new.writer },
            zone_offset_secs: Some(0.0),
            ..SourceMeta::default()
        };
        let EventFileInput { registry, profiles, .. } = self.input;
        let source = registry.add_source(key, new.origin, meta, profiles.library(), now)?;
        self.insert(&source);
        EventFileSource::new(source)
    }
}

/// The owner is part of the identity, so that no user's file can pass for another's.
pub fn file_identity(file: &Metadata) -> FileIdentity {
    let identity = discover::file_identity(file);
    let id = stable_hash(&[&identity.id.to_le_bytes(), &file.uid().to_le_bytes()]) as u64;
    FileIdentity { id, ..identity }
}

fn place(origin: &Origin) -> (String, String) {
    (origin.unit.clone(), origin.id.clone())
}

fn identity(path: &Path, origin: &Origin) -> (OsString, u64) {
    (path.file_name().unwrap_or_default().to_owned(), origin.file.map_or(0, |file| file.id))
}

fn owner(origin: &Origin) -> &str {
    origin.owner.as_deref().unwrap_or(&origin.unit)
}
