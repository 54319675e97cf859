//! Keeps a workload's memory bounded, whatever its logs hold.
//!
//! Old events are replaced by their totals in the workload's compacted history, which covers
//! everything before a time called the cut. Reading can outrun compaction, so each source pauses
//! once its digest outweighs its allowance, and gets a new allowance after the next compaction.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tracing::warn;

use super::{Workload, WorkloadCopy, retention};
use crate::ledger::{self, CompactedHistory, Compaction, NoCut};
use crate::model::job_key::JobKey;
use crate::model::snapshot::{AccountedJob, Caveat};
use crate::platform::health::Health;
use crate::state::cluster_link::ClusterLink;
use crate::state::contain::catch_job_panic;
use crate::state::settings::JobSettings;
use crate::state::source::{MIN_ALLOWANCE, SourceHandle};
use crate::util::sync::lock;
use crate::util::time::Time;

/// The wait before retrying a compaction that was held back, such as by spans that are not sent
/// yet.
const FIRST_RETRY_SECS: f64 = 2.0;
/// The wait before further retries, while the load stays the same.
const RETRY_SECS: f64 = 30.0;
/// Each compaction copies the history's finished jobs. So the allowance grows by this much for each
/// of them, which keeps the total cost linear.
const ALLOWANCE_PER_FINISHED_JOB: usize = 8;

/// What a compaction needs besides its workload.
pub struct CompactionContext<'a> {
    pub settings: &'a JobSettings,
    pub health: &'a Health,
    pub cluster_link: &'a ClusterLink,
    /// Returns the time from which a job's spans have yet to be sent, so that history must stay.
    pub unsent_from: &'a dyn Fn(&AccountedJob) -> Option<Time>,
}

/// The last compaction that made no cut, so that it is not repeated while nothing changes.
#[derive(Default)]
pub(super) struct FailedCompaction {
    load: CompactionLoad,
    retry_at: Time,
}

/// How much a workload holds, and how much of that could be compacted.
#[derive(Clone, Copy, Default, PartialEq)]
struct CompactionLoad {
    weight: usize,
    limit: usize,
    /// The latest possible cut: no source has unread events before this time.
    read_until: Time,
}

impl CompactionLoad {
    fn is_over_limit(self) -> bool {
        self.weight > self.limit
    }
}

impl Workload {
    /// Moves the cut forward if there are enough events for that, and resumes paused sources.
    /// Returns whether any source must stay paused. The workload is not locked while its ledger is
    /// computed.
    ///
    /// With an exchange, only the leader compacts routinely. Other nodes do so only over the limit.
    pub fn compact(
        workload: &Mutex<Self>,
        key: &JobKey,
        now: Time,
        context: &CompactionContext<'_>,
    ) -> bool {
        let CompactionContext { settings, health, cluster_link, unsent_from } = *context;
        let mut locked = lock(workload);
        // Only sources that are already paused may be resumed below. One that pauses later has
        // events that this compaction has not seen.
        let all = locked.sources.iter().map(|(_, source)| source);
        let paused: Vec<SourceHandle> =
            all.filter(|source| lock(source).awaits_compaction()).cloned().collect();
        if let Some(history) = &locked.history {
            // A log that is read late or re-read may hold events that the history already accounts
            // for.
            paused.iter().for_each(|source| lock(source).trim(history));
        }
        let mut load = locked.load(settings);
        let is_leader = !settings.has_exchange || locked.remote.is_leader;
        // The latest cut wins in the exchange, so this one must build on the history that is there.
        if !is_leader && load.is_over_limit() && locked.remote.wait_for_fresh_read(now) {
            cluster_link.request_sync();
            return true;
        }
        if (is_leader || load.is_over_limit())
            && locked.is_worth_compacting(load, now)
            && let Some(captured) = locked.capture_if_training(key, now, settings)
        {
            let pins = locked.remote.pins.clone();
            drop(locked);
            let needed_from = |job: &AccountedJob| {
                let job = job.with_id(pins.id_for(&job.id));
                if settings.exports(&job) { unsent_from(&job) } else { None }
            };
            let outcome = catch_job_panic(key, || {
                Some(next_history(&captured, load.read_until, now, settings, &needed_from))
            });
            locked = lock(workload);
            if locked.revision != captured.version.revision {
                // The history or the set of sources has changed meanwhile. The next pass tries
                // again.
                return !paused.is_empty();
            }
            match outcome.unwrap_or(Err(NoCut::TooLittleHistory)) {
                Ok(NextHistory { mut history, losses }) => {
                    if !is_leader {
                        history.add_caveat(Caveat::CompactedBeforeSync);
                    }
                    losses.report(key, health, &mut locked.has_warned_of_limit);
                    locked.set_history(Arc::new(history));
                    load = locked.load(settings);
                }
                Err(cause) => locked.record_failed_compaction(cause, load, now),
            }
        }
        let still_paused = paused.iter().filter(|source| !locked.resume(source, load, key, health));
        still_paused.count() > 0
    }

