//! The sources that go by one name, and the base that their old history has settled into.

mod compaction;
mod copies;
mod outside;
mod remote;
mod shared;

use std::sync::{Arc, Mutex};

use super::followed::Followed;
use super::holding::{Current, Held, Observation};
use super::witness::{Sample, Witness};
use crate::digest::Basis;
use crate::ledger::{self, Base, GpuFault, Hardware, Holding, Setting, Source, View};
use crate::lock;
use crate::logs::JobKey;
use crate::snapshot::{Alert, Firing, Instant, Job, Status};
use crate::time::Time;
pub use outside::jobs_in;
use remote::{Hearing, Remote};

/// How long a vanished log that showed no training is kept, in case its job turns out to train.
const LINGER: f64 = 600.0;
/// A log that has been behind for this long is one that the agent cannot see.
const BLINDING: f64 = 60.0;

pub type Shared = Arc<Mutex<Followed>>;

#[derive(Default)]
pub struct Workload {
    /// Each with the number that it is stored under.
    pub sources: Vec<(u64, Shared)>,
    pub base: Option<Arc<Base>>,
    pub hardware: Arc<Hardware>,
    pub remote: Remote,
    witness: Witness,
    /// Its latest job, as of the last time that it was accounted for.
    current: Option<(Time, Option<Current>)>,
    /// Its jobs once all are over, and the version of the sources that they rest on. Passing time cannot change them.
    over: Option<(u64, Vec<Job>)>,
    /// How many events it had when it last had nothing to settle, and when.
    tried: (usize, Time),
}

/// What holds for all jobs.
#[derive(Clone)]
pub struct Terms {
    pub setting: Arc<Setting>,
    /// How long a job may be silent, and how long it is listed once it has finished.
    pub timeout: f64,
    pub keep: f64,
    pub node: Option<String>,
    /// There is an exchange, so only the holder of its lease exports a job.
    pub is_shared: bool,
    pub is_sums_only: bool,
}

impl Terms {
    /// Whether any agent does.
    pub fn exports(&self, job: &Job) -> bool {
        !self.is_sums_only || job.group.is_none()
    }

    pub fn with_detail(&self) -> Self {
        Self {
            setting: Arc::new(Setting { has_detail: true, ..(*self.setting).clone() }),
            ..self.clone()
        }
    }
}

/// What its sources hold at one moment.
struct Reading {
    workload: ledger::Workload,
    view: View,
    version: u64,
    is_half_read: bool,
    /// No source that is behind has anything to add before this.
    whole_until: Time,
    hearing: Hearing,
}

impl Workload {
    /// When a source that trains last had news. Sidecars do not keep a job alive.
    pub fn learnt_at(&self) -> Option<Time> {
        let if_training =
            |source: &Followed| source.is_training().then_some(source.notes.learnt_at);
        let here = self.sources.iter().filter_map(|(_, source)| if_training(&lock(source)));
        let latest =
            here.chain(self.remote.training().map(|part| part.learnt_at)).reduce(f64::max)?;
        let schedule = &self.remote.schedule;
        Some([schedule.resumed, schedule.ended].into_iter().flatten().fold(latest, f64::max))
    }

    /// Changes with what has been read here.
    pub fn local_version(&self) -> u64 {
        self.sources.iter().map(|(_, source)| lock(source).version() + 1).sum()
    }

    pub fn trains(&self) -> bool {
        self.learnt_at().is_some()
    }

