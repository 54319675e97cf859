//! What the holder of a job's lease does for all nodes: asks the scheduler, fixes the job's id,
//! hands on how far it has been exported, and shows it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::SyncContext;
use super::job_handle::JobHandle;
use super::sweep_sync::SweepSync;
use crate::model::job_key::JobKey;
use crate::model::snapshot::{AccountedJob, Alert, Status, SweepSums, Timestamp};
use crate::platform::exchange::{
    JobRecords, JobStatusSummary, LeaderState, Pin, Pins, SharedJob, TERM,
};
use crate::platform::kubernetes::Subject;
use crate::state::workload::Workload;
use crate::util::sync::lock;
use crate::util::time::Time;

/// Between two rounds of its duties.
const ROUND: f64 = 2.0;
/// How old its figures may be, while the job only makes steps or is silent.
const FRESH: f64 = 10.0;
/// Between two writes that only bring the shown figures up to date.
const SHOWN: f64 = 30.0;
/// By then the first words of a job's other nodes have come, and with them its first source.
const GATHERING: f64 = 3.0;
/// And the API server's word on its workload.
const CONFIRMATION: f64 = 8.0;
/// And by then the last words, and with them the cause.
const AFTERMATH: f64 = 15.0;
/// Trials are many, and little is lost if a finished one is taken over late.
const TERM_OF_FINISHED_TRIAL: f64 = 12.0 * TERM;
/// The exchange has a pin and marks for each of a workload's newest jobs. Older jobs need them only
/// if their id is not the derived one, or if they have not been exported in full.
const NEWEST_JOBS: usize = 300;

pub struct Leader {
    steward: LeaderState,
    /// Pins for new jobs. They take effect once the exchange has taken a write.
    proposed_pins: Vec<Pin>,
    since: Time,
    rounds: u32,
    due: Time,
    written: Option<(Time, LeaderState, JobStatusSummary)>,
    /// When each job was first seen, and first seen to be over.
    seen: BTreeMap<String, (Time, Option<Time>)>,
    /// When each trial was last reported to its sweep, and as what.
    reported: BTreeMap<String, (Time, SweepSums)>,
    accounted: Option<Accounted>,
    was_stalled: bool,
    is_finished_trial: bool,
    /// All has been exported, and with `is_done` written too.
    is_over: bool,
    is_done: bool,
}

/// The ledger is most of a round's cost.
struct Accounted {
    jobs: Arc<[AccountedJob]>,
    at: Time,
    local_version: u64,
    remote_version: u64,
}

impl Accounted {
    /// Anything but a step leads to a write, which accounts afresh.
    fn holds_for(&self, workload: &Workload, now: Time) -> bool {
        let is_training = |job: &AccountedJob| job.status == Status::Training && !job.is_half_read;
        (0.0..FRESH).contains(&(now - self.at))
            && self.remote_version == workload.remote_version()
            && (self.jobs.last().is_some_and(is_training)
                || self.local_version == workload.local_version())
    }
}

impl Leader {
    pub fn new(contents: &SharedJob, now: Time) -> Self {
        Self {
            steward: contents.steward.clone(),
            proposed_pins: Vec::new(),
            since: now,
            rounds: 0,
            due: now,
            written: None,
            seen: BTreeMap::new(),
            reported: BTreeMap::new(),
            accounted: None,
            was_stalled: false,
            is_finished_trial: false,
            is_over: false,
            is_done: false,
        }
    }

    pub fn is_due(&self, now: Time) -> bool {
        now >= self.due
    }

    /// The exporters then know how far the job has been exported.
    pub fn is_ready(&self, now: Time) -> bool {
        self.rounds > 1 && now > self.since
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }

    pub fn term(&self) -> f64 {
        if self.is_finished_trial { TERM_OF_FINISHED_TRIAL } else { TERM }
    }

    pub fn is_before_first_write(&self) -> bool {
        self.written.is_none()
    }

