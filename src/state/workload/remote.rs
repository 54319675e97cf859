//! What the exchange holds about a workload, and how that is merged with what this node reads.

use std::sync::Arc;

use crate::ledger::Source;
use crate::model::gpu_usage::GpuUsage;
use crate::model::gpu_usage::slow_periods::SlowPeriods;
use crate::model::price_history::PriceHistory;
use crate::model::scheduler::SchedulerState;
use crate::model::snapshot::AccountedJob;
use crate::platform::exchange::{Pin, Pins, SharedJob, SharedSource};
use crate::state::settings::JobSettings;
use crate::state::source::SourceState;
use crate::util::time::Time;

/// The node that reads a job's steps publishes every minute, even if there are no new steps. After
/// this long without a write, its agent counts as lost.
const MAX_NODE_SILENCE_SECS: f64 = 150.0;

/// A node is assumed to hold GPUs still, if a sample no older than this showed that it did.
pub(super) const MAX_HOLDING_AGE_SECS: f64 = 30.0;
/// Another node's steps are only waited for if they are this far ahead of the steps read here.
const MIN_REMOTE_LEAD_SECS: f64 = 2.0;

/// The part of a `Workload` that comes from the exchange. With no exchange, only `pins` is used.
#[derive(Default)]
pub struct RemoteState {
    /// The job's records, as last read or written. They include what this node has published.
    pub shared_job: Arc<SharedJob>,
    /// What the scheduler reports. On the leader, this may be newer than the copy in `shared_job`.
    pub schedule: Arc<SchedulerState>,
    /// The prices that the job's leaders have published. They replace this agent's own.
    pub prices: Option<Arc<PriceHistory>>,
    /// The ids under which the workload's jobs have been exported, by any node.
    pub pins: Pins,
    /// This agent holds the job's lease.
    pub is_leader: bool,
    /// This agent exports the jobs until this time, after which another may have the lease.
    pub exported_until: Time,
    /// Rises with each change to `shared_job`, `schedule`, `prices` or the pins from the exchange.
    pub version: u64,
    /// When the job's records were last read.
    read_at: Time,
    /// Since when compaction has been waiting for another read.
    awaited_since: Option<Time>,
}

/// How late this node learns of the job's steps.
#[derive(Clone, Debug, PartialEq)]
pub enum RemoteLag {
    /// The steps are read on this node, or there are none to wait for.
    Direct,
    /// The steps come from another node, whose latest write is this many seconds old.
    Late(f64),
    /// The steps came from the named node, which has published nothing since the given time.
    Lost(String, Time),
}

impl RemoteState {
    /// Returns whether a node that is not the leader must wait for a read of the exchange before it
    /// compacts. If so, `is_read_awaited` is true until that read.
    pub fn wait_for_fresh_read(&mut self, now: Time) -> bool {
        /// How old the last read may be. This is also how long to wait for an exchange that does
        /// not answer.
        const MAX_READ_AGE_SECS: f64 = 60.0;
        now - self.read_at > MAX_READ_AGE_SECS
            && now - *self.awaited_since.get_or_insert(now) < MAX_READ_AGE_SECS
    }

    pub fn is_read_awaited(&self) -> bool {
        self.awaited_since.is_some()
    }

    pub fn record_read(&mut self, now: Time) {
        self.read_at = now;
        self.awaited_since = None;
    }

