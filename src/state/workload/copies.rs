//! Merges the copies of one log file that several nodes read from a shared file system.

use std::sync::Arc;

use crate::ledger::Source;
use crate::model::origin::Origin;

/// Returns `sources` with one source for each file. The node that found the file first has the most
/// accurate times, so its digest is used, and a copy that has been read further continues it.
pub fn merge_copies(mut sources: Vec<Source>) -> Vec<Source> {
    let file_key =
        |source: &Source| source.origin.file.map(|file| (source.origin.id.clone(), file.id));
    if sources.iter().filter(|source| source.origin.file.is_some()).count() < 2 {
        return sources;
    }
    sources.sort_by_cached_key(|source| {
        (file_key(source), source.origin.file.map(|file| file.found_at), source.origin.node.clone())
    });
    sources.dedup_by(|later, first| {
        let is_copy = file_key(first).is_some() && file_key(first) == file_key(later);
        if is_copy {
            // Only the node that runs the job sees its processes.
            let writers = [first.digest.writers.clone(), later.digest.writers.clone()].concat();
            if later.digest.contains(&first.digest) {
                first.digest = later.digest.clone();
            } else if later.digest.position > first.digest.position {
                let mut merged = first.digest.followed_by((*later.digest).clone());
                merged.position = later.digest.position;
                first.digest = merged.into();
            }
            if !writers.is_empty() {
                Arc::make_mut(&mut first.digest).add_writers(&writers);
            }
            // It is unknown which of the nodes writes the file.
            first.origin = Arc::new(Origin { node: None, ..(*first.origin).clone() });
        }
        is_copy
    });
    sources
}
