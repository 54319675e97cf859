//! What a node stores so that a workload's jobs are exported after a restart as they were before.
//!
//! The exchange has the same facts, but it can lose them: a job's object is deleted with its
//! Kubernetes namespace, and an exchange directory can be removed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::Workload;
use crate::model::export_progress::ExportProgress;
use crate::model::job_key::JobKey;
use crate::model::snapshot::AccountedJob;
use crate::platform::exchange::{JobRecords, Pin, Pins, SharedJob};
use crate::state::settings::JobSettings;
use crate::util::sync::lock;
use crate::util::time::Time;

/// The ids under which a workload's jobs are exported, and this node's copy of their shared
/// records.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ExportState {
    pins: Pins,
    /// The job's records in the exchange, as this node last knew them. `None` with no exchange.
    #[serde(rename = "dossier")]
    records: Option<JobRecords>,
}

/// Changes whenever the `ExportState` does.
#[derive(Clone, Copy, PartialEq)]
pub struct ExportVersion {
    pins: u64,
    exchange: u64,
    has_ended: bool,
}

impl ExportVersion {
    /// Whether the change since `stored` must be stored at once. A running job's records are large
    /// and change every few seconds, so they can wait. New ids cannot, and neither can a job's end,
    /// which the deletion of its namespace often follows.
    pub fn is_urgent_after(self, stored: Self) -> bool {
        self.pins != stored.pins || self.has_ended
    }
}

impl Workload {
    /// Returns `None` if there is nothing to store. That includes a workload with no sources.
    pub fn export_version(&self) -> Option<ExportVersion> {
        let remote = &self.remote;
        let is_empty = remote.pins.is_empty() && remote.shared_job.records.is_empty();
        (!is_empty && !self.sources.is_empty()).then(|| ExportVersion {
            pins: remote.pins.version(),
            exchange: remote.version,
            has_ended: remote.schedule.outcome.is_some(),
        })
    }

    pub fn export_state(&self, settings: &JobSettings) -> ExportState {
        ExportState {
            pins: self.remote.pins.clone(),
            records: settings.has_exchange.then(|| self.remote.shared_job.records.clone()),
        }
    }

    pub fn restore_export_state(&mut self, state: ExportState, settings: &JobSettings) {
        // The exchange has been turned off. Each node now exports its own part of the job, and
        // with the shared id they would all write one series.
        if state.records.is_some() && !settings.has_exchange {
            return;
        }
        self.invalidate_ledger();
        self.remote.pins = state.pins;
        if let Some(records) = state.records {
            let mut shared_job = SharedJob::default();
            shared_job.update(&records, &[]);
            self.set_shared_job(Arc::new(shared_job), false);
        }
    }

    /// Migrates a state that has no `ExportState`. Export progress is stored by `Job::key`, so its
    /// keys show whether a job was exported under its derived id or its hashed one.
    pub fn recover_pins(
        workload: &Mutex<Self>,
        key: &JobKey,
        export_progress: &BTreeMap<String, ExportProgress>,
        now: Time,
        settings: &JobSettings,
    ) {
        // These pins are inferred, so any pin that the exchange still has must win.
        let pinned_at = f64::MAX;
        let recover = |job: AccountedJob| {
            let (derived, hashed) =
                (Pin::for_job(&job, pinned_at), Pin::with_hashed_id(&job, pinned_at));
            let hashed_key = job.with_id(hashed.id()).key();
            if export_progress.contains_key(&hashed_key) { hashed } else { derived }
        };
        let jobs = Self::jobs(workload, key, now, settings);
        lock(workload).remote.add_pins(jobs.into_iter().map(recover));
    }
}
