use serde::{Deserialize, Serialize};

use crate::util::time::Time;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub units: Vec<String>,
    /// In place of the system's journal.
    pub folder: Option<String>,
}

impl Selection {
    /// `journalctl` would match them only against the units that have logged when it starts.
    pub fn has_patterns(&self) -> bool {
        self.units.iter().any(|unit| unit.contains(['*', '?', '[']))
    }

    pub fn holds(&self, unit: &str) -> bool {
        let names = [unit, unit.strip_suffix(".service").unwrap_or(unit)];
        let fits = |wanted: &String| {
            names.contains(&wanted.as_str())
                || glob::Pattern::new(wanted)
                    .is_ok_and(|pattern| names.iter().any(|name| pattern.matches(name)))
        };
        !self.has_patterns() || self.units.iter().any(fits)
    }
}

/// No source of the selection has anything unread before the cursor. Each has a cursor of its own,
/// and passes over what it has had.
#[derive(Clone, Serialize, Deserialize)]
pub struct Resume {
    pub selection: Selection,
    pub cursor: Cursor,
}

/// A place in the journal, as `journalctl` spells it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cursor(pub String);

impl Cursor {
    fn part(&self, key: &str) -> Option<&str> {
        self.0.split(';').find_map(|part| part.strip_prefix(key))
    }

    /// Within one sequence by its numbers, since the clock may be set back.
    pub fn is_after(&self, other: &Self) -> bool {
        let key = if self.part("s=") == other.part("s=") { "i=" } else { "t=" };
        let number = |cursor: &Self| u64::from_str_radix(cursor.part(key)?, 16).ok();
        number(self) > number(other)
    }
}

/// Who writes a source.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Writer {
    pub job: u64,
    /// The latest start of the job that is known to have written it.
    pub started: Time,
    pub user: String,
    pub uid: u32,
    pub gid: u32,
    /// Shared by the jobs that may be links of one chain.
    pub family: String,
}

impl Writer {
    pub fn user_if_uid_is(&self, uid: u32) -> Option<&str> {
        (self.uid == uid).then_some(&self.user)
    }
}
