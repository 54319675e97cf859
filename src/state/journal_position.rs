//! Where to resume reading the systemd journal. The journal is one stream for many sources, so
//! this position is stored once for the agent.

use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use crate::util::sync::lock;

/// The journal's thread calls `set` after each entry, and the persister stores the latest value.
#[derive(Default)]
pub struct JournalPosition(Mutex<Option<ResumePoint>>);

impl JournalPosition {
    pub fn get(&self) -> Option<ResumePoint> {
        lock(&self.0).clone()
    }

    pub fn set(&self, point: Option<ResumePoint>) {
        *lock(&self.0) = point;
    }
}

/// A cursor before which no source of `selection` has unread entries.
///
/// A source may be stored further on than this. Each source therefore has its own cursor too, and
/// skips the entries that it has already read.
#[derive(Clone, Serialize, Deserialize)]
pub struct ResumePoint {
    pub selection: JournalSelection,
    pub cursor: JournalCursor,
}

/// The part of the journal that the agent follows.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct JournalSelection {
    /// Names of systemd units, or glob patterns for them.
    pub units: Vec<String>,
    /// A directory of journal files to read instead of the system's journal.
    #[serde(rename = "folder")]
    pub directory: Option<String>,
}

impl JournalSelection {
    /// Whether any unit is given as a glob. The agent must then filter entries itself, because
    /// `journalctl` matches a glob only against the units that have logged before it starts.
    pub fn has_patterns(&self) -> bool {
        self.units.iter().any(|unit| unit.contains(['*', '?', '[']))
    }

    /// Whether to read an entry of `unit`. With no patterns, `journalctl` has already filtered.
    pub fn includes(&self, unit: &str) -> bool {
        let names = [unit, unit.strip_suffix(".service").unwrap_or(unit)];
        let matches = |wanted: &String| {
            names.contains(&wanted.as_str())
                || glob::Pattern::new(wanted)
                    .is_ok_and(|pattern| names.iter().any(|name| pattern.matches(name)))
        };
        !self.has_patterns() || self.units.iter().any(matches)
    }
}

/// The position of a journal entry, as `journalctl` prints it:
/// `s=<sequence>;i=<index>;...;t=<time>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalCursor(pub String);

impl JournalCursor {
    fn field(&self, prefix: &str) -> Option<&str> {
        self.0.split(';').find_map(|field| field.strip_prefix(prefix))
    }

    /// Compares by index within one sequence, because the clock may be set back, and else by time.
    pub fn is_after(&self, other: &Self) -> bool {
        let prefix = if self.field("s=") == other.field("s=") { "i=" } else { "t=" };
        let number = |cursor: &Self| u64::from_str_radix(cursor.field(prefix)?, 16).ok();
        number(self) > number(other)
    }
}