    fn read(&self, key: &JobKey, learnt_at: Time, mut now: Time, terms: &Terms) -> Reading {
        let (mut sources, mut version) = (Vec::new(), self.remote.version);
        let (mut is_half_read, mut whole_until) = (false, f64::MAX);
        for (_, source) in &self.sources {
            let mut source = lock(source);
            source.is_of_job = true;
            self.remote.hand_down(&mut source);
            let own = source.source();
            (version, is_half_read) =
                (version + source.version(), is_half_read || source.is_half_read);
            // What has not been read is no silence.
            if let Some(since) =
                source.behind_since.filter(|_| source.is_half_read || source.is_training())
            {
                now = now.min(since);
                whole_until = whole_until.min(own.digest.span.map_or(since, |(_, last)| last));
            }
            if source.is_read_again()
                || (own.digest.span.is_some() && own.digest.basis < Basis::Reading)
            {
                whole_until = f64::MIN;
            }
            sources.push(own);
        }
        let hearing = self.remote.join(&mut sources, terms.node.as_deref(), now);
        let (timeout, delay) =
            (terms.timeout, if let Hearing::Late(delay) = hearing { delay } else { 0.0 });
        let timed_out = now - learnt_at > timeout && !self.remote.schedule.is_suspended;
        Reading {
            workload: ledger::Workload { delay, ..self.with(key, sources, now, terms) },
            view: View::Live { now, timed_out, timeout },
            version,
            is_half_read,
            whole_until,
            hearing,
        }
    }

    fn with(
        &self,
        key: &JobKey,
        sources: Vec<Source>,
        now: Time,
        terms: &Terms,
    ) -> ledger::Workload {
        let hardware = match terms.is_shared {
            true => self.remote.hardware(&self.hardware, terms.node.as_deref(), now).into(),
            false => self.hardware.clone(),
        };
        let (base, schedule) = (self.base.clone(), self.remote.schedule.clone());
        ledger::Workload {
            base,
            setting: terms.setting.clone(),
            hardware,
            schedule,
            ..key.with(copies::join(sources))
        }
    }

    /// Those that are still listed.
    pub fn jobs(&mut self, key: &JobKey, now: Time, terms: &Terms) -> Vec<Job> {
        let Some(learnt_at) = self.learnt_at() else { return Vec::new() };
        let Reading { workload, view, version, is_half_read, hearing, .. } =
            self.read(key, learnt_at, now, terms);
        let is_plain = !terms.setting.has_detail;
        let known = self.over.take().filter(|(known, _)| *known == version && is_plain);
        let jobs = known.map_or_else(|| ledger::jobs(&workload, view), |(_, jobs)| jobs);
        // Ages count from the reading, so a log that was old when first read is listed too.
        let newest = jobs.last().and_then(|job| job.last_updated);
        let age = |job: &Job| {
            now - learnt_at
                + newest.zip(job.last_updated).map_or(0.0, |(newest, own)| newest.0 - own.0)
        };
        let listed = jobs.iter().filter(|job| !job.status.is_final() || age(job) <= terms.keep);
        let mut listed: Vec<Job> = listed.map(|job| Job { is_half_read, ..job.clone() }).collect();
        for job in &mut listed {
            job.is_withheld =
                (terms.is_shared && !self.remote.pin(job, now)) || !terms.exports(job);
        }
        if let Some(job) = listed.last_mut().filter(|job| job.status != Status::Queued) {
            self.witness.judge(job, now);
            self.note_blindness(job, now);
            if let (Hearing::Lost(node, since), Status::Training | Status::Stalled) =
                (hearing, job.status)
            {
                let evidence =
                    format!("Its steps are read on {node}, whose agent has fallen silent.");
                job.raise(Firing { alert: Alert::Blind, since: Some(Instant(since)), evidence });
            }
        }
        let latest = listed.last().cloned().map(|Job { id, name, namespace, .. }| Current {
            id,
            name,
            namespace,
        });
        self.current = Some((now, latest));
        self.over =
            jobs.iter().all(|job| job.status.is_final() && is_plain).then_some((version, jobs));
        listed
    }