    /// Replaces the history, and trims all sources to its cut.
    pub(super) fn set_history(&mut self, history: Arc<CompactedHistory>) {
        self.sources.iter().for_each(|(_, source)| lock(source).trim(&history));
        self.history = Some(history);
        self.failed_compaction = FailedCompaction::default();
        self.invalidate_ledger();
    }

    fn load(&self, settings: &JobSettings) -> CompactionLoad {
        let parts = self.remote.shared_job.sources.values();
        let remote = parts.filter(|shared| Some(shared.node()) != settings.node.as_deref());
        let local = self.sources.iter().map(|(_, source)| lock(source).weight());
        let weight: usize = local.chain(remote.map(|shared| shared.digest.weight())).sum();
        let limit = ledger::weight_limit(self.sources.len() + self.remote.shared_job.sources.len());
        let unread_from = self.sources.iter().filter_map(|(_, source)| {
            let source = lock(source);
            // Over the limit, the other sources would wait for ever for one that cannot be read.
            (weight <= limit || source.is_being_read()).then(|| source.unread_from())
        });
        CompactionLoad { weight, limit, read_until: unread_from.fold(f64::MAX, f64::min) }
    }

    fn is_worth_compacting(&self, load: CompactionLoad, now: Time) -> bool {
        let FailedCompaction { load: before, retry_at } = self.failed_compaction;
        let has_grown = load.weight > before.weight + before.weight / 8;
        load.weight >= ledger::MIN_WEIGHT_TO_COMPACT
            && load.read_until > f64::MIN
            && (has_grown || now >= retry_at || (load.is_over_limit() && load != before))
    }

    fn record_failed_compaction(&mut self, cause: NoCut, load: CompactionLoad, now: Time) {
        let retry_at = match cause {
            NoCut::TooLittleHistory => f64::MAX,
            NoCut::HeldBack if load == self.failed_compaction.load => now + RETRY_SECS,
            NoCut::HeldBack => now + FIRST_RETRY_SECS,
        };
        self.failed_compaction = FailedCompaction { load, retry_at };
    }

    /// Gives a paused source a new allowance, unless it must wait. Returns whether it was resumed.
    fn resume(
        &mut self,
        source: &SourceHandle,
        load: CompactionLoad,
        key: &JobKey,
        health: &Health,
    ) -> bool {
        let mut source = lock(source);
        // The cut cannot pass the source that is furthest behind, so only that one may grow.
        if load.is_over_limit() && source.unread_from() > load.read_until {
            return false;
        }
        // To get this far over the limit, a forced compaction must have failed.
        if source.weight() > load.limit + MIN_ALLOWANCE {
            source.drop_oldest(load.limit / 2);
            health.drops.old_events.fetch_add(1, Relaxed);
            if !std::mem::replace(&mut self.has_warned_of_limit, true) {
                warn!(
                    job = key.name,
                    "a log has too many events that cannot be compacted, so its oldest are dropped"
                );
            }
        }
        // Growing by half each time keeps the total cost of failed compactions linear.
        let growth = (source.weight() / 2).min(load.limit.saturating_sub(load.weight));
        let finished_jobs = self.history.as_ref().map_or(0, |history| history.finished.len());
        source.resume(growth.max(MIN_ALLOWANCE).max(finished_jobs * ALLOWANCE_PER_FINISHED_JOB));
        true
    }
}

struct NextHistory {
    history: CompactedHistory,
    losses: Losses,
}

/// What a compaction gave up to stay within the limits.
struct Losses {
    has_unsent_spans: bool,
    finished_jobs: usize,
}

fn next_history(
    captured: &WorkloadCopy,
    read_until: Time,
    now: Time,
    settings: &JobSettings,
    needed_from: &dyn Fn(&AccountedJob) -> Option<Time>,
) -> Result<NextHistory, NoCut> {
    let Compaction { mut history, drops_needed_history } =
        ledger::compact(&captured.input, captured.view, read_until, needed_from)?;
    retention::forget_expired(
        &mut history,
        settings.keep_finished_secs - (now - captured.last_activity_at),
    );
    let finished_jobs = retention::forget_beyond_limit(&mut history, settings.has_exchange);
    Ok(NextHistory {
        history,
        losses: Losses { has_unsent_spans: drops_needed_history, finished_jobs },
    })
}

impl Losses {
    fn report(&self, key: &JobKey, health: &Health, has_warned: &mut bool) {
        let drops = &health.drops;
        drops.unsent_spans.fetch_add(self.has_unsent_spans.into(), Relaxed);
        drops.finished_jobs.fetch_add(self.finished_jobs as u64, Relaxed);
        let message = if self.finished_jobs > 0 {
            "this workload has too many finished jobs, so the oldest are forgotten early"
        } else if self.has_unsent_spans {
            "this job's history has reached the memory limit, so its oldest spans will not be sent; its totals are not affected"
        } else {
            return;
        };
        if !std::mem::replace(has_warned, true) {
            warn!(job = key.name, "{message}");
        }
    }
}
