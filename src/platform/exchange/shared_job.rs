//! What a job's records say.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::job_records::{JobRecords, Record};
use super::pins::Pin;
use crate::ledger::{CompactedHistory, Source};
use crate::model::digest::Digest;
use crate::model::export_progress::ExportProgress;
use crate::model::gpu_usage::GpuUsage;
use crate::model::origin::Origin;
use crate::model::redact::{Gate, HoldsLogText, Policy};
use crate::model::scheduler::SchedulerState;
use crate::util::time::Time;

const PART: &str = "part/";
const GPUS: &str = "gpus/";
const BASE: &str = "base";
const STEWARD: &str = "steward";
/// Above this many bytes, the curves of the oldest parts are thinned.
const COMFORTABLE: usize = 200_000;

#[derive(Clone, Default)]
pub struct SharedJob {
    pub parts: BTreeMap<String, SharedSource>,
    /// By node, each with when it was written.
    pub hardware: BTreeMap<String, (Time, Arc<GpuUsage>)>,
    pub base: Option<Arc<CompactedHistory>>,
    pub steward: LeaderState,
    /// What it was read from.
    pub dossier: JobRecords,
}

/// One source, as its node last told of it. Times are by that node's clock.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedSource {
    pub origin: Arc<Origin>,
    pub digest: Arc<Digest>,
    /// The source had nothing more to say until then.
    pub as_of: Time,
    pub learnt_at: Time,
    /// When the agent began to read it. One that has lost its state has begun again.
    pub found_at: Time,
}

/// What whoever exports the job leaves for the next.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeaderState {
    /// Those that `Pins::to_share` has chosen.
    pub pins: Vec<Pin>,
    /// By `Job::key`, for the newest jobs.
    pub marks: BTreeMap<String, ExportProgress>,
    /// Stands for the marks of older jobs: those that had ended by then have been exported in full.
    pub exported_through: Option<Time>,
    pub schedule: Arc<SchedulerState>,
    /// The id of the latest job, and how many of its interruptions have been announced.
    pub announced: (String, usize),
    pub rules: Option<super::rules::Rules>,
}

impl SharedSource {
    pub fn node(&self) -> &str {
        self.origin.node.as_deref().unwrap_or_default()
    }

    pub fn source(&self) -> Source {
        Source { origin: self.origin.clone(), digest: self.digest.clone() }
    }

    pub fn span(&self) -> (Time, Time) {
        self.digest.span.unwrap_or_default()
    }

    pub fn key(&self) -> String {
        Self::key_of(&self.origin)
    }

    /// Files on two nodes may have one path.
    pub fn key_of(origin: &Origin) -> String {
        format!("{PART}{}/{}", origin.node.as_deref().unwrap_or_default(), origin.id)
    }

    /// Whether it tells of anything that an earlier copy does not.
    pub fn differs_from(&self, copy: &Self) -> bool {
        let (own, other) = (&self.digest, &copy.digest);
        let rest = |digest: &Digest| (digest.span, digest.is_over, digest.marks.len());
        match self.progress().cmp(&copy.progress()) {
            std::cmp::Ordering::Equal => rest(own) != rest(other) || self.origin != copy.origin,
            order => order.is_gt(),
        }
    }

    fn progress(&self) -> [u64; 2] {
        [self.digest.position, self.digest.has_exited().into()]
    }

    fn version(&self) -> [u64; 3] {
        let [position, has_exited] = self.progress();
        [position, has_exited, (self.as_of * 1e3) as u64]
    }

    fn record(&self, policy: Policy) -> Record {
        // Dates are all that a cut can be compared with.
        let until = self.digest.is_dated().then(|| self.span().1);
        Record::redacted(&self.version(), until, self, policy)
    }
}

impl HoldsLogText for SharedSource {
    fn redact(&mut self, gate: &dyn Gate) {
        self.digest.redact(gate);
    }
}

impl HoldsLogText for LeaderState {
    fn redact(&mut self, gate: &dyn Gate) {
        self.schedule.redact(gate);
        self.marks.values_mut().for_each(|marks| marks.redact(gate));
    }
}

