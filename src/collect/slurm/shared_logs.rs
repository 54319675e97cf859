//! Keeps a Slurm job's output from being counted twice if it is also under `--logs`.
//!
//! The job's source is kept, because it knows what Slurm says about the job. That holds only for a
//! file of the job's owner. Otherwise users could hide another's log by naming it in `--output`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::state::registry::Registry;
use crate::state::source::Position;
use crate::util::sync::lock;
use crate::util::time::{self, Time};

/// A file that changes later than this after its job's end is written by something else.
const MAX_LATE_WRITE_SECS: f64 = 5.0;

/// The files that Slurm jobs' sources have read, by path and owner, each with the time until which
/// it was followed.
#[derive(Default)]
pub struct SlurmFiles(BTreeMap<(OsString, u32), Time>);

impl SlurmFiles {
    pub fn from_registry(registry: &Registry) -> Self {
        let mut files = BTreeMap::new();
        for (_, source) in registry.sources() {
            let source = lock(&source);
            if let Position::Slurm { file, writer } = &source.meta().position {
                let until = files.entry((file.path.clone(), writer.uid)).or_insert(0.0_f64);
                *until = until.max(source.meta().gone_at.unwrap_or(f64::MAX));
            }
        }
        Self(files)
    }

    /// Whether the file at `path` is a job's output, and so must not get a source of its own.
    pub fn contains(&self, path: &Path, file: &Metadata) -> bool {
        let modified_at = file.modified().map_or(0.0, time::from_system);
        let until = self.0.get(&(path.into(), file.uid()));
        until.is_some_and(|until| modified_at - MAX_LATE_WRITE_SECS < *until)
    }
}

/// Forgets the source that `--logs` has for a job's output, if it found the file first.
pub fn remove_plain_source(registry: &Registry, path: &Path) {
    for (_, source) in registry.sources() {
        let is_same_file =
            matches!(&lock(&source).meta().position, Position::File(file) if file.path == path);
        if is_same_file {
            registry.remove_source(&source);
        }
    }
}
