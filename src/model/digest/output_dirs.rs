//! The output directories that a log has printed, from which the paths of checkpoints follow.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::ProfileMatch;
use crate::util::time::Time;

/// Bounds the memory of a job that restarts without end. An attempt whose entry was dropped takes
/// the directory of the later ones.
const MAX_OUTPUT_DIRS: usize = 16;

/// A directory that a line named as the one that the job writes its checkpoints into.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OutputDir {
    pub at: Time,
    /// Log text, with secrets masked.
    pub path: String,
}

impl ProfileMatch {
    pub fn add_output_dir(&mut self, added: OutputDir) {
        /// The ranks of one start print their arguments within this long of each other.
        const SAME_START_SECS: f64 = 5.0;
        self.output_dirs.pop_if(|last| {
            last.path == added.path && (0.0..SAME_START_SECS).contains(&(added.at - last.at))
        });
        self.output_dirs.push(added);
        self.output_dirs.drain(..self.output_dirs.len().saturating_sub(MAX_OUTPUT_DIRS));
    }

    /// Returns the last directory that was printed in this period.
    pub fn output_dir_in(&self, period: RangeInclusive<Time>) -> Option<&OutputDir> {
        self.output_dirs.iter().rfind(|printed| period.contains(&printed.at))
    }
}