impl SharedJob {
    /// Reads the records that have changed, but for those of the parts just `written`. One that is
    /// unsound is left out.
    pub fn update(&mut self, dossier: &JobRecords, written: &[SharedSource]) {
        self.parts.retain(|key, _| dossier.records.contains_key(key));
        self.hardware.retain(|node, _| dossier.records.contains_key(&format!("{GPUS}{node}")));
        let known = std::mem::replace(&mut self.dossier, dossier.clone()).records;
        for (key, record) in
            dossier.records.iter().filter(|(key, own)| known.get(*key) != Some(own))
        {
            let is_its =
                |part: &&SharedSource| record.version == part.version() && part.key() == *key;
            if let Some(part) = written.iter().find(is_its) {
                self.parts.insert(key.clone(), part.clone());
            } else if let Err(error) = self.take(key, record) {
                let job = dossier.job.as_ref().map(|job| &job.name);
                warn!(job, record = ?key, "a record in the exchange cannot be read, and is left out: {error:#}");
            }
        }
    }

    fn take(&mut self, key: &str, record: &Record) -> Result<()> {
        match key {
            BASE => self.base = Some(record.read()?),
            STEWARD => self.steward = record.read()?,
            _ if key.starts_with(PART) => {
                let part: SharedSource = record.read()?;
                ensure!(part.digest.is_sound() && part.key() == key, "it contradicts itself");
                self.parts.insert(key.to_owned(), part);
            }
            _ => {
                if let Some(node) = key.strip_prefix(GPUS) {
                    self.hardware.insert(node.to_owned(), record.read()?);
                }
            }
        }
        Ok(())
    }

    /// By their latest word, the latest first.
    pub fn nodes(&self) -> Vec<&str> {
        let mut parts: Vec<&SharedSource> = self.parts.values().collect();
        parts.sort_by(|a, b| b.as_of.total_cmp(&a.as_of));
        let nodes: indexmap::IndexSet<&str> = parts.into_iter().map(SharedSource::node).collect();
        nodes.into_iter().collect()
    }

    /// The part with the latest step report, and when that came.
    pub fn lead(&self) -> Option<(&SharedSource, Time)> {
        let all = self.parts.values().filter_map(|part| Some((part, part.digest.last_report()?)));
        all.max_by(|a, b| a.1.total_cmp(&b.1))
    }
}

impl JobRecords {
    pub fn put_part(&mut self, part: &SharedSource, policy: Policy) {
        self.put(&part.key(), part.record(policy));
    }

    pub fn put_hardware(&mut self, node: &str, hardware: &Arc<GpuUsage>, now: Time) {
        let (key, until) = (format!("{GPUS}{node}"), hardware.holdings.last().map(|last| last.to));
        self.put(&key, Record::without_log_text(&self.next_version(&key), until, &(now, hardware)));
    }

    pub fn put_base(&mut self, base: &CompactedHistory, policy: Policy) {
        self.put(BASE, Record::redacted(&[(base.cut() * 1e6) as u64], None, base, policy));
        self.cut_at(base.cut());
    }

    pub fn put_steward(&mut self, steward: &LeaderState, policy: Policy) {
        self.put(STEWARD, Record::redacted(&self.next_version(STEWARD), None, steward, policy));
    }

    /// Makes room, where a job has had many attempts. Only curves and old phases pay for it.
    pub fn thin(&mut self, contents: &SharedJob, policy: Policy) {
        let mut parts: Vec<(&String, &SharedSource)> = contents.parts.iter().collect();
        parts.sort_by(|a, b| a.1.as_of.total_cmp(&b.1.as_of));
        for (key, part) in parts {
            if self.size() <= COMFORTABLE {
                return;
            }
            // The record may be newer than what was read of it.
            let read = contents.dossier.records.get(key);
            let known = self.records.get(key).filter(|own| read == Some(own));
            if let Some((known, digest)) = known.zip(part.digest.thinned()) {
                let thinned = SharedSource { digest: digest.into(), ..part.clone() };
                let version = [known.version.as_slice(), &[1]].concat();
                self.put(key, Record::redacted(&version, known.until, &thinned, policy));
            }
        }
    }
}