    /// Adds the published sources to the local `sources`. Where this node has both a local and a
    /// published digest of a log, the one that has been read further is used.
    pub fn merge_sources(
        &self,
        sources: &mut Vec<Source>,
        node: Option<&str>,
        now: Time,
    ) -> RemoteLag {
        let last_local_step =
            sources.iter().filter_map(|local| local.digest.last_step_line_at()).reduce(f64::max);
        let local_count = sources.len();
        for shared in self.shared_job.sources.values() {
            let is_same = |local: &&mut Source| {
                Some(shared.node()) == node && local.origin.id == shared.origin.id
            };
            match sources[..local_count].iter_mut().find(is_same) {
                Some(local) if local.digest.position < shared.digest.position => {
                    local.digest = shared.digest.clone()
                }
                Some(_) => {}
                None => sources.push(shared.to_ledger_source()),
            }
        }
        let lead = self.shared_job.latest_step_source().filter(|(_, at)| {
            last_local_step
                .is_none_or(|last_local_step| last_local_step < at - MIN_REMOTE_LEAD_SECS)
        });
        match lead.map(|(lead, _)| lead).filter(|lead| !lead.digest.has_exited()) {
            None => RemoteLag::Direct,
            Some(lead) if now - lead.as_of > MAX_NODE_SILENCE_SECS => {
                RemoteLag::Lost(lead.node().to_owned(), lead.as_of)
            }
            Some(lead) => RemoteLag::Late((now - lead.as_of).max(0.0)),
        }
    }

    /// If this agent has lost its state, gives `source` back the digest that it published before.
    /// The log itself may no longer have those lines.
    pub fn restore_published_digest(&self, source: &mut SourceState) {
        if self.shared_job.sources.is_empty()
            || source.is_half_read()
            || source.meta().inherited.is_some()
        {
            return;
        }
        let published = self.shared_job.sources.get(&SharedSource::key_for(&source.meta().origin));
        if let Some(published) =
            published.filter(|published| published.found_at != source.meta().found_at)
            && !source.digest().contains(&published.digest)
        {
            source.inherit(published.digest.clone());
        }
    }

    /// Returns the GPU use of all nodes together, given that of this `node`.
    pub fn total_gpu_usage(&self, local: &GpuUsage, node: Option<&str>, now: Time) -> GpuUsage {
        let mut nodes = vec![local.clone()];
        for (name, (published_at, hardware)) in &self.shared_job.gpu_usage {
            let mut other = GpuUsage::clone(hardware);
            if Some(name.as_str()) == node {
                nodes[0].inherit(&other);
                continue;
            }
            // A node is assumed to keep its GPUs until its next write is overdue.
            if let Some(last) =
                other.holdings.last().filter(|last| published_at - last.to < MAX_HOLDING_AGE_SECS)
            {
                other.extend(now.clamp(last.to, last.to + MAX_NODE_SILENCE_SECS));
            }
            nodes.push(other);
        }
        GpuUsage { slow_periods: self.slow_periods(local, node), ..GpuUsage::sum(&nodes) }
    }

    /// Returns the slow periods of all nodes, given the GPU use of this `node`.
    pub fn slow_periods(&self, local: &GpuUsage, node: Option<&str>) -> SlowPeriods {
        let published = &self.shared_job.slow_periods.periods;
        published.with_node(node, &local.slow_periods, local.sampled_since())
    }

    pub fn training_sources(&self) -> impl Iterator<Item = &SharedSource> {
        self.shared_job.sources.values().filter(|shared| shared.digest.is_training())
    }

    pub fn add_pins(&mut self, pins: impl IntoIterator<Item = Pin>) {
        let before = self.pins.version();
        self.pins.merge(pins);
        self.version += u64::from(self.pins.version() != before);
    }

    /// Gives the listed jobs the ids that they have been exported under, and marks those that this
    /// agent does not export. With an exchange the leader pins new jobs; without one, this does.
    pub fn apply_pins(&mut self, jobs: &mut [AccountedJob], now: Time, settings: &JobSettings) {
        self.pins.apply(jobs);
        for job in jobs {
            let is_pinned = self.pins.contains(&job.id);
            if !settings.has_exchange && !is_pinned && !job.is_half_read {
                self.pins.merge([Pin::for_job(job, now)]);
            }
            let is_ours = !settings.has_exchange || (is_pinned && now < self.exported_until);
            job.is_exported_elsewhere = !is_ours || !settings.exports(job);
        }
    }
}