    pub fn has_written(&mut self, workload: &Mutex<Workload>, face: JobStatusSummary, now: Time) {
        lock(workload).add_pins(self.proposed_pins.drain(..));
        self.written = Some((now, self.steward.clone(), face));
    }

    /// Returns the job's face if there is something to write, which is then in the draft.
    pub fn fulfil(
        &mut self,
        post: &mut SyncContext,
        (link, workload): (&JobHandle, &Mutex<Workload>),
        sweeps: &mut BTreeMap<JobKey, SweepSync>,
        (draft, is_forced): (&mut JobRecords, bool),
        now: Time,
    ) -> Option<JobStatusSummary> {
        let pod = post.overseer.as_ref().and_then(|_| lock(workload).subject(&link.key));
        if let Some((overseer, pod)) = post.overseer.as_mut().zip(pod.as_ref()) {
            overseer.update(&link.key, pod, Arc::make_mut(&mut self.steward.schedule), now);
        }
        let (local_version, remote_version, has_new_base) = {
            let mut workload = lock(workload);
            workload.set_leader_state(&self.steward);
            self.accounted.take_if(|known| is_forced || !known.holds_for(&workload, now));
            (
                workload.local_version(),
                workload.remote_version(),
                workload.unpublished_history().is_some(),
            )
        };
        let accounted = self.accounted.get_or_insert_with(|| {
            let jobs = Workload::jobs(workload, &link.key, now, post.registry.settings());
            Accounted { jobs: jobs.into(), at: now, local_version, remote_version }
        });
        let jobs = accounted.jobs.clone();
        self.steward.rules = Some(post.registry.settings().to_rules());
        let pins = lock(workload).pins().clone();
        self.note_seen(&jobs, now);
        self.propose_pins(&jobs, &pins, pod.as_ref(), now);
        self.hand_over_marks(post, &jobs);
        // The first write shows whether the job is still to be exported at all.
        let is_reported =
            self.written.is_some() && self.report_trials(&link.key, &jobs, &pins, sweeps, now);
        let Some(job) = jobs.last() else {
            self.is_over = now - self.since > AFTERMATH;
            (self.is_done, self.due) = (self.is_over, now + ROUND);
            return None;
        };
        // The lines that are not read yet may end a stall, or give an interruption its cause.
        if let Some(pod) = pod.as_ref().filter(|_| !job.is_half_read) {
            self.announce(post, pod, job, now);
        }
        let is_over = |job: &AccountedJob| {
            let since = self.seen.get(&job.id).and_then(|(_, since)| *since);
            since.is_some_and(|since| {
                let is_exported = post.registry.settings().exports(job);
                now - since > AFTERMATH
                    && (!is_exported || post.exported.is_done_with(job, since, now))
            })
        };
        let is_final = job.status.is_final();
        self.is_finished_trial = is_final && job.group.is_some();
        (self.rounds, self.due) =
            (self.rounds + 1, now + if self.is_finished_trial { 2.5 * ROUND } else { ROUND });

        let face = face(job, &post.node, now);
        let is_wanted = self.written.as_ref().is_none_or(|(at, steward, shown)| {
            let gist = |own: &JobStatusSummary| {
                (own.status, own.interruption_count, own.alerts.clone(), own.id.clone())
            };
            let has_moved = JobStatusSummary { as_of: shown.as_of, ..face.clone() } != *shown;
            *steward != self.steward
                || !self.proposed_pins.is_empty()
                || gist(shown) != gist(&face)
                || (has_moved && now - at >= SHOWN)
        });
        self.is_over = jobs.iter().all(is_over) && is_reported;
        self.is_done = self.is_over && !is_wanted;
        (is_wanted || is_forced || has_new_base).then(|| {
            if self.written.as_ref().is_none_or(|(_, steward, _)| *steward != self.steward) {
                draft.put_steward(&self.steward, post.registry.settings().accounting.redaction);
            }
            face
        })
    }

