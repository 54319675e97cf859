//! Whether a source adds anything to what others have said. Where a thousand nodes print the same
//! lines, that is what keeps all but a few of them quiet.

use std::collections::{BTreeMap, BTreeSet};

use super::shared_job::{SharedJob, SharedSource};
use crate::model::digest::{Digest, EventKind, LifecycleEvent};
use crate::model::snapshot::{AccountedJob, Alert, Interruption, Job, Status, Timestamp};
use crate::util::time::Time;

/// So many nodes of each attempt tell all that they see, which makes a small job exact.
const CORE: usize = 3;
/// Two nodes print what happened once within this long of each other, by their own clocks.
const TOGETHER: f64 = 30.0;
/// A start or an end that moves by less is no news.
const SLIGHT: f64 = 5.0;
/// How late another's write may be, beyond its pace.
const SLACK: f64 = 20.0;

/// What a mark is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Start,
    Restore,
    Save,
    Evaluation,
    End,
    Steps,
    /// A failure that may be the cause, and one that only follows from it.
    Cause,
    Echo,
}

impl Topic {
    pub fn of(mark: &LifecycleEvent) -> Self {
        use crate::model::event::Role;
        match &mark.what {
            EventKind::Start | EventKind::TrainStart => Self::Start,
            EventKind::Restore => Self::Restore,
            EventKind::SaveStart
            | EventKind::SaveProgress
            | EventKind::SaveReturned
            | EventKind::SaveDone => Self::Save,
            EventKind::EvalStart | EventKind::EvalDone => Self::Evaluation,
            EventKind::End => Self::End,
            EventKind::Failure(failure) if matches!(failure.role, Role::Echo | Role::Hint) => {
                Self::Echo
            }
            EventKind::Failure(_) => Self::Cause,
            EventKind::Unknown => Self::Echo,
        }
    }
}

/// Holds one source against the exchange's copy of its job.
pub struct NoveltyCheck<'a> {
    pub own: &'a SharedSource,
    pub contents: &'a SharedJob,
    /// Those that other nodes have been seen to tell first.
    pub echoed: &'a BTreeSet<Topic>,
    pub pace: f64,
    pub now: Time,
}

