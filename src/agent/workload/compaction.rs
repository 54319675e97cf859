//! Compaction: moves a workload's old history into its base.

use std::sync::Arc;

use super::{Reading, Terms, Workload};
use crate::ledger::{self, Base};
use crate::lock;
use crate::logs::JobKey;
use crate::snapshot::Job;
use crate::time::Time;

impl Workload {
    /// Moves the base forward, if there is enough history for that.
    pub fn settle(
        &mut self,
        key: &JobKey,
        now: Time,
        terms: &Terms,
        needed_from: &dyn Fn(&Job) -> Option<Time>,
    ) {
        const RETRY: f64 = 30.0;
        if terms.is_shared && !self.remote.is_held {
            return;
        }
        let here: usize = self.sources.iter().map(|(_, own)| lock(own).events()).sum();
        let others = self
            .remote
            .contents
            .parts
            .values()
            .filter(|part| Some(part.node()) != terms.node.as_deref());
        let events = here + others.map(|part| part.digest.events()).sum::<usize>();
        let (tried_with, tried_at) = self.tried;
        let is_worth_a_try = events > tried_with + tried_with / 8 || now - tried_at > RETRY;
        let learnt_at = (events >= ledger::SETTLE_AT && is_worth_a_try).then(|| self.learnt_at());
        let Some(learnt_at) = learnt_at.flatten() else { return };
        let Reading { workload, view, whole_until, .. } = self.read(key, learnt_at, now, terms);
        let needed_from = |job: &Job| {
            let mut job = job.clone();
            self.remote.pin(&mut job, now);
            needed_from(&job).filter(|_| terms.exports(&job))
        };
        let Some(base) = ledger::settle(&workload, view, whole_until, &needed_from) else {
            // What held it back may be gone in a moment, once.
            self.tried = (events, if events == tried_with { now } else { now - RETRY + 2.0 });
            return;
        };
        self.set_base(Arc::new(base));
    }

    pub(super) fn set_base(&mut self, base: Arc<Base>) {
        self.sources.iter().for_each(|(_, source)| lock(source).trim(&base));
        (self.base, self.over, self.tried) = (Some(base), None, (0, 0.0));
    }
}
