//! What the agent stores, as records, and which of them have changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::ledger::CompactedHistory;
use crate::model::digest::TimeBasis;
use crate::model::export_progress::ExportProgress;
use crate::model::gpu_usage::GpuUsage;
use crate::model::job_key::JobKey;
use crate::output::progress::ExportTracker;
use crate::parse::reader::Saved;
use crate::platform::store::{Change, Record};
use crate::state::agent_state::AgentState;
use crate::state::contain::contained;
use crate::state::journal_position::ResumePoint;
use crate::state::registry::Registry;
use crate::state::source::{SourceMeta, SourceState};
use crate::state::workload::{ExportState, ExportVersion, Workload};
use crate::util::codec::{Damage, decode, encode};
use crate::util::sync::lock;
use crate::util::time::{self, Time};

const SOURCE: &str = "source";
const BASE: &str = "base";
const GPUS: &str = "gpus";
const EXPORT: &str = "export";
const MARKS: &str = "marks";
const AGENT: &str = "agent";

#[derive(Serialize, Deserialize)]
struct SourceRecord {
    job: JobKey,
    notes: SourceMeta,
    reader: Saved,
}

#[derive(Serialize, Deserialize)]
struct BaseRecord {
    job: JobKey,
    base: Arc<CompactedHistory>,
}

#[derive(Serialize, Deserialize)]
struct GpusRecord {
    job: JobKey,
    hardware: Arc<GpuUsage>,
}

#[derive(Serialize, Deserialize)]
struct ExportRecord {
    job: JobKey,
    state: ExportState,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct AgentRecord {
    /// False in a state that was written by a version with no `ExportRecord`.
    has_export_records: bool,
    /// When the agent was last known to be reading.
    alive_at: Time,
    journal: Option<ResumePoint>,
}

/// What the store holds.
#[derive(Default)]
pub struct Stored {
    /// The version of each, by its number.
    sources: BTreeMap<u64, u64>,
    /// The cut of each.
    bases: BTreeMap<String, Time>,
    /// When each last held a GPU, and last had a fault.
    gpus: BTreeMap<String, HardwareVersion>,
    /// `None` for one that was not restored, and is to be replaced or removed.
    exports: BTreeMap<String, Option<ExportVersion>>,
    marks: BTreeMap<String, ExportProgress>,
    /// How many logs of live jobs train, or `None` if a runtime does not stamp them all.
    pub stamped_logs: Option<u32>,
}

/// Gives all of the records to the registry and the exporters, or none if any is damaged.
pub fn restore(
    records: Vec<Record>,
    state: &AgentState,
    exported: &ExportTracker,
) -> Result<Stored> {
    let registry = &state.registry;
    let (mut stored, mut agent) = (Stored::default(), AgentRecord::default());
    let (mut sources, mut bases, mut gpus) = (Vec::new(), Vec::new(), Vec::new());
    let mut exports = Vec::new();
    let damaged = |error: anyhow::Error| anyhow!(Damage(error.to_string()));
    for Record { kind, key, value } in records {
        match kind.as_str() {
            SOURCE => {
                let number: u64 = key.parse().map_err(|_| Damage(format!("a key is {key:?}")))?;
                stored.sources.insert(number, 0);
                let read = decode(&value).and_then(|SourceRecord { job, notes, reader }| {
                    let library = state.profiles.library_for(notes.profile.as_deref());
                    Ok((job, notes, reader.restore(library)?))
                });
                match read {
                    Ok(source) => sources.push((number, source)),
                    Err(error) if error.is::<Damage>() => return Err(error),
                    // It is as it was written, so the others are none the worse.
                    Err(error) => {
                        warn!("cannot take up a stored log ({error:#}); reading it again")
                    }
                }
            }
            BASE => {
                let record: BaseRecord = decode(&value).map_err(damaged)?;
                stored.bases.insert(key, record.base.cut());
                bases.push(record);
            }
            GPUS => {
                let record: GpusRecord = decode(&value).map_err(damaged)?;
                stored.gpus.insert(key, version_of(&record.hardware));
                gpus.push(record);
            }
            EXPORT => exports.push((key, decode::<ExportRecord>(&value).map_err(damaged)?)),
            MARKS => _ = stored.marks.insert(key, decode(&value).map_err(damaged)?),
            AGENT => agent = decode(&value).map_err(damaged)?,
            _ => {}
        }
    }
    sources.sort_by_key(|(number, _)| *number);
    for (number, (job, notes, reader)) in sources {
        registry.insert_source(job, number, SourceState::new(notes, reader, agent.alive_at));
    }
    registry.reserve_source_numbers(stored.sources.keys().max().copied().unwrap_or(0));
    for BaseRecord { job, base } in bases {
        registry.update_workload(&job, |workload| workload.restore_history(base));
    }
    for GpusRecord { job, hardware } in gpus {
        registry.update_workload(&job, |workload| workload.restore_gpu_usage(hardware));
    }
    for (key, ExportRecord { job, state }) in exports {
        registry.update_workload(&job, |workload| {
            workload.restore_export_state(state, registry.settings());
            stored.exports.insert(key, workload.export_version());
        });
    }
    if registry.settings().has_exchange && !agent.has_export_records {
        for (key, workload) in registry.workloads().iter() {
            let (marks, now) = (&stored.marks, agent.alive_at);
            contained(key, || {
                Workload::recover_pins(workload, key, marks, now, registry.settings())
            });
        }
    }
    stored.marks.iter().for_each(|(id, marks)| exported.restore(id, marks.clone()));
    state.journal_position.set(agent.journal);
    Ok(stored)
}

impl Stored {
    /// What would bring the store up to date, and what it would then hold. Unless `is_all`, files
    /// that show no training are left as they are.
    pub fn changes(
        &self,
        state: &AgentState,
        exported: &ExportTracker,
        is_all: bool,
    ) -> (Vec<Change>, Self) {
        let registry = &state.registry;
        // These are taken first, so that neither is ahead of the sources.
        let (marks, journal) = (exported.marks(), state.journal_position.get());
        let (mut next, mut changes) =
            (Self { marks, stamped_logs: Some(0), ..Self::default() }, Vec::new());
        let mut alive_at = time::now();
        for (job, workload) in registry.workloads().iter() {
            // A compaction in between would leave trimmed sources beside the base from before it.
            let locked = lock(workload);
            let (base, hardware) = (locked.history().cloned(), locked.gpu_usage().clone());
            let mut changed = Vec::new();
            for &(number, ref source) in locked.numbered_sources() {
                let (source, known) = (lock(source), self.sources.get(&number).copied());
                let matters = source.is_training()
                    || base.is_some()
                    || source.meta().position.file().is_none();
                if source.is_training() && source.meta().gone_at.is_none() {
                    if alive_at - source.meta().last_activity_at < registry.settings().timeout_secs
                    {
                        let is_stamped = source.reader().basis() == TimeBasis::Runtime;
                        next.stamped_logs =
                            next.stamped_logs.filter(|_| is_stamped).map(|it| it + 1);
                    }
                    alive_at = source
                        .behind_since()
                        .filter(|at| *at > 0.0)
                        .map_or(alive_at, |at| at.min(alive_at));
                }
                if known == Some(source.version()) || source.is_rereading() || !(is_all || matters)
                {
                    next.sources.extend(known.map(|known| (number, known)));
                    continue;
                }
                next.sources.insert(number, source.version());
                let (job, notes, reader) =
                    (job.clone(), source.meta().clone(), source.reader().save());
                changed.push((number, SourceRecord { job, notes, reader }));
            }
            drop(locked);
            changes
                .extend(changed.into_iter().map(|(number, record)| put(SOURCE, number, &record)));
            if !hardware.holdings.is_empty() {
                let (key, version) = (job.stable_name(), version_of(&hardware));
                let known = self
                    .gpus
                    .get(&key)
                    .filter(|known| **known == version || (known.1 == version.1 && !is_all));
                next.gpus.insert(key.clone(), known.copied().unwrap_or(version));
                if known.is_none() {
                    changes.push(put(GPUS, key, &GpusRecord { job: job.clone(), hardware }));
                }
            }
            let export = self.due_export_record(&mut next, job, &lock(workload), registry, is_all);
            changes.extend(export.map(|(key, record)| put(EXPORT, key, &record)));
            if let Some(base) = base {
                let key = job.stable_name();
                next.bases.insert(key.clone(), base.cut());
                if self.bases.get(&key) != Some(&base.cut()) {
                    changes.push(put(BASE, key, &BaseRecord { job: job.clone(), base }));
                }
            }
        }
        let moved = next.marks.iter().filter(|(id, own)| self.marks.get(*id) != Some(own));
        changes.extend(moved.map(|(id, marks)| put(MARKS, id, marks)));
        changes.extend(removed(SOURCE, &self.sources, &next.sources));
        changes.extend(removed(BASE, &self.bases, &next.bases));
        changes.extend(removed(GPUS, &self.gpus, &next.gpus));
        changes.extend(removed(EXPORT, &self.exports, &next.exports));
        changes.extend(removed(MARKS, &self.marks, &next.marks));
        let has_live_job = next.stamped_logs != Some(0);
        if !changes.is_empty() || (is_all && has_live_job) {
            let agent = AgentRecord { has_export_records: true, alive_at, journal };
            changes.push(put(AGENT, "", &agent));
        }
        (changes, next)
    }

