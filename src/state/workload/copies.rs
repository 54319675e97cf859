//! Every node sees a file on a shared file system, and it is still one source.

use std::sync::Arc;

use crate::ledger::Source;
use crate::model::origin::Origin;

/// The copy of whoever found the file first has the best times, and the others go on from its end.
pub fn join(mut sources: Vec<Source>) -> Vec<Source> {
    let file = |source: &Source| source.origin.file.map(|file| (source.origin.id.clone(), file.id));
    if sources.iter().filter(|source| source.origin.file.is_some()).count() < 2 {
        return sources;
    }
    sources.sort_by_cached_key(|own| {
        (file(own), own.origin.file.map(|file| file.found_at), own.origin.node.clone())
    });
    sources.dedup_by(|later, first| {
        let is_copy = file(first).is_some() && file(first) == file(later);
        if is_copy {
            if later.digest.holds(&first.digest) {
                first.digest = later.digest.clone();
            } else if later.digest.position > first.digest.position {
                let mut whole = first.digest.followed_by((*later.digest).clone());
                whole.position = later.digest.position;
                first.digest = whole.into();
            }
            // Nothing says which of them writes it.
            first.origin = Arc::new(Origin { node: None, ..(*first.origin).clone() });
        }
        is_copy
    });
    sources
}
