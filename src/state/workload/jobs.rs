//! Lists a workload's jobs: runs the ledger or reuses its last result, and then adds the exported
//! ids and the alerts that only the agent can raise.
//!
//! The functions here take the workload's mutex, not a guard. They copy the ledger's inputs under
//! the lock and release it while they compute, so a slow ledger blocks no other thread.

#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use super::idle_runs::FinishedTraining;
use super::remote::RemoteLag;
use super::{InputVersion, ReadProgress, Workload, WorkloadCopy};
use crate::ledger::{self, LiveSignals, View};
use crate::model::gpu_usage::GpuUsage;
use crate::model::job_key::JobKey;
use crate::model::snapshot::{AccountedJob, Alert, FiringAlert, Status, Timestamp};
use crate::state::gpu_sample::CurrentJob;
use crate::state::settings::JobSettings;
use crate::util::sync::lock;
use crate::util::time::{Time, thread_cpu_time};

/// A running job's figures also depend on the time. While its logs are unchanged, its ledger is
/// reused for this many times the CPU time that it took, within the two limits.
const REUSE_FACTOR: f64 = 100.0;
const MIN_REUSE_SECS: f64 = 0.5;
const MAX_REUSE_SECS: f64 = 5.0;
/// A ledger that takes more CPU time than this is computed in the background.
const MAX_INLINE_CPU_SECS: f64 = 0.2;
/// A slow ledger is computed again once it is this many times as old as it took to compute.
const SLOW_REFRESH_FACTOR: f64 = 4.0;
/// A job that is listed from an outdated ledger older than this is marked as catching up.
const MAX_UNMARKED_AGE_SECS: f64 = 10.0;
/// How long the id of the latest job is used for attributing GPUs before it is looked up again.
const MAX_CURRENT_JOB_AGE_SECS: f64 = 30.0;

/// The result of one run of the ledger, with what it was computed from.
pub(super) struct CachedLedger {
    jobs: Vec<AccountedJob>,
    version: InputVersion,
    progress: ReadProgress,
    live_signals: LiveSignals,
    as_of: Time,
    /// The size of the inputs.
    weight: usize,
    /// The CPU time that the computation took.
    cpu_secs: f64,
}

/// The answer of `Workload::recent_jobs`.
#[derive(Default)]
pub struct RecentJobs {
    pub jobs: Vec<AccountedJob>,
    /// The jobs are from an outdated ledger. The caller must have `Workload::jobs` called in the
    /// background, which replaces it.
    pub needs_refresh: bool,
}

impl CachedLedger {
    fn compute(captured: &WorkloadCopy, now: Time) -> Self {
        let mut view = captured.view;
        if let View::Live { now, .. } = &mut view {
            // The time that the unread lines cover would otherwise count as a stall.
            *now = now.min(captured.backlog_starts_at);
        }
        let cpu_before = thread_cpu_time();
        let jobs = ledger::jobs(&captured.input, view);
        Self {
            jobs,
            version: captured.version,
            progress: captured.progress,
            live_signals: captured.input.live_signals.clone(),
            as_of: now,
            weight: captured.weight(),
            cpu_secs: (thread_cpu_time() - cpu_before).as_secs_f64(),
        }
    }

    /// Whether a new computation would give the same jobs, ignoring up to `tolerance_secs` of
    /// elapsed time.
    fn is_current(&self, captured: &WorkloadCopy, now: Time, tolerance_secs: f64) -> bool {
        // Passing time never changes a finished job. Hung GPUs disprove an end that was assumed.
        let is_finished = self.jobs.iter().all(|job| job.status.is_final())
            && self.live_signals.do_gpus_hang() == captured.input.live_signals.do_gpus_hang();
        let is_recent = (now - self.as_of).abs() <= tolerance_secs
            && self.live_signals == captured.input.live_signals;
        (self.version, self.progress) == (captured.version, captured.progress)
            && (is_finished || is_recent)
    }

