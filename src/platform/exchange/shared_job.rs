//! A job's records, decoded: its sources, GPU usage, compacted history and leader's state.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::job_records::{ExchangeRecord, JobRecords};
use super::pins::Pin;
use crate::ledger::{CompactedHistory, Source};
use crate::model::digest::Digest;
use crate::model::export_progress::ExportProgress;
use crate::model::gpu_usage::GpuUsage;
use crate::model::gpu_usage::slow_periods::SlowPeriods;
use crate::model::origin::Origin;
use crate::model::pod_run::SeparationBasis;
use crate::model::price_history::PriceHistory;
use crate::model::redact::{HoldsLogText, Policy, Redactor};
use crate::model::scheduler::SchedulerState;
use crate::util::time::Time;

// The keys of a job's records. They are stored, so their values must not change.
const SOURCE_KEY_PREFIX: &str = "part/";
const GPU_USAGE_KEY_PREFIX: &str = "gpus/";
const SLOW_PERIODS_KEY: &str = "slow-gpus";
const HISTORY_KEY: &str = "base";
const LEADER_STATE_KEY: &str = "steward";
const SEPARATION_KEY: &str = "separation";
/// The size of a job's records above which the metric curves of its oldest sources are thinned.
const THINNING_THRESHOLD_BYTES: usize = 200_000;

/// What the exchange holds about one job, decoded.
///
/// Only [`Self::update`] fills it in. To change the exchange, call the `put_*` methods on a copy of
/// `records`, write that copy, and then pass it to `update`.
#[derive(Clone, Default)]
pub struct SharedJob {
    /// The published sources of all nodes, by [`SharedSource::key`].
    pub sources: BTreeMap<String, SharedSource>,
    /// Each node's GPU usage, with the time at which the node published it.
    pub gpu_usage: BTreeMap<String, (Time, Arc<GpuUsage>)>,
    pub slow_periods: SharedSlowPeriods,
    pub history: Option<Arc<CompactedHistory>>,
    pub leader_state: LeaderState,
    /// The records that the other fields were decoded from.
    pub records: JobRecords,
}

/// One source, as its node last published it. Times are by that node's clock.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedSource {
    pub origin: Arc<Origin>,
    pub digest: Arc<Digest>,
    /// The time up to which the digest is known to be complete.
    pub as_of: Time,
    /// When the agent last saw activity in the source.
    #[serde(rename = "learnt_at")]
    pub last_activity_at: Time,
    /// When the agent began to read the source. This moves if the agent loses its state.
    pub found_at: Time,
}

/// The periods in which GPUs were slow on any of the job's nodes. If two nodes write this at once,
/// one's changes are lost, and it makes them again in a later sync.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedSlowPeriods {
    pub periods: SlowPeriods,
    /// When a node last wrote the job for no other reason than this list.
    pub extra_write_at: Time,
}

/// What a job's leader stores for its successor, so that a handover repeats and loses nothing.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeaderState {
    /// The job ids that have been exported, as chosen by [`super::Pins::to_share`].
    pub pins: Vec<Pin>,
    /// How far each of the newest jobs has been exported, by `Job::key`.
    #[serde(rename = "marks")]
    pub export_progress: BTreeMap<String, ExportProgress>,
    /// Jobs that had ended by this time have been exported in full, and are not in
    /// `export_progress`.
    pub exported_through: Option<Time>,
    /// What Kubernetes has reported about the job.
    #[serde(rename = "schedule")]
    pub scheduler_state: Arc<SchedulerState>,
    /// The id of the latest job, and how many of its interruptions have had a Kubernetes Event.
    pub announced: (String, usize),
    #[serde(rename = "rules")]
    pub settings: Option<super::rules::SharedSettings>,
    /// Read this with `price_history`.
    pub prices: Option<Arc<PriceHistory>>,
}

impl LeaderState {
    /// Returns the prices at which the job has been exported, or `None` if it has had no leader.
    pub fn price_history(&self) -> Option<Arc<PriceHistory>> {
        // A leader of an earlier version applies the prices in its settings to all time.
        let constant =
            || Some(PriceHistory::constant(self.settings.as_ref()?.prices.clone()).into());
        self.prices.clone().or_else(constant)
    }
}

