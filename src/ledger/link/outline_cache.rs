//! Keeps outlines between the agent's passes, since each costs a run of the ledger.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::Unlinked;
use super::outline::{self, Outline};
use crate::model::digest::Digest;
use crate::model::job_key::JobKey;

/// The latest outline of each workload, with the digests of the logs that it was made from. A log
/// that changes gets a new digest, while event files that grow or move leave the outline valid.
#[derive(Default)]
pub struct OutlineCache(BTreeMap<JobKey, CachedOutline>);

struct CachedOutline {
    digests: Vec<Weak<Digest>>,
    outline: Option<Arc<Outline>>,
}

impl OutlineCache {
    /// Like `outline::of_all`, but gives `None` for a workload that is not wanted.
    pub(super) fn outlines(
        &mut self,
        workloads: &[Unlinked],
        is_wanted: impl Fn(&Unlinked) -> bool,
    ) -> Vec<Option<Arc<Outline>>> {
        let mut previous = std::mem::take(&mut self.0);
        let outline = |workload: &Unlinked| {
            let digests: Vec<_> = workload.logs().map(|log| Arc::downgrade(&log.digest)).collect();
            let is_current = |cached: &CachedOutline| {
                cached.digests.iter().map(Weak::as_ptr).eq(digests.iter().map(Weak::as_ptr))
            };
            let is_wanted = is_wanted(workload);
            let cached = previous.remove(&workload.key).filter(is_current).or_else(|| {
                is_wanted.then(|| CachedOutline { digests, outline: outline::of(workload) })
            })?;
            let outline = cached.outline.clone().filter(|_| is_wanted);
            self.0.insert(workload.key.clone(), cached);
            outline
        };
        workloads.iter().map(outline).collect()
    }

    /// Returns the outline that is kept for a workload.
    #[cfg(test)]
    pub fn get(&self, name: &str) -> Option<Arc<Outline>> {
        self.0.iter().find(|(key, _)| key.name == name)?.1.outline.clone()
    }
}