impl NoveltyCheck<'_> {
    /// Other nodes' parts of the same time.
    fn company(&self) -> impl Iterator<Item = &SharedSource> {
        let (first, last) = self.own.span();
        self.contents.parts.values().filter(move |other| {
            let reach = if other.digest.has_exited() { 0.0 } else { TOGETHER };
            other.node() != self.own.node()
                && other.span().1 + reach >= first
                && other.span().0 <= last + TOGETHER
        })
    }

    /// Whether it is one of the few that are kept up to date whatever they say. Of those already
    /// in the exchange, that is the first by name, and the first of each workload and with each value.
    pub fn is_core(&self) -> bool {
        let is_known = self.contents.parts.contains_key(&self.own.key());
        let before = || self.company().filter(|other| !is_known || other.node() < self.own.node());
        let told: BTreeSet<&String> =
            before().flat_map(|other| value_names(&other.digest)).collect();
        let is_telling = |name| !told.contains(name) && (is_known || self.is_old(name));
        let owner = |part: &SharedSource| {
            part.origin
                .pod
                .as_ref()
                .filter(|pod| pod.owner.kind != "Pod")
                .map(|pod| pod.owner.name.clone())
        };
        before().all(|other| owner(other) != owner(self.own))
            || before().map(SharedSource::node).collect::<BTreeSet<_>>().len() < CORE
            || value_names(&self.own.digest).any(is_telling)
    }

    /// Whether others would have told of this value by now.
    fn is_old(&self, name: &String) -> bool {
        let samples = self.own.digest.voices.iter().flat_map(|voice| &voice.samples);
        let mut old = samples.filter(|sample| sample.at < self.overdue_before());
        old.any(|sample| sample.values.iter().any(|(own, _)| **own == **name))
    }

    fn overdue_before(&self) -> Time {
        self.now - self.pace - SLACK
    }

    /// Whether it is the one that has been telling the steps.
    pub fn is_lead(&self) -> bool {
        self.contents.lead().is_some_and(|(lead, _)| lead.key() == self.own.key())
    }

    /// Whether it has steps that whoever tells them should have told by now.
    pub fn has_untold_steps(&self) -> bool {
        let told = self.contents.lead().map_or(f64::MIN, |(_, at)| at);
        self.own
            .digest
            .reported_by(self.overdue_before())
            .is_some_and(|at| at > told + 2.0 * SLIGHT)
    }

    /// The topics of its marks, each with whether some mark is in no other part, or not yet in its own.
    pub fn topics(&self) -> BTreeMap<Topic, bool> {
        let copy = self.contents.parts.get(&self.own.key());
        let mut told: Vec<&LifecycleEvent> =
            self.company().chain(copy).flat_map(|part| &part.digest.marks).collect();
        told.sort_by(|a, b| a.at.total_cmp(&b.at));
        let is_told = |mark: &LifecycleEvent| {
            let near = told[told.partition_point(|other| other.at < mark.at - TOGETHER)..].iter();
            near.take_while(|other| other.at <= mark.at + TOGETHER).any(|other| {
                let is_same =
                    mark.step.is_some() || mark.begins() || other.after_step() == mark.after_step();
                (&other.what, other.step) == (&mark.what, mark.step) && is_same
            })
        };
        let digest = &self.own.digest;
        let marks = digest.marks.iter().filter(|mark| {
            let voice = &digest.voices[mark.voice];
            // Whoever told the last one is about to tell this one.
            let is_awaited = self.echoed.contains(&Topic::of(mark)) && self.now - mark.at < SLIGHT;
            mark.failure().is_none() && !is_awaited && (voice.identified || voice.traits.fragment)
        });
        let mut topics = BTreeMap::new();
        marks.for_each(|mark| *topics.entry(Topic::of(mark)).or_default() |= !is_told(mark));
        topics
    }

    /// Phases that have keys or sites may each be printed by another node.
    pub fn has_untold_phases(&self) -> bool {
        let copy = self.contents.parts.get(&self.own.key());
        let told = || self.company().chain(copy).flat_map(|part| &part.digest.voices);
        let voices = self.own.digest.voices.iter().filter(|voice| voice.identified);
        let mut latest = voices.filter_map(|voice| {
            voice.phases.ended.iter().rfind(|span| span.end < self.overdue_before())
        });
        latest.any(|own| {
            !told().flat_map(|voice| voice.phases.ended.iter().rev()).any(|other| {
                (&other.name, &other.key, &other.site) == (&own.name, &own.key, &own.site)
                    && (other.end - own.end).abs() < TOGETHER
            })
        })
    }

    /// Whether the ledger `with` the source tells another story than that `without` it: another
    /// attempt, an earlier or a stronger cause, a later end.
    pub fn changes_story(&self, with: &[AccountedJob], without: &[AccountedJob]) -> bool {
        let digest = &self.own.digest;
        // While it steps it is always a little ahead of the exchange.
        let is_ahead = !digest.has_exited()
            && digest.last_report().is_some_and(|at| at > self.overdue_before());
        let differs = |(a, b): (&AccountedJob, &AccountedJob)| {
            let count = |job: &Job| (job.current_step, job.checkpoint_count);
            outline(a) != outline(b)
                || is_moved(a.training_start_time, b.training_start_time)
                || a.interruptions.iter().zip(&b.interruptions).any(is_other_interruption)
                || (!is_ahead && count(a) != count(b))
                || (a.status.is_final() && is_moved(a.last_updated, b.last_updated))
        };
        with.len() != without.len() || with.iter().zip(without).any(differs)
    }
}

fn value_names(digest: &Digest) -> impl Iterator<Item = &String> {
    digest.voices.iter().filter(|voice| voice.identified).flat_map(|voice| voice.values.keys())
}

fn outline(job: &Job) -> impl PartialEq {
    let logged = job.restores.iter().filter(|restore| !restore.inferred).count();
    (
        [job.attempt_count, job.interruption_count, logged, job.step_reports.min(1) as usize],
        (job.status.is_final() || job.status == Status::PendingRestart).then_some(job.status),
        job.alerts.contains(&Alert::Nan),
    )
}

fn is_other_interruption((a, b): (&Interruption, &Interruption)) -> bool {
    let gist = |own: &Interruption| {
        let steps = (own.last_step, own.checkpoint_step, own.t_resumed.is_some());
        (own.reason, own.node.clone(), own.gpu.is_some(), steps)
    };
    gist(a) != gist(b)
        || is_moved(a.t_interrupt, b.t_interrupt)
        || is_moved(a.t_scheduled, b.t_scheduled)
}

fn is_moved(a: Option<Timestamp>, b: Option<Timestamp>) -> bool {
    a.zip(b).map_or(a.is_some() != b.is_some(), |(a, b)| (a.0 - b.0).abs() > SLIGHT)
}