    /// The workload's `ExportRecord` with its key, if it is due. Notes in `next` what will be stored.
    fn due_export_record(
        &self,
        next: &mut Self,
        job: &JobKey,
        workload: &Workload,
        registry: &Registry,
        is_all: bool,
    ) -> Option<(String, ExportRecord)> {
        let (version, key) = (workload.export_version()?, job.stable_name());
        let kept =
            self.exports.get(&key).copied().flatten().filter(|stored| {
                *stored == version || !(is_all || version.is_urgent_after(*stored))
            });
        next.exports.insert(key.clone(), kept.or(Some(version)));
        let record =
            || ExportRecord { job: job.clone(), state: workload.export_state(registry.settings()) };
        kept.is_none().then(|| (key, record()))
    }
}

/// When the GPUs were last sampled, and the times whose change is stored without delay: the last
/// fault, and the last start or end of a job.
type HardwareVersion = (Time, [Option<Time>; 2]);

fn version_of(hardware: &GpuUsage) -> HardwareVersion {
    (
        hardware.holdings.last().map_or(0.0, |last| last.to),
        [hardware.faults.last().map(|last| last.at), hardware.latest_job_boundary()],
    )
}

fn put(kind: &'static str, key: impl ToString, value: &impl Serialize) -> Change {
    Change { kind, key: key.to_string(), value: Some(encode(value)) }
}

fn removed<'a, K: Ord + ToString, V>(
    kind: &'static str,
    before: &'a BTreeMap<K, V>,
    after: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = Change> {
    let keys = before.keys().filter(|key| !after.contains_key(key));
    keys.map(move |key| Change { kind, key: key.to_string(), value: None })
}
