//! A workload's jobs: computes its ledger, or reuses the last one, and adds what only the agent knows.
//!
//! The functions here take the workload's mutex, not a guard. They copy the ledger's inputs under
//! the lock and release it while they compute, so a long ledger blocks no other thread.

#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::remote::RemoteLag;
use super::{Progress, Reading, Version, Workload};
use crate::ledger::{self, LiveSignals, View};
use crate::model::gpu_usage::GpuUsage;
use crate::model::job_key::JobKey;
use crate::model::snapshot::{AccountedJob, Alert, Firing, Status, Timestamp};
use crate::state::gpu_sample::Current;
use crate::state::settings::JobSettings;
use crate::util::sync::lock;
use crate::util::time::Time;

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

/// The result of one computation, and what it was computed from.
pub(super) struct Ledger {
    jobs: Vec<AccountedJob>,
    version: Version,
    progress: Progress,
    live_signals: LiveSignals,
    as_of: Time,
    /// The size of the inputs, and the CPU time that they took.
    weight: usize,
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

impl Ledger {
    fn compute(reading: &Reading, now: Time) -> Self {
        let mut view = reading.view;
        if let View::Live { now, .. } = &mut view {
            // The time that the unread lines cover would otherwise count as a stall.
            *now = now.min(reading.backlog_starts_at);
        }
        let cpu_before = thread_cpu_time();
        let jobs = ledger::jobs(&reading.workload, view);
        Self {
            jobs,
            version: reading.version,
            progress: reading.progress,
            live_signals: reading.workload.live_signals.clone(),
            as_of: now,
            weight: reading.weight(),
            cpu_secs: (thread_cpu_time() - cpu_before).as_secs_f64(),
        }
    }

    /// Whether computing it again would give the same jobs, up to `tolerance_secs` of passing time.
    fn is_current(&self, reading: &Reading, now: Time, tolerance_secs: f64) -> bool {
        // Passing time never changes a finished job.
        let is_finished = self.jobs.iter().all(|job| job.status.is_final());
        let is_recent = (now - self.as_of).abs() <= tolerance_secs
            && self.live_signals == reading.workload.live_signals;
        (self.version, self.progress) == (reading.version, reading.progress)
            && (is_finished || is_recent)
    }

    fn reuse_secs(&self) -> f64 {
        (REUSE_FACTOR * self.cpu_secs).clamp(MIN_REUSE_SECS, MAX_REUSE_SECS)
    }

    /// Whether to list this outdated ledger, and not to make the caller wait for a new one.
    fn can_stand_in_for(&self, reading: &Reading) -> bool {
        let growth = (reading.weight() as f64 / self.weight.max(1) as f64).max(1.0);
        // `/readyz` has just turned to 200, which promises complete figures.
        let has_just_caught_up =
            self.progress == Progress::HalfRead && reading.progress != Progress::HalfRead;
        self.cpu_secs * growth > MAX_INLINE_CPU_SECS && !has_just_caught_up
    }
}

/// Unlike the wall clock, this does not make a ledger look slow when the node is busy.
fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}

impl Workload {
    /// The jobs that are still listed, exactly as of `now`.
    pub fn jobs(
        workload: &Mutex<Self>,
        key: &JobKey,
        now: Time,
        settings: &JobSettings,
    ) -> Vec<AccountedJob> {
        let mut locked = lock(workload);
        let Some(reading) = locked.read_if_training(key, now, settings) else { return Vec::new() };
        let reusable = locked.ledger.clone().filter(|_| !settings.accounting.has_detail);
        if let Some(last) = reusable.filter(|last| last.is_current(&reading, now, 0.0)) {
            return locked.list(&last, &reading, now, settings);
        }
        drop(locked);
        Self::compute_and_list(workload, key, &reading, now, settings)
    }

    /// Like `jobs`, but quick: a slow ledger is not waited for if there is an earlier one to list.
    /// `terms` must not ask for detail.
    pub fn recent_jobs(
        workload: &Mutex<Self>,
        key: &JobKey,
        now: Time,
        settings: &JobSettings,
    ) -> RecentJobs {
        let mut locked = lock(workload);
        let Some(reading) = locked.read_if_training(key, now, settings) else {
            return RecentJobs::default();
        };
        let (jobs, needs_refresh) = match locked.ledger.clone() {
            Some(last) if last.is_current(&reading, now, last.reuse_secs()) => {
                (locked.list(&last, &reading, now, settings), false)
            }
            Some(last) if last.can_stand_in_for(&reading) => {
                let mut jobs = locked.list(&last, &reading, now, settings);
                let age = (now - last.as_of).abs();
                if age > MAX_UNMARKED_AGE_SECS {
                    jobs.iter_mut().for_each(|job| job.mark_catching_up());
                }
                (jobs, age >= SLOW_REFRESH_FACTOR * last.cpu_secs)
            }
            _ => {
                drop(locked);
                (Self::compute_and_list(workload, key, &reading, now, settings), false)
            }
        };
        RecentJobs { jobs, needs_refresh }
    }