    fn note_blindness(&self, job: &mut Job, now: Time) {
        let blindness = self.sources.iter().find_map(|(_, source)| {
            let source = lock(source);
            let since =
                source.behind_since.filter(|_| source.is_training() && !source.is_half_read)?;
            let behind =
                || (now - since > BLINDING).then(|| "The agent is behind with its log.".to_owned());
            Some((since, source.fault.clone().or_else(behind)?))
        });
        if let Some((since, evidence)) = blindness.filter(|_| !job.status.is_final()) {
            job.clear(Alert::Stalled);
            job.status = if job.status == Status::Stalled { Status::Training } else { job.status };
            job.raise(Firing { alert: Alert::Blind, since: Some(Instant(since)), evidence });
        }
    }

    pub fn current_job(&mut self, key: &JobKey, now: Time, terms: &Terms) -> Option<Current> {
        const STALE: f64 = 30.0;
        if self.current.as_ref().is_none_or(|(at, job)| job.is_none() || now - at > STALE) {
            self.jobs(key, now, terms);
        }
        self.current.as_ref()?.1.clone()
    }

    /// Takes what it holds at one sampling of the GPUs. Returns whether a fault is news.
    pub fn observe(
        &mut self,
        observation: &Observation,
        held: &[Held],
        node: Option<&String>,
    ) -> bool {
        let Observation { at, interval, .. } = *observation;
        if let Some(first) = held.first() {
            Arc::make_mut(&mut self.hardware).add(Holding {
                from: at - interval,
                to: at,
                gpus: held.iter().map(|own| own.share).sum(),
                model: if held.iter().all(|own| own.model == first.model) {
                    first.model.clone().unwrap_or_default()
                } else {
                    "mixed".to_owned()
                },
                is_shared: held.iter().any(|own| own.is_shared),
                joules: held.iter().map(|own| own.joules).reduce(|a, b| Some(a? + b?)).flatten(),
            });
            let samples =
                held.iter().map(|own| Sample::new(own, self.role_of(&own.unit))).collect();
            self.witness.add(at, interval, samples);
        }
        let mut is_news = false;
        for fault in observation.faults.iter().filter(|fault| fault.can_end_a_job()) {
            if self.witness.held_around(&fault.uuid, fault.time.0) {
                let (uuid, evidence) = (fault.uuid.clone(), format!("The driver reported {fault}"));
                let fault = GpuFault { at: fault.time.0, uuid, node: node.cloned(), evidence };
                is_news |= Arc::make_mut(&mut self.hardware).add_fault(fault);
            }
        }
        // What it holds after its end changes no figure.
        self.over = self.over.take().filter(|_| !is_news);
        is_news
    }

    /// A replica's name less its numbers: `worker` for `-worker-3`.
    fn role_of(&self, unit: &str) -> String {
        let origins = self.sources.iter().map(|(_, source)| lock(source).notes.origin.clone());
        let replica =
            origins.filter(|origin| origin.unit == unit).find_map(|origin| origin.replica.clone());
        replica.unwrap_or_default().replace(|c: char| c.is_ascii_digit(), "")
    }

    pub fn add(&mut self, number: u64, source: Shared) {
        self.sources.push((number, source));
        self.over = None;
    }

    /// Returns the number that it is stored under.
    pub fn remove(&mut self, source: &Shared) -> Option<u64> {
        let index = self.sources.iter().position(|(_, own)| Arc::ptr_eq(own, source))?;
        self.over = None;
        Some(self.sources.remove(index).0)
    }

    /// Forgets sources that are gone and that no listed job can rest on.
    pub fn forget_old(&mut self, now: Time, terms: &Terms) {
        let is_over = self.learnt_at().is_none_or(|at| now - at > terms.timeout.max(terms.keep));
        let before = self.sources.len();
        self.sources.retain(|(_, source)| {
            let mut source = lock(source);
            let is_gone = source.notes.gone_at.is_some_and(|at| now - at > LINGER);
            !(is_gone
                && (is_over || (source.notes.is_trimmed && source.source().digest.span.is_none())))
        });
        if self.sources.len() < before {
            self.over = None;
        }
    }
}
