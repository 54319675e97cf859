//! One sweep's part in the exchange. Whoever exports a trial reports it, and one of them exports the sums.

use anyhow::Result;

use super::backoff::Backoff;
use super::job_handle::JobHandle;
use super::{Pass, Reports, SyncContext};
use crate::model::job_key::JobKey;
use crate::model::snapshot::{Amounts, Status, SweepSums, Timestamp};
use crate::output::metrics::jobs::FINISHED_SERIES_TTL_SECS;
use crate::platform::exchange::{JobStatusSummary, LeaderElection, Sweep, TERM};
use crate::util::time::Time;

/// Between two writes of one agent, however many trials it has.
const GAP: f64 = 15.0;
/// A finished trial can be corrected for this long.
const OPEN: f64 = 30.0;
/// An agent is ready to take the lease for this long after its last report.
const STANDING_BY: f64 = 2.0 * TERM;

pub struct SweepSync {
    pub link: JobHandle,
    pending: Reports,
    reported_at: Time,
    due: Time,
    /// The sums as last written by this agent, and since when they have been so.
    shown: Option<(SweepSums, Time)>,
    is_adopted: bool,
    backoff: Backoff,
}

impl SweepSync {
    pub fn new(key: &JobKey) -> Self {
        let (link, pending) = (JobHandle::new(key), Reports::new());
        let backoff = Backoff::default();
        Self { link, pending, reported_at: 0.0, due: 0.0, shown: None, is_adopted: false, backoff }
    }

    pub fn adopt(&mut self, tenure: LeaderElection) {
        if !self.link.tenure.is_ours() {
            (self.link.tenure, self.is_adopted) = (tenure, true);
        }
    }

    pub fn report(&mut self, id: &str, trial: SweepSums, now: Time) {
        self.pending.insert(id.to_owned(), trial);
        self.reported_at = now;
    }

    pub fn is_pending(&self, id: &str) -> bool {
        self.pending.contains_key(id)
    }

    pub fn is_idle(&self, now: Time) -> bool {
        self.pending.is_empty()
            && !self.link.tenure.is_ours()
            && !self.is_adopted
            && now - self.reported_at > STANDING_BY
    }

    pub fn tick(&mut self, post: &mut SyncContext, pass: Pass, now: Time) -> Result<()> {
        self.link.pursue(post, TERM, !self.pending.is_empty(), now)?;
        self.is_adopted = false;
        let is_holder = self.link.tenure.is_ours();
        if (now >= self.due || pass == Pass::Last) && (is_holder || !self.pending.is_empty()) {
            if pass != Pass::Last {
                self.backoff.check(now)?;
            }
            let outcome = self.exchange(post, is_holder, now);
            self.backoff.note(outcome, now)?;
        }
        let is_over = |(sums, since): &(SweepSums, Time)| {
            sums.live == 0 && now - since > FINISHED_SERIES_TTL_SECS
        };
        if pass == Pass::Last {
            self.link.tenure.give_up(&mut *post.carrier, &self.link.address)?;
        } else if self.shown.as_ref().is_some_and(is_over) && self.pending.is_empty() {
            self.link.tenure.end(&mut *post.carrier, &self.link.address)?;
        }
        self.shown.take_if(|_| !self.link.tenure.is_ours());
        let sums = self.shown.as_ref().map(|(sums, _)| sums.clone());
        post.cluster_link.set_sweep(&self.link.key, sums, self.link.tenure.safe_until());
        Ok(())
    }

    fn exchange(&mut self, post: &mut SyncContext, is_holder: bool, now: Time) -> Result<()> {
        self.due = now + post.rng.f64() * 2.0;
        self.link.read(post, now)?;
        let mut draft = self.link.dossier.clone();
        let mut sweep = Sweep::of(&draft);
        self.pending.iter().for_each(|(id, trial)| sweep.report(&mut draft, id, trial, now));
        let has_folded = is_holder
            && sweep.fold(
                &mut draft,
                now - OPEN,
                now - 2.0 * post.registry.settings().timeout_secs,
            );
        sweep.tidy(&mut draft);
        let sums = sweep.sums().filter(|_| is_holder);
        // Adding up in another order changes the last digit.
        let gist = |own: &SweepSums| {
            (own.live, own.succeeded, own.failed, own.times.map(|all| all.total().round()))
        };
        let is_news = sums.as_ref().map(gist) != self.shown.as_ref().map(|(own, _)| gist(own));
        let face = sums.as_ref().map(|sums| face(sums, &post.node, now));
        let running = self.pending.values().filter(|trial| trial.live > 0);
        for start in running.filter_map(|trial| trial.start) {
            self.link.note_pod_started(start);
        }
        let needs_repair = is_holder && self.link.needs_repair(now);
        if (has_folded || is_news || needs_repair || !self.pending.is_empty())
            && !self.link.write(post, draft, face.as_ref(), now)?
        {
            return Ok(());
        }
        if is_holder && sums.is_none() {
            return self.link.tenure.end(&mut *post.carrier, &self.link.address);
        }
        let since = self.shown.as_ref().filter(|_| !is_news).map_or(now, |(_, since)| *since);
        self.shown = sums.map(|sums| (sums, since));
        (self.pending, self.due) = (Reports::new(), now + GAP * (0.75 + post.rng.f64() / 2.0));
        Ok(())
    }
}

fn face(sums: &SweepSums, node: &str, now: Time) -> JobStatusSummary {
    let name = format!("{} ({} trials)", sums.name, sums.live + sums.succeeded + sums.failed);
    let lost = sums.gpu_times.map(|seconds| Amounts(seconds).lost() / 3600.0);
    JobStatusSummary {
        status: match (sums.live, sums.succeeded) {
            (0, 0) => Status::Failed,
            (0, _) => Status::Succeeded,
            _ => Status::Training,
        },
        interruption_count: sums.interruptions as usize,
        as_of: Some(Timestamp(now)),
        ..JobStatusSummary::of(&name, sums.goodput(), lost, node)
    }
}