    fn note_seen(&mut self, jobs: &[AccountedJob], now: Time) {
        let entry = |job: &AccountedJob| {
            let (first, over) = self.seen.get(&job.id).copied().unwrap_or((now, None));
            (job.id.clone(), (first, over.or(Some(now)).filter(|_| job.has_finished())))
        };
        self.seen = jobs.iter().map(entry).collect();
    }

    fn propose_pins(
        &mut self,
        jobs: &[AccountedJob],
        pins: &Pins,
        subject: Option<&Subject>,
        now: Time,
    ) {
        let unpinned = jobs.iter().filter(|job| !pins.contains(&job.id) && !job.is_half_read);
        self.proposed_pins = unpinned.filter_map(|job| self.pin(job, subject, now)).collect();
        self.steward.pins = pins.to_share(&self.proposed_pins, NEWEST_JOBS);
    }

    /// `None` while it is worth waiting for a better id.
    fn pin(&self, job: &AccountedJob, subject: Option<&Subject>, now: Time) -> Option<Pin> {
        let (pin, schedule) = (Pin::of(job, now), &self.steward.schedule);
        let waited = now - self.seen.get(&job.id)?.0;
        let Some(owner) = subject.map(|own| &own.pod.owner).filter(|owner| owner.kind != "Pod")
        else {
            return (subject.is_some() || !job.scheduler_ids.is_empty() || waited >= GATHERING)
                .then_some(pin);
        };
        // A pod can claim any UID, so it stands only if a workload of its namespace has it.
        let claims_uid = owner.uid.as_ref().is_some_and(|uid| job.id.starts_with(uid));
        match schedule.uid.is_some() && (!claims_uid || schedule.uid == owner.uid) {
            true => Some(pin),
            false if waited < CONFIRMATION => None,
            false if claims_uid => Some(Pin::with_hashed_id(job, now)),
            false => Some(pin),
        }
    }

    /// Gives the exporters the last leader's marks, and puts their own into the steward.
    fn hand_over_marks(&mut self, post: &SyncContext, jobs: &[AccountedJob]) {
        let (steward, exported) = (&mut self.steward, &post.exported);
        let end_of = |job: &AccountedJob| job.last_updated.map(|end| end.0);
        if self.rounds < 2 {
            for job in jobs {
                let was_sent =
                    end_of(job).zip(steward.exported_through).is_some_and(|(end, to)| end <= to);
                match steward.marks.get(&job.key()) {
                    Some(marks) => exported.restore(&job.key(), marks.clone()),
                    None if was_sent => exported.restore_as_sent(job),
                    None => {}
                }
            }
        }
        let older = &jobs[..jobs.len().saturating_sub(NEWEST_JOBS)];
        let is_sent = |job: &&AccountedJob| end_of(job).is_some() && exported.has_sent_all(job);
        let (sent, rest) = jobs.split_at(older.iter().take_while(is_sent).count());
        steward.exported_through = sent.last().and_then(end_of);
        let marks = rest.iter().map(|job| (job.key(), exported.marks_of(&job.key())));
        steward.marks = marks.filter(|(_, marks)| *marks != Default::default()).collect();
    }

    /// Returns whether the sweeps have all of it.
    fn report_trials(
        &mut self,
        key: &JobKey,
        jobs: &[AccountedJob],
        pins: &Pins,
        sweeps: &mut BTreeMap<JobKey, SweepSync>,
        now: Time,
    ) -> bool {
        let mut is_reported = true;
        let pinned = jobs.iter().filter(|job| pins.contains(&job.id));
        for (job, trial) in pinned.filter_map(|job| Some((job, SweepSums::of(job)?))) {
            if job.is_half_read {
                // Its sweep keeps the last complete figures.
                is_reported = false;
                continue;
            }
            let key = key.sweep(&trial.name);
            let is_due = self.reported.get(&job.id).is_none_or(|(at, told)| {
                *told != trial && (trial.live == 0 || told.live == 0 || now - at >= 2.0 * SHOWN)
            });
            if is_due {
                self.reported.insert(job.id.clone(), (now, trial.clone()));
                sweeps
                    .entry(key.clone())
                    .or_insert_with_key(SweepSync::new)
                    .report(&job.id, trial, now);
            }
            is_reported &= sweeps.get(&key).is_none_or(|sweep| !sweep.is_pending(&job.id));
        }
        is_reported
    }

