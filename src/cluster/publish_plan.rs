//! Chooses which of this node's sources to publish in a sync.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::Source;
use crate::model::snapshot::AccountedJob;
use crate::platform::exchange::{EventTopic, NoveltyCheck, SharedJob, SharedSource};
use crate::util::time::Time;

/// How often published data is refreshed if it is not urgent: a source without the latest step, GPU
/// usage, or the confirmation that a job is still silent.
pub const SLOW_REFRESH_SECS: f64 = 60.0;
/// How long after a source's last line other nodes have published all that they will about it. A
/// source that still adds nothing is then no longer compared.
const FINAL_AFTER_SECS: f64 = 120.0;

/// The result of comparing the local sources with the exchange.
#[derive(Default)]
pub struct PublishPlan {
    /// The sources to publish now.
    pub sources: Vec<SharedSource>,
    /// One of `sources` has something that no other node has published.
    pub has_news: bool,
    /// A running local source is core: see [`NoveltyCheck::is_core`].
    pub is_core: bool,
    /// A source was held back but may yet turn out to add something, so another sync is needed.
    pub may_have_more: bool,
}

/// Makes a [`PublishPlan`] for each sync of one job, and remembers what earlier syncs found.
#[derive(Default)]
pub struct PublishPlanner {
    /// The topics that other nodes have published before this node did.
    pub covered_topics: BTreeSet<EventTopic>,
    /// The sources that add nothing, by key, with their position and whether they had exited. They
    /// are skipped until one of those changes.
    redundant: BTreeMap<String, (u64, bool)>,
}

/// The inputs to [`PublishPlanner::choose`], other than the local sources.
pub struct PublishContext<'a> {
    pub shared: &'a SharedJob,
    /// The seconds between two routine writes of the job.
    pub write_interval: f64,
    pub now: Time,
    pub is_leader: bool,
    /// This node has published news recently.
    pub has_recent_news: bool,
    /// The agent is stopping, so this is its last chance to publish.
    pub is_last: bool,
    /// The job is training or stalled, so other nodes expect steps.
    pub is_running: bool,
    /// Runs the ledger on the given sources.
    pub compute_jobs: &'a dyn Fn(Vec<Source>) -> Vec<AccountedJob>,
}

impl PublishPlanner {
    /// Returns the `local` sources that have news, or are due for a routine refresh.
    pub fn choose(&mut self, local: &[SharedSource], inputs: &PublishContext<'_>) -> PublishPlan {
        let PublishContext { write_interval, now, .. } = *inputs;
        let mut plan = PublishPlan::default();
        let mut shared = inputs.shared.clone();
        let mut redundant = BTreeMap::new();
        let mut optional = Vec::new();
        for source in local {
            let key = source.key();
            let state = (source.digest.position, source.digest.has_exited());
            if self.redundant.get(&key) == Some(&state) {
                redundant.insert(key, state);
                continue;
            }
            let copy = shared.sources.get(&key);
            let silent_secs = now - source.last_activity_at;
            let novelty = NoveltyCheck {
                local: source,
                shared: &shared,
                covered_topics: &self.covered_topics,
                write_interval,
                now,
            };
            let is_core = novelty.is_core() || (inputs.is_leader && silent_secs < FINAL_AFTER_SECS);
            plan.is_core |= is_core && !source.digest.has_exited();
            let age = copy.map_or(f64::MAX, |copy| now - copy.as_of + 0.1);
            if copy.is_some_and(|copy| !source.differs_from(copy)) {
                // Publishing an unchanged source shows that the job is silent, and not its agent.
                let is_awaited =
                    inputs.is_running && novelty.has_latest_step() && !source.digest.has_exited();
                plan.sources.extend((is_awaited && age >= write_interval).then(|| source.clone()));
                continue;
            }
            let is_routine = match copy {
                None => is_core,
                Some(_) if source.digest.has_exited() => true,
                Some(copy) if copy.digest.writers != source.digest.writers => true,
                Some(_) if novelty.has_latest_step() => age >= write_interval || inputs.is_last,
                Some(_) => {
                    (is_core || inputs.has_recent_news)
                        && (age >= SLOW_REFRESH_SECS
                            || silent_secs >= 2.0 * write_interval
                            || inputs.is_last)
                }
            };
            let topics = novelty.topics();
            let changes_ledger = || {
                let ledger_sources = |shared: &SharedJob| {
                    shared.sources.values().map(SharedSource::to_ledger_source).collect()
                };
                let mut with_source = shared.clone();
                with_source.sources.insert(key.clone(), source.clone());
                novelty.changes_ledger(
                    &(inputs.compute_jobs)(ledger_sources(&with_source)),
                    &(inputs.compute_jobs)(ledger_sources(&shared)),
                )
            };
            let is_news = topics.values().any(|is_unpublished| *is_unpublished)
                || novelty.has_unpublished_phases()
                || (!is_routine && (novelty.has_overdue_steps() || changes_ledger()));
            for (topic, is_unpublished) in topics {
                if is_unpublished {
                    self.covered_topics.remove(&topic);
                } else if copy.is_none() {
                    self.covered_topics.insert(topic);
                }
            }
            plan.has_news |= is_news;
            if is_news || is_routine {
                shared.sources.insert(key, source.clone());
                plan.sources.push(source.clone());
            } else if silent_secs > FINAL_AFTER_SECS {
                redundant.insert(key, state);
            } else {
                plan.may_have_more = true;
                optional.extend(copy.map(|_| source.clone()));
            }
        }
        // If there is a write anyway, refresh the other published sources with it.
        if !plan.sources.is_empty() {
            plan.sources.append(&mut optional);
        }
        self.redundant = redundant;
        plan
    }
}
