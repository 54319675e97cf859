//! Compaction: moves a workload's old history into its base.

use std::sync::{Arc, Mutex};

use super::{Reading, Terms, Workload};
use crate::ledger::{self, Base};
use crate::lock;
use crate::logs::JobKey;
use crate::snapshot::Job;
use crate::time::Time;

const RETRY: f64 = 30.0;

impl Workload {
    /// Moves the base forward, if there is enough history for that. The workload is not locked
    /// while its ledger is computed.
    pub fn settle(
        workload: &Mutex<Self>,
        key: &JobKey,
        now: Time,
        terms: &Terms,
        needed_from: &dyn Fn(&Job) -> Option<Time>,
    ) {
        let Some((reading, events)) = lock(workload).read_if_due(key, now, terms) else { return };
        let pins = lock(workload).remote.pins.clone();
        let needed_from = |job: &Job| {
            let job = Job { id: pins.id_for(&job.id).to_owned(), ..job.clone() };
            needed_from(&job).filter(|_| terms.exports(&job))
        };
        let base =
            ledger::settle(&reading.workload, reading.view, reading.whole_until, &needed_from);
        let mut workload = lock(workload);
        match base {
            Some(base) if workload.revision == reading.version.revision => {
                workload.set_base(Arc::new(base));
            }
            // The base or the set of sources has changed meanwhile. The next pass tries again.
            Some(_) => {}
            None => {
                // What held it back may be gone in a moment, once.
                let is_unchanged = events == workload.tried.0;
                workload.tried = (events, if is_unchanged { now } else { now - RETRY + 2.0 });
            }
        }
    }

    /// The ledger's inputs and their number of events, if compaction is worth a try.
    fn read_if_due(&self, key: &JobKey, now: Time, terms: &Terms) -> Option<(Reading, usize)> {
        if terms.is_shared && !self.remote.is_held {
            return None;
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
        Some((self.read(key, learnt_at.flatten()?, now, terms), events))
    }

    pub(super) fn set_base(&mut self, base: Arc<Base>) {
        self.sources.iter().for_each(|(_, source)| lock(source).trim(&base));
        (self.base, self.tried) = (Some(base), (0, 0.0));
        self.invalidate_ledger();
    }
}
