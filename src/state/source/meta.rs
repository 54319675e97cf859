//! What is stored about a source besides its reader, and the form in which it is stored.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::SeenWriters;
use crate::model::digest::{Digest, Exit};
use crate::model::origin::Origin;
use crate::parse::reader::FileState;
use crate::platform::event_files::ProcessView;
use crate::platform::logfile::tail::FilePosition;
use crate::state::journal_position::JournalCursor;
use crate::util::time::Time;

/// Everything that is stored about a source, except for its reader. Once the source exists, only
/// the methods of `SourceState` change this.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "StoredMeta", into = "StoredMeta")]
pub struct SourceMeta {
    pub origin: Arc<Origin>,
    pub position: Position,
    /// When the process that writes the log started, according to its scheduler.
    pub started: Option<Time>,
    /// How that process ended, according to its scheduler.
    pub exit: Option<Exit>,
    /// When the agent last read something new from the log. Timeouts count from here.
    pub last_activity_at: Time,
    /// When the agent noticed that the log had been removed, or stopped following it.
    pub gone_at: Option<Time>,
    /// The seconds to add to the timestamps that the job prints to get UTC, once that is known.
    pub zone_offset_secs: Option<f64>,
    /// The log's older events have moved into the workload's compacted history.
    pub is_trimmed: bool,
    /// When the agent found the log.
    pub found_at: Time,
    /// The digest that this node published for the log before the agent lost its state.
    pub inherited: Option<Arc<Digest>>,
    /// The profile that the pod asks for in an annotation.
    pub profile: Option<String>,
    /// For a file in a pod's volume: events before this time were written by an earlier pod.
    pub not_before: Option<Time>,
    /// The agent's options no longer cover the log, so it is not read though it may still grow.
    pub is_input_off: bool,
    pub writers: SeenWriters,
    /// Stands in for the log's digest while the log has no line, if its job writes event files. It
    /// has only the job's start, and so can take the job's exit.
    pub empty_digest: Option<Arc<Digest>>,
}

impl SourceMeta {
    /// Whether the log is still there and the process that writes it is not known to have exited.
    pub fn is_running(&self) -> bool {
        self.gone_at.is_none() && self.exit.is_none()
    }

    /// Whether the source is a file that was found under `--logs`.
    pub fn is_under_logs(&self) -> bool {
        matches!(self.position, Position::File(_) | Position::EventFile { writer: None, .. })
            && !self.origin.is_in_volume
    }
}

/// Where in its input a source has been read up to.
#[derive(Clone, Default)]
pub enum Position {
    /// A journal source before its first entry.
    #[default]
    Unset,
    File(FileMeta),
    /// A Slurm job's output file, which is read with the permissions of the job's user.
    Slurm {
        file: FileMeta,
        writer: SlurmWriter,
    },
    /// One of TensorBoard's event files. If it was found through a process, it is opened as that
    /// `writer` would open it.
    EventFile {
        file: FileMeta,
        writer: Option<ProcessView>,
    },
    /// The last entry that was read.
    Journal(JournalCursor),
}

impl Position {
    pub fn file(&self) -> Option<&FileMeta> {
        match self {
            Self::File(file) | Self::Slurm { file, .. } | Self::EventFile { file, .. } => {
                Some(file)
            }
            Self::Unset | Self::Journal(_) => None,
        }
    }

    pub(super) fn file_mut(&mut self) -> Option<&mut FileMeta> {
        match self {
            Self::File(file) | Self::Slurm { file, .. } | Self::EventFile { file, .. } => {
                Some(file)
            }
            Self::Unset | Self::Journal(_) => None,
        }
    }

    pub fn is_event_file(&self) -> bool {
        matches!(self, Self::EventFile { .. })
    }

    /// Whether this is an event file that was found through a process of its job.
    pub fn has_event_file_writer(&self) -> bool {
        matches!(self, Self::EventFile { writer: Some(_), .. })
    }

    pub fn slurm_writer(&self) -> Option<&SlurmWriter> {
        if let Self::Slurm { writer, .. } = self { Some(writer) } else { None }
    }

    pub fn journal_cursor(&self) -> Option<&JournalCursor> {
        if let Self::Journal(cursor) = self { Some(cursor) } else { None }
    }
}

/// How far a log file and its rotations have been read.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileMeta {
    pub path: OsString,
    #[serde(rename = "bookmark")]
    pub read_position: FilePosition,
    /// The log has been read to its end once, so any further bytes are newly written.
    pub is_live: bool,
    /// The current file is not text, and is skipped.
    pub(super) is_binary: bool,
    /// All bytes of such a file so far, while they are so few that it may yet turn out to be text.
    pub(super) binary_head: Vec<u8>,
    /// The reader's state in each rotated file that is watched for late writes, by file number.
    pub(super) earlier_files: BTreeMap<u64, FileState>,
}