    /// The latest job, if the jobs were listed a short while ago.
    pub fn current_job(&self, now: Time) -> Option<Current> {
        let (listed_at, job) = self.current.as_ref()?;
        (now - listed_at <= MAX_CURRENT_JOB_AGE_SECS).then(|| job.clone())
    }

    pub(super) fn read_if_training(
        &self,
        key: &JobKey,
        now: Time,
        settings: &JobSettings,
    ) -> Option<Reading> {
        Some(self.read(key, self.learnt_at()?, now, settings))
    }

    fn compute_and_list(
        workload: &Mutex<Self>,
        key: &JobKey,
        reading: &Reading,
        now: Time,
        settings: &JobSettings,
    ) -> Vec<AccountedJob> {
        let mut ledger = Arc::new(Ledger::compute(reading, now));
        let mut locked = lock(workload);
        // A GPU sample that came during the computation may belong to a job that has just ended. No
        // later one can, so after a second computation that job's energy is final.
        if locked.note_job_boundaries(&ledger) && locked.holds_gpus(now) {
            let reading = locked.read(key, reading.learnt_at, now, settings);
            drop(locked);
            ledger = Arc::new(Ledger::compute(&reading, now));
            locked = lock(workload);
            locked.note_job_boundaries(&ledger);
        }
        // Another thread may have computed a ledger from later inputs in the meantime.
        let is_newest = locked.ledger.as_ref().is_none_or(|last| last.version <= ledger.version);
        // Detail is large and seldom asked for, so it is not kept.
        if is_newest && !settings.accounting.has_detail {
            locked.ledger = Some(ledger.clone());
        }
        locked.list(&ledger, reading, now, settings)
    }

    /// Tells the record of GPU use where the ledger's jobs start and end. Returns whether that is news.
    fn note_job_boundaries(&mut self, ledger: &Ledger) -> bool {
        let is_newest = self.ledger.as_ref().is_none_or(|last| last.version <= ledger.version);
        is_newest
            && ledger.progress != Progress::HalfRead
            && GpuUsage::note_jobs(&mut self.hardware, &ledger.jobs)
    }

    /// Those of the ledger's jobs that are still listed, with their exported ids and the agent's
    /// alerts. The ledger may be older than the reading.
    fn list(
        &mut self,
        ledger: &Ledger,
        reading: &Reading,
        now: Time,
        settings: &JobSettings,
    ) -> Vec<AccountedJob> {
        let progress = ledger.progress.max(reading.progress);
        let is_half_read = progress == Progress::HalfRead;
        // Ages count from the reading, so a log that was old when first read is listed too.
        let newest = ledger.jobs.last().and_then(|job| job.last_updated);
        let age = |job: &AccountedJob| {
            now - reading.learnt_at
                + newest.zip(job.last_updated).map_or(0.0, |(newest, own)| newest.0 - own.0)
        };
        let listed = ledger
            .jobs
            .iter()
            .filter(|job| !job.status.is_final() || age(job) <= settings.keep_finished_secs);
        let mut listed: Vec<AccountedJob> =
            listed.map(|job| AccountedJob { is_half_read, ..job.clone() }).collect();
        self.remote.apply_pins(&mut listed, now, settings);
        if progress != Progress::UpToDate {
            listed.iter_mut().for_each(|job| job.mark_catching_up());
        }
        if let Some(job) = listed.last_mut()
            && !is_half_read
            && job.status != Status::Queued
        {
            self.add_alerts(job, reading, now);
        }
        self.current = listed.last().map(|job| (now, Current::of(job)));
        listed
    }

    /// Raises the alerts that have no effect on the job's status. The ledger raises the others.
    fn add_alerts(&self, job: &mut AccountedJob, reading: &Reading, now: Time) {
        self.witness.raise_alerts(job, now);
        if let (RemoteLag::Lost(node, since), Status::Training | Status::Stalled) =
            (&reading.hearing, job.status)
        {
            let evidence = format!("Its steps are read on {node}, whose agent has fallen silent.");
            job.raise(Firing { alert: Alert::Blind, since: Some(Timestamp(*since)), evidence });
        }
    }
}