    fn announce(&mut self, post: &mut SyncContext, pod: &Subject, job: &AccountedJob, now: Time) {
        let Some(overseer) = &mut post.overseer else { return };
        let stall = job.alert_details.iter().find(|firing| firing.alert == Alert::Stalled);
        if let Some(stall) = stall.filter(|_| !self.was_stalled) {
            overseer.announce_stall(pod, job, stall);
        }
        self.was_stalled = stall.is_some();

        let (id, count) = &self.steward.announced;
        let mut told = if *id == job.id { *count } else { 0 };
        let unlisted = job.interruption_count.saturating_sub(job.interruptions.len());
        for (number, each) in
            (unlisted + 1..).zip(&job.interruptions).skip(told.saturating_sub(unlisted))
        {
            let age = each.t_interrupt.map_or(f64::MAX, |at| now - at.0);
            // Kubernetes keeps events for an hour.
            if age < AFTERMATH - ROUND
                || (age < 3600.0 && !overseer.announce_interruption(pod, job, number, each))
            {
                break;
            }
            told = number;
        }
        if told > 0 {
            self.steward.announced = (job.id.clone(), told);
        }
    }
}

fn face(job: &AccountedJob, node: &str, now: Time) -> JobStatusSummary {
    let alerts = Alert::ALL.iter().filter(|(alert, _)| job.alerts.contains(alert));
    let alerts: Vec<&str> = alerts.map(|(_, name)| *name).collect();
    let mut face = JobStatusSummary {
        id: Some(job.id.clone()),
        status: job.status,
        catching_up: job.catching_up,
        current_step: job.current_step,
        interruption_count: job.interruption_count,
        gpus: job.gpus,
        alerts: Some(alerts.join(",")).filter(|all| !all.is_empty()),
        as_of: Some(Timestamp(now)),
        ..JobStatusSummary::of(&job.name, job.goodput, job.lost_gpu_hours, node)
    };
    if job.catching_up {
        // Helm does not upgrade a definition's columns, so the mark goes into one that exists.
        face.percent = Some("catching up".to_owned());
    }
    face
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::Job;

    fn trial(is_half_read: bool) -> AccountedJob {
        let (id, group) = ("trial-1".to_owned(), Some("search".to_owned()));
        AccountedJob {
            job: Job { id, group, goodput: Some(0.5), catching_up: is_half_read, ..Job::default() },
            is_half_read,
            ..AccountedJob::default()
        }
    }

    #[test]
    fn the_object_of_a_job_that_is_catching_up_says_so() {
        let shown = |job: AccountedJob| {
            let status = serde_json::json!(face(&job, "node-a", 0.0));
            (status["catchingUp"].as_bool(), status["percent"].as_str().unwrap().to_owned())
        };
        assert_eq!(shown(trial(true)), (Some(true), "catching up".to_owned()));
        assert_eq!(shown(trial(false)), (None, "50.0%".to_owned()));
    }

    #[test]
    fn a_half_read_trial_is_not_reported_to_its_sweep_until_it_is_read() {
        let (mut duty, mut pins) = (Leader::new(&SharedJob::default(), 0.0), Pins::default());
        let (key, mut sweeps) = (JobKey::new("trial-1"), BTreeMap::new());
        pins.merge([Pin::of(&trial(false), 0.0)]);
        assert!(!duty.report_trials(&key, &[trial(true)], &pins, &mut sweeps, 1.0));
        assert!(sweeps.is_empty());
        duty.report_trials(&key, &[trial(false)], &pins, &mut sweeps, 2.0);
        assert!(sweeps[&key.sweep("search")].is_pending("trial-1"));
    }
}