impl SharedSource {
    pub fn node(&self) -> &str {
        self.origin.node.as_deref().unwrap_or_default()
    }

    pub fn to_ledger_source(&self) -> Source {
        Source { origin: self.origin.clone(), digest: self.digest.clone() }
    }

    /// Returns the times of the source's first and last lines.
    pub fn span(&self) -> (Time, Time) {
        self.digest.span.unwrap_or_default()
    }

    pub fn key(&self) -> String {
        Self::key_for(&self.origin)
    }

    /// Returns the key of a source's record. It includes the node, because files on two nodes can
    /// have the same path.
    pub fn key_for(origin: &Origin) -> String {
        format!("{SOURCE_KEY_PREFIX}{}/{}", origin.node.as_deref().unwrap_or_default(), origin.id)
    }

    /// Whether this source has anything that its published `copy` lacks.
    pub fn differs_from(&self, copy: &Self) -> bool {
        let ours = &self.digest;
        let other = &copy.digest;
        let extent = |digest: &Digest| (digest.span, digest.exit_is_final, digest.events.len());
        match self.progress().cmp(&copy.progress()) {
            std::cmp::Ordering::Equal => {
                extent(ours) != extent(other)
                    || ours.writers != other.writers
                    || self.origin != copy.origin
            }
            order => order.is_gt(),
        }
    }

    fn progress(&self) -> [u64; 2] {
        [self.digest.position, self.digest.has_exited().into()]
    }

    /// Returns the record's version. Progress through the log comes first, so that a node's clock
    /// only breaks ties.
    fn version(&self) -> [u64; 3] {
        let [position, has_exited] = self.progress();
        [position, has_exited, (self.as_of * 1e3) as u64]
    }

    fn record(&self, policy: Policy) -> ExchangeRecord {
        // A log without dates cannot be compared with the cut, so compaction never drops it.
        let until = self.digest.is_dated().then(|| self.span().1);
        ExchangeRecord::redacted(&self.version(), until, self, policy)
    }
}

impl HoldsLogText for SharedSource {
    fn redact(&mut self, gate: &dyn Redactor) {
        self.digest.redact(gate);
    }
}

impl HoldsLogText for LeaderState {
    fn redact(&mut self, gate: &dyn Redactor) {
        self.scheduler_state.redact(gate);
        self.export_progress.values_mut().for_each(|progress| progress.redact(gate));
    }
}

impl SharedJob {
    /// Decodes the records that have changed since the last call. A damaged record is skipped with
    /// a warning. The sources in `written` were just encoded by this agent, and are taken as they
    /// are.
    pub fn update(&mut self, records: &JobRecords, written: &[SharedSource]) {
        self.sources.retain(|key, _| records.entries.contains_key(key));
        self.gpu_usage.retain(|node, _| {
            records.entries.contains_key(&format!("{GPU_USAGE_KEY_PREFIX}{node}"))
        });
        let known = std::mem::replace(&mut self.records, records.clone()).entries;
        for (key, record) in
            records.entries.iter().filter(|(key, record)| known.get(*key) != Some(record))
        {
            let matches_record =
                |source: &&SharedSource| record.version == source.version() && source.key() == *key;
            if let Some(source) = written.iter().find(matches_record) {
                self.sources.insert(key.clone(), source.clone());
            } else if let Err(error) = self.decode_record(key, record) {
                let job = records.job.as_ref().map(|job| &job.name);
                warn!(job, record = ?key, "ignoring a record in the exchange that cannot be read: {error:#}");
            }
        }
    }

    fn decode_record(&mut self, key: &str, record: &ExchangeRecord) -> Result<()> {
        match key {
            HISTORY_KEY => self.history = Some(record.read()?),
            SLOW_PERIODS_KEY => self.slow_periods = record.read()?,
            LEADER_STATE_KEY => self.leader_state = record.read()?,
            _ if key.starts_with(SOURCE_KEY_PREFIX) => {
                let source: SharedSource = record.read()?;
                ensure!(
                    source.digest.is_valid() && source.key() == key,
                    "the source's digest is invalid, or stored under the wrong key"
                );
                self.sources.insert(key.to_owned(), source);
            }
            _ => {
                if let Some(node) = key.strip_prefix(GPU_USAGE_KEY_PREFIX) {
                    self.gpu_usage.insert(node.to_owned(), record.read()?);
                }
            }
        }
        Ok(())
    }