    fn reuse_secs(&self) -> f64 {
        (REUSE_FACTOR * self.cpu_secs).clamp(MIN_REUSE_SECS, MAX_REUSE_SECS)
    }

    /// Whether to list this outdated result, because a new one would take too long to wait for.
    fn can_stand_in_for(&self, captured: &WorkloadCopy) -> bool {
        let growth = (captured.weight() as f64 / self.weight.max(1) as f64).max(1.0);
        // `/readyz` has just turned to 200, which promises complete figures.
        let has_just_caught_up =
            self.progress == ReadProgress::HalfRead && captured.progress != ReadProgress::HalfRead;
        self.cpu_secs * growth > MAX_INLINE_CPU_SECS && !has_just_caught_up
    }
}

impl Workload {
    /// Returns the jobs that are still listed, exactly as of `now`.
    pub fn jobs(
        workload: &Mutex<Self>,
        key: &JobKey,
        now: Time,
        settings: &JobSettings,
    ) -> Vec<AccountedJob> {
        let mut locked = lock(workload);
        let Some(captured) = locked.capture_if_training(key, now, settings) else {
            return Vec::new();
        };
        if !settings.accounting.has_detail
            && let Some(last) = locked.ledger.clone()
            && last.is_current(&captured, now, 0.0)
        {
            return locked.list(&last, &captured, now, settings);
        }
        drop(locked);
        Self::compute_and_list(workload, key, &captured, now, settings)
    }

    /// Like `jobs`, but does not wait for a slow ledger if there is an earlier result to list.
    /// `settings` must not ask for detail.
    pub fn recent_jobs(
        workload: &Mutex<Self>,
        key: &JobKey,
        now: Time,
        settings: &JobSettings,
    ) -> RecentJobs {
        let mut locked = lock(workload);
        let Some(captured) = locked.capture_if_training(key, now, settings) else {
            return RecentJobs::default();
        };
        let (jobs, needs_refresh) = match locked.ledger.clone() {
            Some(last) if last.is_current(&captured, now, last.reuse_secs()) => {
                (locked.list(&last, &captured, now, settings), false)
            }
            Some(last) if last.can_stand_in_for(&captured) => {
                let mut jobs = locked.list(&last, &captured, now, settings);
                let age = (now - last.as_of).abs();
                if age > MAX_UNMARKED_AGE_SECS {
                    jobs.iter_mut().for_each(|job| job.mark_catching_up());
                }
                (jobs, age >= SLOW_REFRESH_FACTOR * last.cpu_secs)
            }
            _ => {
                drop(locked);
                (Self::compute_and_list(workload, key, &captured, now, settings), false)
            }
        };
        RecentJobs { jobs, needs_refresh }
    }

    /// Returns the latest job, if the jobs were listed a short while ago.
    pub fn current_job(&self, now: Time) -> Option<CurrentJob> {
        let (listed_at, job) = self.current.as_ref()?;
        (now - listed_at <= MAX_CURRENT_JOB_AGE_SECS).then(|| job.clone())
    }

    pub fn finished_training(&self) -> Option<FinishedTraining> {
        let ledger = self.ledger.as_ref().filter(|last| last.progress == ReadProgress::UpToDate)?;
        FinishedTraining::find(&ledger.jobs, ledger.as_of)
    }

    pub(super) fn capture_if_training(
        &self,
        key: &JobKey,
        now: Time,
        settings: &JobSettings,
    ) -> Option<WorkloadCopy> {
        Some(self.capture(key, self.last_activity_at()?, now, settings))
    }

