//! What is kept in memory of the exports: an entry for each record, its labels and its file.

use std::ops::{Index, Range};
use std::path::PathBuf;

use indexmap::IndexSet;

use super::text_store::StoredText;
use crate::parse::export::{Format, Labels, Nanos, Piece, TimeSource};
use crate::parse::frame::LinePosition;

/// Bounds the memory of labels. A container's run usually has two sets, one for each stream.
pub const MAX_LABEL_SETS: usize = 200_000;

/// A `Record` whose text and labels are stored elsewhere.
#[derive(Clone, Copy)]
pub struct Entry {
    pub time: Nanos,
    pub time_source: TimeSource,
    pub piece: Piece,
    pub text: StoredText,
    /// The line of the export that holds the record. All records of a batch share it.
    pub position: LinePosition,
    pub labels: LabelSetId,
    /// The index of the record's log, once the logs are known.
    pub log: u32,
}

impl Entry {
    /// Sorts entries as their files have them: by file, and then by the place in it.
    pub fn read_order(&self) -> (u32, u64) {
        (self.position.file, self.text.order())
    }
}

pub struct ExportFile {
    pub path: PathBuf,
    /// Shared by the files that are parts of one export.
    pub export_name: PathBuf,
    pub format: Format,
    pub is_named: bool,
    /// The file has as many lines as a query's limit usually is.
    pub may_be_cut_by_limit: bool,
    /// Where the file's entries are, until all entries are sorted.
    pub entries: Range<usize>,
    /// The numbers of the lines that could not be parsed, in rising order.
    pub damaged_lines: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LabelSetId(u32);

/// Each different set of labels, once.
#[derive(Default)]
pub struct LabelSets {
    sets: IndexSet<Labels>,
    /// Most records have the labels of the one before, which then need not be hashed.
    latest: usize,
}

impl LabelSets {
    /// Returns `None` if the labels are new and there are `MAX_LABEL_SETS` already.
    pub fn add(&mut self, labels: Labels) -> Option<LabelSetId> {
        (self.sets.len() < MAX_LABEL_SETS || self.sets.contains(&labels))
            .then(|| self.add_derived(labels))
    }

    /// Adds labels that were worked out from others, to which the limit does not apply.
    pub fn add_derived(&mut self, labels: Labels) -> LabelSetId {
        if self.sets.get_index(self.latest) != Some(&labels) {
            self.latest = self.sets.insert_full(labels).0;
        }
        LabelSetId(self.latest as u32)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Labels> {
        self.sets.iter()
    }
}

impl Index<LabelSetId> for LabelSets {
    type Output = Labels;

    fn index(&self, id: LabelSetId) -> &Labels {
        &self.sets[id.0 as usize]
    }
}