    /// Returns the nodes that have published a source, the most recent first.
    pub fn nodes(&self) -> Vec<&str> {
        let mut sources: Vec<&SharedSource> = self.sources.values().collect();
        sources.sort_by(|a, b| b.as_of.total_cmp(&a.as_of));
        let nodes: indexmap::IndexSet<&str> = sources.into_iter().map(SharedSource::node).collect();
        nodes.into_iter().collect()
    }

    /// Returns the source with the latest step line, and the time of that line.
    pub fn latest_step_source(&self) -> Option<(&SharedSource, Time)> {
        let last_steps = self
            .sources
            .values()
            .filter_map(|source| Some((source, source.digest.last_step_line_at()?)));
        last_steps.max_by(|a, b| a.1.total_cmp(&b.1))
    }
}

impl JobRecords {
    pub fn put_source(&mut self, source: &SharedSource, policy: Policy) {
        self.put(&source.key(), source.record(policy));
    }

    pub fn put_gpu_usage(&mut self, node: &str, gpu_usage: &Arc<GpuUsage>, now: Time) {
        let key = format!("{GPU_USAGE_KEY_PREFIX}{node}");
        let until = gpu_usage.holdings.last().map(|last| last.to);
        self.put(
            &key,
            ExchangeRecord::without_log_text(&self.next_version(&key), until, &(now, gpu_usage)),
        );
    }

    pub fn put_slow_periods(&mut self, slow_periods: &SharedSlowPeriods) {
        let version = self.next_version(SLOW_PERIODS_KEY);
        self.put(SLOW_PERIODS_KEY, ExchangeRecord::without_log_text(&version, None, slow_periods));
    }

    /// Stores the compacted history, and drops the records that it covers.
    pub fn put_history(&mut self, history: &CompactedHistory, policy: Policy) {
        self.put(
            HISTORY_KEY,
            ExchangeRecord::redacted(&[(history.cut() * 1e6) as u64], None, history, policy),
        );
        self.cut_at(history.cut());
    }

    pub fn put_leader_state(&mut self, leader_state: &LeaderState, policy: Policy) {
        self.put(
            LEADER_STATE_KEY,
            ExchangeRecord::redacted(
                &self.next_version(LEADER_STATE_KEY),
                None,
                leader_state,
                policy,
            ),
        );
    }

    pub fn has_leader_state(&self) -> bool {
        self.entries.contains_key(LEADER_STATE_KEY)
    }

    /// Records that the workload's pods are independent runs, and drops their sources for good.
    pub fn put_separation(&mut self, basis: SeparationBasis, version: u64) {
        self.put(SEPARATION_KEY, ExchangeRecord::without_log_text(&[version], None, &basis));
        self.cut_at(f64::MAX);
    }

    /// Returns why the workload's pods are independent runs, if a node has found that they are.
    pub fn separation(&self) -> Option<SeparationBasis> {
        self.entries.get(SEPARATION_KEY)?.read().ok()
    }

    /// Shrinks the oldest sources until the records fit in `THINNING_THRESHOLD_BYTES`, as a job
    /// with many attempts needs. Only metric curves and old phases lose detail.
    pub fn thin(&mut self, shared: &SharedJob, policy: Policy) {
        let mut sources: Vec<(&String, &SharedSource)> = shared.sources.iter().collect();
        sources.sort_by(|a, b| a.1.as_of.total_cmp(&b.1.as_of));
        for (key, source) in sources {
            if self.size() <= THINNING_THRESHOLD_BYTES {
                return;
            }
            // Skip a record that is newer than its decoded copy.
            let read = shared.records.entries.get(key);
            let known = self.entries.get(key).filter(|record| read == Some(record));
            if let Some((known, digest)) = known.zip(source.digest.thinned()) {
                let thinned = SharedSource { digest: digest.into(), ..source.clone() };
                let version = [known.version.as_slice(), &[1]].concat();
                self.put(key, ExchangeRecord::redacted(&version, known.until, &thinned, policy));
            }
        }
    }
}