impl FileMeta {
    pub fn new(path: impl AsRef<Path>, read_position: FilePosition) -> Self {
        Self { path: path.as_ref().into(), read_position, ..Self::default() }
    }
}

/// The Slurm job that writes a source.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SlurmWriter {
    pub job: u64,
    /// The latest start of the job that is known to have written the source.
    pub started: Time,
    pub user: String,
    pub uid: u32,
    pub gid: u32,
    /// Equal for jobs with the same user, name and working directory. One of these may continue
    /// the training of another.
    pub family: String,
}

/// `SourceMeta` as format 1 of the state stores it. Released agents read these field names.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredMeta {
    origin: Arc<Origin>,
    file: Option<FileMeta>,
    cursor: Option<JournalCursor>,
    slurm: Option<SlurmWriter>,
    started: Option<Time>,
    exit: Option<Exit>,
    learnt_at: Time,
    gone_at: Option<Time>,
    zone: Option<f64>,
    is_trimmed: bool,
    found_at: Time,
    inherited: Option<Arc<Digest>>,
    profile: Option<String>,
    not_before: Option<Time>,
    is_input_off: bool,
    #[serde(skip_serializing_if = "SeenWriters::is_empty")]
    writers: SeenWriters,
    #[serde(skip_serializing_if = "Option::is_none")]
    event_file: Option<StoredEventFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    empty_digest: Option<Arc<Digest>>,
}

/// This is kept apart from `StoredMeta::file`, so that an earlier release does not open a tenant's
/// path with its own permissions.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredEventFile {
    file: FileMeta,
    writer: Option<ProcessView>,
}

impl From<StoredMeta> for SourceMeta {
    fn from(stored: StoredMeta) -> Self {
        let position = match (stored.file, stored.slurm, stored.cursor) {
            (Some(file), Some(writer), _) => Position::Slurm { file, writer },
            (Some(file), None, _) => Position::File(file),
            (None, _, Some(cursor)) => Position::Journal(cursor),
            (None, _, None) => stored.event_file.map_or(Position::Unset, |stored| {
                Position::EventFile { file: stored.file, writer: stored.writer }
            }),
        };
        Self {
            origin: stored.origin,
            position,
            started: stored.started,
            exit: stored.exit,
            last_activity_at: stored.learnt_at,
            gone_at: stored.gone_at,
            zone_offset_secs: stored.zone,
            is_trimmed: stored.is_trimmed,
            found_at: stored.found_at,
            inherited: stored.inherited,
            profile: stored.profile,
            not_before: stored.not_before,
            is_input_off: stored.is_input_off,
            writers: stored.writers,
            empty_digest: stored.empty_digest,
        }
    }
}

impl From<SourceMeta> for StoredMeta {
    fn from(meta: SourceMeta) -> Self {
        let mut event_file = None;
        let (file, slurm, cursor) = match meta.position {
            Position::EventFile { file, writer } => {
                event_file = Some(StoredEventFile { file, writer });
                (None, None, None)
            }
            Position::Slurm { file, writer } => (Some(file), Some(writer), None),
            Position::File(file) => (Some(file), None, None),
            Position::Journal(cursor) => (None, None, Some(cursor)),
            Position::Unset => (None, None, None),
        };
        Self {
            origin: meta.origin,
            file,
            cursor,
            slurm,
            started: meta.started,
            exit: meta.exit,
            learnt_at: meta.last_activity_at,
            gone_at: meta.gone_at,
            zone: meta.zone_offset_secs,
            is_trimmed: meta.is_trimmed,
            found_at: meta.found_at,
            inherited: meta.inherited,
            profile: meta.profile,
            not_before: meta.not_before,
            is_input_off: meta.is_input_off,
            writers: meta.writers,
            event_file,
            empty_digest: meta.empty_digest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::codec::{decode_plain, encode_plain};

    #[test]
    fn each_position_is_stored_in_the_fields_of_format_1() {
        let file = || FileMeta::new("/a.out", FilePosition::default());
        for (position, want) in [
            (Position::Unset, [false, false, false]),
            (Position::File(file()), [true, false, false]),
            (Position::Slurm { file: file(), writer: SlurmWriter::default() }, [true, true, false]),
            (Position::EventFile { file: file(), writer: None }, [false, false, false]),
            (Position::Journal(JournalCursor("i=1".to_owned())), [false, false, true]),
        ] {
            let meta = SourceMeta { position, last_activity_at: 7.0, ..SourceMeta::default() };
            let json = serde_json::to_value(&meta).unwrap();
            assert_eq!(["file", "slurm", "cursor"].map(|field| !json[field].is_null()), want);
            assert_eq!(json["learnt_at"], 7.0);
            let restored: SourceMeta = decode_plain(&encode_plain(&meta)).unwrap();
            assert_eq!(serde_json::to_value(&restored).unwrap(), json);
        }
    }
}