    fn compute_and_list(
        workload: &Mutex<Self>,
        key: &JobKey,
        captured: &WorkloadCopy,
        now: Time,
        settings: &JobSettings,
    ) -> Vec<AccountedJob> {
        let mut ledger = Arc::new(CachedLedger::compute(captured, now));
        let mut locked = lock(workload);
        // A GPU sample that came during the computation may belong to a job that has just ended. No
        // later one can, so after a second computation that job's energy is final.
        if locked.record_job_boundaries(&ledger) && locked.holds_gpus(now) {
            let captured = locked.capture(key, captured.last_activity_at, now, settings);
            drop(locked);
            ledger = Arc::new(CachedLedger::compute(&captured, now));
            locked = lock(workload);
            locked.record_job_boundaries(&ledger);
        }
        // Another thread may have computed a ledger from later inputs in the meantime.
        let is_newest = locked.ledger.as_ref().is_none_or(|last| last.version <= ledger.version);
        // Detail is large and seldom asked for, so it is not kept.
        if is_newest && !settings.accounting.has_detail {
            locked.ledger = Some(ledger.clone());
            if ledger.progress == ReadProgress::UpToDate {
                GpuUsage::add_up_tensor_work(&mut locked.gpu_usage, &ledger.jobs);
            }
        }
        locked.list(&ledger, captured, now, settings)
    }

    /// Records in the GPU use where the ledger's jobs start and end. Returns whether that has
    /// changed.
    fn record_job_boundaries(&mut self, ledger: &CachedLedger) -> bool {
        let is_newest = self.ledger.as_ref().is_none_or(|last| last.version <= ledger.version);
        is_newest
            && ledger.progress != ReadProgress::HalfRead
            && GpuUsage::update_job_boundaries(&mut self.gpu_usage, &ledger.jobs)
    }

    /// Returns those of the ledger's jobs that have not expired, with their exported ids and the
    /// agent's alerts. `ledger` may be older than `captured`.
    fn list(
        &mut self,
        ledger: &CachedLedger,
        captured: &WorkloadCopy,
        now: Time,
        settings: &JobSettings,
    ) -> Vec<AccountedJob> {
        let progress = ledger.progress.max(captured.progress);
        let is_half_read = progress == ReadProgress::HalfRead;
        // Ages count from when the log was read, so that a log that was old by then is listed too.
        let newest = ledger.jobs.last().and_then(|job| job.last_updated);
        let age = |job: &AccountedJob| {
            now - captured.last_activity_at
                + newest.zip(job.last_updated).map_or(0.0, |(newest, updated)| newest.0 - updated.0)
        };
        let is_listed =
            |job: &&AccountedJob| !job.status.is_final() || age(job) <= settings.keep_finished_secs;
        let expired = ledger.jobs.iter().filter(|job| !is_listed(job));
        let ends =
            expired.map(|job| job.last_updated.map_or(captured.last_activity_at, |end| end.0));
        self.expired_until = ends.chain(self.expired_until).reduce(f64::max);
        let listed = ledger.jobs.iter().filter(is_listed);
        let mut listed: Vec<AccountedJob> =
            listed.map(|job| AccountedJob { is_half_read, ..job.clone() }).collect();
        self.remote.apply_pins(&mut listed, now, settings);
        if progress != ReadProgress::UpToDate {
            listed.iter_mut().for_each(|job| job.mark_catching_up());
        }
        if let Some(job) = listed.last_mut()
            && !is_half_read
            && job.status != Status::Queued
        {
            self.add_alerts(job, captured, now);
        }
        self.current = listed.last().map(|job| (now, CurrentJob::from_job(job)));
        listed
    }

    /// Raises the alerts that have no effect on the job's status. The ledger raises the others.
    fn add_alerts(&self, job: &mut AccountedJob, captured: &WorkloadCopy, now: Time) {
        self.gpu_health.raise_alerts(job, now);
        if let (RemoteLag::Lost(node, since), Status::Training | Status::Stalled) =
            (&captured.remote_lag, job.status)
        {
            let evidence = format!(
                "The job's steps are logged on {node}, whose agent has fallen silent. Check that agent."
            );
            job.raise(FiringAlert {
                alert: Alert::Blind,
                since: Some(Timestamp(*since)),
                evidence,
            });
        }
    }
}
